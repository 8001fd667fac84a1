import { isList } from '../data.js';
import { hasCode, isRecoverable, optionName, PlacementError, type Warning, type WarningCode } from '../errors.js';
import type { ImageAnswer, ImageAnswers } from '../image/resolve.js';
import type { ResolvedImage } from '../image/source.js';
import { unusableImage, warnIfUnchecked } from '../image/verified.js';
import { ANY_HOST, lowestPlatform, type RunRules } from '../platform/hosts.js';
import { formatPlatform, isPlatform, normalizePlatform, type Platform } from '../platform/platform.js';
import type { Isolation } from '../platform/windows.js';
import { isSameReference, splitReference } from '../reference/reference.js';
import type { HistoryEntry } from './history.js';
import { coversInvalidText, identify, type ImageIdentity, isSameImage, matchesGlob } from './identity.js';
import { lostPlatforms } from './lost.js';
import { isDuringOutage, pinImage, pinSettings } from './pin.js';
import type { Compatibility, PlacementSettings, Restriction } from './settings.js';
import type { ImageUse } from './use.js';
import { answerForUse, shadowingPlatforms, standingPlacement } from './verified.js';

/**
 * How the platforms of one image were decided.
 * @group Placing
 */
export interface ImageDecision {
  /** The image as the input names it. */
  image: string;
  /** What decided. The last four always come with a warning. */
  decidedBy: 'override' | 'source' | 'previous' | 'fallback' | 'spec' | 'unconstrained';
  /** The source that answered, if one decided. */
  source?: string;
  /** The image's digest, if it is known, whether or not it was pinned. */
  digest?: string;
  /** What this one image runs on, if a source or an override says. */
  platforms?: Platform[];
  /** Why the image did not resolve. */
  error?: PlacementError;
}

export interface Decision {
  use: ImageUse;
  /** The name to write into the spec, with any pin. */
  written: string;
  /** The identity of `written`. */
  identity: ImageIdentity;
  compatibility: Compatibility;
  /** The answer that decided, if one did. */
  answer?: ResolvedImage | undefined;
  /** It restricts no node because it is Wasm, which only a record can tell in an outage. */
  isWasm?: boolean;
  /** What a source said, even if something else decided. */
  resolved?: ResolvedImage | undefined;
  outcome: ImageDecision;
  warnings: Warning[];
}

export interface DecisionContext {
  settings: PlacementSettings;
  answers: ImageAnswers;
  isolation: Isolation;
  /** `previous`'s images first, then those of the spec's own record. */
  history: readonly HistoryEntry[];
  /** What the user's spec itself says about platforms. */
  own: readonly Restriction[];
}

interface Subject {
  use: ImageUse;
  identity: ImageIdentity;
  /** What an earlier placement of the same image found. */
  previous: Compatibility | undefined;
  /** The digest that it had then, if that is known. It may be cut short. */
  previousDigest: string | undefined;
}

type Choice = Pick<ImageDecision, 'decidedBy'> & Pick<Decision, 'compatibility'>;

const UNRESOLVED_WARNINGS: Partial<Record<Choice['decidedBy'], [WarningCode, string]>> = {
  previous: ['USED_PREVIOUS', 'keeps its previous placement'],
  fallback: ['USED_FALLBACK', 'is placed by the fallback'],
  spec: ['USED_SPEC', "is placed by the spec's own platform constraints"],
  unconstrained: ['UNCONSTRAINED', 'may land on a node that cannot run it'],
};

