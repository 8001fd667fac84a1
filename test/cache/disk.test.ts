import { createHash } from 'node:crypto';
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { RegistryClient } from 'image-placement';
import { describe, expect, onTestFinished, test } from 'vitest';
import { status } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';
import { certificates } from '../support/tls.js';

const login = { username: 'deploy', password: 'correct-horse' };

function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'image-placement-cache-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

async function setUp(auth: typeof login | undefined = undefined) {
  const registry = await startRegistry({ images: {}, auth });
  const digest = registry.push('app:1', 'windows(10.0.17763.1)/amd64');
  const directory = join(temporaryFolder(), 'not', 'there yet');
  const folder = join(directory, 'v1');
  // A new client has nothing in memory, just as a new process has not.
  const fresh = (cache = {}, logins = auth ? [auth] : []) =>
    new RegistryClient({ retries: 0, credentials: () => logins, cache: { directory, ...cache } });
  const entries = () =>
    readdirSync(folder)
      .filter((name) => name.endsWith('.json'))
      .map((name) => join(folder, name));
  return { registry, digest, directory, folder, fresh, entries, image: `${registry.host}/app:1` };
}

test.each([undefined, login])(
  'a new client spends no GET on an unchanged tag, and no request on a digest (%j)',
  async (auth) => {
    const { registry, digest, fresh, image } = await setUp(auth);
    const first = await fresh().resolve(image);
    registry.requests.length = 0;
    expect((await fresh().resolve(`${image}@${digest}`)).manifests).toEqual(first.manifests);
    expect(await fresh({ tagTtlMs: 60_000 }).resolve(image)).toEqual(first);
    expect(registry.requests).toEqual([]);
    expect(await fresh().resolve(image)).toEqual(first);
    expect(registry.count('manifest', 'GET') + registry.count('blob')).toBe(0);
  },
);

test('a new client sees a push, and the next one has the new answer for an outage', async () => {
  const { registry, fresh, image } = await setUp();
  await fresh().resolve(image);
  const digest = registry.push('app:1', ['linux/arm64']);
  expect((await fresh().resolve(image)).digest).toBe(digest);
  await registry.close();
  expect(await fresh({ staleIfErrorMs: 60_000 }).resolve(image)).toMatchObject({ digest, freshness: 'stale' });
});

test('a deleted tag is forgotten on disk too', async () => {
  const { registry, fresh, image } = await setUp();
  await fresh().resolve(image);
  registry.inject(status(404));
  await expect(fresh().resolve(image)).rejects.toMatchObject({ code: 'NOT_FOUND' });
  await registry.close();
  await expect(fresh({ staleIfErrorMs: 60_000 }).resolve(image)).rejects.toMatchObject({ code: 'UNREACHABLE' });
});

describe('logins', () => {
  test('another login, or none, finds nothing', async () => {
    const { digest, fresh, image } = await setUp(login);
    await fresh().resolve(image);
    for (const logins of [[], [{ ...login, password: 'wrong' }]]) {
      await expect(fresh({}, logins).resolve(`${image}@${digest}`)).rejects.toMatchObject({ code: 'DENIED' });
    }
  });

  test('the files are private, hold no secret, and are named differently in each folder', async () => {
    const { registry, folder, fresh, image } = await setUp(login);
    await fresh().resolve(image);
    const names = readdirSync(folder);
    const stored = names.map((name) => name + readFileSync(join(folder, name), 'utf8')).join();
    const sent = registry.requests.flatMap(({ headers }) => headers.authorization?.split(' ')[1] ?? []);
    const quickHash = createHash('sha256').update(JSON.stringify(login)).digest('hex');
    for (const secret of [login.password, quickHash, ...sent]) expect(stored).not.toContain(secret);
    if (process.platform !== 'win32')
      expect(names.map((name) => statSync(join(folder, name)).mode & 0o077)).toEqual([0, 0, 0]);

    const other = temporaryFolder();
    await fresh({ directory: other }).resolve(image);
    expect(readdirSync(join(other, 'v1')).filter((name) => names.includes(name))).toEqual(['salt']);
  });

  test('a damaged salt is replaced', async () => {
    const { registry, digest, folder, fresh, image } = await setUp(login);
    await fresh().resolve(image);
    writeFileSync(join(folder, 'salt'), '');
    await fresh().resolve(image);
    await registry.close();
    expect((await fresh().resolve(`${image}@${digest}`)).digest).toBe(digest);
  });
});

