import { PlacementError, resolveImages, staticCredentials } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { answer, codes, failed } from '../support/answers.js';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure } from '../support/outcomes.js';
import { harbor, PROFILES } from '../support/profiles.js';
import { startRegistry } from '../support/registry.js';
import { deadHost, errorReply, jsonReply, reply } from '../support/server.js';
import { startVendor } from '../support/vendor.js';

// A fixed fallback covers an error unless it is marked as a mistake.

const LOGIN = { username: 'ci', password: 'current' };
const WRONG = { username: 'ci', password: 'stale' };
const WEB = 'sample/web:1';

async function verdictOn(work: Promise<unknown>) {
  const { code, mistake } = await failure(work);
  return mistake ? `${code} ${mistake}` : code;
}

describe.each(PROFILES.filter(({ only }) => only !== 'public'))('$name', (profile) => {
  test('tells no login, a wrong password and a wrong name apart', async () => {
    const vendor = await startVendor(profile);
    vendor.push('private/app:1', 'linux/amd64');
    const good = connect(vendor, withLogins(vendor.login));
    expect(await verdictOn(connect(vendor).resolve('private/app:1'))).toBe('DENIED');
    expect(await verdictOn(connect(vendor, withLogins(WRONG)).resolve('private/app:1'))).toBe('DENIED login');
    expect(await verdictOn(good.resolve('private/app:2'))).toBe('NOT_FOUND image');
    expect(await verdictOn(good.resolve('private/ap:1'))).toBe(
      profile.hidesMissing ? 'DENIED image' : 'NOT_FOUND image',
    );
  });
});

describe('a refused login', () => {
  test('is wrong although the token service gave it an anonymous token, as Harbor does', async () => {
    const vendor = await startVendor(harbor);
    vendor.push('private/app:1', 'linux/amd64');
    vendor.inject(() => jsonReply(200, { token: 'anonymous' }), { on: ({ url }) => url.searchParams.has('scope') });
    expect(await verdictOn(connect(vendor, withLogins(WRONG)).resolve('private/app:1'))).toBe('DENIED login');
  });

  test.each([
    ['a password', LOGIN, 403, 'DENIED image'],
    ['a registry token', { registryToken: 'abcdef' }, 403, 'DENIED image'],
    ['a registry token', { registryToken: 'abcdef' }, 401, 'DENIED login'],
  ])('%s %j that the registry answers with %i is %s', async (_what, login, status, expected) => {
    const registry = await startRegistry({ auth: { ...LOGIN, scheme: 'basic' } });
    registry.inject(faults.status(status), {
      on: ({ kind, headers }) => kind === 'manifest' && !!headers.authorization,
    });
    expect(await verdictOn(connect(registry, withLogins(login)).resolve(WEB))).toBe(expected);
  });

  test('stays a refusal if the check of the password hangs', async () => {
    const registry = await startRegistry({ auth: { ...LOGIN, scheme: 'basic' } });
    registry.inject(faults.status(403), { on: ({ kind, headers }) => kind === 'manifest' && !!headers.authorization });
    registry.inject(faults.silence, { on: 'ping' });
    const { resolve } = connect(registry, { ...withLogins(LOGIN), timeoutMs: 2000 });
    expect(await verdictOn(resolve(WEB))).toBe('DENIED image');
  });

  test('is still wrong once it is held back', async () => {
    const registry = await startRegistry({ auth: LOGIN });
    const { resolve } = connect(registry, withLogins(WRONG));
    const verdicts = await Promise.all(Array.from({ length: 12 }, (_, at) => verdictOn(resolve(`app${at}:1`))));
    expect(verdicts).toEqual(Array(12).fill('DENIED login'));
  });

  test('counts behind a redirect only if it was for that registry', async () => {
    const [old, registry] = [await startRegistry(), await startRegistry({ auth: LOGIN })];
    old.inject(faults.redirect(307, ({ url }) => registry.url + url.pathname));
    const withLoginFor = (host: string) => connect(old, { credentials: staticCredentials({ [host]: WRONG }) });
    expect(await verdictOn(withLoginFor(registry.host).resolve(WEB))).toBe('DENIED login');
    expect(await verdictOn(withLoginFor(old.host).resolve(WEB))).toBe('DENIED');
  });
});

