import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { Cancellation, onAbort, raceAbort, type Signal } from '../util/abort.js';
import { isLoopback, type LocalKind } from '../util/address.js';
import type { Environment } from '../util/data.js';
import type { Certificates } from '../util/pem.js';
import { drain, readErrorBody } from './body.js';
import { dial, type DialPlan, proxyFor, secureContextFor, type TlsOptions } from './dial.js';
import type { DispatchResponse, HttpDispatcher, Transport, TransportRequest } from './dispatcher.js';
import { isTlsFailure, networkFailure, refusesHttp1, ReplayError } from './failure.js';
import { checkAddress, checkScheme, forbiddenKinds } from './guard.js';
import { http2Transport } from './http2.js';
import {
  type HostSettings,
  type HttpRequest,
  type HttpResponse,
  isSuccess,
  type Send,
  type Server,
  urlOf,
} from './send.js';

export interface ConnectOptions {
  /** The settings of any host other than the request's own server. */
  settingsFor: (url: URL) => HostSettings;
  /** Adds the certificates that this machine has for a host. */
  findCertificates: (url: URL, given: Certificates) => Promise<Certificates>;
  env: Environment;
  dispatcher?: HttpDispatcher | undefined;
  userAgent: string;
  /** The most HTTP/1.1 connections to one origin. */
  maxConnections: number;
  onRequest: ((report: { method: string; url: string; status?: number; durationMs: number }) => void) | undefined;
}

/** Once this many HTTP/2 connections have refused a request, it is sent over HTTP/1.1. */
const MAX_REFUSALS = 3;
const MAX_REPLAYS = 100;
/** An origin that one image needed holds back the others for no longer than this. */
const IN_USE_MS = 2000;
// A firewall may forget an idle connection without telling either end.
const MAX_IDLE_MS = 120_000;
const NO_BODY = Buffer.alloc(0);

/** The bottom of the request stack: sends one request over one of a server's connections, or a caller's dispatcher. */
export class Connector {
  readonly #origins = new Map<string, OriginConnections>();
  /** The origins whose HTTP/2 has proved faulty. */
  readonly #http1Only = new Set<string>();

  constructor(private readonly options: ConnectOptions) {}

