import { archiveSource, engineSource, manifestStoreSource, RegistryClient } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { connect } from '../support/client.js';
import { startRegistry } from '../support/registry.js';
import { failure, platforms, scratch, sha256 } from './archives.js';

const invalid = (text: string) => ({ code: 'INVALID_OPTION', message: expect.stringContaining(text) });
const unconnected = () =>
  new RegistryClient({ credentials: [], dispatcher: { request: () => Promise.reject(new Error('unused')) } });

describe.each([
  ['an archive', () => archiveSource(scratch())],
  ['several archives', () => archiveSource([scratch(), scratch()])],
  ['the manifest store', () => manifestStoreSource({ directory: scratch() })],
  ['an engine', () => engineSource({ host: `unix://${scratch()}/engine.sock` })],
  ['a registry', unconnected],
])('`resolve` of %s', (_, source) => {
  test.each<[string, any, string]>([
    ['a bare level', 'content', '`options`'],
    ['a bare signal', new AbortController().signal, '`options`'],
    ['null', null, '`options`'],
    ['a wrong level', { verify: true }, '`verify`'],
    ['a wrong fleet', { fleet: 7 }, '`fleet`'],
  ])('refuses %s', async (_, options, text) => {
    expect(await failure(source().resolve('app', options))).toMatchObject(invalid(text));
  });
});

test('`resolve` takes the options of a placing call', async () => {
  const registry = await startRegistry();
  const options = { pin: true, overrides: {}, verify: 'present' } as const;
  const answer = await connect(registry).client.resolve(`${registry.host}/sample/tool:1`, options);
  expect([platforms(answer), answer.verified]).toEqual([['linux/amd64'], 'present']);
});

test("the client's other methods refuse an unknown option, and a wrong field of a descriptor", async () => {
  const [client, digest, options] = [unconnected(), sha256('config'), { singal: new AbortController().signal } as any];
  for (const call of [
    () => client.getManifest('app', options),
    () => client.getConfig('app', { digest }, options),
    () => client.authFor('app', options),
    () => client.authFor(digest, options),
  ]) {
    expect(await failure(call())).toMatchObject(invalid('"singal"'));
  }
  expect(await failure(client.getConfig('app', { digest, size: '7' as any }))).toMatchObject(
    invalid('descriptor.size'),
  );
});

test("an archive's `name` must be text", () => {
  expect(() => archiveSource('images.tar', { name: 7 as any })).toThrow(expect.objectContaining(invalid('`name`')));
});
