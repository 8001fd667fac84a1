import dns from 'node:dns/promises';
import { writeFileSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { placeService, staticCredentials } from 'image-placement';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { run, scratch } from '../cli/support.js';
import { codes } from '../support/answers.js';
import { connect } from '../support/client.js';
import * as faults from '../support/faults.js';
import { base64 } from '../support/logins.js';
import { dump, failure, platformsOf } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';
import { startSilentServer } from '../support/server.js';
import { certificates } from '../support/tls.js';
import { folderWith, urlsFor } from './support.js';

const holding = (platform: string, options?: object) =>
  startRegistry({ images: { 'app:1': platform, 'library/app:1': platform }, ...options });
const through = (registryConfig: string, origin: { host: string }, options?: object) =>
  connect(origin, { registryConfig, hosts: {}, retries: 0, ...options });
const mirrorTable = (origin: string, mirror: string, rest = '') =>
  `[[registry]]\nlocation = "${origin}"\nblocked = true\n[[registry.mirror]]\nlocation = "${mirror}"\n${rest}`;

describe('certificates', () => {
  test.each([
    ['_default/hosts.toml', 'server = "URL"\nca = "../ca.pem"\nclient = [["../me.pem", "../me.key"]]'],
    ['_default/hosts.toml', 'server = "URL"\nskip_verify = true\nclient = "../both.pem"'],
    [
      'registries.yaml',
      'mirrors: { "*": { endpoint: ["URL"] } }\nconfigs:\n  "HOST":\n    tls: { ca_file: ca.pem, cert_file: me.pem, key_file: me.key }',
    ],
    [
      'registries.yaml',
      'mirrors: { "*": { endpoint: ["URL"] } }\nconfigs:\n  "HOST":\n    tls: { insecure_skip_verify: yes, cert_file: me.pem, key_file: me.key }',
    ],
  ])('come from %s: %j', async (name, text) => {
    const { ca, client } = await certificates();
    const mirror = await holding('linux/arm64', { tls: { ca, requestCert: true } });
    const path = folderWith({
      [name]: text.replace('URL', mirror.url).replace('HOST', mirror.host),
      'ca.pem': ca,
      'me.pem': client.cert,
      'me.key': client.key,
      'both.pem': `${client.cert}\n${client.key}`,
    });
    expect(platformsOf(await through(path(), await startSilentServer()).resolve('app:1'))).toEqual(['linux/arm64']);
  });

  test.each([true, false])('let an http:// host be reached whether it speaks TLS (%s) or not', async (tls) => {
    const mirror = await holding('linux/arm64', { tls });
    const path = folderWith({ '_default/hosts.toml': `server = "http://${mirror.host}"\nskip_verify = true` });
    expect(platformsOf(await through(path(), await startSilentServer()).resolve('app:1'))).toEqual(['linux/arm64']);
  });

  test('come from a folder of a containerd root that has no hosts.toml', async () => {
    const registry = await holding('linux/arm64', { tls: true });
    const path = folderWith({ [`127.0.0.1_${registry.port}_/ca.crt`]: (await certificates()).ca });
    expect(platformsOf(await through(path(), registry).resolve('app:1'))).toEqual(['linux/arm64']);
  });

  test.each([
    ['_default/hosts.toml', '[host."FIRST"]\n[host."https://m.test"]\nclient = "missing.pem"'],
    ['_default/hosts.toml', 'client = "missing.pem"\n[host."FIRST"]'],
    [
      'registries.yaml',
      'mirrors: { "*": { endpoint: ["FIRST", m.test] } }\nconfigs: { m.test: { tls: { ca_file: missing.pem } } }',
    ],
  ])('that are missing in %s matter only once their host is asked: %j', async (name, text) => {
    const mirror = await holding('linux/arm64');
    const path = folderWith({ [name]: text.replace('FIRST', mirror.url) });
    const { resolve } = through(path(), await startSilentServer());
    expect(platformsOf(await resolve('app:1'))).toEqual(['linux/arm64']);
    expect((await failure(resolve('gone:1'))).code).toBe('INVALID_OPTION');
  });

  test('that are broken in a host folder are hidden by no fallback', async () => {
    const path = folderWith({ 'a.test/ca.crt': 'junk' });
    expect((await failure(urlsFor(path(), 'a.test/app'))).code).toBe('INVALID_OPTION');
  });

  test('and logins stay with a mirror that `hosts` names', async () => {
    const auth = { username: 'node', password: 'hunter2' };
    const [mirror, origin] = [await holding('linux/arm64', { tls: true, auth }), await startSilentServer()];
    const path = folderWith({
      'registries.yaml': JSON.stringify({ configs: { [mirror.host]: { auth, tls: { ca_file: 'ca.pem' } } } }),
      'ca.pem': (await certificates()).ca,
    });
    const hosts = { '*': { mirrors: [mirror.host], mirrorsOnly: true } };
    expect(platformsOf(await through(path(), origin, { hosts }).resolve('app:1'))).toEqual(['linux/arm64']);
  });

  test('are not checked for an insecure mirror alone, and `hosts` can insist', async () => {
    const [mirror, origin] = [await holding('linux/arm64', { tls: true }), await startSilentServer()];
    const [lax, strict] = ['insecure = true', ''].map((rest) =>
      folderWith({ 'registries.conf': mirrorTable(origin.host, mirror.host, rest) })(),
    );
    expect(platformsOf(await through(lax, origin).resolve('app:1'))).toEqual(['linux/arm64']);
    expect((await failure(through(strict, origin).resolve('app:1'))).code).toBe('TLS');
    const hosts = { [mirror.host]: { insecure: false } };
    expect((await failure(through(lax, origin, { hosts }).resolve('app:1'))).code).toBe('TLS');
  });
});

test.each([
  [['a.test:5000'], 'a.test:5000', true],
  [['http://a.test:5000'], 'a.test:5000', true],
  [['a.test'], 'a.test:5000', false],
  [['192.0.2.0/24'], 'a.test:5000', true],
  [['192.0.2.0/24'], '192.0.2.9', true],
  [['198.51.100.0/24'], 'a.test:5000', false],
  [['0.0.0.0/0'], 'docker.io', false],
])("with daemon.json's insecure-registries %j, %s may use HTTP: %s", async (entries, host, expected) => {
  const spy = vi.spyOn(dns, 'lookup').mockResolvedValue([{ address: '192.0.2.7', family: 4 }] as any);
  syncBuiltinESMExports();
  onTestFinished(() => (spy.mockRestore(), syncBuiltinESMExports()));
  const schemes: string[] = [];
  async function request({ origin }: { origin: string }): Promise<never> {
    schemes.push(new URL(origin).protocol);
    throw Object.assign(new Error('failed'), {
      code: host.includes(':') ? 'ERR_SSL_WRONG_VERSION_NUMBER' : 'ECONNREFUSED',
    });
  }
  const path = folderWith({ 'daemon.json': JSON.stringify({ 'insecure-registries': entries }) });
  await failure(through(path(), { host }, { dispatcher: { request } }).resolve('app'));
  expect(schemes).toEqual(expected ? ['https:', 'http:'] : ['https:']);
});

test("a host's headers go to that host alone, and never into an error", async () => {
  const [mirror, storage, origin] = [
    await holding('linux/arm64'),
    await holding('linux/arm64'),
    await holding('linux/amd64'),
  ];
  mirror.inject(
    faults.redirect(307, ({ path }) => storage.url + path),
    { on: 'blob' },
  );
  const header = `[host."${mirror.url}".header]\nAuthorization = "Token hunter2"\nX-Team = ["a", "b"]\nConnection = "close"`;
  const path = folderWith({ '_default/hosts.toml': header });
  expect(platformsOf(await through(path(), origin).resolve('app:1'))).toEqual(['linux/arm64']);
  await failure(through(path(), origin).resolve('gone:1'));
  expect(mirror.requests[0].headers).toMatchObject({
    authorization: 'Token hunter2',
    'x-team': 'a, b',
    connection: 'keep-alive',
  });
  expect(
    [storage, origin].map(({ requests }) => requests.map(({ headers }) => headers['x-team'] ?? headers.authorization)),
  ).toEqual([[undefined], [undefined]]);

  mirror.inject(faults.status(403, 'hunter2 is not welcome'));
  const error = await failure(through(path(), origin, { hosts: { '*': { mirrorsOnly: true } } }).resolve('app:1'));
  expect([error.message.includes('is not welcome'), dump(error).includes('hunter2')]).toEqual([true, false]);
});

test.each([
  ['["first-key", "second-key"]', 'first-key'],
  [`"Basic ${base64('me:hunter2')}"`, 'hunter2'],
])('a part of the header %s that a host echoes is kept out of the error', async (value, echo) => {
  const server = await holding('linux/arm64');
  server.inject(faults.status(403, `${echo} is not welcome`));
  const path = folderWith({ '_default/hosts.toml': `server = "${server.url}"\n[header]\nx-key = ${value}` });
  expect((await failure(through(path(), { host: 'a.test' }).resolve('app:1'))).message).toContain('*** is not welcome');
});

test('a token that was issued under one set of headers is not used under another', async () => {
  const auth = { username: 'ci', password: 'secret' };
  const server = await holding('linux/arm64', { auth });
  const file = (tenant: string) => `server = "${server.url}"\n[header]\nx-tenant = "${tenant}"`;
  const path = folderWith({ 'a.test/hosts.toml': file('one'), 'b.test/hosts.toml': file('two') });
  const { client } = through(path(), server, { credentials: staticCredentials({ [server.host]: auth }) });
  for (const host of ['a.test', 'b.test']) await client.resolve(`${host}/app:1`);
  const tokenRequests = server.requests.filter(({ kind }) => kind === 'token');
  expect(tokenRequests.map(({ headers }) => headers['x-tenant'])).toEqual(['one', 'two']);
});

test('`mirrorsOnly` leaves out a registry that its own hosts.toml lists, but not the mirror of `_default`', async () => {
  const text = '[host."m.test"]\n[host."a.test"]';
  const path = folderWith({ 'a.test/hosts.toml': text, '_default/hosts.toml': '[host."m.test"]' });
  const options = { hosts: { '*': { mirrorsOnly: true } } };
  expect(await urlsFor(path(), 'a.test/app', options)).toEqual(['https://m.test/v2/app/manifests/latest?ns=a.test']);
  expect(await urlsFor(path(), 'm.test/app', options)).toEqual(['https://m.test/v2/app/manifests/latest']);
});

test('the same hosts.toml in the folder of another registry shares no cached answer', async () => {
  const [server, origin] = [await holding('linux/arm64'), await holding('linux/amd64')];
  const text = `server = "${server.url}"`;
  const path = folderWith({ [`${origin.host}/hosts.toml`]: text, 'other.test/hosts.toml': text });
  const cache = { directory: scratch('cache'), tagTtlMs: 60_000 };
  const platformsWith = async (folder: string) =>
    platformsOf(await through(path(folder), origin, { cache }).resolve('app:1'));
  expect([await platformsWith(origin.host), await platformsWith('other.test')]).toEqual([
    ['linux/arm64'],
    ['linux/amd64'],
  ]);
});

test('drop-ins are read although their folder has a folder in it', async () => {
  const path = folderWith({ 'a.conf': '[[registry]]\nlocation = "a.test"\nblocked = true', 'backup/a.conf': '' });
  expect([await urlsFor(path(), 'a.test/app'), await urlsFor(path(), 'b.test/app')]).toEqual([
    [],
    ['https://b.test/v2/app/manifests/latest'],
  ]);
});

describe('a login in registries.yaml', () => {
  const auth = { username: 'node', password: '0123' };

  test.each(['{ username: node, password: 0123 }', `{ auth: ${base64('node:0123')} }`])(
    '%s is used for its endpoint alone',
    async (entry) => {
      const [mirror, origin] = [await holding('linux/arm64', { auth }), await holding('linux/amd64', { auth })];
      const path = folderWith({
        'registries.yaml': `mirrors: { "*": { endpoint: ["${mirror.url}"] } }\nconfigs: { "${mirror.host}": { auth: ${entry} } }`,
      });
      const { resolve } = through(path(), origin);
      expect(platformsOf(await resolve('app:1'))).toEqual(['linux/arm64']);
      expect((await failure(resolve('gone:1'))).code).toBe('DENIED');
      expect(origin.requests.map(({ headers }) => headers.authorization)).not.toContain(`Basic ${base64('node:0123')}`);
    },
  );

  test("comes after the caller's own, and `authFor` keeps it to the nodes", async () => {
    const origin = await holding('linux/amd64', { auth });
    const path = folderWith({ 'registries.yaml': `configs: { "${origin.host}": { auth: ${JSON.stringify(auth)} } }` });
    const credentials = staticCredentials({ [origin.host]: { username: 'stale', password: 'wrong' } });
    const { client, resolve } = through(path(), origin, { credentials });
    expect((await resolve('app:1')).warnings).toEqual([]);
    expect(origin.requests.find(({ kind }) => kind === 'token')?.headers.authorization).toBe(
      `Basic ${base64('stale:wrong')}`,
    );
    expect(await client.authFor(`${origin.host}/app:1`)).toBeUndefined();
  });
});

test('a blocked registry with no mirror is DENIED, and the error names the file', async () => {
  const origin = await startSilentServer();
  const path = folderWith({ 'registries.conf': `[[registry]]\nlocation = "${origin.host}"\nblocked = true` })(
    'registries.conf',
  );
  expect(await failure(through(path, origin).resolve('app:1'))).toMatchObject({
    code: 'DENIED',
    message: expect.stringContaining(path),
  });
  expect(origin.connections()).toBe(0);
});

test('cached answers do not cross from one configuration to another, and are kept for the same one', async () => {
  const images = { 'app:1': 'linux/amd64', 'a/app:1': 'linux/arm64', 'b/app:1': 'linux/386' };
  const registry = await startRegistry({ images });
  const cache = { directory: scratch('cache'), tagTtlMs: 60_000 };
  const path = folderWith({ 'registries.conf': '' })('registries.conf');
  const found = platformsOf(await connect(registry, { cache }).resolve('app:1'));
  for (const prefix of ['a', 'b', 'a']) {
    writeFileSync(path, `[[registry]]\nprefix = "${registry.host}"\nlocation = "${registry.host}/${prefix}"`);
    found.push(...platformsOf(await through(path, registry, { cache }).resolve('app:1')));
  }
  expect([found, registry.count('manifest')]).toEqual([['linux/amd64', 'linux/arm64', 'linux/386', 'linux/arm64'], 3]);
});

describe('a setting that is not honoured', () => {
  test('is named in an error that it may explain, and nowhere else', async () => {
    const mirror = await holding('linux/arm64');
    const settings = 'credential-helpers = ["pass"]\n';
    const { client } = through(
      folderWith({ 'registries.conf': settings + mirrorTable('docker.io', mirror.host) })(),
      mirror,
    );
    const notes = async (image: string) => (await failure(client.resolve(image))).message.match(/credential-helpers/g);
    expect(await notes('gone:1')).toBeNull();
    mirror.inject(faults.status(403));
    expect(await notes('docker.io/app:1')).toEqual(['credential-helpers']);
  });

  test('overlapping rewrites warn, since k3s applies them in no fixed order', async () => {
    const mirror = await holding('linux/arm64');
    const text = `mirrors:\n  "*":\n    endpoint: ["${mirror.url}"]\n    rewrite: { "^x/": "", "x/(.*)": "$1" }`;
    const { resolve } = through(folderWith({ 'registries.yaml': text })(), await startSilentServer());
    expect(codes(await resolve('x/app:1'))).toEqual(['CONFIG_IGNORED']);
  });
});

describe('a broken file', () => {
  const SECRET = 'hunter2';

  test.each([
    ['a.test/hosts.toml', `server = "s.test"\n\n[host."m.test".header]\nkey = ${SECRET}\n`, 4],
    [
      'a.test/hosts.toml',
      `[host."m.test"]\ncapabilities = ["pull"]\n[host."n.test"]\ncapabilities = [\n"pull",\n"${SECRET}"]`,
      6,
    ],
    ['a.test/hosts.toml', `# A comment\n[host."https://me:${SECRET}@m.test"]`, 2],
    ['a.test/hosts.toml', `[host."m.test".header]\na = "b"\nkey = "${SECRET}\\r\\nX-Other: 1"`, 3],
    ['a.test/hosts.toml', `[host."m.test"]\n\nca = "${SECRET}.pem"`, 3],
    ['registries.conf', `[[registry]]\nlocation = "a.test"\n[[registry]]\nlocation = "https://${SECRET}.test"`, 4],
    [
      'registries.conf',
      `[[registry]]\nlocation = "b.test"\n[[registry]]\nlocation = "a.test"\ninsecure = "${SECRET}"`,
      5,
    ],
    ['registries.conf', `[[registry]]\nlocation = "b.test"\n\n[[registry]]\nprefix = "${SECRET}.test"`, 4],
    ['registries.conf', `\n[[registry]]\nprefix = "a.test"\nlocation = "m.test/${SECRET}/UPPER"`, 2],
    ['registries.conf.d/a.conf', `# ${SECRET}\n[[registry]\n`, 2],
    ['registries.yaml', `configs:\n  a.test:\n    auth:\n      password: "${SECRET}\n`, 5],
    ['registries.yaml', `mirrors:\n  *${SECRET}:\n    endpoint: []`, 2],
    ['registries.yaml', `mirrors:\n  a.test:\n    endpoint: https://${SECRET}.test`, 3],
    ['registries.yaml', `mirrors:\n  a.test:\n    rewrite:\n      "(${SECRET}": x`, 4],
    ['registries.yaml', `kind: Secret\npassword: ${SECRET}`, 1],
    ['daemon.json', `{\n  "a": "${SECRET}",\n  "b": [1,],\n  "c": 2\n}`, 3],
    ['daemon.json', `{\n  "a": 1,\n  // ${SECRET}\n  "b": 2\n}`, 3],
    ['daemon.json', `{\n  "registry-mirrors": [\n    "https://m.test",\n    "${SECRET}.test"\n  ]\n}`, 4],
    ['daemon.json', `{ "auths": { "a.test": { "auth": "${SECRET}" } } }`, 1],
  ])('%s with %j is refused at line %i, without its text', async (name, text, line) => {
    const path = folderWith({ [name]: text });
    const error = await failure(urlsFor(path(), 'a.test/app'));
    expect(error).toMatchObject({
      code: 'INVALID_OPTION',
      message: expect.stringContaining(`${path(name)}:${line}: `),
    });
    expect(dump(error)).not.toContain(SECRET);
  });

  test.each([
    ['missing', {}, 'no such file'],
    ['rancher', { 'rancher/k3s/registries.yaml': '' }, 'Name the file itself'],
    ['package.json', { 'package.json': '{ "name": "app" }' }, 'this is none of'],
    ['star', { star: 'mirrors:\n  *:\n    endpoint: []' }, 'needs quotes'],
    ['fenced', { fenced: '```toml\n[[registry]]\n```' }, 'fenced:1: this line is a Markdown fence'],
    ['pasted', { pasted: '[[registry]]\nlocation\u00a0= "a.test"' }, 'Line 2 has a no-break space'],
    ['comment', { comment: '// Mirrors\n{}' }, 'comment:1: this is not valid JSON: JSON has no comments'],
    ['comma', { comma: '{\n  "debug": true,\n}' }, 'no comma may follow'],
    ['tabs', { tabs: 'mirrors:\n\ta.test: {}' }, 'not tabs'],
    ['capitals', { capitals: '[[registry]]\ninsecure = True' }, 'lower case'],
    ['big', { big: '#'.repeat(5 * 2 ** 20) }, '4 MiB'],
    ['config.toml', { 'config.toml': 'version = 2\n[plugins.cri]' }, 'config_path'],
    ['hosts.toml', { 'hosts.toml': 'server = "s.test"' }, 'named after its registry'],
  ])('%s says why it cannot be used', async (name, files, reason) => {
    expect(await failure(urlsFor(folderWith(files)(name), 'app'))).toMatchObject({
      code: 'INVALID_OPTION',
      message: expect.stringContaining(reason),
    });
  });

  test('is hidden by no fallback, and is read again once it is repaired', async () => {
    const registry = await holding('linux/arm64');
    const path = folderWith({ 'daemon.json': '{' })('daemon.json');
    const service = { TaskTemplate: { ContainerSpec: { Image: `${registry.host}/app:1` } } };
    const options = { sources: [through(path, registry).client], fallback: 'unconstrained' as const };
    expect((await failure(placeService(service, options))).code).toBe('INVALID_OPTION');
    writeFileSync(path, '{}');
    expect(platformsOf(await placeService(service, options))).toEqual(['linux/arm64']);
  });
});

test.each([
  ['registries.conf', '[[registry]]\nprefix = "docker.io"\nlocation = "m.test"\n'],
  ['registries.yaml', '# Mirrors\n---\nmirrors:\n  docker.io:\n    endpoint:\n      - m.test\n'],
  ['daemon.json', '{\n  "registry-mirrors": ["https://m.test"]\n}\n'],
])('%s means the same however it was saved', async (name, text) => {
  for (const saved of [
    `\uFEFF${text.replaceAll('\n', '\r\n')}`,
    text.replaceAll('\n', '\r'),
    Buffer.from(`\uFEFF${text}`, 'utf16le'),
  ]) {
    expect((await urlsFor(folderWith({ [name]: saved })(name), 'app:1'))[0]).toContain(
      'https://m.test/v2/library/app/',
    );
  }
});

describe('the command', () => {
  test('takes --registry-config, --mirrors-only and --http1', async () => {
    const [mirror, origin] = [await holding('linux/arm64', { http2: true }), await startSilentServer()];
    const path = folderWith({ '_default/hosts.toml': `[host."${mirror.url}"]\nskip_verify = true` });
    const flags = ['--registry-config', path(), '--mirrors-only', '*', '--http1', mirror.host];
    const { code, stdout, stderr } = await run(['inspect', `${origin.host}/app:1`, `${origin.host}/ap:1`, ...flags]);
    expect([code, stdout, stderr]).toEqual([
      1,
      expect.stringContaining('linux/arm64'),
      expect.stringContaining('[NOT_FOUND]'),
    ]);
    expect([origin.connections(), mirror.requests[0].httpVersion]).toEqual([0, '1.1']);
  });

  test('reports a broken configuration once, as wrong use', async () => {
    const path = folderWith({ 'daemon.json': '{\n"debug": yes\n}' })('daemon.json');
    const { code, stdout, stderr } = await run([
      'inspect',
      '127.0.0.1:1/a',
      '127.0.0.1:1/b',
      '--registry-config',
      path,
    ]);
    expect([code, stdout, stderr]).toEqual([
      2,
      '',
      `error: Cannot use the registry configuration ${path}:2: this is not valid JSON. [INVALID_OPTION]\n`,
    ]);
  });
});