test.each([
  ['emptied', () => ''],
  ['cut short', (text: string) => text.slice(0, 100)],
  ['altered', (text: string) => text.replace('amd64', 'arm64')],
  ['other JSON', () => '[null]'],
  ['huge', (text: string) => text + ' '.repeat(9 * 2 ** 20)],
])('an entry that is %s is a miss, and is written again', async (_name, damage) => {
  const { registry, fresh, entries, image } = await setUp();
  const first = await fresh().resolve(image);
  for (const path of entries()) writeFileSync(path, damage(readFileSync(path, 'utf8')));
  for (let n = 0; n < 2; n += 1) expect(await fresh({ tagTtlMs: 60_000 }).resolve(image)).toEqual(first);
  expect(registry.count('manifest')).toBe(2);
});

test("an entry under another image's name is a miss", async () => {
  const { registry, fresh, entries, image } = await setUp();
  await fresh().resolve(image);
  const text = readFileSync(entries()[0]);
  const digest = registry.push('app:2', ['linux/arm64']);
  await fresh().resolve(`${registry.host}/app:2`);
  for (const path of entries()) writeFileSync(path, text);
  expect((await fresh({ tagTtlMs: 60_000 }).resolve(`${registry.host}/app:2`)).digest).toBe(digest);
});

test.each([undefined, login])('a folder that cannot be written costs only a warning (%j)', async (auth) => {
  const { digest, fresh, image } = await setUp(auth);
  const directory = join(temporaryFolder(), 'file');
  writeFileSync(directory, '');
  expect(await fresh({ directory }).resolve(image)).toMatchObject({
    digest,
    warnings: [{ code: 'CACHE_UNAVAILABLE', message: expect.stringContaining(directory) }],
  });
});

test('a folder that is removed under a running client comes back', async () => {
  const { directory, fresh, entries, image } = await setUp();
  const client = fresh();
  await client.resolve(image);
  rmSync(directory, { recursive: true });
  expect((await client.resolve(image)).warnings).toEqual([]);
  expect(entries()).toHaveLength(2);
});

test('the folder stays within the bound, loses what a killed writer left, and keeps what is not ours', async () => {
  const { registry, folder, fresh, entries } = await setUp();
  mkdirSync(folder, { recursive: true });
  const temporary = (id: string) => `.image-placement-${process.ppid}.${id}.tmp`;
  const [abandoned, inProgress, foreign] = [temporary('a'), temporary('b'), 'notes'].map((name) => join(folder, name));
  for (const path of [abandoned, inProgress, foreign]) writeFileSync(path, 'x');
  for (const path of [abandoned, foreign]) utimesSync(path, 0, 0);
  const cache = { maxBytes: 10 * 4096 };
  const pinned = Array.from(
    { length: 30 },
    (_, n) => `${registry.host}/app@${registry.push(`app:v${n}`, ['linux/amd64'])}`,
  );
  const client = fresh(cache);
  for (const [n, image] of pinned.entries()) {
    await (n < 15 ? client : fresh(cache)).resolve(image);
    expect(entries().length).toBeLessThanOrEqual(10);
  }
  expect([abandoned, inProgress, foreign].map((path) => existsSync(path))).toEqual([false, true, true]);
  await registry.close();
  expect((await fresh(cache).resolve(pinned[29])).kind).toBe('index');
});

test('clients that start together on an empty folder all leave usable entries', async () => {
  const { registry, fresh, image } = await setUp(login);
  const pinned = Array.from(
    { length: 6 },
    (_, n) => `${registry.host}/app@${registry.push(`app:v${n}`, ['linux/amd64'])}`,
  );
  const results = await Promise.all(pinned.flatMap((own) => [fresh().resolve(own), fresh().resolve(image)]));
  expect(results.flatMap(({ warnings }) => warnings)).toEqual([]);
  await registry.close();
  const client = fresh({ tagTtlMs: 60_000 });
  for (const name of [image, ...pinned]) expect((await client.resolve(name)).freshness).toBe('live');
});

