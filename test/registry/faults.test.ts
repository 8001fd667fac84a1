import { describe, expect, test } from 'vitest';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { OCI_INDEX, OCI_MANIFEST, startRegistry } from '../support/registry.js';
import { deadHost, startServer, startSilentServer } from '../support/server.js';
import { overlappingTests } from './overlap.js';

const overlapping = overlappingTests();

const auth = { username: 'ci', password: 'secret' };
const BOTH = ['linux/amd64', 'linux/arm64'];
const PAGE = `<html><head><title>Bad Gateway</title></head><body>${'<p>Sorry</p>'.repeat(460)}</body></html>`;
const OTHER_DIGEST = `sha256:${'0'.repeat(64)}`;
const STEPS = ['token', 'manifest', 'blob'] as const;

describe.each([
  { version: '1.1', http2: false },
  { version: '2.0', http2: true },
])('over HTTP/$version', ({ version, http2 }) => {
  async function setUp(options: object = {}) {
    const registry = await startRegistry({ images: {}, auth, http2 });
    const digests = { single: registry.push('single:1', 'linux/arm64'), index: registry.push('index:1', BOTH) };
    const connection = connect(registry, { ...withLogins(auth), ...options });
    return {
      registry,
      digests,
      ...connection,
      /** Spares the challenge, so that the fault meets the request that would have succeeded. */
      inject: (fault: faults.Fault, kind: string, times = Infinity) =>
        registry.inject(fault, { times, on: (request) => request.kind === kind && !!request.headers.authorization }),
      async expectRight(name: 'single' | 'index' = 'single') {
        const image = await connection.resolve(`${name}:1`);
        expect([image.digest, platformsOf(image)]).toEqual([digests[name], name === 'index' ? BOTH : ['linux/arm64']]);
      },
    };
  }

  test('a healthy registry is asked in that version', async () => {
    const { registry, expectRight } = await setUp();
    await expectRight();
    expect(new Set(registry.requests.map(({ httpVersion }) => httpVersion))).toEqual(new Set([version]));
  });

  overlapping('429 with Retry-After is waited out', async () => {
    const { registry, inject, expectRight } = await setUp();
    inject(faults.status(429, '', { 'retry-after': '1' }), 'manifest', 1);
    await expectRight();
    const refused = registry.requests.findIndex(({ status }) => status === 429);
    expect(registry.requests[refused + 1].at - registry.requests[refused].at).toBeGreaterThan(990);
  });

  describe.each(STEPS)('at the %s', (step) => {
    overlapping.each([
      ['503', faults.status(503)],
      ['a reset', faults.reset],
      ['a reset in mid-body', faults.resetMidBody],
    ])('%s once is retried', async (_name, fault) => {
      const { registry, inject, expectRight, eventsOf } = await setUp();
      inject(fault, step, 1);
      await expectRight();
      expect(registry.count(step)).toBe(step === 'manifest' ? 3 : 2);
      // An HTTP/1.1 server may close a used connection at any time, so that costs no retry.
      expect(eventsOf('retry')).toHaveLength(fault === faults.reset && !http2 ? 0 : 1);
    });

    overlapping.each([
      ['an endless drip', faults.drip],
      ['silence', faults.silence],
    ])('%s times out, and the client recovers', async (_name, fault) => {
      const { registry, inject, resolve, expectRight } = await setUp({ timeoutMs: 400 });
      const repair = inject(fault, step);
      expect(await failure(resolve('single:1'))).toMatchObject({ code: 'TIMEOUT', image: `${registry.host}/single:1` });
      repair();
      await expect.poll(() => expectRight().then(() => true), { timeout: 10_000 }).toBe(true);
    });

    test('50 MB is refused long before it has arrived', async () => {
      const { inject, resolve } = await setUp();
      const flood = faults.flood(50e6);
      inject(flood, step);
      expect((await failure(resolve('single:1'))).code).toBe('TOO_LARGE');
      expect(flood.sent()).toBeLessThan(40e6);
    });

    overlapping('an HTML 502 is an outage with a short message', async () => {
      const { inject, resolve } = await setUp({ retries: 1 });
      inject(faults.status(502, PAGE, { 'content-type': 'text/html' }), step);
      const { code, message } = await failure(resolve('single:1'));
      expect([code, message]).toEqual(['UNREACHABLE', expect.stringContaining('502')]);
      expect(message).not.toContain('<p>');
      expect(message.length).toBeLessThan(500);
    });
  });

  test('an HTML 200 is no manifest, and is not remembered', async () => {
    const { inject, resolve, expectRight } = await setUp();
    inject(faults.status(200, PAGE, { 'content-type': 'text/html' }), 'manifest', 1);
    const { code, message } = await failure(resolve('single:1'));
    expect([code, message]).toEqual(['INVALID_MANIFEST', expect.stringContaining('web page')]);
    await expectRight();
  });

  test.each([
    ['a wrong digest header', { 'docker-content-digest': OTHER_DIGEST }],
    ['a malformed digest header', { 'docker-content-digest': '../../x' }],
    ['no digest header', { 'docker-content-digest': undefined, etag: undefined }],
    ['text/plain', { 'content-type': 'text/plain' }],
    ['application/json', { 'content-type': 'application/json' }],
    ['no content type', { 'content-type': undefined }],
  ])('%s changes nothing, cold or warm', async (_name, changes) => {
    const { inject, expectRight } = await setUp();
    inject(faults.headers(changes), 'manifest');
    for (const name of ['single', 'index', 'single', 'index'] as const) await expectRight(name);
  });

  test.each([
    ['single', OCI_MANIFEST],
    ['index', OCI_INDEX],
  ] as const)('a charset on the type of the %s changes nothing', async (name, type) => {
    const { registry, client, inject, expectRight } = await setUp();
    inject(faults.headers({ 'content-type': `${type}; charset=utf-8` }), 'manifest');
    await expectRight(name);
    expect((await client.getManifest(`${registry.host}/${name}:1`)).mediaType).toBe(type);
  });

  test('a manifest that differs from the requested digest is refused, and not remembered', async () => {
    const { inject, resolve, digests } = await setUp();
    const alter = faults.body((text) => text.replace('arm64', 's390x'));
    inject(alter, 'manifest', 1);
    expect((await failure(resolve(`index:1@${digests.index}`))).code).toBe('DIGEST_MISMATCH');
    expect(platformsOf(await resolve(`index@${digests.index}`))).toEqual(BOTH);
  });

  test('a config that differs from its digest is refused, and not remembered', async () => {
    const { inject, resolve, expectRight } = await setUp();
    const alter = faults.body((text) => text.replace('arm64', 's390x'));
    inject(alter, 'blob', 1);
    expect((await failure(resolve('single:1'))).code).toBe('DIGEST_MISMATCH');
    await expectRight();
  });

  test('a token that expires while the client lives is replaced', async () => {
    const { registry, expectRight } = await setUp();
    await expectRight();
    registry.setAuth(auth);
    await expectRight();
    expect(registry.count('token')).toBe(2);
  });

  test.each([301, 302, 303, 307, 308])(
    'renovatebot/renovate#3877: a %i to another port is followed without Authorization',
    async (code) => {
      const storage = await startRegistry({ images: { 'single:1': 'linux/arm64' }, http2 });
      const registry = await startRegistry({ images: { 'single:1': 'linux/arm64' }, auth, http2 });
      storage.inject(faults.status(400), { on: ({ headers }) => headers.authorization !== undefined });
      const toStorage = faults.redirect(code, ({ path }) => storage.url + path);
      registry.inject(toStorage, { on: 'blob' });
      const { resolve } = connect(registry, { ...withLogins(auth), hosts: { ...registry.hosts, ...storage.hosts } });
      expect(platformsOf(await resolve('single:1'))).toEqual(['linux/arm64']);
      expect(storage.requests.map(({ status }) => status)).toEqual([200]);
    },
  );

  test('a relative redirect keeps Authorization and Accept', async () => {
    const { registry, inject, expectRight } = await setUp();
    const again = faults.redirect(308, () => '1?again');
    inject(again, 'manifest', 1);
    await expectRight('index');
    const [before, after] = registry.requests.filter(({ method }) => method === 'GET').slice(-2);
    expect([after.url.search, after.headers.accept]).toEqual(['?again', before.headers.accept]);
  });

  test("an abort during a drip rejects with the signal's reason and hangs up", async () => {
    const { inject, resolve } = await setUp();
    const controller = new AbortController();
    let closed = false;
    inject((normal, request, response) => {
      faults.drip(normal, request, response);
      response.once('close', () => (closed = true));
      setTimeout(() => controller.abort('enough'), 50);
    }, 'manifest');
    await expect(resolve('single:1', controller.signal)).rejects.toBe('enough');
    await expect.poll(() => closed, { timeout: 10_000 }).toBe(true);
  });
});

