import { join } from 'node:path';
import { archiveSource, placeService, saveBundle } from 'image-placement';
import { expect, test } from 'vitest';
import { startRegistry } from '../support/registry.js';
import { blob, json, platforms, scratch, twoPlatforms, writeTar } from './archives.js';

const service = (Image: string) => ({ Name: 'app', TaskTemplate: { ContainerSpec: { Image } } });

test('moby/moby#43570: an answer from an archive is not pinned, since a loaded image has no digest', async () => {
  const placed = await placeService(service('app:1'), { sources: [archiveSource(writeTar(twoPlatforms().files))] });
  expect(placed.spec.TaskTemplate.ContainerSpec.Image).toBe('app:1');
  expect(platforms(placed)).toEqual(['linux/amd64', 'linux/arm64']);
});

test('a classic docker save is not pinned even on request', async () => {
  const { files, amd64 } = twoPlatforms();
  files.set('manifest.json', json([{ Config: blob(amd64.id), RepoTags: ['app:1'] }])).set('repositories', json({}));
  const placed = await placeService(service('app:1'), { sources: [archiveSource(writeTar(files))], pin: true });
  expect(placed.spec.TaskTemplate.ContainerSpec.Image).toBe('app:1');
});

test('with pin, a bundle is a lock file: a moved tag changes nothing, and other images go to the next source', async () => {
  const registry = await startRegistry();
  const [image, path] = [`${registry.host}/app:1`, join(scratch(), 'images.lock.tar')];
  const digest = registry.push('app:1', ['linux/amd64']);
  await saveBundle([image], path);
  registry.push('app:1', ['linux/arm64']);

  const options = { sources: [archiveSource(path), archiveSource(writeTar(twoPlatforms().files))], pin: true };
  const placed = await placeService(service(image), options);
  expect([placed.spec.TaskTemplate.ContainerSpec.Image, platforms(placed)]).toEqual([
    `${image}@${digest}`,
    ['linux/amd64'],
  ]);
  expect((await placeService(service('app:1'), options)).images[0]?.source).toBe(options.sources[1]?.name);
});
