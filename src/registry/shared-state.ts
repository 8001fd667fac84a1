import { type Cache, createCache } from './cache.js';
import { RegistryHost } from './host.js';
import type { RegistrySettings } from './settings.js';
import { TokenCache } from './tokens.js';

const TOKEN_SHARE = 1 / 8;

/** What a client shares with those made by `withCredentials`: connections, queues, and the bounds on memory. */
export class SharedState {
  readonly cache: Cache;
  readonly tokens: TokenCache;
  readonly createdAt = Date.now();
  readonly #hosts = new Map<string, RegistryHost>();
  #clients = 0;

  constructor(readonly settings: RegistrySettings) {
    const tokenBytes = Math.floor(settings.cache.maxBytes * TOKEN_SHARE);
    this.tokens = new TokenCache(tokenBytes);
    this.cache = createCache(settings.cache, settings.cache.maxBytes - tokenBytes);
  }

  /** A number that keeps one client's cached answers apart from the others'. */
  newClient(): number {
    return (this.#clients += 1);
  }

  host(name: string): RegistryHost {
    let host = this.#hosts.get(name);
    if (!host) this.#hosts.set(name, (host = new RegistryHost(name, this.settings)));
    return host;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#hosts.values()].map(({ connector }) => connector.close()));
  }
}
