import { existsSync, readFileSync } from 'node:fs';
import { audit, kubernetesCluster, placeWorkload } from 'image-placement';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { admitted, podSpec } from '../support/kubernetes.js';
import { createHome } from '../support/logins.js';
import { dump, failure } from '../support/outcomes.js';
import { type Handler, reply } from '../support/server.js';
import { app, NODES, startApiServer, startImages, status, stored, TOKEN } from './api-server.js';

afterEach(() => vi.unstubAllEnvs());

const WEB = app('web', 'app:1');
const failing = (cluster: any, options: object = {}) =>
  failure(placeWorkload(WEB, { cluster, sources: [], ...options }));
const page = (code: number) => () => reply(code, `<html>${TOKEN}</html>`, { 'content-type': 'text/html' });

describe.each(['kubeConfig', 'getter'] as const)('through a %s', (kind) => {
  async function setUp(timeoutMs?: number) {
    const api = await startApiServer();
    return { api, cluster: kubernetesCluster(kind === 'getter' ? api.getter : api.kubeConfig(), { timeoutMs }) };
  }

  test('an object is placed, and a 403 is a warning', async () => {
    const [{ x86 }, { api, cluster }] = [await startImages(), await setUp()];
    api.forbidden = /serviceaccounts/;
    const { spec, warnings } = await placeWorkload(app('web', x86), { cluster });
    expect([admitted(spec, NODES), warnings]).toMatchObject([['amd64'], [{ code: 'NOT_PERMITTED' }]]);
  });

  test.each<[string, Handler, string, RegExp]>([
    ['401', () => status(401, 'Unauthorized', TOKEN), 'DENIED', /refused our login/],
    ['429', () => status(429, 'TooManyRequests', TOKEN), 'RATE_LIMITED', /HTTP 429 for \/api\/v1\/nodes\./],
    ['500', () => status(500, 'InternalError', TOKEN), 'UNREACHABLE', /HTTP 500 for \/api\/v1\/nodes\./],
    ["a proxy's 502", page(502), 'UNREACHABLE', /HTTP 502/],
    ['a web page', page(200), 'UNREACHABLE', /not that of a Kubernetes API server|SyntaxError/],
    ['404 for everything', page(404), 'UNREACHABLE', /not that of a Kubernetes API server/],
    ['other JSON', () => reply(200, { token: TOKEN }), 'UNREACHABLE', /not that of a Kubernetes API server/],
    [
      'a dropped connection',
      (_, response) => void response.destroy(),
      'UNREACHABLE',
      /\((ECONNRESET|UND_ERR_SOCKET)\)/,
    ],
    [
      'half a reply',
      (_, response) => void response.write('{"items":', () => response.destroy()),
      'UNREACHABLE',
      /cannot be reached/,
    ],
  ])('%s fails the call, whatever the fallback', async (_, fault, code, message) => {
    const { api, cluster } = await setUp();
    api.inject(fault);
    for (const error of [
      await failing(cluster, { fallback: 'unconstrained' }),
      await failure(audit(cluster, { runtimeClasses: [{ handler: 'runc' }] })),
    ]) {
      expect([error.code, error.message]).toEqual([code, expect.stringMatching(message)]);
      expect(dump(error)).not.toContain(TOKEN);
    }
  });

  test.each<[string, Handler]>([
    ['silence', () => undefined],
    ['a reply that stalls', (_, response) => void response.write('{')],
  ])('%s ends at the time limit, with the connection closed', async (_, fault) => {
    const { api, cluster } = await setUp(150);
    api.inject(fault);
    const { code, message } = await failing(cluster);
    expect([code, message]).toEqual(['TIMEOUT', expect.stringContaining('did not answer within 150 ms')]);
    await vi.waitUntil(() => api.open() === 0, 10_000);
  });

  test.each([
    ['a failure', status(503)],
    ['a reply that is not the object', reply(200, {})],
  ])("%s ends the call's other requests", async (_, answer) => {
    const { api, cluster } = await setUp(60_000);
    api.inject(async ({ path }) => {
      await vi.waitUntil(() => api.requests.length === 2, 10_000);
      return path.includes('deployments') ? answer : undefined;
    });
    expect((await failing(cluster, { nodes: NODES })).code).toBe('UNREACHABLE');
    await vi.waitUntil(() => api.open() === 0, 10_000);
  });

  test('an abort rejects with its reason, and closes the connection', async () => {
    const { api, cluster } = await setUp(60_000);
    await expect(audit(cluster, { signal: AbortSignal.abort('early') })).rejects.toBe('early');
    expect(api.paths()).toEqual([]);
    const controller = new AbortController();
    api.inject(() => controller.abort('enough'));
    await expect(placeWorkload(WEB, { cluster, signal: controller.signal })).rejects.toBe('enough');
    await vi.waitUntil(() => api.open() === 0, 10_000);
  });

  test('a certificate that is not trusted is a TLS error', async () => {
    const api = await startApiServer(NODES, { tls: true });
    expect((await failing(kubernetesCluster(kind === 'getter' ? api.getter : api.kubeConfig()))).code).toBe('TLS');
    expect(api.paths()).toEqual([]);
  });
});

