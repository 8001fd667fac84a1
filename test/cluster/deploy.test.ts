import Docker from 'dockerode';
import { audit, deployService, swarmCluster } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, ARM64, codes, frozen } from '../support/answers.js';
import { connect } from '../support/client.js';
import { reset, silence } from '../support/faults.js';
import { dump, failure } from '../support/outcomes.js';
import { OCI_CONFIG, OCI_INDEX, OCI_MANIFEST, startRegistry } from '../support/registry.js';
import { deadHost, reply, startServer } from '../support/server.js';
import { constraintsOf, edit, GLOBAL, imageOf, service, swarmNode, swarmPlatforms } from '../support/swarm.js';
import { refusal, startEngine } from './engine.js';

async function start(options: Parameters<typeof startRegistry>[0] = {}) {
  const images = { 'app:1': [AMD], 'app:2': [AMD, ARM64], 'app:ibm': ['linux/s390x'] };
  const [engine, registry] = await Promise.all([startEngine(), startRegistry({ images, ...options })]);
  return {
    engine,
    registry,
    app: (tag = '1', fields = {}, container = {}) =>
      service(`${registry.host}/app:${tag}`, undefined, fields, container),
    deploy: (spec: any, more?: any) => deployService<any>(engine.docker, frozen(spec), more),
    live: () => engine.state.services[0].Spec,
    /** With no retry, an outage shows at once. */
    quick: { sources: [connect(registry, { retries: 0 }).client] },
  };
}

test('creates a service, sends nothing for a repeat, and follows a moved tag', async () => {
  const { engine, registry, app, deploy, live } = await start();
  const created = await deploy(app());
  expect(created).toMatchObject({ id: engine.state.services[0].ID, action: 'created', restarts: false, warnings: [] });
  expect(swarmPlatforms(live())).toEqual([AMD]);
  expect(engine.routes().sort()).toEqual(['GET /nodes', 'GET /services/app', 'POST /services/create']);

  registry.requests.length = 0;
  // Some tools make a dockerode instance for each call.
  const repeat = await deployService(new Docker({ host: '127.0.0.1', port: engine.port }), app());
  expect(repeat).toMatchObject({ id: created.id, action: 'unchanged', restarts: false, spec: created.spec });
  expect([engine.writes().length, registry.requests.map(({ method }) => method)]).toEqual([1, ['HEAD']]);

  const digest = registry.push('app:1', [ARM64]);
  expect(await deploy(app())).toMatchObject({ id: created.id, action: 'updated', restarts: true });
  expect([imageOf(live()), swarmPlatforms(live())]).toEqual([`${registry.host}/app:1@${digest}`, [ARM64]]);
  expect(engine.writes()[1].url.search).toBe('?version=1');
});

test('in an outage the running version stays, and the one before it is placed from PreviousSpec', async () => {
  const { registry, app, deploy, live, quick } = await start();
  await deploy(app('1'), quick);
  const first = live();
  await deploy(app('2'), quick);
  await registry.close();
  const fresh = { sources: [connect(registry, { retries: 0 }).client] };
  expect((await deploy(app('2'), fresh)).action).toBe('unchanged');
  expect((await deploy(app('1'), fresh)).action).toBe('updated');
  expect(live()).toEqual(first);
  expect((await failure(deploy(app('3'), fresh))).code).toBe('UNREACHABLE');
});

test('an image that no node runs is not deployed, and one that all run gets no constraint', async () => {
  const { engine, app, deploy, live } = await start();
  expect([(await failure(deploy(app('ibm')))).code, engine.writes()]).toEqual(['NO_COMMON_PLATFORM', []]);
  await deploy(app('2', GLOBAL));
  expect(constraintsOf(live())).toEqual([]);
});

