import { archiveSource } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { run } from '../cli/support.js';
import {
  classicSave,
  failure,
  FORMS,
  INDEX,
  json,
  Layout,
  MANIFEST,
  named,
  platforms,
  REF_NAME,
  sha256,
  tarOf,
  twoPlatforms,
  writeBytes,
  writeFolder,
  writeTar,
  zstdOf,
} from './archives.js';

const APP = 'docker.io/library/app:1';
const BASE_NAME = 'org.opencontainers.image.base.name';
const CONFIG = 'application/vnd.oci.image.config.v1+json';

function artifact(layout: Layout, configType: string, layerType: string, config: object = {}) {
  const fields = { config: layout.put(config, configType), layers: [layout.put({ signed: true }, layerType)] };
  return layout.put({ schemaVersion: 2, mediaType: MANIFEST, ...fields }, MANIFEST);
}
const signature = (layout: Layout) =>
  artifact(layout, CONFIG, 'application/vnd.dev.cosign.simplesigning.v1+json', {
    architecture: '',
    os: '',
    rootfs: {},
  });

describe.each<[string, (layout: Layout) => object]>([
  ["cosign's signature", signature],
  ["cosign's attestation", (layout) => artifact(layout, CONFIG, 'application/vnd.dsse.envelope.v1+json')],
  ["cosign's SBOM", (layout) => artifact(layout, CONFIG, 'text/spdx+json', { architecture: '', os: '', rootfs: {} })],
  [
    "Notation's signature",
    (layout) => artifact(layout, 'application/vnd.cncf.notary.signature', 'application/jose+json'),
  ],
  ['a file with an empty config', (layout) => artifact(layout, CONFIG, 'text/plain', Buffer.alloc(0))],
  ['a file from ORAS', (layout) => artifact(layout, 'application/vnd.oci.empty.v1+json', 'text/plain')],
  [
    'an index of referrers',
    (layout) => layout.put({ schemaVersion: 2, manifests: [{ ...signature(layout), artifactType: 'a/b' }] }, INDEX),
  ],
])('%s is no rival', (_, add) => {
  test.each<[string, (entry: object, isImage: boolean) => object]>([
    ['with no name', (entry) => entry],
    ["with its image's name", (entry) => named(entry, APP)],
    [
      'with a tag of its own',
      (entry, isImage) => ({ ...entry, annotations: { [REF_NAME]: isImage ? 'v7' : 'sha256-1.sig' } }),
    ],
  ])('%s', async (_, name) => {
    const { layout, index } = twoPlatforms();
    const path = writeFolder(layout.list(name(add(layout), false), name(index, true)));
    const answer = await archiveSource(path, { name: 'app:1' }).resolve('app:1');
    expect([answer.digest, platforms(answer)]).toEqual([index.digest, ['linux/amd64', 'linux/arm64']]);
  });
});

describe("Zarf's names", () => {
  function layoutWith(annotations: object, ...others: ((layout: Layout) => object)[]) {
    const layout = new Layout();
    return layout.list({ ...layout.image('linux/arm64').top, annotations }, ...others.map((add) => add(layout)));
  }

  test('are found, in the images folder of a package, packed or not', async () => {
    const files = new Map([...layoutWith({ [BASE_NAME]: 'app:1' })].map(([name, bytes]) => [`images/${name}`, bytes]));
    const path = writeBytes(zstdOf(tarOf(files.set('zarf.yaml', Buffer.from('kind: ZarfPackageConfig')))));
    for (const form of [path, writeFolder(files)])
      expect(platforms(await archiveSource(form).resolve(APP))).toEqual(['linux/arm64']);
  });

  test('are not taken from an image that the user names', async () => {
    const source = archiveSource(writeTar(layoutWith({ [BASE_NAME]: 'alpine:3' })), { name: 'mine:1' });
    expect((await failure(source.resolve('alpine:3'))).code).toBe('NOT_FOUND');
  });

  test.each([
    ['the digest of another image', { 'org.opencontainers.image.base.digest': sha256('base') }],
    ['a name of its own', { [REF_NAME]: 'example.test/mine:1' }],
    ['a tag of its own', { [REF_NAME]: 'latest' }],
  ])('are not taken from an entry with %s, where they name what it was built from', async (_, more) => {
    const source = archiveSource(writeTar(layoutWith({ [BASE_NAME]: 'alpine:3', ...more })));
    expect((await failure(source.resolve('alpine:3'))).code).toBe('NOT_FOUND');
  });

  test('lose to a real name, and leave the name option working', async () => {
    const path = writeTar(layoutWith({ [BASE_NAME]: APP }, (layout) => named(layout.image('linux/386').top, APP)));
    const source = archiveSource(path, { name: 'mine:1' });
    expect([platforms(await source.resolve(APP)), platforms(await source.resolve('mine:1'))]).toEqual([
      ['linux/386'],
      ['linux/arm64'],
    ]);
  });
});

