import type { Socket } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import type { buildConnector, Dispatcher } from 'undici';
import Client from 'undici/lib/dispatcher/client.js';
import { onAbort, type Signal } from '../util/abort.js';
import { Chunks } from './body.js';
import type { DispatchResponse, Transport, TransportRequest } from './dispatcher.js';

// The only file that loads undici. It imports an inner module, since the entry point is slow and sets a global
// dispatcher.

// The caller's deadline is the only timeout.
const CLIENT_OPTIONS = { headersTimeout: 0, bodyTimeout: 0, keepAliveTimeout: 30_000 };
/** Some servers send a 408 on a connection that stays silent, which would be taken for the next request's reply. */
const MAX_UNUSED_MS = 2000;

/**
 * HTTP/1.1 connections that are kept open. A request takes whichever is free first. undici's own pool would make it wait
 * for the handshake that it caused, which takes two round trips.
 */
export class Http1Pool implements Transport {
  readonly #all: Client[] = [];
  /** The one that was used last comes last. It is the least likely to have been closed. */
  readonly #free: Client[] = [];
  readonly #waiting = new Set<(client: Client) => void>();
  #dialling = 0;
  #turn = Promise.resolve();
  /** undici knows nothing of a socket until it has carried a request. */
  readonly #unused = new Set<Socket>();

  constructor(
    private readonly origin: string,
    first: Socket,
    private readonly dial: () => Promise<Socket>,
    private readonly maxConnections: number,
  ) {
    this.#add(first);
  }

  async request(request: TransportRequest, signal: Signal): Promise<DispatchResponse> {
    const client = this.#free.pop() ?? (await this.#nextFree(signal));
    return send(client, request, signal, () => this.#release(client));
  }

  async destroy(): Promise<void> {
    for (const socket of this.#unused) socket.destroy();
    await Promise.all(this.#all.map((client) => client.destroy()));
  }

  #nextFree(signal: Signal): Promise<Client> {
    signal.throwIfAborted();
    return new Promise((resolve, reject) => {
      const take = (client: Client): void => {
        stop();
        resolve(client);
      };
      const fail = (error: Error): void => {
        if (this.#waiting.delete(take)) reject(error);
        stop();
      };
      const stop = onAbort(signal, () => fail(signal.reason as Error));
      this.#waiting.add(take);
      // A TLS handshake is CPU-heavy. With one for each turn of the event loop, the open connections keep working.
      this.#turn = this.#turn.then(async () => {
        if (!this.#waiting.has(take)) return;
        await setImmediate();
        if (this.#waiting.has(take)) this.#grow().catch((error: unknown) => fail(error as Error));
      });
    });
  }

  async #grow(): Promise<void> {
    if (this.#dialling >= this.#waiting.size || this.#all.length + this.#dialling >= this.maxConnections) return;
    this.#dialling += 1;
    try {
      this.#add(await this.dial());
    } finally {
      this.#dialling -= 1;
    }
  }

  #add(socket: Socket): void {
    this.#unused.add(socket);
    setTimeout(() => this.#unused.delete(socket) && socket.destroy(), MAX_UNUSED_MS).unref();
    const connect = async (): Promise<Socket> =>
      this.#unused.delete(socket) && !socket.destroyed ? socket : this.dial();
    const client = new Client(this.origin, { ...CLIENT_OPTIONS, connect: connector(connect) });
    this.#all.push(client);
    this.#release(client);
  }

  #release(client: Client): void {
    const [take] = this.#waiting;
    if (take && this.#waiting.delete(take)) take(client);
    else this.#free.push(client);
  }
}

function connector(connect: () => Promise<Socket>): buildConnector.connector {
  return (_options, callback) => {
    connect().then(
      (socket) => callback(null, socket),
      (error: unknown) => callback(error as Error, null),
    );
  };
}

function send(
  dispatcher: Dispatcher,
  request: TransportRequest,
  signal: Signal,
  onEnd: () => void,
): Promise<DispatchResponse> {
  return new Promise((resolve, reject) => {
    let controller: Dispatcher.DispatchController | undefined;
    const body = new Chunks(() => controller);
    const abort = (): void => controller?.abort(new Error('the response is no longer needed'));
    const stop = onAbort(signal, () => {
      reject(signal.reason as Error);
      abort();
    });
    // By default undici closes the connection after a HEAD.
    const options = { ...request, reset: false, idempotent: true };
    dispatcher.dispatch(options, {
      onRequestStart(started) {
        controller = started;
        if (signal.aborted) abort();
      },
      onResponseStart(_controller, statusCode, headers) {
        if (statusCode >= 200) resolve({ statusCode, headers, body });
      },
      onResponseData: (_controller, chunk) => body.push(chunk),
      onResponseEnd() {
        stop();
        onEnd();
        body.end();
      },
      onResponseError(_controller, error) {
        stop();
        onEnd();
        reject(error);
        body.end(error);
      },
    });
  });
}
