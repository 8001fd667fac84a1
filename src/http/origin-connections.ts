import type { Socket } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import { TLSSocket } from 'node:tls';
import { Cancellation, raceAbort, type Signal } from '../util/abort.js';
import { isLoopback } from '../util/address.js';
import { dial, type DialPlan } from './dial.js';
import type { DispatchResponse } from './dispatcher.js';
import { isTlsFailure } from './failure.js';
import { http2Transport } from './http2.js';
import type { Transport, TransportRequest } from './transport.js';

// A firewall may forget an idle connection without telling either end.
const MAX_IDLE_MS = 120_000;

interface OpenConnections {
  plan: DialPlan;
  transport: Transport;
  first: Socket;
}

/** The connections to one origin: one for HTTP/2 or a pool for HTTP/1.1, as the first handshake decides. */
export class OriginConnections {
  /** Takes no more requests, and closes once those in flight have ended. */
  retired = false;
  /** Whether the origin turned out to be this machine, whatever its name. */
  onLoopback = false;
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
    clearTimeout(this.#idle);
    try {
      const open = await raceAbort(this.#open, signal);
      const response = await open.transport.request(addressed(request, open.plan), signal);
      const result = await read(response);
      this.#responses += 1;
      return result;
    } catch (error) {
      // If nothing has answered, a firewall may have dropped the connection, so the next request gets a new one.
      if (this.#responses === responsesBefore && (signal.aborted || this.#responses === 0)) this.retired = true;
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

  async #connect(pending: Promise<DialPlan>, protocols: string[], maxConnections: number): Promise<OpenConnections> {
    const signal = this.#dials;
    const plan = await pending;
    const first = await this.#dial(plan, protocols, signal);
    this.onLoopback = !plan.proxy && isLoopback(first.remoteAddress ?? '');
    const { origin } = plan.url;
    if (plan.tls && first instanceof TLSSocket && first.alpnProtocol === 'h2') {
      return { plan, first, transport: http2Transport(origin, first, () => void this.close()) };
    }
    // Loaded on first use: most registries speak HTTP/2, and undici is a fifth of this package's import time.
    const { http1Transport } = await import('./http1.js');
    const unused = [first];
    let turn = Promise.resolve();
    const next = async (): Promise<Socket> => {
      const socket = unused.pop();
      if (socket && !socket.destroyed) return socket;
      const dials = this.#dials;
      // A handshake keeps the CPU busy. With one for each turn of the event loop, the open connections work meanwhile.
      await (turn = turn.then(() => setImmediate()));
      return this.#dial(plan, ['http/1.1'], dials);
    };
    return { plan, first, transport: http1Transport(origin, next, maxConnections) };
  }

  async #dial(plan: DialPlan, protocols: string[], signal: Signal): Promise<Socket> {
    const socket = await dial(plan, protocols, signal);
    // TLS 1.3 refuses a client certificate after the handshake, and the transport reports only that the socket closed.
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
    const destroyed = open?.transport.destroy();
    open?.first.destroy();
    await destroyed;
  }
}

/** Plain HTTP goes through an HTTP proxy as a request for the whole URL. */
function addressed(request: TransportRequest, { proxy, tls }: DialPlan): TransportRequest {
  if (!proxy || proxy.socks || tls) return request;
  return { ...request, path: request.origin + request.path, headers: { ...request.headers, ...proxy.headers } };
}
