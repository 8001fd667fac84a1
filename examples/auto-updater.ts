import { findTag, PlacementError, placeService, RegistryClient } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

// A real updater passes `cluster: swarmCluster(docker)` in place of the fleet, and calls `deployService`.
const fleet = ['linux/amd64', 'linux/arm64'];
const server = await startTestRegistry({ images: { 'web:1.9': fleet } });
const options = { sources: [new RegistryClient()], fleet };
const serviceOf = (Image: string) => ({ Name: 'web', TaskTemplate: { ContainerSpec: { Image } } });
let { spec: live } = await placeService(serviceOf(`${server.host}/web:1.9`), options);

async function poll(): Promise<string> {
  const { image, digest, passedOver, warnings = [] } = await findTag(live.TaskTemplate.ContainerSpec.Image, options);
  for (const { tag, reason } of passedOver) console.log(`Not ${tag}. ${reason}`);
  if (!image || warnings.some(({ code }) => code === 'OLDER_TAG')) return 'Hold back';

  const { spec, restarts } = await placeService(serviceOf(`${image}@${digest}`), { ...options, previous: live });
  live = spec;
  return `${restarts ? 'Update to' : 'Stay on'} ${image}`;
}

function afterFailure(error: unknown): string {
  if (!(error instanceof PlacementError)) throw error;
  return `Try again later: ${error.code}`;
}

server.push('web:1.10', ['linux/amd64']);
console.log(await poll().catch(afterFailure));
server.push('web:1.10', fleet);
console.log(await poll().catch(afterFailure));
await server.close();
console.log(await poll().catch(afterFailure));
