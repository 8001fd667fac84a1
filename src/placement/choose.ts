import { hasCode, isRecoverable, PlacementError } from '../errors.js';
import { ANY_HOST, lowestPlatform, type RunRules } from '../image/platform-set.js';
import { formatPlatform, normalizePlatform, type Platform } from '../image/platform.js';
import type { ImageAnswer, ResolvedImage } from '../image/source.js';
import { unusableImage } from '../image/verified.js';
import { isList } from '../util/data.js';
import { type Decision, type DecisionContext, type ImageDecision, runRules } from './decision.js';
import { type ImageIdentity, matchesGlob } from './identity.js';
import { isDuringOutage } from './pin.js';
import { type Compatibility, narrowedBy } from './settings.js';
import type { ImageUse } from './use.js';
import { shadowingPlatforms, standingPlacement } from './verified.js';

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
export function chooseRule(subject: Subject, answer: ImageAnswer, context: DecisionContext): Choice {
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
  const standing = previous && isSameDigest && standingPlacement(previous, compatibility, answer, rules);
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
    ANY_HOST,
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
  const unusable = shadowingPlatforms(answer, platforms, rules);
  return unusable.length > 0 ? { platforms, unusable } : { platforms };
}

export function messagesOf({ warnings }: ResolvedImage): string {
  return warnings.map(({ message }) => message).join(' ');
}

export function failureOf(answer: ImageAnswer, image: string): PlacementError | undefined {
  if (answer instanceof PlacementError) return answer;
  return answer.outage && new PlacementError(answer.outage.code, answer.outage.message, { image });
}
