// The examples import only types from the clouds' SDKs. test/compat compiles them against those.
import { RegistryClient } from 'image-placement';
import { expect, onTestFinished, test, vi } from 'vitest';
import { withPlatform } from '../../examples/cloud/fargate.js';
import { functionCode } from '../../examples/cloud/lambda.js';
import { azureLogin, ecrLogin, googleLogin } from '../../examples/cloud/logins.js';
import { AMD, ARM64 } from '../support/answers.js';
import { connect } from '../support/client.js';
import { base64 } from '../support/logins.js';
import { dump, failure } from '../support/outcomes.js';
import { acr } from '../support/profiles.js';
import { entryDigest, startRegistry } from '../support/registry.js';
import { jsonReply } from '../support/server.js';
import { startVendor } from '../support/vendor.js';

test.each([
  [[AMD, ARM64], 'arm64', 'arm64'],
  [[AMD], 'amd64', 'x86_64'],
])("Lambda gets one platform's manifest of an index of %j", async (platforms, architecture, name) => {
  const registry = await startRegistry({ images: { 'fn:1': platforms } });
  expect(await functionCode('resize', `${registry.host}/fn:1`)).toEqual({
    FunctionName: 'resize',
    ImageUri: `${registry.host}/fn@${entryDigest(registry, 'fn:1', architecture)}`,
    Architectures: [name],
  });
});

test('a Fargate task follows the sidecar that has only amd64', async () => {
  const registry = await startRegistry({ images: { 'web:1': [AMD, ARM64], 'log:1': [AMD] } });
  const containers = (image: (name: string) => string) =>
    ['web', 'log'].map((name) => ({ name, image: `${registry.host}/${name}${image(name)}` }));
  expect(await withPlatform({ family: 'shop', containerDefinitions: containers(() => ':1') })).toEqual({
    family: 'shop',
    runtimePlatform: { operatingSystemFamily: 'LINUX', cpuArchitecture: 'X86_64' },
    containerDefinitions: containers((name) => `@${entryDigest(registry, `${name}:1`, 'amd64')}`),
  });
});

const ecrGiving = (password: () => string): any => ({
  getAuthorizationToken: vi.fn(async () => ({
    authorizationData: [{ authorizationToken: base64(`AWS:${password()}`) }],
  })),
});

test('the ECR login is fetched once, and again when it has expired', async () => {
  const auth = { username: 'AWS', password: 'first:token', scheme: 'basic' as const };
  const registry = await startRegistry({ auth });
  const ecr = ecrGiving(() => auth.password);
  const { resolve } = connect(registry, { credentials: ecrLogin(registry.host, ecr) });
  await Promise.all([resolve('sample/web:1'), resolve('sample/tool:1')]);
  expect(ecr.getAuthorizationToken).toHaveBeenCalledTimes(1);
  auth.password = 'second';
  registry.setAuth(auth);
  expect((await resolve('sample/mixed:1')).freshness).toBe('live');
  expect(ecr.getAuthorizationToken).toHaveBeenCalledTimes(2);
});

test('a login goes to no other host', async () => {
  const other = await startRegistry({ auth: { username: 'AWS', password: 'token' } });
  const ecr = ecrGiving(() => 'token');
  const client = new RegistryClient({ credentials: ecrLogin('ecr.test', ecr) });
  expect((await failure(client.resolve(`${other.host}/sample/web:1`))).code).toBe('DENIED');
  expect(ecr.getAuthorizationToken).not.toHaveBeenCalled();
});

test('the Google login is an access token, and a failure to get one is not kept', async () => {
  const registry = await startRegistry({ auth: { username: 'oauth2accesstoken', password: 'ya29.token' } });
  const getAccessToken = vi.fn().mockRejectedValueOnce(new Error('key ya29.secret')).mockResolvedValue('ya29.token');
  const { resolve } = connect(registry, { credentials: googleLogin(registry.host, { getAccessToken }) });
  const error = await failure(resolve('sample/web:1'));
  expect([error.code, dump(error).includes('ya29')]).toEqual(['CREDENTIALS', false]);
  expect((await resolve('sample/web:1')).freshness).toBe('live');
});

test('the Azure login exchanges an access token at the registry', async () => {
  const registry = await startVendor(acr);
  const digest = registry.push('private/app:1', [AMD]);
  const exchange = `grant_type=access_token&service=${encodeURIComponent(registry.host)}&access_token=entra`;
  registry.inject((_, { body }) => jsonReply(body === exchange ? 200 : 401, { refresh_token: acr.identityToken }), {
    on: ({ path }) => path === '/oauth2/exchange',
  });
  // The simulated registry has no TLS.
  const { fetch } = globalThis;
  vi.stubGlobal('fetch', (url: string, init: RequestInit) => fetch(url.replace('https:', 'http:'), init));
  onTestFinished(() => void vi.unstubAllGlobals());
  const resolveWith = (token: string) => {
    const credentials = azureLogin(registry.host, { getToken: async () => ({ token, expiresOnTimestamp: 0 }) });
    return connect(registry, { credentials }).resolve('private/app:1');
  };
  expect((await resolveWith('entra')).digest).toBe(digest);
  expect(await failure(resolveWith('wrong'))).toMatchObject({
    code: 'CREDENTIALS',
    message: expect.stringContaining('HTTP 401'),
  });
});
