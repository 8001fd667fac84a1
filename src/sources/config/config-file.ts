import { dirname, resolve } from 'node:path';
import * as v from 'valibot';
import { type FieldPath, invalidOption, type PlacementError, systemCode } from '../../errors.js';
import { type Fields, isFields, valueAt } from '../../util/data.js';
import { readSmallFile } from '../../util/disk.js';
import type { Schema } from '../../util/options.js';
import { readCertificates, readPrivateKey } from '../../util/pem.js';
import { decodeFile, NOT_UTF_8 } from '../../util/saved-text.js';
import { printable } from '../../util/text.js';
import { describeSyntaxFault, PARSERS } from './parsers.js';

const MAX_FILE_BYTES = 4 * 1024 * 1024;

/** A registry configuration file. Its errors give the path and the line, but no text: it may hold a password. */
export class ConfigFile {
  /** Empty for a file with only comments. */
  value: Fields = {};
  syntax: 'toml' | 'yaml' | 'json' = 'toml';
  readonly #certificates = new Map<string, Promise<string>>();

  private constructor(
    readonly path: string,
    readonly text: string,
  ) {}

  /** Without `syntax`, the first line that is no comment decides it. */
  static async read(path: string, syntax?: 'toml'): Promise<ConfigFile> {
    const bytes = await readSmallFile(path, MAX_FILE_BYTES).catch((error: unknown) =>
      Promise.reject(unreadable(path, error)),
    );
    if (!bytes) throw invalidOption(`The registry configuration ${printable(path, 1000)} is over the limit of 4 MiB.`);
    const text = decodeFile(bytes);
    if (text === undefined || text.includes('\0')) throw configError(path, `it is ${NOT_UTF_8}`);
    const file = new ConfigFile(path, text.replace(/\r\n?/g, '\n'));
    if (/^```/m.test(file.text))
      throw file.#errorAt(file.#firstLine(/^```/), 'this line is a Markdown fence, which must be removed');
    const first = /^[ \t]*((?!\/[/*])[^#\s].*)/m.exec(file.text)?.[1] ?? '[';
    file.syntax = syntax ?? (first.startsWith('{') ? 'json' : /^(?:\[|[\w."' -]+=)/.test(first) ? 'toml' : 'yaml');
    const parsed = await PARSERS[file.syntax](file.text);
    if ('line' in parsed) {
      const fault = describeSyntaxFault(file.syntax, file.text, parsed.line);
      throw file.#errorAt(parsed.line, `this is not valid ${file.syntax.toUpperCase()}${fault}`);
    }
    if (!isFields(parsed.value ?? {})) throw file.error([], 'this is no registry configuration');
    file.value = (parsed.value ?? {}) as Fields;
    return file;
  }

  /** Checks the whole file. Each message of the schema says what a value must be. */
  check<T>(schema: Schema<T>): T {
    const result = v.safeParse(schema, this.value, { abortEarly: true, message: 'of another type' });
    if (result.success) return result.output;
    const [{ path = [], message }] = result.issues;
    const keys = path.map(({ key }) => key as string | number);
    throw this.error(keys, `the setting here must be ${message}`);
  }

  error(at: FieldPath, problem: string): PlacementError {
    return this.#errorAt(lineOf(this.text, at, valueAt(this.value, at)), problem);
  }

  /** Reads a PEM file that the setting `at` names, on first use. */
  pem(kind: 'certificate' | 'key', name: string, at: FieldPath): Promise<string> {
    const read = async (): Promise<string> => {
      const bytes = await readSmallFile(resolve(dirname(this.path), name), MAX_FILE_BYTES).catch((error: unknown) => {
        throw this.error(at, `the ${kind} file named here cannot be read (${systemCode(error) ?? 'unknown error'})`);
      });
      const pem = kind === 'key' ? readPrivateKey(bytes ?? '') : readCertificates(bytes ?? '').join('');
      if (!pem) throw this.error(at, `the file named here holds no ${kind}`);
      return pem;
    };
    return remember(this.#certificates, `${kind} ${name}`, read);
  }

  #firstLine(pattern: RegExp): number {
    return this.text.split('\n').findIndex((line) => pattern.test(line)) + 1;
  }

  #errorAt(line: number, problem: string): PlacementError {
    // A no-break space looks like an ordinary one in an editor, so the message points to it.
    const noBreakSpace = this.#firstLine(/^[^#]*\u00a0/);
    const hint = noBreakSpace ? `. Line ${noBreakSpace} has a no-break space; type an ordinary one` : '';
    return configError(this.path, problem + hint, line);
  }
}

/** Runs the work once for each key. A failure is not kept, so that a repair is noticed. */
export function remember<T>(known: Map<string, Promise<T>>, key: string, work: () => Promise<T>): Promise<T> {
  const result = known.get(key) ?? work();
  if (!known.has(key)) result.catch(() => known.delete(key));
  known.set(key, result);
  return result;
}

export function unreadable(path: string, error: unknown): PlacementError {
  const reason =
    systemCode(error) === 'ENOENT'
      ? 'there is no such file or folder'
      : `it cannot be read (${systemCode(error) ?? 'unknown error'})`;
  return configError(path, reason);
}

export function configError(path: string, problem: string, line?: number): PlacementError {
  const place = printable(path, 1000) + (line === undefined ? '' : `:${line}`);
  return invalidOption(`Cannot use the registry configuration ${place}: ${problem}.`);
}

/** The parsers keep no positions, so this looks for each key of the path in turn, and then for the value. */
function lineOf(text: string, path: FieldPath, value: unknown): number {
  const lines = text.split('\n').map((line) => (/^\s*#/.test(line) ? '' : line));
  let at = 0;
  const advance = (test: (line: string) => boolean, from = at): void => {
    at = Math.max(
      lines.findIndex((line, index) => index >= from && test(line)),
      at,
    );
  };
  path.forEach((key, depth) => {
    const table = new RegExp(`^\\s*\\[\\[[\\w.]*\\b${escapeRegExp(String(path[depth - 1]))}\\s*\\]\\]`);
    // The items of a TOML array of tables each repeat its header.
    if (typeof key === 'number') for (let item = 0; item < key; item += 1) advance((line) => table.test(line), at + 1);
    else advance((line) => new RegExp(`(?<![\\w-])${escapeRegExp(key)}["']?\\s*[=:.\\]]`).test(line));
  });
  if (typeof value === 'string' && value) advance((line) => line.includes(value));
  return at + 1;
}

function escapeRegExp(text: string): string {
  return text.replace(/[^\w]/g, '\\$&');
}

/** Reads a TOML file that need not exist. */
export type ReadConfigFile = (path: string) => Promise<ConfigFile | undefined>;
