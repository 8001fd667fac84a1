import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { Cancellation, raceAbort, type Signal } from '../abort.js';
import { isLoopback } from './address.js';
import { dial, type DialPlan } from './dial.js';
import type { DispatchResponse } from './dispatcher.js';
import { isTlsFailure } from './failure.js';
import { multiplex, type OwnDispatcher, type OwnRequest, pool } from './undici.js';

/** The server turned a request away unread, as HTTP/2 servers do when they recycle a connection. */
export class StreamRefusedError extends Error {}

// undici keeps an HTTP/2 connection for ever, long after a firewall has forgotten it.
const MAX_IDLE_MS = 120_000;

interface Open {
  plan: DialPlan;
  dispatcher: OwnDispatcher;
  multiplexed: boolean;
  first: Socket;
}

/** The connections to one origin: one for HTTP/2 or a pool for HTTP/1.1, as the first handshake decides. */
export class OriginConnections {
  /** Takes no more requests, and closes once those in flight have ended. */
  retired = false;
  /** Whether the origin turned out to be this machine, whatever its name. */
  onLoopback = false;
  readonly #open: Promise<Open>;
  #dials = new Cancellation();
  #inFlight = 0;
  #responses = 0;
  #tlsAlert: Error | undefined;
  #idle: NodeJS.Timeout | undefined;

  constructor(plan: Promise<DialPlan>, offerHttp2: boolean, maxConnections: number) {
    this.#open = this.#connect(plan, offerHttp2 ? ['h2', 'http/1.1'] : ['http/1.1'], maxConnections);
    this.#open.catch(() => (this.retired = true));
  }

  async exchange<T>(request: OwnRequest, signal: Signal, read: (response: DispatchResponse) => Promise<T>): Promise<T> {
    const responsesBefore = this.#responses;
    let open: Open | undefined;
    this.#inFlight += 1;
    clearTimeout(this.#idle);
    try {
      open = await raceAbort(this.#open, signal);
      const response = await open.dispatcher.request(addressed(request, open.plan), signal);
      this.#responses += 1;
      return await read(response);
    } catch (error) {
      // Silence may mean a connection that a firewall has dropped, which must not serve the next request too.
      if (this.#responses === responsesBefore && (signal.aborted || this.#responses === 0)) this.retired = true;
      if (
        open?.multiplexed &&
        (error instanceof StreamRefusedError || /GOAWAY.* code 0|REFUSED_STREAM/.test(String(error)))
      )
        throw new StreamRefusedError('the server closed the connection');
      throw this.#tlsAlert ?? error;
    } finally {
      this.#inFlight -= 1;
      if (this.#inFlight === 0) void this.#settle();
    }
  }

  async close(): Promise<void> {
    this.retired = true;
    if (this.#inFlight === 0) await this.#settle();
  }

  async #connect(pending: Promise<DialPlan>, protocols: string[], maxConnections: number): Promise<Open> {
    const signal = this.#dials;
    const plan = await pending;
    const first = await this.#dial(plan, protocols, signal);
    this.onLoopback = !plan.proxy && isLoopback(first.remoteAddress ?? '');
    const multiplexed = plan.tls !== undefined && first instanceof TLSSocket && first.alpnProtocol === 'h2';
    const unused = [first];
    const next = async (): Promise<Socket> => {
      const socket = unused.pop();
      if (socket && !socket.destroyed) return socket;
      if (!multiplexed) return this.#dial(plan, ['http/1.1'], this.#dials);
      // The next connection may not be HTTP/2, so it gets a link of its own.
      this.retired = true;
      throw new StreamRefusedError();
    };
    if (multiplexed) first.once('close', () => void this.close());
    const { origin } = plan.url;
    const dispatcher = multiplexed ? multiplex(origin, next) : pool(origin, next, maxConnections);
    return { plan, multiplexed, first, dispatcher };
  }

  async #dial(plan: DialPlan, protocols: string[], signal: Signal): Promise<Socket> {
    const socket = await dial(plan, protocols, signal);
    // TLS 1.3 refuses a client certificate after the handshake, and undici reports only that the socket closed.
    return socket.on('error', (error) => {
      if (this.#responses === 0 && isTlsFailure(error)) this.#tlsAlert = error;
    });
  }

  /** With nothing in flight, no dial is needed any more. */
  async #settle(): Promise<void> {
    this.#dials.abort(null);
    this.#dials = new Cancellation();
    clearTimeout(this.#idle);
    if (!this.retired) {
      this.#idle = setTimeout(() => void this.close(), MAX_IDLE_MS).unref();
      return;
    }
    const open = await this.#open.catch(() => undefined);
    const destroyed = open?.dispatcher.destroy();
    open?.first.destroy();
    await destroyed;
  }
}

/** Plain HTTP goes through a proxy as a request for the whole URL. */
function addressed(request: OwnRequest, { proxy, tls }: DialPlan): OwnRequest {
  if (!proxy || tls) return request;
  return { ...request, path: request.origin + request.path, headers: { ...request.headers, ...proxy.headers } };
}