  readonly send: Send = async (request, deadline) => {
    deadline.throwIfAborted();
    const { server, via, method } = request;
    const url = urlOf(request);
    if (url.host !== server.url.host) request.checkHost?.(url.host);
    const secret = (request.authorization ?? request.form) !== undefined;
    const checkStep = (from: URL, to: URL): void => {
      if (from.host !== to.host || from.protocol !== to.protocol)
        checkScheme(from, to, { plainHttp: this.#settings(to, server).plainHttp === true, secret });
    };
    // The redirect to `via` was checked as a request with no secret. This one has a secret, so check that step again.
    if (via && secret) checkStep(server.url, via);
    checkStep(via ?? server.url, url);
    const forbidden = forbiddenKinds(url, server);
    checkAddress(url.hostname, forbidden);

    const signal = new Cancellation();
    const stop = onAbort(deadline, () => signal.abort());
    const started = performance.now();
    let status: number | undefined;
    const read = async (response: DispatchResponse): Promise<HttpResponse> => {
      status = response.statusCode;
      const rest = { isUnwanted: false };
      const reading =
        method === 'HEAD'
          ? drain(response)
          : isSuccess({ status })
            ? request.read(response, url, () => (rest.isUnwanted = true))
            : readErrorBody(response, deadline);
      const body = await raceAbort(reading, signal);
      if (!body || rest.isUnwanted) signal.abort();
      return { status, headers: response.headers, body: body ?? NO_BODY, url };
    };
    try {
      return await this.#dispatch(request, url, forbidden, signal, read);
    } catch (error) {
      signal.abort();
      deadline.throwIfAborted();
      throw networkFailure(error, url, request.secrets);
    } finally {
      stop();
      this.options.onRequest?.({
        method,
        url: via ? url.origin : url.origin + url.pathname,
        ...(status !== undefined && { status }),
        durationMs: performance.now() - started,
      });
    }
  };

  /** The lowest limit on streams among the HTTP/2 connections in use, which include a token service's and the storage's. */
  get fewestStreams(): number {
    let fewest = Infinity;
    const since = performance.now() - IN_USE_MS;
    for (const { retired, usedAt, streams = Infinity } of this.#origins.values())
      if (!retired && usedAt > since) fewest = Math.min(fewest, streams);
    return fewest;
  }

  /** Requests in flight finish first. A later request opens new connections. */
  async close(): Promise<void> {
    const origins = [...this.#origins.values()];
    this.#origins.clear();
    await Promise.all(origins.map((connections) => connections.close()));
  }

  async #dispatch(
    { server, method, accept, authorization, form }: HttpRequest,
    url: URL,
    forbidden: readonly LocalKind[],
    signal: Cancellation,
    read: (response: DispatchResponse) => Promise<HttpResponse>,
  ): Promise<HttpResponse> {
    const { dispatcher, userAgent } = this.options;
    const { origin } = url;
    const isOwn = origin === server.url.origin;
    const configured = isOwn ? server.settings.headers : undefined;
    const headers: Record<string, string> = { 'user-agent': userAgent, ...configured, accept };
    if (authorization) headers.authorization = authorization;
    if (form) headers['content-type'] = 'application/x-www-form-urlencoded';
    const path = url.pathname + url.search;
    const request = { origin, path, method, headers, ...(form && { body: form.toString() }) };
    if (dispatcher) {
      const response = dispatcher.request({ ...request, signal: signal.toAbortSignal() });
      return read(await raceAbort(Promise.resolve(response), signal));
    }
    const mayUseHttp2 = this.#settings(url, server).http2 !== false;
    for (let [replays, refusals] = [0, 0]; ; replays += 1) {
      try {
        const offerHttp2 = mayUseHttp2 && refusals < MAX_REFUSALS && !this.#http1Only.has(origin);
        const connections = this.#connectionsTo(url, server, forbidden, offerHttp2);
        const response = await connections.exchange(request, signal, read);
        if (isOwn) {
          server.onLoopback = connections.onLoopback;
          server.streams = connections.streams;
        }
        return response;
      } catch (error) {
        // The server refuses HTTP/1.1, so HTTP/2 is the only way to reach it, even if it is faulty.
        if (refusesHttp1(error)) this.#http1Only.delete(url.origin);
        if (!(error instanceof ReplayError) || replays === MAX_REPLAYS) throw error;
        if (error.why === 'broken') this.#http1Only.add(url.origin);
        if (error.why === 'refused') refusals += 1;
      }
    }
  }

  #connectionsTo(url: URL, server: Server, forbidden: readonly LocalKind[], offerHttp2: boolean): OriginConnections {
    // A connection that was opened under looser address checks must not serve this request.
    const key = [url.origin, ...forbidden, offerHttp2].join(' ');
    const known = this.#origins.get(key);
    if (known && !known.retired) return known;
    for (const [other, { retired }] of this.#origins) if (retired) this.#origins.delete(other);
    const plan = this.#plan(new URL(url.origin), server, forbidden);
    const connections = new OriginConnections(plan, offerHttp2, this.options.maxConnections);
    this.#origins.set(key, connections);
    return connections;
  }

  async #plan(url: URL, server: Server, forbidden: readonly LocalKind[]): Promise<DialPlan> {
    const proxy = proxyFor(url, this.options.env);
    const proxyTls = proxy && (await this.#tls(proxy.url, this.options.settingsFor(proxy.url)));
    const tls = await this.#tls(url, this.#settings(url, server), server);
    return { url, forbidden, tls, proxy: proxy && { ...proxy, tls: proxyTls } };
  }

  /** As in Docker, a registry's CAs are also trusted for the token service and the storage that it names. */
  async #tls(url: URL, settings: HostSettings, server?: Server): Promise<TlsOptions | undefined> {
    if (url.protocol !== 'https:') return undefined;
    const { findCertificates } = this.options;
    const own = await findCertificates(url, settings);
    const inherits = server?.url.protocol === 'https:' && server.url.origin !== url.origin;
    const { ca = [] } = inherits ? await findCertificates(server.url, server.settings) : {};
    const secureContext = secureContextFor(url, { ...own, ca: [...(own.ca ?? []), ...ca] });
    return { secureContext, rejectUnauthorized: !settings.insecure };
  }

  #settings(url: URL, server: Server): HostSettings {
    return url.host === server.url.host ? server.settings : this.options.settingsFor(url);
  }
}

interface OpenConnections {
  plan: DialPlan;
  transport: Transport;
  first: Socket;
}

/** The connections to one origin: one for HTTP/2 or a pool for HTTP/1.1, as the first handshake decides. */
class OriginConnections {
  /** Takes no more requests, and closes once those in flight have ended. */
  retired = false;
  /** Whether the origin turned out to be this machine, whatever its name. */
  onLoopback = false;
  /** When its latest request began. */
  usedAt = 0;
  readonly #open: Promise<OpenConnections>;
  #transport: Transport | undefined;
  #dials = new Cancellation();
  #inFlight = 0;
  #responses = 0;
  #tlsAlert: Error | undefined;
  #idle: NodeJS.Timeout | undefined;

