import { X509Certificate } from 'node:crypto';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { RegistryClient } from 'image-placement';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { redirect } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';
import { certificates, createAuthority } from '../support/tls.js';

const images = { 'app:1': ['linux/amd64'] };
const resolve = (host: string, options = {}) => new RegistryClient({ retries: 0, ...options }).resolve(`${host}/app:1`);
const found = { platforms: [{ os: 'linux', architecture: 'amd64' }] };
const failure = (code: string, text: string | RegExp) => ({ code, message: expect.stringMatching(text) });

function certsFolder(host: string, files: Record<string, string | Uint8Array>, root = '.docker') {
  const folder = join(homedir(), root, 'certs.d', host);
  mkdirSync(folder, { recursive: true });
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

afterEach(() => vi.unstubAllEnvs());

describe('server certificates', () => {
  test('an unknown CA is refused, on loopback too, and the message says where to put it', async () => {
    const { host, requests } = await startRegistry({ images, tls: true });
    await expect(resolve(host)).rejects.toMatchObject(failure('TLS', `certs.d/${host}/ca.crt`));
    expect(requests).toEqual([]);
    expect(await resolve(host, { hosts: { [host]: { insecure: true } } })).toMatchObject(found);
  });

  test.each([
    ['has expired', { expired: true }, /expired/],
    ['is for another name', { names: ['other.example'] }, /altnames/],
  ])('one that %s is refused', async (_name, how, text) => {
    const { host, hosts } = await startRegistry({ images, tls: await (await certificates()).issue(how) });
    await expect(resolve(host, { hosts })).rejects.toMatchObject(failure('TLS', text));
  });

  test('`ca` takes a list, a bundle and bytes', async () => {
    const { host } = await startRegistry({ images, http2: true });
    const [{ ca }, other] = [await certificates(), await createAuthority('Other')];
    for (const given of [[other.ca, ca], `${other.ca}\n${ca}`, Buffer.from(ca)]) {
      expect(await resolve(host, { hosts: { [host]: { ca: given } } })).toMatchObject(found);
    }
  });

  test('a private CA adds to those of NODE_EXTRA_CA_CERTS', async () => {
    const { host } = await startRegistry({ images, tls: true });
    const options = { hosts: { [host]: { ca: (await createAuthority('Other')).ca } } };
    await expect(resolve(host, options)).rejects.toMatchObject({ code: 'TLS' });
    vi.stubEnv(
      'NODE_EXTRA_CA_CERTS',
      join(certsFolder('extra', { 'extra.pem': (await certificates()).ca }), 'extra.pem'),
    );
    expect(await resolve(host, options)).toMatchObject(found);
  });

  async function startRedirecting() {
    const registry = await startRegistry({ images, tls: true });
    const storage = await startRegistry({ images, tls: true });
    registry.inject(redirect(307, ({ path }) => storage.url + path));
    return { registry, storage };
  }

  test('`insecure` does not spread to the host that a redirect leads to', async () => {
    const { registry, storage } = await startRedirecting();
    const hosts = { [registry.host]: { insecure: true } };
    await expect(resolve(registry.host, { hosts })).rejects.toMatchObject(failure('TLS', storage.host));
    expect(await resolve(registry.host, { hosts: { ...hosts, ...storage.hosts } })).toMatchObject(found);
  });

  test("a registry's CA vouches for a host that it names, but not for that host's own images", async () => {
    const { registry, storage } = await startRedirecting();
    const client = new RegistryClient({ hosts: registry.hosts });
    expect(await client.resolve(`${registry.host}/app:1`)).toMatchObject(found);
    await expect(client.resolve(`${storage.host}/app:1`)).rejects.toMatchObject(failure('TLS', storage.host));
  });
});

describe('certs.d', () => {
  test.each(['.docker', '.config/docker', '.config/containers'])('is read under ~/%s', async (root) => {
    const { host } = await startRegistry({ images, tls: true });
    certsFolder(host, { 'ca.crt': (await certificates()).ca, 'notes.txt': 'ignored' }, root);
    expect(await resolve(host)).toMatchObject(found);
  });

  test.each([
    ['a BOM and CRLF', (pem: string) => `\uFEFF${pem.replace(/\r?\n/g, '\r\n')}`],
    ['CR alone', (pem: string) => pem.replace(/\r?\n/g, '\r')],
    ['UTF-16', (pem: string) => Buffer.from(`\uFEFF${pem}`, 'utf16le')],
    ['DER', (pem: string) => new X509Certificate(pem).raw],
    ['text around it', (pem: string) => `subject=CN = Test CA\n${pem}\n# end`],
  ])('takes a CA saved with %s', async (_name, save) => {
    const { host } = await startRegistry({ images, tls: true });
    certsFolder(host, { 'ca.crt': save((await certificates()).ca) });
    expect(await resolve(host)).toMatchObject(found);
  });

  test.each([
    [{ 'ca.crt': 'not a certificate' }, /ca\.crt holds no valid certificate/],
    [{ 'client.cert': 'x' }, /client\.cert has no client\.key/],
    [{ 'client.key': 'x' }, /client\.key has no client\.cert/],
    [{ 'client.cert': 'x', 'client.key': 'y' }, /client certificate .* cannot be used/],
  ])('names what is wrong with %j', async (files, text) => {
    const { host } = await startRegistry({ images, tls: true });
    certsFolder(host, files);
    await expect(resolve(host)).rejects.toMatchObject(failure('TLS', text));
  });

  test('a client that has failed sees a CA that is added later', async () => {
    const { host } = await startRegistry({ images, tls: true });
    const client = new RegistryClient();
    await expect(client.resolve(`${host}/app:1`)).rejects.toMatchObject({ code: 'TLS' });
    certsFolder(host, { 'ca.crt': (await certificates()).ca });
    expect(await client.resolve(`${host}/app:1`)).toMatchObject(found);
  });
});

describe.each([
  ['HTTP/1.1', false, 'TLSv1.3'],
  ['HTTP/2', true, 'TLSv1.3'],
  ['TLS 1.2', false, 'TLSv1.2'],
])('client certificates over %s', (_name, http2, maxVersion) => {
  const start = async () => {
    const { ca, client } = await certificates();
    const tls = { ca, requestCert: true, rejectUnauthorized: true, maxVersion };
    return { ca, client, ...(await startRegistry({ images, tls, http2 })) };
  };

  test('come from the options', async () => {
    const { host, ca, client } = await start();
    expect(await resolve(host, { hosts: { [host]: { ca, ...client } } })).toMatchObject(found);
  });

  test('come from certs.d', async () => {
    const { host, ca, client } = await start();
    certsFolder(host, {
      'ca.crt': ca,
      'me.cert': client.cert,
      'me.key': Buffer.from(`\uFEFF${client.key}`, 'utf16le'),
    });
    expect(await resolve(host)).toMatchObject(found);
  });

  test('a missing one is named as the cause', async () => {
    const { host, hosts } = await start();
    await expect(resolve(host, { hosts })).rejects.toMatchObject(failure('TLS', /client certificate/));
  });
});

describe('plain HTTP', () => {
  test('a loopback host is asked for TLS once, and with `plainHttp` not at all', async () => {
    const registry = await startRegistry({ images });
    const client = new RegistryClient();
    await client.resolve(`${registry.host}/app:1`, { verify: false });
    expect(registry.connections()).toBe(2);
    await new RegistryClient({ hosts: { [registry.host]: { plainHttp: true } } }).resolve(`${registry.host}/app:1`, {
      verify: false,
    });
    expect(registry.connections()).toBe(3);
  });

  test('a loopback host that comes back with TLS gets HTTPS again', async () => {
    const before = await startRegistry({ images });
    const client = new RegistryClient({ hosts: { [before.host]: { ca: (await certificates()).ca } } });
    await client.resolve(`${before.host}/app:1`);
    await before.close();
    await expect(client.resolve(`${before.host}/app:1`)).rejects.toMatchObject({ code: 'UNREACHABLE' });
    await startRegistry({ images, tls: true, port: before.port });
    expect(await client.resolve(`${before.host}/app:1`)).toMatchObject(found);
  });
});

test.each(['', '\n', '\uFEFF'])('an empty .crt (%j) in certs.d is skipped', async (content) => {
  const { host } = await startRegistry({ images, tls: true });
  certsFolder(host, { 'a-placeholder.crt': content, 'ca.crt': (await certificates()).ca });
  expect(await resolve(host)).toMatchObject(found);
});
