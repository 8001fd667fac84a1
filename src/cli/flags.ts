import { InvalidArgumentError } from 'commander';
import { type ErrorCode, RECOVERABLE, WARNING_CODES } from '../errors.js';
import { parseReference } from '../image/reference.js';
import { suggestName } from '../util/options.js';
import { quote } from '../util/text.js';

const UNITS_MS: Readonly<Record<string, number>> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

export type Pair = [string, string];

/** Lets a flag be given several times. */
export function each<T>(parse: (text: string) => T | T[]): (text: string, earlier: T[] | undefined) => T[] {
  return (text, earlier = []) => earlier.concat(parse(text));
}

export function nonEmpty(text: string): string {
  if (text.trim() === '') throw new InvalidArgumentError('It is empty.');
  return text;
}

export function imageName(text: string): string {
  try {
    parseReference(text);
    return text;
  } catch (error) {
    throw new InvalidArgumentError((error as Error).message);
  }
}

/** The unit is required: a bare 500 could as well mean seconds as milliseconds. */
export function duration(text: string): number {
  if (text === '0') return 0;
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?)(ms|[smhd])$/.exec(text) ?? [];
  const unitMs = UNITS_MS[unit];
  if (!unitMs) throw new InvalidArgumentError('Write a time with its unit, such as 500ms, 30s, 5m, 12h or 7d.');
  return Math.round(Number(amount) * unitMs);
}

export function byteSize(text: string): number {
  const [, amount, prefix = ''] = /^(\d+(?:\.\d+)?)(?:([KMG])iB|B)?$/.exec(text) ?? [];
  if (!amount) throw new InvalidArgumentError('Write a size such as 512KiB, 256MiB or 2GiB.');
  return Math.round(Number(amount) * 1024 ** ['', 'K', 'M', 'G'].indexOf(prefix));
}

export function wholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError('Write a whole number.');
  return Number(text);
}

export function commaList(text: string): string[] {
  return text.split(',').map((item) => nonEmpty(item).trim());
}

/** Splits at the first `=`. */
export function pair(example: string): (text: string) => Pair[] {
  return (text) => {
    const at = text.indexOf('=');
    if (at < 1 || at === text.length - 1) throw new InvalidArgumentError(`Write it like ${example}.`);
    return [[text.slice(0, at), text.slice(at + 1)]];
  };
}

export function fallbackCodes(text: string): ErrorCode[] {
  return commaList(text).map((given) => {
    const code = RECOVERABLE.find((known) => known === given);
    if (code) return code;
    throw new InvalidArgumentError(`No fallback covers ${quote(given)}. Use one of ${RECOVERABLE.join(', ')}.`);
  });
}

export const FAIL_ON_WARNING = '--fail-on-warning';
const EVERY_CODE = '*';

export function warningCodes(text: string): string[] {
  const codes = commaList(text);
  const wrong = codes.find((code) => code !== EVERY_CODE && !WARNING_CODES.some((known) => known === code));
  if (wrong === undefined) return codes;
  throw new InvalidArgumentError(`${quote(wrong)} is no warning code. ${suggestName(wrong, WARNING_CODES)}.`);
}

export function isListed({ code }: { code?: string | undefined }, codes: readonly string[]): boolean {
  return codes.some((listed) => listed === EVERY_CODE || listed === code);
}

/** The flag's value is optional. Without this, `--fail-on-warning stack.yml` would take the file for a code. */
export function withExplicitCodes(args: readonly string[]): string[] {
  const end = args.includes('--') ? args.indexOf('--') : args.length;
  const isBare = (at: number): boolean => at < end && !/^[A-Z][A-Z_,]*$/.test(args[at + 1] ?? '');
  return args.map((arg, at) => (arg === FAIL_ON_WARNING && isBare(at) ? `${arg}=${EVERY_CODE}` : arg));
}

/** The flag that sets each option. The library's messages name an option in backticks, as these keys do. */
export const FLAG_NAMES: Readonly<Record<string, string>> = {
  sources: '--archive, --manifest-store or --engine',
  "existingPlatforms: 'replace'": '--existing-platforms replace',
  'pin: true': '--pin',
  'pin: false': 'no --pin',
  "pin: 'remove'": '--unpin',
  env: '--var or --vars',
  name: '--archive-name',
  'archiveSource([first, second])': '--combine',
  fleet: '--fleet',
  deadlineMs: '--deadline',
  cluster: '--cluster',
  nodes: '--nodes',
  namespace: '--namespace',
  credentials: '--pull-secret',
  target: '--target',
  findUpdates: '--find-updates',
  maxTries: '--max-tries',
  repin: '--repin',
  'declared: true': '--declared',
  platforms: '--platform',
  overrides: '--override',
  runtimeClasses: '--runtime-classes',
  customResources: '--custom-resource',
  'customResources: false': '--no-custom-resources',
  'customResources.templates': '--custom-resource',
  tolerate: '--toleration',
  'tolerate.key': "--toleration's key",
  'tolerate.value': "--toleration's value",
  'tolerate.effect': "--toleration's effect",
  prefer: '--prefer',
  fallback: '--fallback',
  fallbackOn: '--fallback-on',
  'fallback.platforms': '--fallback-platform',
  'fallback.constraints': '--fallback-constraint',
  'fallback.nodeSelector': '--fallback-node-selector',
  'windows.buildLabel': '--windows-build-label',
  'windows.minimumBuild': '--windows-minimum-build',
  'windows.extraHostBuilds': '--windows-extra-host-build',
  'hosts: { HOST: {} }': '--allow-host',
  'hosts.plainHttp': '--plain-http',
  'hosts.ca': '--ca',
  'hosts.cert': '--registry-config',
  'hosts.mirrors': '--mirror',
  'hosts.mirrorsOnly': '--mirrors-only',
  verify: '--verify',
  "verify: 'content'": '--verify content',
  'verify.maxBytes': '--verify-max-bytes',
  'verify.timeoutMs': '--verify-timeout',
  timeoutMs: '--timeout',
  previous: '--previous',
  'cache.staleIfErrorMs': '--stale-if-error',
  'cache.directory': '--cache-dir',
};

/** Rewrites a message of the library's to name flags. An option that the configuration file sets keeps its name. */
export function withFlags(message: string, configuredKeys: readonly string[]): string {
  // Text in double quotes is the user's own.
  return message.replace(/`([^`]+)`|"(?:[^"\\]|\\.)*"/g, (written, name: string | undefined = '') => {
    // `hosts["registry.example"].ca` has the flag of `hosts.ca`.
    const option = name.replace(/\[(?:".*?"|\d+)\]/g, '');
    if (configuredKeys.includes(option.replace(/\W.*/, ''))) return written;
    const codes = /^fallbackOn: \[(.*)\]$/.exec(option)?.[1];
    if (codes) return `--fallback-on ${codes.replace(/[' ]/g, '')}`;
    return Object.hasOwn(FLAG_NAMES, option) ? (FLAG_NAMES[option] ?? written) : written;
  });
}
