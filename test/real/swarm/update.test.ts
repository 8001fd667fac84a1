import { RegistryClient, placeService } from 'image-placement';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { pushImage, skopeoDigest } from '../support/images.js';
import { until } from '../support/processes.js';
import { startRegistry, type Registry } from '../support/registry.js';
import {
  exactly,
  inspectService,
  listTasks,
  removeServices,
  runningTasks,
  schedule,
  scheduling,
  serviceSpec,
  updateService,
  type ContainerService,
} from '../support/services.js';
import { startSwarm, type Swarm } from '../support/swarm.js';

let registry: Registry;
let swarm: Swarm;

beforeAll(async () => {
  [registry, swarm] = await Promise.all([startRegistry(), startSwarm()]);
});
afterEach(() => removeServices(swarm));
afterAll(() => Promise.all([registry.stop(), swarm.stop()]));

const liveSpec = async (name: string) => (await inspectService(swarm, name)).Spec;
const imageOf = (spec: ContainerService) => spec.TaskTemplate.ContainerSpec?.Image;
const pinned = async (name: string) => `${name}@${await skopeoDigest(`docker://${name}`)}`;

function withImage(spec: ContainerService, Image: string): ContainerService {
  return {
    ...spec,
    TaskTemplate: { ...spec.TaskTemplate, ContainerSpec: { ...spec.TaskTemplate.ContainerSpec, Image } },
  };
}

/** Swarm replaces tasks some time after it accepts an update, so this waits for the nodes, and then checks them. */
async function expectTasksOn(name: string, image: string, nodes: string[]) {
  const result = await until(`tasks of ${image} on ${nodes.join(', ')}`, async () => {
    const now = await scheduling(swarm, name, image);
    return nodes.every((node) => now.admitted.includes(node)) && now;
  });
  expect(result).toEqual(exactly(...nodes));
}

// Each gives the spec to send, from what the tool first wrote, what the swarm has now, and an edit.
type Edit = (spec: ContainerService) => ContainerService;
const waysToUpdate = {
  'editing the live spec': (_original: ContainerService, live: ContainerService, edit: Edit, options = {}) =>
    placeService(edit(live), options),
  'building the spec afresh': (original: ContainerService, live: ContainerService, edit: Edit, options = {}) =>
    placeService(edit(original), { ...options, previous: live }),
};

describe.each(Object.entries(waysToUpdate))('updating by %s', (way, place) => {
  const repository = way.replaceAll(' ', '-');

  test.each(['replicated', 'global'] as const)('moves a %s service with its image, and back again', async (mode) => {
    const first = await pushImage(registry, `${repository}:${mode}-1`, ['linux/amd64', 'linux/arm/v7', 'linux/386']);
    const second = await pushImage(registry, `${repository}:${mode}-2`, ['linux/arm64', 'linux/arm/v7', 'linux/386']);
    const placement = { Constraints: ['node.hostname!=armv7l'] };
    const original = serviceSpec(first.name, { mode, placement, replicas: 2 });
    const { Name } = original;
    expect(await schedule(swarm, (await placeService(original)).spec)).toEqual(exactly('x86_64', 'i686'));
    await runningTasks(swarm, Name, 2);

    const { spec } = await place(original, await liveSpec(Name), (old) => withImage(old, second.name));
    await updateService(swarm, spec);
    await expectTasksOn(Name, await pinned(second.name), ['aarch64', 'i686']);

    await updateService(swarm, spec, { rollback: 'previous' });
    await runningTasks(swarm, Name, 2, await pinned(first.name));
    const rolledBack = await liveSpec(Name);
    expect(await placeService(rolledBack)).toMatchObject({ changed: false, spec: rolledBack });
  });

  test('restarts no task during a registry outage', async () => {
    const { name } = await pushImage(registry, `${repository}:outage`, ['linux/amd64', 'linux/386']);
    const original = serviceSpec(name, { replicas: 1, placement: { MaxReplicas: 0 } });
    const { Name } = original;
    await swarm.docker.createService({}, (await placeService(original)).spec);
    const [task] = await runningTasks(swarm, Name, 1);
    const before = await liveSpec(Name);
    const scaleUp: Edit = (spec) => ({ ...spec, Mode: { Replicated: { Replicas: 2 } } });

    await registry.whileStopped(async () => {
      const options = { sources: [new RegistryClient({ retries: 0 })], fallback: { platforms: ['linux/arm64'] } };
      const { spec, images } = await place(original, before, scaleUp, options);
      expect(images).toMatchObject([{ decidedBy: 'previous', error: { code: 'UNREACHABLE' } }]);
      await updateService(swarm, spec);

      // The new replica shows that the swarm has acted on the update.
      expect((await scheduling(swarm, Name)).admitted).toEqual(['i686', 'x86_64']);
    });

    const after = await inspectService(swarm, Name);
    expect(after.Spec.TaskTemplate).toEqual(before.TaskTemplate);
    expect(after.UpdateStatus).toBeUndefined();
    expect(await listTasks(swarm, Name)).toContainEqual(
      expect.objectContaining({ ID: task.ID, DesiredState: 'running', Status: task.Status }),
    );
  });
});

