import { unique, uniqueBy } from '../util/data.js';
import { hostVariantsFor, variantsOf } from './architecture.js';
import { normalizePlatform, type Platform, type PlatformPattern } from './platform.js';
import { buildOf, formatBuild, hostBuildsFor, type Isolation } from './windows.js';

/**
 * A set of hosts. A field that is absent restricts nothing.
 * @group Checking nodes
 */
export interface HostRange {
  /** The host's OS. */
  os?: string | undefined;
  /** Its architecture. */
  architecture?: string | undefined;
  /** The CPU levels that it may have, oldest first. */
  variants?: readonly string[] | undefined;
  /** The oldest build, if the host runs Windows. */
  minBuild?: number | undefined;
  /** The newest build, if the host runs Windows. */
  maxBuild?: number | undefined;
}

/** The union of its ranges. */
export type HostSet = readonly HostRange[];

export const ANY_HOST: HostSet = [{}];

const WIDER_ARCHITECTURES = new Map([
  ['386', 'amd64'],
  ['arm', 'arm64'],
]);

export interface RunRules {
  isolation: Isolation;
  allow32BitOn64Bit: boolean;
}

/** The hosts that can run an image built for this platform. */
export function hostsRunning({ os, architecture, variant, osVersion }: PlatformPattern, rules: RunRules): HostRange[] {
  const build = os === 'windows' ? buildOf(osVersion) : undefined;
  const native = hostRange({
    os,
    architecture,
    variants: architecture === undefined ? undefined : hostVariantsFor({ architecture, ...(variant && { variant }) }),
    ...(build !== undefined && hostBuildsFor(build, rules.isolation)),
  });
  const wider = rules.allow32BitOn64Bit && os !== 'windows' && WIDER_ARCHITECTURES.get(architecture ?? '');
  return wider ? [native, hostRange({ os, architecture: wider })] : [native];
}

/** The hosts that are this platform. */
export function hostsOfPlatform({ os, architecture, variant, osVersion }: PlatformPattern): HostRange {
  const build = os === 'windows' ? buildOf(osVersion) : undefined;
  return hostRange({ os, architecture, variants: variant ? [variant] : undefined, minBuild: build, maxBuild: build });
}

/** Leaves out what does not apply, so that equal ranges are equal as JSON. */
function hostRange({ os, architecture, variants, minBuild, maxBuild }: HostRange): HostRange {
  const range: HostRange = {};
  if (os !== undefined) range.os = os;
  if (architecture !== undefined) range.architecture = architecture;
  if (variants !== undefined) range.variants = variants;
  if (!mayBeWindows(range)) return range;
  if (minBuild !== undefined) range.minBuild = minBuild;
  if (maxBuild !== undefined) range.maxBuild = maxBuild;
  return range;
}

export function mayBeWindows({ os }: HostRange): boolean {
  return os === undefined || os === 'windows';
}

export function hasBuildLimit({ minBuild, maxBuild }: HostRange): boolean {
  return minBuild !== undefined || maxBuild !== undefined;
}

export function intersect(first: HostSet, second: HostSet): HostSet {
  const common: HostRange[] = [];
  for (const a of first) {
    for (const b of second) {
      const range = overlap(a, b);
      if (range) common.push(range);
    }
  }
  // Without this, overlapping ranges would multiply with every image of a pod.
  return first.length > 1 && second.length > 1 ? uniqueBy(common, rangeKey) : common;
}

export function rangeKey({ os = '', architecture = '', variants = [], minBuild = 0, maxBuild = 0 }: HostRange): string {
  return `${os}/${architecture}/${variants.join()}/${minBuild}/${maxBuild}`;
}

function overlaps(a: HostRange, b: HostRange): boolean {
  if (differ(a.os, b.os) || differ(a.architecture, b.architecture)) return false;
  const [first, second] = [a.variants ?? b.variants, b.variants];
  if (first && !first.some((variant) => second?.includes(variant) ?? true)) return false;
  return !(mayBeWindows(a) && mayBeWindows(b)) || Math.max(lowest(a), lowest(b)) <= Math.min(highest(a), highest(b));
}

function overlap(a: HostRange, b: HostRange): HostRange | undefined {
  if (!overlaps(a, b)) return undefined;
  return hostRange({
    os: a.os ?? b.os,
    architecture: a.architecture ?? b.architecture,
    variants: a.variants?.filter((variant) => b.variants?.includes(variant) ?? true) ?? b.variants,
    minBuild: tighter(Math.max, a.minBuild, b.minBuild),
    maxBuild: tighter(Math.min, a.maxBuild, b.maxBuild),
  });
}

