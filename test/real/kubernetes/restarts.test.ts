// What placing does to a live Deployment by default, and whether `restarts` says so.
import { placeWorkload, RegistryClient } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { expect, test } from 'vitest';
import { ARCH, FLEET, OS } from './support/fleet.js';
import { useLab } from './support/lab.js';
import { WORKLOADS } from './support/workloads.js';

const lab = useLab(FLEET);
const AMD = 'linux/amd64';
let count = 0;

/** A Deployment with many of the fields that the API server fills in or respells. */
function deployment(image: string, fields: object = {}) {
  const container = {
    name: 'web',
    image,
    ports: [{ containerPort: 80 }],
    env: [
      { name: 'NODE', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } },
      { name: 'CPU', valueFrom: { resourceFieldRef: { resource: 'limits.cpu' } } },
      { name: 'EMPTY', value: '' },
    ],
    resources: { limits: { cpu: 0.5, memory: '1024Mi' }, requests: { 'ephemeral-storage': '1e9' } },
    readinessProbe: { httpGet: { port: 80 }, initialDelaySeconds: 0 },
    livenessProbe: { grpc: { port: 81 } },
    volumeMounts: [{ name: 'secret', mountPath: '/secret', readOnly: false }],
  };
  const volumes = [
    { name: 'secret', secret: { secretName: 'web' } },
    { name: 'token', projected: { sources: [{ serviceAccountToken: { path: 'token' } }] } },
    { name: 'scratch', emptyDir: { sizeLimit: '0.5Gi' } },
    { name: 'logs', hostPath: { path: '/var/log' } },
  ];
  const pod = { containers: [container], volumes, serviceAccountName: 'web', hostNetwork: false, ...fields };
  return WORKLOADS.Deployment(`web-${++count}`, pod);
}

test('an outage changes no generation of a Deployment that we never placed', async () => {
  const registry = await startTestRegistry();
  const written = deployment(`${registry.host}/sample/web:1`);
  const stored = await lab.api.create(written);
  await registry.close();
  const options = { sources: [new RegistryClient({ retries: 0 })], fallback: { platforms: [AMD] } };
  for (const placed of [
    await placeWorkload(stored, options),
    await placeWorkload(written, { ...options, previous: stored }),
  ]) {
    const { metadata } = await lab.api.replace(placed.spec);
    expect([placed.restarts, metadata.generation]).toEqual([false, stored.metadata.generation]);
  }
});

const EXACT = { nodeSelector: { [OS]: 'linux', [ARCH]: 'amd64' } };

test.each<[string, object, (spec: any) => unknown, boolean]>([
  ['an exact selector', EXACT, () => {}, false],
  ['an exact selector, and more replicas', EXACT, (spec) => (spec.replicas = 3), false],
  ['no rules', {}, () => {}, true],
  ['a new label on its pods', EXACT, ({ template }) => (template.metadata.labels.team = 'a'), true],
  ['more memory', EXACT, ({ template }) => (template.spec.containers[0].resources.limits.memory = '2Gi'), true],
  ['a probe less', EXACT, ({ template }) => delete template.spec.containers[0].livenessProbe, true],
])('`restarts` is right for a Deployment that we never placed, with %s', async (_, fields, change, restarts) => {
  const written = deployment(await lab.push([AMD]), fields);
  const previous = await lab.api.create(written);
  change(written.spec);
  const placed = await placeWorkload(written, { previous });
  const { spec } = await lab.api.replace(placed.spec);
  const rolls = JSON.stringify(spec.template) !== JSON.stringify(previous.spec.template);
  expect([placed.restarts, rolls]).toEqual([restarts, restarts]);
});

test('a tag that gains s390x starts no rollout, and a Job can still be applied', async () => {
  const image = await lab.push([AMD]);
  const objects = [deployment(image), WORKLOADS.Job('once', { containers: [{ name: 'job', image }] })];
  const placed = await Promise.all(objects.map(async (object) => (await placeWorkload(object)).spec));
  const apply = (object: object) => lab.kubectl(['apply', '-f', '-'], JSON.stringify(object));
  for (const object of placed) await apply(object);
  await lab.registry.push(image.slice(image.indexOf('/') + 1), [AMD, 'linux/s390x']);
  for (const object of placed) {
    await apply((await placeWorkload(object)).spec);
    expect((await lab.api.read(object)).metadata.generation).toBe(1);
  }
});
