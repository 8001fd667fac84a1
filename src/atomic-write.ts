import { randomUUID } from 'node:crypto';
import { open, realpath, rename, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';

export const TEMPORARY_PREFIX = '.image-placement-';

export interface AtomicWriteOptions {
  /** For a new file. An existing one keeps its mode and owner. */
  mode?: number;
  /** Flush before the rename, so that the file survives a power cut. A cache can do without. */
  durable?: boolean;
}

/** Replaces a file so that every reader sees all of the old or all of the new. A symbolic link stays a link. */
export async function writeAtomically(
  path: string,
  bytes: Uint8Array,
  { mode = 0o666, durable = true }: AtomicWriteOptions = {},
): Promise<void> {
  const target = await realpath(path).catch(() => path);
  const existing = await stat(target).catch(() => undefined);
  if (existing && !existing.isFile()) throw new Error('it is not a regular file');
  const temporary = join(dirname(target), `${TEMPORARY_PREFIX}${randomUUID()}.tmp`);
  const file = await open(temporary, 'wx', existing ? 0o600 : mode);
  try {
    try {
      await file.writeFile(bytes);
      if (existing) {
        // Only root may give a file away; anyone else ends up as its owner, as with any editor.
        await file.chown(existing.uid, existing.gid).catch(() => undefined);
        await file.chmod(existing.mode);
      }
      if (durable) await file.sync();
    } finally {
      await file.close();
    }
    await rename(temporary, target);
  } catch (error) {
    await rm(temporary, { force: true });
    throw error;
  }
}
