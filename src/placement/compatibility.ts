import { variantsOf } from '../image/architecture.js';
import { movedPlatform } from '../image/finding.js';
import {
  ANY_PLATFORM,
  intersect,
  isPulledBy,
  isWithin,
  type PlatformSet,
  rangeOf,
  rangesPulling,
  rangesServed,
  type RunRules,
  subtract,
  withoutLevels,
} from '../image/platform-set.js';
import { formatPlatform, normalizePlatform, type Platform, type PlatformPattern } from '../image/platform.js';
import type { ResolvedImage } from '../image/source.js';
import { isUnfinished, unusablePlatforms } from '../image/verified.js';
import { isList, uniqueBy } from '../util/data.js';
import { type DecisionContext, runRules } from './decision.js';
import type { ImageUse } from './identity.js';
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
  const compatibility =
    isIndex && context.settings.usesContainerd
      ? underContainerd(use.image, platforms, unusable, context)
      : { platforms, ...(unusable.length > 0 && { unusable }) };
  const tooOld = use.mounted ? [] : rangesBelowLevel(answer, compatibility.platforms ?? [], runRules(context));
  const hint = `The programs of ${use.image} need a newer x86-64 level than its manifest says.`;
  return tooOld.length > 0 ? { hint, ...compatibility, tooOld } : compatibility;
}

/** The nodes that would pull one of the `usable` entries, and are below the x86-64 level that verifying found in it. */
export function rangesBelowLevel(
  { manifests }: ResolvedImage,
  usable: readonly PlatformPattern[],
  rules: RunRules,
): PlatformSet {
  if (!isList(manifests) || !manifests.some(({ finding }) => finding?.level)) return [];
  const levels = variantsOf('amd64');
  return uniqueBy(manifests, ({ platform }) => formatPlatform(platform)).flatMap(({ platform, finding }) => {
    const entry = normalizePlatform(movedPlatform(finding) ?? platform);
    const isUsable = usable.some(
      ({ architecture, variant }) => architecture === entry.architecture && variant === entry.variant,
    );
    if (!finding?.level || !isUsable) return [];
    const below = { architecture: 'amd64', variants: levels.slice(0, levels.indexOf(finding.level)) };
    return intersect(rangesPulling(entry, usable, rules), [below]);
  });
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

/** The unusable entries that some node would pull instead of a usable one. Only those are recorded. */
function pulledUnusablePlatforms(answer: ResolvedImage, usable: readonly Platform[], rules: RunRules): Platform[] {
  if (answer.kind !== 'index') return [];
  const ranges = (): PlatformSet => rangesServed(usable, [], rules);
  return unusablePlatforms(answer).filter((one) => isPulledBy(ranges(), one, usable, rules));
}

/** The platforms as they are listed, without the newer ones that could run them too. `undefined` if none is listed. */
export function namedRanges({ ranges, platforms }: Compatibility): PlatformSet | undefined {
  return ranges ?? platforms?.map(rangeOf);
}

export function rangesOf(compatibility: Compatibility, rules: RunRules): PlatformSet {
  const { platforms, unusable = [], tooOld = [], ranges, isolation = rules.isolation } = compatibility;
  const served = platforms ? rangesServed(platforms, unusable, { ...rules, isolation }) : (ranges ?? ANY_PLATFORM);
  return tooOld.reduce(subtract, served);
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
  return { platforms, tooOld: now.tooOld, ...(unusable.length > 0 && { unusable }) };
}
