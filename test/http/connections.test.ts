import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { constants } from 'node:http2';
import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { promisify } from 'node:util';
import { brotliCompressSync, deflateSync } from 'node:zlib';
import { RegistryClient } from 'image-placement';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { listenOnLoopback } from '../../src/testing/registry.js';
import { UNCHECKED } from '../support/client.js';
import { delay, drip, headers, silence, status } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';
import { reply, startSilentServer } from '../support/server.js';
import { overlappingTests } from '../registry/overlap.js';

const overlapping = overlappingTests();

async function setUp(count: number, server = {}, options = {}) {
  const registry = await startRegistry({ images: {}, ...server });
  const digests = Array.from({ length: count }, (_, n) => registry.push(`app:${n}`, ['linux/amd64']));
  const client = new RegistryClient({ hosts: registry.hosts, ...options });
  const one = async (n = 0, given = {}) => (await client.resolve(`${registry.host}/app:${n}`, given)).digest;
  return { registry, client, digests, one, all: (given = {}) => Promise.all(digests.map((_, n) => one(n, given))) };
}

describe('HTTP/2', () => {
  test('many requests are in flight at once on one connection', async () => {
    const { registry, digests, one, all } = await setUp(30, { http2: true });
    await one();
    let [arrived, release] = [0, () => {}];
    const everyone = new Promise<void>((resolve) => (release = resolve));
    registry.inject((normal) => {
      if ((arrived += 1) === 30) release();
      return everyone.then(() => normal);
    });
    expect(await all()).toEqual(digests);
    expect(registry.connections()).toBe(1);
  });

  test('a server that allows few streams gets no more', async () => {
    const { digests, all } = await setUp(
      60,
      { http2: true, tls: { settings: { maxConcurrentStreams: 2 } } },
      { retries: 0 },
    );
    expect(await all()).toEqual(digests);
  });

  test('a server that recycles its connections costs no retry', async () => {
    const { registry, digests, all } = await setUp(200, { http2: true }, { retries: 0 });
    registry.inject((normal, _request, response) => {
      const session = response.stream?.session;
      if (session && (session.served = (session.served ?? 0) + 1) === 40) session.close();
      return normal;
    });
    // The HTTP/2 server of Node.js 20 can crash if it closes a session while it answers HEADs.
    expect(await all(UNCHECKED)).toEqual(digests);
    expect(registry.connections()).toBeGreaterThan(1);
  });

  test('a connection that is lost with requests in flight is replaced', async () => {
    const { registry, digests, one, all } = await setUp(20, { http2: true });
    await one();
    registry.inject((_normal, _request, { stream }) => void stream.session.destroy(new Error('lost')), { times: 1 });
    expect(await all()).toEqual(digests);
  });

  overlapping.each(['NGHTTP2_CANCEL', 'NGHTTP2_INTERNAL_ERROR'])(
    'a config of no stated length that is cut off by %s is read again',
    async (code) => {
      const { registry, client } = await setUp(0, { http2: true });
      const digest = registry.push('app:1', 'linux/amd64');
      registry.inject(
        (normal, _request, response) =>
          void response.write(normal.body.subarray(0, 20), () => response.stream.close(constants[code])),
        { on: 'blob', times: 1 },
      );
      expect((await client.resolve(`${registry.host}/app:1`)).digest).toBe(digest);
    },
  );

  test('a manifest that is reset before its last newline is read again, although it parses', async () => {
    const { registry, one } = await setUp(1, { http2: true });
    let whole = '';
    registry.inject((normal, _request, response) => {
      const isFirst = whole === '';
      whole = `${Buffer.from(normal.body)}\n`;
      const headers = { 'content-type': normal.headers['content-type'] };
      if (!isFirst) return reply(200, whole, headers);
      response.writeHead(200, headers).write(normal.body, () => response.stream.close(constants.NGHTTP2_CANCEL));
    });
    expect(await one(0, UNCHECKED)).toBe(`sha256:${createHash('sha256').update(whole).digest('hex')}`);
  });

  overlapping('a connection that has gone silent is not used again', async () => {
    const { registry, digests, one } = await setUp(1, { http2: true }, { timeoutMs: 3000 });
    await one();
    let dead;
    registry.inject((normal, _request, { stream }) =>
      (dead ??= stream.session) === stream.session ? undefined : normal,
    );
    expect(await one()).toBe(digests[0]);
    expect(registry.connections()).toBe(2);
  });
});

describe('HTTP/1.1', () => {
  test('the challenge, the token and the manifest share one connection', async () => {
    const login = { username: 'ci', password: 'secret' };
    const { registry, digests, one } = await setUp(1, { tls: true, auth: login }, { credentials: () => [login] });
    expect(await one(0, UNCHECKED)).toBe(digests[0]);
    expect([registry.requests.length, registry.connections()]).toEqual([3, 1]);
  });

  test.each([true, false])('a server that closes each connection (announced: %s) costs no retry', async (says) => {
    const { registry, digests, all } = await setUp(20, { tls: true }, { concurrency: 4, retries: 0 });
    registry.inject((normal, _request, response) => {
      const { socket } = response;
      response.once('finish', () => socket.end());
      return says ? headers({ connection: 'close' })(normal) : normal;
    });
    expect(await all(UNCHECKED)).toEqual(digests);
  });

  test('requests do not wait for new connections that the server leaves hanging', async () => {
    const { registry, digests } = await setUp(20, { tls: true });
    let accepted = 0;
    const front = await listenOnLoopback(
      createServer((socket) => {
        socket.on('error', () => {});
        if ((accepted += 1) === 1) pipeline(socket, connect(registry.port, '127.0.0.1'), socket, () => {});
      }),
    );
    onTestFinished(front.close);
    const client = new RegistryClient({ hosts: { '*': registry.hosts[registry.host] }, retries: 0, timeoutMs: 5000 });
    const answers = await Promise.all(digests.map((_, n) => client.resolve(`${front.host}/app:${n}`)));
    expect(answers.map(({ digest }) => digest)).toEqual(digests);
    expect(accepted).toBeGreaterThan(1);
  });
});

