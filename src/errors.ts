import { types } from 'node:util';
import { escapeControls, printable } from './util/text.js';

/**
 * Why a call failed. Later releases may add codes.
 * @group Errors and warnings
 */
export type ErrorCode =
  | 'UNREACHABLE'
  | 'TIMEOUT'
  | 'RATE_LIMITED'
  | 'NOT_FOUND'
  | 'DENIED'
  | 'CREDENTIALS'
  | 'TLS'
  | 'INVALID_MANIFEST'
  | 'TOO_LARGE'
  | 'DIGEST_MISMATCH'
  | 'NOT_AN_IMAGE'
  | 'INVALID_REFERENCE'
  | 'INVALID_ARCHIVE'
  | 'INVALID_SPEC'
  | 'INVALID_OPTION'
  | 'NO_COMMON_PLATFORM'
  | 'TASK_FAILED';

export const WARNING_CODES = [
  'USED_OVERRIDE',
  'USED_PREVIOUS',
  'USED_FALLBACK',
  'USED_SPEC',
  'UNCONSTRAINED',
  'SOURCE_OUTAGE',
  'STALE_ANSWER',
  'LOGIN_REFUSED',
  'LOGIN_UNAVAILABLE',
  'CACHE_UNAVAILABLE',
  'CONFIG_IGNORED',
  'REGISTRY_WARNING',
  'ENTRY_IGNORED',
  'SIZE_MISMATCH',
  'PLATFORM_ABSENT',
  'PLATFORM_MISLABELLED',
  'UNVERIFIED',
  'LOCAL_IMAGE',
  'ARCHIVE_IGNORED',
  'NOT_PLACED',
  'NOT_AUDITED',
  'NOT_PERMITTED',
  'STALE_PLACEMENT',
  'OPTION_IGNORED',
  'MAY_BE_REFUSED',
  'NEEDS_WASM_RUNTIME',
  'TERM_DROPPED',
  'NOT_PINNED',
  'PIN_NEEDS_REGISTRY',
  'PLATFORM_LOST',
  'OUTSIDE_FLEET',
  'STACK_DEPLOY_NARROWS',
  'TAG_IGNORED',
  'TAG_MOVED',
  'OLDER_TAG',
  'TAGS_UNTRIED',
  'TAGS_FROM_MIRROR',
  'INEXACT_PLACEMENT',
  'PLATFORMS_NARROWED',
  'UNKNOWN_PLATFORM',
  'MATCHES_NO_NODE',
  'RECORD_UNREADABLE',
  'PLACEMENT_IMMUTABLE',
  'WINDOWS_BUILD_UNENFORCED',
  'UNKNOWN_RUNTIME_CLASS',
] as const;

/**
 * What a warning is about. Later releases may add codes.
 * @useDeclaredType
 * @group Errors and warnings
 */
export type WarningCode = (typeof WARNING_CODES)[number];

/**
 * Something that did not stop the call, but that the person deploying should see.
 * @group Errors and warnings
 */
export interface Warning {
  /** What the warning is about. */
  code: WarningCode;
  /** The cause and the next step, for people. */
  message: string;
  /** The image concerned, if there is one. */
  image?: string;
}

/**
 * Keys and indexes that lead from the top of a spec to one field.
 * @group Errors and warnings
 */
export type FieldPath = readonly (string | number)[];

/**
 * What a {@link PlacementError} carries beside its code and message.
 * @group Errors and warnings
 */
export interface PlacementErrorDetails {
  /** The image concerned. */
  image?: string | undefined;
  /** The field at fault. */
  path?: FieldPath | undefined;
  /** The option at fault. */
  option?: FieldPath | undefined;
  /** The underlying error. */
  cause?: unknown;
  /**
   * What a registry's answer shows to be wrong.
   * @internal
   */
  mistake?: Mistake | undefined;
}

/**
 * `image`: the registry has no such image, or withholds it from a login that works. `login`: it refused our login.
 * @inline
 */
export type Mistake = 'image' | 'login';

// A program may load two copies of this package, as tsx does in a CommonJS project. Both see this one symbol.
const BRAND = Symbol.for('image-placement.PlacementError');

/**
 * Every failure of this package, except an abort, which rejects with the signal's reason.
 * @group Errors and warnings
 */
export class PlacementError extends Error {
  /** Always `'PlacementError'`. */
  override readonly name = 'PlacementError';
  /** Why the call failed. Branch on this, never on the message. */
  readonly code: ErrorCode;
  /** The image concerned, if there is one. */
  declare readonly image?: string;
  /** Where in the spec the field at fault is, if one field is. */
  declare readonly path?: FieldPath;
  /** The name of the option at fault, if one option is, as in `['windows', 'minimumBuild']`. */
  declare readonly option?: FieldPath;
  /**
   * What a registry's answer shows to be wrong.
   * @internal
   */
  declare readonly mistake?: Mistake;

  static {
    Object.defineProperty(this.prototype, BRAND, { value: true });
    Object.defineProperty(this, Symbol.hasInstance, {
      value(this: unknown, value: unknown): boolean {
        return this === PlacementError
          ? BRAND in Object(value)
          : Function.prototype[Symbol.hasInstance].call(this, value);
      },
    });
  }

