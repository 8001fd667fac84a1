import { mislabelFact } from '../image/finding.js';
import {
  ANY_PLATFORM,
  intersect,
  isPulledBy,
  isWithin,
  type PlatformSet,
  rangesServed,
  type RunRules,
  withoutLevels,
} from '../image/platform-set.js';
import { formatPlatform, normalizePlatform, type Platform } from '../image/platform.js';
import { type ImageManifest, platformsOf, type ResolvedImage } from '../image/source.js';
import { isUnfinished, unusablePlatforms, usablePlatforms } from '../image/verified.js';
import { isList } from '../util/data.js';
import { type DecisionContext, runRules } from './decision.js';
import type { ImageUse } from './identity.js';
import { notedFinding, type Notes } from './notes.js';
import type { Compatibility } from './settings.js';

// Turns what a source says about an image into the nodes that can run one use of it.

export function compatibilityOf(use: ImageUse, answer: ResolvedImage, context: DecisionContext): Compatibility {
  const isIndex = answer.kind === 'index';
  if (use.mounted && !isIndex) return {};
  // A HostProcess container runs on any build. Only a version in the index keeps other builds from pulling it.
  const anyBuild = (one: Platform): boolean =>
    !isIndex ||
    (isList(answer.manifests) &&
      answer.manifests.some(
        (entry) => entry.osVersionFromConfig && formatPlatform(entry.platform) === formatPlatform(one),
      ));
  const all = answer.platforms
    .map(normalizePlatform)
    .map((one) => (use.hostProcess && anyBuild(one) ? { ...one, osVersion: undefined } : one));
  const isLinuxOnly = use.needsLinux && all.some(({ os }) => os === 'linux');
  const platforms = isLinuxOnly ? all.filter(({ os }) => os !== 'windows') : all;
  const unusable = pulledUnusablePlatforms(answer, platforms, runRules(context));
  if (isIndex && context.settings.usesContainerd) return underContainerd(use.image, platforms, unusable, context);
  return unusable.length > 0 ? { platforms, unusable } : { platforms };
}

/** From an index, containerd pulls no amd64 entry above v1, and no Windows entry that only Hyper-V could run. */
function underContainerd(
  image: string,
  offered: readonly Platform[],
  unusable: readonly Platform[],
  { isolation }: DecisionContext,
): Compatibility {
  const isPulled = ({ architecture, variant }: Platform): boolean => architecture !== 'amd64' || !variant;
  const platforms = offered.filter(isPulled);
  const compatibility: Compatibility = { platforms, unusable: unusable.filter(isPulled) };
  const advice = 'To run that entry, name it by its own digest, which `selectManifest` gives.';
  if (isolation === 'hyperv' && platforms.some(({ os }) => os === 'windows')) {
    compatibility.isolation = 'process';
    compatibility.hint = `containerd will not pull an older Windows entry of ${image}, even for Hyper-V. ${advice}`;
  }
  const isAmd64 = ({ architecture }: Platform): boolean => architecture === 'amd64';
  if (offered.some(isAmd64) && !platforms.some(isAmd64)) {
    const message = `${image} offers amd64 only above level v1, and containerd pulls no such entry. ${advice}`;
    compatibility.hint = message;
    compatibility.warnings = [{ code: 'ENTRY_IGNORED', message, image }];
  }
  return compatibility;
}

/** Adds the `wrong` verdicts of earlier placements to the entries that this answer has no verdict for. */
export function withNotedFindings(answer: ResolvedImage, notes: Notes | undefined, image: string): ResolvedImage {
  if (!notes?.wrong || !isList(answer.manifests)) return answer;
  const warnings = [...answer.warnings];
  const manifests = answer.manifests.map((entry) => {
    const isOpen = (entry.finding?.verdict ?? 'unfinished') === 'unfinished';
    const finding = isOpen ? notedFinding(notes, entry.digest, entry.platform.architecture) : undefined;
    if (!finding) return entry;
    const fact = mislabelFact(formatPlatform(entry.platform), finding);
    const message = `${image} ${fact} An earlier check found that. Rebuild it, or give its true platforms in \`overrides\`.`;
    warnings.push({ code: 'PLATFORM_MISLABELLED', message, image });
    return { ...entry, finding };
  });
  if (warnings.length === answer.warnings.length) return answer;
  const offered = new Set(answer.platforms.map(formatPlatform));
  const platforms = usablePlatforms(manifests.filter(({ platform }) => offered.has(formatPlatform(platform))));
  return { ...answer, manifests, platforms, warnings };
}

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
function pulledUnusablePlatforms(answer: ResolvedImage, usable: readonly Platform[], rules: RunRules): Platform[] {
  if (answer.kind !== 'index') return [];
  const ranges = (): PlatformSet => rangesServed(usable, [], rules);
  return unusablePlatforms(answer).filter((one) => isPulledBy(ranges(), one, usable, rules));
}

export function rangesOf(compatibility: Compatibility, rules: RunRules): PlatformSet {
  const { platforms, unusable = [], ranges, isolation = rules.isolation } = compatibility;
  return platforms ? rangesServed(platforms, unusable, { ...rules, isolation }) : (ranges ?? ANY_PLATFORM);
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
