import { once } from 'node:events';
import { copyFile, readFile, writeFile } from 'node:fs/promises';
import { createServer as createHttpsServer } from 'node:https';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { placeWorkload } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { createCertificate } from '../support/certificates.js';
import { acceptsConnections } from '../support/network.js';
import { type Daemon, freePort, fromRoot, scratchDirectory, startDaemon, until } from '../support/processes.js';
import { startCluster } from './support/cluster.js';
import { ARCH, OS, readyNode } from './support/fleet.js';
import { podSpec, WORKLOADS } from './support/workloads.js';

const NODES = ['amd64-1', 'amd64-2', 'arm64-1', 'arm64-2'].map((name) =>
  readyNode(name, { [OS]: 'linux', [ARCH]: name.slice(0, 5) }),
);
const IMAGES = { 'x86:1': ['linux/amd64'], 'arm:1': ['linux/arm64'], 'both:1': ['linux/amd64', 'linux/arm64'] };
const LOGIN = { username: 'shop', password: 'opensesame' };
const ADDRESS = '127.0.0.1';

let cluster: Awaited<ReturnType<typeof startCluster>>;
let open: Awaited<ReturnType<typeof startTestRegistry>>;
let closed: typeof open;
let webhook: Daemon;
let hungHost: string;
const cleanUps: (() => unknown)[] = [];

