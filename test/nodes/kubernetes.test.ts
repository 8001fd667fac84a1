import { checkKubernetesNodes, windowsRuntimeClass } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, codes, thrown, windows } from '../support/answers.js';
import { BUILD, deployment, KUBE_NODES, kubeNode, place, requiring, rule, term } from '../support/kubernetes.js';

const node = (fields: object = {}) => ({ ...kubeNode('n', 'linux', 'amd64', { pool: 'gpu', cores: '8' }), ...fields });
const reasonCodes = ({ rejected }: any) => rejected.flatMap(({ reasons }: any) => reasons.map(({ code }: any) => code));
const check = (pod: object, fields?: object, kind = 'Deployment') =>
  reasonCodes(checkKubernetesNodes({ spec: { ...deployment('app:1', pod), kind } }, { items: [node(fields)] }));

test.each([
  [rule('pool', 'In', 'cpu', 'gpu'), true],
  [rule('pool', 'In', 'GPU'), false],
  [rule('zone', 'NotIn', 'a'), true],
  [rule('pool', 'NotIn', 'gpu'), false],
  [rule('zone', 'Exists'), false],
  [rule('zone', 'DoesNotExist'), true],
  [rule('cores', 'Gt', '7'), true],
  [rule('cores', 'Gt', '8'), false],
  [rule('cores', 'Lt', '10'), true],
  [rule('pool', 'Lt', '10'), false],
])('the expression %j: %s', (expression, fits) => {
  expect(check(requiring(term(expression)))).toEqual(fits ? [] : ['AFFINITY']);
});

const taint = (effect: string) => ({ spec: { taints: [{ key: 'team', value: 'a', effect }] } });
const CORDONED = { spec: { unschedulable: true } };
const ready = (status: string) => ({ status: { conditions: [{ type: 'Ready', status }] } });

test.each<[string, object, object, string[]]>([
  ['a selector', { nodeSelector: { pool: 'cpu' } }, {}, ['NODE_SELECTOR']],
  ['another nodeName', { nodeName: 'm' }, {}, ['NODE_NAME']],
  ['a nodeName, which goes past the scheduler', { nodeName: 'n' }, taint('NoSchedule'), []],
  ['matchFields', requiring({ matchFields: [rule('metadata.name', 'NotIn', 'n')] }), {}, ['AFFINITY']],
  ['one term of two', requiring(term(rule('zone', 'Exists')), term(rule('pool', 'Exists'))), {}, []],
  ['an empty term', requiring({}), {}, ['AFFINITY']],
  ['a cordon', {}, CORDONED, ['UNAVAILABLE']],
  ['a node that is not ready', {}, ready('False'), ['NOT_READY']],
  ['a node that is lost', {}, ready('Unknown'), ['NOT_READY']],
  [
    'a pod that tolerates everything',
    { tolerations: [{ operator: 'Exists' }] },
    { ...ready('False'), ...CORDONED },
    [],
  ],
  ['a taint', {}, taint('NoExecute'), ['TAINT']],
  ['a preference', {}, taint('PreferNoSchedule'), []],
  ['a toleration', { tolerations: [{ key: 'team', value: 'a' }] }, taint('NoSchedule'), []],
  ['a toleration of another value', { tolerations: [{ key: 'team', value: 'b' }] }, taint('NoSchedule'), ['TAINT']],
  [
    'one of another effect',
    { tolerations: [{ operator: 'Exists', effect: 'NoExecute' }] },
    taint('NoSchedule'),
    ['TAINT'],
  ],
  ['a node with no name', {}, { metadata: {} }, ['MISSING_FIELDS']],
  ['a node with no labels', { nodeSelector: { a: 'b' } }, { metadata: { name: 'n' } }, ['MISSING_FIELDS']],
])('%s', (_, pod, fields, expected) => {
  expect(check(pod, fields)).toEqual(expected);
});

test('a DaemonSet tolerates a cordon', () => {
  expect(check({ hostNetwork: true }, CORDONED, 'DaemonSet')).toEqual([]);
});

test('a node whose kubelet contradicts its labels is rejected, though the scheduler would admit it', () => {
  const nodes = [node({ status: { nodeInfo: { operatingSystem: 'linux', architecture: 'arm64' } } })];
  expect(reasonCodes(checkKubernetesNodes(place(deployment(), { 'app:1': AMD }), nodes))).toEqual([
    'IMAGE_INCOMPATIBLE',
  ]);
});

describe('Windows', () => {
  const unlabelled = kubeNode('unlabelled', 'windows', 'amd64');

  test('each reason is one that a person can act on', () => {
    const nodes = [...KUBE_NODES.filter(({ metadata }) => ['arm64', '20348'].includes(metadata.name)), unlabelled];
    const { rejected } = checkKubernetesNodes(place(deployment(), { 'app:1': [AMD, windows(17763)] }), nodes);
    expect(rejected.map(({ reasons }) => reasons)).toEqual([
      [{ code: 'PLATFORM', cause: 'image', message: expect.stringContaining('node is linux/arm64') }],
      [{ code: 'WINDOWS_BUILD', cause: 'image', message: 'needs Windows build 10.0.17763; node has 10.0.20348' }],
      [{ code: 'NO_BUILD_LABEL', cause: 'node', message: expect.stringContaining(BUILD) }],
    ]);
  });

  test('a node with no build label fits an image that needs none, with no warning', () => {
    const report = checkKubernetesNodes(place(deployment(), { 'app:1': 'windows/amd64' }), [unlabelled]);
    expect([report.eligible, codes(report)]).toEqual([[{ id: 'uid-unlabelled', name: 'unlabelled', score: 0 }], []]);
  });

  test("a RuntimeClass's selector and tolerations count", () => {
    const runtimeClasses = [windowsRuntimeClass('ltsc2022')];
    const pod = deployment('app:1', { runtimeClassName: 'windows-20348' });
    const nodes = KUBE_NODES.map((one) => ({
      ...one,
      spec: { taints: [{ key: 'os', value: 'windows', effect: 'NoSchedule' }] },
    }));
    const placed = place(pod, { 'app:1': windows(20348) }, { runtimeClasses });
    for (const report of [
      checkKubernetesNodes(placed, nodes),
      checkKubernetesNodes({ spec: pod }, nodes, { runtimeClasses }),
    ]) {
      expect(report.eligible.map(({ name }) => name)).toEqual(['20348']);
    }
  });
});

test('an object that is not one workload is refused', () => {
  expect(thrown(() => checkKubernetesNodes({ spec: { kind: 'List' } }, [])).message).toMatch(/one at a time/);
});

test('a RuntimeClass that was not given gets a warning from placing and from the check', () => {
  const runtimeClass = windowsRuntimeClass('2022');
  const object = deployment('app:1', { runtimeClassName: runtimeClass.metadata.name });
  const warningsWith = (options: object) => {
    const placed = place(object, { 'app:1': windows(20348) }, options);
    return [...codes(placed), ...codes(checkKubernetesNodes(placed, KUBE_NODES))];
  };
  expect(warningsWith({})).toEqual(['UNKNOWN_RUNTIME_CLASS', 'UNKNOWN_RUNTIME_CLASS']);
  expect(warningsWith({ runtimeClasses: [runtimeClass] })).toEqual([]);
});

test.each([
  ['not-ready', []],
  ['unreachable', []],
  ['out-of-service', ['TAINT']],
])('admission gives every pod a toleration for the NoExecute taint %s, or none', (name, reasons) => {
  const taints = [{ key: `node.kubernetes.io/${name}`, effect: 'NoExecute' }];
  expect(check({}, { spec: { taints } })).toEqual(reasons);
});
