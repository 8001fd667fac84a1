import * as sdk from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, answer, failed, thrown } from '../support/answers.js';
import { deployment, KUBE_NODES } from '../support/kubernetes.js';
import { failure } from '../support/outcomes.js';
import { service, SWARM_NODES } from '../support/swarm.js';

// With no source, nothing is looked up even if a check is missing.
const offline = (options: any) => options && { sources: [], ...options };
const failureOf = (work: () => unknown) => failure((async () => work())());

describe.each<[string, (options: any) => unknown]>([
  ['placeService', (options) => sdk.placeService(service('127.0.0.1:1/app'), offline(options))],
  ['placeWorkload', (options) => sdk.placeWorkload(deployment('127.0.0.1:1/app'), offline(options))],
  ['placeFile', (options) => sdk.placeFile('services: {}', options)],
  ['placeServiceSync', (options) => sdk.placeServiceSync({}, options)],
  ['placeWorkloadSync', (options) => sdk.placeWorkloadSync({ kind: 'Secret' }, options)],
  ['resolveImages', (options) => sdk.resolveImages([], options)],
  ['findImages', (options) => sdk.findImages(service(), options)],
  ['saveBundle', (options) => sdk.saveBundle([], '', options)],
  ['archiveSource', (options) => sdk.archiveSource('images.tar', options)],
  ['manifestStoreSource', (options) => sdk.manifestStoreSource(options)],
  ['engineSource', (options) => sdk.engineSource(options)],
  ['dockerCredentials', (options) => sdk.dockerCredentials(options)],
  ['selectManifest', (options) => sdk.selectManifest(answer(AMD), AMD, options)],
  ['windowsRuntimeClass', (options) => sdk.windowsRuntimeClass('2022', options)],
])('%s refuses', (_, call) => {
  test.each([
    [null, '`options`'],
    [{ platform: [AMD] }, '"platform"'],
    [{ signal: new AbortController() }, 'signal'],
    [{ onProgress: true }, 'onProgress'],
  ])('the options %j', async (options, text) => {
    const expected = { code: 'INVALID_OPTION', message: expect.stringContaining(text) };
    expect(await failureOf(() => call(options))).toMatchObject(expected);
  });
});

const list = { kind: 'List', items: [sdk.windowsRuntimeClass('2022')] };
const placeWith = (options: any) => () => sdk.placeService(service(), offline(options));

test.each<[string, () => unknown]>([
  ['"build"', placeWith({ windows: { build: '2022' } })],
  ['"constraint"', placeWith({ fallback: { platforms: [AMD], constraint: ['node.role==worker'] } })],
  ['overrides', placeWith({ overrides: new Map([['*', 'any']]) })],
  ['runtimeClasses', () => sdk.placeWorkload(list, { runtimeClasses: { items: [] } as any })],
  ['images', () => sdk.checkSwarmNodes({ spec: service() }, [], { images: null as any })],
  ['list of at least one image', () => sdk.saveBundle([undefined as any], 'bundle.tar')],
  ['getConfig', () => sdk.saveBundle(['app'], 'bundle.tar', { registry: { getManifest() {} } as any })],
  ['getManifest', () => sdk.saveBundle(['app'], 'bundle.tar', { registry: { getManifest: 1, getConfig: 1 } as any })],
  ['signal', () => sdk.archiveSource('images.tar').resolve('app', { signal: new AbortController() as any })],
  ['The node', () => sdk.selectManifest(answer(AMD), { os: 'linux', architecture: 'arm', variant: 7 as any })],
  ['resolved image', () => sdk.selectManifest(undefined as any, AMD)],
])('a wrong argument is named: %s', async (text, work) => {
  expect(await failureOf(work)).toMatchObject({ code: 'INVALID_OPTION', message: expect.stringContaining(text) });
});

test('selectManifest throws the error of an image that did not resolve', () => {
  const error = failed('NOT_FOUND');
  expect(thrown(() => sdk.selectManifest(error as any, AMD))).toBe(error);
});

test("selectManifest takes a host with JSON's nulls", () => {
  const host: any = { os: 'linux', architecture: 'amd64', variant: null, osVersion: null };
  expect(sdk.selectManifest(answer(AMD), host)?.platform).toEqual({ os: 'linux', architecture: 'amd64' });
});

test('placeFile says that it takes content when it is given a path', async () => {
  expect((await failure(sdk.placeFile('deploy/stack.yml'))).message).toContain('not its path');
});

test('the node checks take the results of placeFile', async () => {
  const text = `services: { web: { image: app } }\n---\n${JSON.stringify(deployment())}`;
  const { results } = await sdk.placeFile(text, { sources: [], overrides: { '*': [AMD] } });
  expect(sdk.checkSwarmNodes(results[0], SWARM_NODES).eligible).toMatchObject([{ name: 'x86_64' }]);
  expect(sdk.checkKubernetesNodes(results[1], KUBE_NODES).eligible).toMatchObject([{ name: 'amd64' }]);
});
