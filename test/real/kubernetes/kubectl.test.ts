import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { RegistryClient, saveBundle, windowsRuntimeClass } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { samples } from '../../support/samples.js';
import { fromRoot, run, scratchDirectory, until } from '../support/processes.js';
import { FLEET } from './support/fleet.js';
import { useLab } from './support/lab.js';

// With these controllers the cluster makes the pods itself, from the objects that kubectl stored.
const lab = useLab(FLEET, ['daemonset', 'deployment', 'replicaset', 'job']);

const place = (input: string, ...flags: string[]) =>
  run(process.execPath, [fromRoot('dist/cli/main.js'), 'place', '-', ...flags], {
    input,
    env: { KUBECONFIG: lab.kubeconfig },
  });
const placeAndApply = async (input: string, ...flags: string[]) =>
  lab.kubectl(['apply', '-f', '-'], await place(input, ...flags));

/** The sorted nodes of an app's pods, once `count` of them exist and the scheduler has decided on each. */
async function nodesOfApp(app: string, count: number) {
  return until(`${count} pods of ${app}`, async () => {
    const { items } = await lab.api.get(`/api/v1/pods?labelSelector=app=${app}`);
    const isDecided = ({ status }) => status.conditions?.some(({ type }) => type === 'PodScheduled');
    if (items.length < count || !items.every(isDecided)) return undefined;
    return items.flatMap(({ spec }) => spec.nodeName ?? []).sort();
  });
}

async function nodesOfDaemonSet(namespace: string, name: string, app = name) {
  const { status } = await until(`the controller to see ${name}`, async () => {
    const daemonSet = await lab.api.get(`/apis/apps/v1/namespaces/${namespace}/daemonsets/${name}`);
    return daemonSet.status.observedGeneration === daemonSet.metadata.generation && daemonSet;
  });
  return nodesOfApp(app, status.desiredNumberScheduled);
}

/** One replica for each node, and a host port that keeps them apart, so the bound ones show every admitted node. */
const deployment = (name: string, image: string, hostPort: number, moreLines = '') => `
apiVersion: apps/v1
kind: Deployment
metadata: { name: ${name} }
spec:
  replicas: ${FLEET.length}
  selector:
    matchLabels: { app: ${name} }
  template:
    metadata:
      labels: { app: ${name} }
    spec:
      containers:
        - name: main # A comment.
          image: "${image}"
          ports: [{ containerPort: 80, hostPort: ${hostPort} }]
      ${moreLines}
`;

const daemonSet = (name: string, image: string) => `
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ${name}
spec:
  selector:
    matchLabels: &labels
      app: ${name}
  template:
    metadata:
      labels: *labels
    spec:
      containers:
      - name: main
        image: ${image}
`;

test('a file of several documents is applied and scheduled, and a second apply changes nothing', async () => {
  const file = [
    '# Only a comment.',
    deployment('web', await lab.push(['linux/amd64', 'linux/arm64']), 8001, 'nodeSelector: { zone: b }'),
    // Unquoted, the architecture 386 would reach the API server as a number.
    daemonSet('agent', await lab.push(['linux/386', 'linux/arm/v7', 'windows(10.0.17763.1)/amd64'])),
    'apiVersion: v1\nkind: Service\nmetadata: { name: web }\nspec: { ports: [{ port: 80 }] }\n',
  ].join('\n---\n');

  await placeAndApply(file, '--pin');
  expect(await nodesOfApp('web', FLEET.length)).toEqual(['amd64-b', 'arm64-b']);
  expect(await nodesOfDaemonSet('default', 'agent')).toEqual(['arm', 'i386', 'win-2019']);

  expect((await placeAndApply(file, '--pin')).trim().split('\n')).toEqual([
    'deployment.apps/web unchanged',
    'daemonset.apps/agent unchanged',
    'service/web unchanged',
  ]);
});

