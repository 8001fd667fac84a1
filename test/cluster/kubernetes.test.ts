import { audit, kubernetesCluster, placeFile, placeService, placeWorkload, placeWorkloadSync } from 'image-placement';
import { describe, expect, test, vi } from 'vitest';
import { connect } from '../support/client.js';
import { admitted, podOf, podSpec } from '../support/kubernetes.js';
import { failure } from '../support/outcomes.js';
import { app, node, NODES, pullingWith, startApiServer, startImages, status, stored } from './api-server.js';

const asFile = (...objects: object[]) => objects.map((object) => JSON.stringify(object)).join('\n---\n');
const times = <T>(count: number, make: (at: number) => T) => Array.from({ length: count }, (_, at) => make(at));
const ON_AMD64 = { nodeSelector: { 'kubernetes.io/arch': 'amd64' } };
const CLASS = {
  apiVersion: 'node.k8s.io/v1',
  kind: 'RuntimeClass',
  metadata: { name: 'sandbox' },
  handler: 'runsc',
  scheduling: { nodeSelector: { 'kubernetes.io/arch': 'arm64' } },
};
const custom = (apiVersion: string, kind: string, object: object) => ({ ...object, apiVersion, kind });

describe('what is asked', () => {
  test.each(['object', 'file'])('for an %s: only reads, and each thing once', async (form) => {
    const { x86, both } = await startImages();
    const api = await startApiServer([...NODES, CLASS]);
    const sandboxed = { runtimeClassName: 'sandbox', ...pullingWith('login') };
    const objects = [app('a', x86), app('a', x86), app('b', both, sandboxed), app('c', both, sandboxed)];
    const options = { cluster: api.cluster };
    const { warnings } = await (form === 'file'
      ? placeFile(asFile(...objects), options)
      : placeWorkload(objects, options));
    expect(warnings).toEqual([]);
    expect(new Set(api.requests.map(({ method }) => method))).toEqual(new Set(['GET']));
    expect(api.paths()).toEqual([
      '/api/v1/namespaces/default/secrets/login',
      '/api/v1/namespaces/default/serviceaccounts/default',
      '/api/v1/nodes',
      ...['a', 'b', 'c'].map((name) => `/apis/apps/v1/namespaces/default/deployments/${name}`),
      '/apis/node.k8s.io/v1/runtimeclasses',
    ]);
  });

  test('nothing that the caller passed, and nothing for an object with no image', async () => {
    const { both } = await startImages();
    const { cluster, paths } = await startApiServer();
    const web = app('web', both, { runtimeClassName: 'sandbox' });
    const options = { cluster, nodes: NODES, previous: stored(web), runtimeClasses: [CLASS] };
    const service = { apiVersion: 'v1', kind: 'Service', metadata: { name: 'web' } };
    await placeWorkload(service, { cluster });
    await placeFile(asFile(service), { cluster });
    expect(paths()).toEqual([]);
    await placeWorkload(web, options);
    await placeFile(asFile(web), options);
    expect(paths()).toEqual(times(2, () => '/api/v1/namespaces/default/serviceaccounts/default'));
  });

  test("the cluster's RuntimeClass restricts a pod, unless the same list has its own", async () => {
    const { x86 } = await startImages();
    const { cluster } = await startApiServer([...NODES, CLASS]);
    const web = app('web', x86, { runtimeClassName: 'sandbox' });
    expect((await failure(placeWorkload(web, { cluster }))).code).toBe('NO_COMMON_PLATFORM');
    const { spec } = await placeWorkload([web, { ...CLASS, scheduling: {} }], { cluster });
    expect(admitted(spec[0], NODES)).toEqual(['amd64']);
  });

  test.each([
    ['one namespace', () => 'shop', '/namespaces/shop'],
    ['a namespace each', (at: number) => `team-${at}`, ''],
  ])('1,000 objects in %s cost a few lists', async (_, namespaceOf, where) => {
    const { x86 } = await startImages();
    const objects = times(1000, (at) =>
      app(`${namespaceOf(at)}/web-${at}`, x86, { ...ON_AMD64, serviceAccountName: `web-${at}` }),
    );
    const { cluster, paths } = await startApiServer([...NODES, ...objects.map((object) => stored(object))]);
    expect(await placeWorkload(objects, { cluster })).toMatchObject({ changed: false, restarts: false });
    expect(paths()).toEqual(
      [
        '/api/v1/nodes',
        `/api/v1${where}/serviceaccounts`,
        ...times(2, () => `/apis/apps/v1${where}/deployments`),
      ].sort(),
    );
  });

  test('a role with `get` and no `list` is enough for many objects', async () => {
    const { x86 } = await startImages();
    const objects = times(50, (at) => app(`team-${at < 10 ? 0 : at}/web-${at}`, x86, ON_AMD64));
    const api = await startApiServer([...NODES, ...objects.map((object) => stored(object))]);
    api.forbidden = /(deployments|serviceaccounts)$/;
    expect(await placeWorkload(objects, { cluster: api.cluster })).toMatchObject({ restarts: false, warnings: [] });
  });

  test.each(['../../secrets/login', 'web?watch=1', 'web#', '..', 'a%2Fb', '--help', 'a b'])(
    'the name %s stays out of every path',
    async (name) => {
      const { x86 } = await startImages();
      const { cluster, paths } = await startApiServer();
      const objects = [
        { ...app('web', x86, { serviceAccountName: name }), metadata: { name } },
        { ...app('web', x86, pullingWith(name)), metadata: { name } },
        ...times(9, (at) => ({ ...app('web', x86), metadata: { name: `web-${at}`, namespace: name } })),
        custom(`${name}/v1`, 'Thing', app('web', x86, pullingWith(name))),
      ];
      await placeWorkload(objects, { cluster });
      expect(paths()).toEqual(['/api/v1/nodes']);
    },
  );
});

