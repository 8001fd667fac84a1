import { mkdirSync } from 'node:fs';
import { dockerCredentials, parseReference } from 'image-placement';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { auths, base64, createHome } from '../support/logins.js';
import { dump, failure } from '../support/outcomes.js';

const APP = parseReference('reg.example/team/app');
const login = (username: string, password = 'pw') => ({ username, password });

function loginsIn(config: any, image = 'reg.example/team/app') {
  const home = createHome();
  home.config(config);
  return home.provider()(parseReference(image));
}

describe('keys', () => {
  test.each([
    ['reg.example', 'reg.example/app', true],
    ['https://reg.example', 'reg.example/app', true],
    ['http://reg.example/v2/', 'reg.example/app', true],
    ['REG.example', 'reg.example/app', true],
    ['reg.example/other', 'reg.example/app', true],
    ['reg.example:5000', 'reg.example:5000/app', true],
    ['[::1]:5000', '[::1]:5000/app', true],
    ['https://index.docker.io/v1/', 'nginx', true],
    ['docker.io', 'nginx', true],
    ['registry-1.docker.io', 'nginx', true],
    ['https://index.docker.io/v1/', 'registry-1.docker.io/library/nginx', true],
    ['reg.example:5000', 'reg.example/app', false],
    ['reg.example', 'reg.example:5000/app', false],
    ['reg.example', 'reg.example.other.example/app', false],
    ['reg.example', 'my-reg.example/app', false],
    ['https://index.docker.io/v1/', 'reg.example/app', false],
    ['https://index.docker.io/v1/access-token', 'nginx', false],
    ['https://index.docker.io/v1/refresh-token', 'nginx', false],
    ['', 'nginx', false],
  ])('%j for %s: %s', async (key, image, fits) => {
    expect(await loginsIn(auths({ [key]: 'ci:pw' }), image)).toEqual(fits ? [login('ci')] : []);
  });

  test('the exact key comes first, and a repeated login comes once', async () => {
    const config = auths({ 'https://reg.example': 'old:pw', 'http://reg.example': 'new:pw', 'reg.example': 'new:pw' });
    expect(await loginsIn(config)).toEqual([login('new'), login('old')]);
  });
});

describe('entries', () => {
  test.each<[string, unknown, object[]]>([
    ['testcontainers/testcontainers-node#838', { auth: base64('user:pa:ss') }, [login('user', 'pa:ss')]],
    ['NULs around the password', { auth: base64('ci:\0pw\0\0') }, [login('ci')]],
    ['a password beyond ASCII', { auth: base64('zoë:pä€') }, [login('zoë', 'pä€')]],
    ['base64 wrapped over lines', { auth: 'Y2k6\ncHc=\n' }, [login('ci')]],
    ['plain fields', login('ci'), [login('ci')]],
    ['auth over plain fields', { ...login('other'), auth: base64('ci:pw') }, [login('ci')]],
    ['field names in another case', { Username: 'ci', PASSWORD: 'pw' }, [login('ci')]],
    ['a token as the user name', { auth: base64('token:') }, [login('token', '')]],
    ['an identity token', { auth: base64('00000000:'), identitytoken: 'id' }, [{ identityToken: 'id' }]],
    ['a registry token and a password', { ...login('ci'), registrytoken: 't' }, [{ registryToken: 't' }, login('ci')]],
    ['a placeholder', {}, []],
    ['null', null, []],
  ])('%s', async (_name, entry, expected) => {
    expect(await loginsIn({ auths: { 'reg.example': entry } })).toEqual(expected);
  });

  test("a broken entry spoils no other registry's login", async () => {
    expect(await loginsIn(auths({ 'other.example': 'no colon', 'reg.example': 'ci:pw' }))).toEqual([login('ci')]);
  });
});