describe('a spec is unchanged only if an update would change nothing', () => {
  const full = (spec: any) =>
    edit(spec, (task, whole) => {
      Object.assign(whole, { Labels: { team: 'a' }, Mode: { Replicated: { Replicas: 1 } } });
      whole.EndpointSpec = { Ports: [{ TargetPort: 80, PublishedPort: 8080 }] };
      Object.assign(task, { Networks: [{ Target: 'front' }], RestartPolicy: { MaxAttempts: 3 } });
      Object.assign(task.ContainerSpec, { Env: ['A=1', 'B=2'], Mounts: [{ Source: '/a', Target: '/a' }] });
    });
  type Change = (task: any, spec: any) => unknown;
  async function actionAfter(change: Change) {
    const { app, deploy } = await start();
    await deploy(full(app()));
    return (await deploy(edit(full(app()), change))).action;
  }

  test.each<[string, Change]>([
    ['a label', (_, spec) => (spec.Labels.team = 'b')],
    ['an empty label', (_, spec) => (spec.Labels.flag = '')],
    ['the case of a label', (_, spec) => (spec.Labels = { Team: 'a' })],
    ['no labels', (_, spec) => delete spec.Labels],
    ['a container label', (task) => (task.ContainerSpec.Labels = { isolation: 'default' })],
    ['another network', (task) => (task.Networks[0].Target = 'back')],
    ['an alias', (task) => (task.Networks[0].Aliases = ['www'])],
    ['no network', (task) => (task.Networks = [])],
    ['another mode', (_, spec) => (spec.Mode = { Replicated: null, Global: {} })],
    ['a job', (_, spec) => (spec.Mode = { ReplicatedJob: {} })],
    ['no replicas', (_, spec) => (spec.Mode.Replicated.Replicas = 0)],
    ['no environment', (task) => delete task.ContainerSpec.Env],
    ['another order of variables', (task) => task.ContainerSpec.Env.reverse()],
    ['an empty argument', (task) => (task.ContainerSpec.Args = [''])],
    ['no port', (_, spec) => delete spec.EndpointSpec],
    ['any published port', (_, spec) => (spec.EndpointSpec.Ports[0].PublishedPort = 0)],
    ['endless restarts', (task) => (task.RestartPolicy.MaxAttempts = 0)],
    ['no delay', (task) => (task.RestartPolicy.Delay = 0)],
    ['no grace period', (task) => (task.ContainerSpec.StopGracePeriod = 0)],
    ['no init', (task) => (task.ContainerSpec.Init = false)],
    ['updating all tasks at once', (_, spec) => (spec.UpdateConfig = { Parallelism: 0 })],
    ['rolling back all tasks at once', (_, spec) => (spec.RollbackConfig = {})],
    ['a constraint', (task) => (task.Placement = { Constraints: ['node.role==worker'] })],
    ['a forced update', (task) => (task.ForceUpdate = 1)],
  ])('%s is sent', async (_, change) => {
    expect(await actionAfter(change)).toBe('updated');
  });

  test.each<[string, Change]>([
    ['the same spec', () => {}],
    ['the default mode', (_, spec) => delete spec.Mode],
    ['empty fields', (task) => Object.assign(task, { Resources: { Limits: {} }, LogDriver: null, Placement: {} })],
    ["a port's defaults", (_, spec) => Object.assign(spec.EndpointSpec.Ports[0], { Protocol: 'tcp', PublishMode: '' })],
    [
      "a mount's defaults",
      (task) => Object.assign(task.ContainerSpec.Mounts[0], { ReadOnly: false, Consistency: 'default' }),
    ],
    ['a network by its id', (task) => (task.Networks[0].Target = 'front'.padEnd(25, '0'))],
    ['networks at the top', (task, spec) => ([spec.Networks, task.Networks] = [task.Networks, undefined])],
    ['`name` in lower case', (_, spec) => ([spec.name, spec.Name] = [spec.Name, undefined])],
  ])('%s is not', async (_, change) => {
    expect(await actionAfter(change)).toBe('unchanged');
  });

  test('a job keeps its default number of completions', async () => {
    const { app, deploy, live } = await start();
    const job = (counts: object) => app('1', { Mode: { ReplicatedJob: counts } });
    await deploy(job({ MaxConcurrent: 2, TotalCompletions: 2 }));
    expect((await deploy(job({ MaxConcurrent: 2 }))).action).toBe('unchanged');
    expect((await deploy(job({}))).action).toBe('updated');
    live().Mode.ReplicatedJob = { TotalCompletions: 1 };
    expect((await deploy(job({}))).action).toBe('unchanged');
  });

  test('`docker service update --force` is not undone, and a label restarts nothing', async () => {
    const { app, deploy, live } = await start();
    await deploy(app());
    live().TaskTemplate.ForceUpdate = 3;
    expect((await deploy(edit(app(), (task) => (task.ForceUpdate = 0)))).action).toBe('unchanged');
    expect(await deploy(app('1', { Labels: { a: 'b' } }))).toMatchObject({ action: 'updated', restarts: false });
    expect(live().TaskTemplate.ForceUpdate).toBe(3);
  });

  test('an update that only drops a field replaces the tasks, so it gets the placement that was put off', async () => {
    const { engine, app, deploy, live } = await start();
    engine.state.nodes.pop();
    engine.add(app('1', {}, { Env: ['A=1'] }));
    expect((await deploy(app('1', {}, { Env: ['A=1'] }))).action).toBe('unchanged');
    expect(await deploy(app())).toMatchObject({ action: 'updated', restarts: true });
    expect(swarmPlatforms(live())).toEqual([AMD]);
  });

  test.each<[string, object, object, object]>([
    ['no DNS', { DNSConfig: {} }, {}, {}],
    ['its own DNS', { DNSConfig: { Search: ['a'] } }, { DNSConfig: { Search: ['a'] } }, {}],
    ['networks at the top', { DNSConfig: {} }, {}, { Networks: [{ Target: 'front' }] }],
  ])("a label leaves the template of Docker's client as it is, with %s", async (_, ofCli, own, fields: any) => {
    const { engine, app, deploy, live } = await start();
    const blocks = { Resources: { Limits: {}, Reservations: {} }, Placement: {}, Networks: fields.Networks };
    engine.add(edit(app('2', {}, { Init: false, ...ofCli }), (task) => Object.assign(task, blocks)));
    const { TaskTemplate } = structuredClone(live());
    expect((await deploy(app('2', fields, own))).action).toBe('unchanged');
    const labelled = app('2', { ...fields, Labels: { a: 'b' } }, own);
    expect(await deploy(labelled)).toMatchObject({ action: 'updated', restarts: false });
    expect([live().TaskTemplate, live().Networks]).toEqual([TaskTemplate, undefined]);
    await deploy(app('1', fields, own));
    expect(live().TaskTemplate.ContainerSpec).not.toHaveProperty('Init');
  });

  test("the user's own `Init` can be removed", async () => {
    const { app, deploy } = await start();
    await deploy(app('1', {}, { Init: false }));
    expect(await deploy(app())).toMatchObject({ action: 'updated', restarts: true });
  });

  test('the same spec resumes a paused update', async () => {
    const { engine, app, deploy } = await start();
    await deploy(app());
    engine.state.services[0].UpdateStatus = { State: 'paused' };
    expect((await deploy(app())).action).toBe('updated');
  });
});

