// Runs each shell block of the README and the manual as it is written, against a real swarm and a real API server.
import { once } from 'node:events';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startCluster } from '../kubernetes/support/cluster.js';
import { ARCH, OS, readyNode } from '../kubernetes/support/fleet.js';
import { createCertificate } from '../support/certificates.js';
import { pushImage } from '../support/images.js';
import { acceptsConnections } from '../support/network.js';
import { until } from '../support/processes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import {
  exactly,
  inspectService,
  listTasks,
  removeServices,
  runningTasks,
  scheduling,
  waitForOrchestrator,
} from '../support/services.js';
import { startSwarm, type Swarm } from '../support/swarm.js';
import { architecturesOf, chartOf, CONFIG, deploymentOf, stackOf } from './inputs.js';
import { blocksIn, blockWith, makeProject } from './project.js';

let registry: Registry;
let swarm: Swarm;
let cluster: Awaited<ReturnType<typeof startCluster>>;
let web: string;

beforeAll(async () => {
  const nodes = ['amd64', 'arm64'].map((arch) => readyNode(arch, { [OS]: 'linux', [ARCH]: arch }));
  [registry, swarm, cluster] = await Promise.all([
    startRegistry(),
    startSwarm({ workers: ['i686'] }),
    startCluster(nodes),
  ]);
  web = (await pushImage(registry, 'team/web:1', ['linux/amd64'])).name;
});
afterAll(() => Promise.all([registry.stop(), swarm.stop(), cluster.stop()]));

const claimed = new Set<string>();

function recipe(page: string, fragment: string) {
  const text = blockWith('sh', page, fragment);
  claimed.add(text);
  return text;
}

const project = (files: Record<string, string>, helm?: 3 | 4) =>
  makeProject(files, { DOCKER_HOST: swarm.manager.host, KUBECONFIG: cluster.kubeconfig }, helm);
const chart = (name: string, image = web) => chartOf(deploymentOf(name, '{{ .Values.image }}'), image);
const deployed = (name: string) => cluster.api.get(`/apis/apps/v1/namespaces/default/deployments/${name}`);
const WRONG_FALLBACK = { [CONFIG]: 'fallback: { platforms: [linux/386] }\n' };

describe('the command', () => {
  const overview = recipe('command-line.md', 'inspect');
  const audits = [recipe('README.md', 'audit --cluster'), recipe('auditing.md', '--cluster swarm')];

  test('inspects, deploys, audits and saves; then the clusters are audited', async () => {
    const { attempt, read } = project({ 'stack.yml': stackOf({ web }), ...chart('overview') });
    const { stdout, failures } = await attempt(overview.replaceAll('registry.example', registry.host));
    // The audit fails, since the stack file itself was not placed.
    expect([failures, stdout]).toEqual([1, expect.stringMatching(/linux\/amd64 +sha256:.*1 at risk.*Saved 1 image/s)]);
    expect(await scheduling(swarm, 'shop_web')).toEqual(exactly('x86_64'));
    expect(architecturesOf(await deployed('overview'))).toEqual(['amd64']);
    expect(read('bundle.tar')).toContain(web);

    expect(await attempt(audits[0])).toMatchObject({ failures: 0, stdout: expect.stringMatching(/1 ok.*1 ok/s) });
    const blocked = /1 blocked from linux\/arm64.*1 blocked from linux\/arm64/s;
    expect(await attempt(audits[1])).toMatchObject({ failures: 2, stdout: expect.stringMatching(blocked) });
  });

  const [check, auditFile] = [
    recipe('kubernetes.md', '--check'),
    recipe('auditing.md', '--target linux/arm64 stack.yml'),
  ];
  test('checks and audits files', async () => {
    const { attempt } = project({ 'stack.yml': stackOf({ web }), 'manifests.yaml': deploymentOf('a', web) });
    expect(await attempt(check)).toMatchObject({
      failures: 1,
      stderr: expect.stringContaining('Deployment a would change'),
    });
    expect((await attempt(auditFile)).stdout).toContain('1 at risk; 1 blocked from linux/arm64');
  });

  const [placeRepository, checkRepository] = [recipe('gitops.md', '--write'), recipe('gitops.md', '--diff')];
  test('places a repository, which fails the check until then', async () => {
    const { attempt, run, read } = project({
      [CONFIG]: blockWith('yaml', 'gitops.md', 'fleet'),
      'deploy/a.yml': stackOf({ web }),
      'deploy/k8s/b.yaml': deploymentOf('b', web),
    });
    expect(await attempt(checkRepository)).toMatchObject({
      failures: 1,
      stdout: expect.stringMatching(/^\+.*x86_64/m),
    });
    await run(placeRepository + checkRepository);
    expect([read('deploy/a.yml'), read('deploy/k8s/b.yaml')]).toEqual([
      expect.stringContaining('x86_64'),
      expect.stringContaining('amd64'),
    ]);
  });

  const mirrored = recipe('registries.md', '--registry-config');
  test("follows the nodes' mirror", async () => {
    const { run } = project({
      'registries.yaml': `mirrors:\n  docker.io:\n    endpoint: [http://${registry.host}]\n`,
      'deployment.yml': deploymentOf('a', 'team/web:1'),
    });
    expect((await run(mirrored.replace('/etc/rancher/k3s/', ''))).stdout).toContain('amd64');
  });

  const label = recipe('windows.md', 'node update');
  test('a node is labelled', async () => {
    await project({}).run(label.replace('NODE', 'i686'));
    expect((await swarm.nodes()).map(({ Spec }) => Spec.Labels['windows-build'])).toContain('10.0.17763');
  });

  const webhook = recipe('webhook.md', '--tls-cert');
  test('serves the webhook', async () => {
    const { cert, key } = await createCertificate('webhook', { address: '127.0.0.1' });
    const server = project({ 'tls.crt': cert, 'tls.key': key }).start(`exec ${webhook}`);
    await until('the webhook', () => acceptsConnections('127.0.0.1', 8443).then(() => true), 30_000);
    server.kill();
    expect(await once(server, 'exit')).toEqual([0, null]);
  });
});

