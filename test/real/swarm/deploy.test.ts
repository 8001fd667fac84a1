import { copyFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import Docker from 'dockerode';
import { audit, deployService, placeService, swarmCluster } from 'image-placement';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { pushImage } from '../support/images.js';
import { scratchDirectory, until } from '../support/processes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import {
  type ContainerService,
  exactly,
  inspectService,
  listTasks,
  removeServices,
  runningTasks,
  scheduling,
  updateService,
} from '../support/services.js';
import { nodeName, startSwarm, type Swarm } from '../support/swarm.js';
import { login } from '../support/token-server.js';

// Only the x86_64 and i686 engines can start a container, so an image that must run is for amd64.

let registry: Registry;
let closed: Registry;
let swarm: Swarm;

beforeAll(async () => {
  [registry, swarm] = await Promise.all([startRegistry(), startSwarm()]);
  closed = await startRegistry({ imagesOf: registry, auth: 'htpasswd' });
});
afterEach(() => removeServices(swarm));
afterAll(() => Promise.all([registry.stop(), closed.stop(), swarm.stop()]));

const SECOND = 1e9;
const AMD = ['linux/amd64'];
const WAIT = { wait: 60_000 };
let count = 0;

function specOf(Image: string, container: object = {}, fields: object = {}, task: object = {}): ContainerService {
  return { Name: `app-${(count += 1)}`, TaskTemplate: { ContainerSpec: { Image, ...container }, ...task }, ...fields };
}
const withContainer = (spec: ContainerService, fields: object): ContainerService => ({
  ...spec,
  TaskTemplate: { ...spec.TaskTemplate, ContainerSpec: { ...spec.TaskTemplate.ContainerSpec, ...fields } },
});
const deploy = (spec: ContainerService, options?: Parameters<typeof deployService>[2]) =>
  deployService(swarm.docker, spec, options);
const runningNow = async ({ Name }: ContainerService) =>
  (await listTasks(swarm, Name)).filter(({ Status }) => Status.State === 'running');

test('creates, repeats, follows a moved tag, and in an outage changes nothing and can roll back', async () => {
  const [first, second] = [await pushImage(registry, 'app:1', AMD), await pushImage(registry, 'app:2', AMD)];
  const v1 = specOf(first.name);
  const v2 = withContainer(v1, { Image: second.name });
  const created = await deploy(v1);
  const [task] = await runningTasks(swarm, v1.Name, 1, `${first.name}@${first.digest}`);
  const { ID, Version } = await inspectService(swarm, v1.Name);
  expect(created).toMatchObject({ id: ID, action: 'created', warnings: [] });
  expect((await deploy(v1)).action).toBe('unchanged');
  expect([(await inspectService(swarm, v1.Name)).Version, await runningNow(v1)]).toMatchObject([
    Version,
    [{ ID: task.ID }],
  ]);

  const moved = await pushImage(registry, 'app:1', AMD, { revision: 'moved' });
  expect(await deploy(v1)).toMatchObject({ action: 'updated', restarts: true });
  await runningTasks(swarm, v1.Name, 1, `${first.name}@${moved.digest}`);
  await deploy(v2);
  await runningTasks(swarm, v1.Name, 1, `${second.name}@${second.digest}`);

  await registry.whileStopped(async () => {
    expect((await deploy(v2)).action).toBe('unchanged');
    expect((await deploy(v1)).action).toBe('updated');
    await runningTasks(swarm, v1.Name, 1, `${first.name}@${moved.digest}`);
    await expect(deploy(specOf(`${registry.host}/app:3`))).rejects.toMatchObject({ code: 'UNREACHABLE' });
  });
});