  constructor(plan: Promise<DialPlan>, offerHttp2: boolean, maxConnections: number) {
    this.#open = this.#connect(plan, offerHttp2 ? ['h2', 'http/1.1'] : ['http/1.1'], maxConnections);
    this.#open.then(
      ({ transport }) => (this.#transport = transport),
      () => (this.retired = true),
    );
  }

  /** How many requests the server takes at once over HTTP/2. */
  get streams(): number | undefined {
    return this.#transport?.streams?.();
  }

  async exchange<T>(
    request: TransportRequest,
    signal: Signal,
    read: (response: DispatchResponse) => Promise<T>,
  ): Promise<T> {
    const responsesBefore = this.#responses;
    this.#inFlight += 1;
    this.usedAt = performance.now();
    clearTimeout(this.#idle);
    try {
      const open = await raceAbort(this.#open, signal);
      const response = await open.transport.request(forProxy(request, open.plan), signal);
      const result = await read(response);
      this.#responses += 1;
      return result;
    } catch (error) {
      // If nothing has answered, a firewall may have dropped the connection, so the next request gets a new one.
      if (this.#responses === responsesBefore && (signal.aborted || this.#responses === 0)) this.retired = true;
      throw this.#tlsAlert ?? error;
    } finally {
      this.#inFlight -= 1;
      if (this.#inFlight === 0) void this.#onIdle();
    }
  }

  async close(): Promise<void> {
    this.retired = true;
    if (this.#inFlight === 0) await this.#onIdle();
  }

  async #connect(pending: Promise<DialPlan>, protocols: string[], maxConnections: number): Promise<OpenConnections> {
    const signal = this.#dials;
    const plan = await pending;
    const first = await this.#dial(plan, protocols, signal);
    this.onLoopback = !plan.proxy && isLoopback(first.remoteAddress ?? '');
    const { origin } = plan.url;
    if (plan.tls && first instanceof TLSSocket && first.alpnProtocol === 'h2') {
      return { plan, first, transport: http2Transport(origin, first, () => void this.close()) };
    }
    // Loaded on first use: undici is slow to load, and most registries speak HTTP/2.
    const { Http1Pool } = await import('./http1.js');
    const next = (): Promise<Socket | undefined> => {
      const dials = this.#dials;
      return this.#dial(plan, ['http/1.1'], dials).catch((error: unknown) => {
        if (!dials.aborted) throw error;
        return undefined;
      });
    };
    return { plan, first, transport: new Http1Pool(origin, first, next, maxConnections) };
  }

  async #dial(plan: DialPlan, protocols: string[], signal: Signal): Promise<Socket> {
    const socket = await dial(plan, protocols, signal);
    // TLS 1.3 refuses a client certificate after the handshake, and the transport reports only that the socket closed.
    return socket.on('error', (error) => {
      if (this.#responses === 0 && isTlsFailure(error)) this.#tlsAlert = error;
    });
  }

  /** Cancels pending dials. Then it closes the connections if they are retired, or else starts the idle timer. */
  async #onIdle(): Promise<void> {
    this.#dials.abort(null);
    this.#dials = new Cancellation();
    clearTimeout(this.#idle);
    if (!this.retired) {
      this.#idle = setTimeout(() => void this.close(), MAX_IDLE_MS).unref();
      return;
    }
    const open = await this.#open.catch(() => undefined);
    open?.transport.destroy();
    open?.first.destroy();
  }
}

/** Plain HTTP goes through an HTTP proxy as a request for the whole URL. */
function forProxy(request: TransportRequest, { proxy, tls }: DialPlan): TransportRequest {
  if (!proxy || proxy.socks || tls) return request;
  return { ...request, path: request.origin + request.path, headers: { ...request.headers, ...proxy.headers } };
}
