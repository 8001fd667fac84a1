import { archiveSource, findTag, saveBundle, swarmCluster } from 'image-placement';
import Docker from 'dockerode';
import { describe, expect, test } from 'vitest';
import { scratch } from '../cli/support.js';
import { AMD, ARM64, ARM7, windows } from '../support/answers.js';
import { connect } from '../support/client.js';
import * as faults from '../support/faults.js';
import { kubeNode } from '../support/kubernetes.js';
import { failure } from '../support/outcomes.js';
import { OCI_MANIFEST, startRegistry } from '../support/registry.js';
import { deadHost, errorReply, jsonReply, startServer } from '../support/server.js';
import { swarmNode } from '../support/swarm.js';

const BOTH = [AMD, ARM64];

async function setUp(tags: Record<string, any>, server: object = {}) {
  const registry = await startRegistry({ images: {}, ...server });
  const digests = Object.fromEntries(
    Object.entries(tags).map(([tag, platforms]) => [tag, registry.push(`app:${tag}`, platforms)]),
  );
  const image = (tag: string) => `${registry.host}/app:${tag}`;
  const find = (tag: string, options: object = { fleet: BOTH }) => findTag(image(tag), options);
  const best = async (tag: string, options?: object) => (await find(tag, options)).image?.split(':').at(-1);
  return { registry, digests, image, find, best };
}

const codesOf = ({ warnings = [] }: any) => warnings.map(({ code }: any) => code);
const onTag = (tag: string) => ({ on: ({ reference }: any) => reference === tag });

test('finds the newest tag that has every platform, and says why it passed over the newer ones', async () => {
  const { registry, digests, image, find } = await setUp({
    '1.8': BOTH,
    '1.9': BOTH,
    '1.10': [AMD],
    '1.11': ARM64,
    '2.0': [AMD, { platform: ARM64, absent: true }],
  });
  expect(await find('1.8')).toEqual({
    image: image('1.9'),
    digest: digests['1.9'],
    passedOver: [
      { tag: '2.0', reason: expect.stringMatching(/^It runs on linux\/amd64, not on linux\/arm64\. .*is missing/) },
      { tag: '1.11', reason: 'It runs on linux/arm64, not on linux/amd64.' },
      { tag: '1.10', reason: 'It runs on linux/amd64, not on linux/arm64.' },
    ],
  });
  expect(registry.requests.filter(({ reference }) => reference === '1.8')).toEqual([]);
});

test('a tag that gains a platform is found by the next call', async () => {
  const { registry, best } = await setUp({ '1': BOTH, '2': [AMD] });
  const options = { fleet: BOTH, sources: [connect(registry).client] };
  expect(await best('1', options)).toBe('1');
  registry.push('app:2', BOTH);
  expect(await best('1', options)).toBe('2');
});