const differ = (a: string | undefined, b: string | undefined): boolean => a !== undefined && b !== undefined && a !== b;
const lowest = ({ minBuild = 0 }: HostRange): number => minBuild;
const highest = ({ maxBuild = Infinity }: HostRange): number => maxBuild;

function tighter(pick: (a: number, b: number) => number, a?: number, b?: number): number | undefined {
  return a === undefined || b === undefined ? (a ?? b) : pick(a, b);
}

/**
 * Removes a range. "Any OS but this one" cannot be written as a range, so one with no OS or architecture is kept whole.
 */
export function subtract(hosts: HostSet, removed: HostRange): HostSet {
  return hosts.flatMap((range) => {
    if (!overlaps(range, removed) || !sameKind(removed, range)) return [range];
    const rest: HostRange[] = [];
    if (removed.variants) {
      const all = range.variants ?? variantsOf(range.architecture ?? '');
      const variants = all.filter((variant) => !removed.variants?.includes(variant));
      if (variants.length > 0) rest.push(hostRange({ ...range, variants }));
    }
    if (lowest(range) < lowest(removed)) rest.push(hostRange({ ...range, maxBuild: lowest(removed) - 1 }));
    if (highest(range) > highest(removed)) rest.push(hostRange({ ...range, minBuild: highest(removed) + 1 }));
    return rest;
  });
}

export function isWithin(inner: HostSet, outer: HostSet): boolean {
  return outer.reduce(subtract, inner).length === 0;
}

function sameKind(outer: HostRange, inner: HostRange): boolean {
  return (outer.os ?? inner.os) === inner.os && (outer.architecture ?? inner.architecture) === inner.architecture;
}

export function covers(outer: HostRange, inner: HostRange): boolean {
  if (!sameKind(outer, inner)) return false;
  const { variants } = outer;
  if (variants && !inner.variants?.every((variant) => variants.includes(variant))) return false;
  return !mayBeWindows(inner) || (lowest(outer) <= lowest(inner) && highest(outer) >= highest(inner));
}

/** Whether the set has this host. A field that is not known about the host counts as a match. */
export function admits(hosts: HostSet, host: HostRange): boolean {
  return hosts.some((range) => overlaps(range, host));
}

/** The ranges whose CPU levels matter: a scheduler that cannot see levels would admit more than these. */
export function rangesWithLevels(hosts: HostSet): HostSet {
  return hosts.filter(
    (range) => range.variants && !hosts.some((other) => covers(other, { ...range, variants: undefined })),
  );
}

export function withoutLevels(hosts: HostSet): HostSet {
  return hosts.map((range) => (range.variants ? hostRange({ ...range, variants: undefined }) : range));
}

/** The oldest CPU level and Windows build in this range, as a platform. */
export function lowestPlatform({ os, architecture, variants, minBuild }: HostRange): PlatformPattern {
  const platform: PlatformPattern = {};
  if (os !== undefined) platform.os = os;
  if (architecture !== undefined) platform.architecture = architecture;
  if (architecture !== undefined) platform.variant = (variants ?? variantsOf(architecture))[0];
  if (minBuild !== undefined) platform.osVersion = formatBuild(minBuild);
  return platform;
}

/** The ranges that name both an OS and an architecture, as platforms. */
export function platformsOfHosts(hosts: HostSet): Platform[] {
  const platforms: Platform[] = [];
  for (const range of hosts) {
    const { os, architecture, variant, osVersion } = lowestPlatform(range);
    if (os && architecture) platforms.push(normalizePlatform({ os, architecture, variant, osVersion }));
  }
  return uniqueBy(platforms, (p) => `${p.os}/${p.architecture}/${p.variant ?? ''}/${p.osVersion ?? ''}`);
}

export function describeHosts(hosts: HostSet): string {
  return unique(hosts.map(describeRange)).join(', ') || 'no platform';
}

function describeRange(range: HostRange): string {
  const { os, architecture, variants } = range;
  const name = [os, architecture, variants?.[0]].filter(Boolean).join('/') || 'any platform';
  return hasBuildLimit(range) ? `${name} (Windows build ${describeBuilds(range)})` : name;
}

export function describeBuilds({ minBuild, maxBuild }: HostRange): string {
  if (maxBuild === undefined) return `${formatBuild(minBuild ?? 0)} or later`;
  if (minBuild === undefined) return `${formatBuild(maxBuild)} or earlier`;
  return minBuild === maxBuild ? formatBuild(minBuild) : `${formatBuild(minBuild)} to ${formatBuild(maxBuild)}`;
}
