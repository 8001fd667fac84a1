import { createHash } from 'node:crypto';
import { selectManifest } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { connect } from '../support/client.js';
import { linux, startRawRepository } from '../support/content.js';
import { dump, failure, platformsOf } from '../support/outcomes.js';
import * as types from '../support/registry.js';
import { errorReply } from '../support/server.js';

const { DOCKER_LIST, DOCKER_MANIFEST, OCI_CONFIG, OCI_INDEX, OCI_MANIFEST, putAttestation, startRegistry } = types;
const BOTH = ['linux/amd64', 'linux/arm64'];
const DIGEST = `sha256:${'a'.repeat(64)}`;
const windows = (version: string) => ({ os: 'windows', architecture: 'amd64', 'os.version': version });
const hash = (bytes: string | Uint8Array, algorithm = 'sha256') =>
  `${algorithm}:${createHash(algorithm).update(bytes).digest('hex')}`;

describe.each([
  ['oci', OCI_INDEX, OCI_MANIFEST],
  ['docker', DOCKER_LIST, DOCKER_MANIFEST],
] as const)('in the %s format', (format, indexType, manifestType) => {
  test('an index costs one GET, and names its children', async () => {
    const registry = await startRegistry({ images: {} });
    registry.push('app:latest', BOTH, format);
    const { bytes } = registry.repository('app').manifests.get('latest')!;
    const [amd64, arm64] = JSON.parse(Buffer.from(bytes).toString()).manifests;
    const { client, resolve } = connect(registry);
    expect(await resolve('app')).toEqual({
      reference: `${registry.host}/app:latest`,
      digest: hash(bytes),
      kind: 'index',
      platforms: [linux('amd64'), linux('arm64')],
      manifests: [amd64, arm64].map(({ platform, digest }) => ({ platform, digest, present: true })),
      freshness: 'live',
      source: 'registry',
      warnings: [],
    });
    expect(registry.requests.map(({ method }) => method)).toEqual(['GET', 'HEAD', 'HEAD']);
    const manifest = await client.getManifest(`${registry.host}/app`);
    expect([manifest.digest, manifest.mediaType, hash(manifest.bytes)]).toEqual([hash(bytes), indexType, hash(bytes)]);
  });

  test('a single manifest takes its platform from its config, and no layer is read', async () => {
    const registry = await startRegistry({ images: {} });
    const digest = registry.push('app:1', 'windows(10.0.17763.805+win32k)/amd64', format);
    const { client, resolve } = connect(registry);
    const platform = { os: 'windows', architecture: 'amd64', osVersion: '10.0.17763.805', osFeatures: ['win32k'] };
    expect(await resolve('app:1')).toMatchObject({ kind: 'manifest', digest, manifests: [{ digest, platform }] });
    const manifest = await client.getManifest(`${registry.host}/app@${digest}`);
    const { config } = JSON.parse(Buffer.from(manifest.bytes).toString());
    expect(manifest.mediaType).toBe(manifestType);
    expect(registry.requests.map(({ reference }) => reference)).toEqual(['1', config.digest]);
    const content = await connect(registry).client.getConfig(`${registry.host}/app:1`, config);
    expect([content.mediaType, hash(content.bytes)]).toEqual([config.mediaType, config.digest]);
  });
});

test('swarmpit/swarmpit#673: a buildx index resolves on a registry that hides it from a narrow Accept', async () => {
  const registry = await startRegistry({ images: { 'app:1': BOTH } });
  registry.inject(() => errorReply(404, 'MANIFEST_UNKNOWN', 'OCI index found, but accept header does not support it'), {
    on: ({ headers }) =>
      ![OCI_INDEX, OCI_MANIFEST, DOCKER_LIST, DOCKER_MANIFEST].every((t) => headers.accept?.includes(t)),
  });
  const { resolve } = connect(registry);
  for (let round = 0; round < 2; round += 1) expect(platformsOf(await resolve('app:1'))).toEqual(BOTH);
  expect(registry.requests.map(({ method, status }) => `${method} ${status}`)).toEqual([
    'GET 200',
    ...Array(3).fill('HEAD 200'),
  ]);
});

