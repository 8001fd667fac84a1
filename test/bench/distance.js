import { once } from 'node:events';
import { connect, createServer } from 'node:net';

export const ROUND_TRIP_MS = 100;

/**
 * Puts a server on loopback far away: each byte takes half a round trip, and a new connection a whole one.
 * `elapsedMs` gives the time from the first connection to the latest reply.
 */
export async function atDistance(host, roundTripMs = ROUND_TRIP_MS) {
  let [firstAt, latestAt] = [];
  const proxy = createServer({ noDelay: true }, (client) => {
    firstAt ??= performance.now();
    const server = connect({ host: '127.0.0.1', port: Number(host.split(':')[1]), noDelay: true });
    // Timers of one length fire in order, so the bytes keep theirs.
    const later = (work) => setTimeout(work, roundTripMs / 2);
    for (const socket of [client, server]) socket.on('error', () => {});
    setTimeout(() => client.on('data', (bytes) => later(() => server.write(bytes))), roundTripMs);
    server.on('data', (bytes) =>
      later(() => client.writable && client.write(bytes, () => (latestAt = performance.now()))),
    );
    client.on('close', () => server.destroy());
    server.on('end', () => later(() => client.end()));
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  return { host: `127.0.0.1:${proxy.address().port}`, elapsedMs: () => latestAt - firstAt };
}
