import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { audit, deployService, placeFile, placeService, placeWorkload, swarmCluster } from 'image-placement';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { parse } from 'yaml';
import { AMD, ARM64, codes, thrown } from '../support/answers.js';
import { connect } from '../support/client.js';
import { failure } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';
import { reply } from '../support/server.js';
import { constraintsOf, imageOf, service, swarmNode, swarmPlatforms } from '../support/swarm.js';
import { startEngine } from './engine.js';

async function start() {
  const images = { 'intel:1': [AMD], 'both:1': [AMD, ARM64] };
  const [engine, registry] = await Promise.all([startEngine(), startRegistry({ images })]);
  const named = (Name: string, image = Name) => service(`${registry.host}/${image}:1`, undefined, { Name });
  return { engine, registry, named, cluster: swarmCluster(engine.docker) };
}

test('placing asks for the nodes and the live service, and only reads', async () => {
  const { engine, named, cluster } = await start();
  engine.add(named('intel'));
  const { spec, restarts } = await placeService(named('intel'), { cluster });
  // A running service is pinned only when its tasks are replaced anyway.
  expect([imageOf(spec), swarmPlatforms(spec), restarts]).toEqual([imageOf(named('intel')), [AMD], false]);
  expect(engine.routes()).toEqual(['GET /nodes', 'GET /services/intel']);
});

test('what the caller passes is not asked for', async () => {
  const { engine, named, cluster } = await start();
  const nodes = [swarmNode('pi', 'linux', 'aarch64')];
  const call = placeService(named('intel'), { cluster, nodes, previous: named('intel', 'both') });
  expect([(await failure(call)).code, engine.requests]).toEqual(['NO_COMMON_PLATFORM', []]);
});

test('with no argument it asks the engine at DOCKER_HOST', async () => {
  const { engine, named } = await start();
  vi.stubEnv('DOCKER_HOST', `tcp://${engine.host}`);
  onTestFinished(() => void vi.unstubAllEnvs());
  engine.build(imageOf(named('built')));
  const { spec } = await placeService(named('built'), { cluster: swarmCluster() });
  expect(constraintsOf(spec)).toEqual(['node.id==id-intel']);
  await engine.close();
  expect((await failure(audit(swarmCluster()))).message).toMatch(`at tcp://${engine.host} cannot be reached`);
});

