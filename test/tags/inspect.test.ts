import { expect, test } from 'vitest';
import { AMD, ARM64 } from '../support/answers.js';
import { connect, withLogins } from '../support/client.js';
import * as faults from '../support/faults.js';
import { failure } from '../support/outcomes.js';
import { OCI_CONFIG, OCI_INDEX, OCI_MANIFEST, SCHEMA_1, startRegistry } from '../support/registry.js';

const auth = { username: 'ci', password: 'secret' };
const configFor = (architecture: string) => ({
  os: 'linux',
  architecture,
  created: '2026-03-01T12:00:00.123456789Z',
  config: { Labels: { cpu: architecture }, Env: ['A=1'] },
});

async function setUp(configs: { os: string; architecture: string }[]) {
  const registry = await startRegistry({ images: {}, auth });
  const repository = registry.repository('app');
  const manifests = configs.map((config) => ({
    ...repository.putManifest(
      { schemaVersion: 2, config: repository.putBlob(config, OCI_CONFIG), layers: [] },
      OCI_MANIFEST,
      { tag: config.architecture },
    ),
    platform: { os: config.os, architecture: config.architecture },
  }));
  const { digest } = repository.putManifest({ schemaVersion: 2, manifests }, OCI_INDEX, { tag: '1' });
  const { client } = connect(registry, { ...withLogins(auth), retries: 0 });
  const inspect = (tag: string, options?: object) => client.inspect(`${registry.host}/app:${tag}`, options);
  return { registry, repository, manifests, digest, inspect };
}

test.each([
  [undefined, 'amd64'],
  [ARM64, 'arm64'],
  [{ os: 'linux', architecture: 'aarch64' }, 'arm64'],
])('the platform %j gives the labels, date and config of %s', async (platform, architecture) => {
  const { digest, inspect } = await setUp([configFor('arm64'), configFor('amd64')]);
  expect(await inspect('1', { platform })).toEqual({
    digest,
    platform: { os: 'linux', architecture },
    labels: { cpu: architecture },
    created: '2026-03-01T12:00:00.123456789Z',
    config: configFor(architecture),
  });
});

test('it reads the index, one manifest and one config, and then only confirms the tag', async () => {
  const { registry, inspect } = await setUp([configFor('arm64'), configFor('amd64')]);
  const [first, second] = await Promise.all([inspect('1'), inspect('1')]);
  first.labels.cpu = 'changed';
  expect([second.labels, (await inspect('1')).labels]).toEqual([{ cpu: 'amd64' }, { cpu: 'amd64' }]);
  const served = registry.requests.filter(({ status, kind }) => status === 200 && kind !== 'token');
  expect(served.map(({ method, kind }) => `${method} ${kind}`)).toEqual([
    'GET manifest',
    'GET manifest',
    'GET blob',
    'HEAD manifest',
  ]);
});

test('with no amd64, as in a single manifest or a partial copy, it reads what there is', async () => {
  const { repository, manifests, inspect } = await setUp([configFor('amd64'), configFor('s390x')]);
  expect(await inspect('s390x')).toMatchObject({ digest: manifests[1].digest, labels: { cpu: 's390x' } });
  repository.manifests.delete(manifests[0].digest);
  expect((await inspect('1')).labels).toEqual({ cpu: 's390x' });
  expect((await failure(inspect('1', { platform: AMD }))).code).toBe('NOT_FOUND');
});

test.each([
  [{}, {}],
  [{ config: { Labels: null }, created: null }, {}],
  [{ config: { Labels: { a: 1, b: '', constructor: 'c' } } }, { b: '', constructor: 'c' }],
])('a config with %j has the labels %j and no date', async (fields, labels) => {
  const inspected = await (await setUp([{ os: 'linux', architecture: 'amd64', ...fields }])).inspect('1');
  expect([inspected.labels, 'created' in inspected]).toEqual([labels, false]);
});

test('a schema 1 manifest gives the config that it holds', async () => {
  const { repository, inspect } = await setUp([]);
  const history = [{ v1Compatibility: JSON.stringify(configFor('amd64')) }];
  repository.putManifest({ schemaVersion: 1, architecture: 'amd64', history }, SCHEMA_1, { tag: 'old' });
  expect((await inspect('old')).config).toEqual(configFor('amd64'));
});

test('a missing platform, a bad option and a damaged config each say so', async () => {
  const { registry, inspect } = await setUp([configFor('amd64')]);
  expect(await failure(inspect('1', { platform: ARM64 }))).toMatchObject({
    code: 'NO_COMMON_PLATFORM',
    message: expect.stringContaining('it has linux/amd64, and nothing for linux/arm64'),
  });
  for (const options of [{ platform: 7 }, { platfrom: AMD }])
    expect((await failure(inspect('1', options))).code).toBe('INVALID_OPTION');
  registry.inject(
    faults.body((text) => text.replace('A=1', 'A=2')),
    { on: 'blob' },
  );
  expect((await failure(inspect('1'))).code).toBe('DIGEST_MISMATCH');
});
