import { RegistryClient, staticCredentials } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { delay, headers, status } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';

const MULTI = ['linux/amd64', 'linux/arm64'];
const login = { username: 'deploy', password: 'correct-horse' };

describe.each([
  ['plain HTTP', {}],
  ['HTTP/1.1 over TLS', { tls: true }],
  ['HTTP/2', { http2: true }],
])('over %s', (_name, transport) => {
  async function setUp(repositories: number, options = {}) {
    const registry = await startRegistry({ images: {}, auth: login, ...transport });
    const pushed = new Map<string, string>();
    for (let n = 0; n < repositories; n += 1) {
      pushed.set(`${registry.host}/app${n}:multi`, registry.push(`app${n}:multi`, MULTI));
      pushed.set(`${registry.host}/app${n}:single`, registry.push(`app${n}:single`, 'linux/arm64'));
    }
    const credentials = staticCredentials({ [registry.host]: login });
    const client = new RegistryClient({ credentials, hosts: registry.hosts, ...options });
    const digests = async (names = [...pushed.keys()]) =>
      (await Promise.all(names.map((name) => client.resolve(name)))).map(({ digest }) => digest);
    return { registry, client, pushed, digests };
  }

  test('a cold batch costs one challenge, a token for each repository, a GET for each document, and a HEAD for each entry', async () => {
    const { registry, pushed, digests } = await setUp(20);
    expect(await digests()).toEqual([...pushed.values()]);
    expect(registry.requests.filter((request) => request.status === 401)).toHaveLength(1);
    expect(registry.count('token')).toBe(20);
    expect([registry.count('manifest', 'GET'), registry.count('manifest', 'HEAD')]).toEqual([41, 40]);
    expect(registry.count('blob')).toBe(20);
    const scopes = registry.requests
      .filter(({ kind }) => kind === 'token')
      .map(({ url }) => url.searchParams.getAll('scope'));
    expect(scopes.every((scope) => scope.length === 1)).toBe(true);
  });

  test('unchanged tags cost one HEAD each, on connections that stay open', async () => {
    const { registry, client, pushed, digests } = await setUp(5);
    await digests();
    const connections = registry.connections();
    registry.requests.length = 0;
    for (const [name, digest] of pushed) expect((await client.resolve(name)).digest).toBe(digest);
    expect(registry.requests.map(({ method }) => method)).toEqual(Array(10).fill('HEAD'));
    expect(registry.connections()).toBe(connections);
  });

  test('a digest that a tag has led to costs no request', async () => {
    const { registry, pushed, digests } = await setUp(2);
    await digests();
    registry.requests.length = 0;
    expect(await digests([...pushed].map(([name, digest]) => `${name}@${digest}`))).toEqual([...pushed.values()]);
    expect(registry.requests).toEqual([]);
  });

  test('1,000 concurrent calls for one image are one look-up', async () => {
    const { registry, pushed, digests } = await setUp(1);
    const [[name, digest]] = pushed;
    expect(await digests(Array(1000).fill(name))).toEqual(Array(1000).fill(digest));
    expect(registry.requests.map(({ kind }) => kind)).toEqual([
      'manifest',
      'token',
      'manifest',
      'manifest',
      'manifest',
    ]);
  });

  test('no more requests are in flight than `concurrency` allows', async () => {
    const { registry, pushed, digests } = await setUp(10, { concurrency: 3 });
    let [now, most] = [0, 0];
    registry.inject(async (...parts) => {
      most = Math.max(most, (now += 1));
      const reply = await delay(10)(...parts);
      now -= 1;
      return reply;
    });
    expect(await digests()).toEqual([...pushed.values()]);
    expect(most).toBeGreaterThan(1);
    expect(most).toBeLessThanOrEqual(3);
  });
});

test('a moved tag is seen by the next call (nodejs/node#56710)', async () => {
  const registry = await startRegistry({ images: { 'node:22': ['linux/amd64'] } });
  const client = new RegistryClient();
  expect((await client.resolve(`${registry.host}/node:22`)).platforms).toHaveLength(1);
  const digest = registry.push('node:22', MULTI);
  expect(await client.resolve(`${registry.host}/node:22`)).toMatchObject({
    digest,
    platforms: [{ architecture: 'amd64' }, { architecture: 'arm64' }],
  });
});

test.each([
  ['answers 404 (crazy-max/diun#1614)', status(404)],
  ['answers 405', status(405)],
  ['answers 501', status(501)],
  ['has no digest', headers({ 'docker-content-digest': undefined })],
  ['names bytes that we never saw', headers({ 'docker-content-digest': `sha256:${'0'.repeat(64)}` })],
])('a HEAD that %s is followed by one GET, and the config is not read again', async (_name, fault) => {
  const registry = await startRegistry({ images: {} });
  const digest = registry.push('app:1', 'linux/arm64');
  const client = new RegistryClient();
  await client.resolve(`${registry.host}/app:1`);
  registry.inject(fault, { method: 'HEAD' });
  registry.requests.length = 0;
  expect((await client.resolve(`${registry.host}/app:1`)).digest).toBe(digest);
  expect(registry.requests.map(({ method }) => method)).toEqual(['HEAD', 'GET']);
});

test.each([
  [429, 1, ['HEAD', 'HEAD']],
  [502, 2, ['HEAD', 'HEAD', 'HEAD']],
  [500, Infinity, ['HEAD', 'HEAD', 'HEAD', 'GET']],
])("a tag's HEAD that gets %i, %d times, is repeated before a GET is spent", async (code, times, methods) => {
  const registry = await startRegistry({ images: {} });
  const digest = registry.push('app:1', 'linux/arm64');
  const client = new RegistryClient();
  await client.resolve(`${registry.host}/app:1`);
  registry.inject(status(code), { method: 'HEAD', times });
  registry.requests.length = 0;
  expect((await client.resolve(`${registry.host}/app:1`)).digest).toBe(digest);
  expect(registry.requests.map(({ method }) => method)).toEqual(methods);
});

test("a tag's HEAD that keeps getting 429 is followed by no GET", async () => {
  const registry = await startRegistry({ images: { 'app:1': 'linux/arm64' } });
  const client = new RegistryClient({ retries: 0 });
  await client.resolve(`${registry.host}/app:1`);
  registry.inject(status(429));
  registry.requests.length = 0;
  await expect(client.resolve(`${registry.host}/app:1`)).rejects.toMatchObject({ code: 'RATE_LIMITED' });
  expect(registry.requests.map(({ method }) => method)).toEqual(['HEAD']);
});

test('a call after a push does not join a look-up that has already read the tag', async () => {
  const registry = await startRegistry({ images: {} });
  const client = new RegistryClient({ credentials: [] });
  const resolve = async () => (await client.resolve(`${registry.host}/app:1`)).digest;
  const old = registry.push('app:1', 'linux/amd64');
  let second: Promise<string | undefined> | undefined;
  let pushed;
  const pushMeanwhile = (normal: any) => {
    pushed = registry.push('app:1', ['linux/arm64']);
    second = resolve();
    return normal;
  };
  registry.inject(pushMeanwhile, { on: 'blob', times: 1 });
  expect([await resolve(), await second]).toEqual([old, pushed]);
});
