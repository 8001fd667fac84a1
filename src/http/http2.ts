import type { ClientHttp2Session, ClientHttp2Stream, Settings } from 'node:http2';
import type { Socket } from 'node:net';
import { systemCode } from '../errors.js';
import { onAbort } from '../util/abort.js';
import { Chunks } from './body.js';
import type { Transport } from './dispatcher.js';
import { ReplayError } from './failure.js';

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

const STALL_CHECK_MS = 200;
// The sizes of the server's answers to the two probes.
const PING_ACK_BYTES = 17;
const SETTINGS_ACK_BYTES = 9;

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
      // A stream that was reset also emits 'end', so the body is complete only if there is no reset code.
      stream.on('end', () => stream.rstCode || body.end());
      stream.on('error', (error: Error) => (failure = error));
      stream.on('close', () => {
        stop();
        // Node.js keeps a stream until the next full garbage collection, and these listeners would keep the look-up too.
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
  // The stream is closed, so there is no caller to report the error to.
}

function cancel(stream: ClientHttp2Stream): void {
  stream.close(CANCEL);
  // A stream is freed only once all that it has received is read.
  stream.removeAllListeners('data').resume();
}

function isProtocolError(error: unknown): boolean {
  return systemCode(error) === 'ERR_HTTP2_ERROR';
}

/**
 * Calls `onStall` if the session has died silently. Pass each new stream to the function that this returns.
 *
 * In some builds of Node.js 24, a forbidden header ends an HTTP/2 session with no event, and its streams hang:
 * https://github.com/nodejs/node/pull/62867. To notice that, we send a probe (a ping, or empty settings) while streams
 * are open and nothing is being written. A live session writes it to the socket, however slow the server is.
 */
function watchForStall(
  session: ClientHttp2Session,
  socket: Socket,
  onStall: () => void,
): (stream: ClientHttp2Stream) => void {
  let [openStreams, written, readAtLastAnswer, hasProbed] = [0, 0, 0, false];
  let timer: NodeJS.Timeout | undefined;
  function check(): void {
    if (openStreams === 0 || session.destroyed) {
      clearInterval(timer);
      timer = undefined;
    } else if (socket.bytesWritten !== written) [written, hasProbed] = [socket.bytesWritten, false];
    else if (hasProbed) onStall();
    else if (socket.bytesRead !== readAtLastAnswer) {
      // Only bytes from the server can end the session. So no probe is sent if nothing has arrived since the last answer.
      const before = socket.bytesRead;
      hasProbed = true;
      // After a GOAWAY Node.js sends no ping, but it still sends settings.
      if (session.closed) session.settings({}, (error) => error ?? (readAtLastAnswer = before + SETTINGS_ACK_BYTES));
      else hasProbed = session.ping((error) => error ?? (readAtLastAnswer = before + PING_ACK_BYTES));
    }
  }
  return (stream) => {
    openStreams += 1;
    stream.on('close', () => (openStreams -= 1));
    timer ??= setInterval(check, STALL_CHECK_MS).unref();
  };
}
