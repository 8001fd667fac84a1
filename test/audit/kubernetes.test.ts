import { windowsRuntimeClass } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, ARM64, codes } from '../support/answers.js';
import {
  admitted,
  ARCH,
  deployment,
  KUBE_NODES,
  kubeNode,
  OS,
  place,
  podOf,
  podSpec,
  requiring,
  rule,
  term,
} from '../support/kubernetes.js';
import { auditAll, auditOne, causes, IMAGES } from './support.js';

const [intel, graviton] = [
  kubeNode('intel', 'linux', 'amd64', { zone: 'a' }),
  kubeNode('graviton', 'linux', 'arm64', { zone: 'b' }),
];
const nodes = [intel, graviton];
const target = ARM64;
const tainted = (node: any, ...keys: string[]) => ({
  ...node,
  spec: { taints: keys.map((key) => ({ key, value: 'arm64', effect: 'NoSchedule' })) },
});
const as = (kind: string, object: any, metadata: object = {}) => ({
  ...object,
  kind,
  metadata: { name: kind.toLowerCase(), namespace: 'shop', uid: `uid-${kind}`, ...metadata },
});
const ownedBy = ({ kind, metadata: { name, uid } }: any) => ({ ownerReferences: [{ kind, name, uid }] });
const pod = (owner: any, images: string[], nodeName: string, fields: object = {}) =>
  as(
    'Pod',
    { apiVersion: 'v1', spec: podSpec(images, { nodeName }), ...fields },
    { name: `on-${nodeName}`, uid: nodeName, ...(owner && ownedBy(owner)) },
  );

test.each<[string, object, string, string[]]>([
  ['an image for every node', deployment('both:1'), 'ok', []],
  ['one image of two for one node', deployment(['both:1', 'x86:1']), 'at-risk', ['graviton']],
  ['a selector that happens to keep it off', deployment('x86:1', { nodeSelector: { zone: 'a' } }), 'ok', []],
  ['our placement', place(deployment('x86:1'), IMAGES).spec, 'ok', []],
  ['images with no common platform', deployment(['arm:1', 'x86:1']), 'unschedulable', ['intel', 'graviton']],
  [
    'a selector for the wrong node',
    deployment('x86:1', { nodeSelector: { [ARCH]: 'arm64' } }),
    'unschedulable',
    ['graviton'],
  ],
  [
    'a DaemonSet that selects no node',
    as('DaemonSet', deployment('win2019:1', { nodeSelector: { [OS]: 'windows' } })),
    'ok',
    [],
  ],
  [
    'a Deployment that selects no node',
    deployment('win2019:1', { nodeSelector: { [OS]: 'windows' } }),
    'unschedulable',
    [],
  ],
  ['an image that does not resolve beside one that does', deployment(['gone:1', 'x86:1']), 'unknown', ['graviton']],
  ['a pod with no containers', deployment([]), 'unknown', []],
  [
    'a kind that we do not know',
    { apiVersion: 'a.example/v1', kind: 'Thing', spec: { image: 'x86:1' } },
    'unknown',
    [],
  ],
  [
    'the skip annotation',
    as('Deployment', deployment('x86:1'), { annotations: { 'image-placement/skip': 'true' } }),
    'skipped',
    [],
  ],
  [
    'a Job that has finished',
    as('Job', { ...deployment('x86:1'), status: { conditions: [{ type: 'Complete', status: 'True' }] } }),
    'skipped',
    [],
  ],
])('%s', async (_, object, status, wrongNodes) => {
  const item = await auditOne(object, { nodes });
  expect(item).toMatchObject({ status, wrongNodes });
  expect(item.reasons.length > 0).toBe(['at-risk', 'unschedulable'].includes(status) || wrongNodes.length > 0);
  expect(item.warnings.length > 0).toBe(status === 'unknown');
});

test('a cordon, a lost node and their taints do not count, but another taint does', async () => {
  const away = {
    ...tainted(graviton, 'node.kubernetes.io/unschedulable', 'node.kubernetes.io/disk-pressure'),
    status: { conditions: [{ type: 'Ready', status: 'Unknown' }] },
  };
  expect((await auditOne(deployment('x86:1'), { nodes: [intel, away] })).wrongNodes).toEqual(['graviton']);
  expect((await auditOne(deployment('x86:1'), { nodes: [intel, tainted(graviton, ARCH)] })).status).toBe('ok');
});

test('nodes and RuntimeClasses in a List are used, and objects with no image are left out', async () => {
  const runtimeClass = windowsRuntimeClass('ltsc2022');
  const items = [
    ...KUBE_NODES.map((node) => ({ ...node, apiVersion: 'v1', kind: 'Node' })),
    { apiVersion: 'v1', kind: 'ConfigMap', data: { image: 'x86:1' } },
    runtimeClass,
    deployment('win2019:1', { runtimeClassName: runtimeClass.metadata.name }),
  ];
  expect(await auditAll({ kind: 'List', items })).toMatchObject([
    { kind: 'Deployment', status: 'unschedulable', wrongNodes: ['20348'] },
  ]);
});

