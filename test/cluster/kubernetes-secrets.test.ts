import { audit, placeFile, placeWorkload } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { connect } from '../support/client.js';
import { podSpec } from '../support/kubernetes.js';
import { dump, failure } from '../support/outcomes.js';
import { account, app, LOGIN, NODES, pullingWith, secret, startApiServer, startImages, stored } from './api-server.js';

const asFile = (objects: object[]) => objects.map((object) => JSON.stringify(object)).join('\n---\n');
const asList = (items: object[]) => ({ apiVersion: 'v1', kind: 'List', items });
const outcomeOf = (work: Promise<unknown>) =>
  work.then(
    () => 'placed',
    (error) => error.code,
  );

async function setUp(objectsFor: (host: string) => object[] = () => []) {
  const images = await startImages({ isPrivate: true });
  const api = await startApiServer([...NODES, ...objectsFor(images.host).map((object) => stored(object))]);
  return { ...images, api, cluster: api.cluster };
}

const IN_CLUSTER = (host: string) => [
  secret('login', host),
  secret('elsewhere', 'other.example'),
  { ...secret('opaque', host), type: 'Opaque' },
  secret('shop/theirs', host),
  account('default', 'gone', 'login'),
  account('builder', 'login'),
  account('plain'),
];

test.each<[string, object, string]>([
  ['its own secret', { ...pullingWith('gone', 'login'), serviceAccountName: 'plain' }, 'placed'],
  ["the default account's secret", {}, 'placed'],
  ["its account's secret", { serviceAccountName: 'builder', serviceAccount: 'plain' }, 'placed'],
  ['an account named in the old field', { serviceAccount: 'plain' }, 'DENIED'],
  ['an account that does not exist', { serviceAccountName: 'gone' }, 'DENIED'],
  ["an empty list, which leaves its account's", pullingWith(), 'placed'],
  ["a secret for another registry, which replaces its account's", pullingWith('elsewhere'), 'DENIED'],
  ["an empty name, which replaces its account's too", pullingWith(''), 'DENIED'],
  ['a Secret of another type', pullingWith('opaque'), 'DENIED'],
  ['a Secret of another namespace', pullingWith('theirs'), 'DENIED'],
])('a pod with %s', async (_, fields, expected) => {
  const { x86, cluster } = await setUp(IN_CLUSTER);
  expect(await outcomeOf(placeWorkload(app('web', x86, fields), { cluster }))).toBe(expected);
});

test('the error names a pull secret that does not exist, but none that is there or may not be read', async () => {
  const { x86, cluster, api } = await setUp(IN_CLUSTER);
  api.forbidden = /hidden/;
  const web = app('web', x86, pullingWith('elsewhere', 'gone', 'hidden'));
  for (const place of [() => placeWorkload(web, { cluster }), () => placeFile(asFile([web]), { cluster })])
    expect((await failure(place())).message).toContain('The cluster has no pull secret default/gone.');
});

test("a pod that exists does not gain its account's secrets", async () => {
  const { x86, cluster } = await setUp(IN_CLUSTER);
  const pod = { apiVersion: 'v1', kind: 'Pod', metadata: { name: 'web' }, spec: podSpec(x86) };
  const { items } = await audit([stored(pod)], { cluster });
  expect(items).toMatchObject([{ status: 'unknown' }]);
  expect(await outcomeOf(placeWorkload(pod, { cluster }))).toBe('placed');
});

test("one pod's secret never serves another, in the same call or in a later one", async () => {
  const { x86, cluster, registry } = await setUp(IN_CLUSTER);
  const options = { cluster, sources: [connect(registry).client], fallback: 'unconstrained' } as const;
  const others = [app('b', x86, { serviceAccountName: 'plain' }), app('shop/c', x86, pullingWith('login'))];
  const { images } = await placeWorkload([app('a', x86), ...others], options);
  expect(images.map(({ decidedBy }) => decidedBy)).toEqual(['source', 'unconstrained', 'unconstrained']);
  const { results } = await placeFile(asFile(others), options);
  expect(results.map((result) => result.images[0].decidedBy)).toEqual(['unconstrained', 'unconstrained']);
});

test('an audit does not use the default account for the pods of a workload that has another', async () => {
  const { x86, cluster, api } = await setUp(IN_CLUSTER);
  const fields = { serviceAccountName: 'plain' };
  const web = stored(app('web', x86, fields));
  const metadata = { name: 'web-0', ownerReferences: [{ kind: 'Deployment', ...web.metadata }] };
  const spec = podSpec(x86, { ...fields, nodeName: 'amd64' });
  api.objects.push(web, stored({ apiVersion: 'v1', kind: 'Pod', metadata, spec }));
  expect((await audit(cluster)).items).toMatchObject([{ name: 'web', status: 'unknown' }]);
});

test('Secrets are never listed, and copies of one share a look-up', async () => {
  const names = Array.from({ length: 40 }, (_, at) => `team-${at}`);
  const { x86, cluster, api, registry } = await setUp((host) => names.map((name) => secret(`${name}/login`, host)));
  const done: number[] = [];
  const objects = names.map((name) => app(`${name}/web`, x86, pullingWith('login')));
  await placeWorkload(objects, { cluster, onProgress: ({ total }) => done.push(total) });
  expect(api.paths().filter((path) => path.endsWith('/secrets'))).toEqual([]);
  expect([done, registry.count('blob')]).toEqual([[1], 1]);
});

