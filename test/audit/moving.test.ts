// What an audit says of a move to arm64: who counts as a node, who is blocked, and where a fix belongs.
import { audit, kubernetesCluster, RegistryClient } from 'image-placement';
import { admissionHandler } from 'image-placement/webhook';
import { describe, expect, test } from 'vitest';
import { node, startApiServer, stored } from '../cluster/api-server.js';
import { AMD, ARM64, codes } from '../support/answers.js';
import * as faults from '../support/faults.js';
import { admitted, ARCH, deployment, kubeNode, OS, place, requiring, rule, term } from '../support/kubernetes.js';
import { failure } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';
import { service, swarmNode } from '../support/swarm.js';
import { admit } from '../webhook/support.js';
import { auditAll, auditOne, causes, sourceOf } from './support.js';

const intel = node('intel', 'linux', 'amd64');
const ARM_TAINT = { key: ARCH, value: 'arm64', effect: 'NoSchedule' };
const graviton = (...taints: object[]) => node('graviton', 'linux', 'arm64', taints);

describe('a target with no node', () => {
  test('counts as a member, and the fix keeps the workload off it', async () => {
    const item = await auditOne(deployment('x86:1'), { nodes: [intel], target: ARM64 });
    expect([item.status, item.wrongNodes, admitted(item.fix.spec, [intel, graviton()])]).toEqual([
      'at-risk',
      [ARM64],
      ['intel'],
    ]);
  });

  test('only blocks if a fleet leaves it out', async () => {
    const item = await auditOne(deployment('x86:1'), { fleet: [AMD], target: ARM64 });
    expect([item.status, causes(item.blockers)]).toEqual(['ok', ['image']]);
  });
});

describe("Karpenter's NodePool", () => {
  const BOTH = rule(ARCH, 'In', 'amd64', 'arm64');
  const pool = (requirements: object[], spec: object = {}, labels?: object) => ({
    apiVersion: 'karpenter.sh/v1',
    kind: 'NodePool',
    metadata: { name: 'default' },
    spec: { template: { metadata: { labels }, spec: { requirements, ...spec } } },
  });
  const selecting = (nodeSelector: object) => ({ nodeSelector });

  test.each<[string, string, object, object?]>([
    ['at-risk', 'that allows arm64', pool([BOTH])],
    ['at-risk', 'that names no architecture', pool([])],
    [
      'ok',
      'that names no architecture, but its machines',
      pool([rule('node.kubernetes.io/instance-type', 'In', 'm5.large')]),
    ],
    ['ok', 'that rules arm64 out', pool([rule(ARCH, 'NotIn', 'arm64')])],
    ['ok', 'with a taint', pool([BOTH], { taints: [ARM_TAINT] })],
    ['at-risk', 'with a taint that is tolerated', pool([BOTH], { taints: [ARM_TAINT] }), { tolerations: [ARM_TAINT] }],
    ['at-risk', 'with a taint at start-up', pool([BOTH], { startupTaints: [ARM_TAINT] })],
    ['at-risk', 'with the label that is selected', pool([BOTH], {}, { team: 'a' }), selecting({ team: 'a' })],
    ['at-risk', 'that may choose that label', pool([BOTH, rule('team', 'Exists')]), selecting({ team: 'a' })],
    ['ok', 'with another value of it', pool([BOTH, rule('team', 'In', 'b')]), selecting({ team: 'a' })],
    ['ok', 'with other values of it', pool([BOTH, rule('team', 'In', 'b', 'c')]), selecting({ team: 'a' })],
    ['ok', 'that rules that value out', pool([BOTH, rule('team', 'NotIn', 'a')]), selecting({ team: 'a' })],
    ['ok', 'without it', pool([BOTH]), selecting({ team: 'a' })],
    ['at-risk', 'and a zone', pool([BOTH]), selecting({ 'topology.kubernetes.io/zone': 'a' })],
  ])('leaves an amd64 image %s, for one %s', async (status, _, given, fields) => {
    const labels = { ...intel.metadata.labels, team: 'a', 'topology.kubernetes.io/zone': 'a' };
    const nodes = [{ ...intel, metadata: { ...intel.metadata, labels } }];
    expect((await auditOne([given, deployment('x86:1', fields)], { nodes })).status).toBe(status);
  });

  test('may add other nodes than those that it has', async () => {
    const TYPE = 'karpenter.sh/capacity-type';
    const inPool = (architecture: string, type: string) =>
      kubeNode(architecture, 'linux', architecture, { [TYPE]: type, 'karpenter.sh/nodepool': 'default' });
    const objects = [pool([BOTH]), deployment('x86:1', selecting({ [TYPE]: 'on-demand' }))];
    const item = await auditOne(objects, { nodes: [inPool('amd64', 'on-demand'), inPool('arm64', 'spot')] });
    expect(item.wrongNodes).toEqual([ARM64]);
  });

  test('is read from a cluster, and named', async () => {
    const api = await startApiServer([intel, pool([BOTH]), stored(deployment('x86:1'))]);
    const options = { sources: [sourceOf()] };
    const { items } = await audit(kubernetesCluster(api.getter), options);
    expect(items).toMatchObject([
      { wrongNodes: [ARM64], reasons: [{ message: expect.stringContaining('NodePool default') }] },
    ]);
    api.forbidden = /nodepools/;
    const { warnings } = await audit(kubernetesCluster(api.getter), options);
    expect(warnings).toMatchObject([{ message: expect.stringContaining('list nodepools.karpenter.sh') }]);
  });
});

