import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { after, test } from 'node:test';
import type Dockerode from 'dockerode';
import { deployService } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { serve } from './serve.js';

const login = { username: 'ci', password: 'right-password' };
const registry = await startTestRegistry({ auth: login, images: { 'web:1': ['linux/arm64'] } });
after(() => registry.close());

const authconfig = { ...login, serveraddress: registry.host };
const service = (...Env: string[]) => ({
  Name: 'web',
  TaskTemplate: { ContainerSpec: { Image: `${registry.host}/web:1`, Env } },
});
const NODE = {
  ID: 'node-1',
  Spec: { Role: 'manager', Availability: 'active' },
  Description: { Hostname: 'arm', Platform: { OS: 'linux', Architecture: 'aarch64' } },
  Status: { State: 'ready' },
};

for (const name of ['dockerode-3', 'dockerode-4', 'dockerode']) {
  const Docker: typeof Dockerode = createRequire(import.meta.url)(name);

  test(`${name} creates a service, leaves it, and updates it after a conflict`, async (t) => {
    const writes: unknown[] = [];
    let live: { ID: string; Version: { Index: number }; Spec: Dockerode.ServiceSpec } | undefined;
    const port = await serve(t, ({ method, url, headers }, body) => {
      if (url === '/nodes') return [200, [NODE]];
      if (method === 'GET') return url === '/services/web' && live ? [200, live] : [404, { message: 'not found' }];
      writes.push([url, JSON.parse(Buffer.from(String(headers['x-registry-auth']), 'base64').toString())]);
      const isConflict = writes.length === 2;
      live = { ID: 'id-1', Version: { Index: writes.length }, Spec: isConflict ? live?.Spec : JSON.parse(body) };
      return isConflict ? [500, { message: 'update out of sequence' }] : [200, { ID: 'id-1' }];
    });
    const docker = new Docker({ protocol: 'http', host: '127.0.0.1', port });

    const actions = [];
    for (const spec of [service('A=1'), service('A=1'), service('A=é')])
      actions.push((await deployService(docker, spec, { authconfig })).action);
    assert.deepEqual(actions, ['created', 'unchanged', 'updated']);
    const urls = ['/services/create', '/services/id-1/update?version=1', '/services/id-1/update?version=2'];
    assert.deepEqual(
      writes,
      urls.map((url) => [url, authconfig]),
    );
    assert.match(JSON.stringify(live?.Spec), /web:1@sha256:.*"A=é".*"Platforms":.*"(arm64|aarch64)"/);
  });

  test(`${name} gives up on a silent engine, and closes the connection`, { timeout: 20_000 }, async (t) => {
    const closed: Promise<unknown>[] = [];
    const port = await serve(t, ({ socket }) => void closed.push(once(socket, 'close')));
    const docker = new Docker({ protocol: 'http', host: '127.0.0.1', port });
    await assert.rejects(deployService(docker, service(), { timeoutMs: 300 }), { code: 'TIMEOUT' });
    await Promise.all(closed);
  });
}