describe('with a good login', () => {
  test.each([
    ['a policy', errorReply(412, 'PROJECTPOLICYVIOLATION', 'not signed'), 'DENIED image'],
    ['a status that is not about the login', reply(402), 'DENIED'],
    ['a cache whose upstream fails', reply(424), 'UNREACHABLE'],
    ['a request that came too early', reply(425), 'UNREACHABLE'],
    ['a rate limit sent as 403', errorReply(403, 'DENIED', 'You have exceeded a secondary rate limit'), 'RATE_LIMITED'],
  ])('%s', async (_what, response, expected) => {
    const registry = await startRegistry({ auth: LOGIN });
    registry.inject((normal) => (normal.status === 200 ? response : normal), { on: 'manifest' });
    expect(await verdictOn(connect(registry, { ...withLogins(LOGIN), retries: 0 }).resolve(WEB))).toBe(expected);
  });

  test('a firewall in front of storage, or a token service that is not there, is no mistake', async () => {
    const [registry, storage] = [await startRegistry({ auth: LOGIN }), await startRegistry()];
    storage.inject(faults.status(403));
    registry.inject((normal) => (normal.status === 200 ? reply(307, '', { location: storage.url }) : normal), {
      on: 'blob',
    });
    expect(await verdictOn(connect(registry, withLogins(LOGIN)).resolve('sample/tool:1'))).toBe('DENIED');
    registry.inject(faults.status(404), { on: 'token' });
    expect(await verdictOn(connect(registry, withLogins(LOGIN)).resolve(WEB))).toBe('DENIED');
  });
});

test('an image id, and a registry that is not asked, are no mistake', async () => {
  const registry = await startRegistry();
  expect(await verdictOn(connect(registry).client.resolve(`sha256:${'a'.repeat(64)}`))).toBe('NOT_FOUND');
  expect(await verdictOn(connect(registry, { hosts: { '*': { mirrorsOnly: true } } }).resolve(WEB))).toBe('NOT_FOUND');
  expect(await verdictOn(connect(registry, { allowLocalHosts: false }).resolve(WEB))).toBe('DENIED');
});

test('an index with none of its entries is a mistake', async () => {
  const registry = await startRegistry();
  const { client, resolve } = connect(registry);
  for (const { digest } of (await resolve(WEB)).manifests) registry.repository('sample/web').manifests.delete(digest!);
  expect(await verdictOn(client.resolve(`${registry.host}/${WEB}`, { verify: 'present' }))).toBe('NOT_FOUND image');
});

test("a mirror's 404 is a mistake only if nothing else may have the image, and its wrong password always", async () => {
  const [empty, locked, down] = [
    await startRegistry({ images: {} }),
    await startRegistry({ auth: LOGIN }),
    await deadHost(),
  ];
  const origin = await deadHost();
  const through = (mirrors: string[], mirrorsOnly: boolean) =>
    verdictOn(
      connect(
        { host: origin },
        { ...withLogins(WRONG), retries: 0, hosts: { [origin]: { mirrors, mirrorsOnly } } },
      ).resolve(WEB),
    );
  expect(await through([empty.host], true)).toBe('NOT_FOUND image');
  expect(await through([empty.host, down], true)).toBe('UNREACHABLE');
  expect(await through([empty.host], false)).toBe('UNREACHABLE');
  expect(await through([locked.host], false)).toBe('DENIED login');
});

describe('a later source', () => {
  const engine = {
    name: 'engine',
    resolve: async () => answer('linux/amd64', { freshness: 'recorded', source: 'engine' }),
  };
  const engineDown = { name: 'engine', resolve: () => Promise.reject(failed('UNREACHABLE')) };
  const ask = async (image: string, ...sources: any[]): Promise<any> =>
    (await resolveImages([image], { sources })).get(image);

  test('does not hide a wrong or unreadable login, unless it has a good one', async () => {
    const registry = await startRegistry({ auth: LOGIN });
    const image = `${registry.host}/${WEB}`;
    const wrong = connect(registry, withLogins(WRONG)).client;
    const unreadable = connect(registry, { credentials: () => Promise.reject(new Error('locked')) }).client;
    expect(await ask(image, wrong, engine)).toMatchObject({
      code: 'DENIED',
      message: expect.stringContaining('HTTP 401'),
    });
    expect(await ask(image, unreadable, engine)).toMatchObject({ code: 'CREDENTIALS' });
    const answered = await ask(image, wrong, engine, connect(registry, withLogins(LOGIN)).client);
    expect([answered.source, codes(answered)]).toEqual(['registry', ['LOGIN_REFUSED']]);
  });

  test('answers for a local build, with a good login or with none', async () => {
    const vendor = await startVendor(PROFILES[0]);
    for (const options of [withLogins(vendor.login), {}]) {
      const { client } = connect(vendor, options);
      expect(await ask(`${vendor.host}/app:latest`, client, engine)).toMatchObject({ source: 'engine', warnings: [] });
    }
  });

  test('that is down does not hide a 404', async () => {
    const registry = await startRegistry();
    const error = await ask(`${registry.host}/sample/web:2`, connect(registry).client, engineDown);
    expect(error).toBeInstanceOf(PlacementError);
    expect(error).toMatchObject({ code: 'NOT_FOUND', mistake: 'image' });
  });
});
