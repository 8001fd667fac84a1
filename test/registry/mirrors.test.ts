import { resolveImages, staticCredentials } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { scratch } from '../cli/support.js';
import { connect } from '../support/client.js';
import * as faults from '../support/faults.js';
import { base64 } from '../support/logins.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';
import { deadHost, reply, startSilentServer } from '../support/server.js';
import { overlappingTests } from './overlap.js';

const overlapping = overlappingTests();

const holding = (platform: string, options?: object) => startRegistry({ images: { 'app:1': [platform] }, ...options });

function through(mirrors: string[], origin: { host: string }, options?: object) {
  return connect(origin, { hosts: { [origin.host]: { mirrors } }, retries: 0, ...options });
}

overlapping('a mirror that gives tokens but refuses every manifest with 429 is soon passed over', async () => {
  const auth = { username: 'ci', password: 'secret' };
  const [mirror, origin] = [await holding('linux/arm64', { auth }), await holding('linux/amd64')];
  mirror.inject((normal) => (normal.status === 200 ? reply(429) : normal), { on: 'manifest' });
  const credentials = staticCredentials({ [mirror.host]: auth });
  const { resolve } = through([mirror.host], origin, { credentials, retries: 1, timeoutMs: 14_000 });
  expect(platformsOf(await resolve('app:1'))).toEqual(['linux/amd64']);
  // With no other endpoint, it would be asked until it had refused 16 times.
  expect(mirror.requests.filter(({ status }) => status === 429).length).toBeLessThan(13);
});

test('the first mirror that has the image answers, under the original name', async () => {
  const empty = await startRegistry({ images: {} });
  const [second, third, origin] = [
    await holding('linux/arm64'),
    await holding('linux/386'),
    await holding('linux/amd64'),
  ];
  const image = await through([empty.host, `${second.url}/`, third.host], origin).resolve('app:1');
  expect(platformsOf(image)).toEqual(['linux/arm64']);
  expect(image.reference).toBe(`${origin.host}/app:1`);
  expect([empty, second, third, origin].map(({ requests }) => requests.length)).toEqual([1, 2, 0, 0]);
  expect(second.requests[0].url.searchParams.get('ns')).toBe(origin.host);
});

test('a mirror may keep the images under a prefix', async () => {
  const mirror = await startRegistry({ images: { 'proxy/hub/app:1': 'linux/arm64' } });
  const image = await through([`${mirror.host}/proxy/hub`], { host: await deadHost() }).resolve('app:1');
  expect(platformsOf(image)).toEqual(['linux/arm64']);
});

overlapping.each([
  ['is down', faults.status(503)],
  ['limits requests', faults.status(429, '', { 'retry-after': '3600' })],
  ['denies access', faults.status(403)],
  ['serves a web page', faults.status(200, '<html></html>')],
  ['drops connections', faults.reset],
  ['drips', faults.drip],
])('the registry answers when its mirror %s', async (_name, fault) => {
  const [mirror, origin] = [await holding('linux/arm64'), await holding('linux/amd64')];
  mirror.inject(fault);
  const image = await through([mirror.host], origin, { timeoutMs: 2500 }).resolve('app:1');
  expect(platformsOf(image)).toEqual(['linux/amd64']);
  expect(origin.requests[0].url.search).toBe('');
});

overlapping('a silent mirror delays a batch once, not once for each image', async () => {
  const [mirror, origin] = [await startSilentServer(), await startRegistry({ images: {} })];
  const names = Array.from({ length: 100 }, (_, at) => `app${at}:1`);
  const digests = names.map((name) => origin.push(name, ['linux/amd64']));
  const { client } = through([mirror.host], origin, { timeoutMs: 3000, concurrency: 4 });
  const images = names.map((name) => `${origin.host}/${name}`);
  const results = await resolveImages(images, { sources: [client] });
  expect([...results.values()].map((result: any) => result.digest ?? result.code)).toEqual(digests);
});

test('altered content from a mirror is an error, not a reason to ask elsewhere', async () => {
  const [mirror, origin] = [await holding('linux/amd64'), await holding('linux/amd64')];
  mirror.inject(faults.body((text) => text.replace('amd64', 's390x')));
  const digest = origin.push('app:1', ['linux/amd64']);
  expect((await failure(through([mirror.host], origin).resolve(`app@${digest}`))).code).toBe('DIGEST_MISMATCH');
});

test("each host gets its own login, and never another's", async () => {
  const [own, mirrors] = ['own', 'mirror'].map((username) => ({ username, password: `${username}-secret` }));
  const stranger = await holding('linux/386', { auth: { ...own, scheme: 'basic' } });
  const mirror = await holding('linux/arm64', { auth: { ...mirrors, scheme: 'basic' } });
  const origin = await holding('linux/amd64', { auth: own });
  const credentials = staticCredentials({ [origin.host]: own, [mirror.host]: mirrors });
  const { client, resolve } = through([stranger.host, mirror.host], origin, { credentials });
  expect(platformsOf(await resolve('app:1'))).toEqual(['linux/arm64']);
  const sent = ({ requests }: typeof mirror) => requests.flatMap(({ headers }) => headers.authorization ?? []);
  expect([sent(stranger), [...new Set(sent(mirror))]]).toEqual([[], [`Basic ${base64('mirror:mirror-secret')}`]]);
  const forNodes = await client.authFor(`${origin.host}/app:1`);
  expect(JSON.parse(Buffer.from(forNodes!.base64, 'base64').toString())).toMatchObject(own);
});

