import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { pushImage } from '../support/images.js';
import { fromRoot, run, scratchDirectory } from '../support/processes.js';
import { startRegistry, type Registry } from '../support/registry.js';
import { exactly, inspectService, runningTasks, schedule, scheduling, serviceSpec } from '../support/services.js';
import { startSwarm, type Swarm } from '../support/swarm.js';

let registry: Registry;
let swarm: Swarm;

beforeAll(async () => {
  const standIns = ['win-2019', 'win-2022'].map((name) => ({ name, os: 'windows', architecture: 'x86_64' }));
  [registry, swarm] = await Promise.all([startRegistry(), startSwarm({ standIns })]);
  await swarm.updateNode('win-2019', { Labels: { 'windows-build': '10.0.17763', 'windows-build.known': 'true' } });
  await swarm.updateNode('win-2022', { Labels: { 'windows-build': '10.0.20348', 'windows-build.known': 'true' } });
  await pushImage(registry, 'web:1', ['linux/amd64', 'linux/arm64', 'unknown/unknown']);
  await pushImage(registry, 'agent:1', ['linux/amd64', 'linux/arm/v7']);
  await pushImage(registry, 'sensor:1', 'linux/arm/v6');
  await pushImage(registry, 'iis:1', ['windows/amd64:10.0.17763.5329', 'windows/amd64:10.0.20348.2227']);
});
afterAll(() => Promise.all([registry.stop(), swarm.stop()]));

const stack = () => `# Shared settings come through an anchor, which placing one service must not change for the others.
version: '3.8'

x-everywhere: &everywhere
  mode: global
  restart_policy: { condition: none }

services:
  web:
    image: ${registry.host}/web:\${WEB_TAG:-1}
    deploy: *everywhere
  agent:
    image: "${registry.host}/agent:1" # the CLI alone sends an image with 32-bit ARM to every Linux node
    deploy:
      <<: *everywhere
      labels: [team=edge]
  sensor:
    image: ${registry.host}/sensor:1
    deploy:
      replicas: 6
      restart_policy: { condition: none }
      placement:
        max_replicas_per_node: 1
  natural:
    image: ${registry.host}/web:1
    deploy:
      <<: *everywhere
      placement: { constraints: [node.platform.arch == arm64] }
  iis:
    image: ${registry.host}/iis:1
    deploy:
      <<: *everywhere
      placement:
        constraints:
          - node.platform.os_version >= 2022
`;

const expected = {
  web: ['x86_64', 'aarch64'],
  agent: ['x86_64', 'armv7l'],
  sensor: ['armv7l'],
  natural: ['aarch64'],
  iis: ['win-2022'],
};

const place = (args: string[], input?: string) =>
  run(process.execPath, [fromRoot('dist/cli/main.js'), 'place', ...args], { input });

async function deploy(name: string, text: string, flags: string[] = []) {
  await swarm.manager.cli(['stack', 'deploy', ...flags, '-c', '-', name], { input: text });
  for (const [service, nodes] of Object.entries(expected)) {
    expect.soft(await scheduling(swarm, `${name}_${service}`), service).toEqual(exactly(...nodes));
  }
}

test('docker stack deploy takes a placed file and schedules each service on its own nodes', async () => {
  const file = join(scratchDirectory('stack'), 'stack.yml');
  await writeFile(file, stack());
  await deploy('file', await place([file]));

  expect((await inspectService(swarm, 'file_agent')).Spec.Labels).toMatchObject({ team: 'edge' });
});

test('the constraints are enough when the CLI resolves nothing, from a Windows file on standard input', async () => {
  const placed = await place(['-'], `\uFEFF${stack().replaceAll('\n', '\r\n')}`);
  await deploy('piped', placed, ['--resolve-image=never']);
});

test('a 386 image needs --resolve-image=never, since the CLI adds a platform that no node reports', async () => {
  const { name } = await pushImage(registry, 'legacy:1', ['linux/386']);
  const deployment = 'deploy: { mode: global, restart_policy: { condition: none } }';
  const input = await place(['-'], `version: '3.8'\nservices:\n  app:\n    image: ${name}\n    ${deployment}\n`);

  await swarm.manager.cli(['stack', 'deploy', '-c', '-', 'resolved'], { input });
  expect(await scheduling(swarm, 'resolved_app')).toEqual({ admitted: [], stuck: ['i686'] });

  await swarm.manager.cli(['stack', 'deploy', '--resolve-image=never', '-c', '-', 'unresolved'], { input });
  expect(await scheduling(swarm, 'unresolved_app')).toEqual(exactly('i686'));
});

test('a pinned stack runs the digest that was placed', async () => {
  const { name, digest } = await pushImage(registry, 'pinned:1', ['linux/amd64']);
  const text = `version: '3.8'
services:
  app:
    image: ${name}
    networks: [host]
networks:
  host: { external: true }
`;
  const placed = await place(['--pin', '-'], text);
  await pushImage(registry, 'pinned:1', ['linux/arm64']);
  await swarm.manager.cli(['stack', 'deploy', '-c', '-', 'pinned'], { input: placed });

  expect(await runningTasks(swarm, 'pinned_app', 1, `${name}@${digest}`)).toHaveLength(1);
});

test('the output of docker service inspect is placed, and the swarm takes the spec back', async () => {
  const unplaced = serviceSpec(`${registry.host}/agent:1`, { mode: 'global' });
  await swarm.docker.createService({}, unplaced);

  const placed = await place(['-'], await swarm.manager.cli(['service', 'inspect', unplaced.Name]));
  const [{ Spec }] = JSON.parse(placed) as [{ Spec: typeof unplaced }];
  expect(await schedule(swarm, { ...Spec, Name: 'from-inspect' })).toEqual(exactly('x86_64', 'armv7l'));
});
