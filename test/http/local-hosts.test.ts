import dns from 'node:dns';
import { RegistryClient } from 'image-placement';
import { afterEach, expect, test, vi } from 'vitest';
import { scratch } from '../cli/support.js';
import { redirect } from '../support/faults.js';
import { startRegistry } from '../support/registry.js';

afterEach(() => vi.restoreAllMocks());

const resolve = (host: string, options: object = {}) =>
  new RegistryClient({ allowLocalHosts: false, retries: 0, ...options }).resolve(`${host}/sample/web:1`);
const REFUSED = {
  code: 'DENIED',
  message: expect.stringMatching(/has a (loopback|link-local) address.*name it in `hosts/),
};

test('`allowLocalHosts: false` contacts no local host, however it is spelled, or whatever holds for every host', async () => {
  const registry = await startRegistry();
  const port = registry.host.split(':')[1];
  vi.spyOn(dns, 'lookup').mockImplementation(((_name, _options, done) =>
    done(null, [{ address: '127.0.0.1', family: 4 }])) as any);
  const hosts = { '*': { plainHttp: true }, '127.0.0.1:1': {} };
  for (const name of [
    '127.0.0.1',
    'localhost',
    '127.1',
    '2130706433',
    '0x7f.0.0.1',
    '[::ffff:7f00:1]',
    'rebound.test',
  ]) {
    await expect(resolve(`${name}:${port}`, { hosts }), name).rejects.toMatchObject(REFUSED);
  }
  expect(registry.requests).toEqual([]);
});

test('a link-local host is refused before the dispatcher is asked, also as the target of a redirect', async () => {
  const asked: string[] = [];
  async function request({ origin }: any) {
    asked.push(origin);
    return {
      statusCode: 307,
      headers: { location: 'https://public.test.localhost/' },
      body: (async function* () {})(),
    };
  }
  await expect(resolve('169.254.0.9', { dispatcher: { request } })).rejects.toMatchObject(REFUSED);
  await expect(resolve('public.test', { dispatcher: { request } })).rejects.toThrow('pointed to');
  expect(asked).toEqual(['https://public.test']);
});

test('a host that the options or the configuration name is contacted, and may redirect within this machine', async () => {
  const [registry, storage] = await Promise.all([startRegistry(), startRegistry()]);
  const { host } = registry;
  registry.inject(
    redirect(307, () => `http://${storage.host}/v2/sample/web/manifests/1`),
    { on: ({ url }) => url.pathname.endsWith('/1') },
  );
  const registryConfig = scratch('registries.yaml', `configs:\n  ${host}:\n    tls: {insecure_skip_verify: true}\n`);
  const answers = await Promise.all([
    resolve(host, { hosts: { [host]: {} } }),
    resolve(host, { registryConfig }),
    resolve('origin.test', { hosts: { 'origin.test': { mirrors: [host], mirrorsOnly: true } } }),
  ]);
  expect(answers.map(({ kind }) => kind)).toEqual(['index', 'index', 'index']);
  await expect(resolve(storage.host, { registryConfig })).rejects.toMatchObject(REFUSED);
});
