import { deployService, placeService, RegistryClient, resolveImages, staticCredentials } from 'image-placement';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { AMD, answer, codes } from '../support/answers.js';
import { connect } from '../support/client.js';
import { auths, base64, createHome } from '../support/logins.js';
import { dump, failure } from '../support/outcomes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import { reply } from '../support/server.js';
import { service } from '../support/swarm.js';
import { startEngine } from './engine.js';

const auth = { username: 'ci', password: 'open~sesame?' };
const wrong = { username: 'ci', password: 'outdated' };
const BASIC = `Basic ${base64('ci:open~sesame?')}`;
const images = { 'app:1': [AMD], 'app:2': [AMD] };
const app = ({ host }: Registry, tag = '1', fields = {}) => service(`${host}/app:${tag}`, undefined, fields);
const loginsSeen = ({ requests }: Registry) => requests.flatMap(({ headers }) => headers.authorization ?? []);
const scaled = { Mode: { Replicated: { Replicas: 2 } } };

async function start() {
  const [engine, closed, open] = await Promise.all([
    startEngine(),
    startRegistry({ images, auth }),
    startRegistry({ images }),
  ]);
  const deploy = (spec: any, options?: any) => deployService(engine.docker, spec, options);
  return { engine, closed, open, deploy, sent: { ...auth, serveraddress: closed.host } };
}

