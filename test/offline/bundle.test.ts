import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { archiveSource, RegistryClient, saveBundle } from 'image-placement';
import { extract } from 'tar';
import { expect, test } from 'vitest';
import { type Registry, startRegistry } from '../support/registry.js';
import { blob, failure, FULL_NAME, INDEX, MANIFEST, platforms, REF_NAME, scratch, sha256 } from './archives.js';
import { writeBytes } from './archives.js';

const BOTH = ['linux/amd64', 'linux/arm64'];

async function setUp() {
  const registry = await startRegistry({ images: {} });
  const digests = { web: registry.push('web:1', BOTH), tool: registry.push('tool', 'linux/s390x', 'docker') };
  const path = join(scratch(), 'bundle.tar');
  return { registry, digests, path, web: `${registry.host}/web:1`, tool: `${registry.host}/tool` };
}

function children(registry: Registry, name: string, tag: string) {
  return JSON.parse(Buffer.from(registry.repository(name).manifests.get(tag)!.bytes).toString()).manifests;
}

test('a bundle answers as the registry did, once the registry is gone', async () => {
  const { registry, digests, path, web, tool } = await setUp();
  const [, arm64] = children(registry, 'web', '1');
  const saved = await saveBundle([web, tool], path);
  await registry.close();
  expect(saved.map((image) => [image.reference, image.digest, platforms(image)])).toEqual([
    [`${tool}:latest`, digests.tool, ['linux/s390x']],
    [web, digests.web, BOTH],
  ]);

  const bundle = archiveSource(path);
  for (const name of [web, `${web}@${digests.web}`, `${registry.host}/web@${digests.web}`]) {
    const image = await bundle.resolve(name);
    expect([image.digest, image.freshness, platforms(image)]).toEqual([digests.web, 'recorded', BOTH]);
  }
  expect(await bundle.resolve(tool)).toMatchObject({ digest: digests.tool, kind: 'manifest' });
  expect(platforms(await bundle.resolve(`${web}@${arm64.digest}`))).toEqual(['linux/arm64']);
});

test('it is a standard layout with no layers and no attestations', async () => {
  const { registry, digests, path, web } = await setUp();
  await saveBundle([web], path);
  const cwd = scratch();
  await extract({ file: path, cwd, strict: true });
  const read = (name: string) => JSON.parse(readFileSync(join(cwd, name), 'utf8'));

  expect(read('oci-layout')).toEqual({ imageLayoutVersion: '1.0.0' });
  const size = registry.repository('web').manifests.get('1')!.bytes.length;
  expect(read('index.json')).toEqual({
    schemaVersion: 2,
    mediaType: INDEX,
    manifests: [{ mediaType: INDEX, digest: digests.web, size, annotations: { [FULL_NAME]: web, [REF_NAME]: web } }],
    annotations: { 'image-placement.bundle.version': '1.1' },
  });
  expect(read('verdicts.json')).toEqual({});
  const images = children(registry, 'web', '1').slice(0, 2);
  const expected = images.flatMap(({ digest }: any) => [digest, read(blob(digest)).config.digest]);
  const held = readdirSync(join(cwd, 'blobs/sha256')).map((hex) =>
    sha256(readFileSync(join(cwd, 'blobs/sha256', hex))),
  );
  expect(held.sort()).toEqual([digests.web, ...expected].sort());
  expect(registry.count('blob')).toBe(2);
});

test('the same images give the same bytes, in any order and spelling', async () => {
  const { path, web, tool } = await setUp();
  await saveBundle([web, tool], path);
  const first = readFileSync(path);
  await saveBundle(new Set([`${tool}:latest`, tool, web]), path);
  expect(readFileSync(path).equals(first)).toBe(true);
});

test('a pinned name answers for its tag, unless the tag itself was saved', async () => {
  const { registry, digests, path, web } = await setUp();
  const moved = registry.push('web:1', ['linux/arm64']);
  const bundle = archiveSource(path);
  await saveBundle([`${web}@${digests.web}`], path);
  expect((await bundle.resolve(web)).digest).toBe(digests.web);
  await saveBundle([`${web}@${digests.web}`, web], path);
  expect((await bundle.resolve(web)).digest).toBe(moved);
  await saveBundle([`${web}@${digests.web}`, `${web}@${moved}`], path);
  expect((await failure(bundle.resolve(web))).message).toContain('fits several images');
  await saveBundle([`${registry.host}/web@${moved}`], path);
  expect((await failure(bundle.resolve(`${registry.host}/web`))).code).toBe('NOT_FOUND');
});

