import { manifestStoreSource } from 'image-placement';
import { expect, onTestFinished, test, vi } from 'vitest';
import { failure, json, MANIFEST, platforms, scratch, sha256, writeFolder } from './archives.js';

const LIST = 'example.test:5000/team/app:1';

function member(platform: object | undefined, raw = JSON.stringify({ schemaVersion: 2, platform })) {
  const Descriptor = { mediaType: MANIFEST, digest: sha256(raw), size: raw.length, platform };
  return { Ref: 'example.test:5000/team/app:part', Descriptor, Raw: btoa(raw) };
}

function store(members: Record<string, object>, list = 'example.test-5000_team_app-1') {
  const files = Object.entries(members).map(
    ([name, content]) => [`manifests/${list}/${name}`, Buffer.isBuffer(content) ? content : json(content)] as const,
  );
  return writeFolder(new Map(files));
}

const resolve = (directory: string, image = LIST) => manifestStoreSource({ directory }).resolve(image);
const amd64 = member({ os: 'linux', architecture: 'amd64' });

test('gives the platforms of the members, old and new, and no digest', async () => {
  const windows = { os: 'windows', architecture: 'amd64', 'os.version': '10.0.17763.805' };
  const image = await resolve(
    store({
      a: amd64,
      b: { Digest: sha256('old'), Platform: windows },
      c: member({ os: 'unknown', architecture: 'unknown' }),
      d: Buffer.from(`\uFEFF${JSON.stringify(member({ os: 'linux', architecture: 'arm' }))}`, 'utf16le'),
      '.DS_Store': Buffer.alloc(8),
    }),
  );
  expect(platforms(image)).toEqual(['linux/amd64', 'windows(10.0.17763.805)/amd64', 'linux/arm/v7']);
  expect(image).toMatchObject({ reference: LIST, kind: 'index', freshness: 'recorded' });
  expect(image.manifests[1]?.digest).toBe(sha256('old'));
  expect(image).not.toHaveProperty('digest');
});

test('looks in DOCKER_CONFIG, under the full name', async () => {
  vi.stubEnv('DOCKER_CONFIG', store({ a: amd64 }, 'docker.io_library_app-latest'));
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(platforms(await manifestStoreSource().resolve('app'))).toEqual(['linux/amd64']);
});

test('another tag, a digest, an id and a missing store are not found', async () => {
  const folder = store({ a: amd64 });
  for (const image of [`${LIST}0`, `${LIST}@${sha256('')}`, sha256(''), `${'a'.repeat(240)}:${'b'.repeat(100)}`]) {
    expect((await failure(resolve(folder, image))).code).toBe('NOT_FOUND');
  }
  expect((await failure(resolve(scratch()))).message).toContain('docker manifest create');
});

test.each([
  ['cut short', json(amd64).subarray(0, 50), 'INVALID_ARCHIVE', '"b" is damaged'],
  ['without a platform', member(undefined), 'INVALID_ARCHIVE', 'docker manifest annotate'],
  ['altered', { ...amd64, Raw: btoa('{}') }, 'DIGEST_MISMATCH', amd64.Descriptor.digest],
])('a member that is %s fails the list', async (_what, b, code, cause) => {
  const error = await failure(resolve(store({ a: amd64, b })));
  expect([error.code, error.message]).toEqual([code, expect.stringContaining(cause)]);
});
