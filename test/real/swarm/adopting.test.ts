// What an update does to the tasks that are running. docs/swarm.md rests on these.
import { placeService, RegistryClient } from 'image-placement';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { pushImage } from '../support/images.js';
import { until } from '../support/processes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import {
  inspectService,
  removeServices,
  runningTasks,
  scheduling,
  serviceSpec,
  updateService,
} from '../support/services.js';
import { startSwarm, type Swarm } from '../support/swarm.js';

let registry: Registry;
let swarm: Swarm;
let sources: RegistryClient[];

beforeAll(async () => {
  // The registry stands in for Docker Hub, whose names are the ones that Docker's client shortens.
  registry = await startRegistry();
  const mirror = `http://${registry.host}`;
  swarm = await startSwarm({ workers: ['i686'], settings: { 'registry-mirrors': [mirror] } });
  sources = [new RegistryClient({ credentials: [], hosts: { 'docker.io': { mirrors: [mirror], mirrorsOnly: true } } })];
  for (const name of ['library/web:1', 'library/web:latest', 'team/web:1'])
    await pushImage(registry, name, ['linux/amd64', 'linux/386']);
});
afterEach(() => removeServices(swarm));
afterAll(() => Promise.all([registry.stop(), swarm.stop()]));

const liveSpec = async (name: string) => (await inspectService(swarm, name)).Spec;
const oneTask = (image: string) => serviceSpec(image, { replicas: 1, placement: { MaxReplicas: 0 } });

/** Scales to two tasks, which shows that the swarm has acted, and says whether the first one is among them. */
async function survivesScaling(name: string, taskId: string) {
  await swarm.manager.cli(['service', 'scale', '--detach', `${name}=2`]);
  const image = (await liveSpec(name)).TaskTemplate.ContainerSpec?.Image;
  return (await runningTasks(swarm, name, 2, image)).some(({ ID }) => ID === taskId);
}

test.each([
  ['web:1', 'digest-only'],
  ['web', 'digest-only'],
  ['docker.io/team/web:1', undefined],
  ['docker.io/team/web:1', 'digest-only'],
  ['index.docker.io/library/web', true],
] as const)('`docker service scale` replaces no task of %s (pin: %s)', async (image, pin) => {
  const { spec } = await placeService(oneTask(image), { sources, pin });
  await swarm.docker.createService({}, spec);
  const [task] = await runningTasks(swarm, spec.Name, 1);
  expect(await survivesScaling(spec.Name, task.ID)).toBe(true);
  expect((await placeService(await liveSpec(spec.Name), { sources, pin, repin: true })).changed).toBe(false);
});

test("it does replace one that is pinned under Docker Hub's full name", async () => {
  const spec = oneTask(`docker.io/library/web@${(await sources[0].resolve('web:1')).digest}`);
  await swarm.docker.createService({}, spec);
  const [task] = await runningTasks(swarm, spec.Name, 1);
  expect(await survivesScaling(spec.Name, task.ID)).toBe(false);
});

test.each([[undefined], [['linux/amd64', 'linux/386']]])(
  'a task leaves a node that a new placement rules out, and the other stays (fleet: %j)',
  async (fleet) => {
    const wanted = serviceSpec('web:1', { replicas: 2 });
    await swarm.docker.createService({}, (await placeService(wanted, { sources, fleet })).spec);
    const before = await runningTasks(swarm, wanted.Name, 2);
    const { spec } = await placeService(wanted, {
      sources,
      fleet,
      platforms: ['linux/386'],
      previous: await liveSpec(wanted.Name),
    });
    await updateService(swarm, spec);

    const [left] = await runningTasks(swarm, wanted.Name, 1);
    const { Description } = await swarm.docker.getNode(left.NodeID!).inspect();
    expect([Description.Hostname, before.map(({ ID }) => ID)]).toEqual(['i686', expect.arrayContaining([left.ID])]);
  },
);

test('adopting a running service restarts nothing, and makes the unplaced spec the rollback target', async () => {
  const wanted = oneTask('web:1');
  await swarm.docker.createService({}, wanted);
  const [task] = await runningTasks(swarm, wanted.Name, 1);
  const unplaced = await liveSpec(wanted.Name);
  await updateService(swarm, (await placeService(unplaced, { sources, previous: unplaced })).spec);
  expect((await swarm.docker.getService(wanted.Name).inspect()).PreviousSpec).toEqual(unplaced);
  expect(await survivesScaling(wanted.Name, task.ID)).toBe(true);
});

test('the next plain `docker stack deploy` undoes a placement that was made through the API', async () => {
  const input =
    'version: "3.8"\nservices:\n  web:\n    image: web:1\n    networks: [host]\n    deploy: { mode: global }\nnetworks:\n  host: { external: true }\n';
  const deployStack = () =>
    swarm.manager.cli(['stack', 'deploy', '--resolve-image=never', '-c', '-', 'shop'], { input });
  await deployStack();
  await updateService(
    swarm,
    (await placeService(await liveSpec('shop_web'), { sources, pin: false, platforms: ['linux/386'] })).spec,
  );
  expect((await liveSpec('shop_web')).TaskTemplate.Placement?.Constraints).toContain('node.platform.arch==i686');
  await deployStack();
  const { TaskTemplate, Labels } = await liveSpec('shop_web');
  expect([TaskTemplate.Placement?.Constraints, Labels?.['image-placement.record']]).toEqual([undefined, undefined]);
  await until('a task on each node', async () => (await scheduling(swarm, 'shop_web')).admitted.length === 2);
});
