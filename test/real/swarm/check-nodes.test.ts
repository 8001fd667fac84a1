import fc from 'fast-check';
import { PlacementError, RegistryClient, checkSwarmNodes, placeServiceSync, resolveImages } from 'image-placement';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { pushImage } from '../support/images.js';
import { startRegistry } from '../support/registry.js';
import { removeServices, schedule, serviceSpec, type ContainerService } from '../support/services.js';
import { enrol } from '../support/stand-in-node.js';
import { nodeName, startSwarm, type Swarm, type SwarmNode } from '../support/swarm.js';

const specsOfEachKind = 150;
const batchSize = 15;

const standIn = (name: string, os: string, architecture: string) => ({ name, os, architecture });
const standIns = [
  standIn('Win-2019', 'windows', 'x86_64'),
  standIn('win-2022', 'windows', 'x86_64'),
  standIn('win-unlabelled', 'windows', 'x86_64'),
  standIn('win-arm', 'windows', 'arm64'),
  standIn('pi-zero', 'linux', 'armv6l'),
  standIn('mainframe', 'linux', 's390x'),
  standIn('drained', 'linux', 'x86_64'),
  standIn('paused', 'linux', 'aarch64'),
];
const changes = {
  x86_64: { Labels: { zone: 'core', disk: 'SSD' } },
  aarch64: { Labels: { zone: 'edge', Zone: 'core' } },
  armv7l: { Labels: { zone: 'Edge', disk: '' } },
  'pi-zero': { Labels: { zone: 'edge 2', 'rack.row': 'a*' } },
  'Win-2019': { Labels: { 'windows-build': '10.0.17763', 'windows-build.known': 'true', zone: 'core' } },
  'win-2022': { Labels: { 'windows-build': '10.0.20348', 'windows-build.known': 'true' } },
  drained: { Availability: 'drain' },
  paused: { Availability: 'pause' },
};
const imagePlatforms = [
  ['linux/amd64'],
  ['linux/amd64', 'linux/arm64', 'linux/arm/v7', 'linux/386', 'linux/s390x'],
  ['linux/arm/v6', 'linux/arm64'],
  ['linux/arm/v7', 'linux/386'],
  ['linux/amd64', 'linux/arm64', 'windows/amd64:10.0.17763.5329'],
  ['linux/arm64', 'windows/amd64:10.0.20348.2227'],
  ['windows/amd64:10.0.17763.5329', 'windows/amd64:10.0.20348.2227', 'windows/arm64:10.0.26100.1742'],
];

let swarm: Swarm;
let nodes: SwarmNode[];
let images: Awaited<ReturnType<typeof resolveImages>>;

beforeAll(async () => {
  swarm = await startSwarm({ standIns, lost: [standIn('lost', 'linux', 'x86_64')] });
  await enrol(swarm.access);
  for (const [name, change] of Object.entries(changes)) await swarm.updateNode(name, change);
  nodes = await swarm.nodes();

  // With the registry gone before any service is created, every pull fails at once and no container starts.
  const registry = await startRegistry();
  const names = [];
  for (const [index, platforms] of imagePlatforms.entries()) {
    names.push((await pushImage(registry, `random:${String(index)}`, platforms)).name);
  }
  images = await resolveImages(names, { sources: [new RegistryClient()] });
  await registry.stop();
});
afterAll(() => swarm.stop());

