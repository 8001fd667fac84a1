import { audit, checkKubernetesNodes } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, ARM64, ARM7, codes, failed, thrown, windows } from '../support/answers.js';
import {
  admitted,
  ARCH,
  BUILD,
  deployment,
  edit,
  KUBE_NODES,
  OS,
  place,
  podOf,
  requiring,
  rule,
  term,
  termsOf,
} from '../support/kubernetes.js';
import { platformsOf } from '../support/outcomes.js';

const LINUX = rule(OS, 'In', 'linux');
const GPU = rule('pool', 'In', 'gpu');
const termsFor = (image: string[], fields = {}) => termsOf(place(deployment('app:1', fields), { 'app:1': image }).spec);

test.each([
  [[ARM64, AMD], [term(LINUX, rule(ARCH, 'In', 'amd64', 'arm64'))]],
  [['windows/amd64', AMD], [term(rule(OS, 'In', 'linux', 'windows'), rule(ARCH, 'In', 'amd64'))]],
  [
    ['windows/amd64', ARM64],
    [term(LINUX, rule(ARCH, 'In', 'arm64')), term(rule(OS, 'In', 'windows'), rule(ARCH, 'In', 'amd64'))],
  ],
])('%j gets the fewest terms that are exact, in any order', (image, terms) => {
  expect(termsFor(image)).toEqual(terms);
  expect(termsFor(image.toReversed())).toEqual(terms);
});

describe("the user's affinity", () => {
  test('defilantech/LLMKube#1584: each term is narrowed, and none is added', () => {
    const byName = { matchFields: [rule('metadata.name', 'In', 'a')] };
    const ours = [LINUX, rule(ARCH, 'In', 'amd64')];
    expect(termsFor([AMD], requiring(term(GPU), byName))).toEqual([
      term(GPU, ...ours),
      { ...byName, ...term(...ours) },
    ]);
  });

  test('loses the combinations that contradict themselves, and gains nothing that it already says', () => {
    const [onArm, onAmd] = ['arm64', 'amd64'].map((name) => term(LINUX, rule(ARCH, 'In', name)));
    expect(termsFor([AMD, windows(17763)], requiring(onArm, onAmd))).toEqual([onAmd]);
    expect(termsFor([AMD, ARM64], { nodeSelector: { [OS]: 'linux', [ARCH]: 'arm64' } })).toBeUndefined();
  });

  test('that rules out one Windows build still admits a node with no build label', () => {
    const own = rule(BUILD, 'NotIn', '10.0.17763');
    expect(termsFor(['windows/amd64'], requiring(term(own)))).toEqual([
      term(own, rule(OS, 'In', 'windows'), rule(ARCH, 'In', 'amd64')),
    ]);
  });

  test('keeps an empty term empty', () => {
    expect(termsFor([AMD], requiring({}, term(GPU)))![0]).toEqual({});
  });

  test('keeps its preferences and pod affinity', () => {
    const preferred = { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 1, preference: term(GPU) }] };
    const affinity = { nodeAffinity: preferred, podAntiAffinity: {} };
    expect(podOf(place(deployment('app:1', { affinity }), { 'app:1': AMD }).spec)).toMatchObject({ affinity });
  });

  test.each([
    [rule(ARCH, 'NotIn', 'amd64'), ['arm64']],
    [rule(BUILD, 'Exists'), ['17763']],
    [rule(BUILD, 'DoesNotExist'), ['amd64', 'arm64']],
    [rule(BUILD, 'NotIn', '10.0.17763'), ['amd64', 'arm64']],
    [rule(OS, 'Exists'), ['amd64', 'arm64', '17763']],
  ])('with %j leaves %j', (given, nodes) => {
    const { spec } = place(deployment('app:1', requiring(term(given))), { 'app:1': [AMD, ARM64, windows(17763)] });
    expect(admitted(spec)).toEqual(nodes);
  });

  test.each([rule(ARCH, 'In', 'x86_64'), rule(OS, 'DoesNotExist'), rule(BUILD, 'Gt', '1'), rule(BUILD, 'In', '17763')])(
    'with %j, which no node meets, is an error',
    (given) => {
      expect(thrown(() => termsFor([AMD, windows(17763)], requiring(term(given)))).code).toBe('NO_COMMON_PLATFORM');
    },
  );
});