describe('a local build', () => {
  const ON_ITS_NODE = 'node.id==id-intel';
  const container = (ImageID: string, State = 'running') => ({ ImageID, State });
  async function built(options?: Parameters<typeof start>[0]) {
    const lab = await start(options);
    const spec = lab.app('built');
    lab.engine.build(imageOf(spec));
    return { ...lab, spec };
  }

  // Docker Hub answers 401 for a repository that it does not have.
  test.each([
    [404, {}],
    [401, { auth: { username: 'a', password: 'b' } }],
  ])(
    'that the registry answers with %i stays on its node, and gets new tasks when it is built again',
    async (_, options) => {
      const { engine, spec, deploy, live } = await built(options);
      expect(codes(await deploy(spec))).toEqual(['LOCAL_IMAGE']);
      expect([imageOf(live()), constraintsOf(live()), engine.loginSent()]).toEqual([
        imageOf(spec),
        [ON_ITS_NODE],
        undefined,
      ]);
      engine.state.containers = [container('sha256:first')];
      expect((await deploy(spec)).action).toBe('unchanged');

      engine.build(imageOf(spec), 'sha256:second');
      expect(await deploy(spec)).toMatchObject({ action: 'updated', restarts: true });
      expect([live().TaskTemplate.ForceUpdate, constraintsOf(live())]).toEqual([1, [ON_ITS_NODE]]);
      engine.state.containers = [container('sha256:second'), container('sha256:first', 'exited')];
      expect((await deploy(spec)).action).toBe('unchanged');
    },
  );

  test.each([
    ['one replica runs an older build', [container('sha256:first'), container('sha256:older')], 'updated'],
    ['its last run was of an older build', [container('sha256:older', 'exited')], 'updated'],
    [
      'its last run was of this build',
      [container('sha256:first', 'exited'), container('sha256:older', 'exited')],
      'unchanged',
    ],
    ['it has no container', [], 'unchanged'],
  ])('when %s', async (_, containers, action) => {
    const { engine, spec, deploy } = await built();
    await deploy(spec);
    engine.state.containers = containers;
    expect((await deploy(spec)).action).toBe(action);
  });

  test('that runs already is kept on its node, although Docker Hub asks for a login', async () => {
    const { engine, spec, deploy, live } = await built({ auth: { username: 'a', password: 'b' } });
    engine.add(spec);
    expect([codes(await deploy(spec)), codes(await deploy(spec))]).toEqual([['LOCAL_IMAGE'], ['LOCAL_IMAGE']]);
    expect(constraintsOf(live())).toContain(ON_ITS_NODE);
  });

  test.each([
    [404, {}],
    [401, { auth: { username: 'a', password: 'b' } }],
  ])('whose tasks run on another node too is left as it is (%i)', async (_, options) => {
    const { engine, spec, deploy } = await built(options);
    engine.add({ ...spec, ...GLOBAL });
    engine.state.tasks = [engine.task('there', 'running', { NodeID: 'id-graviton' })];
    expect((await deploy({ ...spec, ...GLOBAL })).action).toBe('unchanged');
    expect((await audit(swarmCluster(engine.docker))).items).toMatchObject([{ status: 'unknown' }]);
  });

  test('is refused if the constraints rule out its node', async () => {
    const { engine, spec, deploy } = await built();
    const elsewhere = edit(spec, (task) => (task.Placement = { Constraints: ['node.hostname!=intel'] }));
    const { code, message } = await failure(deploy(elsewhere));
    expect([code, message, engine.writes()]).toEqual([
      'NO_COMMON_PLATFORM',
      expect.stringMatching(/local build, "intel"/),
      [],
    ]);
  });

  test('restarts once for a new build, though the spec has a fixed ForceUpdate', async () => {
    const { engine, spec, deploy } = await built();
    const fixed = edit(spec, (task) => (task.ForceUpdate = 1));
    await deploy(fixed);
    engine.state.containers = [container('sha256:older')];
    expect((await deploy(fixed)).restarts).toBe(true);
    engine.state.containers = [container('sha256:first')];
    expect((await deploy(fixed)).action).toBe('unchanged');
  });

  test('restarts if we may not see which build runs', async () => {
    const { engine, spec, deploy } = await built();
    await deploy(spec);
    engine.inject(/containers/, refusal(403, 'no'));
    const again = await deploy(spec);
    expect([again.action, codes(again)]).toEqual(['updated', ['NOT_PERMITTED', 'LOCAL_IMAGE']]);
  });

  test('goes to the node that the spec names', async () => {
    const { spec, deploy, live } = await built();
    await deploy(edit(spec, (task) => (task.Placement = { Constraints: ['node.hostname == other'] })));
    expect(constraintsOf(live())).toEqual(['node.hostname == other']);
  });

  test('may be named by its id, and is used in an outage', async () => {
    const { engine, registry, spec, deploy, quick } = await built();
    const id = `sha256:${'1'.repeat(64)}`;
    engine.build(id);
    await registry.close();
    for (const wanted of [spec, service(id)])
      expect(constraintsOf((await deploy(wanted, quick)).spec)).toEqual([ON_ITS_NODE]);
  });

  test('is not an image that was pulled, or one that we may not read', async () => {
    const { engine, registry, spec, deploy } = await built();
    engine.build(imageOf(spec), 'sha256:first', { RepoDigests: [`${registry.host}/app@sha256:${'2'.repeat(64)}`] });
    expect((await failure(deploy(spec))).code).toBe('NOT_FOUND');
    engine.build(imageOf(spec));
    for (const path of ['/images', '/info']) {
      engine.inject(new RegExp(path), refusal(403, 'no'), 1);
      expect((await failure(deploy(spec))).message).toContain(`does not let us GET ${path}`);
    }
    engine.inject(/images/, refusal(500, 'disk failure'));
    expect([(await failure(deploy(spec))).code, engine.writes()]).toEqual(['UNREACHABLE', []]);
  });
});

