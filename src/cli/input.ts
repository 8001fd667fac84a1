import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { addAbortSignal } from 'node:stream';
import { systemCode } from '../errors.js';
import { checkFileSize } from '../files/yaml/source-text.js';
import { printable } from '../util/text.js';
import { CommandError } from './terminal.js';

const REASONS: Readonly<Record<string, string>> = {
  ENOENT: 'there is no such file',
  EISDIR: 'it is a folder, not a file',
  EACCES: 'permission is denied',
  ENOSPC: 'the disk is full',
  EDQUOT: 'the disk quota is used up',
  EFBIG: 'it is past the limit on the size of a file',
  EROFS: 'the file system is read-only',
  EBUSY: 'it is mounted by itself, so it cannot be replaced. Mount its folder instead',
};

/** The limit for a cluster's listing in JSON. Node.js cannot make a string of more than about twice this size. */
export const MAX_LISTING_MIB = 256;

export interface Input {
  path: string;
  bytes: Buffer;
  /** For messages. */
  filename: string;
}

/** What messages call a file. */
export function displayName(path: string): string {
  return path === '-' ? '<stdin>' : printable(path, 1000);
}

export interface ReadLimits {
  maxMiB?: number;
  /** Refuses a pipe or a device. */
  regularOnly?: boolean;
}

/** Reads a file, or standard input for `-`, and stops at the size limit however much more there is. */
export async function readInput(
  path: string,
  signal: AbortSignal,
  { maxMiB, regularOnly }: ReadLimits = {},
): Promise<Input> {
  if (path === '-' && process.stdin.isTTY) {
    throw new CommandError('Standard input is a terminal. Pipe a file in, or give its path in place of -.', 2);
  }
  const filename = displayName(path);
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    if (regularOnly && !(await stat(path)).isFile()) throw new Error('it is not a regular file');
    for await (const chunk of addAbortSignal(signal, path === '-' ? process.stdin : createReadStream(path))) {
      size += (chunk as Buffer).length;
      checkFileSize(size, filename, maxMiB);
      chunks.push(chunk as Buffer);
    }
  } catch (error) {
    throw systemCode(error) === 'TOO_LARGE' ? error : fileError('read', filename, error);
  }
  return { path, bytes: Buffer.concat(chunks), filename };
}

/** Standard input can be read only once. */
export function checkOneStdin(...paths: (readonly string[] | undefined)[]): void {
  if (paths.flat().filter((path) => path === '-').length <= 1) return;
  throw new CommandError('Standard input can be read only once. Give the others as files.', 2);
}

export function fileError(verb: 'read' | 'write' | 'restore', filename: string, error: unknown): CommandError {
  const reason = REASONS[systemCode(error) ?? ''] ?? (error as Error).message;
  return new CommandError(`Cannot ${verb} ${filename}: ${reason}.`);
}

/** Reads what kubectl or Docker has listed, one file at a time. */
export async function readListings<T>(
  paths: readonly string[],
  signal: AbortSignal,
  parse: (input: Input) => Promise<T>,
): Promise<T[]> {
  const listings: T[] = [];
  for (const path of paths) listings.push(await parse(await readInput(path, signal, { maxMiB: MAX_LISTING_MIB })));
  return listings;
}