export function decideImage(use: ImageUse, context: DecisionContext): Decision {
  const { image } = use;
  const spokenFor = context.settings.overrides.find(({ glob }) => coversInvalidText(glob, image));
  if (spokenFor) return decideInvalidText(use, spokenFor.compatibility);
  const recordedTag =
    use.recordedTag ?? context.history.find(({ written }) => isSameReference(written, image))?.identity.tag;
  const input = identify(image, recordedTag);
  const earlier = context.history.filter(({ identity }) => isSameImage(input, identity));
  const running = earlier.find((entry) => entry.written !== undefined)?.written;
  const {
    answer: found,
    written,
    digest,
    warning,
  } = pinImage(image, input, running, context.answers, pinSettings(use, context.settings));
  const answer =
    found instanceof PlacementError ? found : answerForUse(warnIfUnchecked(found, context.settings.verify, image), use);
  const identity = { ...input, digest };

  const placed = earlier.find((entry) => entry.compatibility && (!entry.isUnrecorded || isDuringOutage(answer)));
  const subject = { use, identity, previous: placed?.compatibility, previousDigest: placed?.identity.digest };
  const { decidedBy, compatibility: chosen } = chooseRule(subject, answer, context);
  // A Wasm module runs through a shim on ordinary nodes, whatever their CPU.
  const isWasm = chosen.platforms?.every(({ architecture }) => architecture?.startsWith('wasm')) ?? false;
  const compatibility = isWasm ? { ...chosen, platforms: undefined } : chosen;

  const resolved = answer instanceof PlacementError ? undefined : answer;
  const outcome: ImageDecision = { image, decidedBy };
  if (resolved && decidedBy === 'source') outcome.source = resolved.source;
  const knownDigest = digest ?? (decidedBy === 'previous' ? undefined : resolved?.digest);
  if (knownDigest !== undefined) outcome.digest = knownDigest;
  if (decidedBy === 'source' || decidedBy === 'override') Object.assign(outcome, knownPlatforms(chosen));
  const error = decidedBy === 'source' ? undefined : failureOf(answer, image);
  if (error) outcome.error = error;

  const [code, effect] = UNRESOLVED_WARNINGS[decidedBy] ?? [];
  const isUnverified = decidedBy === 'previous' && resolved !== undefined && !isDuringOutage(resolved);
  const warnings = resolved && (!code || isUnverified) ? [...resolved.warnings] : [];
  if (isUnverified) {
    warnings.push({ code: 'USED_PREVIOUS', message: `${image} was not fully verified, so it ${effect ?? ''}.`, image });
  } else if (code) {
    const cause = error?.message ?? (resolved && messagesOf(resolved));
    warnings.push({ code, message: `${image} could not be resolved, so it ${effect ?? ''}. ${cause ?? ''}`, image });
  }
  if (warning) warnings.push(warning);
  // An archive may simply hold fewer platforms than the tag has.
  if (decidedBy === 'source' && resolved?.freshness === 'live' && subject.previous && !placed?.isUnrecorded) {
    warnings.push(...lostPlatforms(image, subject.previous, compatibility, context.settings, runRules(context)));
  }
  if (isWasm && !use.hasRuntime && !use.mounted) warnings.push(needsWasmRuntime(image));
  if (!context.settings.repin) warnings.push(...ignoredTag(image, input, earlier));
  const deciding = decidedBy === 'source' ? resolved : undefined;
  return { use, written, identity, compatibility, answer: deciding, resolved, isWasm, outcome, warnings };
}

/** A later tool turns this text into an image, so there is nothing to look up or pin. */
function decideInvalidText(use: ImageUse, compatibility: Compatibility): Decision {
  const { image } = use;
  const outcome: ImageDecision = { image, decidedBy: 'override', ...knownPlatforms(compatibility) };
  const identity = { name: image, tag: undefined, digest: undefined };
  return { use, written: image, identity, compatibility, outcome, warnings: [] };
}

function needsWasmRuntime(image: string): Warning {
  const message = `${image} is a Wasm image, which the default runtime cannot start. In Kubernetes, set \`runtimeClassName\`. In Swarm, make a Wasm shim the default runtime of the nodes that it may use.`;
  return { code: 'NEEDS_WASM_RUNTIME', message, image };
}

function knownPlatforms({ platforms }: Compatibility): Pick<ImageDecision, 'platforms'> {
  // An override may name an OS or an architecture alone.
  return platforms?.every(isPlatform) ? { platforms: platforms.map(normalizePlatform) } : {};
}

function ignoredTag(image: string, { tag, digest }: ImageIdentity, earlier: readonly HistoryEntry[]): Warning[] {
  const tags = earlier.flatMap(({ identity }) => identity.tag ?? []);
  if (!digest || !tag || tags.length === 0 || tags.includes(tag)) return [];
  const message = `${image} has a new tag but its old digest, so the image stays the same. Remove the digest, or pass ${optionName('repin')}.`;
  return [{ code: 'TAG_IGNORED', message, image }];
}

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
  const standing = previous && isSameDigest && standingPlacement(previous, compatibility, answer, rules);
  return standing ? { decidedBy: 'previous', compatibility: standing } : { decidedBy: 'source', compatibility };
}

export function runRules({ isolation, settings }: Pick<DecisionContext, 'isolation' | 'settings'>): RunRules {
  return { isolation, allow32BitOn64Bit: settings.allow32BitOn64Bit };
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

  const own = context.own.reduce((hosts, { narrow, onlyChecks }) => (onlyChecks ? hosts : narrow(hosts)), ANY_HOST);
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

function messagesOf({ warnings }: ResolvedImage): string {
  return warnings.map(({ message }) => message).join(' ');
}

function failureOf(answer: ImageAnswer, image: string): PlacementError | undefined {
  if (answer instanceof PlacementError) return answer;
  return answer.outage && new PlacementError(answer.outage.code, answer.outage.message, { image });
}

/** Whether a later placement needs a record of this image, even if it gave no constraint. */
export function needsRecording(decision: Decision, hasFleet: boolean): boolean {
  const { identity, isWasm = false, outcome, compatibility } = decision;
  const isKept = outcome.decidedBy === 'previous' && !compatibility.assumed;
  return hasFleet ? hidesTag(decision) : identity.digest !== undefined || isWasm || isKept;
}

/** Whether the name that is written is a bare digest, whose tag only our record can keep. */
export function hidesTag({ identity, written }: Decision): boolean {
  return identity.digest !== undefined && identity.tag !== undefined && splitReference(written).tag === undefined;
}
