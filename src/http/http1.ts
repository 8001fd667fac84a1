import type { Socket } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import type { buildConnector, Dispatcher } from 'undici';
import Client from 'undici/lib/dispatcher/client.js';
import { systemCode } from '../errors.js';
import { onAbort, type Signal } from '../util/abort.js';
import { Chunks } from './body.js';
import type { DispatchResponse, Transport, TransportRequest } from './dispatcher.js';
import { ReplayError } from './failure.js';

// The only file that loads undici. It imports an inner module, since the entry point is slow and sets a global
// dispatcher.

// The caller's deadline is the only timeout.
const CLIENT_OPTIONS = { headersTimeout: 0, bodyTimeout: 0, keepAliveTimeout: 30_000 };
/** Some servers send a 408 on a connection that stays silent, which would be taken for the next request's reply. */
const MAX_UNUSED_MS = 2000;
const CLOSED = ['UND_ERR_SOCKET', 'ECONNRESET', 'EPIPE'];

interface Connection {
  client: Client;
  socket: Socket;
  /** undici knows nothing of a socket until it has carried a request. */
  isUnused: boolean;
  hasAnswered: boolean;
}

interface Waiter {
  take: (connection: Connection) => void;
  fail: (error: Error) => void;
}

/**
 * HTTP/1.1 connections that are kept open. A request takes whichever is free first. undici's own pool would make it wait
 * for the handshake that it caused, which takes two round trips.
 */
export class Http1Pool implements Transport {
  readonly #all = new Set<Connection>();
  /** The one that was used last comes last. It is the least likely to have been closed. */
  readonly #free: Connection[] = [];
  readonly #waiting = new Set<Waiter>();
  #dialling = 0;
  #isGrowing = false;

  /** `dial` gives `undefined` if it was cancelled. */
  constructor(
    private readonly origin: string,
    first: Socket,
    private readonly dial: () => Promise<Socket | undefined>,
    private readonly maxConnections: number,
  ) {
    this.#add(first);
  }

  async request(request: TransportRequest, signal: Signal): Promise<DispatchResponse> {
    signal.throwIfAborted();
    while (this.#free.at(-1)?.socket.destroyed) this.#drop(this.#free.pop() as Connection);
    const connection = this.#free.pop() ?? (await this.#nextFree(signal));
    try {
      // After some errors, undici's client stays busy for good.
      const onEnd = (error?: Error): void => (error ? this.#drop(connection) : this.#release(connection));
      const response = await send(connection.client, request, signal, onEnd);
      connection.hasAnswered = true;
      return response;
    } catch (error) {
      // A server may close a connection after any reply, without saying so. tinyproxy always does.
      throw connection.hasAnswered && CLOSED.includes(systemCode(error) ?? '') ? new ReplayError('recycled') : error;
    }
  }

  destroy(): void {
    for (const connection of this.#all) this.#drop(connection);
  }

  #nextFree(signal: Signal): Promise<Connection> {
    return new Promise((resolve, reject) => {
      const leave = (): void => {
        this.#waiting.delete(waiter);
        stop();
      };
      const waiter: Waiter = {
        take(connection) {
          leave();
          resolve(connection);
        },
        fail(error) {
          leave();
          reject(error);
        },
      };
      const stop = onAbort(signal, () => waiter.fail(signal.reason as Error));
      this.#waiting.add(waiter);
      void this.#grow();
    });
  }

  #needsMore(): boolean {
    return this.#dialling < Math.min(this.#waiting.size, this.maxConnections - this.#all.size);
  }

  /** A TLS handshake is CPU-heavy. With one for each turn of the event loop, the open connections keep working. */
  async #grow(): Promise<void> {
    if (this.#isGrowing || !this.#needsMore()) return;
    this.#isGrowing = true;
    await setImmediate();
    while (this.#needsMore()) {
      void this.#open();
      await setImmediate();
    }
    this.#isGrowing = false;
  }

  async #open(): Promise<void> {
    this.#dialling += 1;
    try {
      const socket = await this.dial();
      if (socket) this.#add(socket);
    } catch (error) {
      const [oldest] = this.#waiting;
      oldest?.fail(error as Error);
    }
    this.#dialling -= 1;
    void this.#grow();
  }

  #add(socket: Socket): void {
    // undici connects again if the server closes the socket before a request is written.
    const connect = async (): Promise<Socket> => {
      const next = connection.isUnused && !socket.destroyed ? socket : await this.dial();
      if (!next) throw new Error('the connection is no longer needed');
      Object.assign(connection, { socket: next, isUnused: false, hasAnswered: false });
      return next;
    };
    const client = new Client(this.origin, { ...CLIENT_OPTIONS, connect: connector(connect) });
    const connection: Connection = { client, socket, isUnused: true, hasAnswered: false };
    setTimeout(() => connection.isUnused && socket.destroy(), MAX_UNUSED_MS).unref();
    this.#all.add(connection);
    this.#release(connection);
  }

  #release(connection: Connection): void {
    const [oldest] = this.#waiting;
    if (oldest) oldest.take(connection);
    else this.#free.push(connection);
  }

  #drop(connection: Connection): void {
    if (!this.#all.delete(connection)) return;
    if (connection.isUnused) connection.socket.destroy();
    void connection.client.destroy();
    void this.#grow();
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
  client: Client,
  request: TransportRequest,
  signal: Signal,
  onEnd: (error?: Error) => void,
): Promise<DispatchResponse> {
  return new Promise((resolve, reject) => {
    let controller: Dispatcher.DispatchController | undefined;
    const body = new Chunks(() => controller);
    const stop = onAbort(signal, () => {
      const unwanted = new Error('the response is no longer needed');
      reject(signal.reason as Error);
      if (controller) controller.abort(unwanted);
      else onEnd(unwanted);
    });
    // By default undici closes the connection after a HEAD.
    const options = { ...request, reset: false, idempotent: true };
    client.dispatch(options, {
      onRequestStart(started) {
        controller = started;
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
        onEnd(error);
        reject(error);
        body.end(error);
      },
    });
  });
}
