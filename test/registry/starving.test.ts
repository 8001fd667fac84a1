// One image's trouble must not cost another image its answer.
import { setTimeout as sleep } from 'node:timers/promises';
import { resolveImages } from 'image-placement';
import { expect } from 'vitest';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure } from '../support/outcomes.js';
import { OCI_INDEX, OCI_MANIFEST, type RegistryOptions, startRegistry } from '../support/registry.js';
import { deadHost, reply } from '../support/server.js';
import { overlappingTests } from './overlap.js';

const overlapping = overlappingTests();

const auth = { username: 'ci', password: 'secret' };
const offering = (maxConcurrentStreams: number) => ({ http2: true, tls: { settings: { maxConcurrentStreams } } });
const namesUnder = (folder: string, length: number) => Array.from({ length }, (_, at) => `${folder}/app${at}:1`);

/** A registry with `good` images, on which every request for a manifest under `bad/` meets the fault. */
async function setUp(good: number, fault: faults.Fault, options: object = {}, server: RegistryOptions = {}) {
  const registry = await startRegistry({ images: {}, ...server });
  const names = namesUnder('good', good);
  const digests = names.map((name) => registry.push(name, 'linux/amd64'));
  registry.inject(fault, { on: ({ repository = '' }) => repository.startsWith('bad/') });
  const connection = connect(registry, { ...(server.auth && withLogins(auth)), ...options });
  const controller = new AbortController();
  const outcome = (name: string) =>
    connection.resolve(name, controller.signal).then(
      ({ digest }) => digest,
      (error) => error.code,
    );
  return { registry, names, digests, ...connection, outcome, stop: () => controller.abort() };
}

overlapping.each([
  ['429', 64, faults.status(429), {}],
  ['429', 500, faults.status(429), {}],
  ['429 after a token', 64, faults.status(429), { auth }],
  ['429 with Retry-After', 64, faults.status(429, '', { 'retry-after': '1' }), {}],
  ['503 after a token', 64, faults.status(503), { auth }],
  ['429 with a long Retry-After', 1, faults.status(429, '', { 'retry-after': '30' }), {}],
  ['500', 64, faults.status(500), {}],
])('images that always get %s, %i of them, leave the 20 behind them their answers', async (_, bad, fault, server) => {
  const { names, digests, outcome, stop } = await setUp(20, fault, {}, server);
  namesUnder('bad', bad).forEach(outcome);
  expect(await Promise.all(names.map(outcome))).toEqual(digests);
  stop();
});

overlapping.each([
  ['the registry', {}, 'manifest'],
  ['the token service', { auth }, 'token'],
])('images among others that %s always refuses get their answers', async (_, server, kind) => {
  const registry = await startRegistry({ images: {}, ...server });
  const names = namesUnder('good', 21);
  const digests = names.map((name) => registry.push(name, 'linux/amd64'));
  const isBad = ({ url, kind: asked }: any) => asked === kind && decodeURIComponent(url.href).includes('bad/');
  registry.inject(faults.status(429), { on: isBad });
  const { resolve } = connect(registry, withLogins(auth));
  const controller = new AbortController();
  const outcome = (name: string) => resolve(name, controller.signal).then(({ digest }) => digest, String);
  await outcome(names[20]);
  const answers = [...namesUnder('bad', 100), ...names, ...namesUnder('bad/more', 30)].map(outcome);
  expect(await Promise.all(answers.slice(100, 121))).toEqual(digests);
  await expect.poll(() => registry.requests.filter(isBad).length, { timeout: 10_000 }).toBeGreaterThanOrEqual(100);
  controller.abort();
});

overlapping('one index whose entries hang, more of them than there are streams, only delays the others', async () => {
  const hangOnEntries: faults.Fault = (normal, { reference }: any) => (reference === '1' ? normal : undefined);
  const { registry, names, digests, outcome } = await setUp(20, hangOnEntries, { timeoutMs: 4000 }, offering(4));
  const manifests = Array.from({ length: 8 }, (_, at) => ({
    mediaType: OCI_MANIFEST,
    digest: `sha256:${`${at}`.repeat(64)}`,
    size: 300,
  }));
  registry.repository('bad/app').putManifest({ schemaVersion: 2, manifests }, OCI_INDEX, { tag: '1' });
  await outcome(names[0]);
  const bad = outcome('bad/app:1');
  await expect.poll(() => registry.requests.filter(({ repository }) => repository === 'bad/app')).toHaveLength(5);
  expect([await Promise.all(names.map(outcome)), await bad]).toEqual([digests, 'TIMEOUT']);
});

