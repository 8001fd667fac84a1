import { describe, expect, test } from 'vitest';
import { AMD, answer, ARM64, codes, digestOf, failed, thrown, windows } from '../support/answers.js';
import {
  admitted,
  ARCH,
  BUILD,
  deployment,
  edit,
  imagesOf,
  KUBE_NODES,
  kubeNode,
  OS,
  place,
  podOf,
  RECORD,
  requiring,
  rule,
  term,
  termsOf,
} from '../support/kubernetes.js';

const DOWN = failed('UNREACHABLE');
const GPU = rule('pool', 'In', 'gpu');
const on = (...names: string[]) => [rule(OS, 'In', 'linux'), rule(ARCH, 'In', ...names)];
const as = (image: any) => ({ 'app:1': image });

test('a new digest, revision or order of the same platforms starts no rollout', () => {
  const { spec } = place(deployment(), as([AMD, 'windows(10.0.17763.1)/amd64']));
  expect(place(spec, as(['windows(10.0.17763.2)/amd64', AMD, 'linux/amd64/v3'])).changed).toBe(false);
});

test('a guess that proves right starts no rollout', () => {
  const guessed = place(deployment(), as(DOWN), { fallback: { platforms: [AMD] } }).spec;
  expect(place(guessed, as(AMD)).spec.spec).toEqual(guessed.spec);
});

test('a term that one image ruled out comes back for the next', () => {
  const terms = [term(GPU, ...on('arm64')), term(...on('amd64'))];
  const { spec } = place(deployment('app:1', requiring(...terms)), as(AMD));
  expect(termsOf(spec)).toEqual([terms[1]]);
  expect(termsOf(place(spec, as([AMD, ARM64])).spec)).toEqual(terms);
});

describe('an edit between two placements survives', () => {
  const live = place(deployment('app:1', requiring(term(GPU))), as([AMD, windows(17763)])).spec;
  const after = (change: (terms: any[]) => unknown) =>
    termsOf(
      place(
        edit(live, (pod) => change(termsOf(pod)!)),
        as([AMD, ARM64]),
      ).spec,
    );
  const FAST = rule('disk', 'In', 'ssd');

  test('an expression added to each term', () => {
    const terms = after((all) => all.forEach(({ matchExpressions }) => matchExpressions.push(FAST)));
    expect(terms).toEqual([term(GPU, FAST, ...on('amd64', 'arm64'))]);
  });

  test('a new term', () => {
    expect(after((all) => all.push(term(FAST)))).toEqual([GPU, FAST].map((own) => term(own, ...on('amd64', 'arm64'))));
  });

  test("the user's expression removed", () => {
    const terms = after((all) => all.forEach(({ matchExpressions }) => matchExpressions.shift()));
    expect(terms).toEqual([term(...on('amd64', 'arm64'))]);
  });

  test('the whole affinity replaced', () => {
    expect(after((all) => all.splice(0, 2, term(FAST)))).toEqual([term(FAST, ...on('amd64', 'arm64'))]);
  });
});

describe.each([
  ['no term', {}],
  ['a term', requiring(term(GPU))],
])('with %s of the user, an edit to one of several terms admits the same nodes when placed again', (_, fields) => {
  const image = as([AMD, ARM64, windows(17763)]);
  const nodes = KUBE_NODES.flatMap(({ metadata: { name, labels } }) =>
    ['a', 'b'].map((zone) => ({ metadata: { name: `${name} ${zone}`, labels: { ...labels, zone, pool: 'gpu' } } })),
  );
  test.each<[string, (terms: any[]) => unknown, string[]]>([
    [
      'narrowed',
      ([linux]) => linux.matchExpressions.at(-1).values.shift(),
      ['arm64 a', 'arm64 b', '17763 a', '17763 b'],
    ],
    [
      'extended',
      ([linux]) => linux.matchExpressions.push(rule('zone', 'In', 'a')),
      ['amd64 a', 'arm64 a', '17763 a', '17763 b'],
    ],
    ['deleted', (terms) => terms.shift(), ['17763 a', '17763 b']],
  ])('%s', (_, change, expected) => {
    const edited = edit(place(deployment('app:1', fields), image).spec, (pod) => change(termsOf(pod)!));
    const { spec } = place(edited, image);
    expect([admitted(edited, nodes), admitted(spec, nodes)]).toEqual([expected, expected]);
    expect(place(spec, image).changed).toBe(false);
  });
});

test.each([[['a', 'b']], [['b', 'a']]])('a guess for one of the images %j outlasts a new fallback', (names) => {
  const guess = (platform: string, zone: string) => ({ fallback: { platforms: [platform], nodeSelector: { zone } } });
  const previous = place(deployment(names), { a: DOWN, b: [AMD, ARM64] }, guess(AMD, 'old')).spec;
  for (const platform of [AMD, ARM64]) {
    const { spec } = place(deployment(names), { a: DOWN, b: DOWN }, { previous, ...guess(platform, 'new') });
    expect([podOf(spec).nodeSelector, termsOf(spec)]).toEqual([{ zone: 'old' }, [term(...on('amd64'))]]);
  }
});

test("a selector in the kernel's spelling gets a hint", () => {
  const object = deployment('app:1', { nodeSelector: { [ARCH]: 'x86_64' } });
  expect(thrown(() => place(object, as(AMD))).message).toContain('nodes say amd64, not x86_64');
});

