import type { PlacementError, Warning } from '../errors.js';
import { ANY_PLATFORM, isWithin, type PlatformSet, type RunRules } from '../image/platform-set.js';
import type { Platform } from '../image/platform.js';
import { isSameReference, splitReference } from '../image/reference.js';
import type { ImageAnswer, ImageAnswers, ResolvedImage } from '../image/source.js';
import type { Isolation } from '../image/windows.js';
import { type ImageIdentity, type ImageUse, isSameImage, tagToFollow, tryIdentify } from './identity.js';
import type { Notes } from './notes.js';
import {
  type Compatibility,
  type LocalBuild,
  narrowedBy,
  type PlacementSettings,
  type Restriction,
  type Settings,
} from './settings.js';

/**
 * How the platforms of one image were decided.
 * @group Placing
 */
export interface ImageDecision {
  /** The image as the input names it. */
  image: string;
  /** What decided the platforms. `previous`, `fallback`, `spec` and `unconstrained` always come with a warning. */
  decidedBy: 'override' | 'source' | 'previous' | 'fallback' | 'spec' | 'unconstrained';
  /** The source that answered, unless an override or a fallback decided. */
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
  /** Set if it is a build that one node holds. */
  build?: LocalBuild | undefined;
  /** What a source said, even if something else decided. */
  resolved?: ResolvedImage | undefined;
  outcome: ImageDecision;
  warnings: Warning[];
}

/** One image of a spec, with all that is known about it. */
export interface Subject {
  use: ImageUse;
  /** The image as the input names it. */
  input: ImageIdentity;
  /** The image as it will be written, with the input's digest if `pin: 'remove'` drops that. */
  meant: ImageIdentity;
  answer: ImageAnswer;
  /** The earlier placements of the same image, the live one first. */
  earlier: readonly HistoryEntry[];
}

export interface DecisionContext {
  settings: PlacementSettings;
  answers: ImageAnswers;
  isolation: Isolation;
  /** `previous`'s images first, then those of the spec's own record. */
  history: readonly HistoryEntry[];
  /** The images of the spec's own record. */
  recorded: readonly HistoryEntry[];
  notes: Notes | undefined;
  /** Whether the user's own edits replace the running tasks. */
  isReplacedAnyway: () => boolean;
  /** What the user's spec itself says about platforms. */
  own: readonly Restriction[];
}

export function runRules({
  isolation,
  settings,
}: Pick<DecisionContext, 'isolation'> & { settings: Settings }): RunRules {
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

/** An image of an earlier placement. If we cannot look at an unchanged image, it keeps what it had then. */
export interface HistoryEntry {
  identity: ImageIdentity;
  /** Its name as it stood in the spec, if that is known. */
  written?: string | undefined;
  /** Absent if we did not place it. */
  compatibility?: Compatibility | undefined;
  /** The spec has no record, so `compatibility` says only where it may run now. */
  isUnrecorded?: boolean;
  /** It ran before the live spec did, as in Swarm's `PreviousSpec`. */
  isPast?: boolean;
}

/** The earlier placement whose record says what the image ran on. */
export function recordedEntry(earlier: readonly HistoryEntry[]): HistoryEntry | undefined {
  return earlier.find(({ compatibility, isUnrecorded, isPast }) => compatibility && !isUnrecorded && !isPast);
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
 * An image that no record describes stays on the platforms that the live rules allowed `before`. We need to write that
 * only if the user's rules `now` allow more.
 */
export function unrecordedCompatibility(
  members: PlatformSet,
  before: readonly Restriction[],
  now: readonly Restriction[],
): Compatibility | undefined {
  const admitted = narrowedBy(before, members);
  if (admitted.length === 0) return undefined;
  return { ranges: isWithin(narrowedBy(now, members), admitted) ? ANY_PLATFORM : admitted, assumed: true };
}

/** Whether a live spec's image is the one that we write. Docker may have pinned an image that we cannot edit. */
export function isRunningAs(running: string | undefined, { use, written }: Decision): boolean {
  const unpinned = use.isReadOnly && running ? tagToFollow(running, undefined) : undefined;
  return isSameReference(running, written) || isSameReference(unpinned, written);
}
