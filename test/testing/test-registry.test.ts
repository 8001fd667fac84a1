import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { startTestRegistry, type TestRegistryOptions } from 'image-placement/testing';
import { expect, onTestFinished, test } from 'vitest';

async function start(options?: TestRegistryOptions) {
  const registry = await startTestRegistry(options);
  onTestFinished(() => registry.close());
  const get = (path: string, init?: RequestInit) => fetch(registry.url + path, init);
  return { registry, get, json: async (path: string): Promise<any> => (await get(path)).json() };
}

const basic = (login: string) => ({ headers: { authorization: `Basic ${btoa(login)}` } });
const auth = { username: 'ci', password: 'pa:ss' };

test('holds the samples by default', async () => {
  const { json } = await start();
  const platforms = async (name: string) =>
    (await json(`/v2/sample/${name}/manifests/1`)).manifests
      .map(({ platform }: any) => Object.values(platform).join(' '))
      .filter((text: string) => text !== 'unknown unknown');
  const windows = ['amd64 windows 10.0.17763.6532', 'amd64 windows 10.0.20348.2849'];
  expect(await platforms('web')).toEqual(['amd64 linux', 'arm64 linux', 'arm linux v7']);
  expect(await platforms('windows')).toEqual(windows);
  expect(await platforms('mixed')).toEqual(['amd64 linux', 'arm64 linux', ...windows]);
  const { config } = await json('/v2/sample/tool/manifests/1');
  expect(await json(`/v2/sample/tool/blobs/${config.digest}`)).toMatchObject({ os: 'linux', architecture: 'amd64' });
});

test('serves every document that an index leads to, under its true digest and size', async () => {
  const { registry, get, json } = await start({ images: {} });
  async function read(folder: string, { digest, size }: any) {
    const bytes = Buffer.from(await (await get(`/v2/team/app/${folder}/${digest}`)).arrayBuffer());
    expect(`sha256:${createHash('sha256').update(bytes).digest('hex')}`).toBe(digest);
    if (size) expect(bytes.length).toBe(size);
    return bytes.toString();
  }
  const index = JSON.parse(await read('manifests', { digest: registry.push('team/app', ['linux/s390x']) }));
  expect(await json('/v2/team/app/manifests/latest')).toEqual(index);
  expect(index.manifests[1].annotations['vnd.docker.reference.digest']).toBe(index.manifests[0].digest);
  for (const entry of index.manifests) {
    const { config, layers } = JSON.parse(await read('manifests', entry));
    for (const blob of [config, ...layers]) await read('blobs', blob);
  }
});

test('a push moves the tag, keeps the old digest, and gives the same digest in any registry', async () => {
  const [{ registry, get }, other] = [await start(), await start()];
  const first = registry.push('team/app:1', ['linux/amd64']);
  const second = registry.push('team/app:1', ['linux/amd64', 'linux/arm64']);
  const head = await get('/v2/team/app/manifests/1', { method: 'HEAD' });
  expect(head.headers.get('docker-content-digest')).toBe(second);
  expect((await get(`/v2/team/app/manifests/${encodeURIComponent(first)}`)).status).toBe(200);
  expect(other.registry.push('team/app:1', ['linux/amd64'])).toBe(first);
  expect(new Set([first, second, registry.push('team/app:2', ['linux/amd64'])]).size).toBe(3);
});

test('records each request, and refuses what it does not have', async () => {
  const { registry, get, json } = await start({ images: { 'app:1': 'linux/amd64' } });
  expect((await json('/v2/sample/web/manifests/1')).errors[0].code).toBe('NAME_UNKNOWN');
  expect((await json('/v2/app/manifests/2?ns=x')).errors[0].code).toBe('MANIFEST_UNKNOWN');
  expect((await json('/v2/app/blobs/sha256:0')).errors[0].code).toBe('BLOB_UNKNOWN');
  await get('/v2/app/manifests/1', { method: 'DELETE' });
  await get('//');
  await get('/v2/');
  expect(registry.requests.map(({ status }) => status)).toEqual([404, 404, 404, 405, 404, 200]);
  expect(registry.requests[1]).toEqual({ method: 'GET', path: '/v2/app/manifests/2', status: 404 });
});