overlapping(
  "one image's storage, which has a single stream, does not hold back the images that come later",
  async () => {
    const storage = await startRegistry({ images: { 'bad/app:1': 'linux/amd64' }, ...offering(1) });
    const toStorage: faults.Fault = (normal, { kind, url }: any) =>
      kind === 'manifest' ? normal : reply(307, '', { location: `https://${storage.host}${url.pathname}` });
    const { registry, names, digests, outcome } = await setUp(4, toStorage, {}, offering(100));
    const digest = registry.push('bad/app:1', 'linux/amd64');
    expect([await outcome('bad/app:1'), storage.requests.length]).toEqual([digest, 1]);
    await sleep(2100);
    // No reply is sent until all four images have asked.
    const allHaveAsked = expect
      .poll(() => registry.count('manifest', 'GET'), { timeout: 10_000 })
      .toBe(5)
      .then(() => true);
    registry.inject(faults.until(allHaveAsked));
    expect(await Promise.all(names.map(outcome))).toEqual(digests);
  },
);

overlapping('an image that comes while others are being refused is answered before they end', async () => {
  const { registry, names, digests, outcome, stop } = await setUp(4, faults.status(429), { timeoutMs: 60_000 });
  await outcome(names[0]);
  let ended = 0;
  for (const name of namesUnder('bad', 100)) void outcome(name).then(() => (ended += 1));
  await expect.poll(() => registry.requests.length, { timeout: 20_000 }).toBeGreaterThan(70);
  for (const at of [1, 2, 3]) {
    await sleep(1000);
    expect(await outcome(names[at])).toBe(digests[at]);
  }
  expect(ended).toBeLessThan(50);
  stop();
});

overlapping.each([429, 500, 503])('an image that a lone mirror answers with %i fails alone', async (code) => {
  const { registry, names, digests } = await setUp(20, faults.status(code));
  const origin = await deadHost();
  for (const mirrorsOnly of [true, false]) {
    const hosts = { [origin]: { mirrors: [registry.host], mirrorsOnly } };
    const images = ['bad/app:1', ...names].map((name) => `${origin}/${name}`);
    const answers = await resolveImages(images, { sources: [connect(registry, { hosts, retries: 0 }).client] });
    expect([...answers.values()].map((answer: any) => answer.digest)).toEqual([undefined, ...digests]);
  }
});

overlapping(
  "a caller who joins a token request has its own time for a retry, whatever the first caller's",
  async () => {
    const registry = await startRegistry({ images: { 'app:1': 'linux/amd64' }, auth });
    const digest = registry.push('app:2', 'linux/arm64');
    const { resolve } = connect(registry, { ...withLogins(auth), timeoutMs: 4000 });
    const first: Promise<unknown> = failure(resolve('app:1'));
    registry.inject((...exchange) => first.then(() => faults.status(502)(...exchange)), { on: 'token', times: 1 });
    await sleep(2500);
    expect((await resolve('app:2')).digest).toBe(digest);
    expect(await first).toMatchObject({ code: 'TIMEOUT' });
    expect(registry.requests.filter(({ kind }) => kind === 'token').map(({ status }) => status)).toEqual([502, 200]);
  },
);

overlapping.each([
  ['by default', {}],
  ['under a higher `concurrency`', { concurrency: 64 }],
])("waiting for one of a server's four streams is queue time, %s", async (_, options) => {
  const registry = await startRegistry({ images: {}, ...offering(4) });
  const names = namesUnder('good', 64);
  const digests = names.map((name) => registry.push(name, ['linux/amd64']));
  registry.inject(faults.delay(500));
  const { resolveUnchecked: resolve } = connect(registry, { timeoutMs: 4000, ...options });
  expect(await Promise.all(names.map(async (name) => (await resolve(name)).digest))).toEqual(digests);
});

overlapping.each([
  ['64', 64, {}],
  ['200', 200, {}],
  ['the four streams', 8, offering(4)],
])('images that hang and fill %s slots only delay those behind them', async (_, bad, server) => {
  const { names, digests, outcome, stop } = await setUp(20, faults.silence, { timeoutMs: 4000 }, server);
  await outcome(names[0]);
  namesUnder('bad', bad).forEach(outcome);
  expect(await Promise.all(names.map(outcome))).toEqual(digests);
  stop();
});
