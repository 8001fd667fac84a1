import { type FleetMember, fleetRanges } from '../image/fleet.js';
import { admits, describeRanges, type PlatformRange, type PlatformSet } from '../image/platform-set.js';
import { isKnownPlatform } from '../image/platform.js';
import { formatBuild } from '../image/windows.js';
import type { Restriction } from '../placement/settings.js';
import { unique, uniqueBy } from '../util/data.js';
import { listSome, printable } from '../util/text.js';
import type { NodeGroup } from './inventory.js';
import { type Cause, causeOf, type Rejection } from './reasons.js';

/** One image of a unit, and where it runs. `ranges` is absent if it did not resolve. */
export interface KnownImage {
  image: string;
  ranges: PlatformSet | undefined;
}

/** What a unit's rules and images mean for one group of nodes. */
export interface Verdict {
  group: NodeGroup;
  platform: PlatformRange;
  /** The images that cannot run there. */
  lacking: readonly KnownImage[];
  /** Every image is known to run there. */
  runs: boolean;
  /** The user's rules allow this platform, if a name that Swarm does not know, such as `amd64`, is read as meant. */
  isWanted: boolean;
  /** The scheduler may pick these nodes. */
  isAdmitted: boolean;
  /** The rules that keep the unit off these nodes. */
  obstacles: readonly (Rejection & { cause: Cause })[];
}

/** `wanted` has the platforms that the user's own constraints and options allow. */
export function judgeGroup(
  group: NodeGroup,
  platform: PlatformRange,
  images: readonly KnownImage[],
  wanted: PlatformSet,
): Verdict {
  const lacking = imagesLacking(images, platform);
  const runs = lacking.length === 0 && images.every(({ ranges }) => ranges);
  const isWanted = admits(wanted, platform);
  const obstacles = group.rejections.map((rejection) => {
    const cause = causeOf(rejection, { runsImages: lacking.length === 0, isWanted });
    return { cause: cause === 'node' ? 'constraint' : cause, ...rejection };
  });
  return { group, platform, lacking, runs, isWanted, isAdmitted: obstacles.length === 0, obstacles };
}

export function imagesLacking(images: readonly KnownImage[], platform: PlatformRange): KnownImage[] {
  return images.filter(({ ranges }) => ranges && !admits(ranges, platform));
}

export function isWrong({ isAdmitted, lacking }: Verdict): boolean {
  return isAdmitted && lacking.length > 0;
}

export function isFit({ isAdmitted, runs }: Verdict): boolean {
  return isAdmitted && runs;
}

/** The rules of an earlier placement that keep the unit off these nodes, though its images run there. */
export function staleRules({ runs, obstacles }: Verdict): Rejection[] {
  return runs ? obstacles.filter(({ cause }) => cause === 'placement') : [];
}

/** The user's own rules are meant to give a daemon a task on these nodes. */
export function isSelected({ obstacles, isWanted }: Verdict): boolean {
  return obstacles.every(
    ({ origin, sparesTasks, isPlatform }) => origin !== 'user' || sparesTasks || (isPlatform && isWanted),
  );
}

/** A platform's name in an audit, such as `linux/arm/v7` or `windows(10.0.17763)/amd64`. */
export function platformName({ os = '', architecture = '', variants, minBuild }: PlatformRange): string {
  const build = minBuild === undefined ? '' : `(${formatBuild(minBuild)})`;
  return `${os}${build}/${architecture}${variants?.[0] ? `/${variants[0]}` : ''}`;
}

/** The members' names, as the `fleet` option takes them. That option refuses a platform that we do not know. */
export function memberNames(members: readonly FleetMember[]): string[] {
  const known = fleetRanges(members).filter((range) => isKnownPlatform(range));
  return unique(known.map(platformName));
}

/**
 * One thing that is wrong with a workload, or that keeps it off a platform.
 * @group Auditing
 */
export interface AuditReason {
  /**
   * What would have to change: the `image`, a `constraint` or option of yours, a `taint`, or an earlier `placement` by
   * this package or by Docker that the images do not need.
   */
  cause: 'image' | 'constraint' | 'placement' | 'taint';
  /** What it is and how to fix it, for people. */
  message: string;
  /** The image concerned, if the cause is an image. */
  image?: string;
  /** For an image among the `blockers`, with `findUpdates`: the nearest newer tag that runs on the target, such as `1.28`. */
  update?: string;
}

