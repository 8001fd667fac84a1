import { isFields, isList } from '../data.js';
import { hasCode, invalidOption, type PlacementError } from '../errors.js';
import { checkHooks, checkOptions } from '../options.js';
import { hostsBeing, type HostSet } from '../platform/hosts.js';
import { parsePlatformPattern, type PlatformPattern } from '../platform/platform.js';
import { checkIsolation, type Isolation, parseBuild } from '../platform/windows.js';
import type { PlacementOptions } from '../schedulers/options.js';
import { quote } from '../text.js';

/** What is known, or assumed, about where one image runs. With neither `platforms` nor `hosts`, it runs anywhere. */
export interface Basis {
  platforms?: readonly PlatformPattern[] | undefined;
  /** An earlier placement, where the record keeps no platforms. */
  hosts?: HostSet | undefined;
  constraints?: readonly string[] | undefined;
  nodeSelector?: Readonly<Record<string, string>> | undefined;
  /** It came from a fallback or from the spec, so a later fallback replaces it. */
  assumed?: boolean | undefined;
}

/** The caller's options, checked and parsed. */
export interface Settings {
  fallbackFor: (image: string, error: PlacementError) => Basis | 'unconstrained' | 'reject' | undefined;
  overrides: readonly { glob: string; basis: Basis }[];
  hosts: HostSet | undefined;
  /** `'live'` pins a registry's answers alone. */
  pin: boolean | 'digest-only' | 'live';
  repin: boolean;
  allow32BitOn64Bit: boolean;
  isolation: Isolation | undefined;
  minimumBuild: number | undefined;
  extraBuilds: readonly number[];
}

export interface SchedulerTraits {
  defaultPin: false | 'live';
  /** The field of a fallback that this scheduler can use beside `platforms`, with its check. */
  fallbackField: 'constraints' | 'nodeSelector';
  readFallbackField: (value: unknown) => Pick<Basis, 'constraints' | 'nodeSelector'> | undefined;
}

// One list for all the functions, so that one object can serve several calls.
const OPTION_NAMES = (
  'sources fallback previous overrides platforms pin repin allow32BitOn64Bit windows existingPlatforms ' +
  'runtimeClasses images env filename signal onProgress'
).split(' ');

export function checkOptionNames(options: unknown): void {
  checkHooks(checkOptions('`options`', options, OPTION_NAMES));
}

export function readSettings(options: PlacementOptions, traits: SchedulerTraits): Settings {
  const { fallback, overrides = {}, platforms, pin, windows = {} } = options;
  checkOptions('`windows`', windows, ['buildLabel', 'isolation', 'minimumBuild', 'extraHostBuilds']);
  if (!isFields(overrides)) throw invalidOption('`overrides` must map image globs to lists of platforms.');
  const { isolation, minimumBuild, extraHostBuilds = [] } = windows;
  if (!isList(extraHostBuilds)) throw invalidOption('`windows.extraHostBuilds` must be a list.');
  // A fixed fallback is checked now: an outage is the worst time to find a typing error in it.
  const fixed = typeof fallback === 'function' ? undefined : readFallback(fallback, traits);
  return {
    fallbackFor: (image, error) =>
      typeof fallback === 'function' ? readFallback(fallback(image, error), traits) : fixed,
    overrides: Object.entries(overrides).map(([glob, given]) => ({
      glob,
      basis: given === 'any' ? {} : { platforms: readPlatforms(given, `overrides[${quote(glob)}]`) },
    })),
    hosts: platforms === undefined ? undefined : readPlatforms(platforms, 'platforms').map(hostsBeing),
    pin: pin === 'digest-only' ? pin : (readFlag(pin, 'pin', "true, false or 'digest-only'") ?? traits.defaultPin),
    repin: readFlag(options.repin, 'repin') ?? false,
    allow32BitOn64Bit: readFlag(options.allow32BitOn64Bit, 'allow32BitOn64Bit') ?? false,
    isolation: checkIsolation(isolation, '`windows.isolation`'),
    minimumBuild: minimumBuild === undefined ? undefined : readBuild(minimumBuild, 'windows.minimumBuild'),
    extraBuilds: extraHostBuilds.map((build) => readBuild(build, 'windows.extraHostBuilds')),
  };
}

function readFallback(fallback: unknown, traits: SchedulerTraits): ReturnType<Settings['fallbackFor']> {
  if (fallback === undefined || fallback === 'unconstrained' || fallback === 'reject') return fallback;
  const { fallbackField: field } = traits;
  if (isFields(fallback) && !(fallback instanceof Promise)) {
    const { platforms = [], [field]: value } = checkOptions('`fallback`', fallback, [
      'platforms',
      'constraints',
      'nodeSelector',
    ]);
    const own = value === undefined ? undefined : inOption(`fallback.${field}`, () => traits.readFallbackField(value));
    if (!isList(platforms) || platforms.length > 0) {
      return { platforms: readPlatforms(platforms, 'fallback.platforms'), ...own, assumed: true };
    }
    if (own) return { ...own, assumed: true };
  }
  throw invalidOption(
    `\`fallback\` has nothing that this scheduler can use. Give \`platforms\` or \`${field}\`, ` +
      "or 'unconstrained' or 'reject'. A function must return one of these, not a promise.",
  );
}

function readPlatforms(list: unknown, option: string): PlatformPattern[] {
  if (!isList(list) || list.length === 0) {
    throw invalidOption(`\`${option}\` must be a list of at least one platform, such as ["linux/amd64"].`);
  }
  return inOption(option, () => list.map((text) => parsePlatformPattern(text as string)));
}

export function readBuild(value: unknown, option: string): number {
  return inOption(option, () => parseBuild(String(value)));
}

function readFlag(value: unknown, option: string, choices = 'true or false'): boolean | undefined {
  if (value === undefined || typeof value === 'boolean') return value;
  throw invalidOption(`\`${option}\` must be ${choices}.`);
}

function inOption<T>(option: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw hasCode(error, 'INVALID_OPTION') ? invalidOption(`\`${option}\`: ${error.message}`) : error;
  }
}
