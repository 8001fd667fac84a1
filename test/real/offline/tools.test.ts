import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { archiveSource, formatPlatform, manifestStoreSource, saveBundle, type ImageSource } from 'image-placement';
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from 'vitest';
import { pushImage, sha256, skopeoDigest, type PushedImage } from '../support/images.js';
import { run, scratchDirectory } from '../support/processes.js';
import { startRegistry, type Registry } from '../support/registry.js';

const platforms = ['linux/amd64', 'linux/arm64', 'linux/arm/v7'];
let registry: Registry;
let index: PushedImage;
let list: PushedImage;
let single: PushedImage;

beforeAll(async () => {
  registry = await startRegistry();
  index = await pushImage(registry, 'team/app:oci', platforms);
  list = await pushImage(registry, 'team/app:docker', platforms, { format: 'docker' });
  single = await pushImage(registry, 'team/tool:1', 'linux/arm64');
});
afterEach(() => vi.unstubAllEnvs());
afterAll(() => registry.stop());

const newPath = (name: string) => join(scratchDirectory('tools'), name);

async function read(source: ImageSource, image: string) {
  const resolved = await source.resolve(image);
  return { digest: resolved.digest, platforms: resolved.platforms.map(formatPlatform) };
}

describe('our bundle', () => {
  const bundle = newPath('bundle.tar');
  beforeAll(() => saveBundle([index.name, list.name, single.name], bundle));

  test('is read by skopeo: the digest of each image, and the config of each platform', async () => {
    for (const { name, digest } of [index, single]) {
      expect(await skopeoDigest(`oci-archive:${bundle}:${name}`, [])).toBe(digest);
    }
    for (const [position, platform] of platforms.entries()) {
      const [, architecture, variant = ''] = platform.split('/');
      const choice = [`--override-arch=${architecture}`, `--override-variant=${variant}`];
      const config = await run('skopeo', [
        ...choice,
        'inspect',
        '--config',
        '--raw',
        `oci-archive:${bundle}:${index.name}`,
      ]);
      expect(sha256(config)).toBe(index.children[position].configDigest);
    }
  });

  test('is read by crane, which pushes it to a registry that has the layers', async () => {
    const layout = scratchDirectory('layout');
    await run('tar', ['-C', layout, '-xf', bundle]);
    const target = `${registry.host}/team/app:from-bundle`;
    await run('crane', ['push', '--index', layout, target]);

    const pushed = JSON.parse(await run('crane', ['manifest', target])) as { manifests: { digest: string }[] };
    expect(pushed.manifests.map(({ digest }) => digest).sort()).toEqual(
      [index.digest, list.digest, single.digest].sort(),
    );
    expect(sha256(await run('crane', ['manifest', `${registry.host}/team/app@${single.digest}`]))).toBe(single.digest);
  });

  test('has the same bytes when it is saved again', async () => {
    const again = newPath('again.tar');
    await saveBundle([index.name, list.name, single.name], again);
    expect(sha256(await readFile(again))).toBe(sha256(await readFile(bundle)));
  });
});

describe('what skopeo writes', () => {
  const copy = (image: PushedImage, target: string, ...flags: string[]) =>
    run('skopeo', ['--insecure-policy', 'copy', '--src-tls-verify=false', ...flags, `docker://${image.name}`, target]);

  test.each(['oci', 'oci-archive'])('%s: with every platform', async (transport) => {
    const path = newPath('all');
    await copy(index, `${transport}:${path}:${index.name}`, '--all');
    expect(await read(archiveSource(path), index.name)).toEqual({ digest: index.digest, platforms });
  });

  test('oci: with one platform, and no name but the one that we give it', async () => {
    const path = newPath('one');
    await copy(index, `oci:${path}`, '--override-arch=arm64');
    expect(await read(archiveSource(path, { name: 'app:1' }), 'app:1')).toEqual({
      digest: index.children[1].digest,
      platforms: ['linux/arm64'],
    });
  });

  test('oci: with the index alone offers its platforms only when declared', async () => {
    const path = newPath('index-only');
    await copy(index, `oci:${path}:${index.name}`, '--multi-arch=index-only');
    await expect(archiveSource(path).resolve(index.name)).rejects.toMatchObject({ code: 'NOT_FOUND' });
    expect(await read(archiveSource(path, { declared: true }), index.name)).toEqual({
      digest: index.digest,
      platforms,
    });
  });

  test('docker-archive:', async () => {
    const path = newPath('docker.tar');
    await copy(list, `docker-archive:${path}:${list.name}`, '--override-arch=arm', '--override-variant=v7');
    expect(await read(archiveSource(path), list.name)).toEqual({ digest: undefined, platforms: ['linux/arm/v7'] });
  });
});

describe('what crane writes', () => {
  test('a layout of several images', async () => {
    const path = newPath('layout');
    await run('crane', ['pull', '--format=oci', '--annotate-ref', index.name, list.name, single.name, path]);
    const source = archiveSource(path);

    expect(await read(source, index.name)).toEqual({ digest: index.digest, platforms });
    expect(await read(source, list.name)).toEqual({ digest: list.digest, platforms });
    expect(await read(source, single.name)).toEqual({ digest: single.digest, platforms: ['linux/arm64'] });
  });

  test('a layout with no names, read by digest', async () => {
    const path = newPath('layout');
    await run('crane', ['pull', '--format=oci', index.name, path]);
    const image = `${registry.host}/team/app@${index.digest}`;
    expect(await read(archiveSource(path), image)).toEqual({ digest: index.digest, platforms });
  });

  test.each(['tarball', 'legacy'])('a %s archive', async (format) => {
    const path = newPath('image.tar');
    await run('crane', ['pull', `--format=${format}`, '--platform=linux/arm/v7', list.name, path]);
    expect(await read(archiveSource(path), list.name)).toEqual({ digest: undefined, platforms: ['linux/arm/v7'] });
  });
});

test('a list from docker manifest create is read with its annotations, while the registry is stopped', async () => {
  const members = [
    await pushImage(registry, 'parts:amd64', 'linux/amd64', { format: 'docker' }),
    await pushImage(registry, 'parts:arm', 'linux/arm', { format: 'docker' }),
    await pushImage(registry, 'parts:windows', 'windows/amd64:10.0.17763.5329', { format: 'docker' }),
  ];
  const draft = `${registry.host}/parts:all`;
  vi.stubEnv('DOCKER_CONFIG', scratchDirectory('docker-config'));
  await run('docker', ['manifest', 'create', '--insecure', draft, ...members.map(({ name }) => name)]);
  await run('docker', ['manifest', 'annotate', '--variant=v6', draft, members[1].name]);

  await registry.whileStopped(async () => {
    expect(await read(manifestStoreSource(), draft)).toEqual({
      digest: undefined,
      platforms: ['linux/amd64', 'linux/arm/v6', 'windows(10.0.17763.5329)/amd64'],
    });
    const { manifests } = await manifestStoreSource().resolve(draft);
    expect(manifests.map(({ digest }) => digest)).toEqual(members.map(({ digest }) => digest));
    await expect(manifestStoreSource().resolve(`${draft}-absent`)).rejects.toMatchObject({ code: 'NOT_FOUND' });
  });
});
