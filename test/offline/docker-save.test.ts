import { archiveSource } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { blob, failure, FORMS, json, Layout, named, platforms, sha256, twoPlatforms, writeTar } from './archives.js';

const config = json({ os: 'windows', architecture: 'amd64', 'os.version': '10.0.17763.805' });
const id = sha256(config);
const WINDOWS = ['windows(10.0.17763.805)/amd64'];

function legacy(path = `${id.slice(7)}.json`, RepoTags: string[] | null = ['app:1', 'example.test:5000/a/b:2']) {
  const other = json({ os: 'linux', architecture: 'arm', variant: 'v6' });
  const otherPath = `${sha256(other).slice(7)}.json`;
  const listing = [
    { Config: otherPath, RepoTags: ['other:latest'], Layers: [] },
    { Config: path, RepoTags, Layers: ['0a/layer.tar'] },
  ];
  return new Map([
    [path, config],
    [otherPath, other],
    ['0a/layer.tar', Buffer.alloc(1024)],
    ['manifest.json', json(listing)],
  ]);
}

describe.each(FORMS)('a legacy docker save as a %s', (_form, write) => {
  test('gives the platform of the config, and no digest', async () => {
    const source = archiveSource(write(legacy()));
    for (const name of ['docker.io/library/app:1', 'example.test:5000/a/b:2', id]) {
      const image = await source.resolve(name);
      expect(platforms(image)).toEqual(WINDOWS);
      expect(image).not.toHaveProperty('digest');
      expect(image.manifests).toStrictEqual([{ platform: image.platforms[0], present: true }]);
    }
    expect(platforms(await source.resolve('other'))).toEqual(['linux/arm/v6']);
    expect((await failure(source.resolve(sha256('none')))).code).toBe('NOT_FOUND');
  });

  test('cannot vouch for a digest, even under its own tag', async () => {
    const { code, message } = await failure(archiveSource(write(legacy())).resolve(`app:1@${id}`));
    expect([code, message]).toEqual(['NOT_FOUND', expect.stringContaining('keeps no digests')]);
  });

  test('follows no config path out of the archive', async () => {
    const files = new Map([['manifest.json', json([{ Config: '../secret.json', RepoTags: ['app:1'] }])]]);
    const { code, message } = await failure(archiveSource(write(files)).resolve('app:1'));
    expect([code, message]).toEqual(['INVALID_ARCHIVE', expect.stringContaining('leads outside')]);
  });
});

test.each([`${id.slice(7)}.json`, id, blob(id)])('a config at %s is checked against that digest', async (path) => {
  const files = legacy(path);
  expect(platforms(await archiveSource(writeTar(files)).resolve('app:1'))).toEqual(WINDOWS);
  files.set(path, json({ os: 'linux', architecture: 'amd64' }));
  expect((await failure(archiveSource(writeTar(files)).resolve('app:1'))).code).toBe('DIGEST_MISMATCH');
  files.delete(path);
  expect((await failure(archiveSource(writeTar(files)).resolve('app:1'))).code).toBe('NOT_FOUND');
});

test('a config with a plain file name is found by id too', async () => {
  const source = archiveSource(writeTar(legacy('config.json')));
  expect(platforms(await source.resolve(id))).toEqual(WINDOWS);
  expect((await failure(source.resolve(sha256('none')))).code).toBe('NOT_FOUND');
});

test('an image saved by id takes its name from the option', async () => {
  const path = writeTar(legacy(undefined, null));
  expect(platforms(await archiveSource(path, { name: 'app:1' }).resolve('app:1'))).toEqual(WINDOWS);
});

test('a tag on two configs is not chosen between', async () => {
  const { message } = await failure(archiveSource(writeTar(legacy(undefined, ['other']))).resolve('other'));
  expect(message).toContain('fits several images');
});

describe('Docker 25 makes up a manifest, whose digest is never reported', () => {
  test.each(['repositories', 'LayerSources', 'uncompressed layers'])('known by its %s', async (mark) => {
    const layout = new Layout();
    const { top, id, layer } = layout.image('linux/arm64', { compressed: mark !== 'uncompressed layers' });
    const files = layout.list(named(top, 'docker.io/library/app:1'));
    const sources = mark === 'LayerSources' && { LayerSources: { [layer.digest]: layer } };
    files.set('manifest.json', json([{ Config: blob(id), RepoTags: ['app:1'], ...sources }]));
    if (mark === 'repositories') files.set('repositories', json({ app: { 1: layer.digest.slice(7) } }));

    const image = await archiveSource(writeTar(files)).resolve('app:1');
    expect(platforms(image)).toEqual(['linux/arm64']);
    expect(JSON.stringify(image)).not.toContain('sha256:');
  });
});

describe('the containerd store keeps the digests of the registry', () => {
  const { layout, amd64, index } = twoPlatforms();
  function saved(entry: object) {
    const listing = json([{ Config: blob(amd64.id), RepoTags: ['app:1'] }]);
    return archiveSource(writeTar(layout.list(named(entry, 'docker.io/library/app:1')).set('manifest.json', listing)));
  }

  test('of an index, whose platforms go beyond the one in manifest.json', async () => {
    const image = await saved(index).resolve('app:1');
    expect([image.digest, platforms(image)]).toEqual([index.digest, ['linux/amd64', 'linux/arm64']]);
  });

  test('of a single manifest', async () => {
    expect((await saved(amd64.top).resolve('app:1')).digest).toBe(amd64.digest);
  });

  test("but after --platform only the child's, which is not the tag's", async () => {
    const image = await saved(amd64.entry).resolve('app:1');
    expect([image.digest, image.manifests[0]?.digest]).toEqual([undefined, amd64.digest]);
  });
});
