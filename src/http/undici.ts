// The only file that loads undici. Its entry point would install a global dispatcher and triple the import time.
import type { Socket } from 'node:net';
import type { buildConnector, Dispatcher } from 'undici';
import request from 'undici/lib/api/api-request.js';
import Client from 'undici/lib/dispatcher/client.js';
import Pool from 'undici/lib/dispatcher/pool.js';
import type { HttpDispatcher } from './dispatcher.js';

export interface OwnDispatcher extends HttpDispatcher {
  destroy(): Promise<void>;
}

// The caller's deadline is the only timeout.
const NO_TIMEOUTS = { headersTimeout: 0, bodyTimeout: 0 };
const KEEP_ALIVE_MS = 30_000;
const MAX_STREAMS = 1024;

/** Many requests at once over one HTTP/2 connection. */
export function multiplex(origin: string, connect: () => Promise<Socket>): OwnDispatcher {
  const options = { ...NO_TIMEOUTS, allowH2: true, pipelining: MAX_STREAMS, pingInterval: 0 };
  return wrap(new Client(origin, { ...options, connect: connector(connect) }));
}

/** One HTTP/1.1 connection for each request in flight, kept open for the next. */
export function pool(origin: string, connect: () => Promise<Socket>): OwnDispatcher {
  return wrap(new Pool(origin, { ...NO_TIMEOUTS, keepAliveTimeout: KEEP_ALIVE_MS, connect: connector(connect) }));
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
  return {
    // By default undici closes the connection after a HEAD, and holds a POST until all other streams have ended.
    request: (options) => request.call(dispatcher, { ...options, reset: false, idempotent: true }),
    destroy: () => dispatcher.destroy(),
  };
}