describe('another writer', () => {
  test('who creates, changes or removes the service first makes us read it again', async () => {
    const { engine, app, deploy, live } = await start();
    const first = (change: () => unknown) => engine.inject(/POST/, (request) => (change(), engine.serve(request)), 1);
    first(() => engine.add(app('2')));
    expect((await deploy(app())).action).toBe('updated');
    first(() => ((engine.state.services[0].Version.Index += 1), (live().TaskTemplate.ForceUpdate = 7)));
    expect([(await deploy(app('2'))).action, live().TaskTemplate.ForceUpdate]).toEqual(['updated', 7]);
    first(() => engine.state.services.pop());
    expect((await deploy(app())).action).toBe('created');
  });

  test('who always comes first ends the call after five attempts', async () => {
    const { engine, app, deploy } = await start();
    engine.add(app('2'));
    engine.inject(/POST/, refusal(500, 'update out of sequence'));
    expect((await failure(deploy(app()))).message).toMatch(/not deployed.*another writer/);
    expect(engine.writes()).toHaveLength(5);
  });
});

describe('an engine', () => {
  const NO_MANAGER = 'This node is not a swarm manager.';
  test.each([
    ['that is no manager', /GET/, refusal(503, NO_MANAGER), 'UNREACHABLE', /HTTP 503.*not a swarm manager\.$/],
    ['behind a proxy that wants a login', /GET/, reply(401), 'DENIED', /HTTP 401 for \/(?:nodes|services\/app)\.$/],
    ['that is some other server', /GET/, reply(200, '<html>'), 'UNREACHABLE', /no list for \/nodes/],
    ['that is silent', /GET \/nodes/, silence, 'TIMEOUT', /within 500 ms/],
    ['that is silent on a write', /POST/, silence, 'TIMEOUT', /may still apply/],
    ['that hangs up on a write', /POST/, reset, 'UNREACHABLE', /may still apply/],
    [
      'with no leader',
      /POST/,
      refusal(500, 'The swarm does not have a leader.'),
      'UNREACHABLE',
      /leader\. It may still/,
    ],
    ['that forbids writes', /POST/, reply(403, 'read-only'), 'DENIED', /refused the service: read-only/],
    ['that refuses the spec', /POST/, refusal(404, 'network x not found'), 'INVALID_SPEC', /network x not found/],
  ])('%s gives a clear error', async (_, route, answer, code, message) => {
    const { engine, app, deploy } = await start();
    engine.inject(
      route,
      typeof answer === 'function' ? (request, response) => answer(reply(200), request, response) : answer,
    );
    const error = await failure(deploy(app(), code === 'TIMEOUT' ? { timeoutMs: 500 } : {}));
    expect([error.code, error.message, engine.state.services]).toEqual([code, expect.stringMatching(message), []]);
  });

  test('that is down, or whose certificate is not trusted, gives a clear error', async () => {
    const { app } = await start();
    const down = new Docker({ host: '127.0.0.1', port: (await deadHost()).split(':')[1] });
    expect(await failure(deployService(down, app()))).toMatchObject({
      code: 'UNREACHABLE',
      message: expect.stringContaining('ECONNREFUSED'),
    });
    const { port } = await startServer(() => reply(200), { tls: true });
    const untrusted = new Docker({ protocol: 'https', host: '127.0.0.1', port });
    expect((await failure(deployService(untrusted, app()))).code).toBe('TLS');
  });

  test.each(['/nodes', '/services', '/networks'])('that forbids GET %s still deploys, with a warning', async (path) => {
    const { engine, app, deploy } = await start();
    const spec = edit(app(), (task) => (task.Networks = [{ Target: 'front' }]));
    if (path === '/networks') await deploy(spec);
    engine.inject(new RegExp(`GET ${path}`), reply(403));
    const { warnings, action } = await deploy(spec);
    expect(warnings).toEqual([{ code: 'NOT_PERMITTED', message: expect.stringContaining(`GET ${path},`) }]);
    expect(action).toBe(path === '/networks' ? 'updated' : 'created');
  });

  test('that hides a service which exists is not taken for another writer', async () => {
    const { engine, app, deploy } = await start();
    engine.add(app());
    engine.inject(/GET \/services/, reply(403));
    expect([(await failure(deploy(app()))).code, engine.writes().length]).toEqual(['DENIED', 1]);
  });

  test('that takes the name for the start of an id has no such service', async () => {
    const { engine, app, deploy } = await start();
    const other = engine.add(app('2', { Name: 'other' }));
    engine.inject(/GET \/services\/a$/, reply(200, other));
    engine.inject(/GET \/services\/b$/, refusal(400, 'service b is ambiguous (2 matches found)'));
    for (const Name of ['a', 'b', '../nodes?x', undefined])
      expect((await deploy(app('1', { Name }))).action).toBe('created');
    expect(engine.requests.filter(({ url }) => url.search)).toEqual([]);
  });
});