describe('the file', () => {
  const text = JSON.stringify(auths({ 'reg.example': 'ci:pw' }), null, 2);
  test.each([
    ['a BOM', Buffer.from(`\uFEFF${text}`)],
    ['CRLF', Buffer.from(text.replaceAll('\n', '\r\n'))],
    ['UTF-16LE', Buffer.from(`\uFEFF${text}`, 'utf16le')],
    ['UTF-16BE', Buffer.from(`\uFEFF${text}`, 'utf16le').swap16()],
  ])('may be saved with %s', async (_name, bytes) => {
    expect(await loginsIn(bytes)).toEqual([login('ci')]);
  });

  test.each(['', ' \r\n', '\uFEFF', '{}', '{"auths":null}'])('%j holds no login', async (empty) => {
    expect(await loginsIn(empty)).toEqual([]);
  });

  test.each<[unknown, RegExp]>([
    ['{"auths": {"reg.example": {"password": hunter2}}}', /not a JSON object/],
    [['hunter2'], /not a JSON object/],
    [{ auths: 'hunter2' }, /"auths" is not an object/],
    [{ auths: { 'reg.example': 'hunter2' } }, /entry for reg.example/],
    [{ auths: { 'reg.example': { username: 'ci', password: ['hunter2'] } } }, /"password" is not a string/],
    [auths({ 'reg.example': 'hunter2' }), /not user:password/],
    [auths({ 'reg.example': ':hunter2' }), /not user:password/],
  ])('%j is named, and never quoted', async (config, problem) => {
    const error = await failure(loginsIn(config));
    expect(error).toMatchObject({ code: 'CREDENTIALS', message: expect.stringMatching(problem) });
    expect(error.message).toContain('config.json');
    expect(dump(error)).not.toMatch(new RegExp(`hunter2|${base64('hunter2')}`));
  });

  test('may have a null password beside a token', async () => {
    const entry = { username: '<token>', password: null, identitytoken: 'refresh' };
    expect(await loginsIn({ auths: { 'reg.example': entry } })).toEqual([{ identityToken: 'refresh' }]);
  });

  test('in another code page is refused, and no garbled password is sent', async () => {
    const config = { auths: { 'reg.example': { username: 'ci', password: 'Zoë' } } };
    expect((await failure(loginsIn(Buffer.from(JSON.stringify(config), 'latin1')))).message).toContain('UTF-8');
  });

  test('is refused above 4 MiB', async () => {
    expect(await loginsIn(text.padEnd(4 * 2 ** 20))).toEqual([login('ci')]);
    expect((await failure(loginsIn(text.padEnd(4 * 2 ** 20 + 1)))).message).toMatch(/4 MiB/);
  });

  test('may be missing, but not a folder, as a bad volume mount leaves it', async () => {
    const home = createHome();
    expect(await home.provider()(APP)).toEqual([]);
    mkdirSync(home.path('.docker/config.json'), { recursive: true });
    expect((await failure(home.provider()(APP))).message).toMatch(/config.json: it is a folder/);
  });

  test('is read again after a refusal, and by itself within seconds', async () => {
    const home = createHome();
    const provider = home.provider();
    home.config(auths({ 'reg.example': 'ci:first' }));
    expect(await provider(APP)).toEqual([login('ci', 'first')]);
    expect(dump(provider)).not.toContain('first');
    home.config(auths({ 'reg.example': 'ci:second' }));
    expect(await provider({ ...APP, maxAgeMs: 1000 })).toEqual([login('ci', 'second')]);
    home.config(auths({ 'reg.example': 'ci:third' }));
    await expect.poll(() => provider(APP), { timeout: 10_000 }).toEqual([login('ci', 'third')]);
  });
});

describe('places', () => {
  function everywhere() {
    const home = createHome();
    const files = {
      docker: '.docker/config.json',
      runtime: 'run/containers/auth.json',
      podman: '.config/containers/auth.json',
      xdg: 'xdg/containers/auth.json',
      chosen: 'chosen/config.json',
      option: 'option/config.json',
      authfile: 'auth.json',
    };
    for (const [user, file] of Object.entries(files)) home.write(file, auths({ 'reg.example': `${user}:pw` }));
    home.write('.dockercfg', auths({ 'https://reg.example/v1/': 'legacy:pw' }).auths);
    const users = async (options?: object) => (await home.provider(options)(APP)).map((each: any) => each.username);
    return { ...home, users };
  }

  test("Docker's come before Podman's", async () => {
    const { env, path, users } = everywhere();
    expect(await users()).toEqual(['docker', 'runtime', 'podman', 'legacy']);
    env.XDG_CONFIG_HOME = path('xdg');
    env.DOCKER_AUTH_CONFIG = JSON.stringify(auths({ 'reg.example': 'variable:pw' }));
    expect(await users()).toEqual(['variable', 'docker', 'runtime', 'xdg', 'legacy']);
  });

  test('naming a place ends the search of the usual ones', async () => {
    const { env, path, users } = everywhere();
    expect(await users({ env: { ...env, REGISTRY_AUTH_FILE: path('auth.json') } })).toEqual(['authfile', 'docker']);
    env.DOCKER_CONFIG = path('chosen');
    expect(await users()).toEqual(['chosen']);
    expect(await users({ directory: path('option') })).toEqual(['option']);
    expect(await users({ directory: path('nowhere') })).toEqual([]);
  });

  test("the process's environment is the default", async () => {
    vi.stubEnv('DOCKER_CONFIG', everywhere().path('chosen'));
    onTestFinished(() => void vi.unstubAllEnvs());
    expect(await dockerCredentials()(APP)).toEqual([login('chosen')]);
  });

  test('a broken place is reported only when no other has a login', async () => {
    const home = createHome();
    home.env.DOCKER_AUTH_CONFIG = '{"auths": hunter2';
    home.config(auths({ 'reg.example': 'ci:pw' }));
    expect(await home.provider()(APP)).toEqual([login('ci')]);
    const error = await failure(home.provider()(parseReference('nginx')));
    expect(error.message).toContain('DOCKER_AUTH_CONFIG');
    expect(dump(error)).not.toContain('hunter2');
  });

  test("Podman's keys cover whole path segments, the narrowest first", async () => {
    const home = createHome();
    const keys = ['reg.example', 'reg.example/te', 'reg.example/team/app', 'reg.example/team', 'reg.example/other'];
    home.write('run/containers/auth.json', auths(Object.fromEntries(keys.map((key) => [key, `ci:${key}`]))));
    const expected = ['reg.example/team/app', 'reg.example/team', 'reg.example'];
    expect(await home.provider()(APP)).toEqual(expected.map((key) => login('ci', key)));
    home.write('run/containers/auth.json', auths({ 'reg.example/other': 'ci:pw' }));
    expect(await home.provider()(APP)).toEqual([]);
  });
});

test.each<any>([
  null,
  'folder',
  { directory: '' },
  { env: 'x' },
  { env: { HOME: 7 } },
  { helperTimeoutMs: 0 },
  { helperTimeoutMs: Infinity },
])('refuses the options %j', (options) => {
  expect(() => dockerCredentials(options)).toThrow(expect.objectContaining({ code: 'INVALID_OPTION' }));
});
