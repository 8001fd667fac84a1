import fc from 'fast-check';
import { audit, windowsRuntimeClass } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, ARM64, codes, failed, thrown, windows } from '../support/answers.js';
import {
  ARCH,
  deployment,
  edit,
  KUBE_NODES,
  place,
  podOf,
  podSpec,
  RECORD,
  requiring,
  rule,
  term,
  termsOf,
} from '../support/kubernetes.js';

const S390X = 'linux/s390x';
const noSchedule = (key: string, value: string) => ({ key, operator: 'Equal', value, effect: 'NoSchedule' });
const ARM_TOLERATION = noSchedule(ARCH, 'arm64');
const WINDOWS_TOLERATIONS = [
  noSchedule('os', 'windows'),
  noSchedule('os', 'Windows'),
  noSchedule('node.kubernetes.io/os', 'windows'),
];
const preferring = (weight: number, key: string, value: string) => ({
  weight,
  preference: term(rule(key, 'In', value)),
});
const withPreferences = (...list: object[]) => ({
  affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: list } },
});
const preferencesOf = (object: any): any[] =>
  podOf(object).affinity?.nodeAffinity?.preferredDuringSchedulingIgnoredDuringExecution ?? [];
const tolerationsOf = (object: any): any[] => podOf(object).tolerations ?? [];
const run = (image: any, options: object, fields: object = {}) =>
  place(deployment('app:1', fields), { 'app:1': image }, options);

describe('tolerate', () => {
  test.each<[string, any, object[], object?, object?]>([
    ['an arm64 image', [ARM64], [ARM_TOLERATION]],
    ['a multi-arch image', [AMD, ARM64, windows(17763)], [ARM_TOLERATION]],
    ['an amd64 image', [AMD], []],
    ['a Windows image', [windows(17763)], WINDOWS_TOLERATIONS],
    ['a pod that is held to amd64', [AMD, ARM64], [], { nodeSelector: { [ARCH]: 'amd64' } }],
    ['a pod that is held to Windows', [AMD, windows(17763)], WINDOWS_TOLERATIONS, { os: { name: 'windows' } }],
    ['a pod that tolerates everything', [ARM64], [{ operator: 'Exists' }], { tolerations: [{ operator: 'Exists' }] }],
    ['an override', failed('NOT_FOUND'), [ARM_TOLERATION], {}, { overrides: { '*': 'any' } }],
    ['a fallback', failed('NOT_FOUND'), [], {}, { fallback: { platforms: [AMD, ARM64] } }],
    ['a fallback to arm64 alone', failed('NOT_FOUND'), [ARM_TOLERATION], {}, { fallback: { platforms: [ARM64] } }],
    ['no constraint', failed('NOT_FOUND'), [], {}, { fallback: 'unconstrained' }],
    [
      "the caller's own",
      [ARM64],
      [{ key: 'pool', value: 'arm' }],
      {},
      { tolerate: { 'linux/aarch64': [{ key: 'pool', value: 'arm' }], s390x: [{ key: 'z' }] } },
    ],
  ])('with %s', (_, image, expected, fields, options) => {
    expect(tolerationsOf(run(image, { tolerate: true, ...options }, fields).spec)).toEqual(expected);
  });

  test('adds none in an outage to a guess whose note a rollback has lost', () => {
    const guess = run(failed('TIMEOUT'), { tolerate: true, fallback: { platforms: [AMD, ARM64] } }).spec;
    const rolledBack = { ...guess, metadata: { name: 'app' } };
    expect(place(rolledBack, { 'app:1': failed('TIMEOUT') }, { tolerate: true }).changed).toBe(false);
  });
});

