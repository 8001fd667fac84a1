import { RegistryClient, staticCredentials } from 'image-placement';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { silence, status, until } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';

const login = { username: 'deploy', password: 'correct-horse' };

async function setUp(options = {}, auth: typeof login | undefined = undefined) {
  const registry = await startRegistry({ images: {}, auth });
  const digest = registry.push('app:1', ['linux/amd64']);
  const events: any[] = [];
  const client = new RegistryClient({ retries: 0, onEvent: (event) => events.push(event), ...options });
  const hits = () => events.filter(({ type }) => type === 'cache-hit').map(({ state }) => state);
  return { registry, client, digest, hits, image: `${registry.host}/app:1` };
}

function travelInTime(ms: number) {
  vi.setSystemTime(Date.now() + ms);
}

afterEach(() => vi.useRealTimers());

describe('tagTtlMs', () => {
  test('a tag costs no request until it has passed', async () => {
    const { registry, client, digest, image, hits } = await setUp({ cache: { tagTtlMs: 60_000 } });
    await client.resolve(image);
    const moved = registry.push('app:1', ['linux/arm64']);
    expect(await client.resolve(image)).toMatchObject({ digest, freshness: 'live' });
    expect(registry.requests.map(({ method }) => method)).toEqual(['GET', 'HEAD']);
    expect(hits()).toEqual(['fresh']);
    travelInTime(60_000);
    expect((await client.resolve(image)).digest).toBe(moved);
  });

  test('a clock that is set back does not lengthen it', async () => {
    const { client, image, hits } = await setUp({ cache: { tagTtlMs: 60_000 } });
    await client.resolve(image);
    travelInTime(-3_600_000);
    await client.resolve(image);
    expect(hits()).toEqual(['revalidated']);
  });
});

describe('staleIfErrorMs', () => {
  const cache = { staleIfErrorMs: 60_000 };

  test.each([
    ['a 503', status(503)],
    ['a 429', status(429, '', { 'retry-after': '3600' })],
    ['silence', silence],
  ])('a known answer stands in during %s, with a warning', async (_name, fault) => {
    const { registry, client, digest, image, hits } = await setUp({ cache, timeoutMs: 1500 });
    await client.resolve(image);
    registry.inject(fault);
    expect(await client.resolve(image)).toMatchObject({
      digest,
      freshness: 'stale',
      warnings: [{ code: 'STALE_ANSWER', image, message: expect.stringContaining(registry.host) }],
    });
    expect(hits()).toEqual(['stale']);
    await expect(client.getManifest(image)).rejects.toMatchObject({ name: 'PlacementError' });
  });

  test('it is off by default, yet a known digest still resolves', async () => {
    const { registry, client, digest, image } = await setUp();
    await client.resolve(image);
    await registry.close();
    await expect(client.resolve(image)).rejects.toMatchObject({ code: 'UNREACHABLE' });
    expect(await client.resolve(`${image}@${digest}`)).toMatchObject({ digest, freshness: 'live', warnings: [] });
  });

  test('it counts from the last confirmation, which a stale answer is not', async () => {
    const { registry, client, image } = await setUp({ cache });
    await client.resolve(image);
    travelInTime(50_000);
    await client.resolve(image);
    await registry.close();
    travelInTime(50_000);
    expect((await client.resolve(image)).freshness).toBe('stale');
    travelInTime(10_000);
    await expect(client.resolve(image)).rejects.toMatchObject({ code: 'UNREACHABLE' });
  });

  test.each([
    [404, 'NOT_FOUND'],
    [403, 'DENIED'],
  ])('a %i is no outage, and the old answer does not return in a later one', async (code, expected) => {
    const { registry, client, image } = await setUp({ cache });
    await client.resolve(image);
    registry.inject(status(code));
    await expect(client.resolve(image)).rejects.toMatchObject({ code: expected });
    await registry.close();
    await expect(client.resolve(image)).rejects.toMatchObject({ code: 'UNREACHABLE' });
  });

  test('an answer that the registry has said is out of date does not stand in', async () => {
    const { registry, client, image } = await setUp({ cache });
    await client.resolve(image);
    registry.push('app:1', ['linux/arm64']);
    registry.inject(status(429, '', { 'ratelimit-remaining': '0;w=21600' }), { method: 'GET' });
    await expect(client.resolve(image)).rejects.toMatchObject({ code: 'RATE_LIMITED' });
  });
});

describe('the bound', () => {
  test('the answers used longest ago make room', async () => {
    const { registry, client } = await setUp({ cache: { maxBytes: 16_000 } });
    const pinned = Array.from(
      { length: 40 },
      (_, n) => `${registry.host}/app@${registry.push(`app:v${n}`, ['linux/amd64'])}`,
    );
    for (const image of pinned) await client.resolve(image);
    await client.resolve(pinned[39]);
    expect(registry.count('manifest', 'GET')).toBe(40);
    await client.resolve(pinned[0]);
    expect(registry.count('manifest', 'GET')).toBe(41);
  });

  test.each([0, 1])('with maxBytes %i nothing is kept, and everything works', async (maxBytes) => {
    const { registry, client, digest, image } = await setUp({ cache: { maxBytes } });
    for (let n = 0; n < 2; n += 1) expect((await client.resolve(image)).digest).toBe(digest);
    expect(registry.count('manifest', 'GET')).toBe(2);
  });
});

