import { setImmediate } from 'node:timers/promises';
import pLimit, { type LimitFunction } from 'p-limit';
import { PlacementError } from '../../errors.js';
import { Connector } from '../../http/connect.js';
import { fallBackToHttp, followRedirects, explainLocalRegistry } from '../../http/guard.js';
import { HostQueue } from '../../http/queue.js';
import { retry, type RetryOptions } from '../../http/retry.js';
import type { HostSettings, Send, Server } from '../../http/send.js';
import { digestOf } from '../../image/reference.js';
import { authenticate } from './authenticate.js';
import { apiHost, type RegistrySettings } from './settings.js';
import { raiseOutages, type RateLimit } from './status.js';
import type { Challenge } from './token-service.js';
import type { AuthSession } from './tokens.js';

// A look-up takes several times the memory once it has begun, so a huge batch begins this many at a time.
const MIN_OPEN_LOOKUPS = 1024;
// Many HTTP/2 servers set no limit on streams, and each reply may hold 4 MiB.
const MAX_STREAMS = 200;

/** How the default checks of presence at one registry have gone lately. */
export interface PresenceHistory {
  answeredAt: number;
  /** How many images in a row got no answer, while no other did. */
  unanswered: number;
  unansweredAt: number;
}

/** One registry or mirror, and the request stack that every login shares for it. */
export class RegistryHost {
  readonly name: string;
  /** The key for its tokens. It covers the headers and the client certificate, since those may change a token's rights. */
  readonly id: string;
  readonly server: Server;
  readonly queue: HostQueue;
  readonly connector: Connector;
  /** All of the request stack that is below `authenticate`. */
  readonly #send: Send;
  readonly #openLookups: LimitFunction;
  #lastBegun = Promise.resolve();
  readonly timedOut: () => PlacementError;
  /** How long the latest manifest or config took, with its token. */
  latestRequestMs = 0;
  readonly #configuredUrl: URL;
  lastChallenge: Challenge | undefined;
  readonly presenceHistory: PresenceHistory = { answeredAt: 0, unanswered: 0, unansweredAt: 0 };

  constructor(name: string, settings: HostSettings, client: RegistrySettings) {
    const { concurrency, maxConnections, timeoutMs, retries, emit } = client;
    this.name = name;
    const { headers = {}, cert = '' } = settings;
    this.id = cert || Object.keys(headers).length > 0 ? `${name} ${digestOf(JSON.stringify(headers) + cert)}` : name;
    this.#configuredUrl = new URL(`${settings.plainHttp ? 'http' : 'https'}://${apiHost(name)}`);
    const isUntrusted = !client.allowLocalHosts && !settings.isNamed;
    this.server = { name: apiHost(name), url: this.#configuredUrl, settings, isUntrusted };
    const advice = 'Check the network and any proxy, or raise `timeoutMs`';
    this.timedOut = () => new PlacementError('TIMEOUT', `${name} did not answer within ${timeoutMs} ms. ${advice}.`);
    this.connector = new Connector(client);
    let offered = 0;
    const slots = (): number => {
      // A failing host gets only the default number of slots, however many HTTP/2 streams it offers.
      const wanted = concurrency ?? Math.max(maxConnections, this.queue.failing ? 0 : offered);
      // A request that waited for a stream, and not in the queue, would use up its time.
      return Math.max(Math.min(wanted, this.server.streams ?? Infinity, this.connector.fewestStreams), 1);
    };
    this.queue = new HostQueue(slots, timeoutMs, this.timedOut);
    this.#openLookups = pLimit(Math.max(MIN_OPEN_LOOKUPS, maxConnections * 2));

    const onRetry: RetryOptions['onRetry'] = ({ code, message }, attempt, delayMs) =>
      emit?.({ type: 'retry', host: name, attempt, delayMs, code, message });
    const onRateLimit = (limit: RateLimit): void => emit?.({ type: 'rate-limit', host: name, ...limit });
    const connect = isUntrusted ? explainLocalRegistry(this.connector.send) : this.connector.send;
    const answering = raiseOutages(onRateLimit, followRedirects(fallBackToHttp(connect)));
    const once: Send = async (request, deadline) => {
      const response = await answering(request, deadline);
      const before = offered;
      offered = Math.min(this.server.streams ?? 0, MAX_STREAMS);
      if (offered > before) this.queue.fillSlots();
      return response;
    };
    this.#send = retry({ retries, onRetry }, this.queue, once);
  }

  get idle(): boolean {
    return this.queue.idle && this.#openLookups.activeCount === 0;
  }

  /** Runs a look-up. Until the host has answered, one begins in each turn of the event loop, so that the first can connect. */
  open<T>(lookUp: () => Promise<T>): Promise<T> {
    return this.#openLookups(async () => {
      if (this.latestRequestMs === 0) await (this.#lastBegun = this.#lastBegun.then(() => setImmediate()));
      return lookUp();
    });
  }

  /** The whole request stack for one repository and login. */
  sendFor(session: AuthSession, isMirror: boolean): Send {
    if (this.queue.idle && this.queue.failing) {
      // Another server may come back after an outage, so we forget what we learnt, and try TLS again.
      this.server.url = this.#configuredUrl;
      this.lastChallenge = undefined;
      this.queue.startOver();
    }
    return this.queue.limit(authenticate(session, this, this.#send), isMirror);
  }
}
