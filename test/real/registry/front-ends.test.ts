// Debian's nginx and HAProxy stand in front of docker-registry and speak HTTP/2. The client has default options.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import * as http from 'node:http';
import { join } from 'node:path';
import { RegistryClient, formatPlatform } from 'image-placement';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { createCertificate, type Certificate } from '../support/certificates.js';
import { pushImage } from '../support/images.js';
import { acceptsConnections } from '../support/network.js';
import { freePort, scratchDirectory, startDaemon, until } from '../support/processes.js';
import { startRegistry, type Registry } from '../support/registry.js';

const PLATFORMS = [['linux/amd64', 'linux/arm64'], 'linux/amd64', ['linux/s390x']];
const images: { path: string; digest: string; platforms: string[] }[] = [];
let registry: Registry;
let authority: Certificate;
let tls: Certificate;

beforeAll(async () => {
  registry = await startRegistry();
  authority = await createCertificate('authority');
  tls = await createCertificate('front end', { issuer: authority, address: '127.0.0.1' });
  for (let at = 0; at < 300; at++) {
    const [path, platforms] = [`team/app${String(at % 30)}:${String(at)}`, PLATFORMS[at % 3]];
    images.push({ path, digest: (await pushImage(registry, path, platforms)).digest, platforms: [platforms].flat() });
  }
});
afterAll(() => registry.stop());

interface FrontEnd {
  host: string;
  /** One line for each request: the protocol and the status. */
  output(): string;
}

async function startFrontEnd(program: string, flags: string[], config: (host: string, directory: string) => string) {
  const [directory, port] = [scratchDirectory(program), await freePort()];
  const host = `127.0.0.1:${String(port)}`;
  await writeFile(join(directory, 'both.pem'), tls.cert + tls.key);
  await writeFile(join(directory, 'config'), config(host, directory));
  const args = [...flags, join(directory, 'config')];
  const daemon = await startDaemon(program, args, () => acceptsConnections('127.0.0.1', port));
  onTestFinished(() => daemon.stop());
  return { host, directory, output: () => daemon.output() };
}

async function startNginx(backend: string, rules = ''): Promise<FrontEnd> {
  const { host, directory } = await startFrontEnd(
    'nginx',
    ['-e', 'stderr', '-c'],
    (listen, root) => `
      daemon off; master_process off; pid ${root}/pid;
      events {}
      http {
        log_format short '$server_protocol $status';
        access_log ${root}/log short;
        ${['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${root};`).join(' ')}
        limit_req_zone $binary_remote_addr zone=rate:1m rate=50r/s;
        limit_conn_zone $binary_remote_addr zone=open:1m;
        server {
          listen ${listen} ssl http2;
          ssl_certificate ${tls.certFile}; ssl_certificate_key ${tls.keyFile};
          location / { proxy_pass http://${backend}; proxy_buffering off; ${rules} }
        }
      }`,
  );
  return { host, output: () => readFileSync(join(directory, 'log'), 'utf8') };
}

const startHaproxy = (backend: string, rules = ''): Promise<FrontEnd> =>
  startFrontEnd(
    'haproxy',
    ['-db', '-f'],
    (listen, root) => `
      global
        maxconn 400
      listen registry
        mode http
        log stdout format raw local0
        log-format "%HV %ST"
        timeout connect 5s
        timeout client 30s
        timeout server 30s
        bind ${listen} ssl crt ${root}/both.pem alpn h2,http/1.1
        ${rules}
        server one ${backend}\n`,
  );

type Relay = (reply: http.IncomingMessage, body: Buffer, response: http.ServerResponse, count: number) => void;

/** A backend that passes on the registry's replies, each in the way that `relay` says. */
async function startBackend(relay: Relay) {
  let count = 0;
  const server = http.createServer(({ url = '', method, headers }, response) => {
    const passOn = async (reply: http.IncomingMessage) =>
      relay(reply, Buffer.concat(await reply.toArray()), response, ++count);
    http.request(`http://${registry.host}${url}`, { method, headers }, (reply) => void passOn(reply)).end();
  });
  const port = await freePort();
  await once(server.listen(port, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return `127.0.0.1:${String(port)}`;
}

/** Dies halfway through the first reply for every tenth path. With no length, only the cut tells that part is missing. */
async function startDyingBackend(withLength: boolean) {
  const [seen, died] = [new Set<string>(), new Set<string>()];
  const host = await startBackend((reply, body, response) => {
    const { url = '' } = response.req;
    const dies = !seen.has(url) && seen.add(url).size % 10 === 0 && body.length > 0;
    if (!withLength) delete reply.headers['content-length'];
    response.writeHead(reply.statusCode ?? 500, reply.headers);
    if (!dies) response.end(body);
    else response.write(body.subarray(0, body.length / 2), () => setTimeout(() => response.destroy(), 20));
    if (dies) died.add(url);
  });
  return { host, died };
}

/** Resolves every image at once, and then waits until the front end's log proves that the fault happened. */
async function expectNoneLost(frontEnd: FrontEnd, ...logged: RegExp[]) {
  const client = new RegistryClient({ hosts: { [frontEnd.host]: { ca: authority.cert } } });
  onTestFinished(() => client.close());
  const results = images.map(({ path }) =>
    client.resolve(`${frontEnd.host}/${path}`).then(
      ({ digest, platforms }) => ({ path, digest, platforms: platforms.map(formatPlatform) }),
      (error: unknown) => String(error),
    ),
  );
  expect(await Promise.all(results)).toEqual(images);
  for (const line of logged) await until(`${String(line)} in the log`, () => line.test(frontEnd.output()), 5000);
}

test.each([
  ['limit_req', 'limit_req zone=rate;', 503],
  ['limit_req with a burst', 'limit_req zone=rate burst=20 nodelay; limit_req_status 429;', 429],
  ['limit_conn', 'limit_conn open 20;', 503],
])('nginx with %s', async (_, rules, status) => {
  await expectNoneLost(await startNginx(registry.host, rules), new RegExp(`HTTP/2.0 ${String(status)}`));
});

test.each([
  ['its rate', 'http_req_rate(1s)', 'sc_http_req_rate(0) gt 100', 429],
  ['its open requests', 'conn_cur', 'sc_conn_cur(0) gt 20', 503],
])('HAProxy that limits a client by %s', async (_, counter, condition, status) => {
  const rules = `stick-table type ip size 10 expire 10s store ${counter}
    http-request track-sc0 src
    http-request deny deny_status ${String(status)} if { ${condition} }`;
  await expectNoneLost(await startHaproxy(registry.host, rules), new RegExp(`HTTP/2.0 ${String(status)}`));
});

test.each([
  ['every reply', 1],
  ['one reply in the middle', 150],
])("nginx that leaks its backend's Upgrade header into %s", async (_, every) => {
  const backend = await startBackend((reply, body, response, count) => {
    const leak = count % every === 0 && { upgrade: 'h2,h2c' };
    response.writeHead(reply.statusCode ?? 500, { ...reply.headers, ...leak }).end(body);
  });
  await expectNoneLost(await startNginx(backend), /HTTP\/2.0 /, /HTTP\/1.1 200/);
});

test.each([
  ['nginx', 'with', startNginx],
  ['nginx', 'without', startNginx],
  ['HAProxy', 'with', startHaproxy],
  ['HAProxy', 'without', startHaproxy],
])('%s with a backend that dies in replies %s a length', async (_, length, start) => {
  const backend = await startDyingBackend(length === 'with');
  await expectNoneLost(await start(backend.host), /HTTP\/2.0 200/);
  expect(backend.died.size).toBeGreaterThan(20);
});