describe('with no `tolerate`', () => {
  const [BOTH, ARM] = [[AMD, ARM64], [ARM_TOLERATION]];
  const runtimeClasses = [windowsRuntimeClass('ltsc2019', { name: 'win' })];

  test.each<[string, any, object[], object?, object?]>([
    ['an arm64 image', [ARM64], ARM],
    ['an image for both kinds of ARM', [ARM64, 'linux/arm/v7'], ARM],
    ['an image for arm64 and Windows', [ARM64, windows(17763)], ARM],
    ['a Windows image', [windows(17763)], WINDOWS_TOLERATIONS],
    ['a multi-arch image', [...BOTH, windows(17763)], []],
    ['an s390x image', [S390X], []],
    ["the user's selector", BOTH, ARM, { nodeSelector: { [ARCH]: 'arm64' } }],
    ["the user's beta selector", BOTH, ARM, { nodeSelector: { 'beta.kubernetes.io/arch': 'arm64' } }],
    ["the user's selector in an outage", failed('TIMEOUT'), ARM, { nodeSelector: { [ARCH]: 'arm64' } }],
    ["the user's own toleration", [ARM64], [{ operator: 'Exists' }], { tolerations: [{ operator: 'Exists' }] }],
    ['a class that tolerates them', [windows(17763)], [], { runtimeClassName: 'win' }, { runtimeClasses }],
    ['a fleet with no other fit', BOTH, ARM, {}, { fleet: [ARM64, S390X] }],
    ['a fleet with another fit', [ARM64, S390X], [], {}, { fleet: [ARM64, S390X] }],
    ['no constraint', failed('TIMEOUT'), [], {}, { fallback: 'unconstrained' }],
    ['`tolerate: false`', [ARM64], [], {}, { tolerate: false }],
  ])('%s gets the usual tolerations only if it would otherwise stay Pending', (_, image, expected, fields, options) => {
    expect(tolerationsOf(run(image, { ...options }, fields).spec)).toEqual(expected);
  });

  test('a live template gains them only when it changes anyway', () => {
    const previous = run([ARM64], { tolerate: false }).spec;
    expect(run([ARM64], { previous }).spec).toEqual(previous);
    expect(tolerationsOf(run([ARM64], { previous }, { hostname: 'a' }).spec)).toEqual(ARM);
  });

  test("an audit's fix drops them when placing would", async () => {
    const options = { nodes: KUBE_NODES, sources: [], overrides: { '*': BOTH } };
    const { spec } = (await audit([run([ARM64], {}).spec], options)).items[0].fix!;
    expect([tolerationsOf(spec), place(spec, {}, { overrides: options.overrides }).changed]).toEqual([[], false]);
  });

  test('a list that Pulumi has not resolved is left alone', () => {
    const tolerations = Promise.resolve([]);
    expect(tolerationsOf(run([ARM64], {}, { tolerations }).spec)).toBe(tolerations);
  });
});

describe('prefer', () => {
  test.each<[string, any, string[], object[], object?]>([
    ['a choice', [AMD, ARM64], ['aarch64'], [preferring(50, ARCH, 'arm64')]],
    ['no choice', [ARM64], ['arm64'], []],
    ['no such platform', [AMD, S390X], ['arm64'], []],
    [
      'a ranking',
      [AMD, ARM64, S390X],
      ['arm64', 's390x', 'amd64'],
      [preferring(50, ARCH, 'arm64'), preferring(25, ARCH, 's390x')],
    ],
    [
      "the user's own",
      [AMD, ARM64],
      ['arm64'],
      [preferring(10, 'zone', 'a'), preferring(5, ARCH, 'arm64')],
      withPreferences(preferring(10, 'zone', 'a')),
    ],
    [
      'the same from the user',
      [AMD, ARM64],
      ['arm64'],
      [preferring(1, ARCH, 'arm64')],
      withPreferences(preferring(1, ARCH, 'arm64')),
    ],
  ])('with %s', (_, image, prefer, expected, fields) => {
    const placed = run(image, { prefer }, fields);
    expect([preferencesOf(placed.spec), codes(placed)]).toEqual([expected, []]);
    expect(termsOf(placed.spec)).toEqual(termsOf(run(image, {}, fields).spec));
  });

  test.each<[string, any, object, RegExp]>([
    ['two systems', [AMD, ARM64, windows(17763)], {}, /more than one OS/],
    [
      'several terms',
      [AMD, ARM64],
      requiring(term(rule('zone', 'In', 'a')), term(rule('zone', 'In', 'b'))),
      /several required terms/,
    ],
    ['no lighter weight', [AMD, ARM64], withPreferences(preferring(1, 'zone', 'a')), /no weight is left/],
  ])('writes nothing and warns with %s', (_, image, fields, message) => {
    const placed = run(image, { prefer: ['arm64'] }, fields);
    expect(placed.spec).toEqual(run(image, {}, fields).spec);
    expect(placed.warnings).toEqual([{ code: 'OPTION_IGNORED', message: expect.stringMatching(message) }]);
  });
});

test('a bare pod spec gains nothing when it is placed again', () => {
  const [images, options] = [{ 'app:1': [AMD, ARM64, S390X] }, { tolerate: true, prefer: ['arm64', 's390x'] }];
  expect(place(place(podSpec('app:1'), images, options).spec, images, options).changed).toBe(false);
});

test('the record is version 2 only while it lists one of them', () => {
  const versionFor = (image: string[]) =>
    JSON.parse(run(image, { tolerate: true, prefer: ['arm64'] }).spec.spec.template.metadata.annotations[RECORD]).v;
  expect([versionFor([AMD]), versionFor([ARM64])]).toEqual([1, 2]);
});

