import { RegistryClient } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { admissionHandler } from 'image-placement/webhook';

const server = await startTestRegistry();
// A pod may name a loopback registry, such as this one, only if `hosts` lists it.
const registry = new RegistryClient({ allowLocalHosts: false, hosts: { [server.host]: {} } });
const handle = admissionHandler({ registry, fleet: ['linux/amd64', 'linux/arm64'] });

// In a real webhook, this is the body of the API server's POST.
const pod = { apiVersion: 'v1', kind: 'Pod', spec: { containers: [{ image: `${server.host}/sample/tool:1` }] } };
const review = { request: { uid: '1', operation: 'CREATE', namespace: 'shop', object: pod } };

const { response } = await handle(review);
console.log(Buffer.from(response.patch ?? '', 'base64').toString());
await server.close();
