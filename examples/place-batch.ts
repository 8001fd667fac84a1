import { findImages, formatPlatform, placeServiceSync, RegistryClient, resolveImages } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const server = await startTestRegistry();
const specs = ['web', 'tool'].map((name) => ({
  Name: name,
  TaskTemplate: { ContainerSpec: { Image: `${server.host}/sample/${name}:1` } },
}));

// All the I/O happens here, in one batch.
const names = specs.flatMap((spec) => findImages(spec));
const images = await resolveImages(names, { sources: [new RegistryClient({ credentials: [] })] });
await server.close();

for (const spec of specs) {
  const { platforms } = placeServiceSync(spec, { images });
  console.log(`${spec.Name}: ${platforms.map(formatPlatform).join(', ')}`);
}
