// What placing does to running tasks by default, and whether `restarts` says so.
import { placeService, RegistryClient } from 'image-placement';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { pushImage } from '../support/images.js';
import { until } from '../support/processes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import {
  type ContainerService,
  inspectService,
  listTasks,
  removeServices,
  runningTasks,
  serviceSpec,
  updateService,
  waitForOrchestrator,
} from '../support/services.js';
import { startSwarm, type Swarm } from '../support/swarm.js';

let registry: Registry;
let swarm: Swarm;
let image: string;

beforeAll(async () => {
  [registry, swarm] = await Promise.all([startRegistry(), startSwarm({ workers: ['i686'] })]);
  image = (await pushImage(registry, 'web:1', ['linux/amd64', 'linux/386'])).name;
});
afterEach(() => removeServices(swarm));
afterAll(() => Promise.all([registry.stop(), swarm.stop()]));

const inspect = (spec: ContainerService) => inspectService(swarm, spec.Name);
const edited = (spec: ContainerService, change: (spec: any) => unknown) => {
  const copy = structuredClone(spec);
  change(copy);
  return copy;
};

/** Creates a service as it is, with a task on each of the two nodes. */
async function run(spec: ContainerService) {
  await swarm.docker.createService({}, spec);
  return (await runningTasks(swarm, spec.Name, 2)).map(({ ID }) => ID);
}

/** Submits an update, and says whether Swarm replaces or stops one of these tasks. */
async function replaces(spec: ContainerService, ids: string[]) {
  await updateService(swarm, spec);
  await waitForOrchestrator(swarm, spec.Mode?.Global ? 'global' : 'replicated');
  const isReplaced = async () =>
    (await listTasks(swarm, spec.Name)).some(({ ID, DesiredState }) => ids.includes(ID) && DesiredState !== 'running');
  // An update whose new task finds no node never ends.
  await until('the update', async () => (await inspect(spec)).UpdateStatus?.State !== 'updating' || isReplaced());
  return isReplaced();
}

test.each(['replicated', 'global'] as const)(
  'an outage changes no task of a %s service that we never placed',
  async (mode) => {
    const wanted = serviceSpec(image, { mode, replicas: 2 });
    const ids = await run(wanted);
    const previous = await inspect(wanted);
    const placed = await registry.whileStopped(() =>
      placeService(wanted, {
        previous,
        sources: [new RegistryClient({ retries: 0 })],
        fallback: { platforms: ['linux/amd64'] },
      }),
    );
    expect([placed.changed, placed.restarts, await replaces(placed.spec, ids)]).toEqual([false, false, false]);
    expect((await inspect(wanted)).Spec).toEqual(previous.Spec);
  },
);

test.each<[string, (spec: any) => unknown, boolean, object?]>([
  ['nothing', () => {}, false],
  ['more replicas', (spec) => (spec.Mode.Replicated.Replicas = 3), false],
  ['a label', (spec) => (spec.Labels = { team: 'a' }), false],
  ['another way to update', (spec) => (spec.UpdateConfig.Parallelism = 2), false],
  ['a variable', (spec) => spec.TaskTemplate.ContainerSpec.Env.push('B=2'), true],
  ['no variables', (spec) => delete spec.TaskTemplate.ContainerSpec.Env, true],
  ['a forced update', (spec) => (spec.TaskTemplate.ForceUpdate = 1), true],
  ['a constraint', (spec) => (spec.TaskTemplate.Placement.Constraints = ['node.role==manager']), true],
  ['a pin on request', () => {}, true, { pin: true }],
  ['fewer platforms', () => {}, true, { platforms: ['linux/386'] }],
])('an unpinned service that gets %s', async (_, change, restarts, options = {}) => {
  const container = { Env: ['A=1'], Mounts: [{ Type: 'tmpfs' as const, Source: '', Target: '/tmp' }] };
  const wanted = serviceSpec(image, { replicas: 2, container });
  const ids = await run(wanted);
  const placed = await placeService(edited(wanted, change), { previous: await inspect(wanted), ...options });
  expect([placed.restarts, await replaces(placed.spec, ids)]).toEqual([restarts, restarts]);
});

test('a finished job is left as it is, since Swarm runs it again at any update, even one that changes nothing', async () => {
  const job = serviceSpec(image, { mode: 'replicated job', replicas: 1, container: { Command: ['/busybox', 'true'] } });
  const completed = (runs: number) =>
    until('the job', async () => {
      const tasks = await listTasks(swarm, job.Name);
      return tasks.filter(({ Status }) => Status.State === 'complete').length === runs;
    });
  await swarm.docker.createService({}, job);
  await completed(1);
  const previous = await inspect(job);
  expect(await placeService(job, { previous })).toMatchObject({ changed: false, restarts: false });

  await updateService(swarm, previous.Spec);
  await completed(2);
  const labelled = await placeService({ ...job, Labels: { team: 'a' } }, { previous: await inspect(job) });
  await updateService(swarm, labelled.spec);
  expect([labelled.restarts, await completed(3)]).toEqual([true, true]);
});
