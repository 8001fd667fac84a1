import { archiveSource, placeWorkload, saveBundle, staticCredentials } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { folderOf, run, scratch } from '../cli/support.js';
import { connect } from '../support/client.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import { reply, startSilentServer } from '../support/server.js';
import { folderWith, urlsFor } from './support.js';

const auth = { username: 'ci', password: 'hunter2' };
const images = { 'app:1': 'linux/arm64' };

async function redirectingTo(origin: Registry) {
  const mirror = await startRegistry();
  mirror.inject((_, { url }) => reply(307, '', { location: origin.url + url.pathname }));
  return mirror;
}

describe('under mirrorsOnly', () => {
  const only = (origin: Registry, mirrors: Registry[], key = origin.host) =>
    connect(origin, {
      hosts: { [key]: { mirrors: mirrors.map(({ host }) => host), mirrorsOnly: true } },
      credentials: staticCredentials({ [origin.host]: auth }),
    });

  test.each(['its own key', '*'])('a redirect to the registry is refused: %s', async (key) => {
    const origin = await startRegistry({ images, auth });
    const { resolve } = only(origin, [await redirectingTo(origin)], key === '*' ? key : undefined);
    expect(await failure(resolve('app:1'))).toMatchObject({
      code: 'DENIED',
      message: expect.stringContaining('mirrorsOnly'),
    });
    expect(origin.connections()).toBe(0);
  });

  test("the registry's token service is refused, and the next mirror is asked", async () => {
    const [origin, proxy, mirror] = [await startRegistry(), await startRegistry(), await startRegistry({ images })];
    proxy.inject(() => reply(401, '', { 'www-authenticate': `Bearer realm="${origin.url}/token"` }));
    expect(platformsOf(await only(origin, [proxy, mirror]).resolve('app:1'))).toEqual(['linux/arm64']);
    expect(origin.connections()).toBe(0);
  });

  test('another registry cannot redirect to it either', async () => {
    const origin = await startRegistry({ images });
    const other = await redirectingTo(origin);
    expect((await failure(only(origin, []).client.resolve(`${other.host}/app:1`))).code).toBe('DENIED');
    expect(origin.connections()).toBe(0);
  });

  test("a redirect to a mirror's storage is followed", async () => {
    const [origin, storage] = [await startRegistry(), await startRegistry({ images })];
    const { resolve } = only(origin, [await redirectingTo(storage)], '*');
    expect(platformsOf(await resolve('app:1'))).toEqual(['linux/arm64']);
  });

  test.each([
    ['registry-1.docker.io', 'app:1', 'library/app/manifests/1?ns=docker.io'],
    ['docker.io', 'registry-1.docker.io/library/app:1', 'library/app/manifests/1?ns=docker.io'],
    ['a.test:443', 'a.test/app:1', 'app/manifests/1?ns=a.test'],
    ['a.test', 'a.test:443/app:1', 'app/manifests/1?ns=a.test%3A443'],
  ])('the key %s covers %s', async (key, image, path) => {
    const hosts = { [key]: { mirrors: ['m.test'], mirrorsOnly: true } };
    expect(await urlsFor([], image, { hosts })).toEqual([`https://m.test/v2/${path}`]);
  });
});

test.each([
  ['is followed', undefined, 'resolved'],
  ['gets no login and no token', auth, 'DENIED'],
])('a redirect to a blocked registry %s', async (_, originAuth, expected) => {
  const origin = await startRegistry({ images, auth: originAuth });
  const mirror = await redirectingTo(origin);
  const table = `[[registry]]\nlocation = "${origin.host}"\nblocked = true\n[[registry.mirror]]\nlocation = "${mirror.host}"`;
  const { resolve } = connect(origin, {
    registryConfig: folderWith({ 'registries.conf': table })(),
    credentials: staticCredentials({ [origin.host]: auth }),
  });
  const outcome = await resolve('app:1').then(
    () => 'resolved',
    ({ code }) => code,
  );
  expect([outcome, origin.count('token')]).toEqual([expected, 0]);
  expect(origin.requests.filter(({ headers }) => headers.authorization)).toEqual([]);
});

