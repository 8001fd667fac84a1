import { randomBytes, scrypt, type ScryptOptions } from 'node:crypto';
import { link, mkdir, readdir, rm, stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import * as v from 'valibot';
import { systemCode } from '../../errors.js';
import type { Content } from '../../image/content.js';
import { digestOf, isDigest } from '../../image/reference.js';
import type { ImageShape } from '../../image/walk.js';
import { readSmallFile, removeAbandoned, temporaryName, writeAtomically } from '../../util/disk.js';
import { parseJson } from '../../util/text.js';
import type { RegistrySettings } from './settings.js';

// The memory that an entry takes in addition to its text.
const ENTRY_OVERHEAD_BYTES = 400;

/** The stores of a client and of all those made from it. Either is absent if it is turned off. */
export interface Cache {
  /** Entries are kept as JSON, whose size is known and which no caller can alter. */
  memory?: LRUCache<string, string | Content>;
  disk?: DiskCache | undefined;
}

export function createCache({ maxBytes, directory }: RegistrySettings['cache'], memoryBytes: number): Cache {
  if (maxBytes === 0) return {};
  const sizeCalculation = (value: string | Content, key: string): number =>
    ENTRY_OVERHEAD_BYTES + key.length + (typeof value === 'string' ? value : value.bytes).length;
  const disk = directory === undefined ? undefined : new DiskCache(directory, maxBytes);
  return { memory: new LRUCache({ maxSize: memoryBytes, sizeCalculation }), disk };
}

/** The part of the cache that one client, with one set of logins, may see of one repository. */
export class CacheScope {
  readonly #prefix: string;

  constructor(
    private readonly cache: Cache,
    private readonly client: number,
    private readonly key: Omit<DiskKey, 'name'>,
  ) {
    this.#prefix = `${client} ${key.owner} ${key.repository} `;
  }

  /** The part that the same logins see of every repository. It is only for facts that are keyed by a checked digest. */
  acrossRepositories(): CacheScope {
    return new CacheScope(this.cache, this.client, { ...this.key, repository: '' });
  }

  content(kind: string, digest: string): Content | undefined {
    return this.cache.memory?.get(`${this.#prefix}${kind} ${digest}`) as Content | undefined;
  }

  setContent(kind: string, content: Content): void {
    // A small Buffer is a slice of a shared one, all of which it would keep alive.
    this.cache.memory?.set(`${this.#prefix}${kind} ${content.digest}`, {
      ...content,
      bytes: new Uint8Array(content.bytes),
    });
  }

  /** `name` is a tag or a digest. */
  entry(name: string): Promise<CacheEntry | undefined> {
    return this.read<CacheEntry>(name, cacheEntrySchema);
  }

  /** An entry, or a fact that verifying found. A fact's name has a space, so it is never a tag or a digest. */
  async read<T>(name: string, schema: v.GenericSchema<unknown, T>): Promise<T | undefined> {
    const known = this.cache.memory?.get(this.#prefix + name);
    if (typeof known === 'string') return JSON.parse(known) as T;
    const stored = await this.cache.disk?.read({ ...this.key, name }, schema);
    if (stored && !this.cache.memory?.has(this.#prefix + name))
      this.cache.memory?.set(this.#prefix + name, JSON.stringify(stored));
    return stored;
  }

  /** Resolves to a description of the problem if the disk could not be written. */
  async write(names: readonly string[], answer: object): Promise<string | undefined> {
    const text = JSON.stringify(answer);
    for (const name of names) this.cache.memory?.set(this.#prefix + name, text);
    const { disk } = this.cache;
    if (!disk) return undefined;
    return (await Promise.all(names.map((name) => disk.write({ ...this.key, name }, answer)))).find(Boolean);
  }

  async deleteEntry(name: string): Promise<void> {
    this.cache.memory?.delete(this.#prefix + name);
    await this.cache.disk?.remove({ ...this.key, name });
  }
}

/** The indexes of the endpoint and the login that worked. Indexes keep names out of the disk cache. */
export type UsedAccess = CacheEntry['access'];

/** What a tag or a digest was found to be. */
export type CacheEntry = ImageShape & Omit<v.InferOutput<typeof cacheEntrySchema>, keyof ImageShape>;

/** An entry dated in the future was written with a wrong clock, so it counts as too old. */
export function isYounger({ checkedAt }: Pick<CacheEntry, 'checkedAt'>, ms: number): boolean {
  const age = Date.now() - checkedAt;
  return age >= 0 && age < ms;
}

const digestSchema = v.custom<string>(isDigest);

// A stored format: docs/formats.md describes it, and later releases must read it.
const cacheEntrySchema = v.object({
  digest: digestSchema,
  kind: v.picklist(['index', 'manifest']),
  manifests: v.pipe(
    v.array(
      v.object({
        platform: v.object({
          os: v.string(),
          architecture: v.string(),
          variant: v.exactOptional(v.string()),
          osVersion: v.exactOptional(v.string()),
          osFeatures: v.exactOptional(v.array(v.string())),
        }),
        digest: v.exactOptional(digestSchema),
      }),
    ),
    v.nonEmpty(),
  ),
  flaws: v.exactOptional(
    v.array(v.object({ code: v.picklist(['ENTRY_IGNORED', 'SIZE_MISMATCH']), problem: v.string() })),
  ),
  /** When the registry last confirmed it, on the clock of `Date.now()`. */
  checkedAt: v.number(),
  /** `login` is -1 for anonymous access. */
  access: v.object({ endpoint: v.number(), login: v.number() }),
});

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
class DiskCache {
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

  /** Resolves to a description of the problem if it fails. */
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

  /** The hash is salted and slow, so that a password cannot easily be guessed from a file's name. */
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

  /** Counts the entries and, if they are over the bound, removes the oldest. Other files are left alone. */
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
