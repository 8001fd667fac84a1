import { createServer, request as forward } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import { connect, createServer as createTcpServer } from 'node:net';
import { once } from 'node:events';
import { inspect } from 'node:util';
import { RegistryClient } from 'image-placement';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { proxyFor } from '../../src/http/dial.js';
import { listenOnLoopback } from '../../src/testing/registry.js';
import { startRegistry } from '../support/registry.js';
import { deadHost, startSilentServer } from '../support/server.js';
import { certificates } from '../support/tls.js';

// Only the proxy ever sees this name, and it sends everything to one loopback port.
const NAME = 'registry.example';
const IMAGE = `${NAME}/app:1`;
const images = { 'app:1': ['linux/arm64'] };
const found = { platforms: [{ os: 'linux', architecture: 'arm64' }] };

async function startProxy(port: number, { login = '', secure = false } = {}) {
  const seen: string[] = [];
  const server = secure ? createHttpsServer((await certificates()).server) : createServer();
  const allowed = (request) => {
    seen.push(`${request.method} ${request.url}`);
    return request.headers['proxy-authorization'] === (login ? `Basic ${btoa(login)}` : undefined);
  };
  server.on('request', (request, response) => {
    if (!allowed(request)) return response.writeHead(407).end();
    const { method, headers } = request;
    forward({ host: '127.0.0.1', port, method, headers, path: new URL(request.url).pathname, agent: false }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    ).end();
  });
  server.on('connect', (request, socket) => {
    socket.on('error', () => {});
    if (!allowed(request)) return socket.end('HTTP/1.1 407 Login\r\n\r\n');
    const upstream = connect(port, '127.0.0.1', () => socket.write('HTTP/1.1 200 OK\r\n\r\n'));
    socket.pipe(upstream.on('error', () => {})).pipe(socket);
  });
  const { host, close } = await listenOnLoopback(server);
  onTestFinished(close);
  return { host, seen };
}

async function startNamedRegistry(http2 = false) {
  const { ca, issue } = await certificates();
  const registry = await startRegistry({ images, http2, tls: await issue({ names: [NAME] }) });
  return { ...registry, ca, hosts: { [NAME]: { ca } } };
}

afterEach(() => vi.unstubAllEnvs());