function constraint() {
  const valuesByKey = {
    'node.id': nodes
      .toSorted((a, b) => (a.Description?.Hostname ?? '').localeCompare(b.Description?.Hostname ?? ''))
      .map(({ ID }) => ID),
    'node.hostname': ['x86_64', 'ARMV7L', 'win-2019', 'win-*', 'drained', 'nobody'],
    'node.role': ['manager', 'worker', 'Worker', 'leader'],
    'node.ip': ['127.0.0.1', '127.0.0.0/8', '127.0.0.2', '192.0.2.0/24', '::ffff:127.0.0.1', '::/0', 'nonsense'],
    'node.platform.os': ['linux', 'windows', 'Linux', 'darwin'],
    'node.platform.arch': ['x86_64', 'X86_64', 'amd64', 'aarch64', 'arm64', 'armv7l', 'arm', 'i686', '386'],
    'Node.Platform.OS': ['linux', 'WINDOWS'],
    'node.labels.zone': ['core', 'edge', 'EDGE', 'edge 2', 'core|edge'],
    'node.labels.Zone': ['core'],
    'NODE.LABELS.disk': ['ssd', 'hdd'],
    'node.labels.rack.row': ['a*', 'a1'],
    'node.labels.constructor': ['x'],
    'node.labels.windows-build': ['10.0.17763', '10.0.20348'],
    'engine.labels.machine': ['x86_64', 'I686', 'armv7l'],
    'node.platform.os_version': ['10.0.17763'],
    'node.unheard-of': ['x'],
  };
  const pairs = Object.entries(valuesByKey).map(([key, values]) =>
    fc.tuple(fc.constant(key), fc.constantFrom(...values)),
  );
  return fc
    .tuple(fc.oneof(...pairs), fc.constantFrom('==', '!=', '!=', ' == ', ' != ', '!= '))
    .map(([[key, value], operator]) => `${key}${operator}${value}`);
}

const platform = fc.record({
  OS: fc.constantFrom('linux', 'linux', 'linux', 'windows', '', 'Linux', 'unknown'),
  Architecture: fc.constantFrom(...'amd64 x86_64 AMD64 arm64 aarch64 arm armv7l 386 i686 s390x'.split(' '), '', ''),
});

const service = (platforms: fc.Arbitrary<{ OS: string; Architecture: string }[]>) =>
  fc
    .tuple(
      fc.constantFrom(...images.keys()),
      fc.constantFrom('replicated' as const, 'global' as const),
      fc.record({ Constraints: fc.array(constraint(), { maxLength: 3 }), Platforms: platforms }),
    )
    .map(([image, mode, placement]) => serviceSpec(image, { mode, placement, replicas: nodes.length }));

async function expectSameVerdicts(cases: { spec: ContainerService }[]) {
  expect(cases).toHaveLength(specsOfEachKind);
  const outcomes = new Set<string>();
  for (let start = 0; start < cases.length; start += batchSize) {
    const batch = cases.slice(start, start + batchSize);
    const results = await Promise.all(batch.map(({ spec }) => schedule(swarm, spec)));
    await removeServices(swarm);

    for (const [index, placed] of batch.entries()) {
      const { eligible, rejected } = checkSwarmNodes(placed, nodes);
      // Swarm knows nothing of the image, so it cannot give this reason.
      const imageOnly = rejected.filter(({ reasons }) => reasons.every(({ code }) => code === 'IMAGE_INCOMPATIBLE'));
      const passed = new Set([...eligible, ...imageOnly].map(({ id }) => id));
      const ours = nodes.filter(({ ID }) => passed.has(ID)).map(nodeName);

      const { Mode, TaskTemplate } = placed.spec;
      expect.soft(ours.sort(), JSON.stringify([Mode, TaskTemplate.Placement])).toEqual(results[index].admitted);
      expect(eligible.length + rejected.length).toBe(nodes.length);
      outcomes.add(results[index].admitted.join());
    }
  }
  // Agreement would mean little if nearly every spec fitted all nodes, or none.
  expect(outcomes.size).toBeGreaterThan(20);
}

test('agrees with the real scheduler on every node, for random specs as people write them', async () => {
  const specs = fc.sample(service(fc.array(platform, { maxLength: 4 })), { seed: 2294, numRuns: specsOfEachKind });
  await expectSameVerdicts(specs.map((spec) => ({ spec })));
}, 600_000);

test('agrees with the real scheduler on every node, for random specs after placement', async () => {
  const options = fc.record({
    allow32BitOn64Bit: fc.boolean(),
    windows: fc.constantFrom({}, { buildLabel: 'windows-build' }),
  });
  const inputs = fc.sample(fc.tuple(service(fc.constant([])), options), { seed: 53012, numRuns: 2 * specsOfEachKind });
  const placed = inputs.flatMap(([spec, chosen]) => {
    try {
      return [placeServiceSync(spec, { images, ...chosen })];
    } catch (error) {
      if (error instanceof PlacementError && error.code === 'NO_COMMON_PLATFORM') return [];
      if (String(error).includes('has a key that Swarm does not know')) return [];
      throw error;
    }
  });
  await expectSameVerdicts(placed.slice(0, specsOfEachKind));
}, 600_000);
