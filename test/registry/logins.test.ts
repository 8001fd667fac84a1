import { placeService, pullSecretCredentials, RegistryClient, staticCredentials } from 'image-placement';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { auths, base64, createHome, pullSecret } from '../support/logins.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { acr, dockerHub } from '../support/profiles.js';
import { startRegistry } from '../support/registry.js';
import { errorReply, jsonReply } from '../support/server.js';
import { startVendor } from '../support/vendor.js';

const auth = { username: 'ci', password: 'pa:ss wörd' };
const LOGIN = 'ci:pa:ss wörd';
const WRONG = { username: 'ci', password: 'wrong' };
const WEB = 'sample/web:1';
const codes = ({ warnings }: { warnings: { code: string }[] }) => warnings.map(({ code }) => code);
const posix = test.skipIf(process.platform === 'win32');

async function hubWithImages() {
  const hub = await startVendor(dockerHub);
  for (const name of ['public/app:1', 'private/app:1']) hub.push(name, ['linux/amd64']);
  return hub;
}

describe.each(['basic', 'bearer'] as const)('with %s auth', (scheme) => {
  const start = () => startRegistry({ auth: { ...auth, scheme } });

  test.each<[string, (home: ReturnType<typeof createHome>, config: object) => unknown]>([
    ['config.json (testcontainers/testcontainers-node#838)', (home, config) => home.config(config)],
    ['DOCKER_AUTH_CONFIG', (home, config) => (home.env.DOCKER_AUTH_CONFIG = JSON.stringify(config))],
    ["Podman's auth.json", (home, config) => home.write('run/containers/auth.json', config)],
    [
      'DOCKER_CONFIG',
      (home, config) => {
        home.write('ci/config.json', config);
        home.env.DOCKER_CONFIG = home.path('ci');
      },
    ],
  ])('a client with no options finds the login in %s', async (_name, store) => {
    const [registry, home] = [await start(), createHome()];
    store(home, auths({ [registry.host]: LOGIN }));
    for (const [name, value] of Object.entries(home.env)) vi.stubEnv(name, value);
    onTestFinished(() => void vi.unstubAllEnvs());
    const Image = `${registry.host}/${WEB}`;
    expect((await new RegistryClient().resolve(Image)).warnings).toEqual([]);
    expect((await placeService({ TaskTemplate: { ContainerSpec: { Image } } })).images[0].decidedBy).toBe('source');
    expect((await failure(new RegistryClient({ credentials: [] }).resolve(Image))).code).toBe('DENIED');
  });

  test('every pull secret and every provider is tried', async () => {
    const registry = await start();
    const secret = (login: string) => pullSecret(auths({ [`*.0.0.1:${registry.port}`]: login }));
    const credentials = [
      () => Promise.reject(new Error('the vault is sealed')),
      staticCredentials({ [registry.host]: WRONG }),
      pullSecretCredentials([secret('old:login'), secret(LOGIN)]),
    ];
    expect((await connect(registry, { credentials }).resolve(WEB)).warnings).toEqual([]);
  });

  test('a long-lived client picks up a password that was rotated in config.json', async () => {
    const [registry, home] = [await start(), createHome()];
    const { client, resolve } = connect(registry, { credentials: home.provider() });
    expect((await failure(resolve(WEB))).code).toBe('DENIED');
    for (const password of ['first', 'second']) {
      registry.setAuth({ username: 'ci', password, scheme });
      home.config(auths({ [registry.host]: `ci:${password}` }));
      expect((await resolve(WEB)).warnings).toEqual([]);
      expect(atob((await client.authFor(`${registry.host}/${WEB}`))!.base64)).toContain(password);
    }
  });

  posix('a helper runs once for many images, and once more when its password is refused', async () => {
    const [registry, home] = [await start(), createHome()];
    const names = Array.from({ length: 100 }, (_, at) => `app${at}:1`);
    for (const name of names) registry.push(name, ['linux/amd64']);
    home.config({ credHelpers: { [registry.host]: 'cloud' } });
    const { resolve } = connect(registry, { credentials: home.provider() });
    for (const [round, password] of ['first', 'second'].entries()) {
      registry.setAuth({ username: 'ci', password, scheme });
      const { runs } = home.helper('cloud', `answer('ci', '${password}')`);
      await Promise.all(names.map((name) => resolve(name)));
      // On a slow machine, the refusals of one batch may be seconds apart.
      expect(runs().length).toBeLessThanOrEqual(round === 0 ? 1 : 5);
    }
  });

  test('withCredentials shares connections, and no answer or token', async () => {
    const registry = await start();
    const { client } = connect(registry, { concurrency: 1, cache: { tagTtlMs: 60_000, staleIfErrorMs: 60_000 } });
    const [member, stranger] = [client.withCredentials(() => [auth]), client.withCredentials(() => [WRONG])];
    const tagged = `${registry.host}/sample/tool:1`;
    const [allowed, refused] = await Promise.all([member.resolve(tagged), failure(stranger.resolve(tagged))]);
    expect(refused.code).toBe('DENIED');
    const pinned = `${tagged}@${allowed.digest}`;
    const { config } = JSON.parse(Buffer.from((await member.getManifest(pinned)).bytes).toString());
    const connections = registry.connections();
    for (const other of [client, stranger, member.withCredentials([])]) {
      for (const ask of [
        () => other.resolve(tagged),
        () => other.resolve(pinned),
        () => other.getManifest(pinned),
        () => other.getConfig(pinned, config),
      ]) {
        expect((await failure(ask())).code).toBe('DENIED');
      }
    }
    expect(registry.connections() - connections).toBeLessThan(3);
    await registry.close();
    expect((await failure(stranger.resolve(tagged))).code).toBe('UNREACHABLE');
    expect((await member.resolve(tagged)).digest).toBe(allowed.digest);
  });

  test('a provider that stops giving the login loses the cached answers too', async () => {
    const registry = await start();
    const logins = [auth];
    const { resolve } = connect(registry, { credentials: () => logins });
    const { digest } = await resolve(WEB);
    logins.pop();
    expect((await failure(resolve(`${WEB}@${digest}`))).code).toBe('DENIED');
  });
});

