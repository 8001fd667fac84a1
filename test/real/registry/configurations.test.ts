// The nodes' own programs read the same random configuration as we do. Each host refuses every image, so that all
// endpoints are tried, and the manifest requests must be the same, in the same order.
import { once } from 'node:events';
import { mkdir, writeFile } from 'node:fs/promises';
import * as http from 'node:http';
import * as https from 'node:https';
import { dirname, join } from 'node:path';
import fc from 'fast-check';
import { dockerCredentials, RegistryClient } from 'image-placement';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { createCertificate, type Certificate } from '../support/certificates.js';
import { startEngine } from '../support/engine.js';
import { addHostNames, addRemoteAddress } from '../support/network.js';
import { freePort, run, scratchDirectory, sideProgram, startDaemon } from '../support/processes.js';

const DIGEST = `sha256:${'ab'.repeat(32)}`;
const TRUSTED = ['registry-1.docker.io', 'a.test', 'x.a.test', 'b.test', 'm1.test', 'm2.test', 'failing.test'];
// The certificate lacks this name.
const UNTRUSTED = 'untrusted.test';
const PLAIN_PORT = 5000;

let authority: Certificate;
let requests: string[] = [];
const cleanUps: (() => unknown)[] = [];

beforeAll(async () => {
  const address = await addRemoteAddress(40);
  cleanUps.push(await addHostNames(address, [...TRUSTED, UNTRUSTED]));
  authority = await createCertificate('authority');
  const { cert, key } = await createCertificate('hosts', { issuer: authority, names: TRUSTED });
  // Go reads its roots from this file.
  vi.stubEnv('SSL_CERT_FILE', authority.certFile);

  const refuse = (scheme: string) => (request: http.IncomingMessage, response: http.ServerResponse) => {
    const { url = '', headers } = request;
    const isManifest = url.includes('/manifests/');
    if (isManifest) requests.push(`${scheme}://${String(headers.host)}${url} ${String(headers['x-lab'] ?? '')}`.trim());
    const status = !isManifest ? 200 : headers.host === 'failing.test' ? 500 : 404;
    response.writeHead(status, {
      'content-type': 'application/json',
      'docker-distribution-api-version': 'registry/2.0',
    });
    response.end(status === 404 ? '{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}' : '{}');
  };
  const servers = [
    https.createServer({ cert, key }, refuse('https')).listen(443, address),
    https.createServer({ cert, key }, refuse('https')).listen(8443, address),
    http.createServer(refuse('http')).listen(PLAIN_PORT, address),
  ];
  await Promise.all(servers.map((server) => once(server, 'listening')));
  cleanUps.push(...servers.map((server) => () => server.close().closeAllConnections()));
});

afterAll(async () => {
  vi.unstubAllEnvs();
  for (const cleanUp of cleanUps) await cleanUp();
});

/** Each URL counts once. The programs differ in HEADs and retries, and we ask a mirror that is listed twice only once. */
async function requestsOf(pull: () => Promise<unknown>) {
  requests = [];
  await expect(pull()).rejects.toThrow();
  return [...new Set(requests)];
}

async function compare(registryConfig: string, image: string, text: string, pull: () => Promise<unknown>) {
  const client = new RegistryClient({ registryConfig, retries: 0, hosts: { '*': { ca: authority.cert } } });
  const ours = await requestsOf(() => client.resolve(image));
  await client.close();
  const theirs = await requestsOf(pull);
  expect(ours, `${image} with\n${text}`).toEqual(theirs);
  return theirs;
}

async function writeFiles(files: Record<string, string>) {
  const root = scratchDirectory('config');
  for (const [name, text] of Object.entries(files)) {
    await mkdir(dirname(join(root, name)), { recursive: true });
    await writeFile(join(root, name), text);
  }
  return root;
}

const sample = <T>(arbitrary: fc.Arbitrary<T>, seed: number, numRuns: number) =>
  fc.sample(fc.noBias(arbitrary), { seed, numRuns });
