import { Cancellation, onAbort, raceAbort, type Signal } from '../abort.js';
import { PlacementError } from '../errors.js';
import { isLoopback, type LocalKind, portOf } from './address.js';
import { header, readBody, readErrorBody } from './body.js';
import type { Route, Tls } from './dial.js';
import type { DispatchRequest, DispatchResponse, HttpDispatcher } from './dispatcher.js';
import { networkFailure } from './failure.js';
import { checkAddress, checkScheme } from './guard.js';
import { Link, TurnedAway } from './link.js';
import { type Environment, proxyFor } from './proxy.js';
import { type HostSettings, materialFor, secureContextFor } from './trust.js';

export interface HttpRequest {
  url: URL;
  method: DispatchRequest['method'];
  accept: string;
  /** Sent to the origin of `url` only. */
  authorization?: string | undefined;
  /** Holds a secret, so it too is sent to the origin of `url` only. */
  form?: URLSearchParams | undefined;
  maxBytes: number;
  /** The server that the user named. Every other host is checked before it is contacted. */
  home: URL;
  /** The server that named `url`, if that was not `home` but the target of one of its redirects. */
  via?: URL | undefined;
  /** Kept out of messages. */
  secrets: Iterable<string>;
  signal: Signal;
}

export interface HttpResponse {
  status: number;
  headers: DispatchResponse['headers'];
  body: Buffer;
  /** Where the redirects ended. Its path and query may be a signature. */
  url: URL;
}

export interface Exchange {
  method: string;
  url: string;
  status?: number;
  durationMs: number;
}

export interface HttpOptions {
  hosts: ReadonlyMap<string, HostSettings>;
  dispatcher: HttpDispatcher | undefined;
  userAgent: string;
  /** To one origin, over HTTP/1.1. */
  maxConnections: number;
  onExchange: ((exchange: Exchange) => void) | undefined;
}

const MAX_REDIRECTS = 10;
const MAX_REPLAYS = 3;
const REDIRECTS = [301, 302, 303, 307, 308];
const NO_BODY = Buffer.alloc(0);

export function isSuccess({ status }: { status: number }): boolean {
  return status >= 200 && status < 300;
}

/** Sends requests and follows their redirects. Rejects with a `PlacementError` or the signal's reason. */
export class HttpClient {
  readonly #options: HttpOptions;
  readonly #env: Environment = { ...process.env };
  readonly #links = new Map<string, Link>();
  /** Origins whose names led to this machine. */
  readonly #localOrigins = new Set<string>();

  constructor(options: HttpOptions) {
    this.#options = options;
  }

