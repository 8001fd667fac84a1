import type { PlacementError } from '../errors.js';
import type { FleetMember } from '../image/fleet.js';
import type { PlatformSet } from '../image/platform-set.js';
import type { PlatformPattern } from '../image/platform.js';
import type { VerifySettings } from '../image/verify-option.js';
import type { Isolation } from '../image/windows.js';
import type { Fields } from '../util/data.js';

/** What is known, or assumed, about where one image runs. With neither `platforms` nor `ranges`, it runs anywhere. */
export interface Compatibility {
  platforms?: readonly PlatformPattern[] | undefined;
  /** Entries that are missing or mislabelled. The nodes that would pull one are ruled out, though another might run there. */
  unusable?: readonly PlatformPattern[] | undefined;
  /** The platforms of an earlier placement, for a record that does not store each image's platforms. */
  ranges?: PlatformSet | undefined;
  /** What a fallback adds in the scheduler's own terms. Only the scheduler reads it. */
  rules?: unknown;
  /** It came from a fallback or from the spec, so a later fallback replaces it. */
  assumed?: boolean | undefined;
}

/** The `fallback` option for one image. `rules` has the fields in the schedulers' own terms, such as `constraints`. */
export type FallbackSetting =
  { platforms: readonly PlatformPattern[] | undefined; rules: Fields } | 'unconstrained' | 'reject' | undefined;

/** The caller's options, checked and parsed. The same object also holds each scheduler's own settings. */
export interface Settings {
  fallback: FallbackSetting | ((image: string, error: PlacementError) => FallbackSetting);
  overrides: readonly Override[];
  /** The `platforms` option. */
  ranges: PlatformSet | undefined;
  fleet: readonly FleetMember[] | undefined;
  /** `'live'` pins only what a registry has just answered. `undefined` leaves the choice to the scheduler. */
  pin: boolean | 'digest-only' | 'remove' | 'live' | undefined;
  repin: boolean;
  verify: VerifySettings['level'];
  allow32BitOn64Bit: boolean;
  isolation: Isolation | undefined;
  minimumBuild: number | undefined;
  extraBuilds: readonly number[];
  /** The call edits nothing, so it also reads the kinds of object that are placed only on request. */
  readsAllKinds?: boolean;
}

export interface Override {
  glob: string;
  compatibility: Compatibility;
}

/** The settings with one scheduler's defaults filled in. */
export interface PlacementSettings extends Settings {
  fallbackFor: (image: string, error: PlacementError) => Compatibility | 'unconstrained' | 'reject' | undefined;
  pin: NonNullable<Settings['pin']>;
  /** Whether a new pin is written in Docker's short form, as `nginx` for `docker.io/library/nginx`. */
  pinsShortNames: boolean;
}

/** Something that limits where a spec may run: an image, an option or a constraint. A plan intersects them all. */
export interface Restriction {
  narrow: (ranges: PlatformSet) => PlatformSet;
  /** What to call it in a message. */
  subject: () => string;
  /** If set, a warning with this advice says when this restriction alone rules out a platform. */
  lossHint?: string;
  /** It fails the call if it leaves no platform, but adds no rule, since a new rule would restart running pods. */
  onlyChecks?: boolean;
  /** The scheduler applies it by itself, so nothing needs to be written for the platforms that it rules out. */
  isEnforced?: boolean;
}

/** The platforms that all of these restrictions allow. */
export function narrowedBy(restrictions: readonly Restriction[], ranges: PlatformSet): PlatformSet {
  return restrictions.reduce((left, { narrow }) => narrow(left), ranges);
}