test('a moved tag changes nothing until repin, which brings the nodes that the image gained', async () => {
  const { name, digest } = await pushImage(registry, 'moving:latest', ['linux/amd64']);
  const sources = [new RegistryClient()];
  const { spec } = await placeService(serviceSpec(name, { mode: 'global' }), { sources });
  expect(await schedule(swarm, spec)).toEqual(exactly('x86_64'));
  await pushImage(registry, 'moving:latest', ['linux/amd64', 'linux/arm64']);

  const kept = await placeService(await liveSpec(spec.Name), { sources });
  expect([kept.changed, imageOf(kept.spec)]).toEqual([false, `${name}@${digest}`]);

  await updateService(swarm, (await placeService(kept.spec, { sources, repin: true })).spec);
  await expectTasksOn(spec.Name, await pinned(name), ['x86_64', 'aarch64']);
});

test('a constraint that the Docker CLI adds survives the next placement', async () => {
  const first = await pushImage(registry, 'edited:1', ['linux/amd64']);
  const second = await pushImage(registry, 'edited:2', ['linux/amd64', 'linux/arm64', 'linux/arm/v7']);
  const { spec } = await placeService(serviceSpec(first.name, { mode: 'global' }));
  await schedule(swarm, spec);
  await swarm.manager.cli(['service', 'update', '--detach', '--constraint-add', 'node.hostname!=armv7l', spec.Name]);

  await updateService(swarm, (await placeService(withImage(await liveSpec(spec.Name), second.name))).spec);
  await expectTasksOn(spec.Name, await pinned(second.name), ['x86_64', 'aarch64']);
});

describe('a service that the Docker CLI created', () => {
  async function createWithCli(name: string, image: string) {
    const flags = ['--detach', '--replicas=0', '--replicas-max-per-node=1', '--restart-condition=none'];
    await swarm.manager.cli(['service', 'create', ...flags, '--name', name, image]);
    return { ...(await liveSpec(name)), Mode: { Replicated: { Replicas: 4 } } };
  }

  test('loses the wildcard that the CLI writes for 32-bit ARM', async () => {
    const { name } = await pushImage(registry, 'cli:arm', ['linux/amd64', 'linux/arm/v7'], { format: 'docker' });
    const live = await createWithCli('cli-arm', name);
    expect(live.TaskTemplate.Placement?.Platforms).toContainEqual({ OS: 'linux' });

    const { spec } = await placeService(live);
    expect(imageOf(spec)).toBe(imageOf(live));
    await updateService(swarm, spec);
    expect(await scheduling(swarm, 'cli-arm')).toEqual(exactly('x86_64', 'armv7l'));
  });

  test("keeps plain Platforms with a warning, until existingPlatforms is 'replace'", async () => {
    const first = await pushImage(registry, 'cli:1', ['linux/amd64'], { format: 'docker' });
    const second = await pushImage(registry, 'cli:2', ['linux/amd64', 'linux/arm64'], { format: 'docker' });
    const edited = withImage(await createWithCli('cli-plain', first.name), second.name);

    const narrowed = await placeService(edited);
    expect(narrowed.warnings.map(({ message }) => message).join()).toContain('existingPlatforms');
    expect(await schedule(swarm, { ...narrowed.spec, Name: 'cli-narrowed' })).toEqual(exactly('x86_64'));

    await updateService(swarm, (await placeService(edited, { existingPlatforms: 'replace' })).spec);
    expect(await scheduling(swarm, 'cli-plain')).toEqual(exactly('x86_64', 'aarch64'));
  });
});
