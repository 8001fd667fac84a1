import { MACHINES, RARE_MACHINES, readCpu } from '../../image/architecture.js';
import { admits, type PlatformRange, type PlatformSet, rangeOf } from '../../image/platform-set.js';
import type { FleetPlan } from '../../placement/fleet.js';
import { compareText, unique, uniqueBy } from '../../util/data.js';
import { ARCHITECTURE_KEY } from './constraint.js';
import type { SwarmPlatform } from './service.js';

// A Swarm node reports its kernel's name for the machine, which is seldom the name that images use.

/** The only two aliases that Swarm's platform filter knows. Constraints know none. */
const FILTER_ALIASES = new Map([
  ['x86_64', 'amd64'],
  ['aarch64', 'arm64'],
]);

const MACHINE_RANGES = new Map(
  MACHINES.map(({ name, architecture, variant }) => [name, rangeOf({ architecture, variant })]),
);

export function filterSpelling(machine: string): string {
  return FILTER_ALIASES.get(machine) ?? machine;
}

/** What nodes of this range report. Windows' own spellings count only where Windows is named. */
export function machinesOf({ os = 'linux', architecture = '', variants }: PlatformRange): string[] {
  const names = MACHINES.filter(
    (machine) =>
      machine.architecture === architecture &&
      (machine.os ?? os) === os &&
      (machine.variant === undefined || (variants?.includes(machine.variant) ?? true)),
  ).map(({ name }) => name);
  return names.length > 0 ? names : [architecture];
}

/** The platforms that an architecture name stands for, whether a node reported it or the user wrote it. */
export function rangeNamed(name: string): Readonly<PlatformRange> {
  const known = MACHINE_RANGES.get(name.toLowerCase());
  if (known) return known;
  const [architecture = '', variant] = name.split('/');
  const cpu = readCpu(architecture, variant);
  return rangeOf({ architecture: cpu.architecture, variant: cpu.variant });
}

/**
 * Constraints that admit these machines and no other that we know. Swarm has no "one of", so each other one gets a
 * `!=`.
 */
export function architectureConstraints(machines: readonly string[], withWindows: boolean): string[] {
  const [only, ...others] = unique(machines);
  if (only !== undefined && others.length === 0) return [`${ARCHITECTURE_KEY}==${only}`];
  return [...MACHINES, ...RARE_MACHINES]
    .filter(({ name, os }) => !machines.includes(name) && (withWindows || os !== 'windows'))
    .map(({ name }) => `${ARCHITECTURE_KEY}!=${name}`);
}

/** `undefined` if an OS or an architecture is open: Swarm would read an empty field as a wildcard. */
export function platformsFor(ranges: PlatformSet): { Architecture: string; OS: string }[] | undefined {
  const platforms: { Architecture: string; OS: string }[] = [];
  for (const range of ranges) {
    if (!range.os || !range.architecture) return undefined;
    for (const machine of machinesOf(range)) platforms.push({ Architecture: filterSpelling(machine), OS: range.os });
  }
  return sortPlatforms(platforms);
}

export function sortPlatforms<T extends SwarmPlatform>(platforms: readonly T[]): T[] {
  return uniqueBy(platforms, platformText).sort((a, b) => compareText(platformText(a), platformText(b)));
}

export function platformText({ OS, Architecture }: SwarmPlatform): string {
  return `${OS ?? ''}/${Architecture ?? ''}`;
}

function fitsPlatform({ OS, Architecture }: SwarmPlatform, os: string, machine: string): boolean {
  return (!OS || OS === os) && (!Architecture || filterSpelling(Architecture) === filterSpelling(machine));
}

// Swarm tells nodes apart by their OS and by the kernel's name for their machine.

export interface NodeKind {
  os: string;
  machine: string;
}

/** Docker exists for no other Windows machine. */
const WINDOWS_MACHINES = ['x86_64', 'arm64'];

export const KNOWN_NODE_KINDS: readonly NodeKind[] = [
  ...MACHINES.filter(({ os }) => os !== 'windows').map(({ name }) => ({ os: 'linux', machine: name })),
  ...MACHINES.filter(({ name }) => WINDOWS_MACHINES.includes(name)).map(({ name }) => ({
    os: 'windows',
    machine: name,
  })),
];

/** The kinds of node that the cluster may have. */
export function nodeKinds(fleet: Pick<FleetPlan, 'members'> | undefined): readonly NodeKind[] {
  if (!fleet) return KNOWN_NODE_KINDS;
  const kinds = fleet.members.flatMap(({ range, machine: rare }) =>
    [...machinesOf(range), ...(rare ? [rare] : [])].map((machine) => ({ os: range.os ?? 'linux', machine })),
  );
  return uniqueBy(kinds, describeKind).sort((a, b) => compareText(describeKind(a), describeKind(b)));
}

export function rangeOfKind({ os, machine }: NodeKind): PlatformRange {
  return { os, ...rangeNamed(machine) };
}

export function admitsKind(ranges: PlatformSet, kind: NodeKind): boolean {
  return admits(ranges, rangeOfKind(kind));
}

/** The kinds of node that the cluster may have and that are among these platforms. */
export function fittingKinds(ranges: PlatformSet, fleet: FleetPlan | undefined): NodeKind[] {
  return nodeKinds(fleet).filter((kind) => admitsKind(ranges, kind));
}

export function describeKind({ os, machine }: NodeKind): string {
  return `${os}/${machine}`;
}

/** Whether Swarm's platform filter passes such a node. An empty list passes all. */
export function passesPlatforms(platforms: readonly SwarmPlatform[], { os, machine }: NodeKind): boolean {
  return platforms.length === 0 || platforms.some((platform) => fitsPlatform(platform, os, machine));
}