test('no URL has the spec or the login, and an engine that quotes them gets none into an error', async () => {
  const authconfig = { username: 'ci', password: 'open-sesame' };
  const { engine, app, deploy } = await start({ auth: authconfig });
  const spec = (tag: string) => app(tag, { authconfig, version: 9 }, { Env: ['KEY=top-secret-key', 'N=1'] });
  const results = [await deploy(spec('1')), await deploy(spec('2'))];
  expect(engine.requests.map(({ url }) => url.search).join('')).toBe('?version=1');
  expect(dump([results, engine.state.services])).not.toMatch(/open-sesame|authconfig|version: 9/);

  engine.inject(/POST/, ({ headers }) => refusal(400, `1: top-secret-key, open-sesame, ${headers['x-registry-auth']}`));
  const error = await failure(deploy(spec('1')));
  expect(error.message).toBe('The Docker Engine refused the service: 1: ***, ***, ***.');
  expect(dump(error)).not.toMatch(/top-secret|open-sesame/);
});

test.each(['signal', 'abortSignal'])(
  'an abort through `%s` rejects with its reason, and deploys nothing',
  async (how) => {
    const { engine, app } = await start();
    const controller = new AbortController();
    engine.inject(/nodes/, () => controller.abort('stop'));
    const given = { [how]: controller.signal };
    const call =
      how === 'signal' ? deployService(engine.docker, app(), given) : deployService(engine.docker, app('1', given));
    await expect(call).rejects.toBe('stop');
    expect(engine.writes()).toEqual([]);
  },
);

