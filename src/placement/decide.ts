import { hasCode, isRecoverable, PlacementError, type Warning, type WarningCode } from '../errors.js';
import {
  ANY_PLATFORM,
  describeRanges,
  intersect,
  lowestPlatform,
  type RunRules,
  subtract,
  withoutLevels,
} from '../image/platform-set.js';
import { areAllWasm, formatPlatform, isPlatform, normalizePlatform, type Platform } from '../image/platform.js';
import { isSameReference } from '../image/reference.js';
import type { ImageAnswer, ResolvedImage } from '../image/source.js';
import { unusableImage, warnIfUnchecked } from '../image/verified.js';
import { isList } from '../util/data.js';
import { type Decision, type DecisionContext, type HistoryEntry, type ImageDecision, runRules } from './decision.js';
import {
  answerForUse,
  keptAfterUnfinishedCheck,
  rangesAsRecorded,
  rangesOf,
  pulledUnusablePlatforms,
} from './findings.js';
import { enforcedRanges, wantedRanges } from './fleet.js';
import {
  coversInvalidText,
  identify,
  type ImageIdentity,
  type ImageUse,
  isSameImage,
  matchesGlob,
} from './identity.js';
import { chooseName, isDuringOutage } from './pin.js';
import { type Compatibility, narrowedBy } from './settings.js';

export function decideImage(use: ImageUse, context: DecisionContext): Decision {
  const { image } = use;
  const override = context.settings.overrides.find(({ glob }) => coversInvalidText(glob, image));
  if (override) return decideInvalidText(use, override.compatibility);
  const recordedTag =
    use.recordedTag ?? context.history.find(({ written }) => isSameReference(written, image))?.identity.tag;
  const input = identify(image, recordedTag);
  const earlier = context.history.filter(({ identity }) => isSameImage(input, identity));
  const running = earlier.find((entry) => entry.written !== undefined);
  const { answers, settings } = context;
  const { written, digest, answer: found, warning } = chooseName(use, input, running?.written, answers, settings);
  const answer =
    found instanceof PlacementError ? found : answerForUse(warnIfUnchecked(found, settings.verify, image), use);
  const identity = { name: input.name, tag: input.tag, digest };

  // With `pin: 'remove'`, the earlier placement has no digest either. So in an outage we find it by its tag, unless a
  // source still answered for this very digest.
  const isExact = !(answer instanceof PlacementError) && answer.digest === input.digest;
  const goesByTag = settings.pin === 'remove' && isDuringOutage(answer) && !isExact;
  const unpinned = goesByTag ? context.history.filter((entry) => isSameImage(identity, entry.identity)) : [];
  const placed = [...earlier, ...unpinned].find(
    (entry) => entry.compatibility && (!entry.isUnrecorded || isDuringOutage(answer)),
  );
  // With `pin: 'remove'`, the input's digest still identifies the image.
  const meant = { ...identity, digest: digest ?? input.digest };
  const subject = { use, identity: meant, previous: placed?.compatibility, previousDigest: placed?.identity.digest };
  const { decidedBy, compatibility: chosen } = chooseRule(subject, answer, context);
  const isWasm = chosen.platforms !== undefined && areAllWasm(chosen.platforms);
  const compatibility = isWasm ? { ...chosen, platforms: undefined } : chosen;

  const resolved = answer instanceof PlacementError ? undefined : answer;
  const outcome: ImageDecision = { image, decidedBy };
  if (resolved && decidedBy === 'source') outcome.source = resolved.source;
  const knownDigest = meant.digest ?? (decidedBy === 'previous' ? undefined : resolved?.digest);
  if (knownDigest !== undefined) outcome.digest = knownDigest;
  if (decidedBy === 'source' || decidedBy === 'override') Object.assign(outcome, knownPlatforms(chosen));
  const error = decidedBy === 'source' ? undefined : failureOf(answer, image);
  if (error) outcome.error = error;

  const warnings = sourceWarnings(outcome, resolved);
  if (warning) warnings.push(warning);
  // An archive may simply hold fewer platforms than the tag has.
  if (decidedBy === 'source' && resolved?.freshness === 'live') {
    const oldDigest = input.digest ?? running?.identity.digest;
    if (subject.previous && !placed?.isUnrecorded) {
      // The digest that the spec came with still runs where it did, so the message names the new one.
      const shown = input.digest ? written : image;
      warnings.push(...lostPlatforms({ image, shown }, subject.previous, compatibility, context));
    } else if (oldDigest && digest && oldDigest !== digest)
      warnings.push(...lostByRepin(image, compatibility, context));
  }
  if (isWasm && !use.hasRuntime && !use.mounted) warnings.push(needsWasmRuntime(image));
  if (!settings.repin && settings.pin !== 'remove') warnings.push(...ignoredTag(image, input, earlier));
  return { use, written, identity, compatibility, resolved, isWasm, outcome, warnings };
}

