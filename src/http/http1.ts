import type { Socket } from 'node:net';
import type { buildConnector, Dispatcher } from 'undici';
import Pool from 'undici/lib/dispatcher/pool.js';
import { onAbort, type Signal } from '../util/abort.js';
import { Chunks } from './body.js';
import type { DispatchResponse, Transport, TransportRequest } from './dispatcher.js';

// The only file that loads undici. It imports an inner module, since the entry point is slow and sets a global
// dispatcher.

// The caller's deadline is the only timeout.
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };
const KEEP_ALIVE_MS = 30_000;

/** One HTTP/1.1 connection for each request in flight, kept open for the next. */
export function http1Transport(origin: string, connect: () => Promise<Socket>, connections: number): Transport {
  // A connection is free a moment after its response. Without a bound, the next request would open another.
  const options = { ...NO_TIMEOUTS, keepAliveTimeout: KEEP_ALIVE_MS, connections };
  const pool = new Pool(origin, { ...options, connect: connector(connect) });
  return { request: (request, signal) => send(pool, request, signal), destroy: () => pool.destroy() };
}

function connector(connect: () => Promise<Socket>): buildConnector.connector {
  return (_options, callback) => {
    connect().then(
      (socket) => callback(null, socket),
      (error: unknown) => callback(error as Error, null),
    );
  };
}

function send(dispatcher: Dispatcher, request: TransportRequest, signal: Signal): Promise<DispatchResponse> {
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
