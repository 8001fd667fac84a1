import { LRUCache } from 'lru-cache';
import type { Content } from '../image/content.js';
import type { ImageShape } from '../image/walk.js';
import { DiskCache } from './disk-cache.js';
import type { Access } from './route.js';
import type { Settings } from './settings.js';

/** What a tag or a digest was found to be. */
export interface Answer extends ImageShape {
  digest: string;
  /** When the registry last confirmed it, on the clock of `Date.now()`. */
  checkedAt: number;
  access: Access;
}

// What the cache's own tables and an entry's objects take, beside its text.
const ENTRY_OVERHEAD_BYTES = 400;

/** Answers are kept as JSON, whose size is known and which no caller can alter. */
type Memory = LRUCache<string, string | Content>;

/** One bound for a client and all those made from it. */
export class Cache {
  readonly #memory: Memory | undefined;
  readonly #disk: DiskCache | undefined;

  constructor({ maxBytes, directory }: Settings, memoryBytes: number) {
    if (maxBytes === 0) return;
    this.#memory = new LRUCache({
      maxSize: memoryBytes,
      sizeCalculation: (value, key) =>
        ENTRY_OVERHEAD_BYTES + key.length + (typeof value === 'string' ? value : value.bytes).length,
    });
    this.#disk = directory === undefined ? undefined : new DiskCache(directory, maxBytes);
  }

  /** `identity` stands for the logins, and is empty if there are none. */
  scope(client: number, identity: string, repository: string): CacheScope {
    return new CacheScope(this.#memory, this.#disk, `${client} ${identity} ${repository} `, { identity, repository });
  }
}

/** The part of the cache that one set of logins may see of one repository. */
export class CacheScope {
  readonly #memory: Memory | undefined;
  readonly #disk: DiskCache | undefined;
  readonly #prefix: string;
  readonly #owner: { identity: string; repository: string };

  constructor(
    memory: Memory | undefined,
    disk: DiskCache | undefined,
    prefix: string,
    owner: { identity: string; repository: string },
  ) {
    this.#memory = memory;
    this.#disk = disk;
    this.#prefix = prefix;
    this.#owner = owner;
  }

  content(kind: string, digest: string): Content | undefined {
    return this.#memory?.get(`${this.#prefix}${kind} ${digest}`) as Content | undefined;
  }

  keepContent(kind: string, content: Content): void {
    // A small Buffer is a slice of a shared one, all of which it would keep alive.
    this.#memory?.set(`${this.#prefix}${kind} ${content.digest}`, { ...content, bytes: new Uint8Array(content.bytes) });
  }

  /** `name` is a tag or a digest. */
  async answer(name: string): Promise<Answer | undefined> {
    const known = this.#memory?.get(this.#prefix + name);
    if (typeof known === 'string') return JSON.parse(known) as Answer;
    const stored = await this.#disk?.read({ ...this.#owner, name });
    if (stored && !this.#memory?.has(this.#prefix + name))
      this.#memory?.set(this.#prefix + name, JSON.stringify(stored));
    return stored;
  }

  /** Resolves to the reason, if the disk could not be written. */
  async keepAnswer(names: readonly string[], answer: Answer): Promise<string | undefined> {
    const text = JSON.stringify(answer);
    for (const name of names) this.#memory?.set(this.#prefix + name, text);
    const disk = this.#disk;
    if (!disk) return undefined;
    return (await Promise.all(names.map((name) => disk.write({ ...this.#owner, name }, answer)))).find(Boolean);
  }

  async forgetAnswer(name: string): Promise<void> {
    this.#memory?.delete(this.#prefix + name);
    await this.#disk?.remove({ ...this.#owner, name });
  }
}
