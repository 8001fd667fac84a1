import dns, { type LookupAddress } from 'node:dns';
import { connect, isIP, type Socket } from 'node:net';
import { Cancellation, onAbort, raceAbort, type Signal, sleep } from '../util/abort.js';
import { bareHost, type LocalKind, portOf } from '../util/address.js';
import { guardedLookup } from './guard.js';

const KEEP_ALIVE_MS = 30_000;
const NEXT_ADDRESS_AFTER_MS = 250;

/**
 * Connects to the first of a host's addresses that answers: https://www.rfc-editor.org/rfc/rfc8305#section-5.
 * Node's own version gives up on each address after 250 ms, which loses a distant host: nodejs/node#54359.
 */
export async function openTcp(url: URL, forbidden: readonly LocalKind[], signal: Signal): Promise<Socket> {
  const host = bareHost(url.hostname);
  if (isIP(host)) return connectTo(host, portOf(url), signal);
  const addresses = alternateFamilies(await raceAbort(findAddresses(host, forbidden), signal));
  const race = new Cancellation();
  const stop = onAbort(signal, () => race.abort());
  const attempts: Promise<Socket>[] = [];
  let winner: Socket | undefined;
  try {
    for (const address of addresses) {
      const attempt = connectTo(address, portOf(url), race).then((socket) => {
        if (winner) socket.destroy();
        else winner = socket;
        race.abort();
        return winner;
      });
      attempts.push(attempt);
      await Promise.race([attempt, sleep(NEXT_ADDRESS_AFTER_MS, race)]).catch(() => undefined);
      if (race.aborted) break;
    }
    return await Promise.any(attempts);
  } finally {
    race.abort();
    stop();
  }
}

function findAddresses(host: string, forbidden: readonly LocalKind[]): Promise<LookupAddress[]> {
  return new Promise((resolve, reject) => {
    const hints = process.platform === 'win32' ? 0 : dns.ADDRCONFIG;
    guardedLookup(forbidden, dns.lookup)(host, { all: true, hints }, (error, found) =>
      error ? reject(error) : resolve(found as LookupAddress[]),
    );
  });
}

/** IPv6 and IPv4 take turns, so that a broken family delays the other only once. */
function alternateFamilies(found: readonly LookupAddress[]): string[] {
  const turns = found.map(({ address, family }, at) => ({
    address,
    turn: found.slice(0, at).filter((other) => other.family === family).length,
  }));
  return turns.sort((a, b) => a.turn - b.turn).map(({ address }) => address);
}

function connectTo(host: string, port: number, signal: Signal): Promise<Socket> {
  const socket = connect({ host, port, noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS });
  return established(socket, signal, (done) => socket.once('connect', done));
}

/** Waits for one step of setting up a socket. The socket is destroyed if the step fails or is aborted. */
export function established(
  socket: Socket,
  signal: Signal,
  start: (done: () => void, fail: (error: Error) => void) => void,
): Promise<Socket> {
  // The timer of whoever waits keeps the process alive; a socket never does.
  socket.unref();
  return new Promise((resolve, reject) => {
    const fail = (error: Error): void => {
      socket.destroy();
      reject(error);
    };
    const stop = onAbort(signal, () => fail(new Error('the connection is no longer needed')));
    socket.on('error', reject).once('close', () => {
      stop();
      reject(new Error('the connection was closed'));
    });
    start(() => {
      stop();
      resolve(socket);
    }, fail);
  });
}
