import { placeService, RegistryClient } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const server = await startTestRegistry();
const registry = new RegistryClient({ credentials: [] });
const service = { Name: 'web', TaskTemplate: { ContainerSpec: { Image: `${server.host}/sample/web:1` } } };
const options = { sources: [registry], fallback: { platforms: ['linux/amd64'] } };

const placed = await placeService(service, options);
console.log(`Registry up, decided by ${placed.images[0]?.decidedBy}:`);
console.log(JSON.stringify(placed.spec, null, 2));

await server.close();

const offline = await placeService(service, options);
console.log(`\nRegistry stopped, decided by ${offline.images[0]?.decidedBy}:`);
console.log(JSON.stringify(offline.spec.TaskTemplate, null, 2));
for (const { code, message } of offline.warnings) console.log(`${code}: ${message}`);