test('a service that runs with no digest keeps its task until its tag moves', async () => {
  const { name } = await pushImage(registry, 'adopted:1', AMD);
  const spec = specOf(name, {}, {}, { Placement: { Constraints: ['node.role==manager'] } });
  await swarm.docker.createService({}, spec);
  await runningTasks(swarm, spec.Name, 1, name);
  expect(await deploy(spec)).toMatchObject({ action: 'unchanged', warnings: [] });
  const moved = await pushImage(registry, 'adopted:1', AMD, { revision: 'moved' });
  expect(await deploy(spec)).toMatchObject({ action: 'updated', restarts: true });
  await runningTasks(swarm, spec.Name, 1, `${name}@${moved.digest}`);
});

test.each(['service create', 'stack deploy'])(
  "a tool's own spec takes over a service from `docker %s`, and scales it, with the same task",
  async (command) => {
    const { name } = await pushImage(registry, 'taken:1', AMD);
    const placement = { Placement: { Constraints: ['node.role==manager'] } };
    let spec = specOf(name, {}, {}, placement);
    if (command === 'service create') {
      const flags = ['--detach', '--constraint=node.role==manager', `--name=${spec.Name}`];
      await swarm.manager.cli(['service', 'create', ...flags, name]);
    } else {
      const file = join(scratchDirectory('stack'), 'stack.json');
      const web = { image: name, deploy: { placement: { constraints: ['node.role==manager'] } } };
      await writeFile(file, JSON.stringify({ version: '3.9', services: { web } }));
      await swarm.manager.cli(['stack', 'deploy', '-c', file, spec.Name]);
      const Labels = { 'com.docker.stack.namespace': spec.Name };
      const Networks = [{ Target: `${spec.Name}_default`, Aliases: ['web'] }];
      spec = specOf(name, { Labels }, { Name: `${spec.Name}_web` }, { ...placement, Networks });
    }
    const first = await until('its task', async () => (await runningNow(spec))[0]);
    for (const Replicas of [1, 2]) {
      expect(await deploy({ ...spec, Mode: { Replicated: { Replicas } } }, WAIT)).toMatchObject({ restarts: false });
      expect((await runningNow(spec)).map(({ ID }) => ID)).toContain(first.ID);
    }
    expect((await deploy({ ...spec, Mode: { Replicated: { Replicas: 2 } } })).action).toBe('unchanged');
  },
);

test('places by the nodes: an image for none is an error, and one for all needs no constraint', async () => {
  const ibm = await pushImage(registry, 'wide:ibm', ['linux/s390x']);
  await expect(deploy(specOf(ibm.name))).rejects.toMatchObject({ code: 'NO_COMMON_PLATFORM' });
  const global = { Mode: { Global: {} } };
  const all = await pushImage(registry, 'wide:all', ['linux/amd64', 'linux/arm64', 'linux/386', 'linux/arm/v7']);
  expect((await deploy(specOf(all.name, {}, global))).spec.TaskTemplate.Placement?.Constraints).toBeUndefined();
  const two = specOf((await pushImage(registry, 'wide:two', ['linux/amd64', 'linux/arm64'])).name, {}, global);
  await deploy(two);
  expect(await scheduling(swarm, two.Name)).toEqual(exactly('x86_64', 'aarch64'));
});

test('places again after a writer who creates or changes the service first', async () => {
  const spec = specOf((await pushImage(registry, 'contested:1', AMD)).name);
  const docker = new Docker({ socketPath: swarm.manager.host.replace('unix://', '') });
  const dial = docker.modem.dial.bind(docker.modem);
  const theirs = (owner: string) => ({ ...spec, Labels: { owner } });
  const writers = [() => swarm.docker.createService({}, theirs('a')), () => updateService(swarm, theirs('b'))];
  vi.spyOn(docker.modem, 'dial').mockImplementation((request, callback) => {
    const writer = request.method === 'POST' ? writers.shift() : undefined;
    void Promise.resolve(writer?.()).then(() => dial(request, callback));
  });
  expect((await deployService(docker, theirs('us'))).action).toBe('updated');
  expect([writers, (await inspectService(swarm, spec.Name)).Spec.Labels?.owner]).toEqual([[], 'us']);
});