test('crazy-max/diun#1614: a tag resolves by GET where HEAD gives 404', async () => {
  const registry = await startRegistry({ images: { 'app:1': BOTH } });
  registry.inject(() => errorReply(404, 'NOT_FOUND', ''), { method: 'HEAD' });
  const { resolve } = connect(registry);
  for (let round = 0; round < 2; round += 1) expect(platformsOf(await resolve('app:1'))).toEqual(BOTH);
});

test('nodejs/node#56710: the next call sees a platform that a tag has gained', async () => {
  const registry = await startRegistry({ images: { 'node:23': ['linux/amd64'] } });
  const { resolve } = connect(registry);
  const before = await resolve('node:23');
  registry.push('node:23', BOTH);
  expect(platformsOf(await resolve('node:23'))).toEqual(BOTH);
  expect(platformsOf(await resolve(`node:23@${before.digest}`))).toEqual(['linux/amd64']);
});

test("tektoncd/operator#3611: a child's digest gives that child's platform alone", async () => {
  const { resolve } = connect(await startRegistry({ images: { 'app:1': BOTH } }));
  const { digest } = selectManifest(await resolve('app:1'), 'linux/amd64')!;
  const child = await resolve(`app:1@${digest}`);
  expect([child.digest, child.kind, platformsOf(child)]).toEqual([digest, 'manifest', ['linux/amd64']]);
});

describe('an index', () => {
  test('moby/moby#53012: loses its attestations and duplicates', async () => {
    const { repository, image, index, resolveTagged } = await startRawRepository();
    const entries = [linux('amd64'), linux('arm64', 'v8'), linux('x86_64'), linux('aarch64')].flatMap((platform) => {
      const child = image(platform);
      return [{ ...child, platform }, putAttestation(repository, child.digest)];
    });
    expect(platformsOf(await resolveTagged(index(...entries)))).toEqual(BOTH);
  });

  test('CodesWhat/drydock#816: is descended when it is inside another', async () => {
    const { repository, image, index, resolveTagged } = await startRawRepository();
    const child = image(linux('arm64'));
    const inner = index({ ...child, platform: linux('arm64') }, putAttestation(repository, child.digest));
    const outer = index({ ...inner, platform: linux('amd64') });
    expect(await resolveTagged(outer)).toMatchObject({
      digest: outer.digest,
      manifests: [{ digest: child.digest, platform: { architecture: 'arm64' } }],
    });
  });

  test('project-copacetic/copacetic#1645: takes missing platforms from the configs', async () => {
    const { image, index, resolveTagged } = await startRawRepository();
    const children = [linux('amd64'), windows('10.0.20348.1'), windows('10.0.17763.1')].map((each) => image(each));
    expect(platformsOf(await resolveTagged(index(...children)))).toEqual([
      'linux/amd64',
      'windows(10.0.20348.1)/amd64',
      'windows(10.0.17763.1)/amd64',
    ]);
  });

  test('keeps only what can run', async () => {
    const { image, index, resolveTagged } = await startRawRepository();
    const absent = { mediaType: OCI_MANIFEST, digest: DIGEST, size: 1, platform: linux('s390x') };
    const top = index(
      { ...absent, artifactType: 'application/vnd.dev.sigstore.bundle.v0.3+json' },
      { ...absent, mediaType: 'application/vnd.buildkit.cacheconfig.v0' },
      { ...absent, annotations: { 'vnd.docker.reference.type': 'attestation-manifest' } },
      { ...absent, platform: { os: 'unknown', architecture: 'unknown' } },
      image({ os: 'unknown', architecture: 'unknown' }),
      image({ name: 'chart' }, {}, 'application/vnd.cncf.helm.config.v1+json'),
      { ...image(linux('arm')), platform: { os: '', architecture: '' }, annotations: null },
    );
    expect(platformsOf(await resolveTagged(top))).toEqual(['linux/arm/v7']);
  });

  test('with a child of unknown platform that is gone keeps the others, unless nothing is checked', async () => {
    const { image, index, resolveUnchecked, resolveTagged } = await startRawRepository();
    const top = index(image(linux('amd64')), { mediaType: OCI_MANIFEST, digest: DIGEST });
    const answer = await resolveTagged(top);
    expect([platformsOf(answer), answer.warnings]).toMatchObject([['linux/amd64'], [{ code: 'PLATFORM_ABSENT' }]]);
    expect((await failure(resolveUnchecked('app:1'))).code).toBe('NOT_FOUND');
  });

  test('with a child that was altered is refused', async () => {
    const { repository, image, index, resolveTagged } = await startRawRepository();
    const [child, other] = [image(linux('amd64')), image(linux('arm64'))];
    repository.manifests.set(child.digest, { ...repository.manifests.get(other.digest)!, digest: child.digest });
    expect((await failure(resolveTagged(index(child)))).code).toBe('DIGEST_MISMATCH');
  });
});

