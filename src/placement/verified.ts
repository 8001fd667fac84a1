import { mislabelFact } from '../image/finding.js';
import { ANY_HOST, type HostSet, intersect, isWithin, type RunRules, withoutLevels } from '../image/platform-set.js';
import { formatPlatform, type Platform } from '../image/platform.js';
import { hostsServed, isPulledBy } from '../image/pull.js';
import { type ImageManifest, platformsOf, type ResolvedImage } from '../image/source.js';
import { isUnfinished, unusablePlatforms } from '../image/verified.js';
import { isList } from '../util/data.js';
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
  const facts = entries.flatMap((entry) =>
    entry.finding && isSpared(entry) ? mislabelFact(formatPlatform(entry.platform), entry.finding) : [],
  );
  const warnings = answer.warnings.map((warning) => {
    const fact = facts.find((text) => warning.message.includes(text));
    return fact ? { ...warning, message: `${use.image} ${fact} ${note}, so no node is ruled out for that.` } : warning;
  });
  return { ...answer, platforms: platformsOf(entries), warnings };
}

/** The unusable entries that take hosts away from the usable ones. Others need no place in a record. */
export function shadowingPlatforms(answer: ResolvedImage, usable: readonly Platform[], rules: RunRules): Platform[] {
  if (answer.kind !== 'index') return [];
  const hosts = (): HostSet => hostsServed(usable, [], rules);
  return unusablePlatforms(answer).filter((one) => isPulledBy(hosts(), one, usable, rules));
}

export function hostsOf({ platforms, unusable = [], hosts }: Compatibility, rules: RunRules): HostSet {
  return platforms ? hostsServed(platforms, unusable, rules) : (hosts ?? ANY_HOST);
}

/** The hosts of `one`, in a form that can be compared with `earlier`. A record of hosts keeps no CPU levels. */
export function hostsAsRecorded(one: Compatibility, earlier: Compatibility, rules: RunRules): HostSet {
  return earlier.hosts ? withoutLevels(hostsOf(one, rules)) : hostsOf(one, rules);
}

/**
 * If a check did not finish, gives the earlier placement less any platform that the check proved bad, so that a slow
 * registry starts no rollout. Gives `undefined` if the image has changed, or if the new answer allows no more than before.
 */
export function standingPlacement(
  earlier: Compatibility,
  now: Compatibility,
  answer: ResolvedImage,
  rules: RunRules,
): Compatibility | undefined {
  if (earlier.assumed || !isUnfinished(answer) || !(earlier.platforms ?? earlier.hosts)) return undefined;
  const hostsFor = (one: Compatibility): HostSet => hostsAsRecorded(one, earlier, rules);
  const [before, after] = [hostsFor(earlier), hostsFor(now)];
  if (isWithin(after, before)) return undefined;
  // A finished check may have moved a single manifest to another architecture.
  if (answer.kind !== 'index' || isWithin(before, after)) return earlier;
  const declared = hostsFor({ platforms: [...answer.platforms, ...unusablePlatforms(answer)] });
  const hosts = intersect(before, after);
  if (hosts.length === 0 || !isWithin(before, declared)) return undefined;
  if (earlier.hosts) return { ...earlier, hosts };
  const platforms = now.platforms?.filter(
    (platform) => intersect(hostsServed([platform], [], rules), before).length > 0,
  );
  const unusable = [...(earlier.unusable ?? []), ...(now.unusable ?? [])];
  return { platforms, ...(unusable.length > 0 && { unusable }) };
}