test('a private image runs with the login, which Swarm keeps, and a wrong password deploys nothing', async () => {
  await pushImage(registry, 'private:1', AMD);
  const moved = await pushImage(registry, 'private:2', AMD);
  const spec = specOf(`${closed.host}/private:1`);
  const wrong = deploy(spec, { authconfig: { ...login, password: 'outdated' } });
  await expect(wrong).rejects.toMatchObject({ code: 'DENIED' });
  expect(await swarm.docker.listServices()).toEqual([]);

  const authconfig = { ...login, serveraddress: '' };
  await deploy(spec, { authconfig });
  await runningTasks(swarm, spec.Name, 1);
  expect((await deploy(spec, { authconfig })).action).toBe('unchanged');
  // No node holds this image, so only the login that Swarm has kept can pull it.
  const Image = `${closed.host}/private:2@${moved.digest}`;
  await deploy(withContainer(spec, { Image }), { fallback: { platforms: AMD } });
  await runningTasks(swarm, spec.Name, 1, Image);
});

test('the same spec brings a new login to a service whose nodes reject the old one', async () => {
  await pushImage(registry, 'rotated:1', AMD);
  const spec = specOf(`${closed.host}/rotated:1`, {}, { UpdateConfig: { FailureAction: 'continue', Monitor: SECOND } });
  const { spec: placed } = await placeService(spec, { credentials: login, cluster: swarmCluster(swarm.docker) });
  await swarm.docker.createService({ ...login, password: 'outdated' }, placed);
  await until('the pull to fail', async () =>
    (await listTasks(swarm, spec.Name)).some(({ Status }) => Status.State === 'rejected'),
  );
  expect((await deploy(spec, { authconfig: login, ...WAIT })).action).toBe('updated');
  expect(await runningNow(spec)).toHaveLength(1);
});

test('a local build runs all its replicas on the node that holds it, and a new build replaces them', async () => {
  const image = `${registry.host}/never-pushed:latest`;
  const directory = scratchDirectory('build');
  await copyFile('/bin/busybox', join(directory, 'busybox'));
  async function build(revision: number) {
    const lines = ['FROM scratch', 'COPY busybox /', `ENV REVISION=${revision}`, 'STOPSIGNAL SIGKILL'];
    await writeFile(join(directory, 'Dockerfile'), [...lines, 'CMD ["/busybox", "sleep", "3600"]'].join('\n'));
    return (await swarm.manager.cli(['build', '-q', '-t', image, directory], { env: { DOCKER_BUILDKIT: '0' } })).trim();
  }
  const running = async () =>
    (await swarm.docker.listContainers({ filters: { label: [`com.docker.swarm.service.name=${spec.Name}`] } })).map(
      ({ ImageID }) => ImageID,
    );
  const spec = specOf(image, {}, { Mode: { Replicated: { Replicas: 3 } }, UpdateConfig: { Monitor: SECOND } });

  const first = await build(1);
  expect((await deploy(spec)).warnings.map(({ code }) => code)).toEqual(['LOCAL_IMAGE']);
  await runningTasks(swarm, spec.Name, 3, image);
  const manager = (await swarm.nodes()).find((node) => nodeName(node) === 'x86_64')!;
  expect((await listTasks(swarm, spec.Name)).map(({ NodeID }) => NodeID)).toEqual(Array(3).fill(manager.ID));
  expect([(await deploy(spec)).action, await running()]).toEqual(['unchanged', Array(3).fill(first)]);

  const second = await build(2);
  expect([(await deploy(spec, WAIT)).action, await running()]).toEqual(['updated', Array(3).fill(second)]);
  expect((await deploy(spec)).action).toBe('unchanged');
});

