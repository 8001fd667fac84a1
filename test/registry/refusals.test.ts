import { readdirSync } from 'node:fs';
import { pullSecretCredentials, staticCredentials } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { scratch } from '../cli/support.js';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { auths, base64, createHome, pullSecret } from '../support/logins.js';
import { dump, failure } from '../support/outcomes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import { errorReply, jsonReply, reply } from '../support/server.js';

const WEB = 'sample/web:1';
const [OLD, NEW] = ['old', 'new'].map((username) => ({ username, password: `${username}-secret` }));
const sentTo = ({ requests }: Registry) => requests.flatMap(({ headers }) => headers.authorization ?? []);

test('a challenge that is given only at /v2/ is answered with no login too', async () => {
  const registry = await startRegistry({
    front({ kind, url, headers }, content) {
      if (kind === 'token') return jsonReply(200, { token: 'anonymous' });
      if (headers.authorization === 'Bearer anonymous') return content();
      return reply(401, '', kind === 'ping' ? { 'www-authenticate': `Bearer realm="${url.origin}/token"` } : {});
    },
  });
  expect((await connect(registry).resolve(WEB)).kind).toBe('index');
});

test.each([400, 401])("after a %i to an identity token's POST, it goes by GET", async (status) => {
  const registry = await startRegistry({ auth: { username: '<token>', password: 'refresh' } });
  registry.inject(faults.status(status), { method: 'POST' });
  expect((await connect(registry, withLogins({ identityToken: 'refresh' })).resolve(WEB)).warnings).toEqual([]);
});

describe.each(['bearer', 'basic'] as const)('a registry that redirects to a private one with %s logins', (scheme) => {
  async function setUp() {
    const [old, renamed] = [await startRegistry({ images: {} }), await startRegistry({ auth: { ...NEW, scheme } })];
    old.inject(faults.redirect(308, ({ path }) => renamed.url + path));
    return { old, renamed, credentials: staticCredentials({ [old.host]: OLD, [renamed.host]: NEW }) };
  }

  test("is read with the new host's own login, which `authFor` does not give away", async () => {
    const { old, renamed, credentials } = await setUp();
    const { client, resolve } = connect(old, { credentials });
    expect((await resolve('sample/tool:1')).kind).toBe('manifest');
    expect(sentTo(renamed)).toContain(`Basic ${base64('new:new-secret')}`);
    expect(sentTo(renamed)).not.toContain(`Basic ${base64('old:old-secret')}`);
    expect(sentTo(old)).toEqual([]);
    expect(JSON.parse(atob((await client.authFor(`${old.host}/sample/tool:1`))!.base64))).toMatchObject(OLD);
    const onlyNew = connect(old, { credentials: staticCredentials({ [renamed.host]: NEW }) });
    expect(await onlyNew.client.authFor(`${old.host}/sample/tool:1`)).toBeUndefined();
  });

  test('leaves nothing in the cache for a client without that login', async () => {
    const { old, renamed } = await setUp();
    const cache = { directory: scratch('cache'), tagTtlMs: 60_000 };
    const { digest } = await connect(old, { cache, credentials: staticCredentials({ [renamed.host]: NEW }) }).resolve(
      WEB,
    );
    for (const name of [WEB, `sample/web@${digest}`]) {
      expect((await failure(connect(old, { cache }).resolve(name))).code).toBe('DENIED');
    }
  });

  test('does not get the login of a provider that gives one for every host', async () => {
    const { old, renamed } = await setUp();
    const error = await failure(connect(old, withLogins(OLD)).resolve(WEB));
    expect(error).toMatchObject({ code: 'DENIED', message: expect.stringContaining(`login for ${renamed.host}`) });
    expect(sentTo(renamed)).not.toContain(`Basic ${base64('old:old-secret')}`);
  });
});

