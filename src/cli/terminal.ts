import { fstatSync, writeFileSync } from 'node:fs';
import { hasCode, PlacementError, systemCode, type Warning } from '../errors.js';
import type { VerifyProgress } from '../image/verify-option.js';
import type { ResolveProgress } from '../sources/resolve.js';
import { escapeControls, inertJson, printable } from '../util/text.js';
import { withFlags } from './flag-names.js';

/** If the reader of a log falls this far behind, lines are dropped. */
const MAX_UNWRITTEN_BYTES = 16 * 2 ** 20;
const LOG_DELAY_MS = 20;
export const FAILURE = 1;
export const WRONG_USE = 2;
export const WIDTH = 80;
const COLOURS = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33 };

export type Colour = keyof typeof COLOURS;

/** A failure that is not the library's: a file that cannot be read, or wrong use of the command. */
export class CommandError extends Error {
  constructor(
    message: string,
    readonly exitCode: 1 | 2 = 1,
  ) {
    super(escapeControls(message));
  }
}

export function exitCodeFor(error: unknown): number {
  if (error instanceof AggregateError) return exitCodeFor(error.errors[0]);
  if (error instanceof CommandError) return error.exitCode;
  return hasCode(error, 'INVALID_OPTION') ? WRONG_USE : FAILURE;
}

/** The result goes to standard output, and all else to standard error. */
export class Terminal {
  #progressWidth = 0;
  readonly #logLines: string[] = [];
  /** Unset while the configuration file is read, since a message about that file names its keys. */
  #configuredKeys: readonly string[] | undefined;

  constructor(
    private readonly stdout: typeof process.stdout,
    private readonly stderr: NodeJS.WriteStream,
  ) {
    // A failed write is handled where it was made. Without a listener it would also crash the process.
    for (const stream of [stdout, stderr]) stream.on('error', () => undefined);
  }

  async print(text: string): Promise<void> {
    this.clearProgress();
    const error = await this.#write(text).then(undefined, (failure: unknown) => failure as Error);
    // A reader may close the pipe early, as `head` does. That is no failure.
    if (error && systemCode(error) !== 'EPIPE') throw new CommandError(`Cannot write the output: ${error.message}.`);
  }

  async #write(text: string): Promise<Error | null | undefined> {
    // Node's stream for a file writes once, and says nothing if a full disk took only a part.
    if (!fstatSync(this.stdout.fd).isFile()) return new Promise((resolve) => this.stdout.write(text, resolve));
    writeFileSync(this.stdout.fd, text);
    return undefined;
  }

  /** From now on, messages name flags in place of options, except for these keys of the configuration file. */
  nameFlagsExcept(configuredKeys: readonly string[]): void {
    this.#configuredKeys = configuredKeys;
  }

  readonly reword = (message: string): string =>
    this.#configuredKeys ? withFlags(message, this.#configuredKeys) : message;

  toJson(value: unknown): string {
    const { reword } = this;
    // A spec is the user's data, so a `message` in it stays as it is.
    const inSpec = new WeakSet<object>();
    function replacer(this: object, key: string, inner: unknown): unknown {
      if (inner instanceof PlacementError) return { code: inner.code, message: inner.message };
      if (typeof inner === 'object' && inner && (key === 'spec' || inSpec.has(this))) inSpec.add(inner);
      return key === 'message' && typeof inner === 'string' && !inSpec.has(this) ? reword(inner) : inner;
    }
    return inertJson(JSON.stringify(value, replacer, 2));
  }

  printJson(value: unknown): Promise<void> {
    return this.print(`${this.toJson(value)}\n`);
  }

  /** One line of a log. Lines are written a few at a time, since a write costs as much as a review. */
  logLine(line: string): void {
    if (this.stdout.writableLength > MAX_UNWRITTEN_BYTES) return;
    if (this.#logLines.push(line) > 1) return;
    setTimeout(() => this.stdout.write(`${this.#logLines.splice(0).join('\n')}\n`), LOG_DELAY_MS);
  }

  note(message: string): void {
    this.clearProgress();
    this.stderr.write(`${inertText(message)}\n`);
  }

  warn(warnings: readonly Warning[]): void {
    for (const { code, message } of warnings) this.report('warning', message, code);
  }

  fail(error: unknown): void {
    for (const { message, code } of problemsIn(error)) this.report('error', message, code);
  }

  readonly progress = ({ image, done, total }: ResolveProgress): void =>
    this.#showProgress(`Resolved ${done} of ${total}: ${printable(image)}`);

  readonly verifyProgress = ({ image, platform, bytes }: VerifyProgress): void =>
    this.#showProgress(
      `Verifying ${printable(platform)}, ${Math.floor(bytes / 2 ** 20)} MiB read: ${printable(image)}`,
    );

  clearProgress(): void {
    if (this.#progressWidth > 0) this.stderr.write(`\r${' '.repeat(this.#progressWidth)}\r`);
    this.#progressWidth = 0;
  }

  #showProgress(text: string): void {
    if (!this.stderr.isTTY) return;
    // A line that wraps cannot be overwritten.
    const line = text.slice(0, (this.stderr.columns || 80) - 1);
    this.stderr.write(`\r${line.padEnd(this.#progressWidth)}`);
    this.#progressWidth = line.length;
  }

  /** Colours text for standard output. */
  readonly paint = (colour: Colour, text: string): string => painted(this.stdout, colour, text);

  report(level: 'error' | 'warning', message: string, code: string | undefined): void {
    const label = painted(this.stderr, level === 'error' ? 'red' : 'yellow', `${level}:`);
    this.clearProgress();
    this.stderr.write(`${label} ${inertText(this.reword(message))}${code ? ` [${code}]` : ''}\n`);
  }
}