const apply = (namespace: string, ...items: object[]) =>
  cluster.kubectl(['apply', '-n', namespace, '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
const example = (name: string) => fromRoot(`examples/webhook/${name}.yaml`);
const podsOf = async (name: string, namespace = 'shop') => {
  const { items } = await cluster.api.get(`/api/v1/namespaces/${namespace}/pods?labelSelector=app=${name}`);
  return items.filter(({ metadata }) => !metadata.deletionTimestamp);
};

/** Waits until there are `count` pods of this image, none of them Pending, and gives their nodes' architectures. */
function architecturesOf(name: string, count: number, image: string, namespace?: string) {
  return until(`${count} bound pods of ${name}`, async () => {
    const pods = (await podsOf(name, namespace)).filter(({ spec }) => spec.containers[0].image === image);
    const nodes = pods.map(({ spec }) => spec.nodeName?.slice(0, 5));
    if (nodes.length === count && nodes.every(Boolean)) return [...new Set(nodes)].sort();
    throw new Error(JSON.stringify(nodes));
  });
}

function deployment(name: string, image: string, fields: object = {}) {
  // The scheduler picks at random among equal nodes. This makes it use every architecture that the pods may have.
  const spread = {
    maxSkew: 1,
    topologyKey: ARCH,
    whenUnsatisfiable: 'DoNotSchedule',
    labelSelector: { matchLabels: { app: name } },
    matchLabelKeys: ['pod-template-hash'],
  };
  const spec = { ...podSpec(image), terminationGracePeriodSeconds: 0, topologySpreadConstraints: [spread], ...fields };
  const object: any = WORKLOADS.Deployment(name, spec);
  // No kubelet makes a pod ready, so an update must not wait for that.
  return { ...object, spec: { ...object.spec, replicas: 8, strategy: { rollingUpdate: { maxUnavailable: '100%' } } } };
}

/** Stands in for cert-manager's two kinds. It has no schema, so the API server checks none of their fields. */
const certManagerKind = (kind: string) => ({
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: `${kind.toLowerCase()}s.cert-manager.io` },
  spec: {
    group: 'cert-manager.io',
    scope: 'Namespaced',
    names: { kind, plural: `${kind.toLowerCase()}s` },
    versions: [
      {
        name: 'v1',
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
      },
    ],
  },
});

/** A second webhook. Its name sorts after ours, so it is called later, and adds an amd64-only sidecar. */
async function startInjector(tls: { cert: string; key: string }) {
  const server = createHttpsServer(tls, async (request, response) => {
    const review: any = await json(request);
    const patch = [{ op: 'add', path: '/spec/containers/-', value: { name: 'sidecar', image: `${open.host}/x86:1` } }];
    const verdict = {
      uid: review.request.uid,
      allowed: true,
      patchType: 'JSONPatch',
      patch: btoa(JSON.stringify(patch)),
    };
    response
      .setHeader('content-type', 'application/json')
      .end(JSON.stringify({ ...review, request: undefined, response: verdict }));
  });
  const port = await freePort();
  await once(server.listen(port, ADDRESS), 'listening');
  cleanUps.push(() => server.close());
  const hook = {
    name: 'injector.example.com',
    admissionReviewVersions: ['v1'],
    sideEffects: 'None',
    objectSelector: { matchLabels: { app: 'meshed' } },
    clientConfig: { url: `https://${ADDRESS}:${port}`, caBundle: btoa(tls.cert) },
    rules: [{ apiGroups: [''], apiVersions: ['v1'], resources: ['pods'], operations: ['CREATE'] }],
  };
  await apply('default', {
    apiVersion: 'admissionregistration.k8s.io/v1',
    kind: 'MutatingWebhookConfiguration',
    metadata: { name: 'z-injector' },
    webhooks: [hook],
  });
}

beforeAll(async () => {
  const directory = scratchDirectory('webhook');
  const file = (name: string, content: object) =>
    writeFile(join(directory, name), JSON.stringify(content)).then(() => join(directory, name));
  const [tls, clientCa] = [
    await createCertificate('webhook', { address: ADDRESS }),
    await createCertificate('client CA'),
  ];
  const identity = await createCertificate('kube-apiserver', { issuer: clientCa });
  const user = { 'client-certificate': identity.certFile, 'client-key': identity.keyFile };
  const kubeConfigFile = await file('client.json', { apiVersion: 'v1', kind: 'Config', users: [{ name: '*', user }] });
  const configuration = {
    apiVersion: 'apiserver.config.k8s.io/v1',
    kind: 'WebhookAdmissionConfiguration',
    kubeConfigFile,
  };
  cluster = await startCluster(NODES, ['deployment', 'replicaset', 'daemonset', 'job'], {
    'authorization-mode': 'RBAC',
    'admission-control-config-file': await file('admission.json', {
      apiVersion: 'apiserver.config.k8s.io/v1',
      kind: 'AdmissionConfiguration',
      plugins: [{ name: 'MutatingAdmissionWebhook', configuration }],
    }),
  });
  [open, closed] = await Promise.all([
    startTestRegistry({ images: IMAGES }),
    startTestRegistry({ images: IMAGES, auth: LOGIN }),
  ]);
  const [hungPort, port] = [await freePort(), await freePort()];
  const hung = createServer((socket) => cleanUps.push(() => socket.on('error', () => {}).destroy())).listen(
    hungPort,
    ADDRESS,
  );
  hungHost = `${ADDRESS}:${hungPort}`;
  cleanUps.push(() => Promise.all([cluster.stop(), open.close(), closed.close(), hung.close()]));

  await apply('default', certManagerKind('Issuer'), certManagerKind('Certificate'));
  await cluster.kubectl(['wait', '--for=condition=Established', 'crd', '--all']);
  await cluster.kubectl([
    'apply',
    '--validate=strict',
    '--warnings-as-errors',
    '-f',
    example('webhook'),
    '-f',
    example('namespace'),
  ]);

  // The command runs with the example's own arguments and service account. Only the addresses and files differ.
  const objects = parseAllDocuments(await readFile(example('webhook'), 'utf8')).map((document) => document.toJS());
  const { args } = objects.find(({ kind }) => kind === 'Deployment').spec.template.spec.containers[0];
  await writeFile(
    join(directory, 'token'),
    await cluster.kubectl(['create', 'token', 'webhook', '-n', 'image-placement']),
  );
  await copyFile(cluster.caFile, join(directory, 'ca.crt'));
  const command = [
    ...[`KUBERNETES_SERVICE_HOST=${ADDRESS}`, `KUBERNETES_SERVICE_PORT=${cluster.port}`],
    ...[process.execPath, fromRoot('dist/cli/main.js'), 'webhook', ...args, `--listen=${ADDRESS}:${port}`],
    ...[`--tls-cert=${tls.certFile}`, `--tls-key=${tls.keyFile}`, `--client-ca=${clientCa.certFile}`],
    ...[`--service-account-dir=${directory}`, `--allow-host=${[open.host, closed.host, hungHost].join()}`],
  ];
  webhook = await startDaemon('env', command, () => acceptsConnections(ADDRESS, port));
  cleanUps.push(() => webhook.stop());
  const hooks = objects.find(({ kind }) => kind === 'MutatingWebhookConfiguration');
  hooks.webhooks[0].clientConfig = { url: `https://${ADDRESS}:${port}/mutate`, caBundle: btoa(tls.cert) };
  await startInjector(tls);
  await cluster.kubectl(['replace', '-f', '-'], JSON.stringify(hooks));
  await until('both webhooks to be called', async () => {
    const probe = {
      ...WORKLOADS.Pod('probe', podSpec(`${open.host}/both:1`)),
      metadata: { name: 'probe', labels: { app: 'meshed' } },
    };
    return (await cluster.api.send('POST', '/api/v1/namespaces/shop/pods?dryRun=All', probe)).spec.affinity;
  });
});
afterAll(async () => {
  for (const cleanUp of cleanUps.toReversed()) await cleanUp();
});

test('without the label on its namespace, an amd64-only Deployment lands on both architectures', async () => {
  await apply('default', deployment('control', `${open.host}/x86:1`));
  expect(await architecturesOf('control', 8, `${open.host}/x86:1`, 'default')).toEqual(['amd64', 'arm64']);
});

test('the pods of a Deployment bind only to fit nodes, also after `kubectl set image`', async () => {
  const [arm, x86, both] = ['arm', 'x86', 'both'].map((name) => `${open.host}/${name}:1`);
  await apply('shop', deployment('web', arm));
  expect(await architecturesOf('web', 8, arm)).toEqual(['arm64']);
  for (const [image, expected] of [
    [x86, ['amd64']],
    [both, ['amd64', 'arm64']],
  ] as const) {
    await cluster.kubectl(['set', 'image', '-n', 'shop', 'deployment/web', `c0=${image}`]);
    await until('the old pods to go', async () =>
      (await podsOf('web')).every(({ spec }) => spec.containers[0].image === image),
    );
    expect(await architecturesOf('web', 8, image)).toEqual(expected);
  }
});

test('`kubectl set image` on a Deployment that was placed at deploy time takes that placement back', async () => {
  await apply('shop', (await placeWorkload(deployment('placed', `${open.host}/arm:1`))).spec);
  await cluster.kubectl(['set', 'image', '-n', 'shop', 'deployment/placed', `c0=${open.host}/x86:1`]);
  expect(await architecturesOf('placed', 8, `${open.host}/x86:1`)).toEqual(['amd64']);
});

test('so do the pods of a Job', async () => {
  const job: any = WORKLOADS.Job('once', podSpec(`${open.host}/arm:1`));
  await apply('shop', { ...job, spec: { ...job.spec, parallelism: 6, completions: 6 } });
  expect(await architecturesOf('once', 6, `${open.host}/arm:1`)).toEqual(['arm64']);
});

test('a DaemonSet gets no pod for an unfit node, follows a new image, and does not roll for a label', async () => {
  const [arm, x86] = ['arm', 'x86'].map((name) => `${open.host}/${name}:1`);
  await apply('shop', WORKLOADS.DaemonSet('agent', { ...podSpec(arm), terminationGracePeriodSeconds: 0 }));
  expect(await architecturesOf('agent', 2, arm)).toEqual(['arm64']);
  await cluster.kubectl(['set', 'image', '-n', 'shop', 'daemonset/agent', `c0=${x86}`]);
  expect(await architecturesOf('agent', 2, x86)).toEqual(['amd64']);
  await until('the old pods to go', async () => (await podsOf('agent')).length === 2);
  await cluster.kubectl(['label', '-n', 'shop', 'daemonset/agent', 'team=a']);
  const { metadata, status } = await cluster.api.get('/apis/apps/v1/namespaces/shop/daemonsets/agent');
  expect([metadata.generation, status.desiredNumberScheduled]).toEqual([2, 2]);
});

test('a sidecar that a later webhook adds narrows the pods', async () => {
  await apply('shop', deployment('meshed', `${open.host}/both:1`));
  expect(await architecturesOf('meshed', 8, `${open.host}/both:1`)).toEqual(['amd64']);
});

test('a private image is placed with its pull secret, and a namespace without that learns nothing', async () => {
  const image = `${closed.host}/arm:1`;
  const secret = { imagePullSecrets: [{ name: 'pull' }] };
  const login = [
    `--docker-server=${closed.host}`,
    `--docker-username=${LOGIN.username}`,
    `--docker-password=${LOGIN.password}`,
  ];
  await cluster.kubectl(['create', 'secret', 'docker-registry', 'pull', '-n', 'shop', ...login]);
  await apply('shop', deployment('private', image, secret));
  expect(await architecturesOf('private', 8, image)).toEqual(['arm64']);

  // `rival` has the RoleBinding and no secret. `unbound` has the secret and no RoleBinding.
  const namespace = await readFile(example('namespace'), 'utf8');
  await cluster.kubectl(['apply', '-f', '-'], namespace.replaceAll('shop', 'rival'));
  await cluster.kubectl(['apply', '-f', '-'], namespace.replaceAll('shop', 'unbound').split('---')[0]);
  await cluster.kubectl(['create', 'secret', 'docker-registry', 'pull', '-n', 'unbound', ...login]);
  for (const name of ['rival', 'unbound']) {
    const created = await cluster.api.send(
      'POST',
      `/api/v1/namespaces/${name}/pods`,
      WORKLOADS.Pod('spy', { ...podSpec(image), ...secret }),
    );
    expect([created.spec.affinity, created.metadata.annotations]).toEqual([undefined, undefined]);
    await until('its line in the log', () =>
      new RegExp(`"namespace":"${name}".*UNCONSTRAINED: DENIED`).test(webhook.output()),
    );
  }
  expect(webhook.output()).toContain('"secret":"unbound/secrets/pull","error":"HTTP 403"');
  expect(webhook.output()).not.toContain(LOGIN.password);
});

test('`kubectl label` works on an old pod, also if the webhook is called for updates', async () => {
  await apply('default', WORKLOADS.Pod('old', podSpec(`${open.host}/arm:1`)));
  await cluster.kubectl(['label', 'namespace', 'default', 'image-placement=enabled']);
  const patch = [{ op: 'add', path: '/webhooks/0/rules/0/operations/-', value: 'UPDATE' }];
  await cluster.kubectl([
    'patch',
    'mutatingwebhookconfiguration',
    'image-placement',
    '--type=json',
    '-p',
    JSON.stringify(patch),
  ]);
  let round = 0;
  await until('the webhook to see an update', async () => {
    await cluster.kubectl(['label', '--overwrite', 'pod', 'old', `round=${++round}`]);
    return webhook.output().includes('"name":"old","result":"left"');
  });
  const { metadata, spec } = await cluster.api.get('/api/v1/namespaces/default/pods/old');
  expect([metadata.labels.round, spec.affinity]).toEqual([String(round), undefined]);
});

test('with the registry hung, three pods wait for the deadline, and later ones do not wait', async () => {
  for (let at = 0; at < 6; at++) {
    await cluster.api.send(
      'POST',
      '/api/v1/namespaces/shop/pods',
      WORKLOADS.Pod(`hung-${at}`, podSpec(`${hungHost}/app:${at}`)),
    );
  }
  const lines = await until('six lines in the log', () => {
    const found = webhook
      .output()
      .split('\n')
      .filter((line) => line.includes('"operation":"CREATE"') && line.includes('"name":"hung-'));
    return found.length === 6 && found.map((line) => JSON.parse(line));
  });
  // The API server gives up after five seconds. A look-up would take fifteen.
  const waited = lines.map(({ durationMs }) => (durationMs >= 5000 ? 'too long' : durationMs > 2500));
  expect(waited).toEqual([true, true, true, false, false, false]);
});