  async send(request: HttpRequest): Promise<HttpResponse> {
    let hop = request;
    let from = request.via ?? request.home;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects += 1) {
      const secret = (hop.authorization ?? hop.form) !== undefined;
      if (hop.url.origin !== from.origin)
        checkScheme(from, hop.url, { plainHttp: this.#settings(hop.url).plainHttp === true, secret });
      const response = await this.#exchange(hop, redirects > 0 || request.via !== undefined);
      if (!REDIRECTS.includes(response.status)) return response;
      from = hop.url;
      hop = redirected(request, hop, response);
    }
    throw new PlacementError(
      'TOO_LARGE',
      `${request.url.host} redirected more than ${MAX_REDIRECTS} times. Check it and any proxy for a loop.`,
    );
  }

  /** Requests in flight finish first. A later request opens new connections. */
  async close(): Promise<void> {
    const links = [...this.#links.values()];
    this.#links.clear();
    await Promise.all(links.map((link) => link.close()));
  }

  async #exchange(request: HttpRequest, isRedirect: boolean): Promise<HttpResponse> {
    const { url, method, signal } = request;
    signal.throwIfAborted();
    const forbidden = this.#forbidden(request);
    checkAddress(url.hostname, forbidden);
    const cancellation = new Cancellation();
    const stop = onAbort(signal, () => cancellation.abort());
    const started = performance.now();
    let status: number | undefined;
    const read = async (response: DispatchResponse): Promise<HttpResponse> => {
      status = response.statusCode;
      const body = await raceAbort(readResponse(request, response), cancellation);
      if (!body) cancellation.abort();
      return { status, headers: response.headers, body: body ?? NO_BODY, url };
    };
    try {
      return await this.#dispatch(request, forbidden, cancellation, read);
    } catch (error) {
      cancellation.abort();
      signal.throwIfAborted();
      throw networkFailure(error, url, request.secrets);
    } finally {
      stop();
      this.#options.onExchange?.({
        method,
        url: isRedirect ? url.origin : url.origin + url.pathname,
        ...(status !== undefined && { status }),
        durationMs: performance.now() - started,
      });
    }
  }

  async #dispatch(
    { url, home, method, accept, authorization, form }: HttpRequest,
    forbidden: readonly LocalKind[],
    signal: Cancellation,
    read: (response: DispatchResponse) => Promise<HttpResponse>,
  ): Promise<HttpResponse> {
    const { dispatcher, userAgent } = this.#options;
    const headers: Record<string, string> = { accept, 'user-agent': userAgent };
    if (authorization) headers.authorization = authorization;
    if (form) headers['content-type'] = 'application/x-www-form-urlencoded';
    const path = url.pathname + url.search;
    const request = { origin: url.origin, path, method, headers, ...(form && { body: form.toString() }) };
    if (dispatcher) {
      const response = dispatcher.request({ ...request, signal: signal.toAbortSignal() });
      return read(await raceAbort(Promise.resolve(response), signal));
    }
    for (let replays = 0; ; replays += 1) {
      try {
        // undici drops every open stream at a GOAWAY, so under a server that sends many only HTTP/1.1 gets through.
        const link = this.#link(url, home, forbidden, replays < MAX_REPLAYS);
        const response = await link.exchange(request, signal, read);
        if (link.onLoopback) this.#localOrigins.add(url.origin);
        else this.#localOrigins.delete(url.origin);
        return response;
      } catch (error) {
        if (!(error instanceof TurnedAway) || replays === MAX_REPLAYS) throw error;
      }
    }
  }

  #forbidden({ url, home }: HttpRequest): readonly LocalKind[] {
    if (url.hostname === home.hostname) return [];
    const homeIsLocal = this.#localOrigins.has(home.origin) || isLoopback(home.hostname);
    return homeIsLocal ? ['link-local'] : ['link-local', 'loopback'];
  }

  #link(url: URL, home: URL, forbidden: readonly LocalKind[], offerHttp2: boolean): Link {
    // A connection that was opened under looser checks, or other authorities, must not serve this request.
    const key = [url.origin, home.origin, ...forbidden, ...(offerHttp2 ? [] : ['http/1.1'])].join(' ');
    const known = this.#links.get(key);
    if (known && !known.retired) return known;
    for (const [other, { retired }] of this.#links) if (retired) this.#links.delete(other);
    const link = new Link(this.#route(url, home, forbidden), offerHttp2, this.#options.maxConnections);
    this.#links.set(key, link);
    return link;
  }

  async #route(target: URL, home: URL, forbidden: readonly LocalKind[]): Promise<Route> {
    const url = new URL(target.origin);
    const proxy = proxyFor(url, this.#env);
    return {
      url,
      forbidden,
      tls: await this.#tls(url, home),
      proxy: proxy && { ...proxy, tls: await this.#tls(proxy.url) },
    };
  }

  /** As in Docker, a registry's authorities also vouch for the token service and the storage that it names. */
  async #tls(url: URL, home = url): Promise<Tls | undefined> {
    if (url.protocol !== 'https:') return undefined;
    const settings = this.#settings(url);
    const own = await materialFor(url, settings, this.#env);
    const inherits = home.origin !== url.origin && home.protocol === 'https:';
    const { ca = [] } = inherits ? await materialFor(home, this.#settings(home), this.#env) : {};
    const secureContext = await secureContextFor(url, { ...own, ca: [...(own.ca ?? []), ...ca] }, this.#env);
    return { secureContext, rejectUnauthorized: !settings.insecure };
  }

  #settings(url: URL): HostSettings {
    const { hosts } = this.#options;
    return hosts.get(url.host) ?? hosts.get(`${url.hostname}:${portOf(url)}`) ?? {};
  }
}

/** Gives `undefined` for a body that was left unread. */
function readResponse(
  { method, maxBytes, url, signal }: HttpRequest,
  response: DispatchResponse,
): Promise<Buffer | undefined> {
  // The length and encoding in the answer to a HEAD describe a body that is not sent.
  const framed = method === 'HEAD' ? { ...response, headers: {} } : response;
  return isSuccess({ status: response.statusCode })
    ? readBody(framed, maxBytes, url.host)
    : readErrorBody(framed, signal);
}

function redirected(first: HttpRequest, hop: HttpRequest, response: HttpResponse): HttpRequest {
  const location = header(response, 'location');
  const url = location && URL.canParse(location, hop.url.href) ? new URL(location, hop.url) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new PlacementError('UNREACHABLE', `${hop.url.host} redirected to no valid address. Check it and any proxy.`);
  }
  const sameOrigin = url.origin === first.url.origin;
  const keepsForm = sameOrigin && response.status >= 307;
  return {
    ...hop,
    url,
    authorization: sameOrigin ? first.authorization : undefined,
    ...(hop.form && !keepsForm && { method: 'GET', form: undefined }),
  };
}