function painted(stream: NodeJS.WriteStream, colour: Colour, text: string): string {
  // hasColors() heeds NO_COLOR and TERM=dumb.
  return stream.isTTY && stream.hasColors() ? `\x1b[${COLOURS[colour]}m${text}\x1b[0m` : text;
}

/** Breaks a line between words. A word that is longer than `width` stays whole. */
export function wrap(text: string, width = WIDTH): string {
  return text.replace(new RegExp(`(?=.{${width + 1}})(.{1,${width}}|\\S+) `, 'gy'), '$1\n');
}

/** What every subcommand works with. */
export interface CommandContext {
  terminal: Terminal;
  signal: AbortSignal;
  /** Ends the command with this exit code, by default 1, once it has finished its work. */
  markFailed: (exitCode?: number) => void;
  /** Says that a signal is the normal end of this command, which may then take its time and exit with 0. */
  drainsItself: () => void;
  /** Runs work that must not be cut short. A signal still aborts `signal`, but the process waits for the work. */
  withoutExit: (work: () => Promise<void>) => Promise<void>;
}

/** Escapes control characters other than line ends, and what a CI system takes for a command: `::`, `##[` and `##vso[`. */
export function inertText(text: string): string {
  const lines = text.split('\n').map(escapeControls);
  return lines.map((line) => line.replace(/^\s*:(?=:)|#(?=#(?:vso)?\[)/g, '$&\\')).join('\n');
}

export function formatTable(rows: readonly (readonly string[])[]): string {
  const widths: number[] = [];
  for (const row of rows) row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, cell.length)));
  const lines = rows.map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join('  '));
  return lines.map((line) => `  ${line.trimEnd()}\n`).join('');
}

/** What was thrown may be several errors, or no error at all. */
export function problemsIn(
  error: unknown,
): (Pick<Error, 'message'> & Partial<Pick<PlacementError, 'code' | 'image' | 'path'>>)[] {
  if (error instanceof AggregateError) return error.errors.flatMap(problemsIn);
  if (!(error instanceof PlacementError)) return [{ message: error instanceof Error ? error.message : String(error) }];
  const { code, message, image, path } = error;
  return [{ code, message, ...(image && { image }), ...(path && { path }) }];
}
