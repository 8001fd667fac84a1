import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { resolveImages, selectManifest } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { describe, expect, onTestFinished, test } from 'vitest';
import { scratch } from '../offline/archives.js';
import { AMD, answer as writtenAnswer, ARM64, codes } from '../support/answers.js';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { OCI_INDEX } from '../support/registry.js';
import { deadHost } from '../support/server.js';
import { app, isFor, startLab } from './support.js';

const SPARSE = [app(AMD), { ...app(ARM64), absent: true }];
const WHOLE = [app(AMD), app(ARM64)];

describe("'present'", () => {
  test('drops the child that is 404 (distribution/distribution#3536), unless `verify` is false', async () => {
    const { push, resolve, client, image } = await startLab();
    push(SPARSE);
    const unchecked = await client.resolve(image, { verify: false });
    expect([platformsOf(unchecked), unchecked.verified, codes(unchecked)]).toEqual([[AMD, ARM64], undefined, []]);
    const answer = await resolve('present');
    expect([platformsOf(answer), answer.verified]).toEqual([[AMD], 'present']);
    expect(answer.warnings).toEqual([{ code: 'PLATFORM_ABSENT', image, message: expect.stringContaining(ARM64) }]);
    expect(answer.manifests.map(({ present }) => present)).toEqual([true, false]);
    expect(selectManifest(answer, ARM64)).toBeUndefined();
  });

  test('costs one HEAD for each child, and none for an attestation or for a platform that is not wanted', async () => {
    const { registry, client } = await startLab({ images: { 'web:1': [AMD, ARM64, 'linux/arm/v6', 'linux/arm/v7'] } });
    const image = `${registry.host}/web:1`;
    await client.resolve(image, { verify: 'present' });
    expect(registry.requests.map(({ method }) => method)).toEqual(['GET', 'HEAD', 'HEAD', 'HEAD', 'HEAD']);
    const answer = await client.resolve(image, { verify: { level: 'present', platforms: ['amd64', 'linux/arm/v7'] } });
    expect(answer.manifests.map(({ present }) => present)).toEqual([true, undefined, undefined, true]);
  });

  test('gives NOT_FOUND with no child left, so that the next source is tried', async () => {
    const { push, resolve, client, image } = await startLab();
    push([{ ...app(AMD), absent: true }]);
    expect(await failure(resolve('present'))).toMatchObject({
      code: 'NOT_FOUND',
      message: expect.stringContaining(AMD),
    });
    const other = { name: 'other', resolve: async () => writtenAnswer([ARM64], { verified: 'present' }) };
    const answers = await resolveImages([image], { sources: [client, other], verify: 'present' });
    expect(answers.get(image)).toMatchObject({ platforms: [{ architecture: 'arm64' }], warnings: [] });
  });

  test.each([404, 405])('takes a HEAD that gets %i for no proof', async (code) => {
    const { registry, push, resolve } = await startLab();
    push(WHOLE);
    registry.inject(faults.status(code), { method: 'HEAD' });
    expect(await resolve('present')).toMatchObject({ verified: 'present', warnings: [] });
  });

  test.each([429, 503])('repeats a HEAD that gets %i, and sends no GET for it', async (code) => {
    const { registry, push, resolve } = await startLab();
    push(WHOLE);
    registry.inject(faults.status(code), { method: 'HEAD', times: 2 });
    expect(await resolve('present')).toMatchObject({ verified: 'present', warnings: [] });
    expect([registry.count('manifest', 'GET'), registry.count('manifest', 'HEAD')]).toEqual([1, 4]);
  });

  test.each([403, 503])('leaves a child that gets %i unverified', async (code) => {
    const { registry, push, resolve } = await startLab({}, { retries: 0 });
    registry.inject(faults.status(code), { on: isFor(push(SPARSE).children[1].entry.digest) });
    const answer = await resolve('present');
    expect([platformsOf(answer), answer.verified, codes(answer)]).toEqual([[AMD, ARM64], undefined, ['UNVERIFIED']]);
  });

  test('leaves out a missing child whose entry names no platform, until it is pushed', async () => {
    const { repository, push, resolve } = await startLab();
    const { children } = push(SPARSE);
    repository.putManifest({ manifests: children.map(({ manifest }) => manifest) }, OCI_INDEX, { tag: '1' });
    const answer = await resolve('present');
    expect([platformsOf(answer), codes(answer)]).toEqual([[AMD], ['PLATFORM_ABSENT']]);
    push(WHOLE, '2');
    expect(platformsOf(await resolve('present'))).toEqual([AMD, ARM64]);
  });

  test('is trusted as long as a tag is, also for a digest', async () => {
    const { registry, repository, push, client } = await startLab();
    const { top, children } = push(WHOLE);
    const { client: patient } = connect(registry, { cache: { tagTtlMs: 60_000 } });
    const platformsBy = async (each: typeof client) =>
      platformsOf(await each.resolve(`${registry.host}/app@${top.digest}`, { verify: 'content' }));
    await Promise.all([client, patient].map(platformsBy));
    repository.manifests.delete(children[1].entry.digest);
    expect(await Promise.all([client, patient].map(platformsBy))).toEqual([[AMD], [AMD, ARM64]]);
  });

  test('asks again for a single manifest that the cache knows by its digest', async () => {
    const { registry, repository, push, client } = await startLab();
    const { digest } = push(app(AMD)).top;
    const resolve = () => client.resolve(`${registry.host}/app@${digest}`, { verify: 'present' });
    expect([(await resolve()).verified, registry.count('manifest')]).toEqual(['present', 1]);
    repository.manifests.delete(digest);
    expect((await failure(resolve())).code).toBe('NOT_FOUND');
  });

  test('asks nothing more of a registry that is down, and keeps what the stale answer knew', async () => {
    const { registry, push, resolve } = await startLab({}, { retries: 0, cache: { staleIfErrorMs: 60_000 } });
    const { children } = push(SPARSE);
    await resolve('present');
    registry.requests.length = 0;
    registry.inject(faults.status(503));
    const answer = await resolve('present');
    expect([platformsOf(answer), codes(answer)]).toEqual([[AMD], ['STALE_ANSWER', 'PLATFORM_ABSENT', 'UNVERIFIED']]);
    expect(registry.requests.filter(isFor(children[0].entry.digest))).toEqual([]);
  });
});

