import { RegistryClient, staticCredentials } from 'image-placement';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { deployIfItFits } from '../../../examples/check-nodes.js';
import { labelWindowsNodes } from '../../../examples/label-windows-nodes.js';
import { deploy, deployAndWait } from '../../../examples/swarm-update.js';
import { pushImage } from '../support/images.js';
import { startRegistry, type Registry } from '../support/registry.js';
import { inspectService, listTasks, runningTasks, serviceSpec } from '../support/services.js';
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

test.each(['replicated', 'global'] as const)(
  'deployAndWait returns once a %s service runs its new image',
  async (mode) => {
    const wanted = serviceSpec(`${registry.host}/waited:${mode}`, { mode, replicas: 1 });
    for (const revision of ['first', 'second', 'second']) {
      const { digest } = await pushImage(open, `waited:${mode}`, ['linux/amd64'], { revision });
      await deployAndWait(swarm.docker, client, wanted);
      const running = (await listTasks(swarm, wanted.Name)).filter(({ Status }) => Status.State === 'running');
      expect(running.map(({ Spec }) => Spec.ContainerSpec?.Image?.split('@')[1])).toEqual([digest]);
    }
  },
);

test('deployAndWait waits for each run of a job, and says why a service is not ready', async () => {
  await pushImage(open, 'waited:job', ['linux/amd64']);
  await pushImage(open, 'waited:s390x', ['linux/s390x']);
  const running = (...Command: string[]) => ({ replicas: 1, container: { Command } });
  const job = serviceSpec(`${registry.host}/waited:job`, { mode: 'replicated job', ...running('/busybox', 'true') });
  for (const runs of [1, 2]) {
    await deployAndWait(swarm.docker, client, job);
    expect((await listTasks(swarm, job.Name)).filter(({ Status }) => Status.State === 'complete')).toHaveLength(runs);
  }
  const broken = serviceSpec(`${registry.host}/waited:job`, running('/missing'));
  await expect(deployAndWait(swarm.docker, client, broken, 5000)).rejects.toThrow(/0 of 1 tasks are running.*missing/);
  const unfit = serviceSpec(`${registry.host}/waited:s390x`);
  await expect(deployAndWait(swarm.docker, client, unfit)).rejects.toThrow(/not deployed: 0 of 2 nodes fit/);
});

test('label-windows-nodes writes labels that the manager stores', async () => {
  const windowsNode = async () => (await swarm.nodes()).find((node) => nodeName(node) === 'win')!;
  // No Windows engine can run here, so its /info is made up.
  const info = { OSType: 'windows', OSVersion: '10.0.20348', Swarm: { NodeID: (await windowsNode()).ID } };
  await labelWindowsNodes(swarm.docker, [swarm.docker, { info: async () => info } as any]);
  expect((await windowsNode()).Spec.Labels).toEqual({ 'windows-build': '10.0.20348', 'windows-build.known': 'true' });
});
