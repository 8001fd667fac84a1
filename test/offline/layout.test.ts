import { join } from 'node:path';
import { archiveSource } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { samples } from '../support/samples.js';
import { blob, failure, FORMS, json, Layout, MANIFEST, named, platforms, REF_NAME } from './archives.js';
import { sha256, twoPlatforms, writeTar } from './archives.js';

const tagged = (entry: object, name: string) => ({ ...entry, annotations: { [REF_NAME]: name } });

describe.each(FORMS)('an OCI layout as a %s', (_form, write) => {
  test('answers under every spelling of the name', async () => {
    const { files, index, amd64, arm64 } = twoPlatforms();
    const path = write(files);
    const source = archiveSource(path);
    for (const name of ['app:1', 'library/app:1', 'docker.io/app:1', 'index.docker.io/library/app:1']) {
      expect(await source.resolve(name)).toStrictEqual({
        reference: 'docker.io/library/app:1',
        digest: index.digest,
        kind: 'index',
        platforms: [
          { os: 'linux', architecture: 'amd64' },
          { os: 'linux', architecture: 'arm64' },
        ],
        manifests: [
          { platform: { os: 'linux', architecture: 'amd64' }, digest: amd64.digest, present: true },
          { platform: { os: 'linux', architecture: 'arm64' }, digest: arm64.digest, present: true },
        ],
        freshness: 'recorded',
        source: `archive ${path}`,
        warnings: [],
      });
    }
  });

  test('finds an image by digest and by id', async () => {
    const { files, index, arm64 } = twoPlatforms();
    const source = archiveSource(write(files));
    expect(await source.resolve(`app:2@${index.digest}`)).toMatchObject({ digest: index.digest, kind: 'index' });
    expect(platforms(await source.resolve(`app:1@${arm64.digest}`))).toEqual(['linux/arm64']);
    for (const id of [arm64.id, arm64.id.slice(7)]) {
      const image = await source.resolve(id);
      expect([image.reference, image.digest, platforms(image)]).toEqual([arm64.id, undefined, ['linux/arm64']]);
    }
    expect(platforms(await source.resolve(index.digest))).toEqual(['linux/amd64', 'linux/arm64']);
  });

  test('says what it holds when the image is not there', async () => {
    const source = archiveSource(write(twoPlatforms().files));
    for (const name of ['app', 'quay.io/library/app:1', `app:1@${sha256('other')}`, sha256('other')]) {
      expect((await failure(source.resolve(name))).code).toBe('NOT_FOUND');
    }
    expect((await failure(source.resolve('app:2'))).message).toContain('it holds docker.io/library/app:1.');
  });

  test.each(['digest', 'id'] as const)('offers only the platforms whose %s it holds', async (part) => {
    const { layout, amd64, arm64 } = twoPlatforms();
    layout.drop(amd64[part]);
    const path = write(layout.files);
    const image = await archiveSource(path).resolve('app:1');
    expect(platforms(image)).toEqual(['linux/arm64']);
    expect(image.manifests.map(({ present }) => present)).toEqual([false, true]);
    expect(platforms(await archiveSource(path).resolve(arm64.id))).toEqual(['linux/arm64']);
    expect(platforms(await archiveSource(path, { declared: true }).resolve('app:1'))).toHaveLength(2);

    layout.drop(arm64[part]);
    const error = await failure(archiveSource(write(layout.files)).resolve('app:1'));
    expect([error.code, error.message]).toEqual(['NOT_FOUND', expect.stringContaining('declared: true')]);
  });

  test.each(['index', 'manifest', 'config'] as const)('refuses an altered %s', async (part) => {
    const { files, index, arm64 } = twoPlatforms();
    const name = blob({ index: index.digest, manifest: arm64.digest, config: arm64.id }[part]);
    files.set(name, Buffer.concat([files.get(name)!, Buffer.from(' ')]));
    expect((await failure(archiveSource(write(files)).resolve('app:1'))).code).toBe('DIGEST_MISMATCH');
  });

  test('refuses a manifest over 4 MiB', async () => {
    const layout = new Layout();
    const files = layout.list(named(layout.put({ padding: 'x'.repeat(4 << 20) }, MANIFEST), 'app:1'));
    expect((await failure(archiveSource(write(files)).resolve('app:1'))).code).toBe('TOO_LARGE');
  });

  test.each([
    ['a BOM and CRLF', (text: string) => Buffer.from(`\uFEFF${text.replaceAll('\n', '\r\n')}`)],
    ['UTF-16', (text: string) => Buffer.from(`\uFEFF${text}`, 'utf16le')],
  ])('reads an index.json saved with %s', async (_how, save) => {
    const { files, index } = twoPlatforms();
    files.set('index.json', save(JSON.stringify(JSON.parse(String(files.get('index.json'))), null, 2)));
    expect((await archiveSource(write(files)).resolve('app:1')).digest).toBe(index.digest);
  });
});

