import { hasCode, isRecoverable, PlacementError, type Warning, type WarningCode } from '../errors.js';
import type { ImageAnswers } from '../image/resolve.js';
import type { ResolvedImage } from '../image/source.js';
import { type HostSet, lowestPlatform } from '../platform/hosts.js';
import { normalizePlatform } from '../platform/platform.js';
import { identify, type Identity, isSameImage, matchesGlob } from './identity.js';
import { type Answer, isDuringOutage, pinImage } from './pin.js';
import type { ImageDecision } from './placed.js';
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
  const input = identify(image, use.recordedTag);
  const earlier = context.history.filter(({ identity }) => isSameImage(input, identity));
  const running = earlier.find((entry) => entry.written !== undefined)?.written;
  const { answer, written, digest, warning } = pinImage(image, input, running, context.answers, context.settings);
  const identity = { name: input.name, tag: input.tag ?? earlier[0]?.identity.tag, digest };

  const remembered = earlier.find((entry) => entry.basis)?.basis;
  const { decidedBy, basis } = firstStep(use, identity, answer, remembered, context);

  const resolved = answer instanceof PlacementError ? undefined : answer;
  const outcome: ImageDecision = { image, decidedBy };
  if (resolved && decidedBy === 'source') outcome.source = resolved.source;
  const knownDigest = digest ?? (decidedBy === 'previous' ? undefined : resolved?.digest);
  if (knownDigest !== undefined) outcome.digest = knownDigest;
  const error = decidedBy === 'source' ? undefined : failureOf(answer, image);
  if (error) outcome.error = error;

  const warnings = resolved && decidedBy !== 'previous' ? [...resolved.warnings] : [];
  const [code, effect] = STAND_INS[decidedBy] ?? [];
  if (code) {
    const cause = error?.message ?? resolved?.warnings.map(({ message }) => message).join(' ');
    warnings.push({ code, message: `${image} could not be resolved, so it ${effect ?? ''}. ${cause ?? ''}`, image });
  }
  if (warning) warnings.push(warning);
  return { use, written, identity, basis, answer: decidedBy === 'source' ? resolved : undefined, outcome, warnings };
}

function firstStep(
  use: ImageUse,
  identity: Identity,
  answer: Answer,
  remembered: Basis | undefined,
  { settings, ownHosts }: DecisionContext,
): Step {
  const { image } = use;
  if (hasCode(answer, 'DIGEST_MISMATCH')) throw answer;
  const override = settings.overrides.find(({ glob }) => matchesGlob(glob, image, identity));
  if (override) return { decidedBy: 'override', basis: override.basis };

  if (!(answer instanceof PlacementError)) {
    if (remembered && isDuringOutage(answer)) {
      const error = failureOf(answer, image) ?? new PlacementError('UNREACHABLE', `${image} is stale.`, { image });
      const fallback = settings.fallbackFor(image, error);
      const yields = fallback === 'reject' || (remembered.assumed === true && fallback !== undefined);
      if (!yields) return { decidedBy: 'previous', basis: remembered };
    }
    return { decidedBy: 'source', basis: basisOf(use, answer) };
  }
  if (use.mounted && answer.code === 'NOT_AN_IMAGE') return { decidedBy: 'source', basis: {} };
  if (!isRecoverable(answer)) throw answer;

  const fallback = settings.fallbackFor(image, answer);
  if (fallback === 'reject') throw answer;
  const cannotHaveChanged = identity.digest !== undefined || identity.tag === undefined;
  if (remembered && (cannotHaveChanged || isDuringOutage(answer)) && !(remembered.assumed && fallback)) {
    return { decidedBy: 'previous', basis: remembered };
  }
  if (fallback === 'unconstrained') return { decidedBy: 'unconstrained', basis: { assumed: true } };
  if (fallback) return { decidedBy: 'fallback', basis: fallback };

  const own = ownHosts();
  // Charts set `os: linux` by habit, so it says nothing about the image.
  if (own.length === 0 || own.some(({ os, architecture }) => os !== 'windows' && !architecture)) throw answer;
  const platforms = own.map((range) => lowestPlatform({ ...range, minBuild: undefined }));
  return { decidedBy: 'spec', basis: { platforms, assumed: true } };
}

function basisOf({ mounted, hostProcess }: ImageUse, { kind, platforms }: ResolvedImage): Basis {
  const isSingle = kind !== 'index';
  if (mounted && isSingle) return {};
  const normal = platforms.map(normalizePlatform);
  return { platforms: hostProcess && isSingle ? normal.map((one) => ({ ...one, osVersion: undefined })) : normal };
}

function failureOf(answer: Answer, image: string): PlacementError | undefined {
  if (answer instanceof PlacementError) return answer;
  return answer.outage && new PlacementError(answer.outage.code, answer.outage.message, { image });
}