describe('the causes that keep a workload off arm64', () => {
  const eitherCpu = requiring(term(rule(ARCH, 'In', 'amd64')), term(rule(ARCH, 'In', 'arm64')));
  const placedEarlier = (fields?: object) => place(deployment('both:1', fields), { 'both:1': [AMD] }).spec;
  test.each<[string, object, string[]]>([
    [
      'each image that lacks it',
      place(deployment(['x86:1', 'both:1', 'x86:2']), { ...IMAGES, 'x86:2': [AMD] }).spec,
      ['image'],
    ],
    [
      'each rule of the user’s',
      deployment('both:1', { nodeSelector: { [ARCH]: 'amd64' }, ...requiring(term(rule('zone', 'In', 'a'))) }),
      ['constraint', 'constraint'],
    ],
    [
      'a rule that our affinity repeats',
      place(deployment('both:1', requiring(term(rule(ARCH, 'In', 'amd64', 's390x')))), IMAGES).spec,
      ['constraint'],
    ],
    ["the pod's `os`", deployment('both:1', { os: { name: 'windows' } }), ['constraint']],
    ['our placement for an older image', placedEarlier(), ['placement']],
    ['a term of the user’s that we left out then', placedEarlier(eitherCpu), ['placement']],
  ])('%s', async (_, object, expected) => {
    const item = await auditOne(object, { nodes, target });
    expect(causes(item.blockers)).toEqual(expected);
    if (expected.includes('placement')) expect(admitted(item.fix.spec, nodes)).toEqual(['intel', 'graviton']);
    else expect(item.fix).toBeUndefined();
  });

  test('all four at once are listed, with each taint', async () => {
    const pools = [intel, tainted(graviton, ARCH), tainted(kubeNode('gpu', 'linux', 'arm64'), 'gpu')];
    const { blockers } = await auditOne(placedEarlier({ nodeSelector: { zone: 'a' } }), { nodes: pools, target });
    expect(causes(blockers)).toEqual(['constraint', 'placement', 'taint', 'taint']);
    const lacking = await auditOne(deployment(['x86:1', 'win2019:1']), { nodes: pools, target });
    expect(lacking.blockers.map(({ cause, image }) => image ?? cause)).toEqual([
      'x86:1',
      'win2019:1',
      'taint',
      'taint',
    ]);
  });

  test('one open node is enough', async () => {
    const pools = [intel, graviton, tainted(kubeNode('gpu', 'linux', 'arm64'), 'gpu')];
    expect((await auditOne(deployment('both:1'), { nodes: pools, target })).blockers).toEqual([]);
  });

  test('the `platforms` option is a constraint, and makes a placement no longer stale', async () => {
    const item = await auditOne(placedEarlier(), { nodes, target, platforms: [AMD] });
    expect([causes(item.blockers), item.reasons, item.fix]).toEqual([['constraint'], [], undefined]);
    expect((await auditOne(deployment('both:1'), { nodes, target, platforms: [AMD] })).blockers).toEqual([]);
  });
});

describe('the fix', () => {
  test.each<[string, object, boolean]>([
    ['Deployment', {}, true],
    ['Deployment', { replicas: 0 }, false],
    ['StatefulSet', { updateStrategy: { type: 'OnDelete' } }, false],
    ['ReplicaSet', {}, false],
    ['Job', { suspend: true }, false],
  ])('of a %s with %j restarts: %s', async (kind, fields, restarts) => {
    const { fix } = await auditOne(as(kind, { spec: { ...deployment('x86:1').spec, ...fields } }), { nodes });
    expect([admitted(fix.spec, nodes), fix.restarts]).toEqual([['intel'], restarts]);
  });

  test('is not given for a Job that exists', async () => {
    const item = await auditOne(as('Job', deployment('x86:1')), { nodes });
    expect([item.status, item.fix, codes(item)]).toEqual(['at-risk', undefined, ['PLACEMENT_IMMUTABLE']]);
  });

  test('is not given where Kubernetes cannot tell the members apart', async () => {
    const item = await auditOne(deployment('three:1'), { fleet: ['linux/arm/v6', 'linux/arm/v7'] });
    expect([item.wrongNodes, item.fix]).toEqual([['linux/arm/v6'], undefined]);
    expect(item.warnings.at(-1)!.message).toContain('No placement rules out the unfit nodes');
  });

  test('keeps the tolerations and preferences that we wrote', async () => {
    const { spec } = place(
      deployment('both:1'),
      { 'both:1': [AMD, ARM64, 'linux/s390x'] },
      { tolerate: true, prefer: ['arm64'] },
    );
    const { fix } = await auditOne(spec, { nodes: KUBE_NODES });
    const steering = (object: any) => [
      podOf(object).tolerations,
      podOf(object).affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution,
    ];
    expect([admitted(fix.spec), steering(fix.spec)]).toEqual([['amd64', 'arm64'], steering(spec)]);
  });
});

