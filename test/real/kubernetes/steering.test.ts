import { placeWorkload } from 'image-placement';
import { expect, test } from 'vitest';
import { until } from '../support/processes.js';
import { ARCH, BUILD, OS, readyNode } from './support/fleet.js';
import { useLab } from './support/lab.js';
import { podSpec, WORKLOADS } from './support/workloads.js';

function node(name: string, os: string, architecture: string, taint?: [key: string, value: string]) {
  const labels = { [OS]: os, [ARCH]: architecture, 'kubernetes.io/hostname': name };
  const taints = taint && [{ key: taint[0], value: taint[1], effect: 'NoSchedule' }];
  return { ...readyNode(name, os === 'windows' ? { ...labels, [BUILD]: '10.0.20348' } : labels), spec: { taints } };
}

const [AMD64, ARM64, WINDOWS] = [
  ['amd64-a', 'amd64-b'],
  ['arm64-a', 'arm64-b'],
  ['win-docs', 'win-gke', 'win-openshift'],
];
const lab = useLab(
  [
    ...AMD64.map((name) => node(name, 'linux', 'amd64')),
    ...ARM64.map((name) => node(name, 'linux', 'arm64', [ARCH, 'arm64'])),
    node('win-docs', 'windows', 'amd64', ['os', 'windows']),
    node('win-gke', 'windows', 'amd64', ['node.kubernetes.io/os', 'windows']),
    node('win-openshift', 'windows', 'amd64', ['os', 'Windows']),
  ],
  ['deployment', 'replicaset'],
);
const STEERED = { tolerate: true, prefer: ['arm64'] };

test.each([
  [['linux/arm64'], ARM64, ARM64],
  [['linux/amd64'], AMD64, AMD64],
  [['linux/amd64', 'linux/arm64'], AMD64, [...AMD64, ...ARM64]],
  [['windows(ltsc2022)/amd64'], WINDOWS, WINDOWS],
  [['linux/amd64', 'windows(ltsc2022)/amd64'], AMD64, AMD64],
])('%j is bound to %j, and with `tolerate` to %j', async (platforms, plain, steered) => {
  const pod = podSpec(await lab.push(platforms));
  expect(await lab.admittedNodes((await placeWorkload(pod)).spec)).toEqual(plain);
  expect(await lab.admittedNodes((await placeWorkload(pod, STEERED)).spec)).toEqual(steered);
});

test.each([
  ['preferred', STEERED, ARM64],
  ['spread', { tolerate: true }, [...AMD64, ...ARM64]],
])('twelve replicas of a multi-arch image are %s', async (name, options, expected) => {
  const deployment = WORKLOADS.Deployment(name, podSpec(await lab.push(['linux/amd64', 'linux/arm64'])));
  deployment.spec.replicas = 12;
  await lab.api.create((await placeWorkload(deployment, options)).spec);
  const bound = await until('every replica to be bound', async () => {
    const { items } = await lab.api.get(`/api/v1/namespaces/default/pods?labelSelector=app%3D${name}`);
    const nodes = items.flatMap(({ spec }) => spec.nodeName ?? []);
    return nodes.length === 12 && nodes;
  });
  expect([...new Set(bound)].sort()).toEqual(expected);
});