describe('names', () => {
  test('an image with no name is found only through the option', async () => {
    const { layout, index } = twoPlatforms();
    const path = writeTar(layout.list(index));
    expect((await failure(archiveSource(path).resolve('app:1'))).message).toContain('pass `name`');
    const source = archiveSource(path, { name: 'example.test/app:1' });
    expect((await source.resolve('example.test/app:1')).digest).toBe(index.digest);
    expect((await failure(source.resolve('example.test/app:2'))).code).toBe('NOT_FOUND');
  });

  test('the option does not rename an image that has a name', async () => {
    const source = archiveSource(writeTar(twoPlatforms().files), { name: 'other:1' });
    expect((await failure(source.resolve('other:1'))).code).toBe('NOT_FOUND');
  });

  test('a bare tag is never taken for a name, and joins the repository of the option', async () => {
    const layout = new Layout();
    const [alpine, latest] = [layout.image('linux/arm64'), layout.image('linux/amd64')];
    const path = writeTar(layout.list(tagged(alpine.top, 'alpine'), tagged(latest.top, 'latest')));
    expect((await failure(archiveSource(path).resolve('alpine'))).code).toBe('NOT_FOUND');
    const source = archiveSource(path, { name: 'nginx' });
    expect((await source.resolve('nginx:alpine')).digest).toBe(alpine.digest);
    expect((await source.resolve('nginx')).digest).toBe(latest.digest);
    expect((await failure(archiveSource(path, { name: 'nginx:2' }).resolve('nginx:2'))).code).toBe('NOT_FOUND');

    const alone = archiveSource(writeTar(layout.list(tagged(latest.top, 'latest'))), { name: 'nginx:2' });
    expect((await alone.resolve('nginx:2')).digest).toBe(latest.digest);
  });

  test('a whole reference may stand in ref.name, as crane writes it', async () => {
    const { layout, index } = twoPlatforms();
    const path = writeTar(layout.list(tagged(index, 'index.docker.io/library/app:1')));
    expect((await archiveSource(path).resolve('app:1')).digest).toBe(index.digest);
  });

  test('entries that share a name are one image if each has its own platform', async () => {
    const { layout, amd64, arm64 } = twoPlatforms();
    const path = writeTar(layout.list(named(amd64.entry, 'app:1'), named(arm64.entry, 'app:1')));
    const image = await archiveSource(path).resolve('app:1');
    expect([image.kind, image.digest, platforms(image)]).toEqual(['index', undefined, ['linux/amd64', 'linux/arm64']]);
  });

  test.each(['top', 'entry'] as const)('two images under one name are not chosen between (%s)', async (form) => {
    const layout = new Layout();
    const [old, next] = [layout.image('linux/amd64'), layout.image('linux/amd64', { title: 'next' })];
    const path = writeTar(layout.list(named(old[form], 'app:1'), named(next[form], 'app:1')));
    const { code, message } = await failure(archiveSource(path).resolve('app:1'));
    expect([code, message]).toEqual(['NOT_FOUND', expect.stringContaining(`${old.digest}, ${next.digest}`)]);
  });

  test('referrers and entries of unknown types are passed over', async () => {
    const { layout, index, amd64 } = twoPlatforms();
    const referrer = { ...amd64.top, annotations: { 'io.containerd.manifest.subject': index.digest } };
    const path = writeTar(layout.list(referrer, layout.put({}, 'application/xml'), index, index));
    expect((await archiveSource(path, { name: 'app:1' }).resolve('app:1')).digest).toBe(index.digest);
  });

  test('a chart is not an image', async () => {
    const layout = new Layout();
    const artifactType = 'application/vnd.cncf.helm.config.v1+json';
    const chart = layout.put({ schemaVersion: 2, config: layout.put({}, artifactType), layers: [] }, MANIFEST);
    const path = writeTar(layout.list(named({ ...chart, artifactType }, 'chart:1')));
    expect((await failure(archiveSource(path).resolve('chart:1'))).code).toBe('NOT_AN_IMAGE');
  });

  test('a long list of names is cut short in the message', async () => {
    const { layout, index } = twoPlatforms();
    const path = writeTar(layout.list(...Array.from({ length: 9 }, (_, tag) => named(index, `app:${tag}`))));
    expect((await failure(archiveSource(path).resolve('app'))).message).toContain('app:4 and 4 more.');
  });

  test('a bundle of a later format asks for an upgrade', async () => {
    const annotations = { 'image-placement.bundle.version': '2' };
    const path = writeTar(new Map([['index.json', json({ annotations, images: {} })]]));
    const { code, message } = await failure(archiveSource(path).resolve('app:1'));
    expect([code, message]).toEqual(['INVALID_ARCHIVE', expect.stringMatching(/format "2".*Upgrade/)]);
  });
});

