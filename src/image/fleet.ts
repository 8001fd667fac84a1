import * as v from 'valibot';
import { invalidOption } from '../errors.js';
import { uniqueBy } from '../util/data.js';
import { parsedBy } from '../util/options.js';
import { quote } from '../util/text.js';
import { RARE_MACHINES, variantsOf } from './architecture.js';
import { intersect, type PlatformRange, type PlatformSet, rangeKey, rangeOf } from './platform-set.js';
import { isKnownPlatform, parsePlatform, parsePlatformPattern, type PlatformPattern } from './platform.js';

const PLATFORM_LIST = 'must be a list of at least one platform, such as ["linux/amd64"]';
export const platformsSchema = v.array(parsedBy(parseKnownPattern), PLATFORM_LIST);
export const somePlatformsSchema = v.pipe(platformsSchema, v.nonEmpty(PLATFORM_LIST));

/** A misspelt platform would match no node, and the real nodes would then be ruled out. */
function parseKnownPattern(text: string): PlatformPattern {
  const pattern = parsePlatformPattern(text);
  const variants = variantsOf(pattern.architecture ?? '');
  const isKnownVariant = !pattern.variant || variants.length === 0 || variants.includes(pattern.variant);
  if (isKnownPlatform(pattern) && isKnownVariant) return pattern;
  throw invalidOption(`No known node is ${quote(text)}. Check the spelling.`);
}

// The `fleet` option: every platform that a cluster has.

export interface FleetMember {
  range: PlatformRange;
  /** The kernel's name for the machine, if the member was written with one that few nodes report. */
  machine?: string | undefined;
}

function parseMember(text: string): FleetMember {
  // This refuses a member that lacks its OS or its architecture.
  parsePlatform(text);
  return memberOf(rangeOf(parseKnownPattern(text)), text.trim().split('/').at(-1));
}

/** The member that a node of this platform belongs to. `machine` is the kernel's name for it. */
export function memberOf(range: PlatformRange, machine: string | undefined): FleetMember {
  return { range, machine: RARE_MACHINES.find(({ name }) => name === machine?.toLowerCase())?.name };
}

/** One platform. An architecture alone means Linux, and an OS alone amd64. */
export function parseTarget(text: string): FleetMember {
  const { os, architecture } = parsePlatformPattern(text);
  return parseMember(
    os === undefined ? `linux/${text.trim()}` : architecture === undefined ? `${text.trim()}/amd64` : text,
  );
}

export const targetOption = v.optional(parsedBy(parseTarget));

const LIST = 'must be a list of at least one platform, such as ["linux/amd64", "linux/arm64"]';
export const fleetOption = v.optional(v.pipe(v.array(parsedBy(parseMember), LIST), v.nonEmpty(LIST)));

export function fleetRanges(fleet: readonly FleetMember[]): PlatformSet {
  return uniqueBy(
    fleet.map(({ range }) => range),
    rangeKey,
  );
}

export function rangesInFleet({ hosts, fleet }: { hosts: PlatformSet; fleet?: PlatformSet }): PlatformSet {
  return fleet ? intersect(hosts, fleet) : hosts;
}