test('a fallback is taken back once the image resolves, and with nothing to say all that we wrote goes', () => {
  const guessed = place(deployment(), as(DOWN), { fallback: { nodeSelector: { zone: 'edge' } } }).spec;
  expect(place(guessed, as(DOWN)).changed).toBe(false);
  const resolved = place(guessed, as(ARM64)).spec;
  expect(resolved).toEqual(place(deployment(), as(ARM64)).spec);
  expect(place(resolved, as(ARM64), { overrides: { '*': 'any' } }).spec).toEqual(deployment());
});

describe('in an outage', () => {
  const previous = place(deployment(['a', 'b']), { a: [AMD, ARM64], b: [AMD] }, { pin: true }).spec;

  test('an object built afresh keeps the live template', () => {
    const placed = place(deployment(['a', 'b']), { a: DOWN, b: DOWN }, { previous, pin: true });
    expect([placed.spec, codes(placed)]).toEqual([previous, ['USED_PREVIOUS', 'USED_PREVIOUS']]);
  });

  test('an image keeps no more than the pod had, and a new one inherits nothing', () => {
    const run = (c: any, options = {}) => place(deployment(['a', 'c']), { a: DOWN, c }, { previous, ...options });
    expect(admitted(run([AMD, ARM64]).spec)).toEqual(['amd64']);
    expect(thrown(() => run(DOWN))).toBe(DOWN);
    expect(admitted(run([ARM64], { fallback: { platforms: [ARM64] } }).spec)).toEqual(['arm64']);
  });
});

describe('pinning', () => {
  const digest = digestOf('a');
  // Kubernetes' own default: Always for latest and for no tag at all, else IfNotPresent.
  const effectivePolicy = ({ image, imagePullPolicy }: any) =>
    imagePullPolicy ?? (/^[^:]+(:latest(@.*)?)?$/.test(image) ? 'Always' : 'IfNotPresent');

  describe.each([true, 'digest-only'])('with pin: %s', (pin) => {
    test.each([
      ['app', undefined, 'Always'],
      ['app:latest', undefined, 'Always'],
      ['app:latest', 'Never', 'Never'],
      ['app:1', undefined, 'IfNotPresent'],
    ])('%s with the policy %s is still pulled %s', (image, imagePullPolicy, policy) => {
      const images = Object.assign(new Map(), { get: () => answer(AMD, { digest }) });
      const pod = edit(deployment(image), ({ containers }) => Object.assign(containers[0], { imagePullPolicy }));
      const { spec } = place(pod, {}, { pin, images });
      expect([imagesOf(spec)[0].split('@')[1], effectivePolicy(podOf(spec).containers[0])]).toEqual([digest, policy]);
      expect(place(spec, {}, { pin, images }).changed).toBe(false);
    });
  });

  test("a bare digest of the user's takes no policy from the tag that ran before", () => {
    const images = { [`app@${digest}`]: AMD };
    const { spec } = place(deployment(`app@${digest}`), images, { previous: deployment(`app:latest@${digest}`) });
    expect(podOf(spec).containers[0].imagePullPolicy).toBeUndefined();
  });

  test('the policy that we wrote goes with the pin, and the record keeps the tag for repin', () => {
    const { spec } = place(deployment('app'), { app: answer(AMD, { digest }) }, { pin: 'digest-only' });
    const moved = place(
      spec,
      { 'docker.io/library/app:latest': answer(AMD, { digest: digestOf('b') }) },
      { repin: true },
    );
    expect(imagesOf(moved.spec)).toEqual([`docker.io/library/app@${digestOf('b')}`]);
    const retagged = edit(spec, ({ containers }) => (containers[0].image = 'app:1'));
    expect(podOf(place(retagged, as(AMD)).spec).containers).toEqual([{ name: 'c0', image: 'app:1' }]);
  });
});

test('a damaged record counts as none, which can only narrow', () => {
  const live = place(deployment(), as(AMD)).spec;
  const damaged = edit(live, (_, { spec }) => (spec.template.metadata.annotations[RECORD] = '{'));
  const placed = place(damaged, as([AMD, ARM64]));
  expect([admitted(placed.spec), codes(placed)]).toEqual([['amd64'], ['RECORD_UNREADABLE']]);
});

test('an edit to one of two terms for the same OS is not bypassed through the other term', () => {
  const image = as([windows(17763), 'windows(10.0.26100.1)/arm64']);
  const edited = edit(place(deployment(), image).spec, (pod) => termsOf(pod)![0].matchExpressions.push(GPU));
  const nodes = [
    kubeNode('amd64', 'windows', 'amd64', { [BUILD]: '10.0.17763' }),
    kubeNode('amd64 with a GPU', 'windows', 'amd64', { [BUILD]: '10.0.17763', pool: 'gpu' }),
    kubeNode('arm64', 'windows', 'arm64', { [BUILD]: '10.0.26100' }),
  ];
  expect(admitted(edited, nodes)).toEqual(['amd64 with a GPU', 'arm64']);
  expect(admitted(place(edited, image).spec, nodes)).toEqual(['amd64 with a GPU', 'arm64']);
});

test("a user's copy of a requirement of ours stays when the image changes", () => {
  const { spec } = place(deployment(), as([AMD]));
  const edited = edit(spec, (_, object) => termsOf(object)![0].matchExpressions.push(rule(ARCH, 'In', 'amd64')));
  expect(admitted(place(edited, as([AMD, ARM64])).spec)).toEqual(['amd64']);
});
