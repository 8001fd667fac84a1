import { setTimeout as sleep } from 'node:timers/promises';
import { resolveImages } from 'image-placement';
import { expect, test } from 'vitest';
import { connect } from '../support/client.js';
import { delay, silence, status } from '../support/faults.js';
import { type RegistryOptions, startRegistry } from '../support/registry.js';

async function setUp(count: number, server: RegistryOptions = { http2: true }) {
  const registry = await startRegistry({ images: {}, ...server });
  const names = Array.from({ length: count }, (_, at) => `app:${at}`);
  const digests = names.map((name) => registry.push(name, ['linux/amd64']));
  return { registry, digests, images: names.map((name) => `${registry.host}/${name}`) };
}

async function outcomes(images: string[], options: object) {
  return [...(await resolveImages(images, options)).values()].map((result: any) => result.digest ?? result.code);
}

const offering = (maxConcurrentStreams: number) => ({ http2: true, tls: { settings: { maxConcurrentStreams } } });

test.each([
  ['the streams that an HTTP/2 server offers', offering(100), {}, 100],
  ['at most 200 streams', offering(1000), {}, 200],
  ['no more streams than a `concurrency` that is given', offering(1000), { concurrency: 64 }, 64],
  ['64 connections over HTTP/1.1', { tls: true }, {}, 64],
])('a batch uses %s', async (_, server, options, expected) => {
  const { registry, images, digests } = await setUp(300, server);
  let [now, most] = [0, 0];
  const { promise: full, resolve: release } = withResolvers();
  registry.inject(async (...parts) => {
    most = Math.max(most, (now += 1));
    if (now === expected) release();
    // The first reply tells the client what the host needs, so it is not held back.
    if (registry.requests.length > 1) await full;
    const reply = await delay(50)(...parts);
    now -= 1;
    return reply;
  });
  expect(await outcomes(images, { sources: [connect(registry, options).client], verify: false })).toEqual(digests);
  expect(most).toBe(expected);
});

test('a host that offers many streams but answers only 503 gets 64 requests at once', async () => {
  const { registry, images } = await setUp(300, offering(1000));
  let [now, most] = [0, 0];
  registry.inject(async (...parts) => {
    most = Math.max(most, (now += 1));
    await sleep(200);
    now -= 1;
    return status(503)(...parts);
  });
  const found = await outcomes(images, { sources: [connect(registry, { retries: 0 }).client] });
  expect(new Set(found)).toEqual(new Set(['UNREACHABLE']));
  expect(most).toBeLessThanOrEqual(64);
});

function withResolvers() {
  let resolve = () => {};
  return { promise: new Promise<void>((own) => (resolve = own)), resolve: () => resolve() };
}

test('a batch of 1,500 gives each image its own answer, in order', async () => {
  const { registry, images, digests } = await setUp(1500);
  expect(await outcomes(images, { sources: [connect(registry).client] })).toEqual(digests);
});

test('a silent host at the head of a huge batch does not hold up the images of another', async () => {
  const [silent, healthy] = [await setUp(0), await setUp(5)];
  silent.registry.inject(silence);
  const hosts = { ...silent.registry.hosts, ...healthy.registry.hosts };
  const { client } = connect(healthy.registry, { hosts, timeoutMs: 600_000 });
  const stuck = Array.from({ length: 1000 }, (_, at) => `${silent.registry.host}/app:${at}`);
  const controller = new AbortController();
  const batch = resolveImages([...stuck, ...healthy.images], { sources: [client], signal: controller.signal });
  await expect.poll(() => healthy.registry.count('manifest', 'GET'), { timeout: 15_000 }).toBe(5);
  controller.abort(new Error('enough'));
  await expect(batch).rejects.toThrow('enough');
});