test('basic auth wants the login on each request', async () => {
  const { get } = await start({ auth: { ...auth, scheme: 'basic' } });
  const path = '/v2/sample/web/manifests/1';
  expect((await get(path)).headers.get('www-authenticate')).toMatch(/^Basic /);
  expect((await get(path, basic('ci:wrong'))).status).toBe(401);
  expect((await get(path, basic('ci:pa:ss'))).status).toBe(200);
});

test('bearer auth gives a token that opens only its own scope', async () => {
  const { registry, get } = await start({ auth });
  const path = '/v2/sample/web/manifests/1';
  const tokenPath = '/token?service=test&scope=repository:sample/web:pull';
  const bearer = async (init?: RequestInit) => ({
    headers: { authorization: `Bearer ${((await (await get(tokenPath, init)).json()) as any).token}` },
  });
  expect((await get(path)).headers.get('www-authenticate')).toBe(
    `Bearer realm="${registry.url}/token",service="test",scope="repository:sample/web:pull"`,
  );
  expect((await get(tokenPath, basic('ci:wrong'))).status).toBe(401);
  expect((await get(path, await bearer())).status).toBe(401);
  const granted = await bearer(basic('ci:pa:ss'));
  expect((await get(path, granted)).status).toBe(200);
  expect((await get('/v2/sample/tool/manifests/1', granted)).status).toBe(401);
  expect([(await get('/v2/')).status, (await get('/v2/', granted)).status]).toEqual([401, 200]);
});

test('close ends an open connection, and may be called twice', async () => {
  const { registry, get } = await start();
  const socket = connect(Number(new URL(registry.url).port), '127.0.0.1');
  socket.write('GET /v2/ HTTP/1.1\r\nHost: test\r\n\r\n');
  await once(socket, 'data');
  await Promise.all([once(socket, 'close'), registry.close(), registry.close()]);
  await expect(get('/v2/')).rejects.toThrow();
});

test.each<[any, string, RegExp]>([
  [{ images: ['app:1'] }, 'INVALID_OPTION', /`images`/],
  [{ images: { 'Team/app:1': 'linux/amd64' } }, 'INVALID_REFERENCE', /lower case/],
  [{ images: { [`app@sha256:${'0'.repeat(64)}`]: 'linux/amd64' } }, 'INVALID_OPTION', /by its tag/],
  [{ images: { 'app:1': [] } }, 'INVALID_OPTION', /a platform/],
  [{ images: { 'app:1': 7 } }, 'INVALID_OPTION', /a platform/],
  [{ images: { 'app:1': ['amd64'] } }, 'INVALID_OPTION', /both the OS/],
  [{ images: { 'app:1': { platform: 'windows/amd64', program: 'arm64' } } }, 'INVALID_OPTION', /Only a Linux entry/],
  [{ auth: { username: 'ci' } }, 'INVALID_OPTION', /`password`/],
  [{ auth: { ...auth, schema: 'basic' } }, 'INVALID_OPTION', /unknown option "schema"/],
  [{ auth: { ...auth, scheme: 'digest' } }, 'INVALID_OPTION', /`auth.scheme`/],
])('refuses %j', async (options, code, message) => {
  await expect(startTestRegistry(options)).rejects.toMatchObject({ code, message: expect.stringMatching(message) });
});

test('lists tags in order, in pages if it is asked to', async () => {
  const registry = await startTestRegistry({
    images: { 'app:b': 'linux/amd64', 'app:c': ['linux/arm64'], 'app:a': 'linux/amd64' },
  });
  onTestFinished(() => registry.close());
  async function page(path: string) {
    const response = await fetch(`${registry.url}/v2/${path}`);
    return [response.status, ((await response.json()) as any).tags, response.headers.get('link')];
  }
  expect(await page('app/tags/list')).toEqual([200, ['a', 'b', 'c'], null]);
  expect(await page('app/tags/list?n=2')).toEqual([200, ['a', 'b'], '</v2/app/tags/list?n=2&last=b>; rel="next"']);
  expect(await page('app/tags/list?n=2&last=b')).toEqual([200, ['c'], null]);
  expect(await page('app/tags/list?n=0')).toEqual([200, [], null]);
  expect([(await page('app/tags/list?n=-1'))[0], (await page('gone/tags/list'))[0]]).toEqual([400, 404]);
});