test.each([{ ReplicatedJob: { TotalCompletions: 2 } }, { GlobalJob: {} }])(
  'a job %j is awaited, is not run again by a repeat, and says why it fails',
  async (Mode) => {
    const { name } = await pushImage(registry, 'job:1', AMD);
    const RestartPolicy = { Condition: 'on-failure', Delay: SECOND / 10 };
    const spec = specOf(name, { Command: ['/busybox', 'true'] }, { Mode }, { RestartPolicy });
    const states = async () => (await listTasks(swarm, spec.Name)).map(({ Status }) => Status.State);
    const oneRun = Array(Mode.GlobalJob ? 1 : 2).fill('complete');
    expect([(await deploy(spec, WAIT)).action, await states()]).toEqual(['created', oneRun]);
    expect([(await deploy(spec, WAIT)).action, await states()]).toEqual(['unchanged', oneRun]);
    const earlier = (await listTasks(swarm, spec.Name)).map(({ ID }) => ID);
    await deploy({ ...spec, Labels: { run: '2' } }, WAIT);
    const later = (await listTasks(swarm, spec.Name)).filter(({ ID }) => !earlier.includes(ID));
    expect(later.map(({ Status }) => Status.State)).toEqual(oneRun);
    await expect(deploy(withContainer(spec, { Command: ['/busybox', 'false'] }), WAIT)).rejects.toMatchObject({
      code: 'TASK_FAILED',
      message: expect.stringContaining('non-zero exit (1)'),
    });
  },
);

test.each([{ Condition: 'none' }, { Delay: SECOND / 10 }])(
  '`wait` says why a task with %j fails',
  async (RestartPolicy) => {
    const { name } = await pushImage(registry, 'broken:1', AMD);
    const spec = specOf(name, { Command: ['/missing'] }, {}, { RestartPolicy });
    // The second call finds the service unchanged.
    for (let call = 1; call <= 2; call += 1)
      await expect(deploy(spec, WAIT)).rejects.toMatchObject({
        code: 'TASK_FAILED',
        message: expect.stringMatching(/its tasks fail.*\/missing/),
      });
  },
);

test.each([
  ['pause', 'paused'],
  ['rollback', 'rolled back'],
])(
  '`wait` fails when Swarm meets a bad update with a %s, and the good spec runs again',
  async (FailureAction, verb) => {
    const { name } = await pushImage(registry, 'updated:1', AMD);
    const quick = { Monitor: SECOND };
    const good = specOf(name, {}, { UpdateConfig: { FailureAction, ...quick }, RollbackConfig: quick });
    await deploy(good, WAIT);
    expect(await runningNow(good)).toHaveLength(1);
    const bad = deploy(withContainer(good, { Command: ['/missing'] }), WAIT);
    await expect(bad).rejects.toThrow(new RegExp(`Swarm has ${verb} the update.*/missing`));
    await deploy(good, WAIT);
    expect(await runningNow(good)).toHaveLength(1);
  },
);

