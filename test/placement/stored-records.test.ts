import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { always, AMD, answer, ARM64, ARM7, codes, digestOf, failed, windows } from '../support/answers.js';
import * as kubernetes from '../support/kubernetes.js';
import * as swarm from '../support/swarm.js';

// Release 1.0 wrote the files in v1, and 1.1 those in v2. Never write them again: such records live on in people's clusters.
const stored = (name: string, format = 'v1') =>
  JSON.parse(readFileSync(new URL(`../fixtures/${format}/${name}.json`, import.meta.url), 'utf8'));

const DOWN = failed('UNREACHABLE');
const digest = digestOf('moved');
const options = { windows: { buildLabel: 'windows-build' } };

test.each(['service', 'service-fallback'])('%s of format 1 keeps its task template in an outage', (name) => {
  const placed = swarm.place(stored(name), DOWN, options);
  expect([placed.spec.TaskTemplate, codes(placed)]).toEqual([stored(name).TaskTemplate, ['USED_PREVIOUS']]);
});

test("a service of format 1 gives back its tag, and the user's constraints and Platforms", () => {
  const images = new Map([['registry.example/app:1', answer([ARM64, ARM7, 'linux/386'], { digest })]]);
  const { spec } = swarm.place(stored('service'), DOWN, { ...options, repin: true, images });
  expect([swarm.imageOf(spec), swarm.admitted(spec)]).toEqual([`registry.example/app@${digest}`, ['aarch64']]);
  expect(swarm.constraintsOf(spec)).toContain('node.labels.zone!=lab');
});

test('a service of format 1 gives up its fallback, and keeps its os_version constraint', () => {
  const { spec } = swarm.place(stored('service-fallback'), [AMD, windows(16299), windows(20348)]);
  expect(swarm.admitted(spec)).toEqual(['20348', '26100', '27000']);
  expect(swarm.constraintsOf(spec)).not.toContain('node.labels.zone!=lab');
});

test('a Deployment of format 1 starts no rollout in an outage', () => {
  const { spec } = kubernetes.place(stored('deployment'), {}, { images: always(DOWN) });
  expect(spec.spec).toEqual(stored('deployment').spec);
});

test("a Deployment of format 1 gives back its tag and the user's terms, and gives up its fallback", () => {
  const images = {
    'registry.example/app:latest': answer([ARM64, ARM7], { digest }),
    'registry.example/side:1': [AMD, ARM64, ARM7],
  };
  const { spec } = kubernetes.place(stored('deployment'), images, { repin: true });
  expect([kubernetes.imagesOf(spec)[0], kubernetes.admitted(spec)]).toEqual([
    `registry.example/app@${digest}`,
    ['arm64'],
  ]);
  expect(spec.metadata).toEqual({ name: 'app' });
});

test('a service of format 2 stays off the nodes that would pull its unusable entry, also in an outage', () => {
  const placed = swarm.place(stored('service-unusable', 'v2'), DOWN);
  expect([placed.spec, codes(placed)]).toEqual([stored('service-unusable', 'v2'), ['USED_PREVIOUS']]);
  expect(swarm.admitted(placed.spec)).toEqual(['x86_64', 'armv6l']);
});

test('a service of format 2 keeps the constraints that moved its tasks, until its image changes', () => {
  const live = stored('service-evicts', 'v2');
  expect(swarm.place(live, DOWN, { platforms: [ARM64] }).spec).toEqual(live);
  const updated = swarm.edit(live, ({ ContainerSpec }) => (ContainerSpec.Image = 'registry.example/app:2'));
  expect(swarm.constraintsOf(swarm.place(updated, [AMD]).spec)).toEqual(['node.labels.zone!=lab']);
});

test('a Deployment of format 2 starts no rollout in an outage', () => {
  const live = stored('deployment', 'v2');
  expect(kubernetes.place(live, {}, { images: always(DOWN), tolerate: true, prefer: ['arm64'] }).spec).toEqual(live);
});

test("a Deployment of format 2 gives up its toleration and preference, and keeps the user's toleration", () => {
  const { spec } = kubernetes.place(stored('deployment', 'v2'), {}, { images: always([AMD, ARM64]) });
  const { tolerations, affinity } = kubernetes.podOf(spec);
  expect(tolerations).toEqual([{ key: 'team', operator: 'Exists' }]);
  expect(Object.keys(affinity.nodeAffinity)).toEqual(['requiredDuringSchedulingIgnoredDuringExecution']);
});
