import { variantsOf } from './architecture.js';
import { type HostSet, hostsRunning, intersect, type RunRules, subtract } from './platform-set.js';
import type { PlatformPattern } from './platform.js';
import { buildOf } from './windows.js';

// Which entry of an index a host pulls. A runtime takes the best one that fits, and tries no other if that one fails.

/** Above 0 if a host of this architecture would rather pull `a` than `b`, below 0 for the reverse, and 0 for a tie. */
export function preference(a: PlatformPattern, b: PlatformPattern, hostArchitecture: string | undefined): number {
  const rank = ({ architecture = '', variant = '', osVersion, osFeatures = [] }: PlatformPattern): number[] => [
    Number(architecture === hostArchitecture),
    variantsOf(architecture).indexOf(variant),
    buildOf(osVersion) ?? 0,
    osFeatures.length,
  ];
  const ofB = rank(b);
  return (
    rank(a)
      .map((value, at) => value - (ofB[at] ?? 0))
      .find(Boolean) ?? 0
  );
}

/** The hosts that would pull `entry` from an index that also has `others`. A tie counts for `entry`. */
function hostsPulling(entry: PlatformPattern, others: readonly PlatformPattern[], rules: RunRules): HostSet {
  return hostsRunning(entry, rules).flatMap((range) =>
    others
      // We cannot see which hosts have an OS feature, so a feature takes no host from another entry.
      .filter((other) => !other.osFeatures?.some((name) => name !== 'win32k'))
      .filter((other) => preference({ ...other, osFeatures: [] }, entry, range.architecture) > 0)
      .flatMap((other) => hostsRunning(other, rules))
      .reduce(subtract, [range]),
  );
}

/** Whether any of `hosts` would pull `entry` from an index that also has `others`. */
export function isPulledBy(
  hosts: HostSet,
  entry: PlatformPattern,
  others: readonly PlatformPattern[],
  rules: RunRules,
): boolean {
  return intersect(hostsPulling(entry, others, rules), hosts).length > 0;
}

/** The hosts that can run one of the `usable` entries, and would pull none of the `unusable` ones. */
export function hostsServed(
  usable: readonly PlatformPattern[],
  unusable: readonly PlatformPattern[],
  rules: RunRules,
): HostSet {
  const hosts = usable.flatMap((platform) => hostsRunning(platform, rules));
  return unusable.flatMap((platform) => hostsPulling(platform, usable, rules)).reduce(subtract, hosts);
}
