import { InvalidArgumentError } from 'commander';
import type { WarningCode } from '../errors.js';
import { suggestName } from '../util/options.js';
import { quote } from '../util/text.js';
import { commaList } from './flag-values.js';
import type { Problem } from './report.js';

export const FAIL_ON_WARNING = '--fail-on-warning';
const EVERY_CODE = '*';

// The type makes the compiler check that no code is missing.
const CODES: Record<WarningCode, null> = {
  USED_PREVIOUS: null,
  USED_FALLBACK: null,
  USED_SPEC: null,
  UNCONSTRAINED: null,
  SOURCE_OUTAGE: null,
  STALE_ANSWER: null,
  LOGIN_REFUSED: null,
  LOGIN_UNAVAILABLE: null,
  CACHE_UNAVAILABLE: null,
  CONFIG_IGNORED: null,
  REGISTRY_WARNING: null,
  ENTRY_IGNORED: null,
  SIZE_MISMATCH: null,
  PLATFORM_ABSENT: null,
  PLATFORM_MISLABELLED: null,
  UNVERIFIED: null,
  LOCAL_IMAGE: null,
  LAYERS_MISSING: null,
  ARCHIVE_IGNORED: null,
  NOT_PLACED: null,
  NOT_AUDITED: null,
  AMBIGUOUS_TEXT: null,
  STALE_PLACEMENT: null,
  OPTION_IGNORED: null,
  MAY_BE_REFUSED: null,
  LINUX_ONLY_FIELDS: null,
  NEEDS_WASM_RUNTIME: null,
  TERM_DROPPED: null,
  NOT_PINNED: null,
  PIN_RESTARTS: null,
  PIN_NEEDS_REGISTRY: null,
  PLATFORM_LOST: null,
  OUTSIDE_FLEET: null,
  STACK_DEPLOY_NARROWS: null,
  TAG_IGNORED: null,
  TAG_MOVED: null,
  INEXACT_PLACEMENT: null,
  PLATFORMS_NARROWED: null,
  UNKNOWN_PLATFORM: null,
  MATCHES_NO_NODE: null,
  RECORD_UNREADABLE: null,
  PLACEMENT_IMMUTABLE: null,
  WINDOWS_BUILD_UNENFORCED: null,
  UNKNOWN_RUNTIME_CLASS: null,
  HYPERV_NOT_PULLABLE: null,
};

export function warningCodes(text: string): string[] {
  const codes = commaList(text);
  const wrong = codes.find((code) => code !== EVERY_CODE && !Object.hasOwn(CODES, code));
  if (wrong === undefined) return codes;
  throw new InvalidArgumentError(`${quote(wrong)} is no warning code. ${suggestName(wrong, Object.keys(CODES))}.`);
}

export function isListed({ code }: Pick<Problem, 'code'>, codes: readonly string[]): boolean {
  return codes.some((listed) => listed === EVERY_CODE || listed === code);
}

/** The flag's value is optional. Without this, `--fail-on-warning stack.yml` would take the file for a code. */
export function withExplicitCodes(args: readonly string[]): string[] {
  const end = args.includes('--') ? args.indexOf('--') : args.length;
  const isBare = (at: number): boolean => at < end && !/^[A-Z][A-Z_,]*$/.test(args[at + 1] ?? '');
  return args.map((arg, at) => (arg === FAIL_ON_WARNING && isBare(at) ? `${arg}=${EVERY_CODE}` : arg));
}