test('a workload for another OS is not blocked', async () => {
  const onWindows = { ...deployment('win2019:1', { nodeSelector: { [OS]: 'windows' } }), kind: 'DaemonSet' };
  const unresolved = deployment('gone:1', { nodeSelector: { [OS]: 'windows' } });
  const items = await auditAll([onWindows, unresolved], { nodes: [intel, graviton()], target: ARM64 });
  const ofSwarm = await auditOne(service('x86:1'), { nodes: [swarmNode('a', 'linux', 'x86_64')], target: 'windows' });
  expect([...items, ofSwarm].map(({ blockers }) => blockers)).toEqual([[], [], []]);
});

test('each cause is given for its own nodes (arangodb-docker#110)', async () => {
  const item = await auditOne(deployment('both:1', requiring(term(rule(ARCH, 'In', 'arm64')))), {
    nodes: [intel, graviton(ARM_TAINT)],
  });
  expect(item.reasons.map(({ cause, message }) => [cause, message.match(/linux\/\w+/g)])).toEqual([
    ['constraint', [AMD]],
    ['taint', [ARM64]],
  ]);
});

test('a readiness taint passes', async () => {
  const nodes = [intel, graviton({ key: 'readiness.k8s.io/network', effect: 'NoSchedule' })];
  expect((await auditOne(deployment('x86:1'), { nodes })).wrongNodes).toEqual(['graviton']);
});

describe('a Deployment whose pods the webhook places', () => {
  const ownedBy = ({ kind, metadata: { name, uid } }: any) => [{ kind, name, uid }];
  async function cluster(owner: any, ...pods: { isPlaced: boolean; nodeName?: string }[]) {
    const root = stored(owner);
    const copy = stored({ ...owner, kind: 'ReplicaSet', metadata: { name: 'copy', ownerReferences: ownedBy(root) } });
    const handle = admissionHandler({ sources: [sourceOf()], deadlineMs: 20_000 });
    const made = pods.map(async ({ isPlaced, nodeName }, at) => {
      const { metadata, spec } = owner.spec.template;
      const own = {
        name: `pod-${at}`,
        ownerReferences: ownedBy(copy),
        creationTimestamp: `2026-01-0${at + 1}T00:00:00Z`,
      };
      const pod = { apiVersion: 'v1', kind: 'Pod', metadata: { ...metadata, ...own }, spec };
      const kept = isPlaced ? (await admit(handle, pod)).stored : pod;
      return stored({ ...kept, spec: { ...kept.spec, nodeName } });
    });
    return [root, copy, ...(await Promise.all(made))];
  }
  const [placed, unplaced] = [true, false].map((isPlaced) => ({ isPlaced, nodeName: 'intel' }));

  test.each([
    ['ok', 'its pod', [placed]],
    ['ok', 'its newest pod', [unplaced, placed]],
    ['ok', 'all but one that is held', [placed, { isPlaced: false }]],
    ['at-risk', 'only an older pod', [placed, unplaced]],
  ])('is %s if that placed %s', async (status, _, pods) => {
    const item = await auditOne(await cluster(deployment('x86:1'), ...pods), {
      nodes: [intel, graviton()],
      target: ARM64,
    });
    expect([item.status, 'fix' in item, causes(item.blockers)]).toEqual([status, status !== 'ok', ['image']]);
  });

  test('is at risk, with no fix, while an older pod is on a wrong node', async () => {
    const objects = await cluster(deployment('x86:1'), { ...unplaced, nodeName: 'graviton' }, placed);
    const { status, wrongNodes, fix } = await auditOne(objects, { nodes: [intel, graviton()] });
    expect([status, wrongNodes, fix]).toEqual(['at-risk', [], undefined]);
  });

  test('has the tolerations that the webhook adds', async () => {
    const objects = await cluster(deployment('arm:1'), { ...placed, nodeName: 'graviton' });
    expect((await auditOne(objects, { nodes: [intel, graviton(ARM_TAINT)] })).status).toBe('ok');
  });

  test("is not one whose pods only have their template's record", async () => {
    const objects = await cluster(place(deployment('x86:1'), { 'x86:1': [AMD, ARM64] }).spec, unplaced);
    expect((await auditOne(objects, { nodes: [intel, graviton()] })).status).toBe('at-risk');
  });
});