describe('the live object', () => {
  test.each([
    ['its own namespace', 'shop/web', 'context', 'option', 'shop'],
    ['the option', 'web', 'context', 'option', 'option'],
    ["the context's namespace", 'web', 'context', undefined, 'context'],
    ['default', 'web', undefined, undefined, 'default'],
  ])('is looked for in %s', async (_, name, ofContext, namespace, expected) => {
    const { x86 } = await startImages();
    const web = app(name, x86, ON_AMD64);
    const api = await startApiServer([...NODES, stored(web, expected)]);
    const placed = await placeWorkload(web, { cluster: kubernetesCluster(api.kubeConfig(ofContext), { namespace }) });
    expect(placed).toMatchObject({ restarts: false, changed: false });
    expect(api.paths()).toContain(`/api/v1/namespaces/${expected}/serviceaccounts/default`);
  });

  test('keeps its placement in an outage, unless it is being deleted', async () => {
    const { x86, registry } = await startImages();
    const api = await startApiServer();
    const { cluster } = api;
    const { spec: first } = await placeWorkload(app('web', x86), { cluster });
    const live = stored(first);
    api.objects.push(live);
    registry.inject(() => status(429));
    const sources = [connect(registry, { retries: 0 }).client];
    expect((await placeWorkload(app('web', x86), { cluster, sources })).spec.spec).toEqual(first.spec);
    expect((await placeFile(asFile(app('web', x86)), { cluster, sources })).results[0].restarts).toBe(false);
    live.metadata.deletionTimestamp = '2025-01-01T00:00:00Z';
    expect((await failure(placeWorkload(app('web', x86), { cluster, sources }))).code).toBe('RATE_LIMITED');
  });

  test('of a custom kind is found by discovery, with or without a namespace', async () => {
    const { x86 } = await startImages();
    const rollout = custom('argoproj.io/v1alpha1', 'Rollout', app('web', x86, ON_AMD64));
    const clusterWide = custom('argoproj.io/v1alpha1', 'Global', app('web', x86, ON_AMD64));
    const { cluster, paths } = await startApiServer([...NODES, stored(rollout), clusterWide]);
    const { results } = await placeFile(asFile(rollout, clusterWide, custom('new.example/v1', 'Thing', rollout)), {
      cluster,
    });
    expect(results.map(({ restarts }) => restarts)).toEqual([false, false, undefined]);
    expect(paths().filter((path) => path.startsWith('/apis'))).toEqual([
      '/apis/argoproj.io/v1alpha1',
      '/apis/argoproj.io/v1alpha1/globals/web',
      '/apis/argoproj.io/v1alpha1/namespaces/default/rollouts/web',
      '/apis/new.example/v1',
    ]);
  });

  test('of an object with no kind is found by its shape, and a bare pod spec has none', async () => {
    const { x86 } = await startImages();
    const { cluster, paths } = await startApiServer();
    const { metadata, spec } = app('web', x86);
    await placeWorkload(
      [
        { metadata, spec },
        { metadata, spec: { ...spec, serviceName: 'web' } },
      ],
      { cluster },
    );
    await placeWorkload(podSpec(x86), { cluster });
    expect(paths().filter((path) => path.startsWith('/apis'))).toEqual(
      ['deployments', 'statefulsets'].map((plural) => `/apis/apps/v1/namespaces/default/${plural}/web`),
    );
  });
});