test('the calls that wait for a silent cluster all fail with the first timeout', async () => {
  const get = vi.fn(() => new Promise<object>(() => {}));
  const cluster = kubernetesCluster({ get }, { timeoutMs: 200 });
  const errors = await Promise.all(Array.from({ length: 40 }, () => failing(cluster, { nodes: NODES })));
  expect(new Set(errors.map(({ code }) => code))).toEqual(new Set(['TIMEOUT']));
  expect(get.mock.calls.length).toBeLessThan(40);
});

test.each<[string, () => Promise<object>]>([
  ['`code`', () => Promise.reject(Object.assign(new Error(), { code: 401 }))],
  ['`response.status`', () => Promise.reject(Object.assign(new Error(), { response: { status: 401 } }))],
  ['a Status that it returns', () => Promise.resolve({ kind: 'Status', status: 'Failure', code: 401 })],
])('a getter may give the status in %s', async (_, get) => {
  expect((await failing(kubernetesCluster({ get }))).code).toBe('DENIED');
});

test('a KubeConfig that is empty, or whose login fails, says so', async () => {
  const config = (await startApiServer()).kubeConfig();
  const empty = await failing(kubernetesCluster({ ...config, getCurrentCluster: () => null }));
  expect([empty.code, empty.message]).toEqual(['INVALID_OPTION', expect.stringContaining('no current cluster')]);
  const error = await failing(
    kubernetesCluster({ ...config, applyToHTTPSOptions: () => Promise.reject(new Error(TOKEN)) }),
  );
  expect([error.code, error.message]).toEqual(['CREDENTIALS', expect.stringContaining('login plugin')]);
  expect(dump(error)).not.toContain(TOKEN);
});

test.each<[string, Handler, string]>([
  ["a proxy's 403 page", page(403), 'UNREACHABLE'],
  ['a redirect', ({ url }) => reply(302, '', { location: `${url.origin}/login` }), 'UNREACHABLE'],
  [
    'a huge reply',
    (_, response) => void response.writeHead(200, { 'content-length': 2 ** 30 }).write('{'),
    'TOO_LARGE',
  ],
])('through a KubeConfig, %s fails the call after one request', async (_, fault, code) => {
  const api = await startApiServer();
  api.inject(fault);
  expect([(await failing(api.cluster)).code, api.paths()]).toEqual([code, ['/api/v1/nodes']]);
  await vi.waitUntil(() => api.open() === 0, 10_000);
});