describe.each([
  ['HTTP/1.1', { tls: true }],
  ['HTTP/2', { http2: true }],
])('%s', (_name, server) => {
  test('close() lets a look-up finish, and a later call reconnects', async () => {
    const { registry, client, digests, one } = await setUp(1, server);
    registry.inject((...parts) => client.close().then(() => delay(20)(...parts)), { times: 1 });
    expect(await one(0, UNCHECKED)).toBe(digests[0]);
    expect(await one(0, UNCHECKED)).toBe(digests[0]);
    expect(registry.connections()).toBe(2);
  });

  test('close() closes the sockets', async () => {
    const { registry, client, one } = await setUp(1, server);
    const closed = vi.fn();
    registry.inject(
      (normal, _request, response) => ((response.stream?.session ?? response.socket).once('close', closed), normal),
    );
    await one();
    await client.close();
    await vi.waitFor(() => expect(closed).toHaveBeenCalled(), 3000);
  });

  overlapping('an error whose body never ends is still that error', async () => {
    const { registry, one } = await setUp(1, server);
    registry.inject((normal, ...rest) => drip({ ...normal, status: 404 }, ...rest));
    await expect(one()).rejects.toMatchObject({ code: 'NOT_FOUND' });
  });

  overlapping('one request that hangs does not take the others with it', async () => {
    const { registry, client, digests, one } = await setUp(2, server, { retries: 0 });
    const controller = new AbortController();
    registry.inject(silence, { on: ({ path }) => path.endsWith('/0') });
    registry.inject((...parts) => (controller.abort('enough'), delay(50)(...parts)));
    const hung = client.resolve(`${registry.host}/app:0`, controller).catch((reason) => reason);
    expect(await one(1)).toBe(digests[1]);
    expect(await hung).toBe('enough');
  });
});

test.each([
  ['deflate', deflateSync],
  ['br', brotliCompressSync],
  ['identity', (bytes) => bytes],
])('a body with the encoding %s is read', async (encoding, compress) => {
  const { registry, digests, one } = await setUp(1);
  registry.inject((normal) => ({ ...headers({ 'content-encoding': encoding })(normal), body: compress(normal.body) }));
  expect(await one()).toBe(digests[0]);
});

test('damaged compressed data and a redirect to nowhere are outages', async () => {
  const { registry, one } = await setUp(1, {}, { retries: 0 });
  for (const fault of [headers({ 'content-encoding': 'gzip' }), status(302)]) {
    registry.inject(fault, { times: 1 });
    await expect(one()).rejects.toMatchObject({ code: 'UNREACHABLE' });
  }
});

overlapping('a handshake that nobody waits for is ended', async () => {
  const closed = vi.fn();
  const { host, close } = await listenOnLoopback(
    createServer((socket) =>
      socket
        .on('error', () => {})
        .on('close', closed)
        .resume(),
    ),
  );
  onTestFinished(close);
  await expect(new RegistryClient({ timeoutMs: 500 }).resolve(`${host}/app`)).rejects.toMatchObject({
    code: 'TIMEOUT',
  });
  await vi.waitFor(() => expect(closed).toHaveBeenCalled(), 3000);
});

test('a process that never calls close() ends by itself, and has no global dispatcher', async () => {
  const servers = [await setUp(1), await setUp(1, { tls: true }), await setUp(1, { http2: true })];
  const hosts = Object.assign({}, ...servers.map(({ registry }) => registry.hosts));
  const script = `
    import { RegistryClient } from ${JSON.stringify(new URL('../../dist/index.js', import.meta.url))};
    const client = new RegistryClient({ timeoutMs: 600000, hosts: ${JSON.stringify(hosts)} });
    for (const host of ${JSON.stringify(servers.map(({ registry }) => registry.host))}) await client.resolve(host + '/app:0');
    await client.resolve('${(await startSilentServer()).host}/app', { signal: AbortSignal.timeout(100) }).catch(({ name }) => console.log(name));
    console.log(Object.getOwnPropertySymbols(globalThis).some((symbol) => symbol.description.includes('undici')));`;
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', script], {
    timeout: 20_000,
  });
  expect(stdout).toBe('TimeoutError\nfalse\n');
});

test("a caller's undici Agent carries the requests, and close() leaves it open", async () => {
  const { Agent } = await import('undici');
  const dispatcher = new Agent();
  onTestFinished(() => dispatcher.close());
  const spy = vi.spyOn(dispatcher, 'request');
  const { registry, client, digests, one } = await setUp(1, {}, { dispatcher, userAgent: 'deployer/2' });
  expect(await one()).toBe(digests[0]);
  await client.close();
  expect(await one()).toBe(digests[0]);
  expect(spy.mock.calls.map(([{ origin }]) => String(origin).split(':')[0])).toEqual(['https', 'http', 'http', 'http']);
  expect(registry.requests[0].headers['user-agent']).toBe('deployer/2');
});
