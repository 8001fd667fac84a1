// Every call here has the default options. With a cluster, call `deployService` or pass `cluster` instead.
import { PlacementError, placeService, placeWorkload } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const registry = await startTestRegistry({ images: { 'web:1': ['linux/amd64', 'linux/arm/v7'] } });
const image = `${registry.host}/web:1`;
const serviceOf = (Image: string) => ({ Name: 'web', TaskTemplate: { ContainerSpec: { Image } } });

console.log('A Swarm service is pinned, and gets the platforms as its nodes spell them:');
const { spec: service } = await placeService(serviceOf(image));
console.dir(service.TaskTemplate, { depth: null });

console.log('\nA Kubernetes pod gets a node affinity:');
const pod = { apiVersion: 'v1', kind: 'Pod', spec: { containers: [{ name: 'web', image }] } };
console.dir((await placeWorkload(pod)).spec.spec, { depth: null, compact: 4 });

console.log('\nA typing error is not deployed:');
await placeService(serviceOf(`${registry.host}/web:lastest`)).catch((error: unknown) => {
  if (!(error instanceof PlacementError)) throw error;
  console.log(`${error.code}: ${error.message}`);
});

console.log('\nWhile the registry is down, what runs stays as it is:');
await registry.close();
const { restarts, warnings } = await placeService(service);
console.log({ restarts, warnings: warnings.map(({ code }) => code) });
