import { placeServiceSync } from 'image-placement';
import { describe, expect, test, vi } from 'vitest';
import { AMD, answer, ARM64, ARM7, codes, digestOf, failed, thrown } from '../support/answers.js';
import { platformsOf } from '../support/outcomes.js';
import { admitted, constraintsOf, edit, imageOf, place, service, swarmPlatforms } from '../support/swarm.js';

const [DOWN, MISSING] = [failed('UNREACHABLE'), failed('NOT_FOUND')];
const fallback = { platforms: [ARM64] };
const decidedBy = ({ images }: any) => images[0].decidedBy;

describe('overrides', () => {
  test('hypriot/rpi-mysql#11, kubernetes/node-problem-detector#797: one wins over what the image says', () => {
    expect(platformsOf(place(service(), AMD))).toEqual([AMD]);
    const placed = place(service(), AMD, { overrides: { 'app:*': [ARM7] } });
    expect([decidedBy(placed), admitted(placed.spec)]).toEqual(['override', ['armv7l', 'armv8l']]);
  });

  test.each([
    ['team/app:1', 'team/app:1', true],
    ['team/app:1', 'docker.io/team/*', true],
    ['ghcr.io/a/b/c:1', 'ghcr.io/*:1', true],
    ['ghcr.io/a/b/c:1', '*a*c*', true],
    ['nginx', 'nginx', true],
    ['nginx', 'docker.io/library/nginx:latest', true],
    [`app:1@${digestOf('a')}`, 'app:1', true],
    [`app:1@${digestOf('a')}`, `*@${digestOf('a')}`, true],
    ['app:1', 'app', false],
    ['app:1', 'ap.:1', false],
    ['app:1', '*z*', false],
    ['app:1', 'app:*:1', false],
    ['other/app:1', 'app:*', false],
  ])('%s against the glob %s: %s', (image, glob, matches) => {
    expect(decidedBy(place(service(image), AMD, { overrides: { [glob]: 'any' } }))).toBe(
      matches ? 'override' : 'source',
    );
  });

  test('the first match counts, resolved or not, but never over a wrong digest', () => {
    const overrides = { 'other:*': [AMD], 'app:*': [ARM64], '*': [AMD] };
    for (const given of [DOWN, failed('NOT_AN_IMAGE')]) {
      expect(platformsOf(place(service(), given, { overrides }))).toEqual([ARM64]);
    }
    expect(thrown(() => place(service(), failed('DIGEST_MISMATCH'), { overrides })).code).toBe('DIGEST_MISMATCH');
  });
});

describe('an image that does not resolve', () => {
  test('is an error, unless the caller says what to do', () => {
    expect(thrown(() => place(service(), DOWN))).toBe(DOWN);
    expect(thrown(() => placeServiceSync(service(), { images: new Map() })).message).toMatch(/findImages/);
  });

  test('follows the fallback, with a warning that gives the cause', () => {
    const placed = place(service(), DOWN, { fallback: { ...fallback, constraints: ['node.labels.zone==edge'] } });
    expect([swarmPlatforms(placed.spec), constraintsOf(placed.spec)]).toEqual([[ARM64], ['node.labels.zone==edge']]);
    expect(placed.images).toEqual([{ image: 'app:1', decidedBy: 'fallback', error: DOWN }]);
    expect(placed.warnings).toEqual([
      { code: 'USED_FALLBACK', image: 'app:1', message: expect.stringContaining(DOWN.message) },
    ]);
  });

  test('is put to a fallback function, which may decline', () => {
    const choose = vi.fn((_: string, { code }: any) => (code === 'NOT_FOUND' ? fallback : undefined));
    const run = (given: any) => placeServiceSync(service(), { images: new Map([['app:1', given]]), fallback: choose });
    expect(platformsOf(run(MISSING))).toEqual([ARM64]);
    expect(choose).toHaveBeenCalledWith('app:1', MISSING);
    expect(thrown(() => run(DOWN))).toBe(DOWN);
  });

  test("is left alone with 'unconstrained'", () => {
    const placed = place(service(), DOWN, { fallback: 'unconstrained' });
    expect(placed).toMatchObject({ spec: service(), changed: false, platforms: [] });
    expect(codes(placed)).toEqual(['UNCONSTRAINED']);
  });

  test.each(['DIGEST_MISMATCH', 'NOT_AN_IMAGE', 'INVALID_ARCHIVE'] as const)('gets no fallback after %s', (code) => {
    expect(thrown(() => place(service(), failed(code), { fallback })).code).toBe(code);
  });

  test.each([
    [{ Constraints: ['node.platform.arch==aarch64'] }, true],
    [{ Constraints: ['node.platform.os==windows'] }, true],
    [{ Platforms: [{ OS: 'linux', Architecture: 'arm64' }] }, true],
    [{ Constraints: ['node.platform.os==linux'] }, false],
    [{ Constraints: ['node.role==worker'] }, false],
    [
      { Platforms: [AMD, 'unknown/unknown'].map((p) => ({ OS: p.split('/')[0], Architecture: p.split('/')[1] })) },
      false,
    ],
  ])("is placed by the spec's own %j: %s", (placement, isEnough) => {
    const run = () => place(service('app:1', placement), DOWN);
    if (isEnough) expect(codes(run())).toContain('USED_SPEC');
    else expect(thrown(run)).toBe(DOWN);
  });
});

