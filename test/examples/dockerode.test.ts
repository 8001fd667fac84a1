import Docker from 'dockerode';
import { expect, test } from 'vitest';
import { labelWindowsNodes } from '../../examples/label-windows-nodes.js';
import { jsonReply, startServer } from '../support/server.js';

// Against a stand-in for the Engine API. test/real/swarm runs the same example on a real swarm.

/** Answers a GET with the current value for its path, and records each POST. */
async function startEngine(state: Record<string, object>) {
  const server = await startServer(({ method, path }) => jsonReply(200, method === 'GET' ? state[path] : {}));
  const posts = () => server.requests.filter(({ method }) => method === 'POST');
  return { docker: new Docker({ host: '127.0.0.1', port: server.port }), posts };
}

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
