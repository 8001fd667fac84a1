import {
  type FieldPath,
  hasCode,
  isRecoverable,
  optionName,
  PlacementError,
  type Warning,
  type WarningCode,
} from '../errors.js';
import type { ImageAnswer, ImageAnswers } from '../image/resolve.js';
import type { ResolvedImage } from '../image/source.js';
import { ANY_HOST, lowestPlatform } from '../platform/hosts.js';
import { normalizePlatform } from '../platform/platform.js';
import type { HistoryEntry } from './history.js';
import { identify, type ImageIdentity, isSameImage, matchesGlob } from './identity.js';
import { isDuringOutage, pinImage } from './pin.js';
import type { Compatibility, PlacementSettings, Restriction } from './settings.js';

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
  /** Why the image did not resolve. */
  error?: PlacementError;
}

/** One place where a spec names an image. */
export interface ImageUse {
  image: string;
  /** The field that holds it. */
  path: FieldPath;
  /** The tag that the spec's own record keeps for a `'digest-only'` pin. */
  recordedTag?: string | undefined;
  /** What uses the image, for messages: `container "web"`. */
  usedBy?: string;
  /** It is mounted, not run, so only an index restricts where it can be pulled. */
  mounted?: boolean;
  /** It runs on the host's own Windows, so only an index restricts the build. */
  hostProcess?: boolean;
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
  outcome: ImageDecision;
  warnings: Warning[];
}

export interface DecisionContext {
  settings: PlacementSettings;
  answers: ImageAnswers;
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
  const recordedTag = use.recordedTag ?? context.history.find(({ written }) => written === image)?.identity.tag;
  const input = identify(image, recordedTag);
  const earlier = context.history.filter(({ identity }) => isSameImage(input, identity));
  const running = earlier.find((entry) => entry.written !== undefined)?.written;
  const { answer, written, digest, warning } = pinImage(image, input, running, context.answers, context.settings);
  const identity = { ...input, digest };

  const previous = earlier.find((entry) => entry.compatibility)?.compatibility;
  const { decidedBy, compatibility } = chooseRule({ use, identity, previous }, answer, context);

  const resolved = answer instanceof PlacementError ? undefined : answer;
  const outcome: ImageDecision = { image, decidedBy };
  if (resolved && decidedBy === 'source') outcome.source = resolved.source;
  const knownDigest = digest ?? (decidedBy === 'previous' ? undefined : resolved?.digest);
  if (knownDigest !== undefined) outcome.digest = knownDigest;
  const error = decidedBy === 'source' ? undefined : failureOf(answer, image);
  if (error) outcome.error = error;

  const [code, effect] = UNRESOLVED_WARNINGS[decidedBy] ?? [];
  const warnings = resolved && !code ? [...resolved.warnings] : [];
  if (code) {
    const cause = error?.message ?? (resolved && messagesOf(resolved));
    warnings.push({ code, message: `${image} could not be resolved, so it ${effect ?? ''}. ${cause ?? ''}`, image });
  }
  if (warning) warnings.push(warning);
  if (!context.settings.repin) warnings.push(...ignoredTag(image, input, earlier));
  const deciding = decidedBy === 'source' ? resolved : undefined;
  return { use, written, identity, compatibility, answer: deciding, outcome, warnings };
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
  return { decidedBy: 'source', compatibility: compatibilityOf(use, answer) };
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

  const own = context.own.reduce((hosts, { narrow }) => narrow(hosts), ANY_HOST);
  // Many Helm charts set `os: linux` whatever the image is, so that alone is not enough to place by.
  if (own.length === 0 || own.some(({ os, architecture }) => os !== 'windows' && !architecture)) throw error;
  const platforms = own.map((range) => lowestPlatform({ ...range, minBuild: undefined }));
  return { decidedBy: 'spec', compatibility: { platforms, assumed: true } };
}

function compatibilityOf({ mounted, hostProcess }: ImageUse, { kind, platforms }: ResolvedImage): Compatibility {
  const isSingle = kind !== 'index';
  if (mounted && isSingle) return {};
  const normal = platforms.map(normalizePlatform);
  return { platforms: hostProcess && isSingle ? normal.map((one) => ({ ...one, osVersion: undefined })) : normal };
}

function messagesOf({ warnings }: ResolvedImage): string {
  return warnings.map(({ message }) => message).join(' ');
}

function failureOf(answer: ImageAnswer, image: string): PlacementError | undefined {
  if (answer instanceof PlacementError) return answer;
  return answer.outage && new PlacementError(answer.outage.code, answer.outage.message, { image });
}
