import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { connect, withLogins } from '../support/client.js';
import { linux, startRawRepository } from '../support/content.js';
import * as faults from '../support/faults.js';
import { failure, platformsOf } from '../support/outcomes.js';
import { OCI_CONFIG, OCI_INDEX, startRegistry } from '../support/registry.js';

const MIB = 2 ** 20;
const padded = (document: object, length: number) => JSON.stringify(document).padEnd(length);
const tooLarge = (message: RegExp) => ({ code: 'TOO_LARGE', message: expect.stringMatching(message) });

const chunked: faults.Fault = (normal, _request, response) => {
  response.writeHead(normal.status, normal.headers).end(normal.body);
};
const compressed =
  (encoding: string, compress: (bytes: Uint8Array) => Uint8Array): faults.Fault =>
  (normal) => ({ ...faults.headers({ 'content-encoding': encoding })(normal), body: compress(normal.body) });

test.each<[string, faults.Fault]>([
  ['with its length', (normal) => normal],
  ['in chunks', chunked],
  ['as gzip', compressed('gzip', gzipSync)],
  ['as deflate', compressed('deflate', deflateSync)],
  ['as brotli', compressed('br', brotliCompressSync)],
])('a manifest sent %s may have 4 MiB, and no byte more', async (_name, fault) => {
  const { registry, repository, image, resolveTagged } = await startRawRepository();
  const index = { schemaVersion: 2, manifests: [{ ...image(linux('arm64')), platform: linux('arm64') }] };
  registry.inject(fault);
  const resolveOf = (length: number) => resolveTagged(repository.putManifest(padded(index, length), OCI_INDEX));
  expect(platformsOf(await resolveOf(4 * MIB))).toEqual(['linux/arm64']);
  expect(await failure(resolveOf(4 * MIB + 1))).toMatchObject(tooLarge(/4 MiB/));
});

test('a config may have 4 MiB; a larger one is refused unread, or when its descriptor lies, unfinished', async () => {
  const { registry, repository, image, resolveTagged } = await startRawRepository();
  expect(platformsOf(await resolveTagged(image(padded(linux('arm64'), 4 * MIB))))).toEqual(['linux/arm64']);
  const large = padded(linux('arm64'), 4 * MIB + 1);
  expect(await failure(resolveTagged(image(large)))).toMatchObject(tooLarge(/4 MiB/));
  expect(registry.count('blob')).toBe(1);
  registry.inject(chunked);
  const config = { ...repository.putBlob(large, OCI_CONFIG), size: 100 };
  expect(await failure(resolveTagged(image({}, { config })))).toMatchObject(tooLarge(/4 MiB/));
});

test('a token reply may have 1 MiB, and no byte more', async () => {
  const auth = { username: 'ci', password: 'secret' };
  const registry = await startRegistry({ auth });
  let length = MIB;
  const pad = faults.body((text) => text.padEnd(length));
  registry.inject(pad, { on: 'token' });
  const { resolve } = connect(registry, withLogins(auth));
  await resolve('sample/web:1');
  length += 1;
  expect(await failure(resolve('sample/tool:1'))).toMatchObject(tooLarge(/1 MiB/));
});

test('ten redirects are followed, and no more', async () => {
  const registry = await startRegistry();
  const { resolveUnchecked: resolve } = connect(registry);
  const loop = faults.redirect(302, ({ path }) => path);
  registry.inject(loop, { times: 10 });
  await resolve('sample/web:1');
  registry.inject(loop);
  expect(await failure(resolve('sample/mixed:1'))).toMatchObject(tooLarge(/10 times/));
  expect(registry.requests).toHaveLength(22);
});

test('indexes may nest four deep, and no deeper', async () => {
  const { image, index, resolveTagged } = await startRawRepository();
  const four = index(index(index(index(image(linux('arm64'))))));
  expect(platformsOf(await resolveTagged(four))).toEqual(['linux/arm64']);
  expect(await failure(resolveTagged(index(four)))).toMatchObject(tooLarge(/4 deep/));
});

test('256 children are fetched; with more, none is', async () => {
  const { registry, image, index, resolveTagged } = await startRawRepository();
  const children = Array.from({ length: 257 }, (_, at) => image(linux('arm64'), { annotations: { at: `${at}` } }));
  expect(await failure(resolveTagged(index(...children)))).toMatchObject(tooLarge(/256/));
  expect(registry.requests).toHaveLength(1);
  expect((await resolveTagged(index(...children.slice(1)))).manifests).toHaveLength(256);
});

test('the limit on children counts every level, so a small index cannot fan out', async () => {
  const { registry, image, index, resolveTagged } = await startRawRepository();
  const wide = (child: object) => index(...Array(200).fill(child));
  expect(await failure(resolveTagged(wide(wide(wide(image(linux('arm64')))))))).toMatchObject(tooLarge(/256/));
  expect(registry.requests.length).toBeLessThan(257);
});

test('entries that name their platform cost no fetch, however many', async () => {
  const { registry, image, index, resolveTagged } = await startRawRepository();
  const entry = { ...image(linux('arm64')), platform: linux('arm64') };
  expect(platformsOf(await resolveTagged(index(...Array(5000).fill(entry))))).toEqual(['linux/arm64']);
  expect(registry.requests.map(({ method }) => method)).toEqual(['GET', 'HEAD']);
});

test.each([
  ['endless', faults.flood(50e6)],
  ['dripping', faults.drip],
])('an %s error body does not hide the status', async (_name, fault) => {
  const registry = await startRegistry();
  registry.inject(fault);
  expect((await failure(connect(registry).resolve('sample/none:1'))).code).toBe('NOT_FOUND');
});
