import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { startRawRepository } from '../support/content.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { samples } from '../support/samples.js';

const BLOBS = 'layouts/docker-save-containerd/blobs/sha256';
const read = (file: string) => readFileSync(join(samples!, file));

/** What SOURCES.tsv says of a file. Where it states no digest for these very bytes, that is their plain hash. */
function stated(file: string) {
  const rows = read('SOURCES.tsv').toString().split('\n');
  const [digest, platforms] = rows
    .find((row) => row.startsWith(`${file}\t`))!
    .split('\t')
    .slice(6);
  return {
    digest: /^sha256:\w+/.exec(digest)?.[0] ?? `sha256:${createHash('sha256').update(read(file)).digest('hex')}`,
    platforms: platforms
      .split(' ')
      .filter((platform) => platform !== 'unknown/unknown')
      .map((platform) => platform.replace('arm64/v8', 'arm64').replace(/^windows(.*):(.*)/, 'windows($2)$1')),
  };
}

async function serve(manifest: string, config?: string) {
  const raw = await startRawRepository();
  const bytes = read(manifest);
  raw.repository.putManifest(bytes, JSON.parse(bytes.toString()).mediaType ?? 'application/json', { tag: '1' });
  if (config) raw.repository.putBlob(read(config), 'application/octet-stream');
  return raw;
}

describe.skipIf(!samples)('real manifests', () => {
  test.each([
    ['lists/schema2list-7-platforms.json'],
    ['lists/fedora.list.json'],
    ['lists/buildkit-imagetools-output.json'],
    ['lists/hello-world-linux-windows.list.json'],
    ['schema1/v2s1-signed.json'],
    ['schema1/v2s1-unsigned.json'],
    ['schema1/quay-signed.json'],
    ['single/ocp-release.manifest.json', 'single/ocp-release.config.json'],
    [`${BLOBS}/53cc1017c16ab2500aa5b5367e7650dbe2f753651d88792af1b522e5af328352`],
    [
      `${BLOBS}/2771e37a12b7bcb2902456ecf3f29bf9ee11ec348e66e8eb322d9780ad7fc2df`,
      `${BLOBS}/1b44b5a3e06a9aae883e7bf25e45c100be0bb81a0e01b32de604f3ac44711634`,
    ],
  ])('%s has its stated digest and platforms', async (manifest, config?: string) => {
    const { digest } = stated(manifest);
    for (const name of ['app:1', `app@${digest}`]) {
      // A sample list comes without its entries.
      const { registry, client } = await serve(manifest, config);
      const image = await client.resolve(`${registry.host}/${name}`, { verify: false });
      expect([image.digest, platformsOf(image)]).toEqual([digest, stated(config ?? manifest).platforms]);
    }
  });

  test.each(['helm-podinfo', 'cosign-signature'])('%s is not an image', async (name) => {
    const manifest = `artifacts/${name}.manifest.json`;
    const { registry, client, resolve } = await serve(manifest, `artifacts/${name}.config.json`);
    expect((await failure(resolve('app:1'))).code).toBe('NOT_AN_IMAGE');
    expect((await client.getManifest(`${registry.host}/app:1`)).digest).toBe(stated(manifest).digest);
  });
});