test("with --cluster, the cluster's RuntimeClass counts, and a Job in --namespace keeps its placement", async () => {
  await lab.kubectl(['create', 'namespace', 'batch']);
  await lab.api.create(windowsRuntimeClass('ltsc2019', { name: 'installed' }));
  const flags = ['--cluster', 'kubernetes', '--namespace', 'batch'];
  const apply = async (input: string) => lab.kubectl(['apply', '-n', 'batch', '-f', '-'], await place(input, ...flags));
  const windows = deployment(
    'clash',
    await lab.push('windows(10.0.20348.1)/amd64'),
    8003,
    'runtimeClassName: installed',
  );
  await expect(place(windows, ...flags)).rejects.toThrow(/RuntimeClass "?installed/);

  const pod = { restartPolicy: 'Never', containers: [{ name: 'main', image: `${lab.registry.host}/team/job:1` }] };
  const template = { metadata: { labels: { app: 'once' } }, spec: pod };
  const job = JSON.stringify({ apiVersion: 'batch/v1', kind: 'Job', metadata: { name: 'once' }, spec: { template } });
  await lab.registry.push('team/job:1', ['linux/s390x']);
  await apply(job);
  expect(await nodesOfApp('once', 1)).toEqual(['s390x']);
  await lab.registry.push('team/job:1', ['linux/s390x', 'linux/arm64']);
  expect((await apply(job)).trim()).toBe('job.batch/once unchanged');
});

test('a RuntimeClass in the same file sets the isolation of its pods', async () => {
  const runtimeClass = windowsRuntimeClass('ltsc2022', { isolation: 'hyperv', name: 'isolated' });
  const image = await lab.push('windows(10.0.17763.1)/amd64');
  await placeAndApply(
    `${JSON.stringify(runtimeClass)}\n---${deployment('old', image, 8002, 'runtimeClassName: isolated')}`,
  );
  expect(await nodesOfApp('old', FLEET.length)).toEqual(['win-2022']);
});

test.each(['yaml', 'json'])(
  "kubectl's own %s is placed again, and a rollback restores the placement",
  async (format) => {
    const name = `live-${format}`;
    // The controller keeps writing the status, which would make the version that was read conflict.
    const live = async () =>
      (await lab.kubectl(['get', 'daemonset', name, '--output', format])).replace(/^ *"?resourceVersion"?: .*\n/m, '');
    await lab.registry.push(`team/${name}:1`, ['linux/s390x']);
    await placeAndApply(daemonSet(name, `${lab.registry.host}/team/${name}:1`));
    expect(await nodesOfDaemonSet('default', name)).toEqual(['s390x']);

    const first = await live();
    expect(await place(first)).toBe(first);

    await lab.registry.push(`team/${name}:1`, ['linux/s390x', 'linux/arm64']);
    await placeAndApply(first);
    await expect
      .poll(() => nodesOfDaemonSet('default', name), { timeout: 60_000 })
      .toEqual(['arm64-a', 'arm64-b', 's390x']);

    // The record goes back with the template, so the old affinity is still known to be ours and is replaced.
    await lab.kubectl(['rollout', 'undo', `daemonset/${name}`]);
    await lab.registry.push(`team/${name}:1`, ['linux/ppc64le']);
    const { spec } = JSON.parse(await lab.kubectl(['apply', '-o=json', '-f', '-'], await place(await live())));
    expect(await lab.admittedNodes(spec.template.spec)).toEqual(['ppc64le']);
  },
);

describe.skipIf(!samples)('published manifests', () => {
  /** Their images are in public registries, so stand-ins under the same names reach the command in a bundle. */
  async function applySample(file: string, images: Record<string, string | string[]>) {
    for (const [name, platforms] of Object.entries(images)) {
      await lab.registry.push(name.slice(name.indexOf('/') + 1), platforms);
    }
    const mirrored = { mirrors: [lab.registry.url] };
    const registry = new RegistryClient({ hosts: { 'ghcr.io': mirrored, 'mcr.microsoft.com': mirrored } });
    const bundle = join(scratchDirectory('bundle'), 'images.tar');
    await saveBundle(Object.keys(images), bundle, { registry });
    await placeAndApply(await readFile(join(samples, 'k8s', file), 'utf8'), '--offline', '--archive', bundle);
  }

  test('flannel runs where both of its images do', async () => {
    await applySample('kube-flannel.yml', {
      'ghcr.io/flannel-io/flannel:v0.28.9': ['linux/amd64', 'linux/arm/v7', 'linux/riscv64', 'windows/amd64'],
      'ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3': ['linux/amd64', 'linux/arm/v6', 'windows/amd64'],
    });
    expect(await nodesOfDaemonSet('kube-flannel', 'kube-flannel-ds', 'flannel')).toEqual(['amd64-a', 'amd64-b', 'arm']);
  });

  test('windows-exporter, a HostProcess pod, is held to the builds of its indexes', async () => {
    await applySample('windows-exporter-daemonset.yaml', {
      'ghcr.io/prometheus-community/windows-exporter:latest': 'windows/amd64',
      'mcr.microsoft.com/powershell:lts-nanoserver-1809': ['windows(10.0.17763.1)/amd64'],
    });
    expect(await nodesOfDaemonSet('monitoring', 'windows-exporter')).toEqual(['win-2019']);
  });
});