describe("Docker's current context", () => {
  /** A folder as `docker context create prod` leaves it. */
  async function withContext(Host: string, config = '{"currentContext":"prod"}') {
    const folder = await mkdtemp(join(tmpdir(), 'contexts-'));
    const meta = join(folder, 'contexts/meta/6754af9632a2745e85c293e5aac0863370d9bd3330b9938c00cadfd215227d77');
    await mkdir(meta, { recursive: true });
    await writeFile(join(meta, 'meta.json'), JSON.stringify({ Name: 'prod', Endpoints: { docker: { Host } } }));
    await writeFile(join(folder, 'config.json'), config);
    vi.stubEnv('DOCKER_CONFIG', folder);
    for (const name of ['DOCKER_HOST', 'DOCKER_CONTEXT']) vi.stubEnv(name, '');
    onTestFinished(async () => {
      vi.unstubAllEnvs();
      await rm(folder, { recursive: true });
    });
  }

  test('is asked, unless DOCKER_HOST names an engine', async () => {
    const [prod, other] = await Promise.all([startEngine(), startEngine()]);
    await withContext(`tcp://${prod.host}`);
    await audit(swarmCluster());
    expect([prod.routes().includes('GET /nodes'), other.routes()]).toEqual([true, []]);
    vi.stubEnv('DOCKER_HOST', `tcp://${other.host}`);
    await audit(swarmCluster());
    expect(other.routes()).toContain('GET /nodes');
  });

  test.each([
    ['an ssh address', undefined, /in Docker's current context.*ssh -L/],
    ['a context that is gone', '{"currentContext":"gone"}', /context "gone" does not exist/],
    ['a damaged file', '{"currentContext":', /config\.json cannot be read/],
  ])('is never replaced by the local engine: %s', async (_, config, message) => {
    await withContext('ssh://user@prod.example', config);
    expect(await failure(audit(swarmCluster()))).toMatchObject({
      code: 'INVALID_OPTION',
      message: expect.stringMatching(message),
    });
  });
});

test('without a cluster, the error for a local build says how to place one', async () => {
  const { named } = await start();
  expect((await failure(placeService(named('built')))).message).toMatch(/local build.*`cluster`/);
});

test('a stack file gets the constraints that these nodes need, and its local build stays on its node', async () => {
  const { engine, registry, cluster } = await start();
  engine.build(`${registry.host}/built:1`);
  const lines = ['intel', 'both', 'built'].map((name) => `  ${name}:\n    image: ${registry.host}/${name}:1\n`);
  const { text } = await placeFile(`services:\n${lines.join('')}    build: .\n`, { cluster });
  const constraints = Object.values<any>(parse(text).services).map(({ deploy }) => deploy?.placement.constraints);
  expect(constraints).toEqual([
    ['node.platform.arch==x86_64'],
    undefined,
    expect.arrayContaining(['node.id==id-intel']),
  ]);
});

test("in an outage, a stack file's service that runs is left as it is", async () => {
  const { engine, registry, named, cluster } = await start();
  engine.add({ ...named('shop_web', 'both'), Labels: { 'com.docker.stack.namespace': 'shop' } });
  await registry.close();
  const file = `services:\n  web:\n    image: ${registry.host}/both:1\n`;
  const placed = await placeFile(file, { cluster, sources: [connect(registry, { retries: 0 }).client] });
  expect([placed.text, codes(placed)]).toEqual([file, ['USED_PREVIOUS']]);
});

test.each([
  [2, ['GET /nodes', 'GET /services/s0', 'GET /services/s1']],
  [9, ['GET /nodes', 'GET /services']],
])('a file of %i services keeps the live pin in an outage', async (count, routes) => {
  const { engine, registry, named, cluster } = await start();
  const specs = Array.from({ length: count }, (_, at) => named(`s${at}`, 'intel'));
  const deployed = [];
  for (const spec of specs) deployed.push((await deployService(engine.docker, spec)).spec);
  await registry.close();
  engine.requests.length = 0;
  const { text } = await placeFile(JSON.stringify(specs), {
    cluster,
    sources: [connect(registry, { retries: 0 }).client],
  });
  expect(JSON.parse(text)).toEqual(deployed);
  expect(engine.routes().sort()).toEqual([`GET /images/${imageOf(specs[0])}/json`, ...routes]);
});

test('an audit judges every service by the nodes, and is clean once they are deployed through us', async () => {
  const { engine, named, cluster } = await start();
  const specs = ['intel', 'both', 'built'].map((name) => named(name));
  engine.build(imageOf(specs[2]));
  for (const spec of specs) engine.add(spec);
  const statuses = async () =>
    Object.fromEntries((await audit(cluster)).items.map(({ name, status }) => [name, status]));
  expect(await statuses()).toMatchObject({ intel: 'at-risk', both: 'ok' });
  expect(engine.routes()).toEqual(expect.arrayContaining(['GET /services', 'GET /tasks', 'GET /nodes']));
  for (const spec of specs) await deployService(engine.docker, spec);
  expect(await statuses()).toEqual({ intel: 'ok', both: 'ok', built: 'ok' });
});

test('an audit warns of tasks that it may not read, and needs the nodes or a fleet', async () => {
  const { engine, named, cluster } = await start();
  engine.add(named('intel'));
  engine.inject(/tasks|nodes/, reply(403));
  expect(await failure(audit(cluster))).toMatchObject({
    code: 'DENIED',
    message: expect.stringContaining('GET /nodes'),
  });
  const { items, warnings = [] } = await audit(cluster, { fleet: [AMD, ARM64] });
  expect([items[0].status, codes({ warnings })]).toEqual(['at-risk', ['NOT_PERMITTED', 'NOT_PERMITTED']]);
});

test('a silent engine fails the call at the time limit', async () => {
  const { engine, named } = await start();
  engine.inject(/GET/, () => {});
  const cluster = swarmCluster(engine.docker, { timeoutMs: 50 });
  expect((await failure(placeService(named('both'), { cluster }))).code).toBe('TIMEOUT');
});

test('a malformed argument, or a spec for Kubernetes, is refused', async () => {
  const { engine, named, cluster } = await start();
  const calls: any[][] = [
    ['tcp://manager'],
    [{ modem: {} }],
    [engine.docker, { timeoutMs: 0 }],
    [engine.docker, { wait: 1 }],
  ];
  for (const given of calls) expect(thrown(() => swarmCluster(...given)).code).toBe('INVALID_OPTION');
  expect((await failure(placeService(named('both'), { cluster: engine.docker as any }))).message).toContain(
    'swarmCluster',
  );
  const pod = { containers: [{ name: 'a', image: imageOf(named('both')) }] };
  expect((await failure(placeWorkload(pod, { cluster }))).message).toContain('`cluster` is for Swarm');
});