test("a repeat of a tool's full spec is unchanged, each edit of it is sent, and the audit is then clean", async () => {
  const { name } = await pushImage(registry, 'full:1', AMD);
  const { docker } = swarm;
  for (const Name of ['front', 'back']) await docker.createNetwork({ Name, Driver: 'overlay' });
  const secret = await docker.createSecret({ Name: 'key', Data: btoa('key') });
  const config = await docker.createConfig({ Name: 'settings', Data: btoa('settings') });
  const file = (Name: string) => ({ Name, UID: '0', GID: '0', Mode: 0o444 });
  const container = {
    Env: ['A=1'],
    Args: [],
    Labels: undefined,
    HealthCheck: { Test: ['CMD', '/busybox', 'true'], Interval: SECOND, Retries: 3, StartPeriod: 0 },
    Mounts: [
      { Type: 'bind', Source: '/tmp', Target: '/a', ReadOnly: false, Consistency: 'default', BindOptions: {} },
      { Type: 'volume', Source: 'data', Target: '/data', VolumeOptions: { NoCopy: false, Labels: { a: '' } } },
      { Type: 'tmpfs', Target: '/b', TmpfsOptions: { SizeBytes: 0 } },
    ],
    Secrets: [{ SecretID: secret.id, SecretName: 'key', File: file('key') }],
    Configs: [{ ConfigID: config.id, ConfigName: 'settings', File: file('/settings') }],
    Ulimits: [{ Name: 'nofile', Soft: 100, Hard: 100 }],
    StopGracePeriod: 0,
    Init: false,
    DNSConfig: { Options: ['ndots:2'] },
    Privileges: { CredentialSpec: null, SELinuxContext: null },
  };
  const task = {
    Networks: [{ Target: 'front', Aliases: ['www'] }],
    Resources: { Limits: { MemoryBytes: 2 ** 28, NanoCPUs: undefined, Pids: 50 }, Reservations: {} },
    RestartPolicy: { Condition: 'any', Delay: 0, Window: 0 },
    Placement: {
      Constraints: ['node.platform.os == linux'],
      Preferences: [{ Spread: { SpreadDescriptor: 'node.labels.zone' } }],
    },
    LogDriver: { Name: 'json-file', Options: { 'max-size': '512m' } },
  };
  const fields = {
    Labels: { 'traefik.enable': 'true' },
    // The lab has no overlay devices, so no task could start.
    Mode: { Replicated: { Replicas: 0 } },
    UpdateConfig: { Parallelism: 1, Order: 'start-first', FailureAction: 'rollback', MaxFailureRatio: 0.1 },
    RollbackConfig: { Parallelism: 1, Order: 'start-first' },
    EndpointSpec: {
      Ports: [
        { TargetPort: 80, PublishedPort: 8080 },
        { Protocol: 'udp', PublishMode: 'host', TargetPort: 53, PublishedPort: 0 },
      ],
    },
  };
  const spec: any = specOf(name, container, fields, task);
  await docker.createService({}, spec);
  vi.stubEnv('DOCKER_HOST', swarm.manager.host);
  onTestFinished(() => void vi.unstubAllEnvs());
  const cluster = swarmCluster();
  const statuses = async () =>
    (await audit(cluster)).items
      .filter((item) => item.name === spec.Name)
      .map(({ status, reasons }) => [status, reasons.length]);
  expect(await statuses()).toEqual([['at-risk', expect.any(Number)]]);
  expect([(await deploy(spec)).action, (await deploy(spec)).action]).toEqual(['updated', 'unchanged']);
  expect(await statuses()).toEqual([['ok', 0]]);

  const edits = [
    () => (spec.TaskTemplate.Networks[0].Target = 'back'),
    () => ((spec.TaskTemplate.Networks = [{ Target: 'host' }]), delete spec.EndpointSpec),
    () => delete spec.TaskTemplate.ContainerSpec.StopGracePeriod,
    () => delete spec.TaskTemplate.RestartPolicy.Delay,
    () => delete spec.TaskTemplate.Resources,
    () => delete spec.UpdateConfig,
    () => (spec.UpdateConfig = {}),
    () => delete spec.Labels,
  ];
  for (const edit of edits) {
    edit();
    expect([(await deploy(spec)).action, (await deploy(spec)).action], String(edit)).toEqual(['updated', 'unchanged']);
  }
});

test('an engine that is no manager, or that refuses the spec, says so', async () => {
  const { name } = await pushImage(registry, 'refused:1', AMD);
  await expect(deployService(swarm.engines.get('i686')!.docker, specOf(name))).rejects.toMatchObject({
    code: 'UNREACHABLE',
    message: expect.stringContaining('not a swarm manager'),
  });
  const spec = specOf(name);
  await deploy(spec);
  const refused = [
    [{ ...spec, Mode: { Global: {} } }, /mode change is not allowed/],
    [{ ...spec, Name: spec.Name.toUpperCase() }, /renaming/],
    [specOf(name, {}, {}, { Networks: [{ Target: 'absent' }] }), /network absent not found/],
    [specOf(name, { Env: ['KEY=top-secret{{'] }), /^(?!.*top-secret).*expanding env/],
  ] as const;
  for (const [wanted, message] of refused)
    await expect(deploy(wanted)).rejects.toMatchObject({
      code: 'INVALID_SPEC',
      message: expect.stringMatching(message),
    });
});
