import { HttpClient } from '../http/http-client.js';
import { Cache } from './cache.js';
import { Host } from './host.js';
import { Grants } from './session.js';
import type { Settings } from './settings.js';

const TOKEN_SHARE = 1 / 8;

/** What a client shares with those made by `withCredentials`: connections, queues, and the bounds on memory. */
export class Registries {
  readonly settings: Settings;
  readonly http: HttpClient;
  readonly cache: Cache;
  readonly grants: Grants;
  readonly createdAt = Date.now();
  readonly #hosts = new Map<string, Host>();
  #clients = 0;

  constructor(settings: Settings) {
    const { hosts, dispatcher, userAgent, emit } = settings;
    this.settings = settings;
    const tokenBytes = Math.floor(settings.maxBytes * TOKEN_SHARE);
    this.grants = new Grants(tokenBytes);
    this.cache = new Cache(settings, settings.maxBytes - tokenBytes);
    this.http = new HttpClient({
      hosts,
      dispatcher,
      userAgent,
      maxConnections: settings.concurrency,
      onExchange: emit && ((exchange) => emit({ type: 'request', ...exchange })),
    });
  }

  /** A number that keeps one client's cached answers apart from the others'. */
  newClient(): number {
    return (this.#clients += 1);
  }

  host(name: string): Host {
    let host = this.#hosts.get(name);
    if (!host) this.#hosts.set(name, (host = new Host(name, this.http, this.settings)));
    return host;
  }
}