/** For a placeholder such as `ko://…`, which a later tool turns into an image. There is nothing to look up or pin. */
function decideInvalidText(use: ImageUse, compatibility: Compatibility): Decision {
  const { image } = use;
  const outcome: ImageDecision = { image, decidedBy: 'override', ...knownPlatforms(compatibility) };
  const identity = { name: image, tag: undefined, digest: undefined };
  return { use, written: image, identity, compatibility, outcome, warnings: [] };
}

function knownPlatforms({ platforms }: Compatibility): Pick<ImageDecision, 'platforms'> {
  // An override may name an OS or an architecture alone.
  return platforms?.every(isPlatform) ? { platforms: platforms.map(normalizePlatform) } : {};
}

export interface Subject {
  use: ImageUse;
  identity: ImageIdentity;
  /** What an earlier placement of the same image found. */
  previous: Compatibility | undefined;
  /** The digest that it had then, if that is known. It may be cut short. */
  previousDigest: string | undefined;
}

export type Choice = Pick<ImageDecision, 'decidedBy'> & Pick<Decision, 'compatibility'>;

/** Follows the steps in docs/placement.md, under "How an image is decided". */
function chooseRule(subject: Subject, answer: ImageAnswer, context: DecisionContext): Choice {
  const { use, identity, previous } = subject;
  const { image } = use;
  const { settings } = context;
  if (hasCode(answer, 'DIGEST_MISMATCH')) throw answer;
  const override = settings.overrides.find(({ glob }) => matchesGlob(glob, image, identity));
  if (override) return { decidedBy: 'override', compatibility: override.compatibility };

  if (answer instanceof PlacementError) {
    if (use.mounted && answer.code === 'NOT_AN_IMAGE') return { decidedBy: 'source', compatibility: {} };
    return decideUnresolved(subject, answer, context);
  }
  if (isDuringOutage(answer)) {
    const error = failureOf(answer, image) ?? new PlacementError('UNREACHABLE', messagesOf(answer), { image });
    if (previous && !(previous.assumed && settings.fallbackFor(image, error))) {
      return { decidedBy: 'previous', compatibility: previous };
    }
    // The running pin stays. An archive or a stale cache that has another digest for the tag describes another image.
    const isOtherImage = identity.digest && answer.digest && identity.digest !== answer.digest;
    if (isOtherImage && !image.includes('@')) return decideUnresolved(subject, error, context);
  }
  if (answer.platforms.length === 0) throw unusableImage(answer, image);
  const rules = runRules(context);
  const compatibility = compatibilityOf(use, answer, rules);
  const isSameDigest = answer.digest?.startsWith(subject.previousDigest ?? '') ?? true;
  const standing = previous && isSameDigest && keptAfterUnfinishedCheck(previous, compatibility, answer, rules);
  return standing ? { decidedBy: 'previous', compatibility: standing } : { decidedBy: 'source', compatibility };
}

function decideUnresolved(subject: Subject, error: PlacementError, context: DecisionContext): Choice {
  const { use, identity, previous } = subject;
  if (!isRecoverable(error)) throw error;
  const fallback = context.settings.fallbackFor(use.image, error);
  if (fallback === 'reject') throw error;
  const cannotHaveChanged = identity.digest !== undefined || identity.tag === undefined;
  if (previous && (cannotHaveChanged || isDuringOutage(error)) && !(previous.assumed && fallback)) {
    return { decidedBy: 'previous', compatibility: previous };
  }
  if (fallback === 'unconstrained') return { decidedBy: 'unconstrained', compatibility: { assumed: true } };
  if (fallback) return { decidedBy: 'fallback', compatibility: fallback };

  const own = narrowedBy(
    context.own.filter(({ onlyChecks }) => !onlyChecks),
    ANY_PLATFORM,
  );
  // Many Helm charts set `os: linux` whatever the image is, so that alone is not enough to place by.
  if (own.length === 0 || own.some(({ os, architecture }) => os !== 'windows' && !architecture)) throw error;
  const platforms = own.map((range) => lowestPlatform({ ...range, minBuild: undefined }));
  return { decidedBy: 'spec', compatibility: { platforms, assumed: true } };
}

