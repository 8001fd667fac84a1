import { audit } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

const server = await startTestRegistry();
const service = (Name: string, image: string, Placement: object = {}): object => ({
  Name,
  TaskTemplate: { ContainerSpec: { Image: `${server.host}/sample/${image}` }, Placement },
});

// Docker's client wrote this list when the image had only amd64. No person would list the attestation's `unknown`.
const Platforms = [
  { OS: 'linux', Architecture: 'amd64' },
  { OS: 'unknown', Architecture: 'unknown' },
];

// A real tool calls `audit(swarmCluster(docker))`, which asks the swarm for its services and nodes.
const services = [
  service('web', 'web:1'),
  service('report', 'tool:1'),
  service('shop', 'web:1', { Constraints: ['node.platform.arch==x86_64'] }),
  service('cache', 'web:1', { Platforms }),
];
const { items, summary } = await audit(services, {
  fleet: ['linux/amd64', 'linux/arm64'],
  target: 'linux/arm64',
});
await server.close();

for (const { name, status, blockers } of items) {
  console.log(`${name}: ${status}${blockers.map(({ cause }) => `, kept off arm64 by its ${cause}`).join('')}`);
}
console.log(summary);
