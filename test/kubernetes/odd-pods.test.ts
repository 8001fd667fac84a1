import { checkKubernetesNodes, placeWorkload } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, ARM64, ARM7, codes, failed, thrown, windows } from '../support/answers.js';
import {
  admitted,
  ARCH,
  deployment,
  edit,
  kubeNode,
  place,
  requiring,
  rule,
  term,
  termsOf,
} from '../support/kubernetes.js';
import * as swarm from '../support/swarm.js';

const run = (image: any, fields: object = {}, options: object = {}) =>
  place(deployment('app:1', fields), { 'app:1': image }, options);

test('a Wasm image restricts no CPU, and warns without a runtime (rancher-sandbox/rancher-desktop#10524)', () => {
  const runtimeClasses = [{ metadata: { name: 'spin' }, handler: 'spin' }];
  expect(run('wasip1/wasm', { runtimeClassName: 'spin' }, { runtimeClasses }).warnings).toEqual([]);
  const [pod, service] = [run(['wasi/wasm32']), swarm.place(swarm.service(), 'wasip1/wasm', { pin: false })];
  expect([termsOf(pod.spec), service.spec.TaskTemplate.Placement]).toEqual([undefined, undefined]);
  expect([pod, service].map(codes)).toEqual([['NEEDS_WASM_RUNTIME'], ['NEEDS_WASM_RUNTIME']]);
  expect(run(failed('TIMEOUT'), {}, { previous: pod.spec, fallback: { platforms: [AMD] } }).spec).toEqual(pod.spec);
  expect(admitted(place(deployment(['a', 'b']), { a: 'wasip1/wasm', b: [ARM64] }).spec)).toEqual(['arm64']);
});

test.each([
  { nodeSelector: { 'beta.kubernetes.io/arch': 'amd64' } },
  { nodeSelector: { 'beta.kubernetes.io/os': 'windows' } },
  requiring(term(rule('beta.kubernetes.io/arch', 'NotIn', 'arm64'))),
])('the beta labels in %j can leave no node (helm/charts#17342), and change nothing that is written', (fields) => {
  expect(thrown(() => run([ARM64], fields))).toMatchObject({
    code: 'NO_COMMON_PLATFORM',
    message: expect.stringContaining('beta.kubernetes.io'),
  });
  expect(termsOf(run([AMD, ARM64, windows(17763)], fields).spec)![0].matchExpressions).toContainEqual(
    rule(ARCH, 'In', 'amd64', 'arm64'),
  );
});

test('Linux-only fields in a pod that may land on Windows get a warning', () => {
  const containers = [{ image: 'app:1', securityContext: { privileged: true, allowPrivilegeEscalation: false } }];
  const fields = { containers, securityContext: { runAsUser: 0, seccompProfile: {}, runAsNonRoot: true } };
  const image = [AMD, windows(17763)];
  const message = expect.stringMatching(
    /: securityContext.runAsUser, securityContext.seccompProfile, containers\[0\].securityContext.privileged\. .*spec\.os/,
  );
  expect(run(image, fields).warnings).toEqual([{ code: 'LINUX_ONLY_FIELDS', message }]);
  expect([run(image), run([AMD], fields), run(image, { ...fields, os: { name: 'linux' } })].map(codes)).toEqual([
    [],
    [],
    [],
  ]);
});

test('an index with amd64 only above v1 says that containerd will not pull it', () => {
  const messages = (image: any) => run(image).warnings.map(({ message }) => message);
  expect(messages(['linux/amd64/v3', ARM64])).toEqual([expect.stringMatching(/^(?!.*below).*no amd64 node may/)]);
  expect(messages(['linux/amd64/v3', ARM7])).toEqual([expect.stringMatching(/no amd64 node.*below linux\/arm\/v7/)]);
  expect([messages('linux/amd64/v3'), messages(['linux/amd64/v3', AMD])]).toEqual([
    [expect.stringContaining('below linux/amd64/v3')],
    [],
  ]);
});

