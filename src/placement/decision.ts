import type { PlacementError, Warning } from '../errors.js';
import type { RunRules } from '../image/platform-set.js';
import type { Platform } from '../image/platform.js';
import { splitReference } from '../image/reference.js';
import type { ImageAnswers, ResolvedImage } from '../image/source.js';
import type { Isolation } from '../image/windows.js';
import type { HistoryEntry } from './history.js';
import type { ImageIdentity } from './identity.js';
import type { Compatibility, PlacementSettings, Restriction } from './settings.js';
import type { ImageUse } from './use.js';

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