describe.skipIf(process.platform === 'win32')('through kubectl', () => {
  /** Makes a shell script the only kubectl on the PATH. `get` is what it runs for `get --raw`, with the path in `$3`. */
  function standIn(get: string, { config = {}, minor = '34' } = {}) {
    const home = createHome();
    const script = `#!/bin/sh
      PATH=/usr/bin:/bin; cd "${home.path('')}"; echo "$*" >> log
      case "$1" in
        config) echo '${JSON.stringify(config)}' ;;
        version) echo '{"clientVersion":{"minor":"${minor}"}}' ;;
        *) ${get} ;;
      esac`;
    home.write('bin/kubectl', script, 0o755);
    vi.stubEnv('PATH', home.env.PATH);
    vi.stubEnv('KUBERNETES_SERVICE_HOST', '');
    const lines = (name: string) =>
      existsSync(home.path(name)) ? readFileSync(home.path(name), 'utf8').trim().split('\n') : [];
    return { lines };
  }
  const fails = (text: string) => `echo '${text}' >&2; exit 1`;
  const serves = (object: object) => `case "$3" in
    */nodes*) echo '${JSON.stringify({ items: NODES })}' ;;
    */deployments/web) echo 'Warning: deprecated' >&2; echo '${JSON.stringify(object)}' ;;
    */deployments/*) ${fails('Error from server (NotFound): not found')} ;;
    *) ${fails('Error from server (Forbidden): forbidden')} ;;
  esac`;

  test("it reads with `get --raw`, in the context's namespace", async () => {
    const { both } = await startImages();
    const { lines } = standIn(serves(stored(app('web', both))), {
      config: { contexts: [{ context: { namespace: 'shop' } }] },
    });
    const placed = await placeWorkload([app('web', both), app('new', both)], { cluster: kubernetesCluster() });
    expect(placed).toMatchObject({ restarts: false, warnings: [{ code: 'NOT_PERMITTED' }] });
    expect(lines('log').sort()).toEqual([
      'config view --minify --output=json',
      'get --raw /api/v1/namespaces/shop/serviceaccounts/default',
      'get --raw /api/v1/nodes?limit=500',
      'get --raw /apis/apps/v1/namespaces/shop/deployments/new',
      'get --raw /apis/apps/v1/namespaces/shop/deployments/web',
    ]);
  });

  test("in a pod, the default namespace is that pod's", async () => {
    const { both } = await startImages();
    const { lines } = standIn(serves({}));
    vi.stubEnv('KUBERNETES_SERVICE_HOST', '127.0.0.1');
    vi.stubEnv('POD_NAMESPACE', 'ci');
    await placeWorkload(podSpec(both), { cluster: kubernetesCluster() });
    expect(lines('log')).toContain('get --raw /api/v1/namespaces/ci/serviceaccounts/default');
  });

  test.each([
    ['33+', '/k8s/clusters/c-1'],
    ['34', ''],
  ])("version 1.%s gets the path of the server's URL only if it would drop that", async (minor, root) => {
    const config = { clusters: [{ cluster: { server: 'https://rancher.example/k8s/clusters/c-1/' } }] };
    const { lines } = standIn(fails('no'), { config, minor });
    await failing(kubernetesCluster());
    expect(lines('log').at(-1)).toBe(`get --raw ${root}/api/v1/nodes?limit=500`);
  });

  test.each([
    ['error: You must be logged in to the server (Unauthorized)', 'DENIED', 'refused our login'],
    ['Error from server (TooManyRequests): slow down', 'RATE_LIMITED', 'HTTP 429'],
    ['Error from server (InternalError): etcd', 'UNREACHABLE', '(Error from server (InternalError))'],
    ['Error from server (Forbidden): <html>', 'UNREACHABLE', 'not that of a Kubernetes API server'],
    ['Unable to connect to the server: EOF', 'UNREACHABLE', '(EOF)'],
    ['The connection to the server 127.0.0.1:1 was refused - did you', 'UNREACHABLE', '127.0.0.1:1 was refused'],
    ['tls: failed to verify certificate: x509: certificate has expired:', 'TLS', 'certificate has expired'],
    ['Unable to connect to the server: getting credentials: exec:', 'CREDENTIALS', '(getting credentials)'],
    ['something new', 'UNREACHABLE', 'cluster. To see why, run: kubectl get --raw /api/v1/nodes'],
  ])('"%s" is %s', async (said, code, message) => {
    standIn(fails(`${said} ${TOKEN}`));
    const error = await failing(kubernetesCluster());
    expect([error.code, error.message]).toEqual([code, expect.stringContaining(message)]);
    expect(dump(error)).not.toContain(TOKEN);
  });

  test('a browser that a login plugin leaves open does not hold up the call', async () => {
    const { both } = await startImages();
    const { lines } = standIn(`case "$3" in */nodes*) sleep 60 >/dev/null & echo $! > browser ;; esac; ${serves({})}`);
    const placed = await placeWorkload(podSpec(both), { cluster: kubernetesCluster() });
    expect([placed.changed, process.kill(Number(lines('browser')))]).toEqual([false, true]);
  });

  test('a missing kubectl is named', async () => {
    vi.stubEnv('PATH', createHome().env.PATH);
    const { code, message } = await failing(kubernetesCluster());
    expect([code, message]).toEqual(['UNREACHABLE', expect.stringContaining('kubectl, which is not on the PATH')]);
  });

  test.runIf(process.platform === 'linux').each(['the time limit', 'an abort'])(
    '%s ends kubectl and its login plugin',
    async (cause) => {
      const { lines } = standIn('sleep 60 & printf "$$\\n$!\\n" > pids; wait');
      const controller = new AbortController();
      const cluster = kubernetesCluster(undefined, { timeoutMs: cause === 'an abort' ? 60_000 : 1000 });
      const outcome = placeWorkload(WEB, { cluster, signal: controller.signal }).catch((error) => error.code);
      await vi.waitUntil(() => lines('pids').length === 2, 10_000);
      if (cause === 'an abort') controller.abort({ code: 'aborted' });
      expect(await outcome).toBe(cause === 'an abort' ? 'aborted' : 'TIMEOUT');
      // A process that has ended has no program, even before it is reaped.
      await vi.waitUntil(() => !lines('pids').some((pid) => existsSync(`/proc/${pid}/exe`)), 10_000);
    },
  );
});
