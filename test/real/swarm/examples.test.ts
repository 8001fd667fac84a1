import { RegistryClient, staticCredentials } from 'image-placement';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { deployIfItFits } from '../../../examples/check-nodes.js';
import { labelWindowsNodes } from '../../../examples/label-windows-nodes.js';
import { deploy } from '../../../examples/swarm-update.js';
import { pushImage } from '../support/images.js';
import { startRegistry, type Registry } from '../support/registry.js';
import { inspectService, runningTasks, serviceSpec } from '../support/services.js';
import { nodeName, startSwarm, type Swarm } from '../support/swarm.js';
import { login } from '../support/token-server.js';

let open: Registry;
let registry: Registry;
let swarm: Swarm;
let client: RegistryClient;

beforeAll(async () => {
  const standIns = [{ name: 'win', os: 'windows', architecture: 'x86_64' }];
  [open, swarm] = await Promise.all([startRegistry(), startSwarm({ workers: [], standIns })]);
  registry = await startRegistry({ imagesOf: open, auth: 'htpasswd' });
  client = new RegistryClient({ credentials: staticCredentials({ [registry.host]: login }), retries: 0 });
});
afterAll(() => Promise.all([open.stop(), registry.stop(), swarm.stop()]));

test('swarm-update creates a private service, restarts nothing in an outage, and follows a moved tag', async () => {
  const image = `${registry.host}/app:1`;
  const wanted = serviceSpec(image, { replicas: 1 });
  const first = await pushImage(open, 'app:1', ['linux/amd64']);
  await deploy(swarm.docker, client, wanted);
  const [task] = await runningTasks(swarm, wanted.Name, 1, `${image}@${first.digest}`);
  const before = await inspectService(swarm, wanted.Name);

  await registry.whileStopped(() => deploy(swarm.docker, client, wanted));
  const after = await inspectService(swarm, wanted.Name);
  expect(after.Version.Index).toBeGreaterThan(before.Version.Index);
  expect(after.Spec).toEqual(before.Spec);
  expect(await runningTasks(swarm, wanted.Name, 1)).toMatchObject([{ ID: task.ID }]);

  const moved = await pushImage(open, 'app:1', ['linux/amd64', 'linux/arm64']);
  await deploy(swarm.docker, client, wanted);
  expect(await runningTasks(swarm, wanted.Name, 1, `${image}@${moved.digest}`)).toHaveLength(1);
});

test.each([
  ['amd64', true],
  ['s390x', false],
])('check-nodes deploys an image for %s: %s', async (architecture, fits) => {
  await pushImage(open, `only:${architecture}`, [`linux/${architecture}`]);
  const wanted = serviceSpec(`${registry.host}/only:${architecture}`, { replicas: 1 });
  expect(await deployIfItFits(swarm.docker, client, wanted)).toBe(fits);
  expect(await swarm.docker.listServices({ filters: { name: [wanted.Name] } })).toHaveLength(Number(fits));
});

test('label-windows-nodes writes labels that the manager stores', async () => {
  const windowsNode = async () => (await swarm.nodes()).find((node) => nodeName(node) === 'win')!;
  // No Windows engine can run here, so its /info is made up.
  const info = { OSType: 'windows', OSVersion: '10.0.20348', Swarm: { NodeID: (await windowsNode()).ID } };
  await labelWindowsNodes(swarm.docker, [swarm.docker, { info: async () => info } as any]);
  expect((await windowsNode()).Spec.Labels).toEqual({ 'windows-build': '10.0.20348', 'windows-build.known': 'true' });
});
