import { join } from 'node:path';
import { RegistryClient, archiveSource, engineSource, formatPlatform, placeService, saveBundle } from 'image-placement';
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from 'vitest';
import { managerSource } from '../../../examples/manager-source.js';
import { pushImage, skopeoDigest } from '../support/images.js';
import { fromRoot, run, scratchDirectory } from '../support/processes.js';
import { startRegistry, type Registry } from '../support/registry.js';
import { exactly, runningTasks, schedule, serviceSpec } from '../support/services.js';
import { startSwarm, type Swarm } from '../support/swarm.js';

let registry: Registry;
let swarm: Swarm;
const directory = scratchDirectory('air-gap');

beforeAll(async () => {
  [registry, swarm] = await Promise.all([startRegistry(), startSwarm({ workers: ['i686', 'aarch64'] })]);
});
afterEach(() => vi.unstubAllEnvs());
afterAll(() => Promise.all([registry.stop(), swarm.stop()]));

const docker = (...args: string[]) => swarm.manager.cli(args);

test('a bundle places an image that arrived by docker load, and its task runs with no registry', async () => {
  const { name } = await pushImage(registry, 'carried:1', ['linux/amd64', 'linux/arm64']);
  const [bundle, saved] = [join(directory, 'bundle.tar'), join(directory, 'carried.tar')];
  await saveBundle([name], bundle);
  await docker('pull', name);
  await docker('save', '-o', saved, name);
  await docker('rmi', name);

  await registry.whileStopped(async () => {
    await docker('load', '-i', saved);
    const sources = [new RegistryClient({ retries: 0 }), archiveSource(bundle)];
    const { spec } = await placeService(serviceSpec(name, { mode: 'global' }), { sources });

    expect(await schedule(swarm, spec)).toEqual(exactly('x86_64', 'aarch64'));
    // Unpinned, since docker load restores tags and no digests.
    await runningTasks(swarm, spec.Name, 1, name);
  });
});

test('a bundle from the command line is a lock file: the swarm runs its digest after the tag has moved', async () => {
  const { name } = await pushImage(registry, 'locked:1', ['linux/amd64']);
  const digest = await skopeoDigest(`docker://${name}`);
  const bundle = join(directory, 'lock.tar');
  await run(process.execPath, [fromRoot('dist/cli/main.js'), 'save', '-o', bundle, name]);
  await pushImage(registry, 'locked:1', ['linux/arm64']);

  const { spec } = await placeService(serviceSpec(name), { sources: [archiveSource(bundle)], pin: true });
  expect(await schedule(swarm, spec)).toEqual(exactly('x86_64'));
  await runningTasks(swarm, spec.Name, 1, `${name}@${digest}`);
});

test('what docker save writes is read by name and by image id, with no digest', async () => {
  const arm = await pushImage(registry, 'saved:arm', ['linux/amd64', 'linux/arm/v7']);
  const intel = await pushImage(registry, 'saved:intel', 'linux/amd64', { format: 'docker' });
  await docker('pull', '--platform=linux/arm/v7', arm.name);
  await docker('pull', intel.name);
  await docker('tag', intel.name, 'short');
  const saved = join(directory, 'saved.tar');
  await docker('save', '-o', saved, arm.name, intel.name, 'short');
  await run('gzip', ['--keep', saved]);

  for (const source of [archiveSource(saved), archiveSource(`${saved}.gz`)]) {
    for (const [image, platform] of [
      [arm.name, 'linux/arm/v7'],
      [arm.children[1].configDigest, 'linux/arm/v7'],
      [intel.name, 'linux/amd64'],
      ['docker.io/library/short:latest', 'linux/amd64'],
    ]) {
      const resolved = await source.resolve(image);
      expect([resolved.platforms.map(formatPlatform), resolved.digest], image).toEqual([[platform], undefined]);
    }
    await expect(source.resolve('absent')).rejects.toMatchObject({ code: 'NOT_FOUND' });
  }
});

describe('engineSource', () => {
  test('sees the one platform that the engine pulled, and warns of that', async () => {
    const { name, digest } = await pushImage(registry, 'pulled:1', ['linux/amd64', 'linux/arm/v7']);
    await docker('pull', '--platform=linux/arm/v7', name);
    vi.stubEnv('DOCKER_HOST', swarm.manager.host);

    const resolved = await engineSource().resolve(name);
    expect(resolved.platforms.map(formatPlatform)).toEqual(['linux/arm/v7']);
    expect(resolved).toMatchObject({ freshness: 'recorded', warnings: [{}] });
    await expect(engineSource().resolve(`${name}-absent`)).rejects.toMatchObject({ code: 'NOT_FOUND' });

    const throughClient = engineSource({ client: swarm.docker });
    expect(await throughClient.resolve(name)).toMatchObject({
      digest,
      platforms: [{ architecture: 'arm', variant: 'v7' }],
    });
    await expect(throughClient.resolve(`${name}-absent`)).rejects.toMatchObject({ code: 'NOT_FOUND' });
  });

  test('places an image that no registry has, by name and by id, and its task runs', async () => {
    const files = join(directory, 'files.tar');
    await run('tar', ['-C', '/bin', '-cf', files, 'busybox']);
    const name = `${registry.host}/never-pushed:dev`;
    const id = (await docker('import', '--change', 'CMD ["/busybox", "sleep", "3600"]', files, name)).trim();
    vi.stubEnv('DOCKER_HOST', swarm.manager.host);

    for (const image of [name, id]) {
      const { spec } = await placeService(serviceSpec(image), { sources: [new RegistryClient(), engineSource()] });
      expect(await schedule(swarm, spec)).toEqual(exactly('x86_64'));
      await runningTasks(swarm, spec.Name, 1, image);
    }
  });
});

test('the example that asks a manager places and pins an image, and tells a missing one from an outage', async () => {
  const { name, digest } = await pushImage(registry, 'remote:1', ['linux/amd64', 'linux/arm64/v8', 'unknown/unknown']);
  const source = managerSource(swarm.docker);
  const { spec } = await placeService(serviceSpec(name, { mode: 'global' }), { sources: [source] });
  expect(await schedule(swarm, spec)).toEqual(exactly('x86_64', 'aarch64'));
  await runningTasks(swarm, spec.Name, 1, `${name}@${digest}`);

  const single = await pushImage(registry, 'remote:single', 'linux/arm64');
  await expect(source.resolve(single.name)).rejects.toMatchObject({ code: 'INVALID_MANIFEST' });
  await expect(source.resolve(`${name}-absent`)).rejects.toMatchObject({ code: 'NOT_FOUND' });
  await registry.whileStopped(() => expect(source.resolve(name)).rejects.toMatchObject({ code: 'UNREACHABLE' }));
});
