import { RegistryClient, placeService } from 'image-placement';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { pushImage, skopeoDigest, type PushOptions } from '../support/images.js';
import { startRegistry, type Registry } from '../support/registry.js';
import {
  exactly,
  inspectService,
  modes,
  removeServices,
  runningTasks,
  schedule,
  serviceSpec,
} from '../support/services.js';
import { startSwarm, type Swarm } from '../support/swarm.js';

let registry: Registry;
let swarm: Swarm;

beforeAll(async () => {
  [registry, swarm] = await Promise.all([startRegistry(), startSwarm()]);
});
afterEach(() => removeServices(swarm));
afterAll(() => Promise.all([registry.stop(), swarm.stop()]));

const everyNode = ['x86_64', 'i686', 'aarch64', 'armv7l'];

// The tag, what is pushed, and the nodes that have a native image.
const shapes: [string, string | string[], PushOptions, string[]][] = [
  ['everything', ['linux/amd64', 'linux/386', 'linux/arm64/v8', 'linux/arm/v7'], {}, everyNode],
  ['attested', ['linux/amd64', 'unknown/unknown', 'linux/arm64', 'unknown/unknown'], {}, ['x86_64', 'aarch64']],
  ['amd64-and-armv7', ['linux/amd64', 'linux/arm/v7'], { format: 'docker' }, ['x86_64', 'armv7l']],
  ['armv6', ['linux/arm/v6'], {}, ['armv7l']],
  ['386', ['linux/386'], { format: 'docker' }, ['i686']],
  ['oci-manifest', 'linux/arm64', {}, ['aarch64']],
  ['docker-manifest', 'linux/arm/v7', { format: 'docker' }, ['armv7l']],
  ['bare-entries', ['linux/arm64', 'linux/386'], { bareEntries: true }, ['aarch64', 'i686']],
  ['s390x', ['linux/s390x'], {}, []],
  ['windows', ['windows/amd64:10.0.17763.5329'], { format: 'docker' }, []],
];

describe.each(shapes)('the image %s', (tag, platforms, options, nativeNodes) => {
  let image: string;
  beforeAll(async () => {
    image = (await pushImage(registry, `shapes:${tag}`, platforms, options)).name;
  });

  test.each(modes)('as a %s service goes to the nodes that can run it, pinned as skopeo reads it', async (mode) => {
    const { spec } = await placeService(serviceSpec(image, { mode }));

    expect(await schedule(swarm, spec)).toEqual(exactly(...nativeNodes));
    const stored = (await inspectService(swarm, spec.Name)).Spec;
    expect(stored.TaskTemplate.ContainerSpec?.Image).toBe(`${image}@${await skopeoDigest(`docker://${image}`)}`);
    expect(await placeService(stored)).toMatchObject({ changed: false, spec: stored });
  });

  test.each(['replicated', 'global'] as const)('as a %s service goes to the same nodes with `fleet`', async (mode) => {
    const fleet = ['linux/amd64', 'linux/386', 'linux/arm64', 'linux/arm/v7'];
    const placing = placeService(serviceSpec(image, { mode }), { fleet });
    if (nativeNodes.length === 0) await expect(placing).rejects.toMatchObject({ code: 'NO_COMMON_PLATFORM' });
    else expect(await schedule(swarm, (await placing).spec)).toEqual(exactly(...nativeNodes));
  });
});

test('the lab sees what goes wrong without placement: wrong nodes admitted, and global tasks stuck', async () => {
  const { name } = await pushImage(registry, 'unplaced:1', ['linux/amd64']);
  const placement = { Platforms: [{ OS: 'linux', Architecture: 'amd64' }] };

  expect(await schedule(swarm, serviceSpec(name))).toEqual(exactly(...everyNode));
  expect(await schedule(swarm, serviceSpec(name, { mode: 'global', placement }))).toEqual({
    admitted: ['x86_64'],
    stuck: ['aarch64', 'armv7l', 'i686'],
  });
});

test('an engine pulls the pinned image and runs it', async () => {
  const { name, digest } = await pushImage(registry, 'runs:1', ['linux/amd64', 'unknown/unknown']);
  const { spec } = await placeService(serviceSpec(name, { replicas: 1 }));
  await swarm.docker.createService({}, spec);

  await runningTasks(swarm, spec.Name, 1, `${name}@${digest}`);
  expect(await swarm.manager.cli(['ps', '--no-trunc', '--format', '{{.Image}}'])).toContain(`${name}@${digest}`);
});

describe.each(['replicated', 'global'] as const)('a %s service', (mode) => {
  let image: string;
  beforeAll(async () => {
    image = (await pushImage(registry, 'options:1', ['linux/amd64', 'linux/386', 'linux/arm64', 'linux/arm/v7'])).name;
  });

  test.each([
    ['node.platform.arch==amd64', ['x86_64']],
    ['node.platform.arch == arm64', ['aarch64']],
    ['node.platform.arch!=amd64', ['i686', 'aarch64', 'armv7l']],
    ['node.platform.arch==arm', ['armv7l']],
    ['node.platform.arch==386', ['i686']],
    ['node.platform.arch==x86_64', ['x86_64']],
    ['node.role==worker', ['i686', 'aarch64', 'armv7l']],
  ])('with the constraint %s goes where its author meant', async (constraint, nodes) => {
    const { spec } = await placeService(serviceSpec(image, { mode, placement: { Constraints: [constraint] } }));
    expect(await schedule(swarm, spec)).toEqual(exactly(...nodes));
  });

  test('is narrowed by the platforms option, and by Platforms of its own', async () => {
    const placement = { Platforms: ['amd64', 'arm64'].map((Architecture) => ({ OS: 'linux', Architecture })) };
    const platforms = ['linux/arm64', 'linux/arm'];
    const { spec } = await placeService(serviceSpec(image, { mode, placement }), { platforms });
    expect(await schedule(swarm, spec)).toEqual(exactly('aarch64'));
  });

  test('follows an override rather than the manifest', async () => {
    const { name } = await pushImage(registry, 'mislabelled:1', 'linux/amd64');
    const overrides = { '*/mislabelled:*': ['linux/arm/v7'] };
    const { spec } = await placeService(serviceSpec(name, { mode }), { overrides });
    expect(await schedule(swarm, spec)).toEqual(exactly('armv7l'));
  });

  test('of 32-bit images reaches the 64-bit nodes on request', async () => {
    const { name } = await pushImage(registry, 'narrow:1', ['linux/arm/v7']);
    const { spec } = await placeService(serviceSpec(name, { mode }), { allow32BitOn64Bit: true });
    expect(await schedule(swarm, spec)).toEqual(exactly('armv7l', 'aarch64'));
  });

  test('follows the fallback while the registry is stopped', async () => {
    await swarm.updateNode('armv7l', { Labels: { zone: 'edge' } });
    await swarm.updateNode('aarch64', { Labels: { zone: 'edge' } });
    const fallback = { platforms: ['linux/amd64', 'linux/arm/v7'], constraints: ['node.labels.zone==edge'] };
    const sources = [new RegistryClient({ retries: 0 })];

    await registry.whileStopped(async () => {
      const { spec, images } = await placeService(serviceSpec(image, { mode }), { sources, fallback });
      expect(images).toMatchObject([{ decidedBy: 'fallback', error: { code: 'UNREACHABLE' } }]);
      expect(await schedule(swarm, spec)).toEqual(exactly('armv7l'));
    });
  });
});