test.each([
  [
    'the Helm release shop/web',
    { annotations: { 'meta.helm.sh/release-name': 'web', 'meta.helm.sh/release-namespace': 'shop' } },
  ],
  ['the HelmRelease web', { labels: { 'helm.toolkit.fluxcd.io/name': 'web' } }],
  ['the Flux Kustomization apps', { labels: { 'kustomize.toolkit.fluxcd.io/name': 'apps' } }],
  [
    'the Argo CD Application shop',
    { annotations: { 'argocd.argoproj.io/tracking-id': 'shop:apps/Deployment:shop/web' } },
  ],
])('what %s deploys gets no fix for the API, though its file does', async (manager, marks) => {
  const object = { ...deployment('x86:1'), metadata: { name: 'web', ...marks } };
  const [live, inFile] = await auditAll([stored(object), object], { fleet: [AMD, ARM64] });
  expect([live.status, live.fix, live.warnings, inFile.fix?.restarts]).toEqual([
    'at-risk',
    undefined,
    [{ code: 'MAY_BE_REFUSED', message: expect.stringContaining(`deployed by ${manager},`) }],
    true,
  ]);
});

describe('findUpdates', () => {
  async function setUp(tags: Record<string, string[]>) {
    const images = Object.fromEntries(Object.entries(tags).map(([tag, platforms]) => [`app:${tag}`, platforms]));
    const registry = await startRegistry({ images });
    const options = {
      sources: [new RegistryClient({ credentials: [], retries: 0 })],
      nodes: [intel],
      target: ARM64,
      findUpdates: true,
    };
    const updateOf = async (tag: string) => {
      const items = await auditAll(
        [1, 2].map(() => deployment(`${registry.host}/app:${tag}`)),
        options,
      );
      expect(items[0]).toEqual(items[1]);
      return items[0].blockers[0].update ?? codes(items[0]);
    };
    return { registry, updateOf };
  }
  const BOTH = [AMD, ARM64];

  test('gives the nearest newer tag of the same shape that keeps the present platforms', async () => {
    const { updateOf } = await setUp({
      '1.0': BOTH,
      '1.1': [AMD],
      '1.2': [ARM64],
      '1.2-alpine': BOTH,
      '1.10': BOTH,
      '2.0': BOTH,
      '3.0': [AMD],
      latest: [AMD],
    });
    expect([await updateOf('1.1'), await updateOf('3.0'), await updateOf('latest')]).toEqual(['1.10', [], []]);
  });

  test('finds it among hundreds with few pulls, once for all workloads', async () => {
    const { updateOf, registry } = await setUp(
      Object.fromEntries(Array.from({ length: 200 }, (_, at) => [`1.${at}`, at < 137 ? [AMD] : BOTH])),
    );
    expect(await updateOf('1.0')).toBe('1.137');
    expect(registry.requests.filter(({ path }) => /manifests\/1\./.test(path)).length).toBeLessThan(25);
  });

  test("tries a pinned image's own tag", async () => {
    const { updateOf, registry } = await setUp({ 2: BOTH });
    const digest = registry.push('app:1', [AMD]);
    registry.push('app:1', BOTH);
    expect(await updateOf(`1@${digest}`)).toBe('1');
  });

  test('warns if the tags cannot be listed, and needs a target', async () => {
    const { updateOf, registry } = await setUp({ 1: [AMD], 2: BOTH });
    registry.inject(faults.status(503), { on: ({ path }: any) => path.includes('tags/list') });
    expect(await updateOf('1')).toEqual(['TAGS_UNTRIED']);
    expect(await failure(audit([], { fleet: [AMD], findUpdates: true }))).toMatchObject({ code: 'INVALID_OPTION' });
  });
});