test("a descriptor's urls are never fetched", async () => {
  const { repository, image, resolveTagged } = await startRawRepository();
  const elsewhere = await startRegistry();
  const config = { ...repository.putBlob(linux('arm64'), OCI_CONFIG), urls: [`${elsewhere.url}/config`] };
  repository.blobs.delete(config.digest);
  expect((await failure(resolveTagged(image({}, { config })))).code).toBe('NOT_FOUND');
  expect(elsewhere.connections()).toBe(0);
});

test('sha512 digests work for the name, the manifest and the config, and are checked', async () => {
  const { repository, resolve } = await startRawRepository();
  const text = JSON.stringify({ schemaVersion: 2, config: repository.putBlob(linux('arm64'), OCI_CONFIG, 'sha512') });
  repository.putManifest(text, OCI_MANIFEST, { tag: '1', algorithm: 'sha512' });
  const digest = hash(text, 'sha512');
  expect(await resolve(`app@${digest}`)).toMatchObject({ digest, platforms: [{ architecture: 'arm64' }] });
  expect((await resolve('app:1')).digest).toBe(digest);
  repository.manifests.set(hash('other', 'sha512'), repository.manifests.get('1')!);
  expect((await failure(resolve(`app@${hash('other', 'sha512')}`))).code).toBe('DIGEST_MISMATCH');
});

describe('an entry whose variant no runtime matches', () => {
  test.each(['arm64/unknown', 'arm64/v7', 'arm/armv7', 'amd64/generic', 'ppc64le/power9'])(
    '%s is left out',
    async (cpu) => {
      const { image, index, resolveTagged } = await startRawRepository();
      const [good, bad] = [linux('arm64', 'v8.2'), linux(...(cpu.split('/') as [string, string]))];
      const entries = [good, bad].map((platform) => ({ ...image(platform), platform }));
      const answer = await resolveTagged(index(...entries));
      expect(platformsOf(answer)).toEqual(['linux/arm64/v8.2']);
      expect(answer.warnings).toMatchObject([{ code: 'ENTRY_IGNORED', message: expect.stringContaining(cpu) }]);
      expect(await failure(resolveTagged(index(entries[1])))).toMatchObject({
        code: 'NOT_AN_IMAGE',
        message: expect.stringContaining(cpu),
      });
    },
  );

  test('does not count against a single manifest, which a node pulls without choosing', async () => {
    const { image, resolveTagged } = await startRawRepository();
    expect(platformsOf(await resolveTagged(image(linux('arm64', 'unknown'))))).toEqual(['linux/arm64/unknown']);
  });
});

test.each([undefined, 'application/wasm'])(
  'a Wasm OCI artifact of the type %s is a Wasm image, alone or in an index',
  async (artifactType) => {
    const { repository, image, index, resolveTagged } = await startRawRepository();
    const platform = { os: 'wasip2', architecture: 'wasm' };
    const layers = [repository.putBlob('module', 'application/wasm')];
    const module = image(platform, { layers, artifactType }, 'application/vnd.wasm.config.v0+json');
    for (const top of [module, index({ ...module, platform, artifactType })]) {
      expect(platformsOf(await resolveTagged(top))).toEqual(['wasip2/wasm']);
    }
  },
);

