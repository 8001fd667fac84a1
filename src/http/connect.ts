import { Cancellation, onAbort, raceAbort } from '../util/abort.js';
import type { LocalKind } from '../util/address.js';
import type { Environment } from '../util/data.js';
import type { Certificates } from '../util/pem.js';
import { drain, readErrorBody } from './body.js';
import { type DialPlan, secureContextFor, type TlsOptions } from './dial.js';
import type { DispatchResponse, HttpDispatcher } from './dispatcher.js';
import { networkFailure, refusesHttp1 } from './failure.js';
import { checkAddress, checkScheme, forbiddenKinds } from './guard.js';
import { ReplayError } from './http2.js';
import { OriginConnections } from './origin-connections.js';
import { proxyFor } from './proxy.js';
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

/** After this many connections that took no request, a request goes over HTTP/1.1. */
const MAX_REFUSALS = 3;
const MAX_REPLAYS = 100;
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
    // A redirect to `via` carried no secret. Now that there is one for that host, its scheme is checked again.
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
        // A server that has only HTTP/2 must not be left with no way to reach it.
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

  /** As in Docker, a registry's authorities also vouch for the token service and the storage that it names. */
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