// The fixture was written by release 1.0 and must never be written again: later releases have to read it.
describe('a folder of format 1', () => {
  const INDEX = 'sha256:84a1bfd5f9fe0c7b6a797113523e8f669f9a49150cb8d199214d474f6bd4b640';
  const SINGLE = 'sha256:4a85ff8b53ad9f9778758fd2958f0fbe7317299de4bca98aa7c831ff23ccfd0d';

  function offline(logins: (typeof login)[]) {
    const directory = temporaryFolder();
    cpSync(new URL('../fixtures/v1/cache', import.meta.url), directory, { recursive: true });
    const dispatcher = { request: () => Promise.reject(new Error('offline')) };
    return new RegistryClient({
      dispatcher,
      retries: 0,
      credentials: () => logins,
      cache: { directory, staleIfErrorMs: Infinity },
    });
  }

  test('gives its anonymous answers', async () => {
    const platforms = [
      { os: 'linux', architecture: 'arm', variant: 'v7' },
      { os: 'windows', architecture: 'amd64', osVersion: '10.0.20348.1' },
    ];
    const client = offline([]);
    expect(await client.resolve(`registry.example/public@${INDEX}`)).toMatchObject({
      kind: 'index',
      platforms,
      freshness: 'live',
    });
    expect(await client.resolve('registry.example/public:1')).toMatchObject({
      digest: INDEX,
      platforms,
      freshness: 'stale',
    });
    await expect(client.resolve('registry.example/private:1')).rejects.toMatchObject({ code: 'UNREACHABLE' });
  });

  test("gives a login's answers to that login", async () => {
    expect(await offline([login]).resolve('registry.example/private:1')).toMatchObject({
      digest: SINGLE,
      kind: 'manifest',
      manifests: [{ platform: { os: 'linux', architecture: 'arm64' }, digest: SINGLE }],
    });
  });
});

test('authFor does not trust the login of an earlier process', async () => {
  const { registry, fresh, image, digest } = await setUp(login);
  const next = { username: 'deploy', password: 'rotated' };
  await fresh({}, [login, next]).resolve(image);
  registry.setAuth(next);
  await sleep(2);
  const header = await fresh({}, [login, next]).authFor(`${image}@${digest}`);
  expect(JSON.parse(Buffer.from(header!.base64, 'base64url').toString())).toMatchObject(next);
});

test('an answer does not cross to a client without the certificate', async () => {
  const { ca, client } = await certificates();
  const registry = await startRegistry({ images: {}, tls: { ca, requestCert: true, rejectUnauthorized: true } });
  const image = `${registry.host}/app@${registry.push('app:1', ['linux/amd64'])}`;
  const cache = { directory: temporaryFolder() };
  const resolve = (host: object) =>
    new RegistryClient({ credentials: [], cache, hosts: { [registry.host]: host } }).resolve(image);
  await resolve({ ca, ...client });
  await expect(resolve({ ca })).rejects.toMatchObject({ code: 'TLS' });
});

test("an answer does not cross to another of a mirror's prefixes", async () => {
  const { registry, directory, image } = await setUp();
  for (const architecture of ['amd64', 'arm64']) {
    const digest = registry.push(`${architecture}/app:1`, [`linux/${architecture}`]);
    const hosts = { [registry.host]: { mirrors: [`${registry.host}/${architecture}`] } };
    const client = new RegistryClient({ credentials: [], hosts, cache: { directory, tagTtlMs: 60_000 } });
    expect((await client.resolve(image)).digest).toBe(digest);
  }
});

test('a maintenance page does not cost the answer that would stand in', async () => {
  const { registry, fresh, image } = await setUp();
  await fresh().resolve(image);
  registry.inject(status(200, '<html>Back soon</html>'), { times: 2 });
  await expect(fresh().resolve(image)).rejects.toMatchObject({ code: 'INVALID_MANIFEST' });
  registry.inject(status(503));
  expect((await fresh({ staleIfErrorMs: 60_000 }).resolve(image)).freshness).toBe('stale');
});

test('a tag that getManifest saw move does not stand in', async () => {
  const { registry, fresh, image } = await setUp();
  await fresh().resolve(image);
  registry.push('app:1', 'linux/arm64');
  await fresh().getManifest(image);
  registry.inject(status(503));
  await expect(fresh({ staleIfErrorMs: 60_000 }).resolve(image)).rejects.toMatchObject({ code: 'UNREACHABLE' });
});
