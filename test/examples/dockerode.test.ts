import Docker from 'dockerode';
import { expect, onTestFinished, test, vi } from 'vitest';
import { deployIfItFits } from '../../examples/check-nodes.js';
import { labelWindowsNodes } from '../../examples/label-windows-nodes.js';
import { deploy } from '../../examples/swarm-update.js';
import { connect, withLogins } from '../support/client.js';
import { startRegistry } from '../support/registry.js';
import { jsonReply, startServer } from '../support/server.js';
import { service, swarmNode, swarmPlatforms } from '../support/swarm.js';

// Against a stand-in for the Engine API. test/real/swarm runs the same examples on a real swarm.

const auth = { username: 'ci', password: 'a~b?' };

/** Answers a GET with the current value for its path, and records each POST. */
async function startEngine(state: Record<string, object>) {
  const server = await startServer(({ method, path }) => jsonReply(200, method === 'GET' ? state[path] : {}));
  const posts = () => server.requests.filter(({ method }) => method === 'POST');
  return { docker: new Docker({ host: '127.0.0.1', port: server.port }), posts };
}

function capture(method: 'log' | 'warn') {
  const spy = vi.spyOn(console, method).mockImplementation(() => {});
  onTestFinished(() => spy.mockRestore());
  return () => spy.mock.calls.join('\n');
}

test('swarm-update creates with the login, and in an outage updates with the same spec', async () => {
  const registry = await startRegistry({ auth });
  const { client } = connect(registry, { ...withLogins(auth), retries: 0 });
  const services = [{ ID: 'other', Spec: { Name: 'app-2' } }] as object[];
  const { docker, posts } = await startEngine({ '/services': services });
  const wanted = service(`${registry.host}/sample/tool:1`);

  await deploy(docker, client, wanted);
  const Spec = JSON.parse(posts()[0].body);
  expect([posts()[0].path, swarmPlatforms(Spec)]).toEqual(['/services/create', ['linux/amd64']]);

  services.push({ ID: 'ours', Version: { Index: 7 }, Spec });
  await registry.close();
  const warned = capture('warn');
  await deploy(docker, client, wanted);
  const { path, url, body } = posts()[1];
  expect([path + url.search, JSON.parse(body)]).toEqual(['/services/ours/update?version=7', Spec]);
  expect(warned()).toContain('keeps its previous placement');
  for (const { headers } of posts()) {
    expect(JSON.parse(Buffer.from(headers['x-registry-auth']!, 'base64url').toString())).toMatchObject(auth);
  }
});

test('check-nodes deploys only if some node fits, and otherwise prints the reasons', async () => {
  const registry = await startRegistry();
  const { docker, posts } = await startEngine({ '/nodes': [swarmNode('pi', 'linux', 'armv7l')] });
  const run = (name: string) => deployIfItFits(docker, connect(registry).client, service(`${registry.host}/${name}`));
  const printed = capture('log');

  expect([await run('sample/tool:1'), posts().length]).toEqual([false, 0]);
  expect(printed()).toContain('pi: needs linux/amd64; node is linux/arm/v7');
  expect([await run('sample/web:1'), posts().length]).toEqual([true, 1]);
});

test('label-windows-nodes adds the build to the labels of each Windows node', async () => {
  const manager = await startEngine({ '/nodes/w': { Version: { Index: 3 }, Spec: { Labels: { zone: 'a' } } } });
  const engines = await Promise.all([
    startEngine({ '/info': { OSType: 'linux', OSVersion: '12', Swarm: { NodeID: 'l' } } }),
    startEngine({ '/info': { OSType: 'windows', OSVersion: '10.0.17763', Swarm: { NodeID: 'w' } } }),
  ]);
  await labelWindowsNodes(
    manager.docker,
    engines.map(({ docker }) => docker),
  );

  expect(manager.posts().map(({ path, body }) => [path, JSON.parse(body).Labels])).toEqual([
    ['/nodes/w/update', { zone: 'a', 'windows-build': '10.0.17763', 'windows-build.known': 'true' }],
  ]);
});

test.each([
  [1, true],
  [9, false],
])('swarm-update reads the service again after %i updates out of sequence', async (refusals, succeeds) => {
  const registry = await startRegistry();
  let version = 0;
  const server = await startServer(({ method }) => {
    if (method === 'GET')
      return jsonReply(200, [{ ID: 'ours', Version: { Index: (version += 1) }, Spec: { Name: 'app' } }]);
    return version > refusals ? jsonReply(200, {}) : jsonReply(500, { message: 'update out of sequence' });
  });
  const docker = new Docker({ host: '127.0.0.1', port: server.port });
  const outcome = await deploy(docker, connect(registry).client, service(`${registry.host}/sample/tool:1`)).catch(
    String,
  );
  const versions = server.requests.flatMap(({ url }) => url.searchParams.get('version') ?? []);
  expect([typeof outcome === 'object', versions]).toEqual([
    succeeds,
    succeeds ? ['1', '2'] : ['1', '2', '3', '4', '5'],
  ]);
});