describe('live pods', () => {
  const owner = as('Deployment', deployment('both:1'));
  const replicaSet = as('ReplicaSet', deployment('both:1'), ownedBy(owner));

  test('are folded into their owner with what was injected, and the fix allows for that', async () => {
    const others = [pod(replicaSet, ['both:1', 'x86:1'], 'intel'), replicaSet];
    const item = await auditOne([...others, owner], { nodes, target });
    expect(item).toMatchObject({ kind: 'Deployment', namespace: 'shop', status: 'at-risk', wrongNodes: ['graviton'] });
    expect([item.images.map(({ image }) => image), item.blockers[0].image]).toEqual([['both:1', 'x86:1'], 'x86:1']);
    expect(await auditOne([...others, item.fix.spec], { nodes })).toMatchObject({ status: 'ok', reasons: [] });
  });

  test('of an older revision inject nothing, and are judged by their own images', async () => {
    const old = as('ReplicaSet', deployment(['x86:1', 'x86:1']), ownedBy(owner));
    const statusOn = async (node: string, fields?: object) =>
      (await auditOne([owner, old, pod(old, ['x86:1', 'x86:1'], node, fields)], { nodes })).status;
    expect([
      await statusOn('intel'),
      await statusOn('graviton'),
      await statusOn('graviton', { status: { phase: 'Failed' } }),
    ]).toEqual(['ok', 'at-risk', 'ok']);
  });

  test('on wrong nodes alone mean that the fix restarts nothing that works', async () => {
    const set = as('StatefulSet', deployment('x86:1'));
    expect((await auditOne([set, pod(set, ['x86:1'], 'graviton')], { nodes })).fix.restarts).toBe(false);
  });

  test('with no owner in the input, or one of the same name that was made anew, are items of their own', async () => {
    const anew = as('ReplicaSet', deployment('both:1'), { uid: 'another' });
    const items = await auditAll([anew, pod(replicaSet, ['both:1'], 'intel'), pod(undefined, ['x86:1'], 'graviton')], {
      nodes,
      target,
    });
    expect(items.map(({ name, status, blockers }) => [name, status, causes(blockers)])).toEqual([
      ['replicaset', 'ok', []],
      ['on-intel', 'ok', []],
      ['on-graviton', 'unschedulable', ['image']],
    ]);
  });

  test('show an injected image also when they have finished, and one that was rewritten at admission', async () => {
    const finished = pod(replicaSet, ['both:1', 'x86:1'], 'intel', { status: { phase: 'Succeeded' } });
    for (const live of [finished, pod(replicaSet, ['x86:1'], 'intel')]) {
      expect((await auditOne([owner, replicaSet, live], { nodes })).wrongNodes).toEqual(['graviton']);
    }
  });

  test.each([
    ['StatefulSet', { status: { updateRevision: '2' } }, {}, 'controller-revision-hash'],
    ['DaemonSet', {}, { annotations: { 'deprecated.daemonset.template.generation': '2' } }, 'pod-template-generation'],
  ])('of a %s inject nothing if they are of an older revision', async (kind, fields, metadata, label) => {
    const set = as(kind, { ...deployment('both:1'), ...fields }, metadata);
    const statusWith = async (revision: string) => {
      const live = pod(set, ['both:1', 'x86:1'], 'intel');
      return (
        await auditOne([set, { ...live, metadata: { ...live.metadata, labels: { [label]: revision } } }], { nodes })
      ).status;
    };
    expect([await statusWith('1'), await statusWith('2')]).toEqual(['ok', 'at-risk']);
  });

  test('of an older image on a node that the new one fits get no fix, since none would move them', async () => {
    const old = as('ReplicaSet', deployment('x86:1'), ownedBy(owner));
    const item = await auditOne([owner, old, pod(old, ['x86:1'], 'graviton')], { nodes });
    expect([item.status, item.fix]).toEqual(['at-risk', undefined]);
  });

  test('with no owner are judged on their own node, and as a new pod for the target', async () => {
    const daemons = pod(as('DaemonSet', {}), ['both:1'], 'intel');
    Object.assign(daemons.spec, requiring({ matchFields: [rule('metadata.name', 'In', 'intel')] }));
    expect(await auditOne(daemons, { nodes, target })).toMatchObject({ blockers: [], platforms: { [ARM64]: 'fits' } });
    const bare = pod(undefined, ['x86:1'], 'intel');
    const item = await auditOne(bare, { nodes: [intel, tainted(graviton, 'gpu')], target });
    expect([item.status, causes(item.blockers)]).toEqual(['ok', ['image', 'taint']]);
    expect(await auditOne(bare, { fleet: [AMD, ARM64] })).toMatchObject({ status: 'unknown', wrongNodes: [] });
  });

  test('that own each other end the search', async () => {
    const [a, b] = [
      as('ReplicaSet', deployment('x86:1'), ownedBy(owner)),
      as('Deployment', deployment('x86:1'), ownedBy(replicaSet)),
    ];
    expect(await auditAll([a, b], { nodes })).toMatchObject([{ status: 'at-risk' }]);
  });
});

