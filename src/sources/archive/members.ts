import { createReadStream } from 'node:fs';
import { readFile, realpath, stat } from 'node:fs/promises';
import { isAbsolute, join, relative, sep } from 'node:path';
import { isError, PlacementError, systemCode } from '../../errors.js';
import { type ContentStore, MAX_CONTENT_BYTES, verifyContent } from '../../image/content.js';
import type { Signal } from '../../util/abort.js';
import { printable, quote } from '../../util/text.js';
import { cannotCheck } from '../verify/context.js';
import { ArchiveFault, overLimit, TRUNCATED } from './tar/bytes.js';

// The files ("members") of an archive: how a folder gives them, how they are read as blobs, and the errors for both.

export const OCI_LISTING = 'index.json';
export const DOCKER_LISTING = 'manifest.json';
export const VERDICTS_FILE = 'verdicts.json';
export const LISTINGS: readonly string[] = [OCI_LISTING, DOCKER_LISTING];
export const MAX_LISTING_BYTES = 32 * 1024 * 1024;

/** Reads one file of an archive; `undefined` if there is none of that name. */
export type ReadMember = (name: string, maxBytes: number) => Promise<Uint8Array | undefined>;

/** Streams one file of an archive; `undefined` if there is none of that name. */
export type StreamMember = (name: string, signal: Signal | undefined) => Promise<AsyncIterable<Uint8Array> | undefined>;

export interface Members {
  path: string;
  read: ReadMember;
  stream: StreamMember;
  has: (name: string) => Promise<boolean>;
}

export function blobPath(digest: string): string {
  return `blobs/${digest.replace(':', '/')}`;
}

export function leadsOutside(name: string): ArchiveFault {
  return new ArchiveFault(`${quote(name)} leads outside it. Replace the link or path with the file itself`);
}

export function undefinedIfMissing(error: unknown): undefined {
  if (!['ENOENT', 'ENOTDIR', 'ENAMETOOLONG'].includes(systemCode(error) ?? '')) throw error;
  return undefined;
}

export async function openFolder(path: string): Promise<Members> {
  const root = await realpath(path);
  const isOutside = (file: string): boolean => {
    const way = relative(root, file);
    return way.split(sep)[0] === '..' || isAbsolute(way);
  };

  async function locate(name: string): Promise<{ file: string; size: number } | undefined> {
    if (isOutside(join(root, name))) throw leadsOutside(name);
    const file = await realpath(join(root, name)).catch(undefinedIfMissing);
    if (file === undefined) return undefined;
    if (isOutside(file)) throw leadsOutside(name);
    // Opening a pipe would wait for a writer.
    const stats = await stat(file);
    if (!stats.isFile()) throw new ArchiveFault(`${quote(name)} is not a regular file`);
    return { file, size: stats.size };
  }

  return {
    path,
    async read(name, maxBytes) {
      const found = await locate(name);
      if (found && found.size > maxBytes) throw overLimit(quote(name), maxBytes);
      return found && readFile(found.file);
    },
    async stream(name) {
      const found = await locate(name);
      return found && fileChunks(found.file, 0, found.size);
    },
    has: async (name) => (await locate(name)) !== undefined,
  };
}

/** Opens the file at the first read, and closes it when the reader stops. */
export async function* fileChunks(path: string, start = 0, length = Infinity): AsyncGenerator<Buffer> {
  if (length > 0) yield* createReadStream(path, { start, end: start + length - 1 }) as AsyncIterable<Buffer>;
}

const SYSTEM_PROBLEMS = new Map([
  ['ENOENT', 'there is no such file or folder. Check the path'],
  ['EACCES', 'permission is denied. Check its owner and mode'],
  ['Z_BUF_ERROR', TRUNCATED],
  ['Z_DATA_ERROR', 'its gzip data is damaged. Copy or save it again'],
]);

/** Turns any failure into an error for the user. `action` is what failed, such as `read the archive images.tar`. */
export function archiveError(error: unknown, action: string, image?: string): PlacementError {
  if (error instanceof PlacementError) return error;
  if (error instanceof ArchiveFault) {
    return new PlacementError(error.code, `Cannot ${action}: ${error.message}.`, { image });
  }
  const problem =
    SYSTEM_PROBLEMS.get(systemCode(error) ?? '') ?? printable(isError(error) ? error.message : String(error));
  return new PlacementError('INVALID_ARCHIVE', `Cannot ${action}: ${problem}.`, { image, cause: error });
}

/** The blobs of an archive. `image` is the name for messages. */
export function archiveStore(
  { path, read, stream, isBundle }: Members & { isBundle?: boolean },
  image: string,
  signal?: Signal,
): ContentStore {
  return {
    async fetch(kind, { digest, mediaType = '' }) {
      signal?.throwIfAborted();
      const bytes = await read(blobPath(digest), MAX_CONTENT_BYTES);
      if (!bytes) throw notFound({ image, path }, `the ${kind} ${digest} is missing. Save the image again`);
      verifyContent(kind, bytes, digest, image);
      return { digest, mediaType, bytes };
    },
    async readLayer(layer, readChunks) {
      const chunks = await stream(layer.path ?? blobPath(layer.digest), signal);
      if (chunks) return readChunks(chunks);
      throw cannotCheck(
        isBundle
          ? `the bundle ${path} has no layers, and no verdict on it. Save it with \`verify: 'content'\``
          : `the archive ${path} lacks its layer ${layer.digest}. Save it again`,
      );
    },
  };
}

export function notFound(
  { image, path }: { image: string; path: string },
  reason: string,
  Class = PlacementError,
): PlacementError {
  return new Class('NOT_FOUND', `Cannot find ${image} in the archive ${path}: ${reason}.`, { image });
}
