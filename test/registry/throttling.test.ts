import { setTimeout as sleep } from 'node:timers/promises';
import { resolveImages } from 'image-placement';
import { expect, test } from 'vitest';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure } from '../support/outcomes.js';
import { type RegistryOptions, startRegistry } from '../support/registry.js';
import { deadHost, jsonReply, reply } from '../support/server.js';
import { overlappingTests } from './overlap.js';

const overlapping = overlappingTests();

// How close a batch comes to the limit is the benchmark's business. These tests check that nothing is lost.

const auth = { username: 'ci', password: 'secret' };

async function setUp(count: number, fault: faults.Fault, options: object = {}, server: RegistryOptions = {}) {
  const registry = await startRegistry({ images: {}, http2: true, ...server });
  const names = Array.from({ length: count }, (_, at) => `team/app${at}:1`);
  const digests = names.map((name) => registry.push(name, ['linux/amd64']));
  const lift = registry.inject(fault);
  const connection = connect(registry, { ...(server.auth && withLogins(auth)), ...options });
  async function outcomes(some = names) {
    const images = some.map((name) => `${registry.host}/${name}`);
    const results = await resolveImages(images, { sources: [connection.client] });
    return [...results.values()].map((result: any) => result.digest ?? result.code);
  }
  return { registry, names, digests, lift, outcomes, ...connection };
}

overlapping('an image that is always refused fails, although the host goes on serving others', async () => {
  const { names, resolve } = await setUp(2, (normal, { repository }) =>
    repository === 'team/app0' ? reply(429) : normal,
  );
  await resolve(names[1]);
  let error;
  void failure(resolve(names[0])).then((found) => (error = found));
  for (let round = 0; round < 250 && !error; round += 1) await Promise.all([resolve(names[1]), sleep(100)]);
  expect(error).toMatchObject({ code: 'RATE_LIMITED' });
});

overlapping.each([429, 503])('a mirror that limits with %i loses nothing while its registry is down', async (code) => {
  const { registry } = await setUp(0, faults.tokenBucket(3, code, 1), {}, { auth });
  const names = Array.from({ length: 8 }, (_, at) => `team/app${at}:1`);
  const digests = names.map((name) => registry.push(name, ['linux/amd64']));
  const origin = await deadHost();
  const hosts = { ...registry.hosts, [origin]: { mirrors: [registry.host] } };
  const { resolve } = connect({ host: origin }, { hosts, ...withLogins(auth) });
  expect(await Promise.all(names.map(async (name) => (await resolve(name)).digest))).toEqual(digests);
});

overlapping('images that are resolved one after another get through a slow limit', async () => {
  const { names, digests, resolve } = await setUp(4, faults.tokenBucket(1));
  for (const [at, name] of names.entries()) expect((await resolve(name)).digest).toBe(digests[at]);
});

test.each([429, 503])('one request in ten that is refused with %i loses nothing, and slows no other', async (code) => {
  let [count, running, mostLate] = [0, 0, 0];
  const { digests, outcomes } = await setUp(300, async (normal) => {
    if ((count += 1) % 10 === 0) return reply(code);
    running += 1;
    if (count > 150) mostLate = Math.max(mostLate, running);
    await sleep(100);
    running -= 1;
    return normal;
  });
  expect(await outcomes()).toEqual(digests);
  expect(mostLate).toBeGreaterThan(20);
});

overlapping('a limit of 5 requests at once, which answers 503, loses nothing', async () => {
  let running = 0;
  const { digests, outcomes } = await setUp(200, async (normal) => {
    if (running >= 5) return reply(503);
    running += 1;
    await sleep(30);
    running -= 1;
    return normal;
  });
  expect(await outcomes()).toEqual(digests);
});

