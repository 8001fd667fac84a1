import { fleetHosts, type FleetMember } from '../image/fleet.js';
import {
  admits,
  ANY_HOST,
  type HostRange,
  type HostSet,
  intersect,
  type RunRules,
  subtract,
  withoutLevels,
} from '../image/platform-set.js';
import type { PlatformPattern } from '../image/platform.js';
import { isPulledBy } from '../image/pull.js';
import { withoutEmpty } from '../util/data.js';
import { type Compatibility, narrowedBy, type PlacementSettings, type Restriction } from './settings.js';

// With a fleet, no other platform exists. A plan then has to rule out only the members that do not fit.

export interface FleetPlan {
  members: readonly FleetMember[];
  /** The members that do not fit, and that the user's own rules would admit. */
  unfit: HostSet;
  /** The hosts that fit, whether or not they are members. */
  unbounded: HostSet;
}

export function planFleet(
  members: readonly FleetMember[],
  unbounded: HostSet,
  restrictions: readonly Restriction[],
): FleetPlan {
  const all = fleetHosts(members);
  const unfit = intersect(unbounded, all).reduce(subtract, enforcedHosts(restrictions, all));
  return { members, unfit, unbounded };
}

/** What is left of these hosts by the rules that the scheduler applies without our help. */
export function enforcedHosts(restrictions: readonly Restriction[], hosts: HostSet): HostSet {
  return narrowedBy(
    restrictions.filter(({ isEnforced }) => isEnforced),
    hosts,
  );
}

/** Drops the CPU levels from these hosts, except where the fleet has an unfit member of the same OS and architecture. */
export function withLevelsThatMatter(hosts: HostSet, fleet: FleetPlan | undefined): HostSet {
  if (!fleet) return hosts;
  return hosts.flatMap((range) =>
    admits(fleet.unfit, { ...range, variants: undefined }) ? [range] : withoutLevels([range]),
  );
}

/** From the plainest description to the fullest. */
const SHAPES: readonly (readonly (keyof HostRange)[])[] = [
  [],
  ['os'],
  ['architecture'],
  ['os', 'architecture'],
  ['os', 'minBuild', 'maxBuild'],
];

/** The plainest set that has every member that fits and none that does not, for a scheduler that sees no CPU levels. */
export function plainestHosts(hosts: HostSet, { unfit }: FleetPlan): HostSet {
  const fit = withoutLevels(hosts);
  const excluded = fit.reduce(subtract, unfit);
  const shaped = SHAPES.map((fields) =>
    fit.map((range): HostRange => withoutEmpty(Object.fromEntries(fields.map((field) => [field, range[field]])))),
  );
  return shaped.find((ranges) => intersect(ranges, excluded).length === 0) ?? fit;
}

/** Leaves out the entries of an image that no member would pull, so that gaining one changes no record. */
export function forMembers(
  compatibility: Compatibility,
  members: readonly FleetMember[],
  rules: RunRules,
): Compatibility {
  const { platforms, unusable } = compatibility;
  if (!platforms) return compatibility;
  const hosts = fleetHosts(members);
  const isPulled = (entry: PlatformPattern): boolean => isPulledBy(hosts, entry, platforms, rules);
  const shadowing = unusable?.filter(isPulled);
  return {
    ...compatibility,
    platforms: platforms.filter(isPulled),
    unusable: shadowing?.length ? shadowing : undefined,
  };
}

/** The hosts that the `platforms` and `fleet` options leave. */
export function wantedHosts({ hosts = ANY_HOST, fleet }: PlacementSettings): HostSet {
  return intersect(hosts, fleet ? fleetHosts(fleet) : ANY_HOST);
}
