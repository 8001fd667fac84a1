import { RegistryClient, dockerCredentials, formatPlatform, staticCredentials } from 'image-placement';
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from 'vitest';
import { createCertificate, type Certificate } from '../support/certificates.js';
import { pushImage, skopeoDigest, type PushOptions } from '../support/images.js';
import { run, scratchDirectory, until } from '../support/processes.js';
import { startRegistry, type Registry } from '../support/registry.js';
import { login } from '../support/token-server.js';

const multi = [
  ...['linux/amd64', 'unknown/unknown', 'linux/arm64/v8', 'linux/arm/v6', 'linux/arm/v7'],
  'windows/amd64:10.0.17763.5329',
];
const multiResolved = ['linux/amd64', 'linux/arm64', 'linux/arm/v6', 'linux/arm/v7', 'windows(10.0.17763.5329)/amd64'];
const shapes: [string, string | string[], PushOptions, string[]][] = [
  ['oci-index', multi, {}, multiResolved],
  ['docker-list', multi, { format: 'docker' }, multiResolved],
  ['oci-manifest', 'linux/arm/v7', {}, ['linux/arm/v7']],
  ['docker-manifest', 'linux/s390x', { format: 'docker' }, ['linux/s390x']],
  ['bare-entries', ['linux/arm64', 'linux/386'], { bareEntries: true }, ['linux/arm64', 'linux/386']],
];

let authority: Certificate;
const registries = {} as Record<'open' | 'htpasswd' | 'token', Registry>;

beforeAll(async () => {
  authority = await createCertificate('authority');
  const tls = await createCertificate('registry', { issuer: authority, address: '127.0.0.1' });
  const open = (registries.open = await startRegistry());
  registries.htpasswd = await startRegistry({ imagesOf: open, auth: 'htpasswd' });
  registries.token = await startRegistry({ imagesOf: open, auth: 'token', tls });
  for (const [tag, platforms, options] of shapes) await pushImage(open, `private/app:${tag}`, platforms, options);
  await pushImage(open, 'public/app:1', ['linux/amd64']);
});
afterEach(() => vi.unstubAllEnvs());
afterAll(() => Promise.all(Object.values(registries).map((registry) => registry.stop())));

type Options = ConstructorParameters<typeof RegistryClient>[0];
const clientOf = ({ host }: Registry, options: Options = {}) =>
  new RegistryClient({
    credentials: staticCredentials({ [host]: login }),
    hosts: { [registries.token.host]: { ca: authority.cert } },
    ...options,
  });
const skopeoFlags = ['--tls-verify=false', `--creds=${login.username}:${login.password}`];

describe.each(['open', 'htpasswd', 'token'] as const)('the %s registry', (kind) => {
  test.each(shapes)('resolves %s by tag and by digest, as skopeo does', async (tag, _pushed, _options, platforms) => {
    const repository = `${registries[kind].host}/private/app`;
    const digest = await skopeoDigest(`docker://${repository}:${tag}`, skopeoFlags);

    for (const image of [`${repository}:${tag}`, `${repository}@${digest}`]) {
      const resolved = await clientOf(registries[kind]).resolve(image);
      expect(resolved).toMatchObject({ digest, freshness: 'live', warnings: [] });
      expect(resolved.platforms.map(formatPlatform)).toEqual(platforms);
    }
  });

  test.each(['private/app:absent', 'private/absent:1'])('has no %s', async (name) => {
    const resolving = clientOf(registries[kind]).resolve(`${registries[kind].host}/${name}`);
    await expect(resolving).rejects.toMatchObject({ code: 'NOT_FOUND' });
  });
});

describe.each(['htpasswd', 'token'] as const)('logins at the %s registry', (kind) => {
  const image = () => `${registries[kind].host}/private/app:oci-index`;

  test('none, or a wrong one, is denied', async () => {
    const wrong = staticCredentials({ [registries[kind].host]: { ...login, password: 'outdated' } });
    for (const credentials of [[], wrong]) {
      const resolving = clientOf(registries[kind], { credentials }).resolve(image());
      await expect(resolving).rejects.toMatchObject({ code: 'DENIED' });
    }
  });

  test('the file that skopeo login writes is enough', async () => {
    const directory = scratchDirectory('login');
    const flags = ['--tls-verify=false', `--compat-auth-file=${directory}/config.json`, '--password-stdin'];
    await run('skopeo', ['login', ...flags, '-u', login.username, registries[kind].host], { input: login.password });
    vi.stubEnv('DOCKER_CONFIG', directory);

    const resolved = await clientOf(registries[kind], { credentials: dockerCredentials() }).resolve(image());
    expect(resolved.digest).toBe(await skopeoDigest(`docker://${image()}`, skopeoFlags));
  });
});

test('a public image needs no login, and resolves with a warning despite an outdated one', async () => {
  const { token } = registries;
  const image = `${token.host}/public/app:1`;
  const digest = await skopeoDigest(`docker://${image}`);
  expect(await clientOf(token, { credentials: [] }).resolve(image)).toMatchObject({ digest, warnings: [] });

  const credentials = staticCredentials({ [token.host]: { ...login, password: 'outdated' } });
  expect(await clientOf(token, { credentials }).resolve(image)).toMatchObject({ digest, warnings: [{}] });
});

test('a certificate from an unknown authority is refused, unless the host is marked insecure', async () => {
  const { token } = registries;
  const image = `${token.host}/public/app:1`;
  await expect(clientOf(token, { hosts: {} }).resolve(image)).rejects.toMatchObject({ code: 'TLS' });

  const insecure = (...hosts: string[]) => ({
    hosts: Object.fromEntries(hosts.map((host) => [host, { insecure: true }])),
  });
  await expect(clientOf(token, insecure(token.host)).resolve(image)).rejects.toThrow(`TLS with ${token.tokenHost}`);
  const resolved = await clientOf(token, insecure(token.host, token.tokenHost!)).resolve(image);
  expect(resolved.digest).toBe(await skopeoDigest(`docker://${image}`));
});

test('a long-lived client sees a tag move', async () => {
  const client = clientOf(registries.open);
  for (const platforms of [['linux/amd64'], ['linux/amd64', 'linux/arm64']]) {
    const { name } = await pushImage(registries.open, 'moving:latest', platforms);
    const resolved = await client.resolve(name);
    expect(resolved.platforms.map(formatPlatform)).toEqual(platforms);
    expect(resolved.digest).toBe(await skopeoDigest(`docker://${name}`));
  }
});

test("with a disk cache, the registry's own log shows one HEAD and no GET for an unchanged image", async () => {
  const { open } = registries;
  const { name, digest } = await pushImage(open, 'cached:1', 'linux/amd64');
  const cache = { directory: scratchDirectory('cache') };
  async function requestsOfNewClient() {
    const before = open.requests().length;
    const client = clientOf(open, { cache });
    expect((await client.resolve(name)).digest).toBe(digest);
    await client.close();
    // The log arrives in order, so it is complete once it shows a later request.
    await fetch(`http://${open.host}/v2/end-of-log/tags/list`);
    await until('the log', () => open.requests().slice(before).at(-1)?.includes('end-of-log'));
    return open.requests().slice(before, -1);
  }

  expect(await requestsOfNewClient()).toContain('GET /v2/cached/manifests/1');
  expect(await requestsOfNewClient()).toEqual(['HEAD /v2/cached/manifests/1']);
});