const oneOf = fc.constantFrom;
const maybe = <T>(...values: T[]) => fc.option(oneOf(...values), { nil: undefined, freq: 2 });
const joined = (...parts: fc.Arbitrary<string>[]) => fc.tuple(...parts).map((texts) => texts.join(''));
const toml = (fields: object) =>
  Object.entries(fields)
    .map(([key, value]) => (value === undefined ? '' : `${key} = ${JSON.stringify(value)}\n`))
    .join('');
const listing = (files: Record<string, string>) => Object.entries(files).flat().join('\n');
const count = (cases: string[][], pattern: RegExp) => cases.filter((urls) => pattern.test(urls.join('\n'))).length;

const names = oneOf(
  ...['docker.io/library/app', 'docker.io/team/app', 'a.test/team/app', 'a.test/teams/app', 'a.test/team'],
  ...['a.test:8443/team/app', 'x.a.test/app', 'b.test/team/sub/app'],
);
const mirrorHosts = oneOf('m1.test', 'm2.test', 'm1.test:8443', 'failing.test', UNTRUSTED);
const plainHost = `m2.test:${String(PLAIN_PORT)}`;

test('hosts.toml: the requests are those of ctr', async () => {
  const url = joined(
    fc.oneof(
      { arbitrary: joined(oneOf('https://', ''), mirrorHosts), weight: 4 },
      { arbitrary: oneOf(`http://${plainHost}`, 'https://a.test'), weight: 1 },
    ),
    oneOf('', '', '/', '/v2', '/proxy', '/proxy/v2', '/v2/proxy/'),
  );
  const settings = fc.record({
    capabilities: maybe(['pull'], ['pull', 'resolve'], ['resolve', 'pull', 'push'], ['push'], []),
    override_path: maybe(true, false),
    skip_verify: maybe(true, true, false),
  });
  const mirror = fc.record({ url, settings, header: maybe('one', 'two') });
  const file = fc
    .tuple(fc.option(fc.tuple(url, settings)), fc.uniqueArray(mirror, { maxLength: 4, selector: (one) => one.url }))
    .map(([server, mirrors]) =>
      [
        server ? toml({ server: server[0], ...server[1] }) : '',
        // containerd 1.6 needs this table even when it is empty.
        '[host]\n',
        ...mirrors.map(
          (one) =>
            `[host."${one.url}"]\n${toml(one.settings)}` +
            (one.header ? `[host."${one.url}".header]\n${toml({ 'x-lab': one.header })}` : ''),
        ),
      ].join(''),
    );
  const folders = oneOf('docker.io', 'a.test', 'a.test:8443', 'a.test_8443_', 'b.test', '_default');
  const files = fc.dictionary(
    folders.map((name) => `${name}/hosts.toml`),
    file,
    { minKeys: 2, maxKeys: 5 },
  );
  const image = joined(names, oneOf(':1', ':1', `@${DIGEST}`, `:1@${DIGEST}`));

  const state = scratchDirectory('containerd');
  const socket = join(state, 'containerd.sock');
  const daemonConfig = toml({
    version: 2,
    root: join(state, 'root'),
    state: join(state, 'state'),
    disabled_plugins: ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt'],
  });
  await writeFile(join(state, 'config.toml'), daemonConfig);
  const ctr = (...args: string[]) => run('ctr', ['-a', socket, '-n', 'lab', ...args]);
  const daemon = await startDaemon('containerd', ['-c', join(state, 'config.toml'), '-a', socket], () =>
    ctr('version'),
  );
  cleanUps.push(() => daemon.stop());

  const cases = [];
  for (const [texts, name] of sample(fc.tuple(files, image), 4101, 200)) {
    const root = await writeFiles(texts);
    cases.push(await compare(root, name, listing(texts), () => ctr('content', 'fetch', '--hosts-dir', root, name)));
  }
  for (const pattern of [/\n.*\n/, /\?ns=/, /proxy\/v2/, /^http:/m, /untrusted/, / one$/m, /failing.*\n/, /sha256/])
    expect(count(cases, pattern), String(pattern)).toBeGreaterThan(5);
});

