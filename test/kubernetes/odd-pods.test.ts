import { checkKubernetesNodes, placeWorkload, windowsRuntimeClass } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, ARM64, codes, failed, thrown, windows } from '../support/answers.js';
import {
  admitted,
  ARCH,
  deployment,
  edit,
  kubeNode,
  OS,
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

describe('an image for Linux and Windows', () => {
  const BOTH = [AMD, windows(17763)];
  const inContainer = (fields: object) => ({ containers: [{ image: 'app:1', ...fields }] });
  const hostPath = (path: string) => ({ volumes: [{ name: 'a', hostPath: { path } }] });

  test.each([
    inContainer({ securityContext: { privileged: true } }),
    { initContainers: [{ image: 'app:1', securityContext: { privileged: true } }] },
    inContainer({ volumeDevices: [{ name: 'a', devicePath: '/dev/a' }] }),
    { hostPID: true },
    { hostIPC: true },
    { shareProcessNamespace: true },
    { volumes: [{ name: 'a', emptyDir: { medium: 'Memory' } }] },
    ...['/', '/var/run/docker.sock', '/var/logs'].map(hostPath),
  ])('stays on Linux with %j', (fields) => {
    const placed = run(BOTH, fields);
    expect([admitted(placed.spec), placed.warnings]).toEqual([['amd64'], []]);
  });

  test.each([
    inContainer({
      securityContext: { privileged: false, readOnlyRootFilesystem: true, capabilities: { drop: ['ALL'] } },
    }),
    { hostPID: false, securityContext: { runAsUser: 1000, fsGroup: 1, seccompProfile: { type: 'RuntimeDefault' } } },
    { volumes: [{ name: 'a', emptyDir: {} }] },
    ...['C:\\data', '/var/log/pods', '/var/lib/kubelet'].map(hostPath),
  ])('may go to either with %j', (fields) => {
    const placed = run(BOTH, fields);
    expect([admitted(placed.spec), placed.warnings]).toEqual([['amd64', '17763'], []]);
  });

  test('goes to Windows if the user says so, but not because an earlier image did', () => {
    const fields = hostPath('/data');
    const runtimeClasses = [windowsRuntimeClass('ltsc2019', { name: 'win' })];
    for (const own of [{ nodeSelector: { [OS]: 'windows' } }, { os: { name: 'windows' } }, { runtimeClassName: 'win' }])
      expect(admitted(run(BOTH, { ...fields, ...own }, { runtimeClasses }).spec)).not.toContain('amd64');
    const earlier = run([windows(17763)], fields).spec;
    expect([admitted(earlier), admitted(place(earlier, { 'app:1': BOTH }).spec)]).toEqual([['17763'], ['amd64']]);
  });
});

describe('an amd64 entry above v1', () => {
  const V3 = 'linux/amd64/v3';

  test('of an index is ruled out, since containerd will not pull it', () => {
    const placed = run([V3, ARM64]);
    expect([admitted(placed.spec), codes(placed)]).toEqual([['arm64'], ['ENTRY_IGNORED']]);
    expect(thrown(() => run([V3]))).toMatchObject({
      code: 'NO_COMMON_PLATFORM',
      message: expect.stringContaining('containerd pulls no such entry'),
    });
  });

  test('does no harm beside a plain one, and is pulled if it is a single manifest', () => {
    expect([run([V3, AMD]), run(V3)].map((placed) => [admitted(placed.spec), codes(placed)])).toEqual([
      [['amd64'], []],
      [['amd64'], ['INEXACT_PLACEMENT']],
    ]);
  });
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