overlapping('once the limit is lifted, requests run side by side again', async () => {
  const { registry, digests, lift, outcomes } = await setUp(200, faults.tokenBucket(10, 429, 1));
  let [running, most] = [0, 0];
  registry.inject(async (normal) => {
    most = Math.max(most, (running += 1));
    await sleep(100);
    running -= 1;
    return normal;
  });
  const resolving = outcomes();
  await expect
    .poll(() => registry.requests.filter(({ status }) => status === 200).length, { timeout: 20_000 })
    .toBeGreaterThan(15);
  lift();
  expect(await resolving).toEqual(digests);
  expect(most).toBeGreaterThan(30);
});

// The tests with a short `timeoutMs` start last, so that setting up the others cannot stall them.
overlapping.each([429, 503])(
  'a batch that takes several times `timeoutMs` under a limit of %i loses nothing',
  async (code) => {
    const { registry, digests, outcomes } = await setUp(100, faults.tokenBucket(20, code, 5), { timeoutMs: 1500 });
    expect(await outcomes()).toEqual(digests);
    // Most of the first burst is refused. After it, requests come at about the pace that the host serves.
    // If each request only backed off by itself, there would be about four refusals for each image.
    expect(registry.requests.filter(({ status }) => status === code).length).toBeLessThan(200);
  },
);

overlapping('the same holds where the token service is limited too, and two images share each token', async () => {
  const { registry, outcomes } = await setUp(0, faults.tokenBucket(20, 429, 1), { timeoutMs: 1500 }, { auth });
  const names = Array.from({ length: 50 }, (_, at) => `team/app${at % 25}:${at}`);
  const digests = names.map((name) => registry.push(name, ['linux/amd64']));
  expect(await outcomes(names)).toEqual(digests);
});

test.each([
  [429, 'RATE_LIMITED'],
  [503, 'UNREACHABLE'],
])('a host that answers only %i fails its whole queue, and is tried again by the next call', async (status, code) => {
  const { registry, names, digests, lift, outcomes, resolve } = await setUp(1500, faults.status(status), {
    timeoutMs: 2000,
  });
  const codes = new Set(await outcomes());
  expect([...codes].filter((each) => each !== 'TIMEOUT')).toEqual([code]);
  // With each image using up its own retries, there would be 4,500.
  expect(registry.requests.length).toBeLessThan(1500);
  lift();
  expect((await resolve(names[0])).digest).toBe(digests[0]);
});

overlapping('a host that stops serving in the middle of a throttled batch ends it', async () => {
  let served = 0;
  const bucket = faults.tokenBucket(20, 429, 1);
  const fault: faults.Fault = async (...exchange) => {
    const answer = served < 10 ? await bucket(...exchange) : reply(429);
    // Count only requests for the tag, since each image also sends a HEAD for its platform's manifest.
    if (answer?.status === 200 && exchange[1].reference === '1') served += 1;
    return answer;
  };
  const results = await (await setUp(200, fault, { timeoutMs: 1500 })).outcomes();
  expect(results.filter((result) => result.startsWith('sha256:'))).toHaveLength(served);
  expect(results).toContain('RATE_LIMITED');
});

overlapping('a token that expires while its request waits is replaced', async () => {
  const issued = new Map<string, number>();
  const front: RegistryOptions['front'] = ({ kind, url, headers, at }, content) => {
    if (kind === 'token')
      return jsonReply(200, { token: `t${issued.set(`Bearer t${issued.size + 1}`, at).size}`, expires_in: 1 });
    const isValid = at - (issued.get(headers.authorization ?? '') ?? -Infinity) < 1000;
    return isValid ? content() : reply(401, '', { 'www-authenticate': `Bearer realm="${url.origin}/token"` });
  };
  const { registry, names, digests, lift, resolve } = await setUp(2, faults.silence, {}, { front });
  lift();
  await resolve(names[0]);
  registry.inject(faults.status(429, '', { 'retry-after': '2' }), { on: 'manifest', times: 1 });
  expect((await resolve(names[1])).digest).toBe(digests[1]);
  expect(issued.size).toBe(3);
});
