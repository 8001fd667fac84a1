import { hasCode, isRecoverable, PlacementError, type Warning, type WarningCode } from '../errors.js';
import type { ImageAnswers } from '../image/resolve.js';
import type { ResolvedImage } from '../image/source.js';
import { type HostSet, lowestPlatform } from '../platform/hosts.js';
import { normalizePlatform } from '../platform/platform.js';
import type { ImageDecision } from '../schedulers/result.js';
import { identify, type Identity, isSameImage, matchesGlob } from './identity.js';
import { type Answer, isDuringOutage, pinImage } from './pin.js';
import type { Basis, Settings } from './settings.js';

/** One place where a spec names an image. */
export interface ImageUse {
  image: string;
  /** The tag that the spec's own record keeps for a `'digest-only'` pin. */
  recordedTag?: string | undefined;
  /** For messages, such as `container "web"`. */
  user?: string;
  /** It is mounted, not run, so only an index restricts where it can be pulled. */
  mounted?: boolean;
  /** It runs on the host's own Windows, so only an index restricts the build. */
  hostProcess?: boolean;
}

/** An image of an earlier placement. */
export interface Remembered {
  identity: Identity;
  /** As it stood in the spec, if that is known. */
  written?: string | undefined;
  /** Absent if we did not place it. */
  basis?: Basis | undefined;
}

export interface Decision {
  use: ImageUse;
  written: string;
  /** Of the written image. */
  identity: Identity;
  basis: Basis;
  /** The answer that decided, if one did. */
  answer?: ResolvedImage | undefined;
  outcome: ImageDecision;
  warnings: Warning[];
}

export interface DecisionContext {
  settings: Settings;
  answers: ImageAnswers;
  /** `previous`'s images first, then those of the spec's own record. */
  history: readonly Remembered[];
  /** The hosts that the spec's own constraints allow. */
  ownHosts: () => HostSet;
}

interface Step {
  decidedBy: ImageDecision['decidedBy'];
  basis: Basis;
}

const STAND_INS: Partial<Record<Step['decidedBy'], [WarningCode, string]>> = {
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

  const remembered = earlier.find((entry) => entry.basis)?.basis;
  const { decidedBy, basis } = firstStep(use, identity, answer, remembered, context);

  const resolved = answer instanceof PlacementError ? undefined : answer;
  const outcome: ImageDecision = { image, decidedBy };
  if (resolved && decidedBy === 'source') outcome.source = resolved.source;
  const knownDigest = digest ?? (decidedBy === 'previous' ? undefined : resolved?.digest);
  if (knownDigest !== undefined) outcome.digest = knownDigest;
  const error = decidedBy === 'source' ? undefined : failureOf(answer, image);
  if (error) outcome.error = error;

  const [code, effect] = STAND_INS[decidedBy] ?? [];
  const warnings = resolved && !code ? [...resolved.warnings] : [];
  if (code) {
    const cause = error?.message ?? (resolved && messagesOf(resolved));
    warnings.push({ code, message: `${image} could not be resolved, so it ${effect ?? ''}. ${cause ?? ''}`, image });
  }
  if (warning) warnings.push(warning);
  if (!context.settings.repin) warnings.push(...ignoredTag(image, input, earlier));
  return { use, written, identity, basis, answer: decidedBy === 'source' ? resolved : undefined, outcome, warnings };
}

function ignoredTag(image: string, { tag, digest }: Identity, earlier: readonly Remembered[]): Warning[] {
  const tags = earlier.flatMap(({ identity }) => identity.tag ?? []);
  if (!digest || !tag || tags.length === 0 || tags.includes(tag)) return [];
  const message = `${image} has a new tag but its old digest, so the image stays the same. Remove the digest, or pass \`repin\`.`;
  return [{ code: 'TAG_IGNORED', message, image }];
}

function firstStep(
  use: ImageUse,
  identity: Identity,
  answer: Answer,
  remembered: Basis | undefined,
  context: DecisionContext,
): Step {
  const { image } = use;
  const { settings } = context;
  if (hasCode(answer, 'DIGEST_MISMATCH')) throw answer;
  const override = settings.overrides.find(({ glob }) => matchesGlob(glob, image, identity));
  if (override) return { decidedBy: 'override', basis: override.basis };

  if (answer instanceof PlacementError) {
    if (use.mounted && answer.code === 'NOT_AN_IMAGE') return { decidedBy: 'source', basis: {} };
    return standIn(image, identity, answer, remembered, context);
  }
  if (isDuringOutage(answer)) {
    const error = failureOf(answer, image) ?? new PlacementError('UNREACHABLE', messagesOf(answer), { image });
    if (remembered && !(remembered.assumed && settings.fallbackFor(image, error))) {
      return { decidedBy: 'previous', basis: remembered };
    }
    // The running pin stays, and what the tag once was says nothing about it.
    const isOtherImage = identity.digest && answer.digest && identity.digest !== answer.digest;
    if (isOtherImage && !image.includes('@')) return standIn(image, identity, error, remembered, context);
  }
  return { decidedBy: 'source', basis: basisOf(use, answer) };
}

function standIn(
  image: string,
  identity: Identity,
  error: PlacementError,
  remembered: Basis | undefined,
  { settings, ownHosts }: DecisionContext,
): Step {
  if (!isRecoverable(error)) throw error;
  const fallback = settings.fallbackFor(image, error);
  if (fallback === 'reject') throw error;
  const cannotHaveChanged = identity.digest !== undefined || identity.tag === undefined;
  if (remembered && (cannotHaveChanged || isDuringOutage(error)) && !(remembered.assumed && fallback)) {
    return { decidedBy: 'previous', basis: remembered };
  }
  if (fallback === 'unconstrained') return { decidedBy: 'unconstrained', basis: { assumed: true } };
  if (fallback) return { decidedBy: 'fallback', basis: fallback };

  const own = ownHosts();
  // Charts set `os: linux` by habit, so it says nothing about the image.
  if (own.length === 0 || own.some(({ os, architecture }) => os !== 'windows' && !architecture)) throw error;
  const platforms = own.map((range) => lowestPlatform({ ...range, minBuild: undefined }));
  return { decidedBy: 'spec', basis: { platforms, assumed: true } };
}

function basisOf({ mounted, hostProcess }: ImageUse, { kind, platforms }: ResolvedImage): Basis {
  const isSingle = kind !== 'index';
  if (mounted && isSingle) return {};
  const normal = platforms.map(normalizePlatform);
  return { platforms: hostProcess && isSingle ? normal.map((one) => ({ ...one, osVersion: undefined })) : normal };
}

function messagesOf({ warnings }: ResolvedImage): string {
  return warnings.map(({ message }) => message).join(' ');
}

function failureOf(answer: Answer, image: string): PlacementError | undefined {
  if (answer instanceof PlacementError) return answer;
  return answer.outage && new PlacementError(answer.outage.code, answer.outage.message, { image });
}