describe.skipIf(!samples)('real layouts', () => {
  test('an unnamed buildx archive with attestations', async () => {
    const source = archiveSource(join(samples!, 'layouts/buildx-multiplatform.tar'), { name: 'hello' });
    const image = await source.resolve('hello');
    expect(platforms(image)).toEqual(['linux/amd64', 'linux/arm64']);
    expect(image.digest).toBe('sha256:5ac2d3ac39878329a6328eba5b2a6e5e7a06279244eea0f2ea893f76cefff26c');
  });

  test('docker save from the containerd store, with one platform of ten', async () => {
    // The sample is published without its layer.
    const path = join(samples!, 'layouts/docker-save-containerd');
    const { message } = await failure(archiveSource(path).resolve('hello-world:linux'));
    expect(message.match(/lists \S+, but/g)).toEqual(['lists linux/amd64, but']);
    const source = archiveSource(path, { declared: true });
    const image = await source.resolve('hello-world:linux');
    expect(image.manifests).toHaveLength(10);
    expect(image.digest).toBe('sha256:53cc1017c16ab2500aa5b5367e7650dbe2f753651d88792af1b522e5af328352');
    const byId = await source.resolve('1b44b5a3e06a9aae883e7bf25e45c100be0bb81a0e01b32de604f3ac44711634');
    expect(platforms(byId)).toEqual(['linux/amd64']);
  });
});

test('a damaged image does not hide the ids of the others, and its own id gives the reason', async () => {
  const layout = new Layout();
  const [damaged, ...others] = ['linux/386', 'linux/amd64', 'linux/arm64'].map((text) => layout.image(text));
  const files = layout.list(damaged.top, ...others.map(({ top }) => top));
  const source = archiveSource(writeTar(files.set(blob(damaged.digest), json({}))));
  const found = await Promise.all(others.map(({ id }) => source.resolve(id)));
  expect(found.map(platforms)).toEqual([['linux/amd64'], ['linux/arm64']]);
  expect((await failure(source.resolve(damaged.id))).code).toBe('DIGEST_MISMATCH');
});