describe('the previous placement', () => {
  const live = place(service(), [AMD, ARM7]).spec;

  test('docker/cli#787: stands for the same digest whatever the failure, and the result says so', () => {
    for (const cause of [DOWN, MISSING, failed('DENIED')]) {
      const placed = place(live, cause, { fallback });
      expect([placed.changed, decidedBy(placed), codes(placed)]).toEqual([false, 'previous', ['USED_PREVIOUS']]);
    }
  });

  test('stands for the same tag, pin and all, whenever we could not look', () => {
    for (const cause of [DOWN, MISSING])
      expect(place(service(), cause, { previous: live, fallback }).spec).toEqual(live);
  });

  test.each(['app:2', 'other:1', `app:1@${digestOf('moved')}`])('says nothing about %s', (image) => {
    expect(thrown(() => place(service(image), DOWN, { previous: live }))).toBe(DOWN);
    const edited = edit(live, (task) => (task.ContainerSpec.Image = image));
    expect(swarmPlatforms(place(edited, DOWN, { fallback }).spec)).toEqual([ARM64]);
  });

  test("is not used with 'reject'", () => {
    expect(thrown(() => place(live, DOWN, { fallback: 'reject' }))).toBe(DOWN);
  });

  test.each([
    answer(ARM64, { freshness: 'stale' }),
    answer(ARM64, { freshness: 'recorded', outage: { code: 'TIMEOUT', message: 'slow' } }),
  ])('outranks a $freshness answer in an outage', (given) => {
    expect(place(service(), given, { previous: live, pin: true }).spec).toEqual(live);
    expect(place(service(), given, { previous: live, fallback: 'reject' }).spec).toEqual(live);
  });

  test('of another tool stays, whatever digest an archive has', () => {
    const previous = service(`app:1@${digestOf('running')}`);
    const outage = { code: 'TIMEOUT', message: 'slow' } as const;
    for (const name of ['running', 'other']) {
      const given = answer(AMD, { freshness: 'recorded', outage, digest: digestOf(name) });
      expect(place(service(), given, { previous, fallback }).spec).toEqual(previous);
    }
  });

  test('yields to an archive when nothing is down', () => {
    const placed = place(service(), answer(ARM64, { freshness: 'recorded' }), { previous: live });
    expect([swarmPlatforms(placed.spec), imageOf(placed.spec)]).toEqual([[ARM64], 'app:1']);
    expect(placed.warnings).toMatchObject([{ code: 'NOT_PINNED', message: expect.stringContaining('loses its pin') }]);
  });

  test('stands even if it was only assumed, and an override corrects it', () => {
    const assumed = place(service(), DOWN, { fallback: { platforms: [AMD], constraints: ['node.role==worker'] } }).spec;
    expect(place(assumed, DOWN, { fallback })).toMatchObject({ changed: false, images: [{ decidedBy: 'previous' }] });
    const { spec } = place(assumed, DOWN, { overrides: { 'app:1': [ARM64] } });
    expect(admitted(spec)).toEqual(['aarch64']);
  });

  test('keeps its pin under an override or a fallback, though another tool wrote it', () => {
    const previous = service(`app:1@${digestOf('a')}`);
    for (const options of [{ fallback }, { overrides: { '*': [AMD] } }]) {
      expect(imageOf(place(service(), DOWN, { previous, ...options }).spec)).toBe(imageOf(previous));
    }
  });
});

