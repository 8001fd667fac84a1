import { afterAll, beforeAll, expect, test } from 'vitest';
import { labelWindowsNodes } from '../../../examples/label-windows-nodes.js';
import { nodeName, startSwarm, type Swarm } from '../support/swarm.js';

let swarm: Swarm;

beforeAll(async () => {
  swarm = await startSwarm({ workers: [], standIns: [{ name: 'win', os: 'windows', architecture: 'x86_64' }] });
});
afterAll(() => swarm.stop());

test('label-windows-nodes writes labels that the manager stores', async () => {
  const windowsNode = async () => (await swarm.nodes()).find((node) => nodeName(node) === 'win')!;
  // No Windows engine can run here, so its /info is made up.
  const info = { OSType: 'windows', OSVersion: '10.0.20348', Swarm: { NodeID: (await windowsNode()).ID } };
  await labelWindowsNodes(swarm.docker, [swarm.docker, { info: async () => info } as any]);
  expect((await windowsNode()).Spec.Labels).toEqual({ 'windows-build': '10.0.20348', 'windows-build.known': 'true' });
});