describe('custom resources', () => {
  test('are read with no option, each pod by its own images', async () => {
    const spec = {
      headGroupSpec: deployment('both:1').spec,
      workerGroupSpecs: [{ groupName: 'a', ...deployment('x86:1').spec }],
    };
    const ray = as('RayCluster', { apiVersion: 'ray.io/v1', spec });
    const item = await auditOne([ray, pod(ray, ['x86:1', 'both:1'], 'intel')], { nodes });
    expect(item.reasons).toMatchObject([
      { message: expect.stringMatching(/^spec.workerGroupSpecs\[0\].template: x86:1/) },
    ]);
    expect(item.fix.spec.spec.headGroupSpec).toBe(spec.headGroupSpec);
    expect(admitted({ spec: item.fix.spec.spec.workerGroupSpecs[0] }, nodes)).toEqual(['intel']);
  });

  test('whose operator chooses the image are unknown, until their pods show it', async () => {
    const prometheus = as('Prometheus', { apiVersion: 'monitoring.coreos.com/v1', spec: {} });
    const set = as('StatefulSet', deployment('x86:1'), ownedBy(prometheus));
    expect(await auditOne(prometheus, { nodes })).toMatchObject({
      status: 'unknown',
      warnings: [{ code: 'NOT_PLACED' }],
    });
    const item = await auditOne([prometheus, set, pod(set, ['x86:1'], 'intel')], { nodes });
    expect([item.kind, item.wrongNodes, admitted(item.fix.spec, nodes)]).toEqual([
      'Prometheus',
      ['graviton'],
      ['intel'],
    ]);
  });

  test('that we cannot read take in nothing, and a fix for what they own says so', async () => {
    const thing = as('Thing', { apiVersion: 'a.example/v1', spec: {} });
    const item = await auditOne([thing, as('StatefulSet', deployment('x86:1'), ownedBy(thing))], { nodes });
    expect([item.kind, item.warnings[0].message]).toEqual([
      'StatefulSet',
      expect.stringContaining('belongs to Thing thing'),
    ]);
  });
});

test("a running Job with an older image than its CronJob's is an item, and an idle old ReplicaSet is none", async () => {
  const cronJob = as('CronJob', { spec: { jobTemplate: { spec: deployment('both:1').spec } } });
  const idle = as('ReplicaSet', { spec: { ...deployment('x86:1').spec, replicas: 0 } }, ownedBy(as('Rollout', {})));
  const items = await auditAll([cronJob, as('Job', deployment('x86:1'), ownedBy(cronJob)), idle], { nodes });
  expect(items.map(({ kind, status }) => `${kind} ${status}`)).toEqual(['CronJob ok', 'Job at-risk']);
});

test('the items of a typed list take its kind', async () => {
  const { spec } = deployment('x86:1', { nodeSelector: { zone: 'none' } });
  const list = { apiVersion: 'apps/v1', kind: 'DaemonSetList', items: [{ spec }] };
  expect(await auditOne(list, { nodes })).toMatchObject({ kind: 'DaemonSet', status: 'ok' });
});

test('a password in a name is in no part of the report', async () => {
  expect(JSON.stringify(await auditOne(deployment('me:opensesame@host/app'), { nodes }))).not.toContain('opensesame');
});

test('a fleet member with no node counts, unless the pod names its node', async () => {
  const specs = [
    deployment('x86:1', { nodeSelector: { zone: 'a' } }),
    deployment('x86:1', { nodeName: 'intel' }),
    deployment('x86:1', { nodeSelector: { 'beta.kubernetes.io/arch': 'amd64' } }),
  ];
  const items = await auditAll(specs, { nodes: [intel], fleet: [AMD, ARM64] });
  expect(items.map(({ wrongNodes }) => wrongNodes)).toEqual([[ARM64], [], []]);
});

test('a node that hides its CPU level is not taken for proof', async () => {
  expect(codes(await auditOne(deployment('three:1'), { nodes: [kubeNode('pi', 'linux', 'arm')] }))).toEqual([
    'INEXACT_PLACEMENT',
  ]);
});
