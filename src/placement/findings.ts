import { mislabelFact } from '../image/finding.js';
import {
  ANY_PLATFORM,
  type PlatformSet,
  rangesServed,
  intersect,
  isPulledBy,
  isWithin,
  type RunRules,
  withoutLevels,
} from '../image/platform-set.js';
import { formatPlatform, type Platform } from '../image/platform.js';
import { type ImageManifest, platformsOf, type ResolvedImage } from '../image/source.js';
import { isUnfinished, unusablePlatforms } from '../image/verified.js';
import { isList } from '../util/data.js';
import type { ImageUse } from './identity.js';
import type { Compatibility } from './settings.js';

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

/** The unusable entries that some node would pull instead of a usable one. Only those are recorded. */
export function pulledUnusablePlatforms(
  answer: ResolvedImage,
  usable: readonly Platform[],
  rules: RunRules,
): Platform[] {
  if (answer.kind !== 'index') return [];
  const ranges = (): PlatformSet => rangesServed(usable, [], rules);
  return unusablePlatforms(answer).filter((one) => isPulledBy(ranges(), one, usable, rules));
}

export function rangesOf({ platforms, unusable = [], ranges }: Compatibility, rules: RunRules): PlatformSet {
  return platforms ? rangesServed(platforms, unusable, rules) : (ranges ?? ANY_PLATFORM);
}

/** The platforms of `one`, less its CPU levels if `earlier` comes from a record that stores none. */
export function rangesAsRecorded(one: Compatibility, earlier: Compatibility, rules: RunRules): PlatformSet {
  return earlier.ranges ? withoutLevels(rangesOf(one, rules)) : rangesOf(one, rules);
}

/**
 * If a check did not finish, gives the earlier placement less any platform that the check proved bad, so that a slow
 * registry starts no rollout. Gives `undefined` if the image has changed, or if the new answer allows no more than before.
 */
export function keptAfterUnfinishedCheck(
  earlier: Compatibility,
  now: Compatibility,
  answer: ResolvedImage,
  rules: RunRules,
): Compatibility | undefined {
  if (earlier.assumed || !isUnfinished(answer) || !(earlier.platforms ?? earlier.ranges)) return undefined;
  const rangesFor = (one: Compatibility): PlatformSet => rangesAsRecorded(one, earlier, rules);
  const [before, after] = [rangesFor(earlier), rangesFor(now)];
  if (isWithin(after, before)) return undefined;
  // A finished check may have moved a single manifest to another architecture.
  if (answer.kind !== 'index' || isWithin(before, after)) return earlier;
  const declared = rangesFor({ platforms: [...answer.platforms, ...unusablePlatforms(answer)] });
  const ranges = intersect(before, after);
  if (ranges.length === 0 || !isWithin(before, declared)) return undefined;
  if (earlier.ranges) return { ...earlier, ranges };
  const platforms = now.platforms?.filter(
    (platform) => intersect(rangesServed([platform], [], rules), before).length > 0,
  );
  const unusable = [...(earlier.unusable ?? []), ...(now.unusable ?? [])];
  return { platforms, ...(unusable.length > 0 && { unusable }) };
}