test.each([
  ['1.9', '1.10', ['1.10.1', '2', 'v3.0', '3.0-alpine', 'latest', `sha256-${'9'.repeat(64)}.sig`]],
  ['v1.2.3', 'v10.0.0', ['v9.9.9', '11.0.0', 'v11.0.0-rc1']],
  ['1.2-alpine3.19', '1.3-alpine3.19', ['1.4-alpine3.20', '1.4-alpine', '1.4']],
  ['arm64v8-1.7.1', 'arm64v8-1.8.0', ['arm32v7-1.9.0', 'i386-1.9.0', 'arm64v9-1.9.0']],
  ['17-jdk21', '18-jdk21', ['17-jdk22', '19-jdk17']],
  ['1.2.3-9', '1.2.3-10', ['1.2.4', '1.2.3.11', '1.2.4-1a2b3c4']],
  ['2024-01-15', '2024-12-01', ['2024-02-28', '2025.01.01']],
  ['RELEASE.2024-01-15T10-20-30Z', 'RELEASE.2025-03-01T00-00-00Z', ['RELEASE.2025-04-01T00-00-00Z.fips']],
  ['10.9.0', '10.10.3', ['2021.12.16']],
  ['3', '1200', ['20240329', '9471234']],
  ['2019-latest', '2022-latest', ['2025-preview']],
  ['pg16', 'pg17', ['pg18-beta']],
  ['1.90071992547409921', '1.90071992547409922', []],
  ['1.2', '1.2', ['1.02', '1.1']],
  ['sha-887309d', 'sha-887309d', ['sha-914127d']],
  ['sha-c097638', 'sha-c097638', ['sha-c837307']],
  ['main-4f2a9c1', 'main-4f2a9c1', ['main-7f2a9c1']],
  ['1234567', '1234567', ['9471234', '20240101']],
  ['1.2-1234567', '1.2-1234567', ['1.2-9471234']],
  ['20240101', '20240329', ['94712345', '1700000000', '202301011200']],
  ['main-1700000000', 'main-1700000100', []],
  ['1.0.1234567', '1.0.1234568', []],
  ['4.0.9.2332-ls250', '4.0.10.2544-ls258', ['4.0.10.2544-ls99']],
  ['8u412-b08-jre', '8u432-b06-jre', ['8u442-b06-jdk']],
  ['1.2.3-debian-12-r9', '1.2.3-debian-12-r10', ['1.2.4-debian-13-r0']],
  ['stable', 'stable', ['1', 'stable2']],
])('%s is followed to %s, and not to %j', async (tag, expected, others) => {
  const { best } = await setUp(Object.fromEntries([tag, expected, ...others].map((one) => [one, AMD])));
  expect(await best(tag, { fleet: [AMD] })).toBe(expected);
});

test('a pinned image is followed by its tag, and one with no tag needs candidates', async () => {
  const { registry, digests, image, best } = await setUp({ '1': BOTH, '2': BOTH });
  expect(await best(`1@${digests[1]}`)).toBe('2');
  const pinned = `${registry.host}/app@${digests[1]}`;
  expect((await failure(findTag(pinned, { fleet: BOTH }))).message).toContain('no tag to follow');
  expect((await findTag(pinned, { fleet: BOTH, candidates: ['2'] })).image).toBe(image('2'));
});

test('an older tag comes with a warning', async () => {
  const { image, find } = await setUp({ '1': BOTH, '2': [AMD] });
  expect(await find('2')).toMatchObject({ image: image('1'), warnings: [{ code: 'OLDER_TAG' }] });
});

test('a mistyped tag or repository is an error, and a deleted tag is passed over', async () => {
  const { registry, image, find } = await setUp({ '1.0-alpine': BOTH });
  expect(await failure(find('1.0-alpin'))).toMatchObject({ code: 'NOT_FOUND', image: image('1.0-alpin') });
  for (const options of [{}, { candidates: ['1', '2'] }])
    expect((await failure(findTag(`${registry.host}/ap:stable`, { fleet: BOTH, ...options }))).code).toBe('NOT_FOUND');
  expect(await find('1.1-alpine')).toMatchObject({ image: image('1.0-alpine'), passedOver: [{ tag: '1.1-alpine' }] });
});

test('candidates are tried in their order, with no listing', async () => {
  const { registry, image, find } = await setUp({ old: BOTH, lts: BOTH, edge: [AMD] });
  const config = registry.repository('app').putBlob({}, 'application/vnd.cncf.helm.config.v1+json');
  registry.repository('app').putManifest({ schemaVersion: 2, config, layers: [] }, OCI_MANIFEST, { tag: 'chart' });
  const found = await find('old', { fleet: BOTH, candidates: ['edge', 'gone', 'chart', 'edge', 'lts', 'old'] });
  expect([found.image, found.passedOver.map(({ tag }) => tag), registry.count('tags')]).toEqual([
    image('lts'),
    ['edge', 'gone', 'chart'],
    0,
  ]);
  expect(await find('old', { fleet: BOTH, candidates: [] })).toEqual({ passedOver: [] });
});