test('the digest covers the bytes as they are, however they are laid out', async () => {
  const { repository, image, resolveTagged } = await startRawRepository();
  const manifests = [{ digest: image(linux('arm64')).digest, platform: linux('arm64') }];
  const text = `\uFEFF${JSON.stringify({ manifests }, null, 3).replaceAll('\n', '\r\n')}\n`;
  expect((await resolveTagged(repository.putManifest(text, OCI_INDEX))).digest).toBe(hash(text));
});

describe('schema 1', () => {
  const manifest = (fields: object, top?: object) =>
    JSON.stringify({ schemaVersion: 1, ...fields, history: top && [{ v1Compatibility: JSON.stringify(top) }] });

  test.each([
    [manifest({ architecture: 'amd64' }), 'linux/amd64'],
    [manifest({ architecture: 'amd64' }, { architecture: 'arm64' }), 'linux/arm64'],
    [manifest({ architecture: 'amd64' }, { os: 'windows' }), 'windows/amd64'],
  ])('%s is %s', async (text, platform) => {
    const { repository, resolveTagged } = await startRawRepository();
    const image = await resolveTagged(repository.putManifest(text, types.SCHEMA_1));
    expect([image.digest, image.kind, platformsOf(image)]).toEqual([hash(text), 'manifest', [platform]]);
  });

  test('signatures are outside the digest, and so is anything else that the payload leaves out', async () => {
    const { repository, resolve } = await startRawRepository();
    const payload = manifest({ architecture: 'arm64' });
    const header = { formatLength: payload.length - 1, formatTail: Buffer.from('}').toString('base64url') };
    const signatures = [{ protected: Buffer.from(JSON.stringify(header)).toString('base64url'), signature: 'x' }];
    const signed = `${payload.slice(0, -1)},"architecture":"s390x","signatures":${JSON.stringify(signatures)}}`;
    repository.putManifest(signed, types.SCHEMA_1_SIGNED, { tag: '1' });
    for (const name of [`app@${hash(payload)}`, 'app:1']) {
      const image = await resolve(name);
      expect([image.digest, platformsOf(image)]).toEqual([hash(payload), ['linux/arm64']]);
    }
  });

  test.each([[[]], [[{ protected: 7 }]], [[{ protected: 'e30' }]]])(
    'with signatures %j is hashed whole',
    async (signatures) => {
      const { repository, resolveTagged } = await startRawRepository();
      const text = manifest({ architecture: 'arm64', signatures });
      expect((await resolveTagged(repository.putManifest(text, types.SCHEMA_1))).digest).toBe(hash(text));
    },
  );
});

type Raw = Awaited<ReturnType<typeof startRawRepository>>;

test.each<[string, (raw: Raw) => { digest: string }, RegExp]>([
  ['a Helm chart', ({ image }) => image({}, {}, 'application/vnd.cncf.helm.config.v1+json'), /helm/],
  [
    'an index of disk images',
    ({ repository, image }) =>
      repository.putManifest(
        {
          schemaVersion: 2,
          artifactType: 'application/x-disk',
          manifests: [{ ...image(linux('amd64')), platform: linux('amd64') }],
        },
        OCI_INDEX,
      ),
    /x-disk/,
  ],
  ['an SBOM', ({ image }) => image(linux('amd64'), { artifactType: 'application/spdx+json' }), /spdx/],
  [
    'a signature',
    ({ image }) =>
      image(linux('amd64'), { layers: [{ mediaType: 'application/vnd.dev.cosign.simplesigning.v1+json' }] }),
    /cosign/,
  ],
  [
    'an artifact manifest',
    ({ repository }) => repository.putManifest({ artifactType: 'text/x-notes', blobs: [] }, 'application/json'),
    /x-notes/,
  ],
  ['an empty config', ({ image }) => image({}), /no runnable platform/],
  ['an empty index', ({ index }) => index(), /no runnable platform/],
  ['attestations alone', ({ index, repository }) => index(putAttestation(repository, DIGEST)), /no runnable platform/],
])('%s is not an image', async (_name, build, reason) => {
  const raw = await startRawRepository();
  expect(await failure(raw.resolveTagged(build(raw)))).toMatchObject({
    code: 'NOT_AN_IMAGE',
    message: expect.stringMatching(reason),
  });
});

