// The only file that loads undici. Its entry point would install a global dispatcher and triple the import time.
import type { Socket } from 'node:net';
import type { buildConnector, Dispatcher } from 'undici';
import Client from 'undici/lib/dispatcher/client.js';
import Pool from 'undici/lib/dispatcher/pool.js';
import { onAbort, type Signal } from '../abort.js';
import type { DispatchRequest, DispatchResponse } from './dispatcher.js';

export type OwnRequest = Omit<DispatchRequest, 'signal'>;

export interface OwnDispatcher {
  request(request: OwnRequest, signal: Signal): Promise<DispatchResponse>;
  destroy(): Promise<void>;
}

// The caller's deadline is the only timeout.
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };
const KEEP_ALIVE_MS = 30_000;
const MAX_STREAMS = 1024;
const MAX_UNREAD_CHUNKS = 16;

/** Many requests at once over one HTTP/2 connection. */
export function multiplex(origin: string, connect: () => Promise<Socket>): OwnDispatcher {
  const options = { ...NO_TIMEOUTS, allowH2: true, pipelining: MAX_STREAMS, pingInterval: 0 };
  return wrap(new Client(origin, { ...options, connect: connector(connect) }));
}

/** One HTTP/1.1 connection for each request in flight, kept open for the next. */
export function pool(origin: string, connect: () => Promise<Socket>, connections: number): OwnDispatcher {
  // A connection is free a moment after its response. Without a bound, the next request would open another.
  const options = { ...NO_TIMEOUTS, keepAliveTimeout: KEEP_ALIVE_MS, connections };
  return wrap(new Pool(origin, { ...options, connect: connector(connect) }));
}

function connector(connect: () => Promise<Socket>): buildConnector.connector {
  return (_options, callback) => {
    connect().then(
      (socket) => callback(null, socket),
      (error: unknown) => callback(error as Error, null),
    );
  };
}

function wrap(dispatcher: Dispatcher): OwnDispatcher {
  return { request: (request, signal) => send(dispatcher, request, signal), destroy: () => dispatcher.destroy() };
}

function send(dispatcher: Dispatcher, request: OwnRequest, signal: Signal): Promise<DispatchResponse> {
  return new Promise((resolve, reject) => {
    let controller: Dispatcher.DispatchController | undefined;
    const body = new Chunks(() => controller);
    const abort = (): void => controller?.abort(new Error('the response is no longer needed'));
    const stop = onAbort(signal, () => {
      reject(signal.reason as Error);
      abort();
    });
    // By default undici closes the connection after a HEAD, and holds a POST until all other streams have ended.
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
        body.end();
      },
      onResponseError(_controller, error) {
        stop();
        reject(error);
        body.end(error);
      },
    });
  });
}

/** A response body that costs far less than a Node.js stream. It pauses the connection while its reader is behind. */
class Chunks implements AsyncIterableIterator<Uint8Array> {
  readonly #unread: Uint8Array[] = [];
  #ended = false;
  #error: Error | undefined;
  #wake: (() => void) | undefined;

  constructor(private readonly controller: () => Dispatcher.DispatchController | undefined) {}

  push(chunk: Uint8Array): void {
    if (this.#unread.push(chunk) >= MAX_UNREAD_CHUNKS) this.controller()?.pause();
    this.#wake?.();
  }

  end(error?: Error): void {
    if (!this.#ended) this.#error = error;
    this.#ended = true;
    this.#wake?.();
  }

  async next(): Promise<IteratorResult<Uint8Array>> {
    if (this.#unread.length === 0) this.controller()?.resume();
    if (this.#unread.length === 0 && !this.#ended) await new Promise<void>((resolve) => (this.#wake = resolve));
    if (this.#error) throw this.#error;
    const value = this.#unread.shift();
    return value ? { value } : { done: true, value };
  }

  /** Called when the reader stops early. */
  return(): Promise<IteratorResult<Uint8Array>> {
    if (!this.#ended) this.controller()?.abort(new Error('the rest of the body is not needed'));
    return Promise.resolve({ done: true, value: undefined });
  }

  [Symbol.asyncIterator](): this {
    return this;
  }
}
