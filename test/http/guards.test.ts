import { Readable } from 'node:stream';
import { inspect } from 'node:util';
import { RegistryClient, staticCredentials } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { localKind } from '../../src/util/address.js';
import { guardedLookup } from '../../src/http/guard.js';

// Nothing here opens a socket: the dispatcher only records, and the resolver is a table.
const INDEX = JSON.stringify({
  schemaVersion: 2,
  manifests: [{ digest: `sha256:${'a'.repeat(64)}`, platform: { os: 'linux', architecture: 'amd64' } }],
});
const PASSWORD = { username: 'me', password: 'correct-horse' };

type Answer = [status: number, headers?: Record<string, string>, body?: string];

function record(
  answer: (request: any) => Answer | undefined,
  { host = 'registry.example', login = undefined as any, hosts = {} } = {},
) {
  const seen: any[] = [];
  const dispatcher = {
    async request(request) {
      seen.push(request);
      const usual = request.path.startsWith('/token') ? '{"token":"issued-token"}' : INDEX;
      const [statusCode, headers = {}, body = usual] = answer(request) ?? [200];
      return { statusCode, headers, body: Readable.from([Buffer.from(body)]) };
    },
  };
  const credentials = login ? staticCredentials({ [host]: login }) : [];
  const result = new RegistryClient({ dispatcher, credentials, hosts, retries: 0 }).resolve(`${host}/app:1`);
  return { result, seen, origins: () => [...new Set(seen.map(({ origin }) => origin))] };
}

const redirectTo = (location: string) => (request) =>
  request.path.startsWith('/v2/') ? ([307, { location }] as Answer) : undefined;
const realmAt = (realm: string) => (request) =>
  request.path.startsWith('/v2/') && !request.headers.authorization
    ? ([401, { 'www-authenticate': `Bearer realm="${realm}"` }] as Answer)
    : undefined;

describe.each([
  ['a redirect', redirectTo],
  ['a token realm', realmAt],
])('%s', (_name, pointTo) => {
  test.each([
    '127.0.0.1:8443',
    'localhost',
    'app.localhost.',
    '[::1]',
    '[::ffff:127.0.0.1]',
    '2130706433',
    '0.0.0.0',
    '169.254.7.7',
    '[fe80::1]',
  ])('cannot lead from a remote registry to %s', async (host) => {
    const { result, origins } = record(pointTo(`https://${host}/token`));
    await expect(result).rejects.toMatchObject({
      code: 'DENIED',
      message: expect.stringMatching(/loopback|link-local/),
    });
    expect(origins()).toEqual(['https://registry.example']);
  });

  test('cannot lead from a loopback registry to a link-local address', async () => {
    const { result, origins } = record(pointTo('https://169.254.7.7/token'), { host: 'localhost:5000' });
    await expect(result).rejects.toMatchObject({ code: 'DENIED' });
    expect(origins()).toEqual(['https://localhost:5000']);
  });

  test('cannot lead from HTTPS to HTTP', async () => {
    const { result, origins } = record(pointTo('http://other.example/token'));
    await expect(result).rejects.toMatchObject({ code: 'TLS', message: expect.stringContaining('plainHttp') });
    expect(origins()).toEqual(['https://registry.example']);
  });

  test.each(['file:///token', 'https://[bad'])('cannot lead to %s', async (url) => {
    const { result, seen } = record(pointTo(url));
    await expect(result).rejects.toMatchObject({ name: 'PlacementError' });
    expect(seen).toHaveLength(1);
  });
});

test.each([
  ['registry.example', 'https://10.1.2.3', {}],
  ['localhost:5000', 'https://127.0.0.1:9000', {}],
  ['registry.example', 'http://storage.example', { 'storage.example': { plainHttp: true } }],
  ['registry.example', 'http://storage.example', { 'registry.example': { plainHttp: true } }],
])('%s may redirect to %s given %j', async (host, origin, hosts) => {
  const { result, origins } = record(redirectTo(`${origin}/blob`), { host, hosts });
  expect((await result).kind).toBe('index');
  expect(origins()[1]).toBe(origin);
});

