import { types } from 'node:util';
import {
  type ErrorCode,
  PlacementError,
  type PlacementErrorDetails,
  type Warning,
  withPlainMessage,
} from '../../errors.js';
import { decodeFile, NOT_UTF_8, skimFile } from '../../util/saved-text.js';
import { escapeControls } from '../../util/text.js';

// A file's text, and the limits that keep a hostile or runaway file from using up the memory. docs/files.md lists them.

const MAX_MIB = 64;
export const MAX_DEPTH = 256;
const MAX_VALUES = 5_000_000;

const BLOCK_CHARACTERS = 2048;
const BOM = '\uFEFF';

/** Checks and decodes what a user gave as a file. */
export function readSource(input: string | Uint8Array, filename: string | undefined): SourceText {
  if (typeof input !== 'string' && !types.isUint8Array(input)) {
    throw new PlacementError('INVALID_SPEC', "Give the file's content, as a string or as bytes.");
  }
  checkFileSize(Buffer.byteLength(input), filename);
  const text = typeof input === 'string' ? input.replace(/^\uFEFF/, '') : decodeText(input, filename);
  // A UTF-16 file is written as UTF-8, which needs no byte order mark.
  const bom = Buffer.from(input.slice(0, 3)).toString().startsWith(BOM) ? BOM : '';
  const source = new SourceText(text, filename, bom);
  const nul = text.indexOf('\0');
  if (nul < 0) return source;
  const advice = typeof input === 'string' ? 'If it is UTF-16, pass its bytes.' : 'Save it as UTF-8.';
  throw source.error('INVALID_SPEC', nul, `The file holds a NUL character, so it is not text. ${advice}`);
}

function decodeText(bytes: Uint8Array, filename: string | undefined): string {
  const text = decodeFile(bytes);
  if (text !== undefined) return text;
  const skimmed = new SourceText(skimFile(bytes), filename);
  throw skimmed.error('INVALID_SPEC', skimmed.text.indexOf('\uFFFD'), `The file is ${NOT_UTF_8}.`);
}

/** Splits a message such as `stack.yml:5: text` into its line number and its text. */
export function splitLocation(message: string, filename = ''): { line?: number; text: string } {
  const [, line, text = message] =
    (message.startsWith(filename) && /^:(\d+): (.*)/s.exec(message.slice(filename.length))) || [];
  return { ...(line && { line: Number(line) }), text };
}

/** A file's text. It turns an offset into a line number, and makes the errors and warnings that name one. */
export class SourceText {
  /** The original with LF in place of each lone CR, which the parser does not take for a line end. Offsets are the same. */
  readonly text: string;
  /** The line on which each block of the text starts, filled in on demand, so that `lineAt` scans only one block. */
  readonly #blockLines = [1];

  constructor(
    readonly original: string,
    readonly filename: string | undefined,
    /** The byte order mark that came before `original`, if any. */
    readonly bom = '',
  ) {
    this.text = original.includes('\r') ? original.replace(/\r(?!\n)/g, '\n') : original;
  }

  lineAt(offset: number): number {
    const block = Math.floor(offset / BLOCK_CHARACTERS);
    const lines = this.#blockLines;
    for (let at = lines.length; at <= block; at += 1) lines.push(this.#lineInBlock(at - 1, at * BLOCK_CHARACTERS));
    return this.#lineInBlock(block, offset);
  }

  /** `stack.yml:12`, which editors and terminals turn into a link. */
  where(offset: number): string {
    return `${this.filename === undefined ? 'Line ' : `${escapeControls(this.filename)}:`}${this.lineAt(offset)}`;
  }

  error(code: ErrorCode, offset: number, message: string, details?: PlacementErrorDetails): PlacementError {
    return new PlacementError(code, `${this.where(offset)}: ${message}`, details);
  }

  warning(offset: number, warning: Warning): Warning {
    return withPlainMessage({ ...warning, message: `${this.where(offset)}: ${warning.message}` });
  }

  #lineInBlock(block: number, offset: number): number {
    const before = this.text.slice(block * BLOCK_CHARACTERS, offset);
    let line = this.#blockLines[block] ?? 1;
    for (let at = before.indexOf('\n'); at >= 0; at = before.indexOf('\n', at + 1)) line += 1;
    return line;
  }
}

export function checkFileSize(bytes: number, filename: string | undefined, maxMiB = MAX_MIB): void {
  if (bytes <= maxMiB * 2 ** 20) return;
  const problem = `is larger than ${maxMiB} MiB, which is the limit. Split it into several files`;
  throw new PlacementError('TOO_LARGE', `${filename ?? 'The file'} ${problem}.`);
}

export function tooDeep(source: SourceText, offset: number): PlacementError {
  return source.error('TOO_LARGE', offset, `The file nests more than ${MAX_DEPTH} levels deep, which is the limit.`);
}

/** Counts a file's scalars, lists and mappings as they are parsed, and throws at the one that passes the limit. */
export class ValueCounter {
  count = 0;

  constructor(
    private readonly source: SourceText,
    private readonly limit = MAX_VALUES,
  ) {}

  add(offset: number): void {
    if (++this.count > this.limit) throw this.#error(offset, 'The file has', ' Split it into several files.');
  }

  /** `size` is the number of values that the alias stands for. */
  addAlias(offset: number, size: number): void {
    this.count += size;
    if (this.count > this.limit) throw this.#error(offset, 'With its aliases expanded, the file has');
  }

  #error(offset: number, subject: string, advice = ''): PlacementError {
    const problem = `more than ${this.limit / 1e6} million values, which is the limit`;
    return this.source.error('TOO_LARGE', offset, `${subject} ${problem}.${advice}`);
  }
}
