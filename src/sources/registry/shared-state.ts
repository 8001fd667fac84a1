import { resolve } from 'node:path';
import type { HostSettings } from '../../http/send.js';
import type { CombinedConfig } from '../config/registry-config.js';
import { ProgramQueue } from '../verify/context.js';
import { type Cache, createCache } from './cache.js';
import type { Emit } from './events.js';
import { RegistryHost } from './host.js';
import type { RegistrySettings } from './settings.js';
import { TokenCache } from './tokens.js';

const TOKEN_SHARE = 1 / 8;
const MAX_IDLE_HOSTS = 256;
// A closed client can be used again, and then needs no new 401 from the hosts that it used last.
const HOSTS_KEPT_AFTER_CLOSE = 16;

/**
 * Queues and connections of a client's own, so that a host which throttles its logins holds up no other client. Whoever
 * uses a lane keeps each answer for `tagTtlMs`, so the client always confirms a tag.
 */
export interface Lane {
  id: number;
  /** Called when a host refuses one of its requests for being over a limit. */
  onLimited: () => void;
}

/** What a client shares with those made by `withCredentials`: connections, queues, and the bounds on memory. */
export class SharedState {
  readonly cache: Cache;
  readonly tokens: TokenCache;
  readonly programQueue = new ProgramQueue();
  readonly createdAt = Date.now();
  /** The nodes' registry configuration, once it has been read. */
  config: CombinedConfig | undefined;
  /** Least recently used first. */
  readonly #hosts = new Map<string, RegistryHost>();
  readonly #configPaths: readonly string[];
  #loadingConfig: Promise<CombinedConfig> | undefined;
  #clients = 0;

  constructor(readonly settings: RegistrySettings) {
    const tokenBytes = Math.floor(settings.cache.maxBytes * TOKEN_SHARE);
    this.#configPaths = settings.registryConfig.map((path) => resolve(path));
    this.tokens = new TokenCache(tokenBytes);
    this.cache = createCache(settings.cache, settings.cache.maxBytes - tokenBytes);
  }

  /** A number that keeps one client's cached answers apart from the others'. */
  newClient(): number {
    return (this.#clients += 1);
  }

  get hasConfig(): boolean {
    return this.#configPaths.length > 0;
  }

  /** Reads the configuration once. After a failure it is read again, so that a repair is noticed. */
  async loadConfig(): Promise<CombinedConfig> {
    const read = async (): Promise<CombinedConfig> => {
      const { readRegistryConfigs } = await import('../config/registry-config.js');
      return (this.config = await readRegistryConfigs(this.#configPaths));
    };
    return this.config ?? (this.#loadingConfig ??= read().finally(() => (this.#loadingConfig = undefined)));
  }

  /** A host that is configured in two ways, such as with two client certificates, counts as two. */
  host(name: string, configured: HostSettings | undefined, lane: Lane | undefined): RegistryHost {
    const key = `${lane?.id ?? ''} ${name} ${configured ? JSON.stringify(configured) : ''}`;
    const host =
      this.#hosts.get(key) ??
      new RegistryHost(
        name,
        this.settings.hosts.settingsFor(name, configured),
        lane ? inLane(this.settings, lane) : this.settings,
      );
    this.#hosts.delete(key);
    this.#hosts.set(key, host);
    return host;
  }

  /** Closes and forgets the idle hosts that were used longest ago, until at most `keep` hosts are left. */
  dropIdleHosts(keep = MAX_IDLE_HOSTS): void {
    for (const [key, host] of this.#hosts) {
      if (this.#hosts.size <= keep) return;
      if (!host.idle) continue;
      this.#hosts.delete(key);
      void host.connector.close();
    }
  }

  async close(): Promise<void> {
    const closing = [...this.#hosts.values()].map(({ connector }) => connector.close());
    this.dropIdleHosts(HOSTS_KEPT_AFTER_CLOSE);
    await Promise.all(closing);
  }
}

function inLane(settings: RegistrySettings, { onLimited }: Lane): RegistrySettings {
  const emit: Emit = (event) => {
    if (event.type === 'rate-limit' && event.limited) onLimited();
    settings.emit?.(event);
  };
  return { ...settings, emit };
}