describe.each(FORMS)('missing layers in a %s', (_, write) => {
  test('leave a classic save with no platform, unless `declared` is set', async () => {
    const files = classicSave({ 'app:1': 'linux/amd64' });
    expect((await archiveSource(write(files)).resolve(APP)).warnings).toEqual([]);
    files.delete('0/layer.tar');
    const error = await failure(archiveSource(write(files)).resolve(APP));
    expect([error.code, error.mistake, error.message]).toEqual([
      'NOT_FOUND',
      undefined,
      expect.stringContaining('lacks some of its layers'),
    ]);
    expect(platforms(await archiveSource(write(files), { declared: true }).resolve(APP))).toEqual(['linux/amd64']);
  });

  test('moby/moby#49473: rule out their platform, unless another archive has them', async () => {
    const layout = new Layout();
    const [amd64, arm64] = [layout.image('linux/amd64', { layerByte: 1 }), layout.image('linux/arm64')];
    const files = layout.list(named(layout.index(amd64.entry, arm64.entry), APP));
    const whole = write(files);
    layout.drop(amd64.layer.digest);
    files.set('manifest.json', json([{ Config: 'config', RepoTags: ['app:1'] }]));
    const partial = write(files);
    const answer = await archiveSource(partial).resolve(APP);
    const warning = { code: 'PLATFORM_ABSENT', image: APP, message: expect.stringMatching(/linux\/amd64.*layers/) };
    expect([platforms(answer), answer.warnings]).toEqual([['linux/arm64'], [warning]]);
    const both = await archiveSource([partial, whole]).resolve(APP);
    expect([platforms(both), both.warnings]).toEqual([['linux/amd64', 'linux/arm64'], []]);
  });
});

test('a layer that nodes download from its own URL is not missing', async () => {
  const layout = new Layout();
  const config = layout.put({ os: 'windows', architecture: 'amd64' }, CONFIG);
  const layers = [{ digest: sha256('base'), urls: ['https://example.test/base'] }];
  const top = layout.put({ schemaVersion: 2, mediaType: MANIFEST, config, layers }, MANIFEST);
  expect((await archiveSource(writeTar(layout.list(named(top, APP)))).resolve(APP)).warnings).toEqual([]);
});

test("skopeo's dir: format is named, with the way to convert it", async () => {
  const path = writeFolder(new Map([['manifest.json', json({ schemaVersion: 2, layers: [] })]]));
  expect((await failure(archiveSource(path).resolve(APP))).message).toMatch(/`dir:` format.*skopeo copy/);
});

describe('zstd', () => {
  const tar = tarOf(twoPlatforms().files);

  test('may have several frames, and start with one that is to be skipped', async () => {
    const skipped = Buffer.from('502a4d18020000000000', 'hex');
    const path = writeBytes(Buffer.concat([skipped, zstdOf(tar.subarray(0, 700)), zstdOf(tar.subarray(700))]));
    expect(platforms(await archiveSource(path).resolve(APP))).toEqual(['linux/amd64', 'linux/arm64']);
  });

  test.each([
    ['cut short', zstdOf(tar).subarray(0, -1), 'INVALID_ARCHIVE', 'cut short'],
    ['with rubbish after it', Buffer.concat([zstdOf(tar), Buffer.from('rubbish here')]), 'INVALID_ARCHIVE', 'damaged'],
    ['with a window of 128 MiB', zstdOf(tar, 27), 'TOO_LARGE', 'zstd -d'],
  ])('%s is refused', async (_, bytes, code, cause) => {
    expect(await failure(archiveSource(writeBytes(bytes)).resolve(APP))).toMatchObject({
      code,
      message: expect.stringContaining(cause),
    });
  });
});

describe('inspect with no image', () => {
  async function list(...paths: string[]) {
    const { code, stdout } = await run([
      'inspect',
      '--json',
      ...paths.flatMap((path) => (path.startsWith('--') ? path : ['--archive', path])),
    ]);
    return [code, ...JSON.parse(stdout).map((entry: any) => `${entry.image} ${platforms(entry)}`)];
  }

  test('lists a layout: its names, then its images with none, and no artifact', async () => {
    const { layout, index } = twoPlatforms();
    const [nameless, pinned] = [layout.image('linux/386'), layout.image('linux/s390x')];
    const byDigest = `example.test/b@${pinned.digest}`;
    const files = layout.list(nameless.top, signature(layout), named(pinned.top, byDigest), named(index, APP));
    expect(await list(writeTar(files))).toEqual([
      0,
      `${APP} linux/amd64,linux/arm64`,
      `${byDigest} linux/s390x`,
      `${nameless.digest} linux/386`,
    ]);
  });

  test('lists each docker save by itself, or all as one', async () => {
    const id = sha256(json({ os: 'linux', architecture: '386', author: '<none>' }));
    const paths = [
      classicSave({ 'app:1': 'linux/amd64', '<none>': 'linux/386' }),
      classicSave({ 'app:1': 'linux/arm64' }),
    ].map((files) => writeTar(files));
    expect(await list(...paths)).toEqual([0, `${APP} linux/amd64`, `${id} linux/386`, `${APP} linux/arm64`]);
    expect(await list(...paths, '--combine')).toEqual([0, `${APP} linux/amd64,linux/arm64`, `${id} linux/386`]);
  });

  test('needs an archive, with an image in it', async () => {
    expect(await run(['inspect'])).toMatchObject({ code: 2, stderr: expect.stringContaining('--archive') });
    const empty = writeTar(new Layout().list());
    expect(await run(['inspect', '--archive', empty])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('no image'),
    });
  });
});