function compatibilityOf({ mounted, hostProcess }: ImageUse, answer: ResolvedImage, rules: RunRules): Compatibility {
  const isSingle = answer.kind !== 'index';
  if (mounted && isSingle) return {};
  // A HostProcess container runs on any build. Only a version in the index keeps other builds from pulling it.
  const anyBuild = (one: Platform): boolean =>
    isSingle ||
    (isList(answer.manifests) &&
      answer.manifests.some(
        (entry) => entry.osVersionFromConfig && formatPlatform(entry.platform) === formatPlatform(one),
      ));
  const platforms = answer.platforms
    .map(normalizePlatform)
    .map((one) => (hostProcess && anyBuild(one) ? { ...one, osVersion: undefined } : one));
  const unusable = pulledUnusablePlatforms(answer, platforms, rules);
  return unusable.length > 0 ? { platforms, unusable } : { platforms };
}

function messagesOf({ warnings }: ResolvedImage): string {
  return warnings.map(({ message }) => message).join(' ');
}

function failureOf(answer: ImageAnswer, image: string): PlacementError | undefined {
  if (answer instanceof PlacementError) return answer;
  return answer.outage && new PlacementError(answer.outage.code, answer.outage.message, { image });
}

// What the person deploying should know about how one image was decided.

const UNRESOLVED_WARNINGS: Partial<Record<Choice['decidedBy'], [WarningCode, string]>> = {
  previous: ['USED_PREVIOUS', 'keeps its previous placement'],
  fallback: ['USED_FALLBACK', 'is placed by the fallback'],
  spec: ['USED_SPEC', "is placed by the spec's own platform constraints"],
  unconstrained: ['UNCONSTRAINED', 'may land on a node that cannot run it'],
};

const CHECK_THE_PUSH = 'If that was not meant, check how the tag was last pushed.';

/** Passes on the source's own warnings if it decided, and otherwise says what did and why. */
function sourceWarnings({ image, decidedBy, error }: ImageDecision, resolved: ResolvedImage | undefined): Warning[] {
  const [code, effect = ''] = UNRESOLVED_WARNINGS[decidedBy] ?? [];
  if (!code) return [...(resolved?.warnings ?? [])];
  if (decidedBy === 'previous' && resolved && !isDuringOutage(resolved)) {
    return [...resolved.warnings, { code, message: `${image} was not fully verified, so it ${effect}.`, image }];
  }
  const cause = error?.message ?? (resolved && messagesOf(resolved)) ?? '';
  return [{ code, message: `${image} could not be resolved, so it ${effect}. ${cause}`, image }];
}

/** Warns if an image that keeps its tag no longer runs on platforms that it ran on when it was last placed. */
function lostPlatforms(
  { image, shown }: { image: string; shown: string },
  earlier: Compatibility,
  now: Compatibility,
  context: DecisionContext,
): Warning[] {
  if (earlier.assumed || !now.platforms) return [];
  const rules = runRules(context);
  const before = rangesOf(earlier, rules).filter(({ os, architecture }) => os && architecture);
  const after = rangesAsRecorded(now, earlier, rules);
  const lost = after.reduce(subtract, intersect(before, wantedRanges(context.settings)));
  if (lost.length === 0) return [];
  const message = `${shown} no longer runs on ${describeRanges(lost)}, so it leaves those nodes. ${CHECK_THE_PUSH}`;
  return [{ code: 'PLATFORM_LOST', message, image }];
}

/** The same warning for a spec with no record, as with a fleet. A pin that moves is then the only sign of a change. */
function lostByRepin(image: string, now: Compatibility, context: DecisionContext): Warning[] {
  const { settings, own } = context;
  if (!settings.fleet || !now.platforms) return [];
  const lost = withoutLevels(rangesOf(now, runRules(context))).reduce(
    subtract,
    enforcedRanges(own, wantedRanges(settings)),
  );
  if (lost.length === 0) return [];
  const message = `${image} moves to a digest that does not run on ${describeRanges(lost)}, so it leaves those nodes. ${CHECK_THE_PUSH}`;
  return [{ code: 'PLATFORM_LOST', message, image }];
}

function needsWasmRuntime(image: string): Warning {
  const message = `${image} is a Wasm image, which the default runtime cannot start. In Kubernetes, set \`runtimeClassName\`. In Swarm, make a Wasm shim the default runtime of the nodes that it may use.`;
  return { code: 'NEEDS_WASM_RUNTIME', message, image };
}

function ignoredTag(image: string, { tag, digest }: ImageIdentity, earlier: readonly HistoryEntry[]): Warning[] {
  const tags = earlier.flatMap(({ identity }) => identity.tag ?? []);
  if (!digest || !tag || tags.length === 0 || tags.includes(tag)) return [];
  const message = `${image} has a new tag but its old digest, so the image stays the same. Remove the digest, or pass \`repin\`.`;
  return [{ code: 'TAG_IGNORED', message, image }];
}
