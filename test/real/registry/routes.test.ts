// Loopback is never proxied and may use plain HTTP, so these servers listen on other addresses of the namespace.
import { copyFile, mkdir, readdir, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { basename, join } from 'node:path';
import { RegistryClient, formatPlatform, placeWorkload, staticCredentials } from 'image-placement';
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from 'vitest';
import { createCertificate, type Certificate } from '../support/certificates.js';
import { pushImage, skopeoDigest } from '../support/images.js';
import { acceptsConnections, addRemoteAddress } from '../support/network.js';
import { freePort, scratchDirectory, startDaemon, until } from '../support/processes.js';
import { startRegistry, type Registry, type RegistryOptions } from '../support/registry.js';
import { login } from '../support/token-server.js';

let address: string;
let authority: Certificate;
let tls: Certificate;
let origin: Registry;
let digest: string;
const servers: { stop(): Promise<void> }[] = [];

beforeAll(async () => {
  address = await addRemoteAddress(10);
  authority = await createCertificate('authority');
  tls = await createCertificate('registry', { issuer: authority, address });
  origin = await startRegistry();
  const { name } = await pushImage(origin, 'team/app:1', ['linux/amd64', 'linux/arm64'], { bareEntries: true });
  digest = await skopeoDigest(`docker://${name}`);
});
afterEach(async () => {
  vi.unstubAllEnvs();
  for (const server of servers.splice(0)) await server.stop();
});
afterAll(() => origin.stop());

async function startRemote(options: RegistryOptions) {
  const registry = await startRegistry({ address, ...options });
  servers.push(registry);
  return registry;
}

type Options = ConstructorParameters<typeof RegistryClient>[0];
const resolve = ({ host }: Registry, options: Options) =>
  new RegistryClient({ retries: 0, ...options }).resolve(`${host}/team/app:1`);

async function expectResolved(registry: Registry, options: Options) {
  const resolved = await resolve(registry, options);
  expect([resolved.digest, ...resolved.platforms.map(formatPlatform)]).toEqual([digest, 'linux/amd64', 'linux/arm64']);
}

describe('through tinyproxy', () => {
  async function startProxy(...settings: string[]) {
    const port = await freePort();
    const file = join(scratchDirectory('proxy'), 'tinyproxy.conf');
    await writeFile(file, [`Port ${String(port)}`, 'Listen 127.0.0.1', 'LogLevel Connect', ...settings, ''].join('\n'));
    const proxy = await startDaemon('tinyproxy', ['-d', '-c', file], () => acceptsConnections('127.0.0.1', port));
    servers.push(proxy);
    return {
      host: `127.0.0.1:${String(port)}`,
      stop: () => proxy.stop(),
      /** Waits until the proxy has logged requests for this many different hosts, and gives them. */
      hostsSeen: (count: number) =>
        until('the log of the proxy', () => {
          const hosts = new Set(proxy.output().match(/(?<=: [A-Z]+ (?:http:\/\/)?)[\d.]+:\d+/g));
          return hosts.size >= count && [...hosts];
        }),
    };
  }

  test('HTTPS_PROXY carries the requests to the registry and to its token server', async () => {
    const registry = await startRemote({ imagesOf: origin, tls, auth: 'token' });
    const proxy = await startProxy();
    vi.stubEnv('HTTPS_PROXY', `http://${proxy.host}`);
    const { host } = registry;
    const options = { hosts: { [host]: { ca: authority.cert } }, credentials: staticCredentials({ [host]: login }) };

    await expectResolved(registry, options);
    expect(await proxy.hostsSeen(2)).toEqual([host, expect.stringContaining(address)]);

    await proxy.stop();
    await expect(resolve(registry, options)).rejects.toMatchObject({ code: 'UNREACHABLE' });
  });

  test('HTTP_PROXY carries plain HTTP', async () => {
    const registry = await startRemote({ imagesOf: origin });
    const proxy = await startProxy();
    vi.stubEnv('HTTP_PROXY', `http://${proxy.host}`);

    await expectResolved(registry, { hosts: { [registry.host]: { plainHttp: true } } });
    expect(await proxy.hostsSeen(1)).toEqual([registry.host]);
  });

  test("the proxy's login is sent, and a wrong one stays out of the error", async () => {
    const registry = await startRemote({ imagesOf: origin, tls });
    const proxy = await startProxy('BasicAuth builder opensesame');
    const options = { hosts: { [registry.host]: { ca: authority.cert } } };

    vi.stubEnv('https_proxy', `http://builder:opensesame@${proxy.host}`);
    await expectResolved(registry, options);

    vi.stubEnv('https_proxy', `http://builder:mistyped@${proxy.host}`);
    await expect(resolve(registry, options)).rejects.toThrow(/proxy/i);
    await expect(resolve(registry, options)).rejects.not.toThrow('mistyped');
  });

  test('NO_PROXY, as an address or a range, and loopback go round a proxy that is down', async () => {
    const registry = await startRemote({ imagesOf: origin, tls });
    const proxy = await startProxy();
    await proxy.stop();
    vi.stubEnv('HTTPS_PROXY', `http://${proxy.host}`);
    vi.stubEnv('HTTP_PROXY', `http://${proxy.host}`);
    const options = { hosts: { [registry.host]: { ca: authority.cert } } };

    await expectResolved(origin, {});
    for (const exemption of [address, `example.test, ${registry.host}`, '192.0.2.0/24']) {
      vi.stubEnv('NO_PROXY', exemption);
      await expectResolved(registry, options);
    }
    vi.stubEnv('NO_PROXY', '192.0.2.128/25');
    await expect(resolve(registry, options)).rejects.toMatchObject({ code: 'UNREACHABLE' });
  });
});

describe('through a pull-through mirror', () => {
  const via = (...mirrors: Registry[]) => ({
    hosts: {
      [origin.host]: { mirrors: mirrors.map(({ host }) => host) },
      ...Object.fromEntries(mirrors.map(({ host }) => [host, { ca: authority.cert }])),
    },
  });

  test('the mirror answers, and still does when the origin is stopped', async () => {
    const mirror = await startRemote({ mirrorOf: origin, tls });
    await expectResolved(origin, via(mirror));
    await until('a request to the mirror', () => mirror.requests().some((line) => line.includes('/app/manifests/1')));

    // The mirror stores each config in the background, after it has answered.
    const blobLinks = join(mirror.storage, 'docker/registry/v2/repositories/team/app/_layers');
    await until('the mirror to store both configs', async () => {
      const files = await readdir(blobLinks, { recursive: true });
      return files.filter((file) => basename(file) === 'link').length === 2;
    });
    await origin.whileStopped(async () => {
      await expect(resolve(origin, {})).rejects.toMatchObject({ code: 'UNREACHABLE' });
      await expectResolved(origin, via(mirror));
    });
  });

  test.each([
    ['no options', {}, 4],
    ['a fleet of two', { fleet: ['linux/amd64', 'linux/arm64'] }, 3],
  ])('while it is cold, placing an eight-platform image with %s costs few upstream GETs', async (_, options, gets) => {
    const cpus = ['386', 'amd64', 'arm/v6', 'arm/v7', 'arm64', 'ppc64le', 'riscv64', 's390x'];
    const name = `team/eight${String(gets)}`;
    await pushImage(
      origin,
      `${name}:1`,
      cpus.map((cpu) => `linux/${cpu}`),
    );
    const mirror = await startRegistry({ mirrorOf: origin });
    servers.push(mirror);
    const pod = { containers: [{ name: 'app', image: `${mirror.host}/${name}:1` }] };
    expect((await placeWorkload(pod, options)).images).toMatchObject([{ platforms: { length: 8 } }]);

    // The log is written in order, so once it has this request it has all the earlier ones.
    await fetch(`http://${origin.host}/v2/${name}/tags/list`, { method: 'OPTIONS' });
    await until('the log of the origin', () => origin.requests().includes(`OPTIONS /v2/${name}/tags/list`));
    expect(origin.requests().filter((line) => line.startsWith(`GET /v2/${name}/`))).toHaveLength(gets);
  });

  test('mirrors that are down or lack the image are passed over, for the next and then the origin', async () => {
    const [down, empty] = [await startRemote({ tls }), await startRemote({ tls })];
    const mirror = await startRemote({ mirrorOf: origin, tls });
    await down.stop();

    await expectResolved(origin, via(down, empty));
    await expectResolved(origin, via(down, empty, mirror));
    await until('a request to the mirror', () => mirror.requests().some((line) => line.includes('/app/manifests/1')));
  });

  test('a tag that moves at the origin moves through the mirror', async () => {
    const client = new RegistryClient(via(await startRemote({ mirrorOf: origin, tls })));
    for (const platforms of [['linux/amd64'], ['linux/arm64']]) {
      const { name } = await pushImage(origin, 'moving:latest', platforms);
      expect((await client.resolve(name)).digest).toBe(await skopeoDigest(`docker://${name}`));
    }
  });
});

describe('with a client certificate', () => {
  let clientAuthority: Certificate;
  let identity: Certificate;
  beforeAll(async () => {
    clientAuthority = await createCertificate('client authority');
    identity = await createCertificate('deploy tool', { issuer: clientAuthority });
  });

  test("the registry lets in its own authority's certificate, and no other", async () => {
    const registry = await startRemote({ imagesOf: origin, tls, clientAuthority });
    const presenting = (certificate?: Certificate) => ({
      hosts: { [registry.host]: { ca: authority.cert, cert: certificate?.cert, key: certificate?.key } },
    });

    await expectResolved(registry, presenting(identity));
    await expect(resolve(registry, presenting())).rejects.toMatchObject({ code: 'TLS' });
    await expect(resolve(registry, presenting(tls))).rejects.toMatchObject({ code: 'TLS' });
  });

  test('a certs.d folder that skopeo accepts is found with no options', async () => {
    const registry = await startRemote({ imagesOf: origin, tls, clientAuthority });
    const directory = join(homedir(), '.docker', 'certs.d', registry.host);
    await mkdir(directory, { recursive: true });
    await copyFile(authority.certFile, join(directory, 'ca.crt'));
    await copyFile(identity.certFile, join(directory, 'client.cert'));
    await copyFile(identity.keyFile, join(directory, 'client.key'));

    expect(await skopeoDigest(`docker://${registry.host}/team/app:1`, [`--cert-dir=${directory}`])).toBe(digest);
    await expectResolved(registry, {});
  });
});

test('a registry off loopback gets plain HTTP only when asked', async () => {
  const registry = await startRemote({ imagesOf: origin });
  await expect(resolve(registry, {})).rejects.toThrow('plainHttp');
  await expectResolved(registry, { hosts: { [registry.host]: { plainHttp: true } } });
});