describe('the intersection', () => {
  test.each([
    [[AMD, ARM64], ['linux/arm64'], ['aarch64']],
    [[AMD, 'windows/amd64'], ['linux'], ['x86_64']],
    [[AMD, ARM64], ['amd64'], ['x86_64']],
    [['linux/arm/v6'], ['linux/arm'], ['armv6l', 'armv7l', 'armv8l']],
    [['linux/arm/v6'], ['linux/arm/v7'], ['armv7l']],
  ])('%j narrowed to %j', (image, platforms, nodes) => {
    expect(admitted(place(service(), image, { platforms }).spec)).toEqual(nodes);
  });

  test('32-bit images reach 64-bit nodes only on request', () => {
    expect(admitted(place(service(), ['linux/386']).spec)).toEqual(['i686']);
    expect(admitted(place(service(), ['linux/386'], { allow32BitOn64Bit: true }).spec)).toEqual(['x86_64', 'i686']);
  });

  test('when empty, lists what each side allows', () => {
    const spec = service('app:1', { Constraints: ['node.platform.arch==arm64'] });
    const { code, message } = thrown(() => place(spec, [AMD, ARM7], { platforms: ['linux'] }));
    expect(code).toBe('NO_COMMON_PLATFORM');
    expect(message).toContain('app:1 allows linux/amd64, linux/arm/v7');
    expect(message).toContain('"node.platform.arch==arm64" allows arm64');
  });

  test('warns of a CPU level that the scheduler cannot see', () => {
    expect(codes(place(service(), ['linux/amd64/v3']))).toEqual(['INEXACT_PLACEMENT']);
    expect(codes(place(service(), [AMD, 'linux/amd64/v3']))).toEqual([]);
  });

  test('may have a CPU that we do not know if an image declares it, but not if only a constraint does', () => {
    const own = service('app:1', { Constraints: ['node.platform.arch==sw64'] });
    expect(swarmPlatforms(place(own, ['linux/sw64']).spec)).toEqual(['linux/sw64']);
    for (const options of [{}, { fallback: 'unconstrained' }])
      expect(thrown(() => place(own, DOWN, options)).message).toMatch(/no known node is sw64/);
  });
});

test.each<[object, RegExp]>([
  [{ fallback: {} }, /`fallback` must be an object with `platforms`/],
  [{ fallback: { nodeSelector: { a: 'b' } } }, /nothing that this scheduler can use/],
  [{ fallback: 'ignore' }, /fallback/],
  [{ fallback: { platforms: 'linux/amd64' } }, /fallback.platforms/],
  [{ fallback: { constraints: 'node.role==worker' } }, /fallback.constraints/],
  [{ fallback: { constraints: ['node.role=worker'] } }, /fallback.constraints.*operator/],
  [{ fallback: { constraints: ['zone==edge'] } }, /fallback.constraints.*matches no node/],
  [{ fallback: { platforms: ['linux/amd46'] } }, /fallback.platforms.*No known node/],
  [{ overrides: { app: ['linux/arm/v77'] } }, /overrides.*No known node/],
  [{ platforms: ['linux/amd64', 'linx/arm64'] }, /platforms.*No known node/],
  [{ fallbackOn: 'NOT_FOUND' }, /fallbackOn/],
  [{ fallbackOn: ['DIGEST_MISMATCH'] }, /fallbackOn.*NOT_FOUND/],
  [{ overrides: [] }, /overrides/],
  [{ overrides: { app: [] } }, /overrides\["app"\]/],
  [{ platforms: ['linux//'] }, /platforms/],
  [{ pin: 'yes' }, /pin/],
  [{ repin: 1 }, /repin/],
  [{ existingPlatforms: 'keep' }, /existingPlatforms/],
  [{ windows: 'ltsc2022' }, /windows/],
  [{ windows: { minimumBuild: 'xp' } }, /minimumBuild/],
  [{ windows: { extraHostBuilds: '27000' } }, /extraHostBuilds/],
  [{ windows: { buildLabel: 'example.com/build' } }, /buildLabel/],
  [{ images: {} }, /images/],
  [{ images: new Map([['app:1', { platforms: ['linux/amd64'] }]]) }, /not a ResolvedImage/],
])('the option %j is refused, although the image resolves', (options, name) => {
  const error = thrown(() => placeServiceSync(service(), { images: new Map([['app:1', answer(AMD)]]), ...options }));
  expect(error).toMatchObject({ code: 'INVALID_OPTION', message: expect.stringMatching(name) });
});
