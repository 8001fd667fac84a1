import { selectManifest } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { answer, windows } from '../support/answers.js';
import * as kubernetes from '../support/kubernetes.js';
import * as swarm from '../support/swarm.js';

const IMAGES = [14393, 17763, 20348, 26100];

// Microsoft's "Windows container version compatibility" (September 2025), for images of Server 2016, 2019, 2022 and
// 2025. P: process and Hyper-V isolation. H: Hyper-V only. -: neither, or not listed.
const MATRIX: [string, number, string][] = [
  ['Server 2016', 14393, 'P---'],
  ['Server 2019', 17763, 'HP--'],
  ['Server 2022', 20348, 'HHP-'],
  ['Server 2025', 26100, 'HHPP'],
  ['Windows 10 22H2', 19045, 'HH--'],
  ['Windows 11 22H2', 22621, 'HHP-'],
  ['Windows 11 24H2', 26100, 'HHPP'],
];

describe.each(MATRIX)('a host of %s', (_, host, row) => {
  const version = `10.0.${host}`;
  const swarmNode = swarm.swarmNode('n', 'windows', 'x86_64', { build: version, 'build.known': 'true' });
  const kubeNode = kubernetes.kubeNode('n', 'windows', 'amd64', { [kubernetes.BUILD]: version });
  const cells = IMAGES.flatMap((image, at) => [
    { image, isolation: 'process' as const, runs: row[at] === 'P' },
    { image, isolation: 'hyperv' as const, runs: row[at] !== '-' },
  ]);

  test.each(cells)('and an image of $image in $isolation isolation: $runs', ({ image, isolation, runs }) => {
    const platform = windows(image);
    const service = swarm.place(swarm.service(), platform, { windows: { isolation, buildLabel: 'build' } });
    const workload = kubernetes.place(kubernetes.deployment(), { 'app:1': platform }, { windows: { isolation } });
    expect({
      selected: selectManifest(answer(platform), `windows(${version}.9999)/amd64`, { isolation }) !== undefined,
      swarm: swarm.admitted(service.spec, [swarmNode]).length === 1,
      kubernetes: kubernetes.admitted(workload.spec, [kubeNode]).length === 1,
    }).toEqual({ selected: runs, swarm: runs, kubernetes: runs });
  });
});

test.each([
  ['containerd/containerd#6508: 17763 fits no later host', 17763, ['17763']],
  ['containerd/containerd#6508: 20348 fits every later host', 20348, ['20348', '26100', '27000']],
  ['a build newer than the table works in an image too', 27000, ['27000']],
])('%s', (_, build, nodes) => {
  const options = { windows: { buildLabel: 'windows-build' } };
  expect(swarm.admitted(swarm.place(swarm.service(), windows(build), options).spec)).toEqual(nodes);
  expect(kubernetes.admitted(kubernetes.place(kubernetes.deployment(), { 'app:1': windows(build) }).spec)).toEqual(
    nodes,
  );
});
