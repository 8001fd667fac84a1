import { archiveSource, placeService, saveBundle } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { scratch } from '../cli/support.js';
import { codes } from '../support/answers.js';
import { connect } from '../support/client.js';
import { linux, startRawRepository } from '../support/content.js';
import * as faults from '../support/faults.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { DOCKER_MANIFEST, OCI_CONFIG, OCI_MANIFEST } from '../support/registry.js';

const ZEROS = '0'.repeat(64);
const layer = (mediaType: string) => ({ layers: [{ mediaType, digest: `sha256:${ZEROS}`, size: 1 }] });
const LAYERS = layer('application/vnd.docker.image.rootfs.diff.tar.gzip');
const rootfs = { type: 'layers', diff_ids: [`sha256:${ZEROS}`] };

describe('an index with one good entry', () => {
  test.each<[string, object, string[]]>([
    ['an unknown type with an unknown digest', { mediaType: 'application/x.new', digest: `blake3:${ZEROS}` }, []],
    ['an unknown type with an odd platform', { mediaType: 'application/x.new', platform: { os: 7 } }, []],
    ['a blake3 digest', { digest: `blake3:${ZEROS}` }, ['ENTRY_IGNORED']],
    ['the variant cuda+12', { platform: linux('arm64', 'cuda+12') }, ['ENTRY_IGNORED']],
    ['a size that is text', { size: '1' }, ['ENTRY_IGNORED']],
  ])('keeps it beside an entry with %s', async (_, fields, warnings) => {
    const { image, index, resolveTagged } = await startRawRepository();
    const bad = { ...image(linux('arm64')), platform: linux('arm64'), ...fields };
    const resolved = await resolveTagged(index(bad, { ...image(linux('amd64')), platform: linux('amd64') }));
    expect([platformsOf(resolved), codes(resolved)]).toEqual([['linux/amd64'], warnings]);
  });

  test('keeps it beside a child whose config is no JSON', async () => {
    const { image, index, resolveTagged } = await startRawRepository();
    const resolved = await resolveTagged(index(image('<html>'), image(linux('amd64'))));
    expect([platformsOf(resolved), codes(resolved)]).toEqual([['linux/amd64'], ['ENTRY_IGNORED']]);
  });

  test('warns again from the disk cache and from a bundle', async () => {
    const options = { cache: { directory: scratch('cache') } };
    const { registry, client, image, index, resolveTagged } = await startRawRepository(options);
    await resolveTagged(index(null as any, image(linux('amd64'))));
    const [name, bundle] = [`${registry.host}/app:1`, scratch('bundle.tar')];
    await saveBundle([name], bundle, { registry: client });
    for (const source of [connect(registry, options).client, archiveSource(bundle)]) {
      const { warnings, ...resolved } = await source.resolve(name);
      expect(warnings).toMatchObject([{ code: 'ENTRY_IGNORED', message: expect.stringContaining('manifests.0') }]);
      expect(resolved).not.toHaveProperty('flaws');
    }
    expect(registry.requests.at(-1)?.method).toBe('HEAD');
  });
});

test.each(['text/html', 'text/plain; charset=utf-8', 'application/json'])(
  'moby/moby#30083: an image whose config is typed %s has its platform',
  async (type) => {
    const { repository, resolveTagged } = await startRawRepository();
    const config = repository.putBlob({ ...linux('arm64'), rootfs }, type);
    const manifest = { schemaVersion: 2, mediaType: DOCKER_MANIFEST, config, ...LAYERS };
    expect(platformsOf(await resolveTagged(repository.putManifest(manifest, DOCKER_MANIFEST)))).toEqual([
      'linux/arm64',
    ]);
  },
);

test.each<[string, object, object, string]>([
  ['files that ORAS pushed', {}, layer('application/vnd.oci.image.layer.v1.tar'), 'application/json'],
  ['a document with a platform', linux('amd64'), layer('text/markdown'), 'text/html'],
  ['a bill of materials that cosign attached', { os: '', architecture: '', rootfs }, layer('text/spdx'), OCI_CONFIG],
])('%s are still no image', async (_, config, layers, type) => {
  const { image, resolveTagged } = await startRawRepository();
  expect((await failure(resolveTagged(image(config, layers, type)))).code).toBe('NOT_AN_IMAGE');
});

test('an image with layers and no platform, as `crane append` makes, is placed by the fallback', async () => {
  const { registry, client, image, resolveTagged } = await startRawRepository();
  expect((await failure(resolveTagged(image({ os: '', architecture: '', rootfs }, LAYERS)))).code).toBe(
    'INVALID_MANIFEST',
  );
  const service = { TaskTemplate: { ContainerSpec: { Image: `${registry.host}/app:1` } } };
  expect(codes(await placeService(service, { sources: [client], fallback: { platforms: ['linux/386'] } }))).toEqual([
    'USED_FALLBACK',
  ]);
});

describe('a descriptor', () => {
  async function withConfig(fields: (bytes: Buffer) => object) {
    const raw = await startRawRepository();
    const bytes = Buffer.from(JSON.stringify(linux('arm64')));
    const config = { ...raw.repository.putBlob(bytes, OCI_CONFIG), ...fields(bytes) };
    return { ...raw, manifest: raw.repository.putManifest({ schemaVersion: 2, config, layers: [] }, OCI_MANIFEST) };
  }

  test('with `data` needs no blob, also for a bundle', async () => {
    const { registry, client, manifest, resolveTagged } = await withConfig((bytes) => ({
      data: bytes.toString('base64'),
    }));
    registry.inject(faults.status(403), { on: 'blob' });
    expect(platformsOf(await resolveTagged(manifest))).toEqual(['linux/arm64']);
    const [saved] = await saveBundle([`${registry.host}/app:1`], scratch('bundle.tar'), { registry: client });
    expect([platformsOf(saved), registry.count('blob')]).toEqual([['linux/arm64'], 0]);
  });

  test.each([btoa(JSON.stringify(linux('s390x'))), 7])(
    'whose `data` is %j, which is not its digest, is fetched',
    async (data) => {
      const { manifest, resolveTagged } = await withConfig(() => ({ data }));
      expect(platformsOf(await resolveTagged(manifest))).toEqual(['linux/arm64']);
    },
  );

  test.each([-1, 1])('whose size is off by %i gives a warning', async (by) => {
    const { manifest, index, resolveTagged } = await withConfig(({ length }) => ({ size: length + by }));
    const resolved = await resolveTagged(index({ ...manifest, size: manifest.size + by }));
    expect([platformsOf(resolved), codes(resolved)]).toEqual([['linux/arm64'], ['SIZE_MISMATCH', 'SIZE_MISMATCH']]);
  });
});