test('a malformed argument is refused before any request', async () => {
  const { engine, app, deploy } = await start();
  const options = [
    { wait: 'yes' },
    { wait: -1 },
    { timeoutMs: 0 },
    { authconfig: 'ci' },
    { previous: app() },
    { waits: 1 },
  ];
  for (const given of [...options, { cluster: swarmCluster(engine.docker) }]) {
    const { code, message } = await failure(deploy(app(), given));
    expect([code, message]).toEqual(['INVALID_OPTION', expect.stringContaining(Object.keys(given)[0])]);
  }
  expect((await failure(deployService({} as any, app()))).message).toContain('a dockerode instance');
  for (const spec of [{ Spec: app() }, { kind: 'Pod', apiVersion: 'v1' }, null])
    expect((await failure(deploy(spec))).code).toBe('INVALID_SPEC');
  expect(engine.requests).toEqual([]);
});

describe('a service that runs with no digest', () => {
  async function unpinned() {
    const lab = await start();
    lab.engine.add(lab.app('2'));
    return { ...lab, digest: lab.registry.push('app:2', [AMD, ARM64]) };
  }

  test.each(['classic', 'containerd'])('is pinned when its tag moves, and not before (%s store)', async (store) => {
    const { engine, registry, app, deploy, live, digest } = await unpinned();
    const ImageID = store === 'classic' ? 'pulled' : digest;
    engine.state.containers = [{ ImageID, State: 'running' }];
    engine.state.images.pulled = { RepoDigests: [`${registry.host}/app@${digest}`] };
    expect(await deploy(app('2'))).toMatchObject({ action: 'unchanged', warnings: [] });
    const moved = registry.push('app:2', [AMD, ARM64, 'linux/s390x']);
    expect(await deploy(app('2'))).toMatchObject({ action: 'updated', restarts: true });
    expect(imageOf(live())).toBe(`${registry.host}/app:2@${moved}`);
  });

  test.each([
    ['2026-03-01T12:00:00Z', 'updated', []],
    ['2026-02-01T12:00:00Z', 'unchanged', ['NOT_PINNED']],
    [undefined, 'unchanged', ['NOT_PINNED']],
  ])('since 2026-02-15 on another node, with a tag that was built at %s, is %s', async (created, action, warned) => {
    const { engine, registry, app, deploy, live } = await unpinned();
    const repository = registry.repository('app');
    const manifests = ['amd64', 'arm64'].map((architecture) => {
      const config = repository.putBlob({ os: 'linux', architecture, created }, OCI_CONFIG);
      const manifest = repository.putManifest({ schemaVersion: 2, config, layers: [] }, OCI_MANIFEST);
      return { ...manifest, platform: { os: 'linux', architecture } };
    });
    const { digest } = repository.putManifest({ schemaVersion: 2, manifests }, OCI_INDEX, { tag: '2' });
    engine.state.tasks = ['2026-04-01T00:00:00.123456789Z', '2026-02-15T00:00:00.123456789Z'].map((Timestamp, at) =>
      engine.task(`task${at}`, 'running', { NodeID: 'id-graviton', Status: { State: 'running', Timestamp } }),
    );
    const deployed = await deploy(app('2'));
    expect([deployed.action, codes(deployed), imageOf(live()).endsWith(digest)]).toEqual([
      action,
      warned,
      action === 'updated',
    ]);
  });

  test('and not on the manager warns, until `repin` pins it', async () => {
    const { registry, app, deploy, live, digest } = await unpinned();
    const blind = await deploy(app('2'));
    expect([blind.action, codes(blind)]).toEqual(['unchanged', ['NOT_PINNED']]);
    expect(codes(await deploy(app('2'), { pin: false }))).toEqual([]);
    await deploy(app('2'), { repin: true });
    expect(imageOf(live())).toBe(`${registry.host}/app:2@${digest}`);
  });
});

