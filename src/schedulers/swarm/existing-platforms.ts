import { compareText, sameValue, withoutEmpty } from '../../data.js';
import { optionName } from '../../errors.js';
import { restrictTo } from '../../placement/plan.js';
import type { Restriction } from '../../placement/settings.js';
import { hostsNamed, platformText } from './machines.js';
import type { ServiceRecord } from './record.js';
import type { Service, SwarmPlatform } from './service.js';

/** The `Platforms` that the user wrote, as `os/architecture`: neither ours nor Docker's. */
export function userPlatforms(service: Service, record: ServiceRecord | undefined): readonly string[] {
  const current = service.platforms.map(platformText);
  if (current.length === 0) return [];
  if (sameValue(current.toSorted(compareText), record?.platforms?.toSorted(compareText))) {
    return record?.ownPlatforms ?? [];
  }
  const isDockers = service.isFromStack || service.platforms.some((entry) => onlyDockerWrites(entry, service.image));
  return isDockers ? [] : current;
}

/** Docker copies attestations and entries with no platform, and blanks the architecture of 32-bit ARM. */
function onlyDockerWrites({ OS, Architecture }: SwarmPlatform, image: string): boolean {
  if (OS === 'unknown' || Architecture === 'unknown') return true;
  return !Architecture && (!OS || (OS === 'linux' && image.includes('@')));
}

export function platformsRestriction(platforms: readonly string[]): Restriction {
  const hosts = platforms.map(toSwarmPlatform).map(({ OS, Architecture }) => ({
    ...(OS && { os: OS.toLowerCase() }),
    ...(Architecture && hostsNamed(Architecture)),
  }));
  return {
    ...restrictTo(hosts, () => "The spec's own Placement.Platforms"),
    lossHint: `If the Docker CLI wrote Placement.Platforms, pass ${optionName("existingPlatforms: 'replace'")} once.`,
  };
}

export function toSwarmPlatform(text: string): SwarmPlatform {
  const [OS, ...architecture] = text.split('/');
  return withoutEmpty({ Architecture: architecture.join('/'), OS });
}