describe('the list of nodes', () => {
  const POOL = [...NODES, node('mainframe', 'linux', 's390x')];
  const isOffMainframe = ({ spec }: any) => !admitted(spec, POOL).includes('mainframe');
  const isLaterPage = ({ url }: { url: URL }) => url.searchParams.has('continue');

  test('is read to its last page, and again from the start if a token expires', async () => {
    const { both } = await startImages();
    const api = await startApiServer(POOL);
    api.pageSize = 1;
    api.inject(() => (api.requests.length === 2 ? status(410, 'Expired') : 'normal'));
    expect(isOffMainframe(await placeWorkload(app('web', both), { cluster: api.cluster }))).toBe(true);
    const pages = api.requests.filter(({ path }) => path === '/api/v1/nodes');
    expect(pages.map(({ url }) => url.searchParams.get('continue'))).toEqual([null, '1', null, '1', '2']);
  });

  test.each([
    ['always expires', status(410, 'Expired'), 'expired twice'],
    ['is not found', status(404, 'NotFound'), 'is not that of a Kubernetes API server'],
  ])('fails the call if a later page %s', async (_, answer, message) => {
    const { both } = await startImages();
    const api = await startApiServer(POOL);
    api.pageSize = 1;
    api.inject((request) => (isLaterPage(request) ? answer : 'normal'));
    const error = await failure(placeWorkload(app('web', both), { cluster: api.cluster }));
    expect([error.code, error.message]).toEqual(['UNREACHABLE', expect.stringContaining(message)]);
  });

  test.each([
    ['go round in a circle', (count: number) => count % 2, 3],
    ['never end', (count: number) => count, 1000],
  ])('fails the call if its tokens %s', async (_, tokenOf, requests) => {
    let count = 0;
    const get = () =>
      Promise.resolve({ kind: 'NodeList', items: null, metadata: { continue: `t${tokenOf(++count)}` } });
    const error = await failure(placeWorkload(podSpec('app:1'), { cluster: kubernetesCluster({ get }), sources: [] }));
    expect([error.message, count]).toEqual([expect.stringContaining('/api/v1/nodes has no last page'), requests]);
  });

  test('is shared by the calls that overlap, while a later call sees a new node', async () => {
    const { both } = await startImages();
    const api = await startApiServer();
    const place = (at = 0) => placeWorkload(app(`web-${at}`, both), { cluster: api.cluster });
    let most = 0;
    api.inject(() => ((most = Math.max(most, api.open())), 'normal'));
    expect((await Promise.all(times(20, place))).some(isOffMainframe)).toBe(false);
    expect(api.paths().filter((path) => path === '/api/v1/nodes')).toHaveLength(1);
    expect(most).toBeLessThanOrEqual(8);
    api.objects = POOL;
    expect(isOffMainframe(await place())).toBe(true);
  });

  test('gives each call that shares it the warning for a refusal', async () => {
    const { both } = await startImages();
    const api = await startApiServer();
    api.forbidden = /nodes/;
    const results = await Promise.all(times(2, () => placeWorkload(app('web', both), { cluster: api.cluster })));
    expect(results).toMatchObject(times(2, () => ({ warnings: [{ code: 'NOT_PERMITTED' }] })));
  });

  test('goes on for one caller when the caller that started it aborts', async () => {
    const { both } = await startImages();
    const api = await startApiServer(POOL);
    let answer!: (value: 'normal') => void;
    const held = new Promise<'normal'>((resolve) => (answer = resolve));
    api.inject(() => held);
    const controller = new AbortController();
    const first = placeWorkload(app('a', both), { cluster: api.cluster, signal: controller.signal });
    const second = placeWorkload(app('b', both), { cluster: api.cluster });
    await vi.waitUntil(api.open, 10_000);
    controller.abort('enough');
    await expect(first).rejects.toBe('enough');
    answer('normal');
    expect(isOffMainframe(await second)).toBe(true);
    expect(api.paths().filter((path) => path === '/api/v1/nodes')).toHaveLength(1);
  });

  test('spares the workloads that a tainted Windows pool cannot get', async () => {
    const { x86, both } = await startImages();
    const nodes = [...NODES, node('win', 'windows', 'amd64', [{ key: 'os', value: 'windows', effect: 'NoSchedule' }])];
    const objects = times(36, (at) => app(`web-${at}`, at < 10 ? x86 : both));
    const { cluster } = await startApiServer([...nodes, ...objects.map((object) => stored(object))]);
    const { results } = await placeFile(asFile(...objects), { cluster });
    const atRisk = (await audit(cluster)).items.filter((item) => item.status === 'at-risk');
    for (const found of [atRisk, results.filter(({ changed }) => changed)])
      expect(found.map(({ name }) => name)).toEqual(times(10, (at) => `web-${at}`));
  });
});

