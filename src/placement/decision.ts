import type { PlacementError, Warning } from '../errors.js';
import { ANY_PLATFORM, isWithin, type PlatformSet, type RunRules } from '../image/platform-set.js';
import type { Platform } from '../image/platform.js';
import { isSameReference, splitReference } from '../image/reference.js';
import type { ImageAnswers, ResolvedImage } from '../image/source.js';
import type { Isolation } from '../image/windows.js';
import { type ImageIdentity, type ImageUse, isSameImage, tagToFollow, tryIdentify } from './identity.js';
import { type Compatibility, narrowedBy, type PlacementSettings, type Restriction } from './settings.js';

/**
 * How the platforms of one image were decided.
 * @group Placing
 */
export interface ImageDecision {
  /** The image as the input names it. */
  image: string;
  /** What decided the platforms. `previous`, `fallback`, `spec` and `unconstrained` always come with a warning. */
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
  /** It is a Wasm image, so it restricts no node. It is recorded all the same, for use in an outage. */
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

/** The answer that decided, if a source did. */
export function decidingAnswer({ outcome, resolved }: Decision): ResolvedImage | undefined {
  return outcome.decidedBy === 'source' ? resolved : undefined;
}

export function runRules({ isolation, settings }: Pick<DecisionContext, 'isolation' | 'settings'>): RunRules {
  return { isolation, allow32BitOn64Bit: settings.allow32BitOn64Bit };
}

/** Whether to write a record of this image even if it needs no rule, so that a later placement can use it in an outage. */
export function needsRecording(decision: Decision, hasFleet: boolean): boolean {
  const { identity, isWasm = false, outcome, compatibility } = decision;
  const isKept = outcome.decidedBy === 'previous' && !compatibility.assumed;
  return hasFleet ? hidesTag(decision) : identity.digest !== undefined || isWasm || isKept;
}

/** Whether the written name is a digest with no tag. Only our record then remembers the tag. */
export function hidesTag({ identity, written }: Decision): boolean {
  return identity.digest !== undefined && identity.tag !== undefined && splitReference(written).tag === undefined;
}

/** An image of an earlier placement. During an outage, an unchanged image keeps what it had then. */
export interface HistoryEntry {
  identity: ImageIdentity;
  /** Its name as it stood in the spec, if that is known. */
  written?: string | undefined;
  /** Absent if we did not place it. */
  compatibility?: Compatibility | undefined;
  /** The spec has no record, so `compatibility` says only where it may run now. That is used only in an outage. */
  isUnrecorded?: boolean;
}

/** The images of a live spec. Another tool may have changed one, and then the spec's record does not describe it. */
export function runningImages(
  uses: readonly { image: string; recordedTag?: string | undefined }[],
  recorded: readonly HistoryEntry[],
): HistoryEntry[] {
  return uses.flatMap(({ image, recordedTag }) => {
    const identity = tryIdentify(image, recordedTag);
    if (!identity) return [];
    const describes = ({ identity: known }: HistoryEntry): boolean =>
      known.digest === undefined
        ? isSameImage(known, identity)
        : identity.digest !== undefined && isSameImage(identity, known);
    return [{ identity, written: image, compatibility: recorded.find(describes)?.compatibility }];
  });
}

/**
 * With a fleet, a placed spec may have no record. In an outage, its images stay on the members that its rules allowed
 * `before`. We need to write that only if its rules `now` allow more.
 */
export function unrecordedImages(
  running: readonly HistoryEntry[],
  members: PlatformSet,
  before: readonly Restriction[],
  now: readonly Restriction[],
): HistoryEntry[] {
  const admitted = narrowedBy(before, members);
  const ranges = isWithin(narrowedBy(now, members), admitted) ? ANY_PLATFORM : admitted;
  return ranges.length === 0
    ? [...running]
    : running.map((entry) => ({ ...entry, compatibility: { ranges }, isUnrecorded: true }));
}

/** Whether a live spec's image is the one that we write. Docker may have pinned an image that we cannot edit. */
export function isRunningAs(running: string, { use, written }: Decision): boolean {
  return (
    isSameReference(running, written) || (!!use.isReadOnly && isSameReference(tagToFollow(running, undefined), written))
  );
}
