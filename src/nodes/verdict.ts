import { admits, type HostRange, type HostSet } from '../image/platform-set.js';
import { formatBuild } from '../image/windows.js';
import type { NodeGroup } from './inventory.js';
import { type Cause, causeOf, type Rejection } from './reasons.js';

/** One image of a unit, and where it runs. `hosts` is absent if it did not resolve. */
export interface KnownImage {
  image: string;
  hosts: HostSet | undefined;
}

/** What a unit's rules and images mean for one group of nodes. */
export interface Verdict {
  group: NodeGroup;
  host: HostRange;
  /** The images that cannot run there. */
  lacking: readonly KnownImage[];
  /** Every image is known to run there. */
  runs: boolean;
  /** The scheduler may pick these nodes. */
  isAdmitted: boolean;
  /** The rules that keep the unit off these nodes. */
  obstacles: readonly (Rejection & { cause: Cause })[];
}

/** `wanted` has the hosts that the user's own constraints and options allow. */
export function judgeGroup(group: NodeGroup, host: HostRange, images: readonly KnownImage[], wanted: HostSet): Verdict {
  const lacking = imagesLacking(images, host);
  const runs = lacking.length === 0 && images.every(({ hosts }) => hosts);
  const obstacles = group.rejections.map((rejection) => {
    const cause = causeOf(rejection, { runsImages: lacking.length === 0, isWanted: admits(wanted, host) });
    return { cause: cause === 'node' ? 'constraint' : cause, ...rejection };
  });
  return { group, host, lacking, runs, isAdmitted: obstacles.length === 0, obstacles };
}

export function imagesLacking(images: readonly KnownImage[], host: HostRange): KnownImage[] {
  return images.filter(({ hosts }) => hosts && !admits(hosts, host));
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

/** The user's own selectors allow these nodes. */
export function isSelected({ obstacles }: Verdict): boolean {
  return obstacles.every(({ origin }) => origin !== 'user');
}

/** A platform's name in an audit, such as `linux/arm/v7` or `windows(10.0.17763)/amd64`. */
export function platformName({ os = '', architecture = '', variants, minBuild }: HostRange): string {
  const build = minBuild === undefined ? '' : `(${formatBuild(minBuild)})`;
  return `${os}${build}/${architecture}${variants?.[0] ? `/${variants[0]}` : ''}`;
}
