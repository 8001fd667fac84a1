import { selectPlatform } from 'image-placement';
import { expect, test } from 'vitest';
import { AMD, answer, ARM64, windows } from '../support/answers.js';
import { connect } from '../support/client.js';
import { failure } from '../support/outcomes.js';
import { entryDigest, startRegistry } from '../support/registry.js';

const CHEAPEST_FIRST = [ARM64, AMD];

async function setUp() {
  const registry = await startRegistry({
    images: {
      'both:1': [AMD, ARM64],
      'amd:1': [AMD],
      'arm:1': [ARM64],
      'sparse:1': [AMD, { platform: ARM64, absent: true }],
      'mislabelled:1': [AMD, { platform: ARM64, program: 'amd64' }],
      'v3:1': ['linux/amd64/v3'],
      'windows:1': [windows(17763)],
    },
  });
  const full = (name: string) => `${registry.host}/${name}`;
  const select = (names: string[], offered = CHEAPEST_FIRST, options?: object) =>
    selectPlatform(names.map(full), offered, options);
  return { registry, full, select };
}

test.each([
  [['both'], CHEAPEST_FIRST, {}, 'arm64'],
  [['both'], ['X86_64', 'ARM64'], {}, 'amd64'],
  [['both', 'amd'], CHEAPEST_FIRST, {}, 'amd64'],
  [['both', 'sparse'], CHEAPEST_FIRST, {}, 'amd64'],
  [['mislabelled'], CHEAPEST_FIRST, { verify: 'content' }, 'amd64'],
  [['both'], CHEAPEST_FIRST, { overrides: { '*/both:*': [AMD] } }, 'amd64'],
])('%j, offered %j with %j, get their manifests for %s', async (names, offered, options, architecture) => {
  const { registry, full, select } = await setUp();
  expect(
    await select(
      names.map((name) => `${name}:1`),
      offered,
      options,
    ),
  ).toMatchObject({
    platform: { os: 'linux', architecture },
    images: new Map(
      names.map((name) => [full(`${name}:1`), full(`${name}@${entryDigest(registry, `${name}:1`, architecture)}`)]),
    ),
  });
});

test('Windows images get the newest build that they share', async () => {
  const { registry, full, select } = await setUp();
  registry.push('newer:1', [windows(20348)]);
  registry.push('two:1', [windows(17763), windows(20348)]);
  const chosen = async (...names: string[]) => {
    const { platform, images } = await select(names, ['windows']);
    const [entry] = (await connect(registry).client.resolve(images.get(full('two:1'))!)).platforms;
    return [platform, entry].map(({ osVersion }) => osVersion?.split('.')[2]);
  };
  expect(await chosen('windows:1', 'two:1')).toEqual(['17763', '17763']);
  expect(await chosen('two:1')).toEqual(['20348', '20348']);
  expect((await failure(select(['windows:1', 'newer:1'], ['windows']))).code).toBe('NO_COMMON_PLATFORM');
});

test('an override corrects the label of an index with one entry', async () => {
  const { registry, full, select } = await setUp();
  expect(await select(['amd:1'], CHEAPEST_FIRST, { overrides: { '*/amd:1': [ARM64] } })).toMatchObject({
    platform: { architecture: 'arm64' },
    images: new Map([[full('amd:1'), full(`amd@${entryDigest(registry, 'amd:1', 'amd64')}`)]]),
  });
});

test('a single manifest is named by its own digest, and a pinned index by its entry', async () => {
  const { registry, full, select } = await setUp();
  const [single, index] = [registry.push('single:1', AMD), registry.push('both:1', [AMD, ARM64])];
  const { images, warnings } = await select(['single:1', `both:1@${index}`]);
  expect([[...images.values()], warnings]).toEqual([
    [full(`single@${single}`), full(`both@${entryDigest(registry, 'both:1', 'amd64')}`)],
    undefined,
  ]);
});

test('the warnings of an image are passed on', async () => {
  expect((await (await setUp()).select(['sparse:1'])).warnings).toMatchObject([{ code: 'PLATFORM_ABSENT' }]);
});

test.each([
  [['both:1', 'amd:1'], [ARM64], 'amd:1', ['amd:1 runs on linux/amd64, and has no manifest for linux/arm64.']],
  [
    ['amd:1', 'both:1', 'arm:1'],
    CHEAPEST_FIRST,
    'amd:1',
    ['amd:1 runs on', 'arm:1 runs on linux/arm64, and has no manifest for linux/amd64.'],
  ],
  [
    ['amd:1', 'v3:1'],
    CHEAPEST_FIRST,
    'v3:1',
    ['v3:1 runs on linux/amd64/v3, and has no manifest for linux/arm64 or linux/amd64.', 'amd:1'],
  ],
  [['sparse:1'], [ARM64], 'sparse:1', ['is missing']],
  [['windows:1'], ['windows(ltsc2022)/amd64'], 'windows:1', ['10.0.17763']],
])('%j have nothing in common with %j, and %s is in the way', async (names, offered, blocker, lines) => {
  const { full, select } = await setUp();
  const { code, image, message } = await failure(select(names, offered));
  expect([code, image, message.split('\n').slice(1)]).toEqual([
    'NO_COMMON_PLATFORM',
    full(blocker),
    lines.map((line) => expect.stringContaining(line)),
  ]);
});

test('an image that does not resolve is an error, whatever the fallback or the cache has', async () => {
  const { registry, full, select } = await setUp();
  const options = {
    fallback: { platforms: [AMD] },
    sources: [connect(registry, { retries: 0, cache: { staleIfErrorMs: 60_000 } }).client],
  };
  expect(await failure(select(['both:1', 'gone:1'], [AMD], options))).toMatchObject({
    code: 'NOT_FOUND',
    image: full('gone:1'),
  });
  await registry.close();
  expect((await failure(select(['both:1'], [AMD], options))).code).toBe('UNREACHABLE');
});

test('a source that knows no digest cannot name a manifest', async () => {
  const sources = [
    {
      name: 'inventory',
      resolve: async () => answer([AMD], { manifests: [{ platform: { os: 'linux', architecture: 'amd64' } }] }),
    },
  ];
  expect((await failure(selectPlatform(['app:1'], [AMD], { sources }))).message).toContain('does not know the digest');
});

test.each([
  ['app:1', [AMD], '`images` must be a list'],
  [[], [AMD], 'at least one image'],
  [['app:1'], [], '`offered` must be a list'],
  [['app:1'], AMD, '`offered` must be a list'],
  [['app:1'], ['linux/arn64'], 'Check the spelling'],
])('%j with %j is refused', async (images: any, offered: any, reason) => {
  expect(await failure(selectPlatform(images, offered, { sources: [] }))).toMatchObject({
    code: 'INVALID_OPTION',
    message: expect.stringContaining(reason),
  });
});