test('tries are capped, and the result says if some were left', async () => {
  const tags = Object.fromEntries(Array.from({ length: 13 }, (_, at) => [`${at}`, at === 0 ? BOTH : [AMD]]));
  const { registry, find, best } = await setUp(tags);
  const capped = await find('0');
  expect([capped.image, capped.passedOver.length, codesOf(capped), registry.count('manifest', 'GET')]).toEqual([
    undefined,
    10,
    ['TAGS_UNTRIED'],
    10,
  ]);
  expect(await best('0', { fleet: BOTH, maxTries: 13 })).toBe('0');
  expect(codesOf(await find('0', { fleet: ['linux/s390x'], maxTries: 13 }))).toEqual([]);
});

describe('the wanted platforms', () => {
  const TAGS = { '1': [...BOTH, ARM7], '2': BOTH, '3': [AMD], '4': ['linux/amd64/v3'], '5': [windows(20348)] };
  const [intel, graviton] = [kubeNode('intel', 'linux', 'amd64'), kubeNode('graviton', 'linux', 'arm64')];

  test.each([
    [{ platforms: BOTH }, '2'],
    [{ platforms: ['arm64'] }, '2'],
    [{ platforms: ['linux'] }, '4'],
    [{ fleet: [AMD] }, '3'],
    [{ fleet: ['linux/amd64/v3'] }, '4'],
    [{ fleet: ['linux/arm/v6'] }, undefined],
    [{ fleet: ['windows(ltsc2022)/amd64'] }, '5'],
    [{ fleet: ['windows(ltsc2019)/amd64'] }, undefined],
    [{ fleet: [...BOTH, ARM7], platforms: BOTH }, '2'],
    [{ fleet: [ARM64], overrides: { '*/app:3': BOTH } }, '3'],
    [{ nodes: [intel] }, '3'],
    [{ nodes: { kind: 'NodeList', items: [intel, graviton] } }, '2'],
    [{ nodes: [intel], platforms: [ARM64] }, '2'],
    [{ nodes: [swarmNode('a', 'linux', 'x86_64'), swarmNode('b', 'linux', 'armv7l')] }, '1'],
    [{ nodes: [intel, graviton, kubeNode('server', 'windows', 'amd64')] }, '2'],
    [{ nodes: [intel, graviton, kubeNode('server', 'windows', 'amd64')], platforms: ['amd64'] }, '3'],
  ])('of %j are met by tag %s', async (options, expected) => {
    expect(await (await setUp(TAGS)).best('1', options)).toBe(expected);
  });

  test.each([`1@sha256:${'0'.repeat(64)}`, '0'])('are still of one OS when %s has been deleted', async (gone) => {
    const { best } = await setUp({ '1': BOTH, '2': BOTH });
    expect(await best(gone, { nodes: [intel, kubeNode('server', 'windows', 'amd64')] })).toBe('2');
  });

  test('of a cluster are those of its nodes, and a refusal to list them is an error', async () => {
    let reply = jsonReply(200, [swarmNode('a', 'linux', 'x86_64'), swarmNode('b', 'linux', 'aarch64')]);
    const engine = await startServer(() => reply);
    const cluster = swarmCluster(new Docker({ host: '127.0.0.1', port: engine.port }));
    const { best } = await setUp(TAGS);
    expect([await best('1', { cluster }), engine.requests.map(({ path }) => path)]).toEqual(['2', ['/nodes']]);
    reply = jsonReply(403, { message: 'no' });
    expect((await failure(best('1', { cluster }))).code).toBe('DENIED');
  });

  test("with `verify: 'content'` rule out a tag whose program is for another CPU", async () => {
    const { best } = await setUp({ '1': BOTH, '2': [AMD, { platform: ARM64, program: 'amd64' }] });
    expect([await best('1'), await best('1', { fleet: BOTH, verify: 'content' })]).toEqual(['2', '1']);
  });
});

