import { findImages, type ImageSource, placeService, PlacementError, resolveImages } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { AMD, answer, ARM64, ARM7, codes, digestOf, failed } from '../support/answers.js';
import { deployment } from '../support/kubernetes.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { service } from '../support/swarm.js';

const knows = (platform: string): ImageSource => ({
  name: 'archive',
  resolve: async () => answer(platform, { source: 'archive', freshness: 'recorded' }),
});
const fails = (error: Error): ImageSource => ({ name: 'broken', resolve: () => Promise.reject(error) });
const one = async (...sources: ImageSource[]) => (await resolveImages(['app:1'], { sources })).get('app:1') as any;

test('each image gets its answer or its error, once, with progress', async () => {
  const registry = await startTestRegistry();
  onTestFinished(() => registry.close());
  const [web, missing] = ['sample/web:1', 'sample/none:1'].map((name) => `${registry.host}/${name}`);
  const onProgress = vi.fn();
  const results = await resolveImages([web, missing, 'Bad Name', web], { onProgress });
  expect([...results.keys()]).toEqual([web, missing, 'Bad Name']);
  expect(platformsOf(results.get(web) as any)).toEqual([AMD, ARM64, ARM7]);
  expect([results.get(missing), results.get('Bad Name')]).toMatchObject([
    { code: 'NOT_FOUND' },
    { code: 'INVALID_REFERENCE' },
  ]);
  expect(onProgress.mock.calls.map(([{ done, total }]) => `${done}/${total}`)).toEqual(['1/3', '2/3', '3/3']);
});

describe('sources', () => {
  test.each(['NOT_FOUND', 'DENIED', 'TLS', 'INVALID_MANIFEST', 'TOO_LARGE'] as const)(
    'after %s the next one is tried',
    async (code) => {
      expect(await one(fails(failed(code)), knows(AMD))).toMatchObject({ source: 'archive', warnings: [] });
    },
  );

  test.each(['UNREACHABLE', 'TIMEOUT', 'RATE_LIMITED'] as const)('an answer after %s says so', async (code) => {
    const image = await one(fails(failed(code)), knows(AMD));
    expect([codes(image), image.outage.code]).toEqual([['SOURCE_OUTAGE'], code]);
  });

  test.each(['DIGEST_MISMATCH', 'NOT_AN_IMAGE', 'INVALID_ARCHIVE'] as const)('%s ends the search', async (code) => {
    expect(await one(fails(failed(code)), knows(AMD))).toMatchObject({ code });
  });

  test('the most telling error is reported, wherever it came', async () => {
    const [missing, down] = [fails(failed('NOT_FOUND')), fails(failed('TIMEOUT'))];
    expect([(await one(missing, down)).code, (await one(down, missing)).code]).toEqual(['TIMEOUT', 'TIMEOUT']);
    expect((await one()).code).toBe('NOT_FOUND');
  });

  test('a function chooses them for each image', async () => {
    const results = await resolveImages(['a', 'b'], { sources: (image) => [knows(image === 'a' ? AMD : ARM64)] });
    expect([...results.values()].map((image: any) => platformsOf(image))).toEqual([[AMD], [ARM64]]);
  });

  test('a bug in one is not hidden by the fallback', async () => {
    const options = { sources: [fails(new TypeError('bug'))], fallback: 'unconstrained' as const };
    await expect(placeService(service(), options)).rejects.toThrow(TypeError);
  });

  test('an abort ends the call although the source takes no notice', async () => {
    const controller = new AbortController();
    const sources = [{ name: 'deaf', resolve: () => new Promise<never>(() => {}) }];
    const placing = placeService(service(), { sources, signal: controller.signal, fallback: 'unconstrained' });
    controller.abort('enough');
    await expect(placing).rejects.toBe('enough');
  });

  test.each([
    ['app:1', { sources: [] }, /list/],
    [['app:1'], { sources: ['images.tar'] }, /sources/],
    [['app:1'], { sources: () => undefined }, /sources/],
  ])('wrong use %# is refused', async (images: any, options: any, cause) => {
    expect((await failure(resolveImages(images, options))).message).toMatch(cause);
  });

  test('none is asked while an option is wrong', async () => {
    const resolve = vi.fn();
    const placing = placeService(service(), { sources: [{ name: 'spy', resolve }], platforms: ['linus'] });
    await expect(placing).rejects.toBeInstanceOf(PlacementError);
    expect(resolve).not.toHaveBeenCalled();
  });
});

test('findImages lists what is to be resolved, once each', () => {
  const pinned = `app:1@${digestOf('a')}`;
  const workload = deployment([pinned, 'side:1', 'side:1'], { initContainers: [{ image: 'init:1' }] });
  expect(findImages(workload)).toEqual([pinned, 'side:1', 'init:1']);
  expect(findImages(workload, { repin: true })).toEqual(['app:1', 'side:1', 'init:1']);
  expect(findImages(service(pinned))).toEqual([pinned]);
  expect(findImages({ kind: 'ConfigMap' })).toEqual([]);
});