describe('`credentials` and `authconfig`', () => {
  test.each<[string, (host: string) => object]>([
    ['no server', () => auth],
    ['an empty server', () => ({ ...auth, serveraddress: '', email: 'ci@example.com' })],
    ['a URL', (host) => ({ ...auth, serveraddress: `https://${host}/v2/` })],
    ['`auth`', () => ({ auth: base64('ci:open~sesame?') })],
    ['`base64`', (host) => ({ base64: base64(JSON.stringify({ ...auth, serveraddress: host })) })],
    ['`key`', () => ({ key: Buffer.from(JSON.stringify(auth)).toString('base64url') })],
  ])('take a login with %s', async (_, loginFor) => {
    const { engine, closed, deploy, sent } = await start();
    expect((await placeService(app(closed), { credentials: loginFor(closed.host) })).warnings).toEqual([]);
    await deploy(app(closed), { authconfig: loginFor(closed.host) });
    expect(engine.loginSent()).toEqual(sent);
  });

  test.each(['registrytoken', 'registryToken'])('take a %s', async (name) => {
    const registry = await startRegistry({
      images,
      front: ({ headers }, content) =>
        headers.authorization === 'Bearer t0ken'
          ? content()
          : reply(401, '', { 'www-authenticate': 'Bearer realm="x"' }),
    });
    const engine = await startEngine();
    await deployService(engine.docker, app(registry), { authconfig: { [name]: 't0ken' } });
    expect(engine.loginSent()).toEqual({ registrytoken: 't0ken', serveraddress: registry.host });
  });

  test.each([null, {}, { username: '', password: '', serveraddress: 'not a host' }, { base64: 'e30=' }])(
    'take %j for no login, so that of `docker login` is used',
    async (authconfig) => {
      const { engine, closed, deploy, sent } = await start();
      const home = createHome();
      home.config(auths({ [closed.host]: 'ci:open~sesame?' }));
      vi.stubEnv('DOCKER_CONFIG', home.path('.docker'));
      onTestFinished(() => void vi.unstubAllEnvs());
      await deploy(app(closed), { authconfig });
      expect(engine.loginSent()).toEqual(sent);
    },
  );

  test.each([
    'ci:hunter2',
    [auth],
    { username: 'ci' },
    { password: 'hunter2' },
    { user: 'ci', pass: 'hunter2' },
    { username: 'ci', password: 7 },
    { auth: 'hunter2' },
    { base64: 'hunter2' },
    { registrytoken: 'hunter2\n' },
    { ...auth, serveraddress: 5000 },
    { ...auth, serveraddress: 'https://ci:hunter2@example.com' },
  ])('refuse %j, and do not quote it', async (credentials: any) => {
    const error = await failure(resolveImages([], { credentials }));
    expect([error.code, error.message]).toEqual(['INVALID_OPTION', expect.stringContaining('`credentials`')]);
    expect(dump(error)).not.toContain('hunter2');
  });

  test.each(['serveraddress', 'ServerAddress'])(
    "leave a registry that `%s` does not name to the client's own logins",
    async (name) => {
      const { closed, open } = await start();
      const { client } = connect(closed, { credentials: staticCredentials({ [closed.host]: auth }) });
      const { warnings } = await placeService(app(closed), {
        sources: [client],
        credentials: { ...wrong, [name]: open.host },
      });
      expect([warnings, loginsSeen(closed).includes(`Basic ${base64('ci:outdated')}`)]).toEqual([[], false]);
    },
  );

  test('send no login to a mirror but its own', async () => {
    const own = { username: 'mirror', password: 'its-own', scheme: 'basic' } as const;
    const [mirror, origin] = [await startRegistry({ images, auth: own }), await startRegistry({ images, auth })];
    const credentials = [staticCredentials({ [mirror.host]: own }), () => [wrong]];
    const { client } = connect(origin, { credentials, hosts: { [origin.host]: { mirrors: [mirror.host] } } });
    await placeService(app(origin), { sources: [client], credentials: auth });
    expect([new Set(loginsSeen(mirror)), origin.requests]).toEqual([
      new Set([`Basic ${base64('mirror:its-own')}`]),
      [],
    ]);
  });

  test("send no login to a redirect's target", async () => {
    const target = await startRegistry({ images, auth: { ...auth, scheme: 'basic' } });
    const origin = await startRegistry({
      front: ({ headers, path }) =>
        headers.authorization === BASIC
          ? reply(307, '', { location: target.url + path })
          : reply(401, '', { 'www-authenticate': 'Basic realm="x"' }),
    });
    expect((await failure(placeService(app(origin), { credentials: auth }))).code).toBe('DENIED');
    expect([target.requests.length > 0, loginsSeen(target)]).toEqual([true, []]);
  });

  test("never let one caller's login, token or answer serve another", async () => {
    const { engine, closed, deploy } = await start();
    const { spec } = await deploy(app(closed), { authconfig: auth });
    for (const options of [{}, { authconfig: wrong }, { credentials: () => [] }])
      for (const wanted of [app(closed), service(spec.TaskTemplate.ContainerSpec.Image)])
        expect((await failure(deploy({ ...wanted, Name: 'other' }, options))).code).toBe('DENIED');
    expect(engine.writes()).toHaveLength(1);
  });

  test.each([
    ['a login', () => ({ authconfig: { ...auth } })],
    ['a function', ((credentials) => () => ({ credentials }))(() => [wrong, auth])],
  ])('cost one registry request for a repeat with %s', async (_, options) => {
    const { engine, closed, deploy, sent } = await start();
    await deploy(app(closed), options());
    closed.requests.length = 0;
    expect((await deploy(app(closed), options())).action).toBe('unchanged');
    expect((await deploy(app(closed, '1', scaled), options())).action).toBe('updated');
    expect([closed.requests.map(({ method }) => method), engine.loginSent()]).toEqual([['HEAD', 'HEAD'], sent]);
  });
});

