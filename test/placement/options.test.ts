import * as sdk from 'image-placement';
import { admissionHandler } from 'image-placement/webhook';
import { describe, expect, test } from 'vitest';
import { AMD, answer } from '../support/answers.js';
import { deployment } from '../support/kubernetes.js';
import { failure } from '../support/outcomes.js';
import { service } from '../support/swarm.js';

const images = new Map([['app:1', answer(AMD)]]);
// With no source, nothing is looked up even if a check is missing.
const offline = (options: object): any => ({ sources: [], overrides: { '*': [AMD] }, fleet: [AMD], ...options });

const CALLS: [string, (options: any) => unknown][] = [
  ['placeService', (options) => sdk.placeService(service(), options)],
  ['placeService with no image', (options) => sdk.placeService({ Name: 'web' }, options)],
  ['placeWorkload', (options) => sdk.placeWorkload(deployment(), options)],
  ['placeWorkload with no pod', (options) => sdk.placeWorkload({ kind: 'Secret' }, options)],
  ['placeServiceSync', (options) => sdk.placeServiceSync(service(), { images, ...options })],
  ['placeWorkloadSync', (options) => sdk.placeWorkloadSync(deployment(), { images, ...options })],
  ['placeFile', (options) => sdk.placeFile('services: {}', options)],
  ['findImages', (options) => sdk.findImages(service(), options)],
  ['findImagesInFile', (options) => sdk.findImagesInFile('services: {}', options)],
  ['resolveImages', (options) => sdk.resolveImages([], options)],
  ['audit', (options) => sdk.audit([], options)],
  ['checkSwarmNodes', (options) => sdk.checkSwarmNodes({ spec: service() }, [], options)],
  ['checkKubernetesNodes', (options) => sdk.checkKubernetesNodes({ spec: deployment() }, [], options)],
  ['admissionHandler', (options) => admissionHandler(options)],
];

const EVERY_OPTION = {
  images,
  platforms: ['linux'],
  fallback: { platforms: [AMD], constraints: ['node.role==worker'], nodeSelector: { pool: 'a' } },
  pin: false,
  repin: false,
  allow32BitOn64Bit: true,
  windows: { buildLabel: 'build', isolation: 'hyperv', minimumBuild: 17763, extraHostBuilds: ['30000'] },
  verify: false,
  existingPlatforms: 'replace',
  runtimeClasses: [sdk.windowsRuntimeClass('2022')],
  customResources: true,
  tolerate: true,
  prefer: ['arm64'],
  previous: undefined,
  env: { TAG: '1' },
  filename: 'stack.yml',
  signal: new AbortController().signal,
  onProgress() {},
};

const WRONG: [object, (string | number)[]][] = [
  [{ flet: [] }, ['flet']],
  [{ tolerate: 42 }, ['tolerate']],
  [{ env: 7 }, ['env']],
  [{ platforms: 'nonsense' }, ['platforms']],
  [{ prefer: 'arm64' }, ['prefer']],
  [{ customResources: 'yes' }, ['customResources']],
  [{ existingPlatforms: 'keep' }, ['existingPlatforms']],
  [{ runtimeClasses: [{ handler: 1 }] }, ['runtimeClasses', 0, 'handler']],
  [{ windows: { buildLabel: 'a/b' } }, ['windows', 'buildLabel']],
  [{ windows: { minimumBuild: [17763] } }, ['windows', 'minimumBuild']],
  [{ fallback: { platforms: [AMD], constraints: ['zone=edge'] } }, ['fallback', 'constraints']],
  [{ fallback: { platforms: [AMD], nodeSelector: 'edge' } }, ['fallback', 'nodeSelector']],
  [{ fallback: {} }, ['fallback']],
  [{ pin: 'remove', repin: true }, ['pin']],
  [{ previous: 42 }, ['previous']],
  [{ images: 42 }, ['images']],
  [{ filename: 42 }, ['filename']],
  [{ sources: {} }, ['sources']],
];

describe.each(CALLS)('%s', (_, call) => {
  test('takes one object with the options of every function', async () => {
    await expect((async () => call(offline(EVERY_OPTION)))()).resolves.toBeDefined();
  });

  test('refuses a wrong value or an unknown name, also of an option that it does not use', async () => {
    const errors = await Promise.all(WRONG.map(([options]) => failure((async () => call(offline(options)))())));
    expect(errors.map(({ code, option }) => [code, option])).toEqual(WRONG.map(([, path]) => ['INVALID_OPTION', path]));
  });
});

test.each([{ verfy: 'content' }, { platforms: 'nonsense' }])(
  'a source refuses the options %j',
  async (options: any) => {
    for (const source of [new sdk.RegistryClient({ credentials: [] }), sdk.archiveSource('images.tar')])
      expect((await failure(source.resolve('127.0.0.1:1/app', options))).code).toBe('INVALID_OPTION');
  },
);
