import { fleetRanges, type FleetMember } from '../image/fleet.js';
import {
  admits,
  ANY_PLATFORM,
  type PlatformRange,
  type PlatformSet,
  intersect,
  isPulledBy,
  type RunRules,
  subtract,
  withoutLevels,
} from '../image/platform-set.js';
import type { PlatformPattern } from '../image/platform.js';
import { withoutEmpty } from '../util/data.js';
import { type Compatibility, narrowedBy, type PlacementSettings, type Restriction } from './settings.js';

// With a fleet, no other platform exists. A plan then has to rule out only the members that do not fit.

export interface FleetPlan {
  members: readonly FleetMember[];
  /** The members that do not fit, and that the user's own rules would admit. */
  unfit: PlatformSet;
  /** The platforms that fit, whether or not they are members. */
  unbounded: PlatformSet;
}

export function planFleet(
  members: readonly FleetMember[],
  unbounded: PlatformSet,
  restrictions: readonly Restriction[],
): FleetPlan {
  const all = fleetRanges(members);
  const unfit = intersect(unbounded, all).reduce(subtract, enforcedRanges(restrictions, all));
  return { members, unfit, unbounded };
}

/** The part of these platforms that the user's own rules already allow. */
export function enforcedRanges(restrictions: readonly Restriction[], ranges: PlatformSet): PlatformSet {
  return narrowedBy(
    restrictions.filter(({ isEnforced }) => isEnforced),
    ranges,
  );
}

/** Drops the CPU levels from these platforms, except where the fleet has an unfit member of the same OS and architecture. */
export function withLevelsThatMatter(ranges: PlatformSet, fleet: FleetPlan | undefined): PlatformSet {
  if (!fleet) return ranges;
  return ranges.flatMap((range) =>
    admits(fleet.unfit, { ...range, variants: undefined }) ? [range] : withoutLevels([range]),
  );
}

/** The fields that a rule may name, from the fewest to the most. */
const SHAPES: readonly (readonly (keyof PlatformRange)[])[] = [
  [],
  ['os'],
  ['architecture'],
  ['os', 'architecture'],
  ['os', 'minBuild', 'maxBuild'],
];

/** The set with the fewest fields that admits each member that fits and no other. It has no CPU levels. */
export function plainestRanges(ranges: PlatformSet, { unfit }: FleetPlan): PlatformSet {
  const fit = withoutLevels(ranges);
  const excluded = fit.reduce(subtract, unfit);
  const shaped = SHAPES.map((fields) =>
    fit.map((range): PlatformRange => withoutEmpty(Object.fromEntries(fields.map((field) => [field, range[field]])))),
  );
  return shaped.find((plain) => intersect(plain, excluded).length === 0) ?? fit;
}

/** Leaves out the entries of an image that no member would pull, so that gaining one changes no record. */
export function forMembers(
  compatibility: Compatibility,
  members: readonly FleetMember[],
  rules: RunRules,
): Compatibility {
  const { platforms, unusable } = compatibility;
  if (!platforms) return compatibility;
  const ranges = fleetRanges(members);
  const isPulled = (entry: PlatformPattern): boolean => isPulledBy(ranges, entry, platforms, rules);
  const shadowing = unusable?.filter(isPulled);
  return {
    ...compatibility,
    platforms: platforms.filter(isPulled),
    unusable: shadowing?.length ? shadowing : undefined,
  };
}

/** The platforms that the `platforms` and `fleet` options allow. */
export function wantedRanges({ ranges = ANY_PLATFORM, fleet }: PlacementSettings): PlatformSet {
  return intersect(ranges, fleet ? fleetRanges(fleet) : ANY_PLATFORM);
}