describe('own rules that no node can match', () => {
  const zone = (operator: string, ...values: string[]) => rule('zone', operator, ...values);
  const name = (operator: string) => rule('metadata.name', operator, 'a');

  describe.each<[string, object, string]>([
    ['only empty terms', requiring({}, term()), 'only empty terms'],
    ['two values', requiring({}, term(zone('In', 'a'), zone('In', 'b'))), '"zone"'],
    ['a value that is excluded', requiring(term(zone('In', 'a'), zone('NotIn', 'a', 'b'))), '"zone"'],
    ['a label that must and must not exist', requiring(term(zone('Exists'), zone('DoesNotExist'))), '"zone"'],
    ['an empty range', requiring(term(zone('Gt', '4'), zone('Lt', '5'))), '"zone"'],
    ['a value out of range', requiring(term(zone('Gt', '4'), zone('In', '3', 'a'))), '"zone"'],
    ['a name that is excluded', requiring({ matchFields: [name('In'), name('NotIn')] }), '"metadata.name"'],
    ['the selector', { nodeSelector: { zone: 'a' }, ...requiring(term(zone('In', 'b'))) }, '"zone"'],
  ])('by %s', (_, fields, text) => {
    const broken = deployment('app:1', fields);

    test('are an error, unless they are in `previous`', () => {
      expect(thrown(() => termsFor([AMD], fields))).toMatchObject({
        code: 'INVALID_SPEC',
        path: expect.arrayContaining(['nodeSelectorTerms']),
        message: expect.stringContaining(text),
      });
      expect(admitted(place(deployment(), { 'app:1': AMD }, { previous: broken }).spec)).toEqual(['amd64']);
    });

    test('are explained by a node check and an audit', async () => {
      expect(checkKubernetesNodes({ spec: broken }, KUBE_NODES).eligible).toEqual([]);
      const { items } = await audit([broken], { nodes: KUBE_NODES, sources: [], overrides: { '*': [AMD] } });
      expect(items[0].status).toBe('unschedulable');
    });
  });

  test.each([
    [requiring(term(zone('Gt', '3'), zone('Lt', '5')))],
    [requiring(term(zone('Gt', '3'), zone('In', '4')))],
    [requiring(term(zone('NotIn', 'a'), zone('DoesNotExist')))],
    [requiring(term(zone('In', 'a', 'b'), zone('In', 'b', 'c'), zone('Exists')))],
    [requiring(term(zone('In', 'a'), zone('In', 'b')), term(GPU))],
    [{ nodeSelector: { zone: '${ZONE}' }, ...requiring(term(zone('In', 'a'))) }],
  ])('do not include %j', (fields) => {
    expect(termsFor([AMD], fields)!.at(-1).matchExpressions).toContainEqual(rule(ARCH, 'In', 'amd64'));
  });

  test('may be all that the image, the RuntimeClass or the fallback leaves', () => {
    const runtimeClasses = [{ metadata: { name: 'b' }, handler: 'runc', scheduling: { nodeSelector: { zone: 'b' } } }];
    const inA = requiring(term(zone('In', 'a')));
    const errors = [
      () => termsFor([AMD], requiring(term(rule(ARCH, 'In', 'arm64')), term(zone('In', 'a'), zone('In', 'b')))),
      () => place(deployment('app:1', { runtimeClassName: 'b', ...inA }), { 'app:1': AMD }, { runtimeClasses }),
      () =>
        place(deployment('app:1', inA), { 'app:1': failed('TIMEOUT') }, { fallback: { nodeSelector: { zone: 'b' } } }),
    ].map(thrown);
    for (const error of errors)
      expect(error).toMatchObject({ code: 'NO_COMMON_PLATFORM', message: expect.stringContaining('"zone"') });
  });
});