test("when all fail, the registry's error is reported and the mirrors are named", async () => {
  const [empty, dead] = [await startRegistry({ images: {} }), await deadHost()];
  const outage = await failure(through([empty.host], { host: dead }).resolve('app:1'));
  expect(outage).toMatchObject({ code: 'UNREACHABLE', message: expect.stringContaining(empty.host) });
  const missing = await failure(through([dead], empty).resolve('app:1'));
  expect(missing).toMatchObject({ code: 'NOT_FOUND', message: expect.stringContaining(dead) });
});

overlapping('a mirror that fails for one image still serves the others when the registry is silent', async () => {
  const [mirror, origin] = [await startRegistry({ images: {} }), await startSilentServer()];
  const names = Array.from({ length: 40 }, (_, at) => `app${at}:1`);
  const digests = names.map((name) => mirror.push(name, ['linux/amd64']));
  mirror.inject(faults.status(500), { on: ({ url }) => url.pathname.includes('broken') });
  const { client, resolve } = through([mirror.host], origin, { timeoutMs: 2000, concurrency: 4 });
  const images = names.toSpliced(10, 0, 'broken:1').map((name) => `${origin.host}/${name}`);
  const results = await resolveImages(images, { sources: [client] });
  const outcomes = [...results.values()].map((result: any) => result.digest ?? result.code);
  expect(outcomes).toEqual(digests.toSpliced(10, 0, 'TIMEOUT'));

  await failure(resolve('broken:1'));
  expect((await resolve(names[0])).digest).toBe(digests[0]);
});

describe('mirrorsOnly', () => {
  const only = (mirrors: string[], origin: { host: string }, options?: object) =>
    connect(origin, { hosts: { [origin.host]: { mirrors, mirrorsOnly: true } }, retries: 0, ...options });

  test('makes a typing error NOT_FOUND, and never dials the registry', async () => {
    const [mirror, origin] = [await holding('linux/arm64'), await startSilentServer()];
    const { resolve } = only([mirror.host], origin);
    expect(platformsOf(await resolve('app:1'))).toEqual(['linux/arm64']);
    expect((await failure(resolve('ap:1'))).code).toBe('NOT_FOUND');
    expect((await failure(only([], origin).resolve('app:1'))).code).toBe('NOT_FOUND');
    expect(origin.connections()).toBe(0);
  });

  test('is an outage if one mirror lacks the image and another is down', async () => {
    const [mirror, origin] = [await holding('linux/arm64'), await startSilentServer()];
    expect((await failure(only([mirror.host, await deadHost()], origin).resolve('ap:1'))).code).toBe('UNREACHABLE');
  });

  test("`authFor` gives the registry's login, or none, and never the mirror's", async () => {
    const [own, mirrors] = ['own', 'mirror'].map((username) => ({ username, password: `${username}-secret` }));
    const [mirror, origin] = [await holding('linux/arm64', { auth: mirrors }), await startSilentServer()];
    const authWith = (logins: Record<string, typeof own>) =>
      only([mirror.host], origin, { credentials: staticCredentials(logins) }).client.authFor(`${origin.host}/app:1`);
    expect(await authWith({ [mirror.host]: mirrors })).toBeUndefined();
    expect(JSON.parse(atob((await authWith({ [mirror.host]: mirrors, [origin.host]: own }))!.base64))).toMatchObject(
      own,
    );
    expect(origin.connections()).toBe(0);
  });

  test('does not use an answer that the registry gave before it was set', async () => {
    const [mirror, origin] = [await startRegistry({ images: {} }), await holding('linux/amd64')];
    const cache = { directory: scratch('cache'), tagTtlMs: 60_000 };
    await through([mirror.host], origin, { cache }).resolve('app:1');
    expect((await failure(only([mirror.host], origin, { cache }).resolve('app:1'))).code).toBe('NOT_FOUND');
  });
});

test("hosts['*'] gives every registry its mirrors, unless the registry has its own", async () => {
  const [shared, special] = [await holding('linux/arm64'), await holding('linux/386')];
  const [plain, withCa, withMirror, without] = await Promise.all([0, 1, 2, 3].map(() => holding('linux/amd64')));
  const hosts = {
    '*': { mirrors: [shared.host], mirrorsOnly: true },
    [withCa.host]: { insecure: true },
    [withMirror.host]: { mirrors: [special.host] },
    [without.host]: { mirrors: [] },
  };
  const found = [];
  for (const origin of [plain, withCa, withMirror, without]) {
    found.push(...platformsOf(await connect(origin, { hosts }).resolve('app:1')));
  }
  expect(found).toEqual(['linux/arm64', 'linux/arm64', 'linux/386', 'linux/amd64']);
  const gets = shared.requests.filter(({ method }) => method === 'GET');
  expect(gets.map(({ url }) => url.searchParams.get('ns'))).toEqual([plain.host, withCa.host]);
});
