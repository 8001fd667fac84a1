import { placeService, placeWorkload, RegistryClient } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { describe, expect, onTestFinished, test } from 'vitest';
import { AMD, answer, ARM64, codes, digestOf, failed, thrown } from '../support/answers.js';
import { deployment, imagesOf } from '../support/kubernetes.js';
import { platformsOf } from '../support/outcomes.js';
import { imageOf, place, service } from '../support/swarm.js';

const digest = digestOf('index');

test.each([
  ['live', undefined, `app:1@${digest}`, []],
  ['live', false, 'app:1', []],
  ['live', 'digest-only', `app@${digest}`, []],
  ['recorded', undefined, 'app:1', []],
  ['recorded', true, `app:1@${digest}`, []],
  ['stale', true, 'app:1', ['NOT_PINNED']],
] as const)('a %s answer with pin: %s', (freshness, pin, image, warnings) => {
  const placed = place(service(), answer(AMD, { digest, freshness }), { pin });
  expect([imageOf(placed.spec), codes(placed)]).toEqual([image, warnings]);
});

test('a name with no tag is pinned as latest', () => {
  expect(imageOf(place(service('app'), answer(AMD, { digest })).spec)).toBe(`app:latest@${digest}`);
});

test('a pin that was asked for and cannot be had is a warning', () => {
  for (const given of [answer(AMD, { digest: undefined, freshness: 'recorded' }), failed('NOT_FOUND')]) {
    expect(codes(place(service(), given, { pin: true, overrides: { '*': [AMD] } }))).toEqual(['NOT_PINNED']);
  }
});

test('an image id is placed, and stays as it is', () => {
  expect(imageOf(place(service(digest), AMD).spec)).toBe(digest);
});

test('a digest does not move for an answer that cannot be pinned, nor over a damaged one', () => {
  const spec = service(`app:1@${digest}`);
  const placed = place(spec, answer(AMD, { freshness: 'recorded' }), { repin: true });
  expect([imageOf(placed.spec), placed.warnings[0].message]).toEqual([
    imageOf(spec),
    expect.stringMatching(/pin: true/),
  ]);
  expect(thrown(() => place(spec, failed('DIGEST_MISMATCH'), { repin: true })).code).toBe('DIGEST_MISMATCH');
});

describe('against a registry', () => {
  async function start() {
    const registry = await startTestRegistry({ images: {} });
    onTestFinished(() => registry.close());
    const name = `${registry.host}/app`;
    const client = new RegistryClient({ retries: 0 });
    return { registry, name, client, sources: [client], first: registry.push('app:1', [AMD, ARM64]) };
  }

  test('tektoncd/operator#3611: the index is pinned, and a child digest means that platform alone', async () => {
    const { name, client, first } = await start();
    expect(imageOf((await placeService(service(`${name}:1`))).spec)).toBe(`${name}:1@${first}`);
    const [child] = (await client.resolve(`${name}:1`)).manifests;
    expect(platformsOf(await placeService(service(`${name}:1@${child.digest}`)))).toEqual([AMD]);
  });

  test('a workload is pinned only on request', async () => {
    const { name, first } = await start();
    expect(imagesOf((await placeWorkload(deployment(`${name}:1`))).spec)).toEqual([`${name}:1`]);
    expect(imagesOf((await placeWorkload(deployment(`${name}:1`), { pin: true })).spec)).toEqual([
      `${name}:1@${first}`,
    ]);
  });

  test.each([true, 'digest-only'] as const)('a moved tag is followed by repin alone (pin: %s)', async (pin) => {
    const { registry, name, sources } = await start();
    const live = (await placeService(service(`${name}:1`), { sources, pin })).spec;
    const moved = `${name}${pin === true ? ':1' : ''}@${registry.push('app:1', [ARM64])}`;

    expect((await placeService(live, { sources })).changed).toBe(false);
    const repinned = await placeService(live, { sources, repin: true });
    expect([imageOf(repinned.spec), platformsOf(repinned)]).toEqual([moved, [ARM64]]);
    expect((await placeService(service(`${name}:1`), { sources, pin, previous: live })).spec).toEqual(repinned.spec);

    await registry.close();
    const during = await placeService(live, { repin: true, sources: [new RegistryClient({ retries: 0 })] });
    expect([during.changed, codes(during)]).toEqual([false, ['USED_PREVIOUS', 'NOT_PINNED']]);
  });

  test('repin with no tag to follow keeps the digest, with a warning', async () => {
    const { name, first } = await start();
    const placed = await placeService(service(`${name}@${first}`), { repin: true });
    expect([imageOf(placed.spec), codes(placed)]).toEqual([`${name}@${first}`, ['NOT_PINNED']]);
  });
});

test('a new tag beside the old digest gets a warning', () => {
  const { spec } = place(service(), answer(AMD, { digest }));
  expect(codes(place(service(`app:2@${digest}`), AMD, { previous: spec }))).toEqual(['TAG_IGNORED']);
  expect(codes(place(service(`app:1@${digest}`), AMD, { previous: spec }))).toEqual([]);
});

test("repin follows the tag that `previous` recorded for a 'digest-only' pin that was copied from it", async () => {
  const registry = await startTestRegistry({ images: { 'app:1': [AMD] } });
  onTestFinished(() => registry.close());
  const { spec: previous } = await placeService(service(`${registry.host}/app:1`), { pin: 'digest-only' });
  const moved = registry.push('app:1', [ARM64]);
  const { spec } = await placeService(service(imageOf(previous)), { previous, repin: true });
  expect(imageOf(spec)).toBe(`${registry.host}/app@${moved}`);
});