test('registries.conf: a redirect to a blocked registry is followed with no login, as by skopeo', async () => {
  const seen: string[] = [];
  async function listen(answer: http.RequestListener) {
    const port = await freePort();
    const server = http.createServer(answer).listen(port, '127.0.0.1');
    await once(server, 'listening');
    cleanUps.push(() => server.close().closeAllConnections());
    return port;
  }
  const origin = `localhost:${String(
    await listen(({ url, headers }, response) => {
      seen.push(`${String(url)} ${headers.authorization ?? 'with no login'}`);
      response.writeHead(401, { 'www-authenticate': `Bearer realm="http://${origin}/token"` }).end();
    }),
  )}`;
  const mirrorPort = await listen(({ url }, response) =>
    response.writeHead(url === '/v2/' ? 200 : 307, { location: `http://${origin}${String(url)}` }).end(),
  );
  const mirror = toml({ location: `127.0.0.1:${String(mirrorPort)}`, insecure: true });
  const main = '.config/containers/registries.conf';
  const HOME = await writeFiles({
    [main]: `[[registry]]\n${toml({ location: origin, blocked: true })}[[registry.mirror]]\n${mirror}`,
    '.docker/config.json': JSON.stringify({ auths: { [origin]: { auth: btoa('ci:hunter2') } } }),
  });
  const client = new RegistryClient({
    registryConfig: join(HOME, main),
    credentials: dockerCredentials({ env: { HOME } }),
  });
  const inspect = () => run('skopeo', ['inspect', '--raw', `docker://${origin}/app:1`], { env: { HOME } });
  for (const pull of [inspect, () => client.resolve(`${origin}/app:1`)]) {
    await expect(pull()).rejects.toThrow();
    expect(new Set(seen.splice(0))).toEqual(new Set(['/v2/app/manifests/1 with no login']));
  }
});

test.each(['app:1', 'app', `app@${DIGEST}`, 'team/app:1', 'erased:1', 'other:1', 'docker.io/app:1'])(
  "registries.conf: the requests for %s are Podman's",
  async (name) => {
    const main = '.config/containers/registries.conf';
    const aliases = toml({ app: 'a.test/team/web', '"team/app"': 'x.a.test/app', erased: 'a.test/erased' });
    const files = {
      [main]: `${toml({ 'unqualified-search-registries': ['m1.test', 'm2.test'] })}[aliases]\n${aliases}`,
      [`${main}.d/a.conf`]: `${toml({ 'unqualified-search-registries': ['b.test'] })}[aliases]\nerased = ""`,
      'policy.json': '{"default":[{"type":"insecureAcceptAnything"}]}',
    };
    const HOME = await writeFiles(files);
    const storage = ['--root', join(HOME, 'root'), '--runroot', join(HOME, 'run'), '--storage-driver=vfs'];
    const policy = ['--signature-policy', join(HOME, 'policy.json')];
    const args = [
      '--conmon',
      sideProgram('conmon'),
      ...storage,
      '--tmpdir',
      join(HOME, 'tmp'),
      'pull',
      ...policy,
      name,
    ];
    const pull = () => run(sideProgram('podman'), args, { env: { HOME } });
    expect(await compare(join(HOME, main), name, listing(files), pull)).toHaveLength(1);
  },
);

