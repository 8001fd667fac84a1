import pLimit, { type LimitFunction } from 'p-limit';
import { type Signal, withDeadline } from '../abort.js';
import { hasCode } from '../errors.js';
import { isLoopback } from '../http/address.js';
import { NotTls } from '../http/failure.js';
import { type HttpClient, type HttpRequest, type HttpResponse, isSuccess } from '../http/http-client.js';
import { withRetries } from '../http/retry.js';
import { Throttle } from '../http/throttle.js';
import { digestOf } from '../reference/digest.js';
import { HostQueue, type JobOptions, type Limits } from './queue.js';
import { apiHost, type Settings } from './settings.js';
import { rateLimited, readRateLimit, serverFault } from './status.js';
import type { Demand } from './token.js';

export interface HostRequest extends Omit<HttpRequest, 'url' | 'home' | 'signal'> {
  /** A path on this host, or a URL that this host has named. */
  target: string | URL;
}

const DEFAULT_PAUSE_MS = 200;
const MAX_PROBE_WAIT_MS = 1000;

/** One registry or mirror: its address, its queue, its rate limit and its retries. Knows no login. */
export class Host {
  readonly name: string;
  /** Stands for the client certificate in the options, if there is one. */
  readonly certificateId: string | undefined;
  /** What the host has asked of one repository, if that says what it will ask of the others. */
  usualDemand: Demand | undefined;
  readonly #queue: HostQueue;
  readonly #http: HttpClient;
  readonly #settings: Settings;
  readonly #requests: LimitFunction;
  readonly #throttle = new Throttle();
  readonly #configured: URL;
  #base: URL;
  #probe: Promise<void> | 'done' | undefined;

  constructor(name: string, http: HttpClient, settings: Settings) {
    this.name = name;
    this.#http = http;
    this.#settings = settings;
    this.#requests = pLimit(settings.concurrency);
    this.#queue = new HostQueue(name, settings.timeoutMs, settings.concurrency);
    const { plainHttp, cert } = settings.hosts.get(apiHost(name)) ?? {};
    this.certificateId = cert && digestOf(cert);
    const scheme = plainHttp ? 'http' : 'https';
    this.#base = this.#configured = new URL(`${scheme}://${apiHost(name)}`);
  }

  get base(): URL {
    return this.#base;
  }

  /** Whether the host's latest look-up failed, and not long ago. */
  get failing(): boolean {
    return this.#queue.failing;
  }

  admit<T>(begin: (heldSince: number | undefined) => Promise<T>): Promise<T> {
    return this.#queue.admit(begin);
  }

  /** Queues one look-up. */
  run<T>(options: JobOptions, work: (limits: Limits) => Promise<T>): Promise<T> {
    if (this.#queue.idle && this.failing) {
      // What comes back after an outage may be another server, so it is met afresh, with TLS.
      this.#base = this.#configured;
      this.usualDemand = this.#probe = undefined;
    }
    return this.#queue.run(options, work);
  }

  /**
   * Lets the first look-up learn the host's challenge while the others wait a moment, which saves a 401 for each.
   * The first gets the function that releases the others.
   */
  async probe({ signal, deadline }: Limits): Promise<(() => void) | undefined> {
    if (this.#probe === 'done') return undefined;
    if (this.#probe) {
      const probe = this.#probe;
      const waitMs = Math.min((deadline - performance.now()) / 4, MAX_PROBE_WAIT_MS);
      await withDeadline(
        Math.max(waitMs, 1),
        () => new Error('slow probe'),
        signal,
        () => probe,
      ).catch(() => undefined);
      return undefined;
    }
    let release: () => void;
    this.#probe = new Promise((resolve) => (release = resolve));
    return () => {
      this.#probe = 'done';
      release();
    };
  }

  /** Gives any response that is about the request itself. Outages are retried, then thrown. A HEAD gets one try. */
  send(request: HostRequest, limits: Limits): Promise<HttpResponse> {
    const { retries, emit } = this.#settings;
    if (request.method === 'HEAD') return this.#attempt(request, limits);
    let served = this.#throttle.served;
    return withRetries(() => this.#attempt(request, limits), {
      ...limits,
      retries,
      isFree: (error) => {
        const progressed = this.#throttle.served > served;
        served = this.#throttle.served;
        return progressed && hasCode(error, 'RATE_LIMITED');
      },
      onRetry: ({ code, message }, attempt, delayMs) =>
        emit?.({ type: 'retry', host: this.name, attempt, delayMs, code, message }),
    });
  }

  async #attempt(request: HostRequest, { signal, deadline }: Limits): Promise<HttpResponse> {
    if (this.#throttle.active) await this.#throttle.turn(deadline, signal);
    const response = await this.#requests(() => this.#exchange(request, signal));
    const quota = readRateLimit(response);
    if (quota) this.#settings.emit?.({ type: 'rate-limit', host: this.name, ...quota });
    if (quota?.limited) {
      const error = rateLimited(response, quota, request.secrets);
      const { waitMs = DEFAULT_PAUSE_MS } = error;
      // A spent quota pauses nothing: waiting does not help, and a HEAD is still free.
      if (waitMs !== Infinity && this.#throttle.pause(waitMs, error)) this.#queue.slowDown();
      throw error;
    }
    const fault = serverFault(response, request.secrets);
    if (fault) throw fault;
    if (isSuccess(response)) this.#throttle.succeeded();
    return response;
  }

  async #exchange(request: HostRequest, signal: Signal): Promise<HttpResponse> {
    const home = this.#base;
    const { target } = request;
    try {
      return await this.#http.send({
        ...request,
        url: typeof target === 'string' ? new URL(target, home) : target,
        home,
        signal,
      });
    } catch (error) {
      if (error instanceof NotTls && error.origin === home.origin && isLoopback(home.hostname)) {
        this.#base = new URL(`http://${this.name}`);
        if (typeof target === 'string') return this.#exchange(request, signal);
      }
      throw error;
    }
  }
}