describe('logins', () => {
  test('nothing crosses to a client with other logins, or none, though the connection does', async () => {
    const { registry, client, digest, image } = await setUp({ cache: { tagTtlMs: Infinity }, credentials: [] }, login);
    const tenant = client.withCredentials(staticCredentials({ [registry.host]: login }));
    await tenant.resolve(image);
    const connections = registry.connections();
    for (const other of [client, client.withCredentials(() => [{ ...login, password: 'wrong' }])]) {
      await expect(other.resolve(image)).rejects.toMatchObject({ code: 'DENIED' });
      await expect(other.resolve(`${image}@${digest}`)).rejects.toMatchObject({ code: 'DENIED' });
      await expect(other.getManifest(`${image}@${digest}`)).rejects.toMatchObject({ code: 'DENIED' });
    }
    expect(registry.connections()).toBeLessThanOrEqual(connections + 1);
  });

  test('nothing outlives the login that fetched it', async () => {
    let logins = [login];
    const { client, digest, image } = await setUp({ credentials: () => logins }, login);
    await client.resolve(image);
    logins = [];
    await expect(client.resolve(`${image}@${digest}`)).rejects.toMatchObject({ code: 'DENIED' });
  });

  test('a digest known in one repository is not known in another', async () => {
    const { registry, client, digest, image } = await setUp();
    await client.resolve(image);
    await expect(client.resolve(`${registry.host}/other@${digest}`)).rejects.toMatchObject({ code: 'NOT_FOUND' });
  });

  test('a token is used until shortly before it expires', async () => {
    const { registry, client, image } = await setUp({ credentials: () => [login] }, login);
    await client.resolve(image);
    travelInTime(280_000);
    await client.resolve(image);
    expect(registry.count('token')).toBe(1);
    travelInTime(16_000);
    await client.resolve(image);
    expect(registry.count('token')).toBe(2);
  });

  test('the login that worked is tried first from then on, and authFor gives it without a request', async () => {
    const { registry, client, image } = await setUp(
      { credentials: () => [{ ...login, password: 'old' }, login] },
      login,
    );
    await client.resolve(image);
    registry.requests.length = 0;
    await client.resolve(image);
    expect(JSON.parse(Buffer.from((await client.authFor(image))!.base64, 'base64url').toString())).toMatchObject(login);
    expect(registry.requests.map(({ method }) => method)).toEqual(['HEAD']);
  });
});

describe('sharing', () => {
  test("one caller's abort does not touch the others", async () => {
    const { registry, client, digest, image } = await setUp();
    const controller = new AbortController();
    const first = client.resolve(image, controller).catch((reason) => reason);
    const second = client.resolve(image);
    registry.inject(until(first));
    await vi.waitFor(() => expect(registry.requests).toHaveLength(1), 5000);
    controller.abort('mine');
    expect([await first, (await second).digest]).toEqual(['mine', digest]);
    expect(registry.count('manifest', 'GET')).toBe(1);
  });

  test('an abort does not end the token request that another image waits for', async () => {
    const { registry, client, image } = await setUp({ credentials: () => [login] }, login);
    const digest = registry.push('app:2', ['linux/arm64']);
    const controller = new AbortController();
    const first = client.resolve(image, controller).catch((reason) => reason);
    const second = client.resolve(`${registry.host}/app:2`);
    registry.inject(until(first), { on: 'token' });
    await vi.waitFor(() => expect(registry.count('token')).toBe(1), 5000);
    controller.abort('mine');
    expect((await second).digest).toBe(digest);
  });

  test('the request ends when its last caller leaves, and a later call starts afresh', async () => {
    const { registry, client, digest, image } = await setUp();
    const controller = new AbortController();
    const closed = vi.fn();
    registry.inject((_normal, _request, response) => (response.once('close', closed), controller.abort('gone')), {
      times: 1,
    });
    await expect(client.resolve(image, controller)).rejects.toBe('gone');
    await vi.waitFor(() => expect(closed).toHaveBeenCalled(), 5000);
    expect((await client.resolve(image)).digest).toBe(digest);
  });

  test('a call that is aborted in the queue sends nothing', async () => {
    const { registry, client, image } = await setUp({ concurrency: 1 });
    const controller = new AbortController();
    const first = client.resolve(image);
    const queued = client.resolve(`${registry.host}/app:2`, controller).catch((reason) => reason);
    registry.inject((...parts) => (controller.abort('gone'), until(queued)(...parts)));
    await first;
    await client.resolve(image);
    expect(await queued).toBe('gone');
    expect(registry.requests.map(({ path }) => path).filter((path) => !path.includes('sha256:'))).toEqual(
      Array(2).fill('/v2/app/manifests/1'),
    );
  });

  test('a failure is shared but not kept, and carries the name as each caller wrote it', async () => {
    const { registry, client } = await setUp();
    const names = [`${registry.host}/app`, `${registry.host}/app:latest`];
    expect(await Promise.all(names.map((name) => client.resolve(name).catch(({ image }) => image)))).toEqual(names);
    expect(registry.requests).toHaveLength(1);
    const digest = registry.push('app:latest', ['linux/amd64']);
    expect((await client.resolve(names[0])).digest).toBe(digest);
  });

  test('a caller may alter its answer', async () => {
    const { client, digest, image } = await setUp();
    const pinned = `${image}@${digest}`;
    const [mine, theirs] = await Promise.all([client.resolve(pinned), client.resolve(pinned)]);
    mine.manifests[0].platform.os = mine.platforms[0].os = 'altered';
    (await client.getManifest(pinned)).bytes.fill(0);
    expect(JSON.stringify([theirs, await client.resolve(pinned)])).not.toContain('altered');
    expect(JSON.parse(Buffer.from((await client.getManifest(pinned)).bytes).toString()).schemaVersion).toBe(2);
  });
});
