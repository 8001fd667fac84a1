import { placeWorkload } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { FLEET } from './support/fleet.js';
import { useLab } from './support/lab.js';
import { WORKLOADS, podSpec, templateOf } from './support/workloads.js';

const lab = useLab(FLEET);

const IN_ZONE_A = {
  affinity: {
    nodeAffinity: {
      requiredDuringSchedulingIgnoredDuringExecution: {
        nodeSelectorTerms: [{ matchExpressions: [{ key: 'zone', operator: 'In', values: ['a'] }] }],
      },
    },
  },
};
const IMMUTABLE = ['Pod', 'Job'];
const MUTABLE = Object.keys(WORKLOADS).filter((kind) => !IMMUTABLE.includes(kind));

/** Creates a placed workload for an amd64 image whose tag the test can move. */
async function deploy(kind: string, purpose: string, options = {}) {
  const name = `${kind.toLowerCase()}-${purpose}`;
  const publish = (platforms: string[]) => lab.registry.push(`team/${name}:1`, platforms);
  await publish(['linux/amd64']);
  const written = WORKLOADS[kind](name, { ...podSpec(`${lab.registry.host}/team/${name}:1`), ...IN_ZONE_A });
  const stored = await lab.api.create((await placeWorkload(written, options)).spec);
  return { written, stored, publish };
}

function nodesFor(workload) {
  // A stored Pod may already be bound, and its copies must go through the scheduler again.
  return lab.admittedNodes({ ...templateOf(workload).spec, nodeName: undefined });
}

describe.each(Object.keys(WORKLOADS))('a placed %s', (kind) => {
  test('is accepted, with its record and its placement', async () => {
    const { stored } = await deploy(kind, 'new');
    expect(templateOf(stored).metadata.annotations).toHaveProperty(['image-placement/record']);
    expect(await nodesFor(stored)).toEqual(['amd64-a']);
  });

  test.each([false, true, 'digest-only'])('read back with its defaults places to no change (pin: %s)', async (pin) => {
    const { stored } = await deploy(kind, `pin-${pin}`, { pin });
    const again = await placeWorkload(stored, { pin });
    expect(again.changed).toBe(false);
    expect(JSON.stringify(again.spec)).toBe(JSON.stringify(stored));
  });
});

describe.each(MUTABLE)('updating a %s', (kind) => {
  test('built afresh for an unchanged image leaves the stored template alone', async () => {
    const { written, stored } = await deploy(kind, 'same');
    const updated = await lab.api.replace((await placeWorkload(written, { previous: stored })).spec);
    expect(templateOf(updated)).toEqual(templateOf(stored));
    expect(updated.metadata.generation).toBe(stored.metadata.generation);
  });

  test("follows the image to other platforms and keeps the user's affinity", async () => {
    const { stored, publish } = await deploy(kind, 'moved');
    await publish(['linux/arm64', 'windows(10.0.20348.1)/amd64']);
    const updated = await lab.api.replace((await placeWorkload(stored)).spec);
    expect(await nodesFor(updated)).toEqual(['arm64-a', 'win-2022', 'win-2025']);
  });
});

describe.each(IMMUTABLE)('a %s, whose affinity is immutable,', (kind) => {
  const apply = (object) =>
    lab.kubectl(['apply', '--server-side', '--force-conflicts', '-f', '-'], JSON.stringify(object));

  test('can be applied again after its image gains a platform, given `previous`', async () => {
    const { written, stored, publish } = await deploy(kind, 'fixed');
    await publish(['linux/amd64', 'linux/arm64']);

    await expect(apply((await placeWorkload(written)).spec)).rejects.toThrow(/immutable|may not change fields/);
    await apply((await placeWorkload(written, { previous: stored })).spec);
    expect(await nodesFor(await lab.api.read(stored))).toEqual(['amd64-a']);
  });
});

describe.each([true, 'digest-only'] as const)('pin: %s', (pin) => {
  test.each([
    ['', undefined, 'Always'],
    [':latest', undefined, 'Always'],
    [':1', undefined, 'IfNotPresent'],
    [':latest', 'Never', 'Never'],
    [':1', 'Always', 'Always'],
  ])('leaves the pull policy of "app%s" (written: %s) at %s', async (tag, imagePullPolicy, expected) => {
    const digest = await lab.registry.push(`team/app${tag || ':latest'}`, ['linux/amd64']);
    const container = { image: `${lab.registry.host}/team/app${tag}`, imagePullPolicy };
    const pod = {
      ...WORKLOADS.Pod('', {
        containers: [{ name: 'main', ...container }],
        initContainers: [{ name: 'init', ...container }],
      }),
      metadata: { generateName: 'policy-' },
    };
    const containersOf = ({ spec }) => [...spec.containers, ...spec.initContainers];

    const unpinned = { imagePullPolicy: expected };
    const pinned = { imagePullPolicy: expected, image: expect.stringContaining(`@${digest}`) };
    expect(containersOf(await lab.api.create(pod))).toMatchObject([unpinned, unpinned]);
    expect(containersOf(await lab.api.create((await placeWorkload(pod, { pin })).spec))).toMatchObject([
      pinned,
      pinned,
    ]);
  });
});

test('a placed List is accepted', async () => {
  const items = [
    WORKLOADS.Deployment('listed', podSpec(await lab.push(['linux/riscv64']))),
    WORKLOADS.CronJob('listed', podSpec(await lab.push(['linux/s390x']))),
    { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'listed' }, data: { image: 'not an image' } },
  ];
  const { spec } = await placeWorkload({ apiVersion: 'v1', kind: 'List', items });
  await lab.kubectl(['apply', '-f', '-'], JSON.stringify(spec));

  expect(await nodesFor(await lab.api.read(items[0]))).toEqual(['riscv64']);
  expect(await nodesFor(await lab.api.read(items[1]))).toEqual(['s390x']);
  expect(await lab.api.read(items[2])).toMatchObject(items[2]);
});
