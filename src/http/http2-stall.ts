// In some builds of Node.js 24, a forbidden header ends an HTTP/2 session with no event, and its streams hang:
// https://github.com/nodejs/node/pull/62867. To notice that, we send a probe (a ping, or empty settings) while streams
// are open and nothing is being written. A live session writes it to the socket, however slow the server is.
import type { ClientHttp2Session, ClientHttp2Stream } from 'node:http2';
import type { Socket } from 'node:net';

const STALL_CHECK_MS = 200;
// The sizes of the server's answers to the two probes.
const PING_ACK_BYTES = 17;
const SETTINGS_ACK_BYTES = 9;

/** Calls `onStall` if the session stops writing. Pass each new stream to the function that this returns. */
export function watchForStall(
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
