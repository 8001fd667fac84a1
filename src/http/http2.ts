import type { ClientHttp2Stream, Settings } from 'node:http2';
import type { Socket } from 'node:net';
import { systemCode } from '../errors.js';
import { onAbort } from '../util/abort.js';
import { watchForStall } from './http2-stall.js';
import { Chunks, type Transport } from './transport.js';

// HTTP/2 goes through Node.js directly. At a GOAWAY undici drops the streams that the server is still answering, and it
// cannot cancel one stream of a connection.

// The error codes of https://www.rfc-editor.org/rfc/rfc9113#section-7
const PROTOCOL_ERROR = 1;
const REFUSED_STREAM = 7;
const CANCEL = 8;
const ENHANCE_YOUR_CALM = 11;
const HTTP_1_1_REQUIRED = 13;

// With the default window of 64 KiB, a layer would arrive at only 2 MB a second from 30 ms away.
const SETTINGS = { enablePush: false, initialWindowSize: 512 * 1024 };
const SESSION_WINDOW_BYTES = 4 * 1024 * 1024;

/** The server did not answer a request on this connection, and it is safe to send again on another. */
export class ReplayError extends Error {
  /**
   * `recycled`: the server took other requests and then closed the connection, as many do after a set number.
   * `refused`: it took none, or turned this one away. `broken`: its HTTP/2 is faulty, or it asked for HTTP/1.1.
   */
  constructor(readonly why: 'recycled' | 'refused' | 'broken') {
    super(why === 'broken' ? 'the server broke the rules of HTTP/2' : 'the server closed the connection');
  }
}

/** Many requests at once over one connection. `onClosing` is called when it can take no more. */
export function http2Transport(origin: string, socket: Socket, onClosing: () => void): Transport {
  const { connect } = process.getBuiltinModule('node:http2');
  const session = connect(origin, { createConnection: () => socket, settings: SETTINGS });
  session.once('connect', () => session.destroyed || session.setLocalWindowSize(SESSION_WINDOW_BYTES));
  let ending: ReplayError['why'] | undefined;
  /** The id of the last stream that the server accepted, once it has sent a GOAWAY. */
  let lastAccepted = Infinity;
  let streams: number | undefined;
  session.on('remoteSettings', ({ maxConcurrentStreams }: Settings) => (streams = maxConcurrentStreams));
  session.unref();
  session.on('close', onClosing).on('goaway', (code: number, lastStreamId: number) => {
    lastAccepted = lastStreamId;
    if (code === 0) ending ??= lastStreamId > 0 ? 'recycled' : 'refused';
    else if ([PROTOCOL_ERROR, ENHANCE_YOUR_CALM, HTTP_1_1_REQUIRED].includes(code)) ending = 'broken';
    onClosing();
  });
  session.on('error', (error) => {
    if (isProtocolError(error)) ending = 'broken';
  });
  const watch = watchForStall(session, socket, () => {
    ending = 'broken';
    session.destroy();
  });

  function whyUnanswered(
    { id = Infinity, rstCode }: ClientHttp2Stream,
    error: unknown,
  ): ReplayError['why'] | undefined {
    // nginx passes on `Upgrade`, `Connection` and `Keep-Alive` from its backend, and HTTP/2 forbids them.
    if (rstCode === PROTOCOL_ERROR || rstCode === HTTP_1_1_REQUIRED || isProtocolError(error)) return 'broken';
    // A request that the server took and then dropped is an ordinary failure, which uses up a retry.
    if (ending === 'broken' || id > lastAccepted) return ending;
    return rstCode === REFUSED_STREAM ? 'refused' : undefined;
  }

  const request: Transport['request'] = ({ method, path, headers, body: form }, signal) =>
    new Promise((resolve, reject) => {
      if (session.closed || session.destroyed) {
        onClosing();
        throw new ReplayError(ending ?? 'refused');
      }
      const stream = session.request({ ':method': method, ':path': path, ...headers }, { endStream: !form });
      if (form) stream.end(form);
      watch(stream);
      const flow = { pause: () => stream.pause(), resume: () => stream.resume(), abort: () => cancel(stream) };
      const body = new Chunks(() => flow);
      const stop = onAbort(signal, () => {
        reject(signal.reason as Error);
        cancel(stream);
      });
      let answered = false;
      let failure: Error | undefined;
      stream.on('response', (received) => {
        answered = true;
        resolve({ statusCode: received[':status'] ?? 0, headers: received, body });
      });
      stream.on('data', (chunk: Buffer) => body.push(chunk));
      // A stream that was reset ends too, so only its code shows that the body is whole.
      stream.on('end', () => stream.rstCode || body.end());
      stream.on('error', (error: Error) => (failure = error));
      stream.on('close', () => {
        stop();
        // Node.js holds a stream until the next full collection, and these listeners would keep the whole look-up with it.
        for (const event of ['response', 'data', 'end', 'error', 'close']) stream.removeAllListeners(event);
        stream.on('error', ignore);
        if (answered && !stream.rstCode && stream.readableEnded) return;
        const why = answered && ending !== 'broken' ? undefined : whyUnanswered(stream, failure);
        const error = why ? new ReplayError(why) : (failure ?? new Error('the stream was closed early'));
        reject(error);
        body.end(error);
      });
    });

  return { request, streams: () => streams, destroy: () => session.destroy() };
}

function ignore(): void {
  // An error after the close has nobody left to tell.
}

function cancel(stream: ClientHttp2Stream): void {
  stream.close(CANCEL);
  // A stream is freed only once all that it has received is read.
  stream.removeAllListeners('data').resume();
}

function isProtocolError(error: unknown): boolean {
  return systemCode(error) === 'ERR_HTTP2_ERROR';
}
