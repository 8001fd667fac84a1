import { checkKubernetesNodes, placeWorkload } from 'image-placement';
import { expect, test } from 'vitest';
import { ARCH, OS, readyNode } from './support/fleet.js';
import { useLab } from './support/lab.js';
import { WORKLOADS, podSpec } from './support/workloads.js';

const LABELS = { [OS]: 'linux', [ARCH]: 'amd64' };
const lab = useLab(['empty-1', 'empty-2', 'empty-3'].map((name) => readyNode(name, LABELS)));

/** Ties are broken at random, so 30 pods all meet on one node of four by chance once in 10^18 runs. */
async function nodesChosenFor({ spec }) {
  return new Set(await Promise.all(Array.from({ length: 30 }, () => lab.bind(spec))));
}

test("the scheduler prefers the node that holds a 'digest-only' pin, and so does the ranking", async () => {
  const repository = `${lab.registry.host}/team/big`;
  const digest = await lab.registry.push('team/big:1', ['linux/amd64']);
  const holder = readyNode('holder', LABELS);
  // The names under which containerd reports a pulled image.
  const images = [{ names: [`${repository}@${digest}`, `${repository}:1`], sizeBytes: 900 * 2 ** 20 }];
  await lab.api.create({ ...holder, status: { ...holder.status, images } });
  await expect.poll(() => lab.admittedNodes(podSpec('any')), { timeout: 60_000 }).toContain('holder');

  const pod = WORKLOADS.Pod('big', podSpec(`${repository}:1`));
  const digestOnly = await placeWorkload(pod, { pin: 'digest-only' });
  expect(await nodesChosenFor(digestOnly.spec)).toEqual(new Set(['holder']));

  const { items: nodes } = await lab.api.get('/api/v1/nodes');
  expect(checkKubernetesNodes(digestOnly, nodes).eligible[0].name).toBe('holder');

  // The scheduler gives `tag@digest` no credit, which is why the other form exists.
  const tagAndDigest = await placeWorkload(pod, { pin: true });
  expect((await nodesChosenFor(tagAndDigest.spec)).size).toBeGreaterThan(1);
});