/** A reason with the facts behind its message, by which a report groups those of one image. */
export interface Reason extends AuditReason {
  lack?: ImageLack;
}

/** Where an image runs, and where it does not. */
export interface ImageLack {
  runsOn: PlatformSet;
  platforms: readonly string[];
  /** Nodes of those platforms that it may land on, or is on. */
  nodes?: readonly string[];
  /** The spec does not name the image. */
  isInjected?: boolean;
}

/**
 * Everything that keeps a unit off these nodes; nothing if one of them is open to it. `where` names them in messages,
 * and `restrictions` are the user's own constraints and options.
 */
export function blockersOf(
  verdicts: readonly Verdict[],
  where: string,
  restrictions: readonly Restriction[],
): Reason[] {
  // Report on the nodes that are nearest to fitting. Each step keeps those with the fewest obstacles of one kind.
  let closest = verdicts;
  function inClosest<T>(obstaclesOf: (verdict: Verdict) => readonly T[], rank = (count: number): number => count): T[] {
    const rankOf = (verdict: Verdict): number => rank(obstaclesOf(verdict).length);
    const best = closest.reduce((least, verdict) => Math.min(least, rankOf(verdict)), Infinity);
    closest = closest.filter((verdict) => rankOf(verdict) === best);
    return closest.flatMap(obstaclesOf);
  }
  const images = uniqueBy(
    inClosest(({ lacking }) => lacking),
    ({ image }) => image,
  );
  const users = inClosest(({ obstacles }) => obstacles.filter(({ origin }) => origin === 'user' || origin === 'node'));
  const taints = inClosest(({ obstacles }) => obstacles.filter(({ cause }) => cause === 'taint'), Math.sign);
  const stale = inClosest(staleRules, Math.sign);
  // An option such as `platforms` is no rule of the spec, so it is not among the obstacles and is checked here.
  const indirect = users.some(({ isPlatform }) => isPlatform)
    ? []
    : restrictions.filter(({ narrow }) => closest.every(({ platform }) => narrow([platform]).length === 0));

  const constraints = unique([...users.map(ruleOf), ...indirect.map(({ subject }) => subject())]);
  const adviceFor = (rule: string): string =>
    users.find((one) => ruleOf(one) === rule)?.advice ?? 'Remove or widen that.';
  return [
    ...images.map((image) =>
      imageReason(image, { platforms: [where] }, `not on ${where}. Build it for that, or use another image.`),
    ),
    ...constraints.map((rule) => ruleReason('constraint', rule, `${where}. ${adviceFor(rule)}`)),
    ...(stale.length > 0 ? [staleReason(stale, where)] : []),
    ...uniqueBy(taints, ruleOf).map((taint) => ruleReason('taint', ruleOf(taint), `${where}. ${taint.advice ?? ''}`)),
  ];
}

/** `rest` completes "IMAGE runs on PLATFORMS, ". */
export function imageReason({ image, ranges = [] }: KnownImage, lack: Omit<ImageLack, 'runsOn'>, rest: string): Reason {
  const message = `${printable(image, 500)} runs on ${printable(describeRanges(ranges), 500)}, ${rest}`;
  return { cause: 'image', message, image, lack: { runsOn: ranges, ...lack } };
}

export function staleReason(rules: readonly Rejection[], where: string): AuditReason {
  const { author = 'An earlier placement', advice = 'Place it again.' } = rules.find((rule) => rule.author) ?? {};
  const list = listSome(unique(rules.map(ruleOf)));
  return {
    cause: 'placement',
    message: `${author} left ${list}, which keeps it off ${where} though its images run there. ${advice}`,
  };
}

function ruleReason(cause: Cause, rule: string, rest: string): AuditReason {
  const subject = printable(rule, 500).replace(/^the /, 'The ');
  return { cause, message: `${subject} keeps it off ${rest}` };
}

function ruleOf({ rule, message }: Rejection): string {
  return rule ?? message;
}