describe('a redeploy in an outage', () => {
  const kubernetes = recipe('pipelines.md', 'place --cluster kubernetes');
  test("leaves a Deployment's generation as it was", async () => {
    const { run } = project({ ...chart('outage'), ...WRONG_FALLBACK });
    await run(kubernetes);
    await registry.whileStopped(async () => {
      expect((await run(kubernetes)).stderr).toContain('[USED_PREVIOUS]');
      expect((await deployed('outage')).metadata.generation).toBe(1);
      await run(kubernetes.replace('--cluster kubernetes --namespace default', ''));
      expect((await deployed('outage')).metadata.generation).toBe(2);
    });
  });

  const stack = recipe('pipelines.md', '--stack shop');
  test("leaves a stack's task running", async () => {
    await removeServices(swarm);
    const { run } = project({ 'stack.yml': stackOf({ web }), ...WRONG_FALLBACK });
    await run(stack);
    await runningTasks(swarm, 'shop_web', 1);
    const deployment = async () => {
      const { ContainerSpec, Placement } = (await inspectService(swarm, 'shop_web')).Spec.TaskTemplate;
      await waitForOrchestrator(swarm, 'global');
      const tasks = (await listTasks(swarm, 'shop_web')).map((task) => [task.ID, task.DesiredState]);
      return [ContainerSpec, Placement?.Constraints, tasks];
    };
    const before = await deployment();
    await registry.whileStopped(async () => expect((await run(stack)).stderr).toContain('[USED_PREVIOUS]'));
    expect(await deployment()).toEqual(before);
    await run(stack);
    expect(await deployment()).toEqual(before);
  });
});

describe('Helm and Kustomize', () => {
  const [helm3, helm4] = [recipe('pipelines.md', 'args post-render'), recipe('pipelines.md', 'helm plugin install')];
  test('Helm 3 installs a placed release, and Helm 4 upgrades it in an outage with no rollout', async () => {
    const files = { ...chart('helm'), ...WRONG_FALLBACK };
    const [three, four] = [project(files, 3), project(files, 4)];
    expect((await three.run(`helm version --short\n${helm3}`)).stdout).toMatch(/^v3\./);
    expect(architecturesOf(await deployed('helm'))).toEqual(['amd64']);
    expect(JSON.parse(three.read('placement.json'))).toMatchObject({ warnings: [], changes: [{ name: 'helm' }] });

    const { stdout } = await registry.whileStopped(() => four.run(`helm version --short\n${helm4}`));
    expect(stdout).toMatch(/^v4\..*REVISION: 2/s);
    expect(JSON.parse(four.read('placement.json')).warnings).toMatchObject([{ code: 'USED_PREVIOUS' }]);
    expect((await deployed('helm')).metadata.generation).toBe(1);
  });

  const kustomize = recipe('pipelines.md', 'kustomize build');
  test('Kustomize places the image that its overlay sets', async () => {
    const { run } = project({
      'overlay/kustomization.yaml': `resources: [app.yaml]\nimages: [{ name: app, newName: "${web.slice(0, -2)}", newTag: "1" }]\ntransformers: [placement.yaml]\n`,
      'overlay/app.yaml': deploymentOf('kustomized', 'app'),
      'overlay/placement.yaml': blockWith('yaml', 'pipelines.md', 'kind: ImagePlacement'),
    });
    await run(kustomize);
    expect(architecturesOf(await deployed('kustomized'))).toEqual(['amd64']);
  });
});