test("a provider is told the registry and repository, and Docker Hub's API host is the one contacted", async () => {
  const registry = await startRegistry({ images: { 'library/nginx:latest': ['linux/arm64'] } });
  const origins: string[] = [];
  const dispatcher = {
    async request({ origin, path, method, headers }: any) {
      origins.push(origin);
      const response = await fetch(registry.url + path, { method, headers });
      return { statusCode: response.status, headers: Object.fromEntries(response.headers), body: response.body as any };
    },
  };
  const credentials = vi.fn(async () => [auth]);
  const { client } = connect(registry, { dispatcher, credentials });
  expect((await client.resolve('nginx')).reference).toBe('docker.io/library/nginx:latest');
  expect([...new Set(origins)]).toEqual(['https://registry-1.docker.io']);
  expect(credentials).toHaveBeenCalledWith(
    expect.objectContaining({ registry: 'docker.io', repository: 'library/nginx', signal: expect.any(AbortSignal) }),
  );
  expect(atob((await client.authFor('nginx'))!.base64)).toContain('"serveraddress":"https://index.docker.io/v1/"');
});

test('riverqueue/riverui#182: an old login does not block a public image, but each answer warns', async () => {
  const hub = await hubWithImages();
  const { client, resolve } = connect(hub, withLogins(WRONG));
  const { digest } = await resolve('public/app:1');
  for (const name of ['public/app:1', `public/app@${digest}`]) {
    expect((await resolve(name)).warnings).toMatchObject([
      { code: 'LOGIN_REFUSED', message: expect.stringMatching(/nodes.*fail/i) },
    ]);
  }
  expect(await client.authFor(`${hub.host}/public/app:1`)).toEqual({ base64: btoa('{}') });
});

test('a refused password is not sent once for every image, which would lock the account', async () => {
  const hub = await startVendor(dockerHub);
  const names = Array.from({ length: 50 }, (_, at) => `public/app${at}:1`);
  for (const name of names) hub.push(name, ['linux/amd64']);
  const { resolve } = connect(hub, withLogins(WRONG));
  for (const name of names) expect(codes(await resolve(name))).toEqual(['LOGIN_REFUSED']);
  expect(hub.tokenRequests.filter(({ status }) => status === 401).length).toBeLessThan(10);
});

test.each<[string, any]>([
  ['is missing', undefined],
  ['throws', () => Promise.reject(new Error('sealed'))],
  ['gives no list', () => auth],
  ['gives half a login', () => [{ username: 'ci' }]],
  ['gives a token with a line break', () => [{ registryToken: 'a\r\nX-Other: b' }]],
  ['never answers', () => new Promise(() => {})],
])('a helper or provider that %s fails a private image and warns on a public one', async (_name, provider) => {
  const [hub, home] = [await hubWithImages(), createHome()];
  home.config({ credsStore: 'desktop' });
  const { resolve } = connect(hub, { credentials: provider ?? home.provider(), timeoutMs: 3000 });
  const [open, closed] = await Promise.all([resolve('public/app:1'), failure(resolve('private/app:1'))]);
  expect([codes(open), closed.code]).toEqual([['LOGIN_UNAVAILABLE'], 'CREDENTIALS']);
});

