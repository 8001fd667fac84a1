import { randomBytes, scrypt, type ScryptOptions } from 'node:crypto';
import { link, mkdir, readdir, rm, stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import * as v from 'valibot';
import { systemCode } from '../../errors.js';
import { digestOf } from '../../image/reference.js';
import { readSmallFile, removeAbandoned, temporaryName, writeAtomically } from '../../util/disk.js';
import { parseJson } from '../../util/text.js';

export interface DiskKey {
  /**
   * Identifies the logins and mirrors of the look-up, so that no other look-up reads the entry. Empty if there are
   * none.
   */
  owner: string;
  repository: string;
  name: string;
}

// A new format gets a new folder, so that old and new releases can share a directory.
const FORMAT = 'v1';
const ENTRY_NAME = /^[0-9a-f]{64}\.json$/;
const SALT = /^[0-9a-f]{32}$/;
const MAX_ENTRY_BYTES = 8 * 1024 * 1024;
const BLOCK_BYTES = 4096;
const FILES_AT_ONCE = 16;
// Pruning goes below the bound, so that it is seldom needed.
const PRUNE_TO = 0.8;

const SCRYPT_COST = { N: 16384, r: 8, p: 1 };
const slowHash = promisify<string, string, number, ScryptOptions, Buffer>(scrypt);
const fileSchema = v.object({ checksum: v.string(), answer: v.unknown() });

/** Answers in a folder, one file each, replaced atomically. Whatever cannot be read is a miss. */
export class DiskCache {
  readonly #folder: string;
  readonly #maxBytes: number;
  readonly #files = pLimit(FILES_AT_ONCE);
  readonly #fingerprints = new LRUCache<string, Promise<Buffer>>({ max: 1000 });
  #salt: Promise<string> | undefined;
  /** The folder's size when it was last counted, plus what this client has written since. */
  #usedBytes: number | undefined;
  #pruning: Promise<void> | undefined;

  constructor(directory: string, maxBytes: number) {
    this.#folder = resolve(directory, FORMAT);
    this.#maxBytes = maxBytes;
  }

  async read<T>(key: DiskKey, schema: v.GenericSchema<unknown, T>): Promise<T | undefined> {
    try {
      const id = await this.#id(key);
      const bytes = await this.#files(readSmallFile, this.#path(id), MAX_ENTRY_BYTES);
      const { checksum, answer } = v.parse(fileSchema, parseJson(bytes ?? ''));
      return checksum === checksumOf(id, answer) ? v.parse(schema, answer) : undefined;
    } catch {
      return undefined;
    }
  }

  /** Resolves to the reason, if it fails. */
  async write(key: DiskKey, answer: object): Promise<string | undefined> {
    try {
      const id = await this.#id(key);
      const bytes = Buffer.from(`${JSON.stringify({ checksum: checksumOf(id, answer), answer })}\n`);
      await this.#files(() => this.#writeFile(this.#path(id), bytes));
      if (this.#usedBytes !== undefined) this.#usedBytes += onDisk(bytes.length);
      while (this.#usedBytes === undefined || this.#usedBytes > this.#maxBytes) {
        await (this.#pruning ??= this.#prune().finally(() => (this.#pruning = undefined)));
      }
      return undefined;
    } catch (error) {
      return `${this.#folder} cannot be written (${systemCode(error) ?? 'not a regular file'})`;
    }
  }

  async remove(key: DiskKey): Promise<void> {
    await this.#id(key)
      .then((id) => rm(this.#path(id), { force: true }))
      .catch(() => undefined);
  }

  #path(id: string): string {
    return join(this.#folder, `${id}.json`);
  }

  async #id({ owner, repository, name }: DiskKey): Promise<string> {
    const fingerprint = owner && (await this.#fingerprint(owner));
    return digestOf(`${fingerprint} ${repository} ${name}`).slice('sha256:'.length);
  }

  /** Salted and slow, so that a file's name is of little use for guessing a password. */
  async #fingerprint(owner: string): Promise<string> {
    const salt = await (this.#salt ??= this.#loadSalt().catch((error: unknown) => {
      this.#salt = undefined;
      throw error;
    }));
    const fingerprint = this.#fingerprints.get(owner) ?? slowHash(owner, salt, 32, SCRYPT_COST);
    this.#fingerprints.set(owner, fingerprint);
    return (await fingerprint).toString('hex');
  }

  async #loadSalt(): Promise<string> {
    const path = join(this.#folder, 'salt');
    const read = async (): Promise<string | undefined> =>
      SALT.exec(String(await readSmallFile(path, BLOCK_BYTES).catch(() => '')))?.[0];
    const existing = await read();
    if (existing) return existing;
    const salt = randomBytes(16).toString('hex');
    const draft = join(this.#folder, temporaryName());
    await this.#writeFile(draft, Buffer.from(salt));
    // A link fails if the name is taken, so processes that start together agree on the first one's salt.
    await link(draft, path).catch(() => undefined);
    await rm(draft, { force: true });
    const agreed = await read();
    if (!agreed) await this.#writeFile(path, Buffer.from(salt));
    return agreed ?? salt;
  }

  async #writeFile(path: string, bytes: Uint8Array): Promise<void> {
    const write = (): Promise<void> => writeAtomically(path, bytes, { mode: 0o600, durable: false });
    // The folder may be missing, or a process in another container may have taken our temporary file for abandoned.
    await write().catch(async () => {
      await mkdir(this.#folder, { recursive: true, mode: 0o700 });
      await write();
    });
  }

  /** Counts the entries and, if they are over the bound, removes the oldest. Touches only files of its own making. */
  async #prune(): Promise<void> {
    this.#usedBytes = 0;
    await removeAbandoned(this.#folder);
    const names = (await readdir(this.#folder)).filter((name) => ENTRY_NAME.test(name));
    const entries: { path: string; bytes: number; writtenAt: number }[] = [];
    await this.#files.map(names, async (name) => {
      const path = join(this.#folder, name);
      const file = await stat(path).catch(() => undefined);
      if (file?.isFile()) entries.push({ path, bytes: onDisk(file.size), writtenAt: file.mtimeMs });
    });
    let total = entries.reduce((sum, { bytes }) => sum + bytes, 0);
    const target = total > this.#maxBytes ? this.#maxBytes * PRUNE_TO : total;
    const oldest: string[] = [];
    for (const { path, bytes } of entries.sort((a, b) => a.writtenAt - b.writtenAt)) {
      if (total <= target) break;
      oldest.push(path);
      total -= bytes;
    }
    await this.#files.map(oldest, (path) => rm(path, { force: true }));
    this.#usedBytes += total;
  }
}

/** The checksum covers the file's name too, so that a renamed entry is not valid. */
function checksumOf(id: string, answer: unknown): string {
  return digestOf(`${id} ${JSON.stringify(answer)}`);
}

function onDisk(bytes: number): number {
  return Math.ceil(bytes / BLOCK_BYTES) * BLOCK_BYTES;
}
