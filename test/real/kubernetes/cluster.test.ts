// The `cluster` option and `audit(cluster)` against an API server that enforces RBAC.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { audit, type Cluster, kubernetesCluster, placeFile, placeWorkload } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import pLimit from 'p-limit';
import { afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { scratchDirectory, until } from '../support/processes.js';
import { apiClient } from './support/api.js';
import { ARCH, BUILD, OS, readyNode } from './support/fleet.js';
import { useLab } from './support/lab.js';
import { podSpec, templateOf, WORKLOADS } from './support/workloads.js';

const [AMD, ARM] = ['linux/amd64', 'linux/arm64'];
const ARM_TAINT = { key: ARCH, value: 'arm64', effect: 'NoSchedule' };
const node = (name: string, os: string, arch: string, taints: object[] = [], labels = {}) => ({
  ...readyNode(name, { [OS]: os, [ARCH]: arch, ...labels }),
  spec: { taints },
});
const NODES = [
  node('amd64', 'linux', 'amd64'),
  node('arm64', 'linux', 'arm64', [ARM_TAINT]),
  node('windows', 'windows', 'amd64', [{ key: 'os', value: 'windows', effect: 'NoSchedule' }], {
    [BUILD]: '10.0.20348',
  }),
];
const lab = useLab(NODES, ['deployment', 'replicaset', 'daemonset', 'statefulset', 'serviceaccount'], {
  'authorization-mode': 'RBAC',
  'disable-admission-plugins': 'TaintNodesByCondition',
});

const allow = (verb: string, group: string, ...resources: string[]) => ({
  verbs: [verb],
  apiGroups: [group],
  resources,
});
const LIST_NODES = allow('list', '', 'nodes');
const LIST_CLASSES = allow('list', 'node.k8s.io', 'runtimeclasses');
const GET_LOGINS = allow('get', '', 'serviceaccounts', 'secrets');
const workloadRules = (verb: string) => [
  allow(verb, 'apps', 'deployments', 'statefulsets', 'daemonsets', 'replicasets'),
  allow(verb, 'batch', 'jobs', 'cronjobs'),
  allow(verb, '', 'pods', 'replicationcontrollers'),
];
const ROLES = {
  placer: [LIST_NODES, LIST_CLASSES, GET_LOGINS, ...workloadRules('get')],
  auditor: [LIST_NODES, LIST_CLASSES, GET_LOGINS, ...workloadRules('list')],
  'no-secrets': [LIST_NODES, allow('get', '', 'serviceaccounts'), ...workloadRules('get')],
  nobody: [],
};
type User = keyof typeof ROLES | 'stranger';
const tokens: Record<string, string> = { stranger: 'a-token-that-nobody-issued' };

const object = (apiVersion: string, kind: string, name: string, fields = {}) => ({
  apiVersion,
  kind,
  metadata: { name },
  ...fields,
});

beforeAll(async () => {
  const rbac = 'rbac.authorization.k8s.io';
  for (const [name, rules] of Object.entries(ROLES)) {
    await lab.api.create(object('v1', 'ServiceAccount', name));
    await lab.api.create(object(`${rbac}/v1`, 'ClusterRole', name, { rules }));
    const subjects = [{ kind: 'ServiceAccount', name, namespace: 'default' }];
    await lab.api.create(
      object(`${rbac}/v1`, 'ClusterRoleBinding', name, {
        subjects,
        roleRef: { apiGroup: rbac, kind: 'ClusterRole', name },
      }),
    );
    tokens[name] = (await lab.kubectl(['create', 'token', name])).trim();
  }
  await until('the default account', () => lab.api.get('/api/v1/namespaces/default/serviceaccounts/default'), 30_000);
});
afterEach(() => vi.unstubAllEnvs());

function throughKubectl(user: User): Cluster {
  const config = JSON.parse(readFileSync(lab.kubeconfig, 'utf8'));
  config.users[0].user.token = tokens[user];
  const file = join(scratchDirectory('user'), 'kubeconfig');
  writeFileSync(file, JSON.stringify(config));
  vi.stubEnv('KUBECONFIG', file);
  return kubernetesCluster();
}

function throughGetter(user: User, paths: string[] = []): Cluster {
  const api = apiClient(`https://127.0.0.1:${lab.port}`, tokens[user], readFileSync(lab.caFile, 'utf8'));
  onTestFinished(api.close);
  return kubernetesCluster({ get: (path) => (paths.push(path), api.get(path)) });
}

const CLIENTS = [
  ['kubectl', throughKubectl],
  ['getter', throughGetter],
] as const;
const permissionsIn = (warnings: { code: string; message: string }[] = []) =>
  warnings.filter(({ code }) => code === 'NOT_PERMITTED').map(({ message }) => /let us (.*), so/.exec(message)?.[1]);

describe.each(CLIENTS)('through %s', (client, as) => {
  test('a private image resolves by the secrets that the API server would give its pod', async () => {
    const login = { username: 'ci', password: 'right-password' };
    const registry = await startTestRegistry({ auth: login, images: { 'app:1': [AMD] } });
    onTestFinished(() => registry.close());
    const name = `private-${client}`;
    const stringData = { '.dockerconfigjson': JSON.stringify({ auths: { [registry.host]: login } }) };
    await lab.api.create(object('v1', 'Secret', name, { type: 'kubernetes.io/dockerconfigjson', stringData }));
    await lab.api.create(object('v1', 'ServiceAccount', name, { imagePullSecrets: [{ name }] }));
    const pod = { ...podSpec(`${registry.host}/app:1`), serviceAccountName: name };

    for (const imagePullSecrets of [
      undefined,
      [],
      [{ name: 'other' }],
      [{ name: '' }],
      [{ name: 'other' }, { name }],
    ]) {
      const wanted = WORKLOADS.Pod(name, { ...pod, imagePullSecrets });
      const { spec } = await lab.api.send('POST', '/api/v1/namespaces/default/pods?dryRun=All', wanted);
      const outcome = await placeWorkload(wanted, { cluster: as('placer') }).then(
        ({ platforms, warnings }) => [platforms, warnings],
        ({ code }) => code,
      );
      const hasLogin = spec.imagePullSecrets.some((secret) => secret.name === name);
      expect(outcome).toEqual(hasLogin ? [[{ os: 'linux', architecture: 'amd64' }], []] : 'DENIED');
    }
    await expect(placeWorkload(WORKLOADS.Deployment(name, pod), { cluster: as('no-secrets') })).rejects.toMatchObject({
      code: 'DENIED',
      message: expect.stringContaining('does not let us get secrets in the namespace default'),
    });
  });

  test('a tainted Windows pool needs no rule, and an arm64-only pod gets onto its tainted pool', async () => {
    const cluster = as('placer');
    const [everywhere, armOnly] = [podSpec(await lab.push([AMD, ARM])), podSpec(await lab.push([ARM]))];
    const { spec, warnings } = await placeWorkload(
      [WORKLOADS.Deployment('a', everywhere), WORKLOADS.Deployment('b', armOnly)],
      { cluster },
    );
    const [first, second] = spec.map((placed) => templateOf(placed).spec);
    expect([warnings, first.affinity, first.nodeSelector]).toEqual([[], undefined, undefined]);
    expect(await lab.admittedNodes(first)).not.toContain('windows');
    expect(await lab.admittedNodes(second)).toEqual(['arm64']);
  });

  test('a Job that exists can be applied again, whether or not we placed it', async () => {
    const cluster = as('placer');
    const image = await lab.push([AMD]);
    const [ours, theirs] = ['ours', 'theirs'].map((name) =>
      JSON.stringify(WORKLOADS.Job(`${name}-${client}`, { ...podSpec(image), tolerations: [ARM_TAINT] })),
    );
    const apply = (text: string) => lab.kubectl(['apply', '-f', '-'], text);
    await apply((await placeFile(ours, { cluster })).text);
    await apply(theirs);
    await lab.registry.push(image.slice(image.indexOf('/') + 1), [AMD, ARM, 'linux/s390x']);
    for (const job of [ours, theirs]) {
      await expect(apply((await placeFile(job)).text)).rejects.toThrow('field is immutable');
      await apply((await placeFile(job, { cluster })).text);
      expect((await lab.api.read(JSON.parse(job))).metadata.generation).toBe(1);
    }
  });

  test('too little permission is a warning for each thing, and a wrong token fails the call', async () => {
    const web = WORKLOADS.Deployment('web', { ...podSpec(await lab.push([AMD])), runtimeClassName: 'sandbox' });
    const { spec, warnings } = await placeWorkload(web, { cluster: as('nobody') });
    expect(templateOf(spec).spec.affinity).toBeDefined();
    expect(permissionsIn(warnings)).toEqual([
      'get deployments.apps in the namespace default',
      'get serviceaccounts in the namespace default',
      'list nodes',
      'list runtimeclasses.node.k8s.io',
    ]);
    await expect(audit(as('nobody'))).rejects.toMatchObject({
      code: 'DENIED',
      message: expect.stringContaining('list nodes'),
    });
    expect(permissionsIn((await audit(as('placer'))).warnings)).toHaveLength(8);
    await expect(placeWorkload(web, { cluster: as('stranger') })).rejects.toMatchObject({
      code: 'DENIED',
      message: expect.stringContaining('refused our login'),
    });
  });

  test('a custom resource is found by discovery, for placing and for an audit', async () => {
    const [group, name] = [`${client}.example`, `things.${client}.example`];
    const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
    const versions = [{ name: 'v1', served: true, storage: true, schema }];
    const definition = { group, scope: 'Namespaced', names: { kind: 'Thing', plural: 'things' }, versions };
    await lab.api.create(object('apiextensions.k8s.io/v1', 'CustomResourceDefinition', name, { spec: definition }));
    const thing = {
      ...WORKLOADS.Deployment('thing', podSpec(await lab.push([AMD]))),
      apiVersion: `${group}/v1`,
      kind: 'Thing',
    };
    await until('the new kind', () => lab.api.create(thing), 30_000);
    const { warnings } = await placeWorkload(thing, { cluster: as('placer') });
    expect(permissionsIn(warnings)).toEqual([`get ${name} in the namespace default`]);
    const customResources = { [`${group}/Thing`]: { templates: ['spec.template'] } };
    expect(permissionsIn((await audit(as('auditor'), { customResources })).warnings)).toEqual([`list ${name}`]);
  });
});

test('adopting running workloads changes exactly those that the audit calls at risk', async () => {
  await lab.api.create(node('arm64-open', 'linux', 'arm64', [], { pool: 'open' }));
  await lab.api.create(
    object('node.k8s.io/v1', 'RuntimeClass', 'x86', {
      handler: 'runc',
      scheduling: { nodeSelector: { [ARCH]: 'amd64' } },
    }),
  );
  const images = {
    x86: await lab.push([AMD]),
    arm: await lab.push([ARM]),
    both: await lab.push([AMD, ARM]),
    many: await lab.push([AMD, ARM, 'linux/s390x']),
  };
  const rules = {
    plain: {},
    linux: { nodeSelector: { [OS]: 'linux' } },
    'on-arm-pool': { tolerations: [ARM_TAINT] },
    anywhere: { tolerations: [{ operator: 'Exists' }] },
    x86: { nodeSelector: { [ARCH]: 'amd64' } },
    class: { runtimeClassName: 'x86' },
    pool: { nodeSelector: { pool: 'open' } },
  };
  const runsNowhere = /arm-(x86|class)$|x86-pool$/;
  const written = (['Deployment', 'DaemonSet', 'StatefulSet', 'CronJob'] as const)
    .flatMap((kind) =>
      Object.entries(images).flatMap(([label, image]) =>
        Object.entries(rules).map(([rule, fields]) =>
          WORKLOADS[kind](`adopt-${kind.toLowerCase()}-${label}-${rule}`, { ...podSpec(image), ...fields }),
        ),
      ),
    )
    .filter(({ metadata }) => !runsNowhere.test(metadata.name));
  const names = written.map(({ metadata }) => metadata.name);
  await pLimit(8).map(written, lab.api.create);
  await until(
    'a bound pod of each workload',
    async () => {
      const bound = (await lab.api.get('/api/v1/pods')).items.filter(({ spec }) => spec.nodeName);
      return names.every(
        (name) => name.includes('cronjob') || bound.some(({ metadata }) => metadata.labels?.app === name),
      );
    },
    60_000,
  );
  // The arm64 nodes are open to any pod, and the Windows node only to one that tolerates everything.
  const expected = names.filter((name) => /-(x86|arm)-(plain|linux|on-arm-pool)$|anywhere$/.test(name)).sort();
  const atRisk = async (cluster: Cluster) => {
    const { items, warnings } = await audit(cluster);
    expect(warnings).toEqual([]);
    return items.flatMap(({ name, status }) => (names.includes(name) && status !== 'ok' ? name : [])).sort();
  };

  let placed: any[] = [];
  for (const [, as] of CLIENTS) {
    expect(await atRisk(as('auditor'))).toEqual(expected);
    placed = (await placeWorkload(written, { cluster: as('placer') })).spec;
    expect(names.filter((_, at) => JSON.stringify(placed[at]) !== JSON.stringify(written[at])).sort()).toEqual(
      expected,
    );
  }
  const rolls = await pLimit(8).map(placed, async (each) => {
    const [before, after] = [await lab.api.read(each), await lab.api.replace(each)].map(templateOf);
    return JSON.stringify(before) !== JSON.stringify(after);
  });
  expect(names.filter((_, at) => rolls[at]).sort()).toEqual(expected);
  const again = await placeWorkload(written, { cluster: throughGetter('placer') });
  expect([again.restarts, again.spec]).toEqual([false, placed]);
});

test('1,200 nodes are read in pages, and the last of them counts', async () => {
  // The controller would make a pod of each DaemonSet for each new node.
  await lab.api.send('DELETE', '/apis/apps/v1/namespaces/default/daemonsets');
  const { items } = await lab.api.get('/api/v1/nodes');
  const more = Array.from({ length: 1199 - items.length }, (_, at) => node(`pool-${at}`, 'linux', 'amd64'));
  await pLimit(16).map([...more, node('zz-last', 'linux', 's390x')], lab.api.create);
  const web = WORKLOADS.Deployment('paged', podSpec(await lab.push([AMD, ARM])));
  const paths: string[] = [];
  for (const cluster of [throughKubectl('placer'), throughGetter('placer', paths)]) {
    expect((await audit([web], { cluster })).items).toMatchObject([{ wrongNodes: ['zz-last'] }]);
    const { spec } = await placeWorkload(web, { cluster });
    expect(await lab.bind({ ...templateOf(spec).spec, nodeSelector: { [ARCH]: 's390x' } })).toBeUndefined();
  }
  expect(await lab.bind({ ...templateOf(web).spec, nodeSelector: { [ARCH]: 's390x' } })).toBe('zz-last');
  expect(paths.filter((path) => path.startsWith('/api/v1/nodes'))).toHaveLength(2 * 3);
});