describe('with mirrors', () => {
  async function through(mirrors: string[], origin: string, settings: object = {}, verify?: any) {
    const { client } = connect({ host: origin }, { retries: 0, hosts: { [origin]: { mirrors, ...settings } } });
    const answer = await client.resolve(`${origin}/app:1`, { verify });
    return [platformsOf(answer), codes(answer)];
  }

  test('a child is absent only if every endpoint lacks it', async () => {
    const [sparse, whole, alsoSparse] = await Promise.all([startLab(), startLab(), startLab()]);
    for (const each of [sparse, alsoSparse]) each.push(SPARSE);
    whole.push(WHOLE);
    const { host } = sparse.registry;
    expect(await through([host], whole.registry.host, {}, 'present')).toEqual([[AMD, ARM64], []]);
    expect(await through([host], alsoSparse.registry.host, {}, 'present')).toEqual([[AMD], ['PLATFORM_ABSENT']]);
    expect(await through([await deadHost()], host, {}, 'present')).toEqual([[AMD, ARM64], ['UNVERIFIED']]);
  });

  test("by default, a mirror's gap counts only if the origin is never asked or has it too", async () => {
    const [mirror, origin] = [await startLab(), await deadHost()];
    mirror.push(SPARSE);
    const { host } = mirror.registry;
    expect(await through([host], origin, { mirrorsOnly: true })).toEqual([[AMD], ['PLATFORM_ABSENT']]);
    expect(await through([host], origin, { mirrorsOnly: true }, false)).toEqual([[AMD, ARM64], []]);
    expect(await through([host], origin)).toEqual([[AMD, ARM64], []]);
  });

  test('a mirror that serves only digests counts too', async () => {
    const [mirror, origin] = await Promise.all([startLab(), startLab()]);
    mirror.push(WHOLE);
    origin.push(SPARSE);
    const registryConfig = join(scratch(), 'registries.conf');
    const lines = [
      '[[registry]]',
      `location = "${origin.registry.host}"`,
      'mirror-by-digest-only = true',
      '[[registry.mirror]]',
      `location = "${mirror.registry.host}"`,
    ];
    writeFileSync(registryConfig, lines.join('\n'));
    const answer = await connect(origin.registry, { registryConfig }).client.resolve(origin.image, {
      verify: 'present',
    });
    expect([platformsOf(answer), codes(answer)]).toEqual([[AMD, ARM64], []]);
  });
});