test('registries.conf: the requests are those of skopeo', async () => {
  const location = joined(
    fc.oneof({ arbitrary: mirrorHosts, weight: 4 }, fc.constant(plainHost)),
    oneOf('', '/p', '/p/q'),
  );
  const mirror = fc.record({
    location,
    insecure: maybe(true, true, false),
    'pull-from-mirror': maybe('all', 'digest-only', 'tag-only'),
  });
  const prefix = oneOf(
    ...['docker.io', 'docker.io/library', 'docker.io/library/app', 'a.test', 'a.test:8443', 'a.test/team'],
    ...['*.test', '*.a.test', 'x.a.test', 'b.test/team/sub', 'm1.test'],
  );
  const table = fc.record({
    prefix,
    // Podman refuses two tables with one location and different settings, so each gets a path of its own.
    movedTo: fc.option(location, { freq: 2, nil: undefined }),
    blocked: oneOf(undefined, undefined, undefined, true),
    insecure: maybe(true),
    byDigestOnly: oneOf(undefined, undefined, undefined, true),
    mirrors: fc.array(mirror, { maxLength: 3 }),
  });
  const file = (id: string) =>
    fc.uniqueArray(table, { minLength: 1, maxLength: 5, selector: (one) => one.prefix }).map((tables) =>
      tables
        .map(({ prefix, movedTo, blocked, insecure, byDigestOnly, mirrors }, at) => {
          const moved = movedTo && `${movedTo}/${id}${String(at)}`;
          const place = moved || prefix.startsWith('*') ? { prefix, location: moved } : { location: prefix };
          const mirrorTables = mirrors.map(
            (one) => `[[registry.mirror]]\n${toml(byDigestOnly ? { ...one, 'pull-from-mirror': undefined } : one)}`,
          );
          const fields = toml({ ...place, blocked, insecure, 'mirror-by-digest-only': byDigestOnly });
          return `[[registry]]\n${fields}${mirrorTables.join('')}`;
        })
        .join('\n'),
    );
  const main = '.config/containers/registries.conf';
  const files = fc.record(
    { [main]: file('main'), [`${main}.d/20-b.conf`]: file('b'), [`${main}.d/10-a.conf`]: file('a') },
    { requiredKeys: [main] },
  );
  // skopeo refuses a name with both a tag and a digest.
  const image = joined(names, oneOf(':1', `@${DIGEST}`));

  const cases = [];
  for (const [texts, name] of sample(fc.tuple(files, image), 4102, 200)) {
    const HOME = await writeFiles(texts);
    const inspect = () => run('skopeo', ['inspect', '--raw', '--no-creds', `docker://${name}`], { env: { HOME } });
    cases.push(await compare(join(HOME, main), name, listing(texts), inspect));
  }
  for (const pattern of [/\n.*\n/, /^$/, /\/v2\/p\//, /\/[ab]\d\//, /^http:/m, /untrusted/, /failing.*\n/, /sha256/])
    expect(count(cases, pattern), String(pattern)).toBeGreaterThan(5);
});

test('daemon.json: the requests are those of dockerd', async () => {
  const mirror = joined(
    fc.oneof(
      { arbitrary: mirrorHosts.map((host) => `https://${host}`), weight: 4 },
      fc.constant(`http://${plainHost}`),
    ),
    oneOf('', '/'),
  );
  const insecure = [UNTRUSTED, plainHost, `http://${plainHost}`, 'm2.test', '192.0.2.0/26', '192.0.2.128/25'];
  const settings = fc.record({
    'registry-mirrors': fc.array(mirror, { maxLength: 4 }),
    'insecure-registries': fc.subarray(insecure, { maxLength: 2 }),
  });
  const images = ['app:1', `team/app@${DIGEST}`, 'a.test/team/app:1', `${UNTRUSTED}/app:1`, `${plainHost}/app:1`];

  const cases = [];
  for (const config of sample(settings, 4103, 12)) {
    const engine = await startEngine('x86_64', [], config);
    try {
      for (const name of images)
        cases.push(await compare(engine.configFile, name, JSON.stringify(config), () => engine.cli(['pull', name])));
    } finally {
      await engine.stop();
    }
  }
  for (const pattern of [/\n.*\n/, /^$/, /^http:/m, /untrusted/, /failing.*\n/, /sha256/])
    expect(count(cases, pattern), String(pattern)).toBeGreaterThan(1);
});
