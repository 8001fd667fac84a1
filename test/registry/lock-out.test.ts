import { resolveImages, staticCredentials } from 'image-placement';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { base64 } from '../support/logins.js';
import { type Registry, startRegistry } from '../support/registry.js';
import { jsonReply, reply } from '../support/server.js';

const login = { username: 'ci', password: 'current' };
const stale = { username: 'ci', password: 'stale' };
const NAMES = Array.from({ length: 40 }, (_, number) => `team/app${number}:1`);
const images = Object.fromEntries(NAMES.map((name) => [name, ['linux/amd64']]));
const A_FEW = 3;

const failedLogins = ({ requests }: Registry) =>
  requests.filter(({ headers }) => headers.authorization === `Basic ${base64('ci:stale')}`).length;

async function outcomes(client: any, { host }: { host: string }, names = NAMES) {
  const answers = await resolveImages(
    names.map((name) => `${host}/${name}`),
    { sources: [client] },
  );
  return [...answers.values()].map((answer: any) => answer.code ?? 'resolved');
}

describe.each(['bearer', 'basic'] as const)('with %s logins', (scheme) => {
  const start = () => startRegistry({ images, auth: { ...login, scheme } });

  test('a stale password fails a few times for 40 repositories at once', async () => {
    const registry = await start();
    expect(await outcomes(connect(registry, withLogins(stale)).client, registry)).toEqual(Array(40).fill('DENIED'));
    expect(failedLogins(registry)).toBe(A_FEW);
  });

  test('and for one after another, while the next login still works', async () => {
    const registry = await start();
    const { resolve } = connect(registry, withLogins(stale, login));
    for (const name of NAMES) await resolve(name);
    expect(failedLogins(registry)).toBe(A_FEW);
  });

  test('and behind a redirect', async () => {
    const [old, registry] = [await startRegistry(), await start()];
    old.inject((_, { url }) => reply(307, '', { location: registry.url + url.pathname }));
    const { client } = connect(old, { credentials: staticCredentials({ [registry.host]: stale }) });
    expect(await outcomes(client, old)).toEqual(Array(40).fill('DENIED'));
    expect(failedLogins(registry)).toBe(A_FEW);
  });

  test('a right password is not held back because many repositories refuse it', async () => {
    const registry = await start();
    const isClosed = ({ url }: { url: URL }) => url.href.includes('closed');
    registry.inject(faults.status(401, { 'www-authenticate': 'Basic realm="test"' }), { on: isClosed });
    const { client } = connect(registry, withLogins(login));
    const closed = NAMES.map((name) => `closed/${name}`);
    expect(await outcomes(client, registry, closed)).toEqual(Array(40).fill('DENIED'));
    expect(await outcomes(client, registry)).toEqual(Array(40).fill('resolved'));
  });
});

test('a token service that takes a wrong password for a guest gets it a few times too', async () => {
  const registry = await startRegistry({
    front({ kind, url }) {
      if (kind === 'token') return url.searchParams.has('scope') ? jsonReply(200, { token: 'guest' }) : reply(401);
      return reply(401, '', { 'www-authenticate': `Bearer realm="${registry.url}/token"` });
    },
  });
  expect(await outcomes(connect(registry, withLogins(stale)).client, registry)).toEqual(Array(40).fill('DENIED'));
  expect(failedLogins(registry)).toBe(A_FEW);
});

describe.each([
  ['lets anyone ask /v2/', 'basic', faults.status(200)],
  ['forbids /v2/', 'basic', faults.status(403)],
  ['gives no token without a scope', 'bearer', faults.status(400)],
  ['forbids a token without a scope', 'bearer', faults.status(403)],
] as const)('at a registry that %s', (_, scheme, fault) => {
  async function start() {
    const registry = await startRegistry({ images, auth: { ...login, scheme } });
    registry.inject(fault, {
      on: ({ path, kind, url }) => path === '/v2/' || (kind === 'token' && !url.searchParams.has('scope')),
    });
    registry.inject(faults.status(403), {
      on: ({ path, headers }) => path.includes('closed') && !!headers.authorization,
    });
    return registry;
  }

  test('a stale password fails fewer than ten times', async () => {
    const registry = await start();
    expect(await outcomes(connect(registry, withLogins(stale)).client, registry)).toEqual(Array(40).fill('DENIED'));
    expect(failedLogins(registry)).toBeLessThan(10);
  });

  test('a right one still works after a few repositories have refused it', async () => {
    const registry = await start();
    const { client } = connect(registry, withLogins(login));
    expect(await outcomes(client, registry, ['closed/a', 'closed/b', 'closed/c'])).toEqual(Array(3).fill('DENIED'));
    expect(await outcomes(client, registry)).toEqual(Array(40).fill('resolved'));
  });
});

test('a password that was held back is tried again after a minute', async () => {
  const registry = await startRegistry({ images, auth: login });
  const { client, resolve } = connect(registry, withLogins(stale));
  await outcomes(client, registry);
  registry.setAuth(stale);
  await expect(resolve(NAMES[0])).rejects.toThrow(/held back/);

  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + 61_000);
  onTestFinished(() => clock.mockRestore());
  await vi.waitFor(() => resolve(NAMES[0]));
});

test('an image that hangs does not keep the login from the others', async () => {
  const registry = await startRegistry({ images, auth: login });
  registry.inject(faults.silence, { on: ({ url }) => url.search.includes('app0%3A') });
  const { client } = connect(registry, { ...withLogins(login), timeoutMs: 2500 });
  expect(await outcomes(client, registry)).toEqual(['TIMEOUT', ...Array(39).fill('resolved')]);
});
