import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { archiveSource, saveBundle } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { blob, FORMS, json, Layout, named, scratch, sha256, writeBytes } from '../offline/archives.js';
import { AMD, ARM64, codes } from '../support/answers.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { app, base, buildImage, elf, type Entry, file, startLab, tar } from './support.js';

const MISLABELLED = [app(AMD), { platform: ARM64, layers: [base('amd64'), tar(file('app', '#!/bin/sh\n'))] }];
const CONTENT = { verify: 'content' } as const;

describe.each(FORMS)('a %s', (_, write) => {
  function layoutOf(entries: Entry | Entry[]) {
    const layout = new Layout();
    const built = buildImage(entries, { blob: layout.put.bind(layout), manifest: layout.put.bind(layout) });
    return { ...built, files: layout.list(named(built.top, 'docker.io/library/app:1')) };
  }

  test('of an OCI layout is verified as a registry is', async () => {
    const answer = await archiveSource(write(layoutOf(MISLABELLED).files)).resolve('app:1', CONTENT);
    expect([platformsOf(answer), answer.verified]).toEqual([[AMD], 'content']);
    expect(answer.manifests[1].finding).toMatchObject({ verdict: 'wrong', file: '/usr/bin/dash' });
  });

  test('reports a missing entry only when asked, and an altered layer', async () => {
    const { files, children } = layoutOf(MISLABELLED);
    files.delete(blob(children[0].entry.digest));
    const source = archiveSource(write(files));
    expect(codes(await source.resolve('app:1'))).toEqual([]);
    expect(codes(await source.resolve('app:1', { verify: 'present' }))).toEqual(['PLATFORM_ABSENT']);
    files.set(blob(children[1].layers[0].digest), Buffer.concat([base('amd64'), Buffer.alloc(4)]));
    expect((await failure(archiveSource(write(files)).resolve('app:1', CONTENT))).code).toBe('DIGEST_MISMATCH');
  });

  test.each([(bytes: Buffer) => bytes, gzipSync])(
    "of a classic save is checked by its config's digests",
    async (pack) => {
      const bytes = tar(file('app', elf('arm64')));
      const config = json({
        os: 'linux',
        architecture: 'amd64',
        config: { Cmd: ['/app'] },
        rootfs: { diff_ids: [sha256(bytes)] },
      });
      const listing = json([{ Config: 'config.json', RepoTags: ['app:1'], Layers: ['a/layer.tar'] }]);
      const files = new Map([
        ['manifest.json', listing],
        ['config.json', config],
        ['a/layer.tar', pack(bytes)],
      ]);
      expect(platformsOf(await archiveSource(write(files)).resolve('app:1', CONTENT))).toEqual([ARM64]);
      files.set('a/layer.tar', pack(tar(file('app', elf('arm')))));
      expect((await failure(archiveSource(write(files)).resolve('app:1', CONTENT))).code).toBe('DIGEST_MISMATCH');
    },
  );
});

describe('a bundle', () => {
  async function save(entries: Entry[], options: object = {}) {
    const { push, client, image, registry } = await startLab();
    push(entries);
    const path = join(scratch(), 'bundle.tar');
    const saving = saveBundle([image], path, { registry: client, ...options }).finally(registry.close);
    return { saving, path, image };
  }

  test('of a sparse index warns, and offers only what is there unless `declared`', async () => {
    const { saving, path, image } = await save([app(AMD), { platform: ARM64, absent: true }]);
    const [saved] = await saving;
    expect([platformsOf(saved), codes(saved as any)]).toEqual([[AMD], ['PLATFORM_ABSENT']]);
    const answer = await archiveSource(path).resolve(image);
    expect([platformsOf(answer), codes(answer)]).toEqual([[AMD], ['PLATFORM_ABSENT']]);
    expect(platformsOf(await archiveSource(path, { declared: true }).resolve(image))).toEqual([AMD, ARM64]);
  });

  test('is not written for an image with no child', async () => {
    const { saving, path } = await save([{ platform: ARM64, absent: true }]);
    expect([(await failure(saving)).code, existsSync(path)]).toEqual(['NOT_FOUND', false]);
  });

  test('carries its verdicts', async () => {
    const { saving, path, image } = await save(MISLABELLED, CONTENT);
    const [saved] = await saving;
    expect([platformsOf(saved), codes(saved as any)]).toEqual([[AMD], ['PLATFORM_MISLABELLED']]);
    for (const source of [archiveSource(path), archiveSource(writeBytes(gzipSync(readFileSync(path))))]) {
      const answer = await source.resolve(image, CONTENT);
      expect([platformsOf(answer), codes(answer), answer.verified]).toEqual([
        [AMD],
        ['PLATFORM_MISLABELLED'],
        'content',
      ]);
      expect(platformsOf(await source.resolve(image))).toEqual([AMD]);
      expect(platformsOf(await source.resolve(image, { verify: false }))).toEqual([AMD, ARM64]);
    }
    const damaged = writeBytes(Buffer.from(readFileSync(path, 'latin1').replace('"wrong"', '"wr0ng"'), 'latin1'));
    expect((await failure(archiveSource(damaged).resolve(image))).code).toBe('INVALID_ARCHIVE');
  });

  test('carries no unfinished verdict, and says so when asked for one', async () => {
    const { saving, path, image } = await save(MISLABELLED, { verify: { level: 'content', maxBytes: 1 } });
    expect(codes((await saving)[0] as any)).toEqual(['UNVERIFIED']);
    const { warnings } = await archiveSource(path).resolve(image, CONTENT);
    expect(warnings).toMatchObject([{ code: 'UNVERIFIED', message: expect.stringContaining('has no layers') }]);
  });
});