describe('a term that the image ruled out', () => {
  const [X86, ARM] = ['amd64', 'arm64'].map((name) => term(rule(ARCH, 'In', name)));
  const [EU, US, SSD] = [rule('zone', 'In', 'eu'), rule('zone', 'In', 'us'), term(rule('disk', 'In', 'ssd'))];
  const nodes = ['amd64', 'arm64'].flatMap((name) =>
    ['eu', 'us'].map((zone) => kubeNode(`${name} ${zone}`, 'linux', name, { zone })),
  );
  const edited = (own: object[], change: (terms: any[]) => unknown) =>
    edit(run([AMD], requiring(...own)).spec, (pod) => change(termsOf(pod)!));

  test.each([true, false])("comes back with the user's edit to the visible term (placed in between: %s)", (between) => {
    const live = edited([X86, ARM], ([visible]) => visible.matchExpressions.push(EU));
    const { spec } = place(between ? place(live, { 'app:1': [AMD] }).spec : live, { 'app:1': [AMD, ARM64] });
    expect(admitted(spec, nodes)).toEqual(['amd64 eu', 'arm64 eu']);
  });

  test('is dropped with a warning if the visible terms were each edited in another way', () => {
    const live = edited([X86, SSD, ARM], (terms) =>
      [EU, US].forEach((zone, at) => terms[at].matchExpressions.push(zone)),
    );
    const placed = place(live, { 'app:1': [AMD, ARM64] });
    expect([admitted(placed.spec, nodes), codes(placed)]).toEqual([['amd64 eu'], ['TERM_DROPPED']]);
  });

  test('starts no rollout when a fresh build lists it in another place than the record does', () => {
    const previous = place(
      edited([X86, ARM], (terms) => terms.push(SSD)),
      { 'app:1': [AMD] },
    ).spec;
    for (const image of [failed('TIMEOUT'), [AMD]])
      expect(run(image, requiring(X86, ARM, SSD), { previous }).spec).toEqual(previous);
  });
});

test.each([
  ['spec', 'template', 'metadata', 'annotations'],
  ['spec', 'template', 'spec', 'affinity'],
  ['spec', 'template', 'spec', 'nodeSelector'],
  ['spec', 'template'],
  ['metadata'],
])('a Pulumi Output or a promise at %s.%s.%s.%s is refused', async (...path) => {
  // Like Pulumi's, it answers any other property with another Output.
  const output = (): any =>
    new Proxy({ apply() {} }, { get: (own: any, key) => (key === 'then' ? undefined : (own[key] ?? output())) });
  for (const value of [output(), Promise.resolve({})]) {
    const object = deployment();
    path.slice(0, -1).reduce((inner: any, key) => inner[key], object)[path.at(-1)!] = value;
    await expect(placeWorkload(object, { sources: [] })).rejects.toMatchObject({
      code: 'INVALID_SPEC',
      path,
      message: expect.stringContaining('Pulumi'),
    });
  }
});

test.each([
  ['Gt', '900', '950', 1],
  ['Gt', '950', '950', 0],
  ['Lt', '10', '9', 1],
  ['Lt', '10', '09', 0],
  ['Lt', '10', 'high', 0],
])('a toleration %s %s for the taint value %s leaves %i node', (operator, value, tainted, fitting) => {
  const node = {
    ...kubeNode('a', 'linux', 'amd64'),
    spec: { taints: [{ key: 'sla', value: tainted, effect: 'NoSchedule' }] },
  };
  expect(
    checkKubernetesNodes(run([AMD], { tolerations: [{ key: 'sla', operator, value }] }), [node]).eligible,
  ).toHaveLength(fitting);
});

test.each(['a..b/c', 'a.-b/c', 'a./c', `${'a'.repeat(254)}/c`, 'a/b/c', '/c'])(
  'the fallback label %s is refused',
  (name) => {
    expect(thrown(() => run([AMD], {}, { fallback: { nodeSelector: { [name]: 'x' } } })).code).toBe('INVALID_OPTION');
  },
);

test('a record that the API server would refuse for its size is an error', () => {
  const terms = Array.from({ length: 2500 }, (_, at) => term(rule('host', 'In', `node-${at}`)));
  expect(thrown(() => run([AMD, ARM64], requiring(...terms)))).toMatchObject({
    code: 'TOO_LARGE',
    path: ['spec', 'template', 'metadata', 'annotations'],
  });
  expect(termsOf(run([AMD, ARM64], requiring(...terms.slice(0, 900))).spec)).toHaveLength(900);
});
