import { LRUCache } from 'lru-cache';
import type * as v from 'valibot';
import type { Content } from '../../image/content.js';
import { type CacheEntry, cacheEntrySchema } from './cache-entry.js';
import { DiskCache, type DiskKey } from './disk-cache.js';
import type { RegistrySettings } from './settings.js';

// What the cache's own tables and an entry's objects take, beside its text.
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
    client: number,
    private readonly key: Omit<DiskKey, 'name'>,
  ) {
    this.#prefix = `${client} ${key.owner} ${key.repository} `;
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

  /** Resolves to the reason, if the disk could not be written. */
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