describe('a template with `nodeName`', () => {
  const named = deployment('app:1', { nodeName: 'amd64' });

  test.each<[any, object]>([
    [[ARM64], {}],
    [[AMD, ARM64, ARM7], { prefer: ['arm64'] }],
    [failed('TIMEOUT'), { fallback: { platforms: [ARM64], nodeSelector: { zone: 'a' } } }],
  ])('gets no rule that the kubelet would hold against it: %#', (image, options) => {
    expect(place(named, { 'app:1': image }, options).spec).toBe(named);
  });

  test('still has its node checked, and takes the tolerations that were asked for', () => {
    const placed = place(named, { 'app:1': [ARM64] }, { tolerate: { arm64: [{ key: 'pool' }] } });
    expect([checkKubernetesNodes(placed, KUBE_NODES).eligible, placed.warnings]).toEqual([[], []]);
    expect(podOf(placed.spec)).toEqual({ ...podOf(named), tolerations: [{ key: 'pool' }] });
  });

  test("loses the terms that we wrote earlier, and keeps the user's", () => {
    const placed = place(deployment('app:0', requiring(term(GPU))), { 'app:0': [ARM64] }).spec;
    const edited = edit(placed, (pod) => Object.assign(pod, podOf(named)));
    expect(place(edited, { 'app:1': [ARM64] }).spec).toEqual(
      deployment('app:1', { nodeName: 'amd64', ...requiring(term(GPU)) }),
    );
  });

  test('is not a Pod that the scheduler has bound', () => {
    const { spec, metadata } = place({ kind: 'Pod', spec: podOf(deployment()) }, { 'app:1': [AMD] }).spec;
    const bound = { kind: 'Pod', metadata: { ...metadata, uid: '1' }, spec: { ...spec, nodeName: 'amd64' } };
    expect(place(bound, { 'app:1': [AMD] })).toMatchObject({ changed: false, warnings: [] });
  });
});

describe("a pod's images", () => {
  test('are intersected as hosts, init containers included', () => {
    const pod = deployment(['a', 'b'], { initContainers: [{ name: 'init', image: 'c' }] });
    const placed = place(pod, {
      a: [AMD, 'linux/arm/v6', ARM64],
      b: [AMD, ARM7, ARM64],
      c: [AMD, 'linux/arm/v5'],
    });
    expect(platformsOf(placed)).toEqual([AMD, ARM7]);
    expect([admitted(placed.spec), codes(placed)]).toEqual([['amd64', 'arm'], ['INEXACT_PLACEMENT']]);
  });

  test('with nothing in common name the container that rules each platform out', () => {
    const { code, message } = thrown(() => place(deployment(['a', 'b']), { a: AMD, b: ARM64 }));
    expect(code).toBe('NO_COMMON_PLATFORM');
    expect(message).toContain('linux/amd64 is ruled out by container "c1" (b)');
    expect(message).toContain('linux/arm64 is ruled out by container "c0" (a)');
  });

  test("outrigger-project/multiarch-tuning-operator#256: 'any' keeps a data image from restricting the pod", () => {
    const { spec } = place(
      deployment(['tool', 'bundle']),
      { tool: [AMD, ARM64], bundle: AMD },
      { overrides: { bundle: 'any' } },
    );
    expect(admitted(spec)).toEqual(['amd64', 'arm64']);
  });

  test.each([
    [[ARM64], ['arm64']],
    [ARM64, ['amd64', 'arm64']],
    [failed('NOT_AN_IMAGE'), ['amd64', 'arm64']],
  ])('include an image volume only if it is an index: %#', (data, nodes) => {
    const volumes = [{ name: 'data', image: { reference: 'data' } }, { emptyDir: {} }];
    expect(admitted(place(deployment('app', { volumes }), { app: [AMD, ARM64], data }).spec)).toEqual(nodes);
  });

  test('each get their own fallback', () => {
    const fallback = { platforms: [ARM64, ARM7], nodeSelector: { zone: 'edge' } };
    const placed = place(deployment(['a', 'b']), { a: [AMD, ARM64], b: failed('DENIED') }, { fallback });
    expect(placed.images.map(({ decidedBy }) => decidedBy)).toEqual(['source', 'fallback']);
    expect([platformsOf(placed), podOf(placed.spec).nodeSelector]).toEqual([[ARM64], { zone: 'edge' }]);
  });
});

test.each([
  [{ constraints: ['node.role==worker'] }, 'INVALID_OPTION'],
  [{ nodeSelector: {} }, 'INVALID_OPTION'],
  [{ nodeSelector: ['a'] }, 'INVALID_OPTION'],
  [{ nodeSelector: { [ARCH]: 'arm/v7' } }, 'INVALID_OPTION'],
  [{ nodeSelector: { zone: 'edge' } }, 'NO_COMMON_PLATFORM'],
])('the fallback %j is refused', (fallback, code) => {
  const pod = deployment('app:1', { nodeSelector: { zone: 'core' } });
  expect(thrown(() => place(pod, { 'app:1': failed('TIMEOUT') }, { fallback })).code).toBe(code);
});