describe('the advice after a refusal', () => {
  test.each<[string, (host: string) => any, string]>([
    ['a provider', () => () => [OLD], 'your credential provider'],
    ['a provider that has none', () => () => [], 'your credential provider'],
    ['staticCredentials', (host) => staticCredentials({ [host]: OLD }), 'staticCredentials'],
    ['a pull secret', (host) => pullSecretCredentials([pullSecret(auths({ [host]: 'old:wrong' }))]), 'a pull secret'],
    ['pull secrets that have none', () => pullSecretCredentials([]), 'a pull secret'],
    ["a provider after Docker's logins", () => [createHome().provider(), () => [OLD]], 'your credential provider'],
  ])('names the source of the login: %s', async (_, credentials, advice) => {
    for (const scheme of ['bearer', 'basic'] as const) {
      const registry = await startRegistry({ auth: { ...NEW, scheme } });
      const { message } = await failure(connect(registry, { credentials: credentials(registry.host) }).resolve(WEB));
      expect([message, message.includes('docker login')]).toEqual([expect.stringContaining(advice), false]);
    }
  });

  test("is `docker login` for Docker's logins", async () => {
    const [registry, home] = [await startRegistry({ auth: NEW }), createHome()];
    home.config(auths({ [registry.host]: 'old:wrong' }));
    expect((await failure(connect(registry, { credentials: home.provider() }).resolve(WEB))).message).toContain(
      'docker login',
    );
  });

  test("names the policy for Harbor's 412", async () => {
    const registry = await startRegistry();
    registry.inject(() => errorReply(412, 'PROJECTPOLICYVIOLATION', 'The image is not signed'));
    const { code, message } = await failure(connect(registry).resolve(WEB));
    expect([code, message, /login/.test(message)]).toEqual([
      'DENIED',
      expect.stringMatching(/not signed.*policy/),
      false,
    ]);
  });

  test('names the storage for a 403 from there', async () => {
    const [registry, storage] = [await startRegistry(), await startRegistry()];
    registry.inject(
      faults.redirect(307, () => `${storage.url}/bucket/object`),
      { on: 'blob' },
    );
    storage.inject(faults.status(403, '<Error>AccessDenied</Error>'));
    const { code, message } = await failure(connect(registry).resolve('sample/tool:1'));
    expect([code, message, message.includes('docker login')]).toEqual([
      'DENIED',
      expect.stringContaining('its storage'),
      false,
    ]);
  });
});

describe('a Warning header', () => {
  const resolveWith = async (warning: string | string[]) => {
    const registry = await startRegistry({ auth: NEW });
    registry.inject(faults.headers({ warning }));
    const { resolve } = connect(registry, withLogins(NEW));
    return [await resolve('sample/tool:1'), await resolve('sample/tool:1')].map(({ warnings }) => warnings);
  };
  const saying = (text: string) => ({ code: 'REGISTRY_WARNING', message: expect.stringContaining(`says: ${text}`) });

  test('is shown once, also when a HEAD confirms the tag', async () => {
    const expected = [saying('Moving to "v3", soon'), saying('Second')];
    const headers = [String.raw`299 - "Moving to \"v3\", soon"`, '110 - "Response is stale"', '299 - "Second"'];
    expect(await resolveWith(headers)).toMatchObject([expected, expected]);
  });

  test('shows no secret, and no more than five are shown', async () => {
    const [warnings] = await resolveWith(Array.from({ length: 50 }, (_, at) => `299 - "${at} ${NEW.password}"`));
    expect([warnings.length, dump(warnings).includes(NEW.password)]).toEqual([5, false]);
  });
});

test('a call that starts after a push does not join one that is still writing the disk cache', async () => {
  const registry = await startRegistry({ images: {} });
  const directory = scratch('cache');
  let second: Promise<{ digest?: string }> | undefined;
  let pushed: string | undefined;
  const { resolve } = connect(registry, {
    cache: { directory },
    onEvent(event) {
      if (event.type !== 'cache-hit' || second) return;
      pushed = registry.push('app:1', ['linux/arm64']);
      second = resolve('app:1');
    },
  });
  const first = registry.push('app:1', ['linux/amd64']);
  await resolve('app:1');
  expect((await resolve('app:1')).digest).toBe(first);
  expect((await second)?.digest).toBe(pushed);
  expect(readdirSync(directory)).toEqual(['v1']);
});

test.each([
  [{}, []],
  [{ plainHttp: true }, [`Basic ${base64('new:new-secret')}`]],
])(
  "the login of a redirect's target goes over plain HTTP only if its settings allow: %j",
  async (settings, expected) => {
    const sent: string[] = [];
    async function request({ origin, path, headers }: any) {
      if (headers.authorization) sent.push(headers.authorization);
      const answer =
        origin === 'http://old.test'
          ? { statusCode: 308, headers: { location: `http://new.test${path}` } }
          : { statusCode: 401, headers: { 'www-authenticate': 'Basic realm="new"' } };
      return { ...answer, body: (async function* () {})() };
    }
    const hosts = { 'old.test': { plainHttp: true }, 'new.test': settings };
    const credentials = staticCredentials({ 'new.test': NEW });
    await failure(connect({ host: 'old.test' }, { hosts, credentials, dispatcher: { request } }).resolve(WEB));
    expect([...new Set(sent)]).toEqual(expected);
  },
);
