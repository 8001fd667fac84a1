import { writeFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { archiveSource, PlacementError } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { blob, json, named, platforms, tarOf, twoPlatforms, writeBytes } from './archives.js';

const BOTH = ['linux/amd64', 'linux/arm64'];

describe('damage always gives a true answer or a PlacementError', () => {
  const { files, index, amd64 } = twoPlatforms();
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 4 });
  const mutate = (bytes: Buffer, changes: [number, number][]) => {
    const copy = Buffer.from(bytes);
    for (const [at, byte] of changes) copy[at % copy.length] = byte;
    return copy;
  };
  async function check(path: string, bytes: Uint8Array, digest: string | undefined, expected: string[]) {
    writeFileSync(path, bytes);
    const result = await archiveSource(path)
      .resolve('app:1')
      .catch((error) => error);
    if (result instanceof Error) expect(result).toBeInstanceOf(PlacementError);
    else expect([result.digest, platforms(result)]).toEqual([digest, expected]);
  }
  const classic = new Map([
    ['manifest.json', json([{ Config: blob(amd64.id), RepoTags: ['app:1'] }])],
    [blob(amd64.id), files.get(blob(amd64.id))!],
  ]);

  test.each([
    ['a tar', tarOf(files), index.digest, BOTH],
    ['a gzipped tar', gzipSync(tarOf(files)), index.digest, BOTH],
    ['a docker save', tarOf(classic), undefined, ['linux/amd64']],
  ])('%s, cut and mutated', async (_form, bytes, digest, expected) => {
    const path = writeBytes('');
    const cut = fc.option(fc.nat(bytes.length), { nil: undefined, freq: 2 });
    const property = fc.asyncProperty(edits, cut, (changes, end) =>
      check(path, mutate(bytes, changes).subarray(0, end), digest, expected),
    );
    await fc.assert(property, { seed: 6, numRuns: 200 });
  });

  test('a listing whose fields hold any JSON', async () => {
    const path = writeBytes('');
    const fields = ['mediaType', 'digest', 'size', 'platform', 'annotations', 'artifactType'];
    const property = fc.asyncProperty(fc.constantFrom(...fields), fc.jsonValue(), (field, value) => {
      const manifests = [{ ...named(index, 'app:1'), [field]: value }];
      return check(path, tarOf(new Map(files).set('index.json', json({ manifests }))), index.digest, BOTH);
    });
    await fc.assert(property, { seed: 6, numRuns: 200 });
  });
});