test('a login that is told "not found" gives way to the next', async () => {
  const registry = await startRegistry({ auth: { ...auth, scheme: 'basic' } });
  registry.inject(() => errorReply(404, 'NAME_UNKNOWN', ''), {
    on: ({ headers }) => headers.authorization === `Basic ${base64('ci:wrong')}`,
  });
  expect((await connect(registry, withLogins(WRONG, auth)).resolve(WEB)).warnings).toEqual([]);
});

test('a registry that hides a private image from strangers gives its challenge at the root', async () => {
  const registry = await startRegistry({ auth });
  registry.inject(faults.status(404), { on: ({ kind, headers }) => kind === 'manifest' && !headers.authorization });
  expect((await connect(registry, withLogins(auth)).resolve(WEB)).warnings).toEqual([]);
});

describe('tokens', () => {
  test('an identity token from config.json is exchanged by POST', async () => {
    const [vendor, home] = [await startVendor(acr), createHome()];
    vendor.push('private/app:1', 'linux/arm64');
    const entry = { auth: base64('00000000-0000-0000-0000-000000000000:'), identitytoken: acr.identityToken };
    home.config({ auths: { [vendor.host]: entry } });
    const image = await connect(vendor, { credentials: home.provider() }).resolve('private/app:1');
    expect(platformsOf(image)).toEqual(['linux/arm64']);
    expect(vendor.tokenRequests.map(({ body }) => Object.fromEntries(new URLSearchParams(body)))).toEqual([
      {
        grant_type: 'refresh_token',
        refresh_token: acr.identityToken,
        service: 'team.azurecr.io',
        scope: 'repository:private/app:pull',
        client_id: expect.any(String),
      },
    ]);
    const expired = connect(vendor, withLogins({ identityToken: 'expired' }));
    expect((await failure(expired.resolve('private/app:1'))).code).toBe('DENIED');
  });

  test('an identity token goes by GET to a realm that takes no POST', async () => {
    const registry = await startRegistry({ auth: { username: '<token>', password: 'refresh' } });
    registry.inject(faults.status(404), { method: 'POST' });
    expect((await connect(registry, withLogins({ identityToken: 'refresh' })).resolve(WEB)).warnings).toEqual([]);
  });

  test('a registry token is sent as it is, with no exchange', async () => {
    const registry = await startRegistry({ auth });
    const headers = { authorization: `Basic ${base64(LOGIN)}` };
    const issued = await fetch(`${registry.url}/token?scope=repository:sample/web:pull`, { headers });
    const { token } = (await issued.json()) as any;
    expect((await connect(registry, withLogins({ registryToken: token })).resolve(WEB)).warnings).toEqual([]);
    expect(registry.count('token')).toBe(1);
  });

  test('a token is renewed before its stated end, without a refusal', async () => {
    const registry = await startRegistry({ auth });
    const { resolve } = connect(registry, withLogins(auth));
    vi.useFakeTimers({ toFake: ['Date'] });
    onTestFinished(() => void vi.useRealTimers());
    for (const [seconds, tokens] of [
      [0, 1],
      [200, 1],
      [99, 2],
    ]) {
      vi.setSystemTime(Date.now() + seconds * 1000);
      await resolve(WEB);
      expect(registry.count('token')).toBe(tokens);
    }
    expect(registry.requests.filter(({ status }) => status === 401)).toHaveLength(1);
  });

  test.each([{}, { token: '' }, { token: 7 }, { token: 'a\r\nX-Other: b' }])(
    'the reply %j is a denial',
    async (body) => {
      const registry = await startRegistry({ auth });
      registry.inject(() => jsonReply(200, body), { on: 'token' });
      expect((await failure(connect(registry, withLogins(auth)).resolve(WEB))).code).toBe('DENIED');
    },
  );

  test('a registry that names a new realm every time is given up on', async () => {
    const registry = await startRegistry({ auth });
    const challenge = () => `Bearer realm="${registry.url}/token?round=${registry.requests.length}"`;
    registry.inject(() => errorReply(401, 'UNAUTHORIZED', '', { 'www-authenticate': challenge() }), { on: 'manifest' });
    expect((await failure(connect(registry, withLogins(auth)).resolve(WEB))).code).toBe('DENIED');
    expect(registry.requests.length).toBeLessThan(20);
  });

  test('an http:// realm on a registry behind a TLS proxy is asked over HTTPS', async () => {
    const registry = await startRegistry({ auth, tls: true });
    registry.inject((normal) => {
      const challenge = normal.headers['www-authenticate'] as string | undefined;
      return faults.headers({ 'www-authenticate': challenge?.replace('https:', 'http:') })(normal);
    });
    expect((await connect(registry, withLogins(auth)).resolve(WEB)).warnings).toEqual([]);
  });
});
