import { expect, test } from 'vitest';
import { release, working } from './builds.js';

const VALUES = [
  ...[undefined, null, true, false, 0, 1, 1.5, -1, NaN, Infinity, 17763, '', 'text', 'process', 'replace', '2022'],
  ...[[], ['linux/amd64'], ['a==b'], [null], [17763], {}, { a: 'b' }, { other: undefined }, new Map(), () => []],
];

const service = { TaskTemplate: { ContainerSpec: { Image: 'app' } } };
const pod = { containers: [{ image: 'app' }], runtimeClassName: 'special' };
const offline = (options: object) => ({ sources: [], overrides: { '*': ['linux/amd64'] }, ...options });
const image = { platforms: [], manifests: [] };

const PLACING =
  'fallback fallback.platforms fallback.constraints fallback.nodeSelector overrides overrides.app platforms pin ' +
  'repin allow32BitOn64Bit windows windows.isolation windows.minimumBuild windows.extraHostBuilds ' +
  'windows.buildLabel existingPlatforms runtimeClasses previous images env filename signal onProgress sources ' +
  'fleet tolerate prefer customResources verify verify.level verify.maxBytes';

const CALLS: [name: string, options: string, call: (sdk: any, options: any) => unknown][] = [
  ['placeService', PLACING, (sdk, options) => sdk.placeService(service, offline(options))],
  ['placeService with no image', PLACING, (sdk, options) => sdk.placeService({}, offline(options))],
  ['placeWorkload', PLACING, (sdk, options) => sdk.placeWorkload(pod, offline(options))],
  ['placeWorkload with no pod', PLACING, (sdk, options) => sdk.placeWorkload({ kind: 'Secret' }, offline(options))],
  ['placeFile', PLACING, (sdk, options) => sdk.placeFile('services: { web: { image: app } }', offline(options))],
  [
    'audit',
    `${PLACING} nodes target`,
    (sdk, options) => sdk.audit([service], offline({ fleet: ['linux/amd64'], ...options })),
  ],
  ['findImages', PLACING, (sdk, options) => sdk.findImages(service, options)],
  ['resolveImages', PLACING, (sdk, options) => sdk.resolveImages(['app'], offline(options))],
  [
    'RegistryClient',
    'credentials hosts hosts.a hosts.a.plainHttp hosts.a.insecure hosts.a.ca hosts.a.cert hosts.a.key ' +
      'hosts.a.mirrors cache cache.maxBytes cache.tagTtlMs cache.directory cache.staleIfErrorMs timeoutMs retries ' +
      'concurrency dispatcher userAgent onEvent hosts.a.mirrorsOnly hosts.a.http2 registryConfig allowLocalHosts',
    (sdk, options) => new sdk.RegistryClient(options),
  ],
  ['dockerCredentials', 'directory env helperTimeoutMs', (sdk, options) => sdk.dockerCredentials(options)],
  ['archiveSource', 'name declared', (sdk, options) => sdk.archiveSource('images.tar', options)],
  ['manifestStoreSource', 'directory', (sdk, options) => sdk.manifestStoreSource(options)],
  ['engineSource', 'host timeoutMs', (sdk, options) => sdk.engineSource(options)],
  ['selectManifest', 'isolation allow32BitOn64Bit', (sdk, options) => sdk.selectManifest(image, 'linux/386', options)],
  ['windowsRuntimeClass', 'isolation name handler', (sdk, options) => sdk.windowsRuntimeClass('2022', options)],
  ['windowsNodeLabels', 'buildLabel other', (sdk, options) => sdk.windowsNodeLabels('2022', options)],
  ['checkSwarmNodes', 'buildLabel images other', (sdk, options) => sdk.checkSwarmNodes({ spec: service }, [], options)],
  [
    'checkKubernetesNodes',
    'runtimeClasses other',
    (sdk, options) => sdk.checkKubernetesNodes({ spec: pod }, [], options),
  ],
];

test.each(CALLS)('%s accepts and refuses the option values that it did in the release', async (_, names, call) => {
  const differences = [];
  for (const name of names.split(' ')) {
    for (const value of VALUES) {
      const options = name.split('.').reduceRight((inner: unknown, key) => ({ [key]: inner }), value);
      const verdict = (sdk: any) =>
        (async () => call(sdk, options))().then(
          () => 'accepted',
          (error) => error.code ?? 'crashed',
        );
      const [before, after] = [await verdict(release), await verdict(working)];
      // Where the release crashed with a TypeError, a clear error is no break.
      if (before !== after && before !== 'crashed') differences.push({ name, value, before, after });
    }
  }
  expect(differences).toEqual([]);
});