test.each([
  [{ tolerate: ['arm64'] }, /`tolerate` must be true, false or an object/],
  [{ tolerate: { arm65: [] } }, /Invalid platform "arm65"/],
  [{ tolerate: { arm64: [{ value: 'a' }] } }, /needs a key/],
  [{ tolerate: { arm64: [{ key: 'a', effect: 'Never' }] } }, /effect` must be/],
  [{ tolerate: { arm64: [{ key: 'a', tolerationSeconds: 5 }] } }, /NoExecute/],
  [{ prefer: 'arm64' }, /`prefer` must be a list/],
  [{ prefer: ['linux/arm/v7'] }, /no variant/],
])('%j is refused', (options, message) => {
  expect(thrown(() => run([AMD], options))).toMatchObject({
    code: 'INVALID_OPTION',
    message: expect.stringMatching(message),
  });
});

test("through random updates, the user's items stay, ours follow the image and the options, and an outage changes nothing", () => {
  const OWN_TOLERATIONS = [ARM_TOLERATION, { key: 'spot', operator: 'Exists' }, noSchedule('gpu', 'big')];
  const OWN_PREFERENCES = [preferring(50, ARCH, 'arm64'), preferring(80, 'zone', 'a'), preferring(20, 'disk', 'ssd')];
  const step = fc.record({
    action: fc.constantFrom('push', 'push', 'options', 'tolerate', 'prefer', 'outage', 'outage', 'rollback'),
    platforms: fc.constantFrom([AMD], [ARM64], [AMD, ARM64], [AMD, ARM64, windows(17763)], [windows(17763)]),
    options: fc.record({
      tolerate: fc.constantFrom(true, true, false),
      prefer: fc.constantFrom(['arm64'], ['arm64'], []),
    }),
    item: fc.nat(2),
    afresh: fc.boolean(),
  });
  const sorted = (items: object[]) => items.map((item) => JSON.stringify(item)).sort();

  const property = fc.property(fc.array(step, { minLength: 5, maxLength: 12 }), (steps) => {
    let { platforms, options } = steps[0];
    let own = { tolerations: [] as object[], preferences: [] as any[] };
    const build = () =>
      deployment('app:1', {
        ...(own.tolerations.length > 0 && { tolerations: own.tolerations }),
        ...(own.preferences.length > 0 && withPreferences(...own.preferences)),
      });
    let live = place(build(), { 'app:1': platforms }, options).spec;
    let before = { own, live };
    for (const { action, afresh, item, ...next } of steps) {
      if (action === 'outage') {
        const { spec } = place(
          afresh ? build() : live,
          { 'app:1': failed('TIMEOUT') },
          { ...options, previous: live, fallback: { platforms: [AMD] } },
        );
        expect(spec).toEqual(live);
        continue;
      }
      const current = { own, live };
      let edited = live;
      if (action === 'push') platforms = next.platforms;
      if (action === 'options') options = next.options;
      if (action === 'rollback') ({ own, live: edited } = before);
      if (action === 'tolerate' && !own.tolerations.includes(OWN_TOLERATIONS[item])) {
        own = { ...own, tolerations: [...own.tolerations, OWN_TOLERATIONS[item]] };
        edited = edit(live, (pod) => (pod.tolerations = [...tolerationsOf(pod), OWN_TOLERATIONS[item]]));
      }
      if (action === 'prefer' && !own.preferences.includes(OWN_PREFERENCES[item])) {
        own = { ...own, preferences: [...own.preferences, OWN_PREFERENCES[item]] };
        edited = edit(
          live,
          (pod) =>
            (pod.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution = [
              ...preferencesOf(pod),
              OWN_PREFERENCES[item],
            ]),
        );
      }
      live = place(
        afresh ? build() : edited,
        { 'app:1': platforms },
        { ...options, previous: afresh ? live : undefined },
      ).spec;
      before = current;

      const isWindowsOnly = !platforms.includes(AMD) && !platforms.includes(ARM64);
      const needsArm = platforms.includes(ARM64) && !own.tolerations.includes(ARM_TOLERATION);
      const tolerations = !options.tolerate
        ? []
        : isWindowsOnly
          ? WINDOWS_TOLERATIONS
          : needsArm
            ? [ARM_TOLERATION]
            : [];
      expect(sorted(tolerationsOf(live))).toEqual(sorted([...own.tolerations, ...tolerations]));
      const hasChoice =
        options.prefer.length > 0 && platforms.length === 2 && !own.preferences.includes(OWN_PREFERENCES[0]);
      const weight = Math.min(100, ...own.preferences.map((one) => one.weight)) / 2;
      expect(sorted(preferencesOf(live))).toEqual(
        sorted([...own.preferences, ...(hasChoice ? [preferring(weight, ARCH, 'arm64')] : [])]),
      );
      expect(place(live, { 'app:1': platforms }, options).changed).toBe(false);
    }
  });
  fc.assert(property, { seed: 16, numRuns: 300 });
});