describe('through a proxy', () => {
  test.each([
    ['1.1', false],
    ['2.0', true],
  ])('HTTP/%s runs in one tunnel, and the registry never sees the proxy login', async (version, http2) => {
    const { port, hosts, requests } = await startNamedRegistry(http2);
    const proxy = await startProxy(port, { login: 'me:p@ss%word' });
    vi.stubEnv('HTTPS_PROXY', `http://me:p%40ss%word@${proxy.host}`);
    const client = new RegistryClient({ hosts });
    expect(await client.resolve(IMAGE, { verify: false })).toMatchObject(found);
    expect(proxy.seen).toEqual([`CONNECT ${NAME}:443`]);
    expect(requests.map(({ httpVersion, headers }) => [httpVersion, headers['proxy-authorization']])).toEqual([
      [version, undefined],
    ]);
  });

  test('the proxy itself may speak TLS', async () => {
    const { port, hosts, ca } = await startNamedRegistry(true);
    const proxy = await startProxy(port, { secure: true });
    vi.stubEnv('https_proxy', `https://${proxy.host}`);
    expect(await new RegistryClient({ hosts: { ...hosts, [proxy.host]: { ca } } }).resolve(IMAGE)).toMatchObject(found);
  });

  test("the certificate is checked against the registry's name, not the proxy's", async () => {
    const { port } = await startRegistry({ images, tls: true });
    vi.stubEnv('HTTPS_PROXY', (await startProxy(port)).host);
    const client = new RegistryClient({ hosts: { [NAME]: { ca: (await certificates()).ca } } });
    await expect(client.resolve(IMAGE)).rejects.toMatchObject({ code: 'TLS' });
  });

  test('a host that is not on loopback gets plain HTTP only with `plainHttp`', async () => {
    const { port, requests } = await startRegistry({ images });
    const proxy = await startProxy(port, { login: 'me:secret' });
    for (const name of ['HTTP_PROXY', 'HTTPS_PROXY']) vi.stubEnv(name, `me:secret@${proxy.host}`);
    await expect(new RegistryClient().resolve(IMAGE)).rejects.toMatchObject({
      code: 'TLS',
      message: expect.stringContaining('plainHttp'),
    });
    expect(
      await new RegistryClient({ hosts: { [NAME]: { plainHttp: true } } }).resolve(IMAGE, { verify: false }),
    ).toMatchObject(found);
    expect(proxy.seen).toEqual([`CONNECT ${NAME}:443`, `GET http://${NAME}/v2/app/manifests/1`]);
    expect(requests[0].headers.host).toBe(NAME);
  });

  test.each([false, true])('a refused proxy login is named, and not shown (plainHttp: %s)', async (plainHttp) => {
    const proxy = await startProxy((await startNamedRegistry()).port, { login: 'me:right' });
    for (const name of ['HTTP_PROXY', 'HTTPS_PROXY']) vi.stubEnv(name, `http://me:hunter2@${proxy.host}`);
    const client = new RegistryClient({ retries: 0, hosts: { [NAME]: { plainHttp } } });
    const error = await client.resolve(IMAGE).catch((thrown) => thrown);
    expect(error).toMatchObject({ code: 'UNREACHABLE', message: expect.stringMatching(/407.*login in HTTPS?_PROXY/) });
    expect(inspect([error, client], { depth: null, showHidden: true })).not.toContain('hunter2');
  });

  test('a dead proxy is named, and a silent one times out', async () => {
    const dead = await deadHost();
    vi.stubEnv('HTTPS_PROXY', dead);
    await expect(new RegistryClient({ retries: 0 }).resolve(IMAGE)).rejects.toThrow(
      `the proxy ${dead} cannot be reached`,
    );
    vi.stubEnv('HTTPS_PROXY', (await startSilentServer()).host);
    await expect(new RegistryClient({ timeoutMs: 200 }).resolve(IMAGE)).rejects.toMatchObject({ code: 'TIMEOUT' });
  });

  test('loopback is never proxied', async () => {
    const registry = await startRegistry({ images });
    const proxy = await startProxy(registry.port);
    for (const name of ['HTTP_PROXY', 'HTTPS_PROXY']) vi.stubEnv(name, proxy.host);
    expect(await new RegistryClient().resolve(`${registry.host}/app:1`)).toMatchObject(found);
    expect(proxy.seen).toEqual([]);
  });
});

describe('choosing a proxy', () => {
  test.each([
    ['', 'a.example', true],
    ['*', 'a.example', false],
    ['b.example, *', 'a.example', false],
    ['example', 'a.example', false],
    ['A.Example', 'a.example', false],
    ['a.example', 'ba.example', true],
    ['.a.example', 'a.example', true],
    ['.a.example', 'x.a.example', false],
    ['*.a.example', 'x.a.example', false],
    ['a.example:5000', 'a.example:5000', false],
    ['a.example:5000', 'a.example', true],
    ['a.example:443', 'a.example', false],
    ['192.0.2.0/24', '192.0.2.7:5000', false],
    ['192.0.2.0/24', '198.51.100.7', true],
    ['192.0.2.0/24', 'a.example', true],
    ['192.0.2.0/99 192.0.2.0/ junk/8', '192.0.2.7', true],
    ['192.0.2.7', '192.0.2.7', false],
    ['192.0.2.7:5000', '192.0.2.7:5000', false],
    ['2.7', '192.0.2.7', true],
    ['2001:db8::/32', '[2001:db8::1]', false],
    ['2001:db8:0::1', '[2001:db8::1]', false],
    ['[2001:db8::1]:5000', '[2001:db8::1]:5000', false],
    ['', 'localhost:5000', false],
    ['', '127.8.9.1', false],
    ['', '[::1]', false],
  ])('with NO_PROXY=%j, %s is proxied: %s', (exceptions, host, proxied) => {
    const proxy = proxyFor(new URL(`https://${host}`), { HTTPS_PROXY: 'proxy.example:3128', no_proxy: exceptions });
    expect(proxy?.url.href).toBe(proxied ? 'http://proxy.example:3128/' : undefined);
  });

  test('upper case wins, and each scheme has its own variable', () => {
    const url = new URL('https://a.example');
    expect(proxyFor(url, { HTTPS_PROXY: 'upper', https_proxy: 'lower' })?.url.host).toBe('upper');
    expect(proxyFor(url, { HTTPS_PROXY: '', https_proxy: 'lower' })?.url.host).toBe('lower');
    expect(proxyFor(url, { HTTP_PROXY: 'plain' })).toBeUndefined();
  });

  test.each(['socks4://me:hunter2@proxy.example', 'http://me:hunter2@[bad'])(
    '%s is refused without being shown',
    (value) => {
      expect(() => proxyFor(new URL('https://a.example'), { HTTPS_PROXY: value })).toThrow(
        /^HTTPS_PROXY is not an [^@]*$/,
      );
    },
  );
});