describe('a login', () => {
  test('never goes from HTTPS to HTTP, even to a `plainHttp` host', async () => {
    const hosts = { 'auth.example': { plainHttp: true } };
    const { result, origins } = record(realmAt('http://auth.example/token'), { login: PASSWORD, hosts });
    await expect(result).rejects.toMatchObject({ code: 'TLS' });
    expect(origins()).toEqual(['https://registry.example']);
  });

  test('goes from one HTTP host to another only if both have `plainHttp`', async () => {
    const hosts = { 'registry.example': { plainHttp: true } };
    const answer = realmAt('http://auth.example/token');
    await expect(record(answer, { login: PASSWORD, hosts }).result).rejects.toMatchObject({ code: 'TLS' });
    const both = { ...hosts, 'auth.example:80': { plainHttp: true } };
    expect((await record(answer, { login: PASSWORD, hosts: both }).result).warnings).toEqual([]);
  });

  test("goes over HTTPS to an http:// realm on the registry's own host", async () => {
    const { result, origins } = record(realmAt('http://registry.example/token'), {
      login: PASSWORD,
      host: 'registry.example:8443',
    });
    expect((await result).warnings).toEqual([]);
    expect(origins()).toEqual(['https://registry.example:8443']);
  });

  test.each([PASSWORD, { identityToken: 'correct-horse' }])(
    '%j does not follow a redirect of the realm',
    async (login) => {
      const { result, seen } = record(
        (request) =>
          request.origin === 'https://auth.example'
            ? [307, { location: 'https://other.example/token' }]
            : realmAt('https://auth.example/token')(request),
        { login },
      );
      await result;
      const [{ headers, body }] = seen.filter(({ origin }) => origin === 'https://other.example');
      expect([headers.authorization, body]).toEqual([undefined, undefined]);
    },
  );

  test('is not given to the realm of a host that a redirect leads to', async () => {
    const { result, seen } = record(
      (request) =>
        request.origin === 'https://registry.example'
          ? [307, { location: 'https://cdn.example/v2/app' }]
          : realmAt('https://cdn.example/token')(request),
      { login: PASSWORD },
    );
    await result;
    expect(seen.filter(({ method }) => method === 'GET').map(({ headers }) => headers.authorization)).toEqual([
      undefined,
      undefined,
      undefined,
      'Bearer issued-token',
    ]);
  });
});

test("a dispatcher's own error is shown without the secrets in it", async () => {
  const { result } = record(
    (request) => {
      if (!request.headers.authorization) return [401, { 'www-authenticate': 'Basic' }];
      throw Object.assign(new Error(`https://u:pw@s3.example/x?sig=abc ${request.headers.authorization}`), { request });
    },
    { login: PASSWORD },
  );
  const error = await result.catch((thrown) => thrown);
  expect(error.code).toBe('UNREACHABLE');
  expect(inspect(error, { depth: null })).not.toMatch(
    new RegExp(`sig=abc|u:pw|${btoa('me:correct-horse').slice(0, 16)}`),
  );
});

test('Docker Hub is asked at its API host', async () => {
  const { result, seen } = record(() => undefined, { host: 'docker.io' });
  expect((await result).reference).toBe('docker.io/library/app:1');
  expect(seen).toMatchObject([
    { origin: 'https://registry-1.docker.io', path: '/v2/library/app/manifests/1' },
    { origin: 'https://registry-1.docker.io' },
  ]);
});

describe('a name is judged by what it resolves to', () => {
  const lookUp = (...answer: unknown[]) =>
    new Promise((resolve, reject) => {
      const lookup = guardedLookup(['loopback', 'link-local'], (_name, _options, done: any) => done(...answer));
      lookup('storage.example', {}, (error, found) => (error ? reject(error) : resolve(found)));
    });

  test('one forbidden address among several is enough', async () => {
    await expect(lookUp(null, [{ address: '192.0.2.1' }, { address: '::1' }])).rejects.toMatchObject({
      code: 'DENIED',
    });
    await expect(lookUp(null, '169.254.7.7', 4)).rejects.toThrow('storage.example, a link-local address');
  });

  test('other addresses and errors pass', async () => {
    expect(await lookUp(null, '192.0.2.1', 4)).toBe('192.0.2.1');
    await expect(lookUp(new Error('ENOTFOUND'))).rejects.toThrow('ENOTFOUND');
  });

  test.each(['notlocalhost', 'localhost.example', '127.example', '128.0.0.1', '169.253.0.1', '2001:db8::1'])(
    '%s is not local',
    (host) => {
      expect(localKind(host)).toBeUndefined();
    },
  );
});
