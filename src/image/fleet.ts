import * as v from 'valibot';
import { invalidOption } from '../errors.js';
import { uniqueBy } from '../util/data.js';
import { parsedBy } from '../util/options.js';
import { quote } from '../util/text.js';
import { type PlatformRange, type PlatformSet, rangeOf, intersect, rangeKey } from './platform-set.js';
import { isKnownPlatform, parsePlatform, parsePlatformPattern } from './platform.js';

const PLATFORM_LIST = 'must be a list of at least one platform, such as ["linux/amd64"]';
export const platformsSchema = v.array(parsedBy(parsePlatformPattern), PLATFORM_LIST);
export const somePlatformsSchema = v.pipe(platformsSchema, v.nonEmpty(PLATFORM_LIST));

// The `fleet` option: every platform that a cluster has.

export interface FleetMember {
  range: PlatformRange;
  /** The kernel's name for the machine, if the member was written with one that few nodes report. */
  machine?: string | undefined;
}

const RARE_MACHINE = /\/(i[345]86|armv5l)$/i;

function parseMember(text: string): FleetMember {
  // A misspelt member would fit no image, and the real nodes would then be ruled out.
  if (!isKnownPlatform(parsePlatform(text))) {
    throw invalidOption(`No known node is ${quote(text)}. Check the spelling.`);
  }
  return {
    range: rangeOf(parsePlatformPattern(text)),
    machine: RARE_MACHINE.exec(text.trim())?.[1]?.toLowerCase(),
  };
}

/** The member that a node of this platform belongs to. `machine` is the kernel's name for it. */
export function memberOf(range: PlatformRange, machine: string | undefined): FleetMember {
  return { range, machine: RARE_MACHINE.exec(`/${machine}`)?.[1]?.toLowerCase() };
}

/** One platform. An architecture alone means Linux, and an OS alone amd64. */
export const targetOption = v.optional(
  parsedBy((text: string) => {
    const { os, architecture } = parsePlatformPattern(text);
    return parseMember(
      os === undefined ? `linux/${text.trim()}` : architecture === undefined ? `${text.trim()}/amd64` : text,
    );
  }),
);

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