describe('through a SOCKS 5 proxy', () => {
  /** Follows RFC 1928 and RFC 1929, and sends everything to one loopback port. */
  async function startSocks(port: number, login?: string) {
    const seen: string[] = [];
    const server = createTcpServer(async (socket) => {
      socket.on('error', () => {});
      const ask = async (reply?: number[]): Promise<Buffer> => {
        if (reply) socket.write(Buffer.from(reply));
        return (await once(socket, 'data').catch(() => [Buffer.alloc(8)]))[0];
      };
      await ask();
      let request = await ask([5, login ? 2 : 0]);
      if (login) {
        const given = `${request.subarray(2, 2 + request[1])}:${request.subarray(3 + request[1])}`;
        if (given !== login) return void socket.end(Buffer.from([1, 1]));
        request = await ask([1, 0]);
      }
      seen.push(`${request.subarray(5, -2)}:${request.readUInt16BE(request.length - 2)}`);
      const upstream = connect(port, '127.0.0.1', () => socket.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0])));
      socket.pipe(upstream.on('error', () => {})).pipe(socket);
    });
    const { host, close } = await listenOnLoopback(server);
    onTestFinished(close);
    return { host, seen };
  }

  test.each([
    ['socks5', true],
    ['socks5h', false],
  ])('%s:// carries HTTPS, with its login, and the proxy resolves the name', async (scheme, http2) => {
    const { port, hosts } = await startNamedRegistry(http2);
    const { host, seen } = await startSocks(port, 'me:p@ss');
    vi.stubEnv('HTTPS_PROXY', `${scheme}://me:p%40ss@${host}`);
    expect(await new RegistryClient({ hosts }).resolve(IMAGE, { verify: false })).toMatchObject(found);
    expect(seen).toEqual([`${NAME}:443`]);
  });

  test('plain HTTP goes through it too', async () => {
    const { host, seen } = await startSocks((await startRegistry({ images })).port);
    vi.stubEnv('HTTP_PROXY', `socks5://${host}`);
    expect(
      await new RegistryClient({ hosts: { [NAME]: { plainHttp: true } } }).resolve(IMAGE, { verify: false }),
    ).toMatchObject(found);
    expect(seen).toEqual([`${NAME}:80`]);
  });

  test('a refused login names the proxy, and not the password', async () => {
    const { host } = await startSocks((await startRegistry({ images })).port, 'me:right');
    vi.stubEnv('HTTPS_PROXY', `socks5://me:hunter2@${host}`);
    const error = await new RegistryClient({ retries: 0 }).resolve(IMAGE).catch((reason) => reason);
    expect(error).toMatchObject({ code: 'UNREACHABLE', message: expect.stringContaining(`the proxy ${host}`) });
    expect(inspect(error, { depth: Infinity })).not.toContain('hunter2');
  });

  test('a silent one is a timeout', async () => {
    vi.stubEnv('HTTPS_PROXY', `socks5://${(await startSilentServer()).host}`);
    await expect(new RegistryClient({ timeoutMs: 500 }).resolve(IMAGE)).rejects.toMatchObject({ code: 'TIMEOUT' });
  });
});
