import { resolveImages } from 'image-placement';
import { expect, test } from 'vitest';
import { connect } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure } from '../support/outcomes.js';
import { dockerHub } from '../support/profiles.js';
import { startRegistry } from '../support/registry.js';
import { errorReply, reply } from '../support/server.js';
import { startVendor } from '../support/vendor.js';
import { overlappingTests } from './overlap.js';

const overlapping = overlappingTests();

const SERVER_TIME = 'Mon, 01 Jan 2024 00:00:00 GMT';
const QUOTA_SPENT = errorReply(
  429,
  'TOOMANYREQUESTS',
  'You have reached your unauthenticated pull rate limit. https://www.docker.com/increase-rate-limit',
  { 'ratelimit-limit': '100;w=21600', 'ratelimit-remaining': '0;w=21600' },
);

overlapping.each([
  ['a date, by the clock of the server', 429, { date: SERVER_TIME, 'retry-after': 'Mon, 01 Jan 2024 00:00:01 GMT' }],
  ['a Unix time', 429, { date: SERVER_TIME, 'retry-after': '1704067201' }],
  ['seconds, on a 503', 503, { 'retry-after': '1' }],
  ['seconds, on a 403', 403, { 'retry-after': '1' }],
])('Retry-After is honoured as %s', async (_name, status, headers) => {
  const registry = await startRegistry();
  registry.inject(faults.status(status, '', headers), { times: 1 });
  const { resolve, eventsOf } = connect(registry);
  await resolve('sample/web:1');
  expect(registry.requests[1].at - registry.requests[0].at).toBeGreaterThan(990);
  expect(eventsOf('retry')).toMatchObject([{ host: registry.host, attempt: 1, delayMs: 1000 }]);
});

overlapping.each([{}, { 'retry-after': 'soon' }, { 'retry-after': '-5' }, { 'retry-after': SERVER_TIME }])(
  'a plain-text 429 with %j is retried',
  async (headers) => {
    const registry = await startRegistry();
    registry.inject(faults.status(429, 'You have reached maximum request limit.', headers as any), { times: 1 });
    await connect(registry).resolveUnchecked('sample/web:1');
    expect(registry.requests.map(({ status }) => status)).toEqual([429, 200]);
  },
);

test('a wait that outlasts the deadline fails at once, and the host is left alone', async () => {
  const registry = await startRegistry();
  registry.inject(faults.status(429, '', { 'retry-after': '3600' }));
  const { resolve } = connect(registry, { timeoutMs: 40_000 });
  expect(await failure(resolve('sample/web:1'))).toMatchObject({
    code: 'RATE_LIMITED',
    message: expect.stringContaining('3600 s'),
  });
  for (const name of ['web:2', 'tool:1', 'mixed:1', 'windows:1'])
    expect((await failure(resolve(`sample/${name}`))).code).toBe('RATE_LIMITED');
  expect(registry.requests.map(({ repository }) => repository)).toEqual(['sample/web', 'sample/tool']);
});

test('an abort ends the wait', async () => {
  const registry = await startRegistry();
  registry.inject(faults.status(429, '', { 'retry-after': '50' }));
  const controller = new AbortController();
  const { resolve, eventsOf } = connect(registry, { timeoutMs: 120_000 });
  const waiting = resolve('sample/web:1', controller.signal);
  await expect.poll(() => eventsOf('retry'), { timeout: 10_000 }).toHaveLength(1);
  controller.abort('enough');
  await expect(waiting).rejects.toBe('enough');
});

overlapping(
  'a Retry-After for two repositories pauses the whole host, for every login, and no other host',
  async () => {
    const [limited, other] = [await startRegistry(), await startRegistry()];
    limited.inject(faults.status(429, '', { 'retry-after': '3' }), { times: 2 });
    const { client, resolve, eventsOf } = connect(limited);
    const first = Promise.all([resolve('sample/web:1'), resolve('sample/tool:1')]);
    await expect.poll(() => eventsOf('retry'), { interval: 5, timeout: 10_000 }).toHaveLength(2);
    await Promise.all([
      first,
      resolve('sample/mixed:1'),
      client.withCredentials([]).resolve(`${limited.host}/sample/windows:1`),
      client.resolve(`${other.host}/sample/web:1`),
    ]);
    const [, refused, ...later] = limited.requests.filter(({ reference }) => reference === '1').map(({ at }) => at);
    expect(later).toHaveLength(4);
    expect(Math.min(...later) - refused).toBeGreaterThan(2990);
    expect(other.requests[0].at).toBeLessThan(Math.min(...later));
  },
);

overlapping('a batch gets through a registry that allows ten requests at a time', async () => {
  const registry = await startRegistry({ images: {} });
  const names = Array.from({ length: 60 }, (_, at) => `team/app${at}:1`);
  const digests = names.map((name) => registry.push(name, ['linux/amd64']));
  const served: number[] = [];
  registry.inject((normal, { at }) => {
    if (served.filter((earlier) => at - earlier < 250).length >= 10) return reply(429);
    served.push(at);
    return normal;
  });
  const images = names.map((name) => `${registry.host}/${name}`);
  const results = await resolveImages(images, { sources: [connect(registry).client] });
  expect([...results.values()].map((result: any) => result.digest ?? result.code)).toEqual(digests);
  expect(registry.requests.length).toBeLessThan(3 * names.length);
});

test("Docker Hub's remaining quota reaches onEvent", async () => {
  const hub = await startVendor(dockerHub);
  hub.push('library/app:1', ['linux/amd64']);
  const { resolveUnchecked: resolve, eventsOf } = connect(hub);
  await resolve('library/app:1');
  expect(eventsOf('rate-limit')).toEqual([
    { type: 'rate-limit', host: hub.host, limited: false, limit: 100, remaining: 76, windowSeconds: 21600 },
  ]);
});

test('a blank quota is no quota', async () => {
  const registry = await startRegistry();
  registry.inject(faults.headers({ 'ratelimit-limit': ';w=21600', 'ratelimit-remaining': ';w=21600' }));
  const { resolve, eventsOf } = connect(registry);
  await resolve('sample/web:1');
  expect(eventsOf('rate-limit')).toEqual([]);
});

test('a spent quota is in the error and is not retried, and a known tag still resolves by HEAD', async () => {
  const hub = await startVendor(dockerHub);
  const digest = hub.push('library/app:1', ['linux/amd64']);
  hub.push('library/app:2', ['linux/amd64']);
  const { resolve, eventsOf } = connect(hub);
  await resolve('library/app:1');
  hub.inject(() => QUOTA_SPENT, { on: 'manifest', method: 'GET' });

  const { code, message } = await failure(resolve('library/app:2'));
  expect([code, message]).toEqual(['RATE_LIMITED', expect.stringMatching(/pull rate limit.*0 of 100 remaining/)]);
  expect(eventsOf('rate-limit').at(-1)).toMatchObject({ limited: true, remaining: 0, limit: 100 });
  expect(hub.requests.filter(({ status }) => status === 429)).toHaveLength(1);
  expect((await resolve('library/app:1')).digest).toBe(digest);
});

test('a 429 from the token service is a rate limit, not a refused login', async () => {
  const auth = { username: 'ci', password: 'secret' };
  const registry = await startRegistry({ auth });
  registry.inject(faults.status(429, { details: 'too many failed login attempts' }), { on: 'token' });
  const { resolve } = connect(registry, { credentials: () => [auth], retries: 0 });
  expect(await failure(resolve('sample/web:1'))).toMatchObject({
    code: 'RATE_LIMITED',
    message: expect.stringContaining('too many failed login attempts'),
  });
});