test('a rollback keeps the verdict that the earlier spec had', async () => {
  const { registry, app, deploy, live } = await start();
  registry.push('app:1', [AMD, { platform: ARM64, program: 'amd64' }]);
  await deploy(app(), { verify: 'content' });
  await deploy(app('2'));
  expect(codes(await deploy(app()))).toEqual(['PLATFORM_MISLABELLED']);
  expect(swarmPlatforms(live())).toEqual([AMD]);
});

describe('an audit of a global service', () => {
  test('gives the fix that placing through the cluster would', async () => {
    const { engine, app, deploy } = await start();
    engine.state.nodes.push(swarmNode('pi', 'linux', 'armv7l'));
    engine.add(app('2', GLOBAL));
    const [{ fix }] = (await audit(swarmCluster(engine.docker))).items;
    expect(constraintsOf(fix!.spec)).toEqual(constraintsOf((await deploy(app('2', GLOBAL))).spec));
    expect(constraintsOf(fix!.spec).filter((text: string) => !/!=arm/.test(text))).toEqual([]);
  });

  test('names the one architecture that fits, where constraints for any node would be inexact', async () => {
    const { engine, registry, app } = await start();
    registry.push('app:1', [ARM64, 'windows/amd64']);
    const [{ fix }] = (await audit([app('1', GLOBAL)], { nodes: engine.state.nodes })).items;
    expect(constraintsOf(fix!.spec)).toContain('node.platform.arch==aarch64');
  });

  test('finds an architecture in a spelling that matches no node', async () => {
    const { engine, app } = await start();
    const on = (name: string) =>
      edit(app('2', GLOBAL), (task) => (task.Placement = { Constraints: [`node.platform.arch==${name}`] }));
    const { items } = await audit([on('amd64'), on('s390x')], { nodes: engine.state.nodes });
    expect(items.map(({ status }) => status)).toEqual(['unschedulable', 'ok']);
  });
});

test('asks for the service and the nodes at the same time', async () => {
  const { engine, app, deploy } = await start();
  let [arrived, release] = [0, () => {}];
  const both = new Promise<void>((resolve) => (release = resolve));
  engine.inject(/GET \/(?:nodes|services)/, async (request) => {
    if ((arrived += 1) === 2) release();
    await both;
    return engine.serve(request);
  });
  expect((await deploy(app(), { timeoutMs: 5000 })).action).toBe('created');
});