overlapping('a stalled TLS handshake times out, and yields to an abort', async () => {
  const server = await startSilentServer();
  const started = performance.now();
  expect((await failure(connect(server, { timeoutMs: 300 }).resolve('app:1'))).code).toBe('TIMEOUT');
  await expect(connect(server).resolve('app:1', AbortSignal.timeout(100))).rejects.toMatchObject({
    name: 'TimeoutError',
  });
  // undici by itself holds on for 10 seconds each time.
  expect(performance.now() - started).toBeLessThan(8000);
});

overlapping('a registry that is not running is unreachable, with the cause', async () => {
  const host = await deadHost();
  const error = await failure(connect({ host }).resolve('app:1'));
  expect(error).toMatchObject({ code: 'UNREACHABLE', image: `${host}/app:1` });
  expect(error.message).toContain('ECONNREFUSED');
  expect(error.cause).toBeInstanceOf(Error);
});

test('a server that does not speak HTTP is unreachable', async () => {
  const server = await startServer((_request, response) => void response.socket.end('SSH-2.0-OpenSSH_9.2\r\n'));
  expect((await failure(connect(server, { retries: 0 }).resolve('app:1'))).code).toBe('UNREACHABLE');
});

overlapping.each([
  [500, 'UNREACHABLE', 3],
  [504, 'UNREACHABLE', 3],
  [408, 'UNREACHABLE', 3],
  [429, 'RATE_LIMITED', 3],
  [404, 'NOT_FOUND', 1],
  [403, 'DENIED', 1],
  // The second request looks for a challenge at /v2/.
  [401, 'DENIED', 2],
])('a lasting %i is %s after %i request(s)', async (status, code, requests) => {
  const registry = await startRegistry();
  registry.inject(faults.status(status));
  expect((await failure(connect(registry, { retries: 2 }).resolve('sample/web:1'))).code).toBe(code);
  expect(registry.requests).toHaveLength(requests);
});

overlapping('timeoutMs covers all the requests of an image together', async () => {
  const registry = await startRegistry({ auth });
  registry.inject(faults.delay(300));
  const { resolve } = connect(registry, { ...withLogins(auth), timeoutMs: 800 });
  expect((await failure(resolve('sample/tool:1'))).code).toBe('TIMEOUT');
});