test('a verdict on a program is kept, on disk too, for the same login only', async () => {
  const login = { username: 'ci', password: 'secret' };
  const { registry, push, image } = await startLab();
  push([app(AMD), app(ARM64, 'amd64')]);
  const cache = { directory: scratch() };
  async function blobRequests(client: any) {
    registry.requests.length = 0;
    expect(platformsOf(await client.resolve(image, { verify: 'content' }))).toEqual([AMD]);
    return registry.count('blob');
  }
  const first = connect(registry, withLogins(login)).client;
  expect([await blobRequests(first), await blobRequests(first)]).toEqual([4, 0]);
  const onDisk = (options: object) => blobRequests(connect(registry, { cache, ...options }).client);
  expect([await onDisk(withLogins(login)), await onDisk(withLogins(login)), await onDisk({})]).toEqual([4, 0, 4]);
});

test.each([
  [true, /`verify` must be 'present', 'content', false or an object/],
  [{}, /`verify.level` must be/],
  [{ level: 'content', maxBytes: 0 }, /`verify.maxBytes` must be/],
  [{ level: 'content', timeout: 1 }, /unknown option "timeout"/],
  [{ level: 'present', platforms: ['lunix'] }, /`verify.platforms\[0\]` is not valid/],
])('verify: %j is refused', async (verify: any, message) => {
  const error = await failure(resolveImages(['app:1'], { sources: [], verify }));
  expect(error).toMatchObject({ code: 'INVALID_OPTION', message: expect.stringMatching(message) });
});

test('startTestRegistry serves a sparse index and mislabelled images', async () => {
  const registry = await startTestRegistry({
    images: {
      'index:1': [
        AMD,
        { platform: ARM64, program: 'amd64' },
        { platform: 'linux/s390x', absent: true },
        'linux/arm/v7',
      ],
      'single:1': { platform: AMD, program: 's390x' },
    },
  });
  onTestFinished(() => registry.close());
  const { client } = connect(registry);
  const [index, single] = await Promise.all(
    ['index', 'single'].map((name) => client.resolve(`${registry.host}/${name}:1`, { verify: 'content' })),
  );
  expect(index.manifests.map(({ finding }) => finding?.verdict)).toEqual(['right', 'wrong', 'absent', 'right']);
  expect(platformsOf(single)).toEqual(['linux/s390x']);
  expect(selectManifest(single, 'linux/s390x')).toBe(single.manifests[0]);
  expect(() => registry.push('a:1', { platform: AMD, absent: true })).toThrow(/Only an entry of a list/);
  expect(() => registry.push('a:1', { platform: AMD, program: 'wasm' })).toThrow(/no program for "wasm"/);
});

test('a test image of plain platforms holds a program for each Linux CPU that it knows', async () => {
  const registry = await startTestRegistry({ images: { 'app:1': [AMD, ARM64, 'linux/sparc64', 'windows/amd64'] } });
  onTestFinished(() => registry.close());
  const { manifests } = await connect(registry).client.resolve(`${registry.host}/app:1`, { verify: 'content' });
  expect(manifests.map(({ finding }) => finding?.verdict)).toEqual(['right', 'right', 'unknown', undefined]);
});