test.each<[string | object, string, RegExp]>([
  ['', OCI_INDEX, /not a JSON object/],
  ['{"manifests": [', OCI_INDEX, /not a JSON object/],
  ['[]', OCI_INDEX, /not a JSON object/],
  [{}, 'application/json', /"config"/],
  [{ manifests: 'none' }, OCI_INDEX, /"manifests"/],
  [{ manifests: [null] }, OCI_INDEX, /"manifests.0"/],
  [{ manifests: [{ digest: '../../../other/manifests/1' }] }, OCI_INDEX, /"manifests.0.digest"/],
  [{ manifests: [{ digest: DIGEST, platform: linux('amd64\n\u001b[2J') }] }, OCI_INDEX, /platform.architecture/],
  [{ config: { digest: 'md5:d41d8cd98f00b204e9800998ecf8427e' } }, OCI_MANIFEST, /"config.digest"/],
  [{ manifests: [], config: { digest: DIGEST }, layers: [] }, 'application/json', /both an index and an image/],
  [{ manifests: [] }, DOCKER_MANIFEST, /shape of its type/],
  [{ mediaType: OCI_INDEX, config: { digest: DIGEST } }, 'application/json', /shape of its type/],
  [{ schemaVersion: 1 }, types.SCHEMA_1, /no architecture/],
])('the manifest %j is invalid', async (document, type, reason) => {
  const { registry, repository, resolveTagged } = await startRawRepository();
  const error = await failure(resolveTagged(repository.putManifest(document, type)));
  expect(error).toMatchObject({ code: 'INVALID_MANIFEST', message: expect.stringMatching(reason) });
  expect(dump(error)).not.toContain('[2J');
  expect(registry.requests).toHaveLength(1);
});

test.each<[string | object, RegExp, string?]>([
  ['not JSON', /not a JSON object/],
  [{ os: 'linux' }, /no architecture/],
  [{ architecture: 'amd64' }, /no OS/],
  [{ os: 'linux', architecture: 64 }, /"architecture"/],
  [{ description: 'a volume driver' }, /plugin/, types.DOCKER_PLUGIN_CONFIG],
])('the config %j is invalid', async (config, reason, type) => {
  const { image, resolveTagged } = await startRawRepository();
  expect(await failure(resolveTagged(image(config, {}, type)))).toMatchObject({
    code: 'INVALID_MANIFEST',
    message: expect.stringMatching(reason),
  });
});

test("an image id is no registry's business", async () => {
  const dispatcher = { request: () => Promise.reject(new Error('no request is expected')) };
  const { client, events } = connect({ host: '' }, { dispatcher });
  expect((await failure(client.resolve(DIGEST))).code).toBe('NOT_FOUND');
  expect(await client.authFor(DIGEST)).toBeUndefined();
  expect(events).toEqual([]);
});

test('a manifest in UTF-16 is invalid, since no node can read it', async () => {
  const raw = await startRawRepository();
  const index = { schemaVersion: 2, manifests: [{ ...raw.image(linux('amd64')), platform: linux('amd64') }] };
  const stored = raw.repository.putManifest(Buffer.from(`\uFEFF${JSON.stringify(index)}`, 'utf16le'), OCI_INDEX);
  expect(await failure(raw.resolveTagged(stored))).toMatchObject({
    code: 'INVALID_MANIFEST',
    message: expect.stringContaining('UTF-8'),
  });
});
