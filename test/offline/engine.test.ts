import { EventEmitter, once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import { basename, join } from 'node:path';
import Docker from 'dockerode';
import { engineSource, type EngineSourceOptions } from 'image-placement';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { jsonReply, startServer } from '../support/server.js';
import { certificates, createAuthority } from '../support/tls.js';
import { failure, INDEX, platforms, scratch, sha256, writeFolder } from './archives.js';

const ARM = { Id: sha256('config'), Os: 'linux', Architecture: 'arm', Variant: 'v6', RepoDigests: null };
const [ONE, TWO] = [sha256('1'), sha256('2')];

afterEach(() => void vi.unstubAllEnvs());

async function startEngine(listener: RequestListener) {
  const isWindows = process.platform === 'win32';
  const socket = isWindows ? `//./pipe/${basename(scratch())}` : join(scratch(), 'engine.sock');
  const server = createServer(listener).listen(socket);
  await once(server, 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return `${isWindows ? 'npipe' : 'unix'}://${socket}`;
}

async function answering(body: unknown, status = 200) {
  const paths: unknown[] = [];
  const host = await startEngine((request, response) => {
    paths.push(request.url);
    response.writeHead(status).end(typeof body === 'string' ? body : JSON.stringify(body));
  });
  return { host, paths, source: engineSource({ host }) };
}

test('gives the one platform that the engine at DOCKER_HOST holds, with a warning', async () => {
  const { host } = await answering(ARM);
  vi.stubEnv('DOCKER_HOST', host);
  const platform = { os: 'linux', architecture: 'arm', variant: 'v6' };
  const image = 'docker.io/library/app:latest';
  expect(await engineSource().resolve('app')).toStrictEqual({
    reference: image,
    kind: 'manifest',
    platforms: [platform],
    manifests: [{ platform }],
    freshness: 'recorded',
    source: 'Docker Engine',
    warnings: [{ code: 'LOCAL_IMAGE', image, message: expect.stringMatching(/only the platform.*nodes may lack/) }],
  });
});

test('asks by full name, by digest and by id', async () => {
  const { source, paths } = await answering({ Os: 'windows', Architecture: 'amd64', OsVersion: '10.0.20348.1' });
  expect(platforms(await source.resolve('cafe'))).toEqual(['windows(10.0.20348.1)/amd64']);
  expect((await source.resolve(`example.test:5000/app:1@${ONE}`)).digest).toBe(ONE);
  expect((await source.resolve(ONE.slice(7))).reference).toBe(ONE);
  expect(paths).toEqual([
    '/images/docker.io/library/cafe:latest/json',
    `/images/example.test:5000/app@${ONE}/json`,
    `/images/${ONE}/json`,
  ]);
});

test.each([
  [[`other@${TWO}`, `app@${ONE}`, 7], ONE],
  [[`example.test/app@${ONE}`], undefined],
  [[`app@${ONE}`, `app@${TWO}`], undefined],
])('takes a digest only from the one entry of its repository: %j', async (RepoDigests, digest) => {
  const { source } = await answering({ ...ARM, RepoDigests });
  expect((await source.resolve('app:1')).digest).toBe(digest);
});

test.each([
  ['a missing image', 404, { message: 'No such image' }, 'NOT_FOUND', 'does not hold'],
  ['a refusal', 403, { message: 'denied by plugin' }, 'DENIED', 'denied by plugin'],
  ['a fault', 500, 'disk\nfull', 'UNREACHABLE', 'disk full'],
  ['a web page', 200, '<html>', 'INVALID_MANIFEST', 'names no platform'],
  ['an empty platform', 200, { Os: '', Architecture: '' }, 'INVALID_MANIFEST', 'names no platform'],
  ['a flood', 200, ' '.repeat(5 << 20), 'TOO_LARGE', '4 MiB'],
])('reports %s', async (_what, status, body, code, cause) => {
  const error = await failure((await answering(body, status)).source.resolve('app'));
  expect([error.code, error.message]).toEqual([code, expect.stringContaining(cause)]);
});

test('a stopped engine and a broken answer are outages', async () => {
  const stopped = engineSource({ host: `unix://${join(scratch(), 'none.sock')}` });
  expect((await failure(stopped.resolve('app'))).code).toBe('UNREACHABLE');
  const host = await startEngine((_request, response) => response.write('{', () => response.destroy()));
  expect((await failure(engineSource({ host }).resolve('app'))).code).toBe('UNREACHABLE');
});

test('an answer that never ends meets the deadline, or the abort', async () => {
  const host = await startEngine((_request, response) => response.write('{'));
  const source = engineSource({ host, timeoutMs: 100 });
  const errors = await Promise.all(Array.from({ length: 40 }, () => failure(source.resolve('app'))));
  expect(new Set(errors.map(({ code }) => code))).toEqual(new Set(['TIMEOUT']));
  const signal = AbortSignal.timeout(20);
  expect(
    await engineSource({ host })
      .resolve('app', { signal })
      .catch((error) => error),
  ).toBe(signal.reason);
});

test('speaks plain TCP', async () => {
  const { host } = await startServer(() => jsonReply(200, ARM));
  expect(platforms(await engineSource({ host: `tcp://${host}` }).resolve('app'))).toEqual(['linux/arm/v6']);
});

test('with DOCKER_TLS_VERIFY it shows its certificate and checks that of the engine', async () => {
  const { ca, client } = await certificates();
  const { host } = await startServer(() => jsonReply(200, ARM), { tls: { ca, requestCert: true } });
  const resolveTrusting = (authority: string) => {
    const files = Object.entries({ 'ca.pem': authority, 'cert.pem': client.cert, 'key.pem': client.key });
    vi.stubEnv('DOCKER_CERT_PATH', writeFolder(new Map(files.map(([name, pem]) => [name, Buffer.from(pem)]))));
    vi.stubEnv('DOCKER_TLS_VERIFY', '1');
    return engineSource({ host: `tcp://${host}` }).resolve('app');
  };
  expect(platforms(await resolveTrusting(ca))).toEqual(['linux/arm/v6']);
  expect((await failure(resolveTrusting((await createAuthority('Other')).ca))).code).toBe('TLS');
});

test('refuses an address that it cannot use, without repeating it', async () => {
  for (const host of ['ssh://user:hunter2@example.test', 'unix://', 'tcp://']) {
    const { code, message } = await failure(engineSource({ host }).resolve('app'));
    expect([code, message]).toEqual(['INVALID_OPTION', expect.not.stringContaining('hunter2')]);
  }
  expect(() => engineSource({ timeoutMs: 0 })).toThrow(/`timeoutMs`/);
});

/** An engine that holds each request until the test answers it. Time moves only when the test moves it. */
async function startHeldEngine() {
  const held: { url: string; answer: () => void }[] = [];
  const arrivals = new EventEmitter();
  const host = await startEngine(({ url = '' }, response) => {
    held.push({ url, answer: () => response.end(JSON.stringify(ARM)) });
    arrivals.emit('request');
  });
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
  onTestFinished(() => void vi.useRealTimers());
  const source = engineSource({ host, timeoutMs: 1000 });
  return {
    held,
    /** Gives `'ok'` or the error's code for each name. */
    outcomes: (names: string[]) =>
      Promise.all(
        names.map((name) =>
          source.resolve(name).then(
            () => 'ok',
            ({ code }) => code,
          ),
        ),
      ),
    async untilHolding(count: number) {
      while (held.length < count) await once(arrivals, 'request');
    },
  };
}

const apps = (length: number) => Array.from({ length }, (_, at) => `app:${at}`);

test('time in the queue is free', async () => {
  const { held, outcomes, untilHolding } = await startHeldEngine();
  const resolving = outcomes(apps(3 * 16));
  for (let round = 0; round < 3; round += 1) {
    await untilHolding(16);
    vi.advanceTimersByTime(900);
    for (const { answer } of held.splice(0)) answer();
  }
  expect(await resolving).toEqual(Array(3 * 16).fill('ok'));
});

test('a silent engine fails the queue at once', async () => {
  const { held, outcomes, untilHolding } = await startHeldEngine();
  const resolving = outcomes(apps(200));
  await untilHolding(16);
  vi.advanceTimersByTime(1000);
  expect([await resolving, held.length]).toEqual([Array(200).fill('TIMEOUT'), 16]);
});

test('one slow request fails alone, though others wait in the queue', async () => {
  const { held, outcomes, untilHolding } = await startHeldEngine();
  const resolving = outcomes(['slow', ...apps(15 + 15 + 16)]);
  await untilHolding(16);
  vi.advanceTimersByTime(600);
  for (const { url, answer } of held.splice(0)) if (!url.includes('slow')) answer();
  await untilHolding(15);
  // The slow request times out here, and its place goes to the next in the queue.
  vi.advanceTimersByTime(600);
  await untilHolding(16);
  for (const { answer } of held.splice(0)) answer();
  await untilHolding(15);
  for (const { answer } of held.splice(0)) answer();
  expect(await resolving).toEqual(['TIMEOUT', ...Array(15 + 15 + 16).fill('ok')]);
});

test('DOCKER_TLS alone uses TLS, and accepts any certificate as the Docker CLI does', async () => {
  const { host } = await startServer(() => jsonReply(200, ARM), { tls: true });
  vi.stubEnv('DOCKER_TLS', '1');
  expect(platforms(await engineSource({ host: `tcp://${host}` }).resolve('app'))).toEqual(['linux/arm/v6']);
});

// No engine with this store runs in the tests. The answers follow moby's daemon/containerd/image_inspect.go.
describe.each<[string, (host: string) => EngineSourceOptions]>([
  ['host', (host) => ({ host })],
  ['client', (host) => ({ client: new Docker({ socketPath: host.replace(/^\w+:\/\//, '') }) })],
])('the containerd image store, through `%s`', (_, connect) => {
  const entry = (architecture: string, Available = true, Kind = 'image') => ({
    Descriptor: { digest: sha256(architecture) },
    Available,
    Kind,
    ...(Kind === 'image' && { ImageData: { Platform: { os: 'linux', architecture } } }),
  });
  async function resolve(Manifests: object[], fields: object = {}) {
    const Descriptor = { mediaType: INDEX, digest: ONE };
    const details = {
      Id: ONE,
      Descriptor,
      RepoTags: ['app:1'],
      RepoDigests: [`app@${ONE}`],
      Os: 'linux',
      Architecture: 'amd64',
      ...fields,
    };
    const host = await startEngine((request, response) =>
      response.end(JSON.stringify({ ...details, ...(request.url?.endsWith('/json?manifests=1') && { Manifests }) })),
    );
    return engineSource(connect(host)).resolve('app:1');
  }

  test('a local build has all of its platforms, and no digest to pin', async () => {
    const answer = await resolve([entry('amd64'), entry('unknown', true, 'attestation'), entry('arm64')]);
    expect([platforms(answer), answer.kind, answer.digest]).toEqual([
      ['linux/amd64', 'linux/arm64'],
      'index',
      undefined,
    ]);
    expect(answer.warnings).toMatchObject([{ code: 'LOCAL_IMAGE' }]);
  });

  test('floci-io/floci#3304: an image that was pulled for another platform has that one', async () => {
    const answer = await resolve([entry('amd64', false), entry('arm64')], { Os: '', Architecture: '' });
    expect([platforms(answer), answer.digest]).toEqual([['linux/arm64'], ONE]);
  });

  test.each([
    ['it was pulled from that repository', { Identity: { Pull: [{ Repository: 'docker.io/library/app' }] } }, ONE],
    ['it was pulled from another', { Identity: { Pull: [{ Repository: 'example.test/app' }] } }, undefined],
    ['it was built', { Identity: { Build: [{ Ref: 'x' }] } }, undefined],
    ['it has a tag of another repository', { RepoTags: ['app:1', 'other:1'] }, undefined],
  ])('if %s, its digest is %j', async (_, fields, digest) => {
    expect((await resolve([entry('amd64'), entry('arm64', false)], fields)).digest).toBe(digest);
  });

  test('an engine that lists no manifests gives its one platform, and no digest', async () => {
    const answer = await resolve([], { Descriptor: undefined });
    expect([platforms(answer), answer.digest]).toEqual([['linux/amd64'], undefined]);
  });

  test('an index with none of its platforms is not found', async () => {
    expect((await failure(resolve([entry('amd64', false)], { Os: '' }))).code).toBe('NOT_FOUND');
  });
});

describe('`client`', () => {
  const through = (host: string) =>
    engineSource({ client: new Docker({ socketPath: host.replace(/^\w+:\/\//, '') }), timeoutMs: 500 });

  test.each([
    [404, 'NOT_FOUND'],
    [403, 'DENIED'],
    [500, 'UNREACHABLE'],
  ])('gives %i as %s', async (status, code) => {
    const { host } = await answering({ message: 'no' }, status);
    expect((await failure(through(host).resolve('app'))).code).toBe(code);
  });

  test('meets the deadline, and then closes its request', async () => {
    const closed: Promise<unknown>[] = [];
    const host = await startEngine((_, response) => closed.push(once(response, 'close')));
    expect((await failure(through(host).resolve('app'))).code).toBe('TIMEOUT');
    expect(await Promise.all(closed)).toHaveLength(1);
  });

  test('may be unreachable, and must be a dockerode with no `host` beside it', async () => {
    expect((await failure(through(join(scratch(), 'none.sock')).resolve('app'))).code).toBe('UNREACHABLE');
    expect(() => engineSource({ client: {} as any })).toThrow(/dockerode/);
    expect(() => engineSource({ client: new Docker({ socketPath: 'a' }), host: 'unix://a' })).toThrow(/not both/);
  });
});
