import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { archiveSource, formatPlatform, placeService, saveBundle } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const folder = await mkdtemp(join(tmpdir(), 'air-gap-'));
const bundle = join(folder, 'bundle.tar');

// Where the registry can be reached: save the metadata, a few kilobytes an image.
const registry = await startTestRegistry();
const image = `${registry.host}/sample/web:1`;
await saveBundle([image, `${registry.host}/sample/windows:1`], bundle);
await registry.close();

// Across the gap: place from the bundle alone.
const service = { Name: 'web', TaskTemplate: { ContainerSpec: { Image: image } } };
const sources = [archiveSource(bundle)];
const placed = await placeService(service, { sources });
console.log('Runs on:', placed.platforms.map(formatPlatform).join(', '));
console.log('For nodes that ran docker load:', placed.spec.TaskTemplate.ContainerSpec.Image);

// For nodes that can pull, the bundle is a lock file.
const locked = await placeService(service, { sources, pin: true });
console.log('For nodes that pull:', locked.spec.TaskTemplate.ContainerSpec.Image);

await rm(folder, { recursive: true });