describe('the login that goes to Swarm', () => {
  test('is none for a public image, and an empty one when the image moves to another registry', async () => {
    const { engine, closed, open, deploy } = await start();
    await deploy(app(open));
    expect(engine.loginSent()).toBeUndefined();
    await deploy(app(open, '2'));
    expect(engine.loginSent()).toBeUndefined();
    await deploy(app(closed), { authconfig: auth });
    await deploy(app(open), { authconfig: { ...auth, serveraddress: closed.host } });
    expect(engine.loginSent()).toEqual({});
    await deploy(app(closed), { fallback: 'unconstrained' });
    expect(engine.loginSent()).toEqual({});
  });

  test('is none if we have none for the same registry, so that Swarm keeps its own', async () => {
    const { engine, closed, deploy } = await start();
    await deploy(app(closed), { authconfig: auth });
    expect(codes(await deploy(app(closed, '1', scaled)))).toEqual(['USED_PREVIOUS']);
    expect([engine.writes().length, engine.loginSent()]).toEqual([2, undefined]);
  });

  test('is never one that the registry has refused', async () => {
    const { engine, closed, deploy } = await start();
    engine.build(`${closed.host}/app:1`);
    const error = await failure(deploy(app(closed), { authconfig: wrong }));
    expect([error.code, error.message, engine.writes()]).toEqual([
      'DENIED',
      expect.stringContaining('that you passed'),
      [],
    ]);
    expect(dump(error)).not.toContain('outdated');
    for (const tag of ['1', '2']) {
      await deploy(app(closed, tag), { authconfig: wrong, fallback: () => 'unconstrained' });
      expect(engine.loginSent()).toBeUndefined();
    }
  });

  test("in an outage replaces Swarm's only if the caller passed it", async () => {
    const { engine, closed, deploy, sent } = await start();
    await closed.close();
    const { client } = connect(closed, { retries: 0, credentials: staticCredentials({ [closed.host]: auth }) });
    const options = { sources: [client], fallback: 'unconstrained' };
    await deploy(app(closed), options);
    expect(engine.loginSent()).toEqual(sent);
    await deploy(app(closed, '2'), options);
    expect(engine.loginSent()).toBeUndefined();
    await deploy(app(closed), { ...options, authconfig: auth });
    expect(engine.loginSent()).toEqual(sent);
  });

  test('is sent with the same spec while the nodes reject its tasks', async () => {
    const { engine, closed, deploy } = await start();
    await deploy(app(closed), { authconfig: auth });
    const authconfig = { ...auth, password: 'rotated' };
    closed.setAuth(authconfig);
    engine.state.tasks = [engine.task('a', 'rejected'), engine.task('b', 'ready')];
    expect((await deploy(app(closed))).action).toBe('unchanged');
    expect([(await deploy(app(closed), { authconfig })).action, engine.loginSent().password]).toEqual([
      'updated',
      'rotated',
    ]);
    engine.state.tasks[1] = engine.task('b', 'running');
    expect((await deploy(app(closed), { authconfig })).action).toBe('unchanged');
    engine.inject(/tasks/, reply(403));
    expect((await deploy(app(closed), { authconfig })).action).toBe('unchanged');
  });

  test("is the caller's as it is, if no source can try it", async () => {
    const { engine, closed, open, deploy, sent } = await start();
    class Own extends RegistryClient {
      override resolve = () => Promise.resolve(answer(AMD));
    }
    const sources = [new Own({ credentials: [] })];
    const elsewhere = { ...auth, serveraddress: open.host };
    const cases = [
      [auth, sent],
      [() => [auth], sent],
      [elsewhere, undefined],
      [() => [], undefined],
      [undefined, undefined],
    ];
    for (const [at, [credentials, expected]] of cases.entries()) {
      await deploy(app(closed, '1', { Name: `app${at}` }), { sources: () => sources, credentials });
      expect(engine.loginSent()).toEqual(expected);
    }
    const broken = () => Promise.reject(new Error('hunter2'));
    expect((await failure(deploy(app(closed), { sources, credentials: broken }))).code).toBe('CREDENTIALS');
  });

  test('is also sent for a service that is marked to be skipped', async () => {
    const { engine, closed, deploy, sent } = await start();
    const spec = app(closed, '1', { Labels: { 'image-placement.skip': 'true' } });
    expect((await deploy(spec, { authconfig: auth })).spec).toEqual(spec);
    expect(engine.loginSent()).toEqual(sent);
  });
});