describe('an audit', () => {
  test('of a cluster lists the built-in kinds, and the custom kinds that we or the caller know', async () => {
    const { x86 } = await startImages();
    const web = stored(app('shop/web', x86));
    const kinds = [
      ['argoproj.io/v1', 'Other'],
      ['argoproj.io/v1alpha1', 'Rollout'],
      ['argoproj.io/v1alpha0', 'Rollout'],
      ['own.example/v1', 'Mine'],
      ['unknown.example/v1', 'Thing'],
    ];
    const objects = kinds.map(([apiVersion, kind]) => stored(custom(apiVersion, kind, app('shop/web', x86))));
    const api = await startApiServer([...NODES, web, ...objects]);
    // A cluster may be too old for a kind.
    api.inject(({ path }) => (path.endsWith('/cronjobs') ? status(404, 'NotFound') : 'normal'));
    const customResources = { 'own.example/Mine': { templates: ['spec.template'] } };
    const { items, warnings } = await audit(api.cluster, { customResources });
    expect(items.map((item) => `${item.kind} ${item.status}`)).toEqual(
      ['Deployment', 'Rollout', 'Mine'].map((kind) => `${kind} at-risk`),
    );
    expect(warnings).toEqual([]);
    expect(api.paths()).toEqual([...new Set(api.paths())]);
    expect(api.paths().join()).not.toMatch(/unknown|others|v1alpha0\//);
  });

  test('of objects asks for the nodes only if there are none among them', async () => {
    const { x86 } = await startImages();
    const { cluster, paths } = await startApiServer();
    expect((await audit([app('web', x86), NODES[0]], { cluster })).items).toMatchObject([{ status: 'ok' }]);
    expect(paths()).not.toContain('/api/v1/nodes');
    expect((await audit([app('web', x86)], { cluster })).items).toMatchObject([{ wrongNodes: ['arm64'] }]);
  });

  test('needs nodes or a fleet', async () => {
    const { x86 } = await startImages();
    const api = await startApiServer([stored(app('web', x86))]);
    expect(await failure(audit(api.cluster))).toMatchObject({
      code: 'INVALID_OPTION',
      message: expect.stringContaining('has none'),
    });
    api.forbidden = /nodes|runtimeclasses|pods|^\/apis$/;
    const error = await failure(audit(api.cluster));
    expect([error.code, error.message]).toEqual(['DENIED', expect.stringContaining('does not let us list nodes')]);
    const { items, warnings = [] } = await audit(api.cluster, { fleet: ['linux/amd64', 'linux/arm64'] });
    expect(items).toMatchObject([{ status: 'at-risk' }]);
    expect(warnings.map(({ message }) => /let us (.*), so/.exec(message)?.[1])).toEqual([
      'get /apis',
      'list nodes',
      'list pods',
      'list runtimeclasses.node.k8s.io',
    ]);
  });
});

describe('a role that may not list the nodes', () => {
  const [AMD, ARM64, S390X] = ['linux/amd64', 'linux/arm64', 'linux/s390x'];
  const [OLD, NEW] = ['windows(ltsc2019)/amd64', 'windows(ltsc2022)/amd64'];

  test.each<[string, string[] | undefined, string[], object, boolean]>([
    ['one that was never placed, and runs on amd64 and arm64', undefined, [AMD, ARM64], {}, false],
    ['one that needed no rule', [AMD, ARM64], [AMD, ARM64], {}, false],
    ['one that has its rule', [ARM64], [ARM64], {}, false],
    ['one that can land on arm64, and does not run there', undefined, [AMD], {}, true],
    ['one that lost a platform which its record names', [ARM64, S390X], [ARM64], {}, true],
    ['one that moved to another Windows build', [OLD], [NEW], {}, true],
    ['one that an option keeps off Windows', undefined, [AMD, ARM64], { platforms: ['linux'] }, true],
    ['one that does not run on all of `fleet`', undefined, [AMD, ARM64], { fleet: [AMD, ARM64, S390X] }, true],
  ])('restarts a workload only for a reason: %s', async (_, before, now, options, restarts) => {
    const { registry, host } = await startImages();
    const web = app('web', `${host}/web:1`);
    const others = before?.includes(S390X) ? [node('mainframe', 'linux', 's390x')] : [];
    await registry.push('web:1', before ?? now);
    const fleet = before?.includes(OLD) ? [AMD, OLD, NEW] : undefined;
    const live = before ? (await placeWorkload(web, { nodes: [...NODES, ...others], fleet })).spec : web;
    await registry.push('web:1', now);
    const api = await startApiServer([...NODES, stored(live)]);
    api.forbidden = /nodes/;
    expect(await placeWorkload(web, { cluster: api.cluster, ...options })).toMatchObject({
      restarts,
      warnings: expect.arrayContaining([{ code: 'NOT_PERMITTED', message: expect.stringContaining('`fleet`') }]),
    });
  });

  test('gives a new workload the rules for any platform', async () => {
    const [{ both }, api] = await Promise.all([startImages(), startApiServer()]);
    api.forbidden = /nodes/;
    expect(admitted((await placeWorkload(app('web', both), { cluster: api.cluster })).spec)).toEqual([
      'amd64',
      'arm64',
    ]);
  });
});

describe('an array', () => {
  test('comes back as an array, and follows the tag of each live counterpart', async () => {
    const { x86, registry } = await startImages();
    await registry.push('x86:2', 'linux/amd64');
    const objects = [app('a', x86), app('b', x86.replace(/1$/, '2'))];
    const { spec: previous } = await placeWorkload(objects, { pin: 'digest-only' });
    const copied = previous.map((live) => app(live.metadata.name, podOf(live).containers[0].image));
    await registry.push('x86:2', 'linux/arm64');
    const { spec } = await placeWorkload(copied, { previous, repin: true, pin: 'digest-only' });
    expect(spec.map((object) => admitted(object, NODES))).toEqual([['amd64'], ['arm64']]);
  });

  test('has its own positions in errors and warnings', async () => {
    const objects = [{ apiVersion: 'v1', kind: 'Service' }, app('web', 'app:1', { nodeSelector: 5 })];
    const path = [1, 'spec', 'template', 'spec', 'nodeSelector'];
    const expected = { path, message: expect.stringMatching(/^\[1\]\.spec\.template/) };
    expect(await failure(placeWorkload(objects, { sources: [] }))).toMatchObject(expected);
    expect(() => placeWorkloadSync(objects, { images: new Map() })).toThrow(expect.objectContaining(expected));
    const unknown = { apiVersion: 'x.example/v1', kind: 'Thing', spec: { image: 'team/app:1' } };
    const { spec, warnings } = placeWorkloadSync([unknown], { images: new Map() });
    expect([spec, warnings]).toMatchObject([[unknown], [{ message: expect.stringMatching(/^\[0\]: /) }]]);
  });
});

test('a cluster is refused for the specs of another scheduler, and by a synchronous function', async () => {
  const { cluster, paths } = await startApiServer();
  const service = { Name: 'web', TaskTemplate: { ContainerSpec: { Image: 'app:1' } } };
  const options = { cluster, sources: [] };
  const refusal = { code: 'INVALID_OPTION', option: ['cluster'] };
  for (const call of [
    () => placeService(service, options),
    () => placeFile('services: { web: { image: "app:1" } }', options),
    () => audit([service], options),
  ])
    expect(await failure(call())).toMatchObject({ ...refusal, message: expect.stringMatching(/Kubernetes.*Swarm/) });
  const place = () => placeWorkloadSync(podSpec('app:1'), { images: new Map(), cluster } as any);
  expect(place).toThrow(expect.objectContaining(refusal));
  expect(paths()).toEqual([]);
});

test.each<[any, any]>([
  ['https://cluster.example', {}],
  [{}, {}],
  [{ get() {} }, { timeoutMs: -1 }],
  [{ get() {} }, { namespace: '' }],
])('kubernetesCluster(%j, %j) is refused', (client, options) => {
  expect(() => kubernetesCluster(client, options)).toThrow(expect.objectContaining({ code: 'INVALID_OPTION' }));
});