describe.each<[string, (objects: any[], options: object) => Promise<unknown>]>([
  ['an array', (objects, options) => placeWorkload(objects, options)],
  ['a List', (objects, options) => placeWorkload(asList(objects), options)],
  ['a file', (objects, options) => placeFile(asFile(objects), options)],
  [
    'an audited List',
    async (objects, options) => {
      const { items } = await audit(asList(objects), { nodes: NODES, ...options });
      if (items[0].status !== 'at-risk') throw items[0].images[0].error!;
    },
  ],
])('in %s', (_, place) => {
  test('a Secret serves the pod that names it, itself or by its account, with no cluster', async () => {
    const { x86, host } = await setUp();
    const login = secret('login', host);
    expect(await outcomeOf(place([app('web', x86, pullingWith('login')), login], {}))).toBe('placed');
    expect(await outcomeOf(place([app('web', x86), account('default', 'login'), login], {}))).toBe('placed');
    expect(await outcomeOf(place([app('web', x86), account('other', 'login'), login], {}))).toBe('DENIED');
  });

  test("a Secret and an account win over the cluster's, which are not asked for", async () => {
    const { x86, host, cluster, api } = await setUp((at) => [
      secret('login', at, 'stale'),
      account('default', 'other'),
    ]);
    const objects = [app('web', x86), secret('login', host, 'older'), secret('default/login', host)];
    expect(await outcomeOf(place([...objects, account('default', 'login')], { cluster }))).toBe('placed');
    expect(api.paths().join()).not.toMatch(/secrets|serviceaccounts/);
  });

  test("the cluster's count when the given ones are of another namespace or group, or set no secrets", async () => {
    const { x86, host, cluster } = await setUp((at) => [secret('shop/login', at), account('shop/default', 'login')]);
    const others = [
      secret('login', host, 'stale'),
      { ...secret('shop/login', host, 'stale'), apiVersion: 'vault.example/v1' },
      { ...account('shop/default'), imagePullSecrets: undefined },
    ];
    expect(await outcomeOf(place([app('shop/web', x86), ...others], { cluster }))).toBe('placed');
  });
});

describe('with too little permission', () => {
  test.each([
    [/nodes/, 'list nodes, so'],
    [/runtimeclasses/, 'list runtimeclasses.node.k8s.io, so'],
    [/deployments/, 'get deployments.apps in the namespace default, so'],
    [/serviceaccounts/, 'get serviceaccounts in the namespace default, so'],
    [/secrets/, 'get secrets in the namespace default, so'],
    [/argoproj/, 'get /apis/argoproj.io/v1alpha1, so'],
  ])('for %s, a warning says: %s', async (forbidden, permission) => {
    const { both } = await startImages();
    const api = await startApiServer([...NODES, stored(account('default', 'login'))]);
    api.forbidden = forbidden;
    const web = app('web', both, { runtimeClassName: 'sandbox' });
    const objects = [web, app('api', both), { ...web, apiVersion: 'argoproj.io/v1alpha1', kind: 'Rollout' }];
    const options = { cluster: api.cluster };
    for (const { warnings } of [await placeWorkload(objects, options), await placeFile(asFile(objects), options)])
      expect(warnings.filter(({ code }) => code === 'NOT_PERMITTED')).toEqual([
        { code: 'NOT_PERMITTED', message: expect.stringContaining(`does not let us ${permission}`) },
      ]);
  });

  test('the error for a private image names the permission, once for all namespaces', async () => {
    const { x86, cluster, api } = await setUp();
    api.forbidden = /secrets/;
    const objects = [...'gfedcba'].map((name) => app(`${name}/web`, x86, pullingWith('login')));
    for (const place of [() => placeWorkload(objects, { cluster }), () => placeFile(asFile(objects), { cluster })]) {
      const { code, message } = await failure(place());
      expect([code, message]).toEqual([
        'DENIED',
        expect.stringContaining('secrets in the namespaces a, b, c, d, e and 2 more'),
      ]);
    }
  });

  test('the error in an outage says that the live object could not be read', async () => {
    const { x86, cluster, api, registry } = await setUp();
    api.forbidden = /deployments/;
    await registry.close();
    const sources = [connect(registry, { retries: 0 }).client];
    const { code, message } = await failure(placeWorkload(app('web', x86), { cluster, sources }));
    expect([code, message]).toEqual(['UNREACHABLE', expect.stringContaining('get deployments.apps')]);
  });
});

test.each([
  ['wrong', (host: string) => secret('login', host, `not-the-${LOGIN.password}`)],
  [
    'broken',
    (host: string) => ({ ...secret('login', host), data: { '.dockerconfigjson': btoa(`{${LOGIN.password}`) } }),
  ],
])('a %s Secret fails the call, and stays out of the error and the report', async (_, make) => {
  const { x86, host, cluster } = await setUp((at) => [make(at)]);
  const web = app('web', x86, pullingWith('login'));
  const shown = dump([await failure(placeWorkload(web, { cluster })), await audit([web], { cluster })]);
  expect(shown).not.toContain(LOGIN.password);
  expect(shown).not.toContain(make(host).data['.dockerconfigjson']);
});

test("an audit does not let one workload's secret serve another", async () => {
  const { x86, cluster, api } = await setUp(IN_CLUSTER);
  api.objects.push(stored(app('a', x86)), stored(app('b', x86, { serviceAccountName: 'plain' })));
  expect((await audit(cluster)).items).toMatchObject([
    { name: 'a', status: 'at-risk' },
    { name: 'b', status: 'unknown' },
  ]);
});