  /** Creates an error, as a source of your own does to say why it has no answer. */
  constructor(code: ErrorCode, message: string, details: PlacementErrorDetails = {}) {
    // Text from a file or a registry must not act on a terminal, or start a line of a CI log. Only an error that
    // lists several causes keeps its line ends, so the code that builds such a list must escape each item.
    const isList = code === 'NO_COMMON_PLATFORM' || details.cause instanceof AggregateError;
    const lines = isList ? message.split('\n') : [message];
    super(lines.map(escapeControls).join('\n'), details.cause === undefined ? undefined : { cause: details.cause });
    this.code = code;
    if (details.image !== undefined) this.image = details.image;
    if (details.path !== undefined) this.path = details.path;
    if (details.option !== undefined) this.option = details.option;
    if (details.mistake !== undefined) this.mistake = details.mistake;
  }
}

/** The message of someone else's exception may quote a secret, so only its code or name is shown. */
export function kindOfError(error: unknown): string {
  return printable(systemCode(error) ?? (isError(error) ? error.name : typeof error), 60);
}

/** The same error, with a further sentence. */
export function withNote(error: PlacementError, note: string): PlacementError {
  const { code, message, image, path, option, cause, mistake } = error;
  return new PlacementError(code, `${message} ${note}`, { image, path, option, cause, mistake });
}

const OUTAGES: readonly ErrorCode[] = ['RATE_LIMITED', 'UNREACHABLE', 'TIMEOUT'];

// In order of importance. If one source is down and another lacks the image, the outage is the error to report.
export const RECOVERABLE: readonly ErrorCode[] = [
  ...OUTAGES,
  'TLS',
  'CREDENTIALS',
  'DENIED',
  'INVALID_MANIFEST',
  'TOO_LARGE',
  'NOT_FOUND',
];

export function isOutage(error: unknown): boolean {
  return error instanceof PlacementError && OUTAGES.includes(error.code);
}

/** Whether the next source, and then the fallback, may be tried after this error. */
export function isRecoverable(error: PlacementError): boolean {
  return RECOVERABLE.includes(error.code);
}

/** Whether the error proves that the name or our login is wrong. Nodes would then fail too, so no fixed fallback covers it. */
export function isMistake(error: PlacementError): boolean {
  return error.mistake !== undefined || error.code === 'CREDENTIALS';
}

/** Whether the error says nothing about the image, as in an outage, in an air gap, or with no login for a private image. */
export function couldNotLook(error: PlacementError): boolean {
  return isRecoverable(error) && !isMistake(error);
}

/** Which of two errors to report. The first wins a tie. */
export function moreImportant(first: PlacementError | undefined, second: PlacementError): PlacementError {
  return first && RECOVERABLE.indexOf(first.code) <= RECOVERABLE.indexOf(second.code) ? first : second;
}

/** Whether an error is about an object or an image, and not about an option or a bug. */
export function isAboutInput(error: unknown): error is PlacementError {
  return error instanceof PlacementError && error.code !== 'INVALID_OPTION';
}

export function hasCode(error: unknown, code: ErrorCode): error is PlacementError {
  return error instanceof PlacementError && error.code === code;
}

/** In a sandbox such as Jest's, the errors that Node.js makes are not instances of the global `Error`. */
export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

/** The `code` of a Node.js system error, such as `ENOENT`. */
export function systemCode(error: unknown): string | undefined {
  const code = typeof error === 'object' && error !== null && 'code' in error ? error.code : undefined;
  return typeof code === 'string' ? code : undefined;
}

export function invalidOption(message: string, option?: FieldPath): PlacementError {
  return new PlacementError('INVALID_OPTION', message, { option });
}

export function invalidSpec(path: FieldPath, problem: string): PlacementError {
  return new PlacementError('INVALID_SPEC', `${formatPath(path) || 'The spec'} ${problem}.`, { path });
}

export function formatPath(path: FieldPath): string {
  return escapeControls(
    path.map((key, at) => (typeof key === 'number' ? `[${key}]` : at === 0 ? key : `.${key}`)).join(''),
  );
}

/** A registry's 404 or refusal is not final while a mirror that may have the image is down. */
export function metOutage(error: PlacementError): boolean {
  return isOutage(error) || isOutage(error.cause);
}

/** Makes warnings or reasons say which member of a list, or which pod, they are about. */
export function messagesAt<T extends { message: string }>(path: FieldPath, items: T[]): T[] {
  if (path.length === 0) return items;
  return items.map((item) => ({ ...item, message: `${printable(formatPath(path))}: ${item.message}` }));
}

/** For warnings and reasons as they leave the library. Text from a spec, a node or a registry stays plain text. */
export function withPlainMessage<T extends { message: string }>(item: T): T {
  const message = escapeControls(item.message.replaceAll('\n', ' '));
  return message === item.message ? item : { ...item, message };
}

/** Runs work, and adds an error about the input to `errors`, so that one run finds every problem. */
export function collectErrors<T>(errors: PlacementError[], work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (!isAboutInput(error)) throw error;
    errors.push(error);
    return undefined;
  }
}

/** Runs work that gives a result or a list of errors. An error about the input that it throws becomes such a list. */
export function orErrors<T>(work: () => T | PlacementError[]): T | PlacementError[] {
  const errors: PlacementError[] = [];
  return collectErrors(errors, work) ?? errors;
}

/** For a caller that reports only the first error. */
export function orThrow<T>(result: T | PlacementError[]): T {
  if (Array.isArray(result)) throw result[0] as PlacementError;
  return result;
}
