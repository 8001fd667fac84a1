// The manager and its scheduler are real. The Windows nodes are stand-ins that only describe themselves to it.
import { checkSwarmNodes, placeService, windowsNodeLabels } from 'image-placement';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { pushImage } from '../support/images.js';
import { startRegistry, type Registry } from '../support/registry.js';
import {
  exactly,
  inspectService,
  removeServices,
  schedule,
  scheduling,
  serviceSpec,
  updateService,
} from '../support/services.js';
import { startSwarm, type Swarm } from '../support/swarm.js';

// Each node's OSVersion. `future` is newer than any release.
const hosts = {
  '2016': '10.0.14393',
  '1709': '10.0.16299.15',
  '2019': '10.0.17763',
  '2022': '10.0.20348',
  '2025': '10.0.26100',
  future: '10.0.31000',
};
const labelled = Object.keys(hosts);
const windows = { buildLabel: 'windows-build' };
const pipe = { Type: 'npipe' as 'bind', Source: '\\\\.\\pipe\\docker_engine', Target: '\\\\.\\pipe\\docker_engine' };
const replicas = 9;

const pushed = {
  '2016': ['windows/amd64:10.0.14393.6796'],
  '2019': ['windows/amd64:10.0.17763.5329'],
  '2022': ['windows/amd64:10.0.20348.2227'],
  '2025': ['windows/amd64:10.0.26100.1742'],
  '2019-and-2022': ['windows/amd64:10.0.17763.5329', 'windows/amd64:10.0.20348.2227'],
  '2016-and-2019': ['windows/amd64:10.0.14393.6796', 'windows/amd64:10.0.17763.5329'],
  mixed: ['linux/amd64', 'windows/amd64:10.0.17763.5329'],
  versionless: ['windows/amd64'],
};

let registry: Registry;
let swarm: Swarm;
const image = (tag: string) => `${registry.host}/windows:${tag}`;

beforeAll(async () => {
  const standIns = [...labelled, 'unlabelled'].map((name) => ({ name, os: 'windows', architecture: 'x86_64' }));
  [registry, swarm] = await Promise.all([startRegistry(), startSwarm({ workers: [], standIns })]);
  for (const [name, version] of Object.entries(hosts)) {
    await swarm.updateNode(name, { Labels: windowsNodeLabels(version) });
  }
  for (const [tag, platforms] of Object.entries(pushed)) await pushImage(registry, `windows:${tag}`, platforms);
});
afterEach(() => removeServices(swarm));
afterAll(() => Promise.all([registry.stop(), swarm.stop()]));

describe.each(['replicated', 'global'] as const)('a %s service', (mode) => {
  /** `nodes` must get a task and pass the node check; no other node may, but for those in `inexact`. */
  async function expectNodes(
    nodes: string[],
    tag: string,
    service: Parameters<typeof serviceSpec>[1] = {},
    options: Parameters<typeof placeService>[1] = { windows },
    inexact: string[] = [],
  ) {
    const placed = await placeService(serviceSpec(image(tag), { mode, replicas, ...service }), { ...options });
    expect(await schedule(swarm, placed.spec)).toEqual(exactly(...nodes, ...inexact));
    const { eligible } = checkSwarmNodes(placed, await swarm.nodes());
    expect(eligible.map(({ name }) => name)).toEqual(expect.arrayContaining(nodes));
    if (inexact.length === 0) expect(eligible).toHaveLength(nodes.length);
    return placed;
  }

  test.each([
    ['2016', ['2016']],
    ['2019', ['2019']],
    ['2022', ['2022', '2025', 'future']],
    ['2025', ['2025', 'future']],
    ['2019-and-2022', ['2019', '2022', '2025', 'future']],
    ['versionless', [...labelled, 'unlabelled']],
  ])('of the image for %s goes to the builds that can run it', async (tag, nodes) => {
    await expectNodes(nodes, tag);
  });

  test('for a closed set of builds also reaches a build that is not known, and warns', async () => {
    const { warnings } = await expectNodes(['2016', '2019'], '2016-and-2019', {}, { windows }, ['future']);
    expect(warnings).not.toEqual([]);
  });

  test('for a closed set of builds avoids those in extraHostBuilds', async () => {
    const options = { windows: { ...windows, extraHostBuilds: [hosts.future] } };
    await expectNodes(['2016', '2019'], '2016-and-2019', {}, options);
  });

  test('for Linux and Windows keeps its Linux node', async () => {
    await expectNodes(['x86_64', '2019'], 'mixed', {}, { windows }, ['future', 'unlabelled']);
  });

  test('with Hyper-V isolation goes to every newer build', async () => {
    await expectNodes(['2019', '2022', '2025', 'future'], '2019', { container: { Isolation: 'hyperv' } });
  });

  test('honours minimumBuild', async () => {
    await expectNodes(['2025', 'future'], '2022', {}, { windows: { ...windows, minimumBuild: '2025' } });
  });

  test('with a named pipe needs 1709 or later, with or without a registry', async () => {
    const service = { container: { Mounts: [pipe] } };
    const nodes = ['1709', '2019', '2022', '2025', 'future'];
    await expectNodes(nodes, 'versionless', service);
    await expectNodes(nodes, 'absent', service, { windows, sources: [], fallback: { platforms: ['windows/amd64'] } });
  });

  test.each([
    ['==1809', ['2019']],
    ['!=ltsc2019', ['2016', '1709', '2022', '2025', 'future']],
    ['>=1709', ['1709', '2019', '2022', '2025', 'future']],
    ['>10.0.17763', ['2022', '2025', 'future']],
    ['<=17763', ['2016', '1709', '2019']],
    ['<1709', ['2016']],
  ])('with node.platform.os_version%s goes to those builds, from the spec or a fallback', async (comparison, nodes) => {
    const constraints = [`node.platform.os_version${comparison}`];
    const options = { windows: { extraHostBuilds: [hosts.future] } };
    await expectNodes(nodes, 'versionless', { placement: { Constraints: constraints } }, options);
    await expectNodes(nodes, 'absent', {}, { ...options, sources: [], fallback: { constraints } });
  });

  test('with no `buildLabel` avoids the nodes that are labelled with another known build, and warns', async () => {
    const { spec, warnings } = await placeService(serviceSpec(image('2019'), { mode, replicas }));
    expect(await schedule(swarm, spec)).toEqual(exactly('2019', 'future', 'unlabelled'));
    expect(warnings.map(({ message }) => message).join()).toMatch(/label/);
  });
});

test('Swarm itself accepts os_version and matches no node', async () => {
  const placement = { Constraints: [`node.platform.os_version==${hosts['2019']}`] };
  expect(await schedule(swarm, serviceSpec(image('2019'), { placement }))).toEqual(exactly());
});

test('an os_version constraint is still in force after the swarm has stored it and the image has changed', async () => {
  const placement = { Constraints: ['node.platform.os_version>=2022'] };
  const { spec } = await placeService(serviceSpec(image('2025'), { placement, replicas: 0 }));
  await swarm.docker.createService({}, spec);

  const live = (await inspectService(swarm, spec.Name)).Spec;
  live.TaskTemplate.ContainerSpec = { Image: image('2019-and-2022') };
  live.Mode = { Replicated: { Replicas: replicas } };
  await updateService(swarm, (await placeService(live)).spec);
  expect(await scheduling(swarm, spec.Name)).toEqual(exactly('2022', '2025', 'future'));
});