test('it lists, but does not offer, a platform whose manifest the registry lacked', async () => {
  const { registry, path, web } = await setUp();
  const [amd64, arm64] = children(registry, 'web', '1');
  registry.repository('web').manifests.delete(arm64.digest);
  await saveBundle([web], path);
  const image = await archiveSource(path).resolve(web);
  expect([platforms(image), image.manifests.map(({ present }) => present)]).toEqual([['linux/amd64'], [true, false]]);

  const manifests = [amd64, { ...arm64, platform: undefined }];
  registry.repository('web').putManifest({ schemaVersion: 2, manifests }, INDEX, { tag: '1' });
  expect((await failure(saveBundle([web], path, { verify: false }))).code).toBe('NOT_FOUND');
  await saveBundle([web], path);
  expect((await archiveSource(path).resolve(web)).warnings).toMatchObject([{ code: 'PLATFORM_ABSENT' }]);
});

test('a signed schema 1 manifest is kept without the signature, which differs each time', async () => {
  const { registry, path } = await setUp();
  const payload = '{"schemaVersion":1,"architecture":"arm64"}';
  const header = { formatLength: payload.length - 1, formatTail: Buffer.from('}').toString('base64url') };
  const signatures = [{ protected: Buffer.from(JSON.stringify(header)).toString('base64url'), signature: 'once' }];
  const signed = `${payload.slice(0, -1)},"signatures":${JSON.stringify(signatures)}}`;
  registry
    .repository('old')
    .putManifest(signed, 'application/vnd.docker.distribution.manifest.v1+prettyjws', { tag: '1' });

  await saveBundle([`${registry.host}/old:1`], path);
  expect(readFileSync(path, 'latin1')).not.toMatch(/signature|prettyjws/);
  const image = await archiveSource(path).resolve(`${registry.host}/old:1`);
  expect([image.digest, platforms(image)]).toEqual([sha256(payload), ['linux/arm64']]);
});

test('SHA-512 digests, whose paths are too long for a plain tar header, survive', async () => {
  const { registry, path } = await setUp();
  const repository = registry.repository('long');
  const platform = { os: 'linux', architecture: 'riscv64' };
  const config = repository.putBlob(platform, 'application/vnd.oci.image.config.v1+json', 'sha512');
  const { digest } = repository.putManifest({ schemaVersion: 2, config }, MANIFEST, { algorithm: 'sha512' });
  const name = `${registry.host}/long@${digest}`;
  await saveBundle([name], path);
  expect(platforms(await archiveSource(path).resolve(name))).toEqual(['linux/riscv64']);
});

test('a failure names every image that failed, and leaves the old file alone', async () => {
  const { registry, web } = await setUp();
  const path = writeBytes('old');
  const images = [`${registry.host}/gone:1`, web, `${registry.host}/web:2`, 'me:hunter2@example.test/app'];
  const progress: unknown[] = [];
  const error = await failure(saveBundle(images, path, { onProgress: (event) => progress.push(event) }));

  expect(error.code).toBe('INVALID_REFERENCE');
  expect(error.message).toMatch(
    /3 of 4 images.*\n.*gone:1 \(NOT_FOUND\).*\n.*web:2 \(NOT_FOUND\).*\n.*example.test\/app/,
  );
  expect(error.message).not.toContain('hunter2');
  expect((error.cause as AggregateError).errors).toHaveLength(3);
  expect([readFileSync(path, 'utf8'), readdirSync(dirname(path))]).toEqual(['old', ['images.tar']]);
  expect(progress).toEqual(
    [1, 2, 3, 4].map((done) => ({
      image: expect.toBeOneOf(images.map((image) => image.replace('me:hunter2', '***'))),
      done,
      total: 4,
    })),
  );
});

test("it uses the caller's client, and leaves it open", async () => {
  const auth = { username: 'user', password: 'secret' };
  const { host } = await startRegistry({ auth });
  const [image, path] = [`${host}/sample/tool:1`, join(scratch(), 'bundle.tar')];
  expect((await failure(saveBundle([image], path))).code).toBe('DENIED');
  const registry = new RegistryClient({ credentials: () => [auth] });
  await saveBundle([image], path, { registry });
  expect((await archiveSource(path).resolve(image)).digest).toBe((await registry.resolve(image)).digest);
});

test('an abort rejects with its reason and writes nothing', async () => {
  const { registry, path, web } = await setUp();
  const [controller, reason] = [new AbortController(), new Error('stop')];
  registry.inject(() => controller.abort(reason), { on: 'blob' });
  await expect(saveBundle([web], path, { signal: controller.signal })).rejects.toBe(reason);
  expect(readdirSync(dirname(path))).toEqual([]);
});

test('a path that cannot be written, and bad arguments, get clear errors', async () => {
  const { path, web } = await setUp();
  expect((await failure(saveBundle([web], join(path, 'below')))).message).toMatch(/write the bundle.*no such file/);
  mkdirSync(path);
  expect((await failure(saveBundle([web], path))).message).toContain('not a regular file');
  for (const call of [
    () => saveBundle([], path),
    () => saveBundle(web, path),
    () => saveBundle([web], ''),
    () => saveBundle([web], path, { registry: 'docker.io' as any }),
  ]) {
    expect((await failure(call())).code).toBe('INVALID_OPTION');
  }
});
