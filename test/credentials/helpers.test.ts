import { existsSync } from 'node:fs';
import { relative } from 'node:path';
import { parseReference } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { auths, createHome } from '../support/logins.js';
import { dump, failure } from '../support/outcomes.js';

const APP = parseReference('reg.example/team/app');
const NONE_STORED = `console.log('credentials not found in native keychain'); process.exitCode = 1;`;
const HANG = 'setTimeout(() => {}, 60_000);';
const login = (username: string, password = 'pw') => ({ username, password });

function withStore(script: string, config: object = {}) {
  const home = createHome();
  home.config({ credsStore: 'store', ...config });
  return { ...home, ...home.helper('store', script) };
}

function isRunning(pid: number) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

// The stand-in helpers are scripts with a #! line.
describe.skipIf(process.platform === 'win32')('a credential helper', () => {
  test("is asked with Docker's key", async () => {
    const { provider, runs } = withStore(`answer('ci', 'pw')`);
    expect(await provider()(APP)).toEqual([login('ci')]);
    await provider()(parseReference('nginx'));
    expect(runs()).toMatchObject([{ key: 'reg.example', args: ['get'] }, { key: 'https://index.docker.io/v1/' }]);
  });

  test.each([
    [`answer('<token>', 'refresh')`, [{ identityToken: 'refresh' }]],
    [`answer('', '')`, []],
    [NONE_STORED, []],
    [`console.error('x'.repeat(2e6)); answer('ci', 'pw')`, [login('ci')]],
  ])('%s replaces the entries in the file', async (script, expected) => {
    expect(await withStore(script, auths({ 'reg.example': 'file:pw' })).provider()(APP)).toEqual(expected);
  });

  test('in credHelpers outranks credsStore, and an empty one selects the file', async () => {
    const credHelpers = { 'reg.example': 'own', 'file.example': '' };
    const home = withStore(`answer('store', 'pw')`, { credHelpers, ...auths({ 'file.example': 'file:pw' }) });
    home.helper('own', `answer('own', 'pw')`);
    const ask = (host: string) => home.provider()(parseReference(`${host}/app`));
    expect(await ask('reg.example')).toEqual([login('own')]);
    expect(await ask('file.example')).toEqual([login('file')]);
    expect(await ask('other.example')).toEqual([login('store')]);
  });

  test("in Podman's file is asked with Podman's key", async () => {
    const home = createHome();
    home.write('run/containers/auth.json', { credHelpers: { 'docker.io': 'own' } });
    home.helper('own', `answer('ci', key)`);
    expect(await home.provider()(parseReference('nginx'))).toEqual([login('ci', 'docker.io')]);
  });

  test('does not run when DOCKER_AUTH_CONFIG has the login', async () => {
    const { env, provider, runs } = withStore(`answer('store', 'pw')`);
    env.DOCKER_AUTH_CONFIG = JSON.stringify(auths({ 'reg.example': 'variable:pw' }));
    expect(await provider()(APP)).toEqual([login('variable')]);
    expect(runs()).toEqual([]);
    expect(await provider()(parseReference('nginx'))).toEqual([login('store')]);
  });

  test.each([`answer('ci', 'pw')`, NONE_STORED, 'process.exit(3)'])('runs once for many images: %s', async (script) => {
    const { provider, runs } = withStore(script);
    const ask = provider();
    const batch = () => Array.from({ length: 100 }, (_, at) => ask({ ...APP, repository: `app${at}` }));
    await Promise.allSettled(batch());
    await Promise.allSettled(batch());
    expect(runs()).toHaveLength(1);
  });

  test('runs again when its answer is too old', async () => {
    const home = withStore(`answer('ci', 'first')`);
    const ask = home.provider();
    await ask(APP);
    home.helper('store', `answer('ci', 'second')`);
    expect(await ask({ ...APP, maxAgeMs: 30_000 })).toEqual([login('ci', 'first')]);
    expect(await ask({ ...APP, maxAgeMs: 0 })).toEqual([login('ci', 'second')]);
    expect(await ask(APP)).toEqual([login('ci', 'second')]);
    expect(dump(ask)).not.toContain('second');
  });

  test.each([
    [`console.log('hunter2'); console.error('hunter2'); process.exitCode = 3`, /exit code 3/],
    [`process.kill(process.pid, 'SIGTERM')`, /signal SIGTERM/],
    [`console.log('{"Secret": hunter2')`, /JSON object/],
    [`answer('ci', ['hunter2'])`, /"Secret" is not a string/],
    [`console.log('hunter2'.repeat(2e5)); ${HANG}`, /more than 1 MiB/],
  ])('that fails is named, and never quoted: %s', async (script, problem) => {
    const error = await failure(withStore(script).provider()(APP));
    expect(error).toMatchObject({ code: 'CREDENTIALS', message: expect.stringMatching(problem) });
    expect(error.message).toContain('docker-credential-store');
    expect(dump(error)).not.toContain('hunter2');
  });

  test('that is missing or cannot start says so', async () => {
    const home = createHome();
    home.config({ credsStore: 'desktop' });
    expect((await failure(home.provider()(APP))).message).toMatch(/docker-credential-desktop is not a program on PATH/);
    home.write('bin/docker-credential-desktop', `#!${home.path('no-interpreter')}\n`, 0o755);
    expect((await failure(home.provider()(APP))).message).toMatch(/could not be started \(ENOENT\)/);
  });

  test('that hangs is ended at the timeout', async () => {
    const { provider, runs } = withStore(`process.on('SIGTERM', () => {}); ${HANG}`);
    const error = await failure(provider({ helperTimeoutMs: 1000 })(APP));
    expect(error).toMatchObject({ code: 'CREDENTIALS', message: expect.stringMatching(/no answer in 1000 ms/) });
    await expect.poll(() => runs().some(({ pid }) => isRunning(pid)), { timeout: 10_000 }).toBe(false);
  });

  test('is ended when its last caller aborts, and the abort is not remembered', async () => {
    const home = withStore(HANG);
    const [ask, controller] = [home.provider(), new AbortController()];
    const asked = ask({ ...APP, signal: controller.signal });
    await expect.poll(home.runs, { timeout: 10_000 }).toHaveLength(1);
    controller.abort('enough');
    await expect(asked).rejects.toBe('enough');
    await expect.poll(() => isRunning(home.runs()[0].pid), { timeout: 10_000 }).toBe(false);
    home.helper('store', `answer('ci', 'pw')`);
    expect(await ask(APP)).toEqual([login('ci')]);
  });

  test("goes on for the others after one caller's abort", async () => {
    const home = withStore(`setInterval(() => {
      if (fs.existsSync(process.env.HOME + '/go')) process.exit(answer('ci', 'pw'));
    }, 10)`);
    const [ask, controller] = [home.provider(), new AbortController()];
    const [leaving, staying] = [ask({ ...APP, signal: controller.signal }), ask(APP)];
    await expect.poll(home.runs, { timeout: 10_000 }).toHaveLength(1);
    controller.abort('enough');
    await expect(leaving).rejects.toBe('enough');
    home.write('go', '');
    expect(await staying).toEqual([login('ci')]);
  });

  test.each(['../store', 'a/../docker-credential-store', 'a\\b', 'store; touch $HOME/ran', '$(touch $HOME/ran)'])(
    'named %j is not run',
    async (credsStore) => {
      const { provider, runs, path } = withStore(`answer('ci', 'pw')`, { credsStore });
      expect((await failure(provider()(APP))).message).toMatch(/not a plain program name/);
      expect([runs(), existsSync(path('ran'))]).toEqual([[], false]);
    },
  );

  test('is not taken from a relative entry of PATH', async () => {
    const { env, provider } = withStore(`answer('ci', 'pw')`);
    env.PATH = relative(process.cwd(), env.PATH);
    expect((await failure(provider()(APP))).message).toMatch(/not a program on PATH/);
  });

  test.runIf(process.platform === 'linux')("is the system's own when the config has no login settings", async () => {
    const home = createHome();
    home.helper('secretservice', 'process.exit(1)');
    home.helper('pass', `answer('pass', 'pw')`);
    expect(await home.provider()(APP)).toEqual([]);
    home.helper('secretservice', `answer('secretservice', 'pw')`);
    expect(await home.provider()(APP)).toEqual([login('secretservice')]);
    home.write('bin/pass', '', 0o755);
    expect(await home.provider()(APP)).toEqual([login('pass')]);
    home.config(auths({ 'other.example': 'ci:pw' }));
    expect(await home.provider()(APP)).toEqual([]);
  });
});
