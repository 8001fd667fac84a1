import { describe, expect, test } from 'vitest';
import { AMD, ARM64 } from '../support/answers.js';
import { ARCH, deployment, kubeNode, place, podSpec } from '../support/kubernetes.js';
import { auditOne } from './support.js';

// An item has one status for each platform, although the nodes of a platform may differ, and so may the object's pods.

const intel = kubeNode('intel', 'linux', 'amd64', { zone: 'a' });
const inZone = (zone: string) => kubeNode(`arm-${zone}`, 'linux', 'arm64', { zone });
const tainted = (node: any) => ({
  ...node,
  metadata: { ...node.metadata, name: 'tainted', uid: 'uid-tainted' },
  spec: { taints: [{ key: 'team', effect: 'NoSchedule' }] },
});

const bothOrders = <T>(list: T[]) => [list, list.toReversed()];

describe('among the nodes of a platform, the one that comes closest to getting a pod decides', () => {
  test.each([
    ['wrong', 'image', 'x86:1', [inZone('a'), inZone('b')]],
    ['fits', 'constraint', 'both:1', [inZone('a'), inZone('b')]],
    ['fits', 'taint', 'both:1', [inZone('a'), tainted(inZone('a'))]],
    ['unknown', 'constraint', 'gone:1', [inZone('a'), inZone('b')]],
    ['taint', 'constraint', 'both:1', [tainted(inZone('a')), inZone('b')]],
  ])('%s wins over %s', async (winner, loser, image, armNodes) => {
    async function statusAmong(nodes: object[]) {
      const item = await auditOne(deployment(image, { nodeSelector: { zone: 'a' } }), { nodes: [intel, ...nodes] });
      return item.platforms[ARM64];
    }
    expect(await statusAmong([armNodes[1]])).toBe(loser);
    for (const nodes of bothOrders(armNodes)) expect(await statusAmong(nodes)).toBe(winner);
  });
});

describe("among an object's pods, the one that is worst off decides", () => {
  const tolerations = [{ operator: 'Exists' }];
  const onIntel = { nodeSelector: { [ARCH]: 'amd64' } };
  /** A pod template for each status on the tainted arm64 node, worst first. */
  const PODS = Object.entries({
    wrong: { spec: podSpec('x86:1', { tolerations }) },
    image: { spec: podSpec('x86:1', onIntel) },
    constraint: { spec: podSpec('both:1', { tolerations, ...onIntel }) },
    taint: { spec: podSpec('both:1') },
    placement: place(deployment('both:1', { tolerations }), { 'both:1': [AMD] }).spec.spec.template,
    unknown: { spec: podSpec('gone:1', { tolerations }) },
    fits: { spec: podSpec('both:1', { tolerations }) },
  });

  async function statusOf(templates: object[]) {
    const farm = { apiVersion: 'example.com/v1', kind: 'Farm', metadata: { name: 'farm' }, spec: { templates } };
    const customResources = { 'example.com/Farm': { templates: ['spec.templates[]'] } };
    return (await auditOne(farm, { nodes: [intel, tainted(inZone('a'))], customResources })).platforms[ARM64];
  }

  test.each(PODS.slice(1).map(([loser, better], at) => ({ winner: PODS[at][0], worse: PODS[at][1], loser, better })))(
    '$winner wins over $loser',
    async ({ winner, worse, loser, better }) => {
      expect(await statusOf([better])).toBe(loser);
      for (const templates of bothOrders([worse, better])) expect(await statusOf(templates)).toBe(winner);
    },
  );
});