describe('a short name', () => {
  const search = (...hosts: string[]) => `unqualified-search-registries = ${JSON.stringify(hosts)}\n`;
  const ALIAS = '[aliases]\napp = "quay.test/team/web"\n';
  const HUB = 'registry-1.docker.io/v2/library/app/manifests/1';

  test.each([
    [ALIAS, '', 'app:1', 'quay.test/v2/team/web/manifests/1'],
    [ALIAS, '', 'app', 'quay.test/v2/team/web/manifests/latest'],
    [ALIAS, '', 'docker.io/app:1', HUB],
    [ALIAS, '[aliases]\napp = ""', 'app:1', HUB],
    [`${search('a.test', 'b.test')}${ALIAS}`, '', 'app:1', 'quay.test/v2/team/web/manifests/1'],
    [search('a.test', 'b.test'), search('c.test'), 'team/app:1', 'c.test/v2/team/app/manifests/1'],
    [search('a.test', 'b.test'), '', 'docker.io/app:1', HUB],
    [search('docker.io'), '', 'app:1', HUB],
    [`${ALIAS}[[registry]]\nprefix = "quay.test"\nlocation = "m.test"`, '', 'app:1', 'm.test/v2/team/web/manifests/1'],
  ])('with %j and the drop-in %j, %s is asked of %s', async (main, dropIn, image, url) => {
    const path = folderWith({ 'registries.conf': main, 'registries.conf.d/a.conf': dropIn });
    expect(await urlsFor(path(), image)).toEqual([`https://${url}`]);
  });

  test.each([
    [search('docker.io', 'a.test'), 'INVALID_REFERENCE', /ambiguous.*docker.io, a.test/],
    ['[aliases]\napp = "web"', 'INVALID_OPTION', /:2: .*a name with a registry/],
    [search('https://a.test'), 'INVALID_OPTION', /:1: .*no scheme/],
  ])('with %j is an error', async (text, code, message) => {
    const error = await failure(urlsFor(folderWith({ 'registries.conf': text })(), 'app:1'));
    expect(error).toMatchObject({ code, message: expect.stringMatching(message) });
  });

  test('keeps its spelling when it is pinned, and when it is saved in a bundle', async () => {
    const [registry, hub] = [await startRegistry(), await startSilentServer()];
    const digest = registry.push('team/web:1', ['linux/arm64']);
    const { client } = connect(registry, {
      registryConfig: folderWith({ 'registries.conf': `[aliases]\napp = "${registry.host}/team/web"` })(),
      hosts: { 'docker.io': { mirrors: [hub.host], mirrorsOnly: true } },
    });
    const { spec } = await placeWorkload({ containers: [{ image: 'app:1' }] }, { sources: [client], pin: true });
    expect(spec.containers[0].image).toBe(`app:1@${digest}`);
    const bare = await placeWorkload({ containers: [{ image: 'app:1' }] }, { sources: [client], pin: 'digest-only' });
    expect(bare.spec.containers[0].image).toBe(`app@${digest}`);

    const path = scratch('bundle.tar');
    await saveBundle(['app:1'], path, { registry: client });
    expect([(await archiveSource(path).resolve('app:1')).digest, hub.connections()]).toEqual([digest, 0]);
  });

  test("cannot share a bundle with Docker Hub's image of that name", async () => {
    const registry = await startRegistry({ images: { 'web:1': 'linux/arm64', 'library/app:1': 'linux/amd64' } });
    const { client } = connect(registry, {
      registryConfig: folderWith({ 'registries.conf': `[aliases]\napp = "${registry.host}/web"` })(),
      hosts: { 'docker.io': { mirrors: [registry.host], mirrorsOnly: true } },
    });
    const saving = saveBundle(['app:1', 'docker.io/library/app:1'], scratch('bundle.tar'), { registry: client });
    expect((await failure(saving)).message).toContain('are two images');
  });
});

test('k3s\'s settings under "*" are for a registry with no mirrors, and never for a mirror', async () => {
  const server = await startRegistry({ images, tls: true });
  const resolveWith = (mirrors: object) => {
    const text = JSON.stringify({ mirrors, configs: { '*': { tls: { insecure_skip_verify: true } } } });
    return connect({ host: server.host }, { registryConfig: folderWith({ 'registries.yaml': text })() });
  };
  expect(platformsOf(await resolveWith({}).resolve('app:1'))).toEqual(['linux/arm64']);

  const origin = await startRegistry({ images: {} });
  const { client } = resolveWith({ [origin.host]: { endpoint: [server.url] } });
  expect((await failure(client.resolve(`${origin.host}/app:1`))).message).toContain(`${server.host} (TLS)`);
});

describe.each(['!abc', '!abc def', '&abc', '#abc', '*abc'])('`password: %s` is not sent as another one', (value) => {
  test.each([
    ['--registry-config', 'configs:\n  HOST:\n    auth:\n      username: ci\n      password: VALUE\n'],
    ['--config', 'credentials:\n  HOST:\n    username: ci\n    password: VALUE\n'],
    ['--pull-secret', 'auths:\n  HOST:\n    username: ci\n    password: VALUE\n'],
  ])('from %s', async (flag, template) => {
    const registry = await startRegistry({ images, auth });
    const cwd = folderOf({ 'logins.yaml': template.replace('HOST', registry.host).replace('VALUE', value) });
    const { code, stderr } = await run(['inspect', flag, 'logins.yaml', `${registry.host}/app:1`], { cwd });
    expect(stderr).toMatch(flag === '--pull-secret' ? /logins\.yaml/ : /logins\.yaml:\d.*\[INVALID_OPTION\]/);
    expect([code > 0, stderr.includes('abc')]).toEqual([true, false]);
    expect(registry.requests.filter(({ headers }) => headers.authorization?.startsWith('Basic'))).toEqual([]);
  });
});

test("k3s's password may be left empty beside `auth`", async () => {
  const registry = await startRegistry({ images, auth });
  const login = { username: 'ci', password: null, auth: btoa('ci:hunter2') };
  const path = folderWith({ 'registries.yaml': JSON.stringify({ configs: { [registry.host]: { auth: login } } }) });
  expect(platformsOf(await connect(registry, { registryConfig: path() }).resolve('app:1'))).toEqual(['linux/arm64']);
});
