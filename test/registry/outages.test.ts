import { placeService, resolveImages } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { connect } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure } from '../support/outcomes.js';
import { OCI_INDEX, OCI_MANIFEST, startRegistry } from '../support/registry.js';
import { deadHost, reply, startSilentServer } from '../support/server.js';
import { overlappingTests } from './overlap.js';

const [overlapping, resolving, placing] = [overlappingTests(), overlappingTests(), overlappingTests()];

const TIMEOUT_MS = 1500;
// One timeout for each batch of 64 would be sixteen.
const BOUND_MS = 6 * TIMEOUT_MS;
const fallback = { platforms: ['linux/amd64'] };
const service = (Image: string) => ({ TaskTemplate: { ContainerSpec: { Image } } });
const namesOn = (host: string, length = 1000) => Array.from({ length }, (_, at) => `${host}/team/app${at}:1`);

async function failing(fault: faults.Fault, options?: object, when?: object) {
  const registry = await startRegistry(options);
  registry.inject(fault, when);
  return registry;
}

describe.each<[string, string, () => Promise<{ host: string }>]>([
  ['is not running', 'UNREACHABLE', async () => ({ host: await deadHost() })],
  ['accepts and never answers (moby/moby#31427)', 'TIMEOUT', startSilentServer],
  ['reads requests and never answers', 'TIMEOUT', () => failing(faults.silence)],
  ['is silent over HTTP/2', 'TIMEOUT', () => failing(faults.silence, { http2: true })],
  [
    'has a silent token service',
    'TIMEOUT',
    () => failing(faults.silence, { auth: { username: 'ci', password: 'pw' } }, { on: 'token' }),
  ],
])('1,000 images on a registry that %s', (_name, code, start) => {
  // On a slow machine, a refused connection may be noticed only after the time is up.
  const expectCodes = (codes: unknown[]) => {
    expect(codes).toHaveLength(1000);
    expect([...new Set(codes)].filter((each) => each !== 'TIMEOUT' && each !== code)).toEqual([]);
  };

  resolving('fail together in resolveImages', async () => {
    const server = await start();
    const { client } = connect(server, { timeoutMs: TIMEOUT_MS });
    const started = performance.now();
    const results = await resolveImages(namesOn(server.host), { sources: [client] });
    expect(performance.now() - started).toBeLessThan(BOUND_MS);
    expectCodes([...results.values()].map((result: any) => result.code));
    expect([...results.values()].map((result: any) => result.image)).toEqual(namesOn(server.host));
  });

  placing('reach the fallback together in placeService', async () => {
    const server = await start();
    const options = { sources: [connect(server, { timeoutMs: TIMEOUT_MS }).client], fallback };
    const started = performance.now();
    const placed = await Promise.all(namesOn(server.host).map((name) => placeService(service(name), options)));
    expect(performance.now() - started).toBeLessThan(BOUND_MS);
    expectCodes(placed.map(({ images }) => images[0].error?.code));
    expect(new Set(placed.map(({ images }) => images[0].decidedBy))).toEqual(new Set(['fallback']));
    expect(placed[999].spec).toMatchObject({
      TaskTemplate: { Placement: { Platforms: [{ OS: 'linux', Architecture: 'amd64' }] } },
    });
  });
});

test('a batch too large to begin at once fails together too, and is tried again', async () => {
  const registry = await startRegistry();
  const repair = registry.inject(faults.silence);
  const { client, resolve } = connect(registry, { timeoutMs: TIMEOUT_MS, concurrency: 2 });
  const results = await resolveImages(namesOn(registry.host, 6000), { sources: [client] });
  expect(new Set([...results.values()].map((result: any) => result.code))).toEqual(new Set(['TIMEOUT']));
  // Those that ran first, and perhaps those that took their places at the last moment.
  expect(registry.requests.length).toBeLessThanOrEqual(4);
  repair();
  expect((await resolve('sample/web:1')).freshness).toBe('live');
});

overlapping('a host whose queue has failed is tried again by the next call', async () => {
  const registry = await startRegistry();
  const repair = registry.inject(faults.silence);
  const { client, resolve } = connect(registry, { timeoutMs: 1000, concurrency: 2 });
  await resolveImages(namesOn(registry.host, 20), { sources: [client] });
  repair();
  expect((await resolve('sample/web:1')).freshness).toBe('live');
});

test('a registry that restarts on its port is found again', async () => {
  const first = await startRegistry();
  const { resolve } = connect(first, { retries: 1 });
  await resolve('sample/web:1');
  await first.close();
  expect((await failure(resolve('sample/web:1'))).code).toBe('UNREACHABLE');
  const second = await startRegistry({ images: {}, port: first.port });
  const digest = second.push('sample/web:1', ['linux/s390x']);
  expect((await resolve('sample/web:1')).digest).toBe(digest);
});

test('a silent host does not hold up another', async () => {
  const [silent, healthy] = [await startSilentServer(), await startRegistry()];
  const { client, resolve } = connect(healthy, { concurrency: 2, timeoutMs: 60_000 });
  const controller = new AbortController();
  const stuck = resolveImages(namesOn(silent.host, 100), { sources: [client], signal: controller.signal });
  expect((await resolve('sample/web:1')).freshness).toBe('live');
  controller.abort('enough');
  await expect(stuck).rejects.toBe('enough');
});

overlapping('time spent queued does not count, and no more than `concurrency` requests run at once', async () => {
  const registry = await startRegistry({ images: {} });
  const names = namesOn(registry.host, 30);
  const digests = names.map((_, at) => registry.push(`team/app${at}:1`, ['linux/amd64']));
  let [running, most] = [0, 0];
  registry.inject(async (...exchange) => {
    most = Math.max(most, (running += 1));
    const answer = await faults.delay(150)(...exchange);
    running -= 1;
    return answer;
  });
  const results = await resolveImages(names, {
    sources: [connect(registry, { timeoutMs: 1500, concurrency: 2 }).client],
  });
  expect([...results.values()].map((result: any) => result.digest)).toEqual(digests);
  expect(most).toBe(2);
});

overlapping('one image that hangs fails alone', async () => {
  const registry = await startRegistry({ images: {} });
  const names = namesOn(registry.host, 40);
  for (const at of names.keys()) registry.push(`team/app${at}:1`, ['linux/amd64']);
  registry.inject(faults.silence, { on: ({ repository }) => repository === 'team/app0' });
  const results = await resolveImages(names, {
    sources: [connect(registry, { timeoutMs: 2000, concurrency: 4 }).client],
  });
  expect([...results.values()].map((result: any) => result.code ?? 'ok')).toEqual(['TIMEOUT', ...Array(39).fill('ok')]);
});

test('when one child of an index fails, the requests for the others end', async () => {
  const registry = await startRegistry();
  const manifests = ['a', 'b'].map((letter) => ({ mediaType: OCI_MANIFEST, digest: `sha256:${letter.repeat(64)}` }));
  const index = reply(200, JSON.stringify({ schemaVersion: 2, manifests }), { 'content-type': OCI_INDEX });
  registry.inject(() => index, { on: ({ url }) => url.pathname.endsWith('/odd/manifests/1') });
  registry.inject(faults.silence, { on: ({ url }) => url.pathname.endsWith('bbbb') });
  const { resolveUnchecked: resolve } = connect(registry, { concurrency: 2, timeoutMs: 5000 });
  for (let round = 0; round < 3; round += 1) expect((await failure(resolve('odd:1'))).code).toBe('NOT_FOUND');
  expect((await resolve('sample/web:1')).freshness).toBe('live');
});