test.each([
  ['--skip-interpolation', recipe('pipelines.md', '--skip-interpolation'), 'yes', './conf'],
  ['sed', recipe('pipelines.md', '| sed '), 'a$b', '${FOLDER}'],
])(
  'stack files that are merged with %s keep their $$, variables and relative paths',
  async (_, merge, fromFile, mounted) => {
    await removeServices(swarm);
    for (const { ID } of await swarm.docker.listConfigs()) await swarm.docker.getConfig(ID).remove();
    const { run, folder } = project({
      'base.yml': stackOf({ web: web.replace(/:1$/, ':${TAG}') }),
      'prod.yml': `version: '3.8'
services:
  web:
    environment: { HASH: 'user:$$apr1$$x' }
    env_file: ./conf/app.env
    volumes: ['${mounted}:/conf']
    configs: [site]
configs:
  site: { file: ./conf/site.txt }
`,
      'conf/app.env': `FROM_FILE=${fromFile}\n`,
      'conf/site.txt': 'hello',
    });
    await run(merge, { TAG: '1', FOLDER: './conf' });
    expect(await scheduling(swarm, 'shop_web')).toEqual(exactly('x86_64'));
    expect((await inspectService(swarm, 'shop_web')).Spec.TaskTemplate.ContainerSpec).toMatchObject({
      Env: [`FROM_FILE=${fromFile}`, 'HASH=user:$apr1$x'],
      Mounts: [{ Type: 'bind', Source: `${folder}/conf` }],
    });
    expect((await swarm.docker.listConfigs()).map(({ Spec }) => Spec?.Data)).toEqual([btoa('hello')]);
  },
);

describe('the air gap', () => {
  const [saveBundle, saveImages, load] = ['save -o bundle.tar', 'docker pull', 'docker load'].map((text) =>
    recipe('air-gap.md', text),
  );
  const [fromBundle, fromArchives] = ['--archive bundle.tar', '--combine'].map((text) => recipe('air-gap.md', text));

  test('is crossed by a plain and a pinned image, which then run on amd64 and on 386', async () => {
    await removeServices(swarm);
    const app = await pushImage(registry, 'gap/app:1', ['linux/amd64', 'linux/386', 'linux/arm64']);
    const single = await pushImage(registry, 'gap/single:1', ['linux/amd64']);
    const cache = await pushImage(registry, 'gap/cache:1', ['linux/amd64', 'linux/386']);
    await pushImage(registry, 'gap/cache:1', ['linux/s390x']);
    const { run } = project({
      'stack.yml': stackOf({ web: single.name, app: app.name, cache: `${cache.name}@${cache.digest}` }),
    });
    await run(saveBundle + saveImages);

    await registry.whileStopped(async () => {
      for (const [ARCH, machine, position] of [
        ['amd64', 'x86_64', 0],
        ['386', 'i686', 1],
      ] as const) {
        const engine = swarm.engines.get(machine)!;
        await run(load, { ARCH, DOCKER_HOST: engine.host });
        expect((await engine.docker.getImage(cache.name).inspect()).Id).toBe(cache.children[position].configDigest);
      }
      expect((await run(fromBundle.replace('--unpin', ''))).stderr).toContain('[PIN_NEEDS_REGISTRY]');
      await until('a rejected task', async () =>
        (await listTasks(swarm, 'shop_cache')).some(({ Status }) => Status.State === 'rejected'),
      );

      for (const steps of [fromBundle, fromArchives]) {
        await removeServices(swarm);
        expect([...new Set((await run(steps)).stderr.match(/\[[A-Z_]+\]/g))]).toEqual(['[STACK_DEPLOY_NARROWS]']);
        await runningTasks(swarm, 'shop_app', 2, app.name);
        expect(await scheduling(swarm, 'shop_web')).toEqual(exactly('x86_64'));
        await runningTasks(swarm, 'shop_cache', 2, cache.name);
      }
    });
  });
});

// test/real/docs/patches.test.ts runs these.
for (const fragment of ['kind: HelmRelease', 'mkdir -p placed', 'git diff']) recipe('gitops.md', fragment);

test("no recipe is left out, but for the project's own scripts", () => {
  const left = blocksIn('sh').filter(({ text }) => !claimed.has(text) && !/^npm /m.test(text));
  expect(left).toEqual([]);
});
