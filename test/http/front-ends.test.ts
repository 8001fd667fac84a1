import { constants } from 'node:http2';
import { connect as connectTcp } from 'node:net';
import { createServer } from 'node:tls';
import { resolveImages } from 'image-placement';
import { describe, expect, onTestFinished, test } from 'vitest';
import { listenOnLoopback } from '../../src/testing/registry.js';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure } from '../support/outcomes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import { certificates } from '../support/tls.js';
import { overlappingTests } from '../registry/overlap.js';

const overlapping = overlappingTests();

async function expectAllResolved(registry: Registry, count: number, front: Parameters<typeof connect>[0] = registry) {
  const names = Array.from({ length: count }, (_, at) => `app:${at}`);
  const digests = names.map((name) => registry.push(name, ['linux/amd64']));
  const { client } = connect(front, { retries: 0 });
  const results = await resolveImages(
    names.map((name) => `${front.host}/${name}`),
    { sources: [client] },
  );
  expect([...results.values()].map((result: any) => result.digest ?? result.message)).toEqual(digests);
}

function frame(type: number, flags: number, stream: number, payload = Buffer.alloc(0)) {
  const header = Buffer.alloc(9);
  header.writeUIntBE(payload.length, 0, 3);
  header.set([type, flags], 3);
  header.writeUInt32BE(stream, 5);
  return Buffer.concat([header, payload]);
}

/** Over HTTP/2 it answers with a header that Node's own server refuses to send. Over HTTP/1.1 it is the registry. */
async function startLeakyFront({ port }: Registry, name: string, value: string, goesAway = false) {
  const [DATA, HEADERS, SETTINGS, GOAWAY, STATUS_200] = [0, 1, 4, 7, 0x88];
  const literal = (text: string) => [text.length, ...Buffer.from(text)];
  const block = Buffer.from([STATUS_200, 0, ...literal(name), ...literal(value)]);
  const pki = await certificates();
  const protocols: unknown[] = [];
  const server = createServer({ ...pki.server, ALPNProtocols: ['h2', 'http/1.1'] }, (socket) => {
    protocols.push(socket.on('error', () => {}).alpnProtocol);
    if (socket.alpnProtocol !== 'h2')
      return void socket.pipe(connectTcp(port, '127.0.0.1').on('error', () => {})).pipe(socket);
    socket.write(frame(SETTINGS, 0, 0));
    let [received, at] = [Buffer.alloc(0), 24];
    socket.on('data', (chunk) => {
      received = Buffer.concat([received, chunk]);
      for (; at + 9 <= received.length; at += 9 + received.readUIntBE(at, 3)) {
        const [type, flags, stream] = [received[at + 3], received[at + 4], received.readUInt32BE(at + 5)];
        if (type === SETTINGS && flags === 0) socket.write(frame(SETTINGS, 1, 0));
        if (type === HEADERS && goesAway) socket.write(frame(GOAWAY, 0, 0, Buffer.from([0, 0, 0, stream, 0, 0, 0, 0])));
        if (type === HEADERS)
          socket.write(Buffer.concat([frame(HEADERS, 4, stream, block), frame(DATA, 1, stream, Buffer.from('{}'))]));
      }
    });
  });
  const { host, close } = await listenOnLoopback(server);
  onTestFinished(close);
  return { host, hosts: { [host]: { ca: pki.ca } }, protocols };
}

