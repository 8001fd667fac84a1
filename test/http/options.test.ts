import { RegistryClient } from 'image-placement';
import { expect, test } from 'vitest';
import { startRegistry } from '../support/registry.js';
import { certificates } from '../support/tls.js';

const host = (settings: unknown) => ({ hosts: { 'a.example': settings } });
const invalid = (text: string) =>
  expect.objectContaining({ code: 'INVALID_OPTION', message: expect.stringContaining(text) });

test.each<[any, string]>([
  [null, 'plain object'],
  [{ timeout: 5 }, '"timeout"'],
  [{ timeoutMs: 0 }, 'timeoutMs'],
  [{ timeoutMs: '5000' }, 'timeoutMs'],
  [{ timeoutMs: Infinity }, 'timeoutMs'],
  [{ retries: -1 }, 'retries'],
  ...['credentials', 'hosts', 'cache', 'timeoutMs', 'retries', 'concurrency', 'allowLocalHosts'].map(
    (name): [object, string] => [{ [name]: null }, `\`${name}\``],
  ),
  [{ cache: { tagTtlMs: null } }, 'cache.tagTtlMs'],
  [host({ mirrors: null }), 'must be a list'],
  [{ concurrency: 1.5 }, 'concurrency'],
  [{ cache: true }, '`cache`'],
  [{ cache: { maxBytes: NaN } }, 'cache.maxBytes'],
  [{ cache: { tagTtlMs: -1 } }, 'cache.tagTtlMs'],
  [{ cache: { staleIfErrorMs: NaN } }, 'cache.staleIfErrorMs'],
  [{ cache: { directory: '' } }, 'cache.directory'],
  [{ dispatcher: {} }, 'dispatcher'],
  [{ onEvent: 'log' }, 'onEvent'],
  [{ userAgent: 'a\r\nx-other: b' }, 'userAgent'],
  [{ credentials: { username: 'u', password: 'p' } }, 'staticCredentials'],
  [{ hosts: new Map() }, '`hosts`'],
  [{ hosts: { 'https://a.example': {} } }, 'host[:port]'],
  [host({ plainHTTP: true }), '"plainHTTP"'],
  [host({ insecure: 'false' }), 'insecure'],
  [host({ ca: '/etc/ca.crt' }), 'not its path'],
  [host({ ca: [1] }), '.ca'],
  [host({ key: 'x' }), 'both'],
  [host({ mirrors: 'm.example' }), 'must be a list'],
  [host({ mirrors: [5] }), 'mirrors[0]'],
  [host({ mirrors: ['m.example', 'https://u:p@m.example'] }), 'mirrors[1]'],
  [host({ mirrors: ['m.example/../x?y'] }), 'mirrors[0]'],
])('%j is refused', (options, text) => {
  expect(() => new RegistryClient(options)).toThrow(invalid(text));
});

test('a key that is a path is refused', async () => {
  const { cert } = (await certificates()).client;
  expect(() => new RegistryClient(host({ cert, key: '/etc/me.key' }) as any)).toThrow(invalid('.key'));
});

test('a bad signal, descriptor or set of logins is refused', async () => {
  const client = new RegistryClient({ dispatcher: { request: () => Promise.reject(new Error('unused')) } });
  await expect(client.resolve('app', { signal: {} as any })).rejects.toEqual(invalid('signal'));
  await expect(client.getConfig('app', { digest: '../x' })).rejects.toEqual(invalid('descriptor'));
  expect(() => client.withCredentials(undefined as any)).toThrow(invalid('credentials'));
});

test.each([
  () => {
    throw new Error('listener');
  },
  () => Promise.reject(new Error('listener')),
])('a listener that fails does not end the look-up', async (onEvent) => {
  const registry = await startRegistry({ images: { 'app:1': ['linux/amd64'] } });
  const client = new RegistryClient({ onEvent, retries: undefined, hosts: { [registry.host]: undefined } });
  expect((await client.resolve(`${registry.host}/app:1`)).kind).toBe('index');
});
