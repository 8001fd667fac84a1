import { readFile, realpath, stat } from 'node:fs/promises';
import { isAbsolute, join, relative, sep } from 'node:path';
import { systemCode } from '../errors.js';
import { quote } from '../text.js';
import { ArchiveFault, overLimit } from './archive-error.js';

export const OCI_LISTING = 'index.json';
export const DOCKER_LISTING = 'manifest.json';
export const LISTINGS: readonly string[] = [OCI_LISTING, DOCKER_LISTING];
export const MAX_LISTING_BYTES = 32 * 1024 * 1024;

/** Reads one file of an archive; `undefined` if there is none of that name. */
export type ReadMember = (name: string, maxBytes: number) => Promise<Uint8Array | undefined>;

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

export async function openFolder(path: string): Promise<ReadMember> {
  const root = await realpath(path);
  const isOutside = (file: string): boolean => {
    const way = relative(root, file);
    return way.split(sep)[0] === '..' || isAbsolute(way);
  };

  return async (name, maxBytes) => {
    if (isOutside(join(root, name))) throw leadsOutside(name);
    const file = await realpath(join(root, name)).catch(undefinedIfMissing);
    if (file === undefined) return undefined;
    if (isOutside(file)) throw leadsOutside(name);
    // Opening a pipe would wait for a writer.
    const stats = await stat(file);
    if (!stats.isFile()) throw new ArchiveFault(`${quote(name)} is not a regular file`);
    if (stats.size > maxBytes) throw overLimit(quote(name), maxBytes);
    return readFile(file);
  };
}