describe('trouble is an error, and never a tag that is passed over', () => {
  test.each([
    ['UNREACHABLE', faults.status(503), { on: 'tags' }],
    ['UNREACHABLE', faults.status(503), onTag('2')],
    ['RATE_LIMITED', faults.status(429), onTag('2')],
    ['TIMEOUT', faults.silence, onTag('2')],
    ['DENIED', faults.status(401), onTag('2')],
    ['INVALID_MANIFEST', faults.status(200, '<html>Maintenance</html>'), { on: 'manifest' }],
    ['NOT_FOUND', faults.status(404, '404 page not found'), { on: 'manifest' }],
  ])('%s (%#)', async (code, fault, when: any) => {
    const { registry, find } = await setUp({ '1': BOTH, '2': BOTH });
    registry.inject(fault, when);
    const sources = [connect(registry, { retries: 0, timeoutMs: 1000 }).client];
    expect((await failure(find('1', { fleet: BOTH, sources }))).code).toBe(code);
  });

  test('also where a cache or a bundle has an old answer', async () => {
    const { registry, image, find } = await setUp({ '1': BOTH, '2': [AMD] });
    const { client } = connect(registry, { retries: 0, cache: { staleIfErrorMs: 60_000 } });
    const bundle = scratch('bundle.tar');
    await saveBundle([image('1'), image('2')], bundle);
    const options = { fleet: BOTH, candidates: ['2', '1'] };
    await find('1', { ...options, sources: [client] });
    await registry.close();
    for (const sources of [[client], [connect(registry, { retries: 0 }).client, archiveSource(bundle)]])
      expect((await failure(find('1', { ...options, sources }))).code).toBe('UNREACHABLE');
    expect((await find('1', { ...options, sources: [archiveSource(bundle)] })).image).toBe(image('1'));
  });

  test('also where it would lead to a downgrade', async () => {
    const { registry, find } = await setUp({ '1': BOTH, '2': BOTH });
    registry.inject(faults.status(200, '<html>Maintenance</html>'), onTag('2'));
    expect((await failure(find('2'))).code).toBe('INVALID_MANIFEST');
  });

  test('but one tag that is broken or withheld does not block those before it', async () => {
    const { registry, find, image } = await setUp({ '1': BOTH, '2': BOTH, '3': BOTH });
    registry.inject(faults.status(200, '{"schemaVersion":2}'), onTag('3'));
    registry.inject(() => errorReply(412, 'PROJECTPOLICYVIOLATION', 'not scanned yet'), onTag('2'));
    expect(await find('1')).toMatchObject({
      image: image('1'),
      passedOver: [{ tag: '3' }, { reason: expect.stringContaining('not scanned') }],
    });
  });
});

test('the login of the call is used for the listing too', async () => {
  const auth = { username: 'ci', password: 'secret' };
  const { best } = await setUp({ '1': BOTH, '2': BOTH }, { auth });
  expect(await best('1', { fleet: BOTH, credentials: auth })).toBe('2');
});

test("a mirror's list comes with a warning", async () => {
  const [{ registry }, origin] = [await setUp({ '1': BOTH }), await deadHost()];
  const sources = [connect(registry, { hosts: { '*': { mirrors: [registry.host], mirrorsOnly: true } } }).client];
  expect(await findTag(`${origin}/app:1`, { fleet: BOTH, sources })).toMatchObject({
    image: `${origin}/app:1`,
    warnings: [{ code: 'TAGS_FROM_MIRROR', message: expect.stringContaining(registry.host) }],
  });
});

test.each([
  [{}, 'Say where the tag must run'],
  [{ nodes: [] }, 'None of the nodes'],
  [{ fleet: BOTH, maxTries: 0 }, '`maxTries` must be a whole number'],
  [{ fleet: BOTH, candidates: ['app:1'] }, '`candidates[0]` must be a tag alone'],
  [{ fleet: BOTH, candidates: '1' }, 'must be a list of tags'],
  [{ fleet: BOTH, sources: [] }, 'Only a registry lists tags'],
])('the options %j are refused before any request', async (options, reason) => {
  const { registry, find } = await setUp({ '1': BOTH });
  expect(await failure(find('1', options))).toMatchObject({
    code: 'INVALID_OPTION',
    message: expect.stringContaining(reason),
  });
  expect(registry.requests).toEqual([]);
});
