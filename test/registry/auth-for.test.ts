import Docker from 'dockerode';
import { staticCredentials } from 'image-placement';
import { expect, test } from 'vitest';
import { scratch } from '../cli/support.js';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';
import { deadHost, jsonReply, reply, startServer } from '../support/server.js';

const auth = { username: 'u', password: 'a~b?' };
const WRONG = { username: 'u', password: 'wrong' };

/** As strict as Go's base64.URLEncoding, which the Docker Engine uses. */
function decode(header: string | undefined) {
  expect(header).toMatch(/^(?:[\w-]{4})*(?:[\w-]{2}==|[\w-]{3}=)?$/);
  return JSON.parse(Buffer.from(header!, 'base64url').toString());
}

test.each(['a~b?', 'a~b?>', 'a~b?>ÿ?', '???>>>~~~'])(
  'apocas/docker-modem#123: the password %s is in URL-safe base64 with padding',
  async (password) => {
    const login = { username: 'u', password };
    const registry = await startRegistry({ auth: login });
    const header = await connect(registry, withLogins(login)).client.authFor(`${registry.host}/sample/web:1`);
    expect(header?.base64).toMatch(/[-_]/);
    expect(decode(header?.base64)).toEqual({ ...login, serveraddress: registry.host });
  },
);

test('dockerode sends it as X-Registry-Auth', async () => {
  const registry = await startRegistry({ auth });
  const engine = await startServer(() => jsonReply(201, { ID: 'service' }));
  const login = await connect(registry, withLogins(auth)).client.authFor(`${registry.host}/sample/web:1`);
  await new Docker({ host: '127.0.0.1', port: engine.port }).createService(login ?? {}, { Name: 'web' });
  expect(decode(engine.requests[0].headers['x-registry-auth'])).toMatchObject(auth);
});

test('it is the login that worked, and after a look-up it costs no request', async () => {
  const registry = await startRegistry({ auth });
  const image = `${registry.host}/sample/web:1`;
  expect(decode((await connect(registry, withLogins(WRONG, auth)).client.authFor(image))?.base64)).toMatchObject(auth);

  const { client } = connect(registry, withLogins(WRONG, auth));
  const { digest } = await client.resolve(image);
  const requests = registry.requests.length;
  for (const name of [image, `${image}@${digest}`]) {
    expect(decode((await client.authFor(name))?.base64)).toMatchObject(auth);
  }
  expect(registry.requests).toHaveLength(requests);
});

test('for a public image it is an empty login, which costs no request after a look-up', async () => {
  const registry = await startRegistry();
  const image = `${registry.host}/sample/web:1`;
  expect(decode((await connect(registry).client.authFor(image))?.base64)).toEqual({});

  const { client } = connect(registry);
  await client.resolve(image);
  const requests = registry.requests.length;
  expect([decode((await client.authFor(image))?.base64), registry.requests.length]).toEqual([{}, requests]);
});

test("behind a mirror that needs a login, it is empty only if the image's own registry needs none", async () => {
  const [mirror, open, closed] = [await startRegistry({ auth }), await startRegistry(), await startRegistry({ auth })];
  const credentials = staticCredentials({ [mirror.host]: auth });
  const { client } = connect(mirror, { credentials, hosts: { '*': { mirrors: [mirror.host] } } });
  expect(decode((await client.authFor(`${open.host}/sample/web:1`))?.base64)).toEqual({});
  expect(await client.authFor(`${closed.host}/sample/web:1`)).toBeUndefined();
});

test("after a mirror has served the image, it is the registry's first login, whichever the mirror took", async () => {
  const [first, second] = ['first', 'second'].map((username) => ({ username, password: `${username}-secret` }));
  const [mirror, origin] = [await startRegistry({ auth }), await startRegistry({ auth: first })];
  const { client, resolve } = connect(origin, {
    credentials: ({ registry }) => (registry === mirror.host ? [WRONG, auth] : [first, second]),
    hosts: { [origin.host]: { mirrors: [mirror.host] } },
  });
  await resolve('sample/web:1');
  expect(origin.requests).toEqual([]);
  const header = await client.authFor(`${origin.host}/sample/web:1`);
  expect(decode(header?.base64)).toEqual({ ...first, serveraddress: origin.host });
});

test('with no login on file it is undefined unless anonymous access works, so Swarm keeps its login', async () => {
  const [registry, host] = [await startRegistry(), await deadHost()];
  const cache = { directory: scratch('cache') };
  await connect(registry, { cache }).resolve('sample/web:1');
  registry.setAuth(auth);
  const { client } = connect(registry, { cache, retries: 0 });
  expect(await client.authFor(`${registry.host}/sample/web:1`)).toBeUndefined();
  expect(await client.authFor(`${host}/app:1`)).toBeUndefined();
});

test.each([
  [auth, auth],
  [{ identityToken: 'refresh' }, { identitytoken: 'refresh' }],
  [{ registryToken: 'bearer' }, { registrytoken: 'bearer' }],
])('in an outage it is the first login on file: %j', async (login, fields) => {
  const host = await deadHost();
  const { client } = connect({ host }, { ...withLogins(login, WRONG), retries: 0 });
  expect(decode((await client.authFor(`${host}/app:1`))?.base64)).toEqual({ ...fields, serveraddress: host });
});

test('after a timeout it does not wait a second time', async () => {
  const registry = await startRegistry({ auth });
  registry.inject(faults.silence);
  const { client, resolve } = connect(registry, { ...withLogins(auth), timeoutMs: 1000 });
  await failure(resolve('sample/web:1'));
  expect(decode((await client.authFor(`${registry.host}/sample/web:1`))?.base64)).toMatchObject(auth);
  expect(registry.requests).toHaveLength(1);
});

test("an abort rejects with the signal's reason", async () => {
  const registry = await startRegistry({ auth });
  const controller = new AbortController();
  registry.inject(() => controller.abort('enough'));
  const { client } = connect(registry, withLogins(auth));
  await expect(client.authFor(`${registry.host}/sample/web:1`, controller)).rejects.toBe('enough');
});

test('a login from which a public image is hidden gives way to none', async () => {
  const registry = await startRegistry({
    front: ({ kind, headers }, content) => {
      if (kind === 'token') return jsonReply(200, { token: headers.authorization ? 'user' : 'guest' });
      if (!headers.authorization) return reply(401, '', { 'www-authenticate': `Bearer realm="${registry.url}/token"` });
      return headers.authorization === 'Bearer guest' ? content() : reply(404);
    },
  });
  const { client, resolve } = connect(registry, withLogins(auth));
  expect((await resolve('sample/web:1')).warnings).toMatchObject([{ code: 'LOGIN_REFUSED' }]);
  expect(decode((await client.authFor(`${registry.host}/sample/web:1`))?.base64)).toEqual({});
});
