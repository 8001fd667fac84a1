import { isList } from '../data.js';
import { type ImageManifest, platformsOf, type ResolvedImage } from '../image/source.js';
import { isUnfinished, unusablePlatforms } from '../image/verified.js';
import { ANY_HOST, type HostSet, intersect, type RunRules, subtract, withoutLevels } from '../platform/hosts.js';
import { formatPlatform, type Platform } from '../platform/platform.js';
import { hostsPulling, hostsServed } from '../platform/pull.js';
import type { Compatibility } from './settings.js';
import type { ImageUse } from './use.js';

// How the findings of verifying bear on one use of an image.

/**
 * The answer as it holds for this use. A program for another CPU rules nothing out if the spec does not start it, so
 * its entry is then offered again.
 */
export function answerForUse(answer: ResolvedImage, use: ImageUse): ResolvedImage {
  const isSpared = ({ finding }: ImageManifest): boolean =>
    finding?.verdict === 'wrong' &&
    (use.mounted === true || use.replaces === 'Entrypoint' || use.replaces === finding.startedBy);
  if (!isList(answer.manifests) || !answer.manifests.some(isSpared)) return answer;
  const offered = new Set(answer.platforms.map(formatPlatform));
  const entries = answer.manifests.filter((entry) => isSpared(entry) || offered.has(formatPlatform(entry.platform)));
  const note = use.mounted ? 'The image is only mounted' : 'The spec sets its own command';
  const warnings = answer.warnings.map((warning) =>
    warning.code === 'PLATFORM_MISLABELLED'
      ? { ...warning, message: `${warning.message} ${note}, so no node is ruled out for that program.` }
      : warning,
  );
  return { ...answer, platforms: platformsOf(entries), warnings };
}

/** The unusable entries that take hosts away from the usable ones. Others need no place in a record. */
export function shadowingPlatforms(answer: ResolvedImage, usable: readonly Platform[], rules: RunRules): Platform[] {
  if (answer.kind !== 'index') return [];
  const hosts = (): HostSet => hostsServed(usable, [], rules);
  return unusablePlatforms(answer).filter((one) => intersect(hosts(), hostsPulling(one, usable, rules)).length > 0);
}

export function hostsOf({ platforms, unusable = [], hosts }: Compatibility, rules: RunRules): HostSet {
  return platforms ? hostsServed(platforms, unusable, rules) : (hosts ?? ANY_HOST);
}

/**
 * Whether an earlier placement stands in for a check that did not finish, so that a slow day starts no rollout. It
 * does not if it is wider than this answer, since the image has then changed.
 */
export function earlierStands(
  earlier: Compatibility,
  now: Compatibility,
  answer: ResolvedImage,
  rules: RunRules,
): boolean {
  if (earlier.assumed || !isUnfinished(answer) || !(earlier.platforms ?? earlier.hosts)) return false;
  // A record of hosts keeps no CPU levels.
  const [before, after] = [earlier, now].map((one) =>
    earlier.hosts ? withoutLevels(hostsOf(one, rules)) : hostsOf(one, rules),
  ) as [HostSet, HostSet];
  const isWithin = (inner: HostSet, outer: HostSet): boolean => outer.reduce(subtract, inner).length === 0;
  if (isWithin(after, before)) return false;
  // A finished check may have moved a single manifest to another architecture.
  return answer.kind !== 'index' || isWithin(before, after);
}