describe('HTTP/2', () => {
  test.each([
    ['upgrade', 'h2,h2c'],
    ['connection', 'keep-alive'],
    ['keep-alive', 'timeout=5'],
  ])('a reply with the header %s moves that origin to HTTP/1.1', async (name, value) => {
    const registry = await startRegistry({ images: {} });
    const front = await startLeakyFront(registry, name, value);
    await expectAllResolved(registry, 200, front);
    expect(front.protocols.filter((protocol) => protocol === 'h2')).toHaveLength(1);
  });

  test('so does one stream that asks for it, and the other streams lose nothing', async () => {
    const registry = await startRegistry({ images: {}, http2: true });
    const refuse: faults.Fault = (_normal, _request, { stream }) =>
      void stream.on('error', () => {}).close(constants.NGHTTP2_HTTP_1_1_REQUIRED);
    registry.inject(refuse, { on: ({ reference }) => reference === '30', times: 1 });
    await expectAllResolved(registry, 200);
    expect(registry.requests.at(-1)?.httpVersion).toBe('1.1');
  });

  test('so does such a reply after a GOAWAY', async () => {
    const registry = await startRegistry({ images: {} });
    await expectAllResolved(registry, 1, await startLeakyFront(registry, 'upgrade', 'h2', true));
  });

  overlapping('a slow reply after a GOAWAY is waited for', async () => {
    const registry = await startRegistry({ images: {}, http2: true });
    registry.inject((normal, request, response) => {
      response.stream.session.goaway(0, response.stream.id);
      return faults.delay(1500)(normal, request, response);
    });
    await expectAllResolved(registry, 1);
    expect(registry.requests.map(({ httpVersion }) => httpVersion)).toEqual(['2.0', '2.0']);
  });

  overlapping('a server that is only slow stays on HTTP/2', async () => {
    const registry = await startRegistry({ images: {}, http2: true });
    let pings = 0;
    registry.inject((normal, request, response) => {
      response.stream.session.removeAllListeners('ping').on('ping', () => (pings += 1));
      return faults.delay(4000)(normal, request, response);
    });
    await expectAllResolved(registry, 3);
    expect(registry.requests.map(({ httpVersion }) => httpVersion)).toEqual(Array(6).fill('2.0'));
    // Some servers close a connection that sends many. Pinging all the while would send ten, and a busy machine adds a few.
    expect(pings).toBeLessThan(6);
  });

  test('a request that the server takes and then drops with the connection uses up a retry', async () => {
    const registry = await startRegistry({ http2: true });
    registry.inject((_normal, _request, { stream }) => {
      const { session, id } = stream.on('error', () => {});
      session.goaway(0, id);
      setTimeout(() => session.destroy(), 10);
    });
    expect((await failure(connect(registry, { retries: 1 }).resolve('sample/web:1'))).code).toBe('UNREACHABLE');
    expect(registry.requests).toHaveLength(2);
  });

  test('a server that starts to refuse every stream is asked over HTTP/1.1', async () => {
    const registry = await startRegistry({ http2: true });
    const { resolveUnchecked: resolve } = connect(registry, { retries: 0 });
    await resolve('sample/web:1');
    registry.inject((normal, { httpVersion }, { stream }) =>
      httpVersion === '1.1' ? normal : void stream.on('error', () => {}).close(constants.NGHTTP2_REFUSED_STREAM),
    );
    expect((await resolve('sample/mixed:1')).kind).toBe('index');
    expect(registry.requests.length).toBeLessThan(10);
  });

  test.each([1, 20])('a server with no HTTP/1.1 that sends GOAWAY every %i streams loses nothing', async (every) => {
    const registry = await startRegistry({ images: {}, http2: true, http2Only: true });
    registry.inject((normal, request, response) => {
      const { session, id } = response.stream;
      if (session && (session.served = (session.served ?? 0) + 1) === every) session.goaway(0, id);
      return faults.delay(5)(normal, request, response);
    });
    await expectAllResolved(registry, every === 1 ? 30 : 500);
  });

  test('`http2: false` uses HTTP/1.1, for one host or for all', async () => {
    const registry = await startRegistry({ http2: true });
    const { ca } = await certificates();
    for (const hosts of [{ [registry.host]: { ca, http2: false } }, { '*': { ca, http2: false } }, { '*': { ca } }]) {
      await connect(registry, { hosts }).resolveUnchecked('sample/web:1');
    }
    expect(registry.requests.map(({ httpVersion }) => httpVersion)).toEqual(['1.1', '1.1', '2.0']);
  });

  test('`http2: false` for a server that has nothing else is no TLS error', async () => {
    const registry = await startRegistry({ http2: true, http2Only: true });
    const hosts = { '*': { ca: (await certificates()).ca, http2: false } };
    expect(await failure(connect(registry, { hosts, retries: 0 }).resolve('sample/web:1'))).toMatchObject({
      code: 'UNREACHABLE',
      message: expect.stringContaining('only HTTP/2'),
    });
  });
});

describe.each([
  ['HTTP/1.1', {}],
  ['HTTP/2', { http2: true }],
])('over %s', (_, server) => {
  const auth = { username: 'ci', password: 'secret' };

  overlapping.each<[string, 'manifest' | 'blob' | 'token', faults.Fault]>([
    ["a tag's manifest that is cut", 'manifest', faults.cutShort],
    ['a config that is cut', 'blob', faults.cutShort],
    ['a token that is cut', 'token', faults.cutShort],
    ['an empty token reply', 'token', faults.status(200)],
  ])('%s is asked for again, and is an outage if it lasts', async (_name, on, fault) => {
    const registry = await startRegistry({ images: {}, auth, ...server });
    const digest = registry.push('app:1', 'linux/amd64');
    registry.inject(fault, {
      on: (request) => request.kind === on && request.headers.authorization !== undefined,
      times: 1,
    });
    expect((await connect(registry, withLogins(auth)).resolve('app:1')).digest).toBe(digest);
    registry.inject(fault, { on: (request) => request.kind === on && request.headers.authorization !== undefined });
    expect((await failure(connect(registry, withLogins(auth)).resolve('app:1'))).code).toBe('UNREACHABLE');
  });
});
