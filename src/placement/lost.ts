import type { Warning } from '../errors.js';
import { fleetHosts } from '../platform/fleet.js';
import { ANY_HOST, describeHosts, intersect, type RunRules, subtract, withoutLevels } from '../platform/hosts.js';
import type { Compatibility, PlacementSettings } from './settings.js';
import { hostsOf } from './verified.js';

/** Warns if an image that keeps its tag no longer runs on hosts that it ran on when it was last placed. */
export function lostPlatforms(
  image: string,
  earlier: Compatibility,
  now: Compatibility,
  settings: PlacementSettings,
  rules: RunRules,
): Warning[] {
  if (earlier.assumed || !now.platforms) return [];
  const wanted = intersect(settings.hosts ?? ANY_HOST, settings.fleet ? fleetHosts(settings.fleet) : ANY_HOST);
  const before = hostsOf(earlier, rules).filter(({ os, architecture }) => os && architecture);
  // A record of hosts keeps no CPU levels.
  const after = earlier.hosts ? withoutLevels(hostsOf(now, rules)) : hostsOf(now, rules);
  const lost = after.reduce(subtract, intersect(before, wanted));
  if (lost.length === 0) return [];
  const message = `${image} no longer runs on ${describeHosts(lost)}, so it leaves those nodes. If that was not meant, check how the tag was last pushed.`;
  return [{ code: 'PLATFORM_LOST', message, image }];
}
