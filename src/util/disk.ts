import { randomUUID } from 'node:crypto';
import { constants, lstat, open, readdir, realpath, rename, rm } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { systemCode } from '../errors.js';

/** Reads a small file. Gives `undefined` for one that is larger than `maxBytes`, and never waits for a named pipe. */
export async function readSmallFile(path: string, maxBytes: number): Promise<Buffer | undefined> {
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const bytes = Buffer.concat(await file.createReadStream({ end: maxBytes }).toArray());
  return bytes.length > maxBytes ? undefined : bytes;
}

const TEMPORARY_NAME = /^\.image-placement-(?:(\d+)\.)?[0-9a-f-]+\.tmp$/;
const ABANDONED_AFTER_MS = 60_000;

/** The temporary files that this process is writing now. */
const writing = new Set<string>();

export interface AtomicWriteOptions {
  /** For a new file. An existing one keeps its mode and owner. */
  mode?: number;
  /** Flush before the rename, so that the file survives a power cut. A cache can do without. */
  durable?: boolean;
  /** Runs at the last moment before the file is replaced. If it rejects, the file stays as it is. */
  check?: () => Promise<void>;
}

/** Replaces a file so that every reader sees all of the old or all of the new. A symbolic link is refused. */
export async function writeAtomically(
  path: string,
  bytes: Uint8Array,
  { mode = 0o666, durable = true, check }: AtomicWriteOptions = {},
): Promise<void> {
  const existing = await lstat(path).catch(() => undefined);
  if (existing && !existing.isFile()) throw new Error('it is not a regular file');
  const name = temporaryName();
  const temporary = join(dirname(path), name);
  writing.add(name);
  try {
    const file = await open(temporary, 'wx', existing ? 0o600 : mode);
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
    await check?.();
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true }).catch(() => undefined);
    throw error;
  } finally {
    writing.delete(name);
  }
}

/** The path with every link followed, so that two names of one file compare equal. */
export function canonicalPath(path: string): Promise<string> {
  return realpath(path).catch(() => resolve(path));
}

/** The name has our process id, which tells a later run whether the file is still in use. */
export function temporaryName(): string {
  return `.image-placement-${process.pid}.${randomUUID()}.tmp`;
}

/** Removes the temporary files that a killed run has left in a folder. A failure is no reason to stop the caller. */
export async function removeAbandoned(folder: string): Promise<void> {
  for (const name of await readdir(folder).catch(() => [])) {
    const match = TEMPORARY_NAME.exec(name);
    if (!match || writing.has(name)) continue;
    const path = join(folder, name);
    const stats = await lstat(path).catch(() => undefined);
    // Another program may have the same process id by now, so age counts too.
    const isInUse = stats && Date.now() - stats.mtimeMs < ABANDONED_AFTER_MS && isOtherProcess(Number(match[1]));
    if (!isInUse) await rm(path).catch(() => undefined);
  }
}

function isOtherProcess(pid: number): boolean {
  try {
    // Signal 0 only asks whether the process exists.
    return pid > 0 && pid !== process.pid && process.kill(pid, 0);
  } catch (error) {
    return systemCode(error) === 'EPERM';
  }
}
