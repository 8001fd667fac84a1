import { invalidOption, type PlacementError } from '../errors.js';
import { isFields, isList, unique, withoutEmpty } from '../util/data.js';
import { quote } from '../util/text.js';
import { defaultVariant, KNOWN_ARCHITECTURES, readCpu } from './architecture.js';
import { buildOf, formatBuild, parseBuild } from './windows.js';

/**
 * An operating system and a CPU, in the terms of the OCI image specification.
 * @group Names and platforms
 */
export interface Platform {
  /** Such as `linux` or `windows`. */
  os: string;
  /** Such as `amd64`, `arm64` or `arm`. */
  architecture: string;
  /** The CPU level, such as `v7`. Absent for the base level of `amd64` and `arm64`. */
  variant?: string | undefined;
  /** The Windows version, such as `10.0.17763.805`. */
  osVersion?: string | undefined;
  /** Features that the node's OS must have, such as `win32k`. */
  osFeatures?: string[] | undefined;
}

/** A platform of which only some parts were given. */
export type PlatformPattern = Partial<Platform>;

export const KNOWN_SYSTEMS: ReadonlySet<string> = new Set(
  (
    'aix android darwin dragonfly freebsd hurd illumos ios js linux nacl netbsd openbsd plan9 solaris ' +
    'wasi wasip1 wasip2 windows zos'
  ).split(' '),
);

// The specifier grammar of github.com/containerd/platforms: os(version+feature)/architecture/variant.
const SPECIFIER = /^([\w-]+)(?:\(([\w.%-]*)((?:\+[\w.%-]+)*)\))?(?:\/([\w.-]+)(?:\/([\w.-]+))?)?$/;

/**
 * Reads `linux/arm/v7`, `windows(10.0.17763)/amd64` or `windows(ltsc2022)/amd64`, and normalises it.
 * Aliases and kernel spellings such as `x86_64` and `armv7l` are understood.
 * @throws {@link PlacementError} `INVALID_OPTION`.
 * @group Names and platforms
 */
export function parsePlatform(text: string): Platform {
  const { os, architecture, ...rest } = parsePlatformPattern(text);
  if (os === undefined || architecture === undefined) {
    throw invalidPlatform(text, 'give both the OS and the architecture, as in linux/amd64');
  }
  return normalizePlatform({ os, architecture, ...rest });
}

/** Also reads an OS or an architecture alone. A variant that was not written stays absent. */
export function parsePlatformPattern(text: string): PlatformPattern {
  if (typeof text !== 'string') throw invalidOption('A platform must be a string, such as "linux/amd64".');
  const [, first, version, features, architecture, variant] = SPECIFIER.exec(text.trim()) ?? [];
  if (first === undefined) throw invalidPlatform(text, 'write os[(version)]/architecture[/variant]');

  const os = normalizeOs(first);
  if (!KNOWN_SYSTEMS.has(os)) {
    const cpu = readCpu(first, architecture);
    if (KNOWN_ARCHITECTURES.has(cpu.architecture) && version === undefined) {
      if (variant === undefined && (architecture === undefined || /^v?\d/.test(architecture))) return cpu;
      throw invalidPlatform(text, 'the OS comes first, as in linux/amd64');
    }
    if (architecture === undefined) throw invalidPlatform(text, 'it is no known OS or architecture');
  }
  const osVersion = version && readVersion(os, decode(version, text));
  const osFeatures = features?.match(/[^+]+/g)?.map((feature) => decode(feature, text));
  return withoutEmpty({ os, ...(architecture && readCpu(architecture, variant)), osVersion, osFeatures });
}

function readVersion(os: string, version: string): string {
  return os !== 'windows' || buildOf(version) ? version : formatBuild(parseBuild(version));
}

function decode(part: string, text: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    throw invalidPlatform(text, 'it has a broken percent escape');
  }
}

function encode(part: string): string {
  return Buffer.from(part)
    .toString('latin1')
    .replace(/[^\w.-]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, '0')}`);
}

function invalidPlatform(text: string, problem: string): PlacementError {
  return invalidOption(`Invalid platform ${quote(text)}: ${problem}.`);
}

function normalizeOs(name: string): string {
  const os = name.toLowerCase();
  return os === 'macos' ? 'darwin' : os;
}

/** One spelling for each platform: `arm` always has a variant; `amd64` and `arm64` only above their base level. */
export function normalizePlatform(platform: Platform): Platform {
  const { architecture, variant = defaultVariant(architecture) } = readCpu(platform.architecture, platform.variant);
  const normal: Platform = { os: normalizeOs(platform.os), architecture };
  if (variant && (architecture === 'arm' || variant !== defaultVariant(architecture))) normal.variant = variant;
  if (platform.osVersion) normal.osVersion = platform.osVersion;
  if (platform.osFeatures?.length) normal.osFeatures = unique(platform.osFeatures).sort();
  return normal;
}

/**
 * Writes a platform in the syntax that {@link parsePlatform} reads, normalised: `linux/arm64`, `linux/arm/v7`.
 * @group Names and platforms
 */
export function formatPlatform(platform: Platform): string {
  if (!isPlatform(platform)) {
    throw invalidOption('Give an object with an `os` and an `architecture`. `parsePlatform` makes one from text.');
  }
  const { os, architecture, variant, osVersion = '', osFeatures = [] } = normalizePlatform(platform);
  const details = osVersion || osFeatures.length > 0 ? `(${[osVersion, ...osFeatures].map(encode).join('+')})` : '';
  return `${os}${details}/${architecture}${variant ? `/${variant}` : ''}`;
}

/** Whether a caller's value has the shape of a platform. JSON's `null` counts as an absent field. */
export function isPlatform(value: unknown): value is Platform {
  if (!isFields(value)) return false;
  const { os, architecture, variant, osVersion, osFeatures } = value;
  const features = osFeatures ?? [];
  return (
    isList(features) &&
    [os, architecture, variant ?? '', osVersion ?? '', ...features].every((part) => typeof part === 'string')
  );
}

/** A Wasm module runs through a shim on ordinary nodes, whatever their CPU. */
export function areAllWasm(platforms: readonly PlatformPattern[]): boolean {
  return platforms.every(({ architecture }) => architecture?.startsWith('wasm'));
}

/** A part that is left out counts as known. */
export function isKnownPlatform({
  os = 'linux',
  architecture = 'amd64',
}: Partial<Record<'os' | 'architecture', string | undefined>>): boolean {
  return KNOWN_SYSTEMS.has(os) && KNOWN_ARCHITECTURES.has(architecture);
}
