import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { findImages, placeFile, placeWorkload } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { AMD, ARM64, codes, thrown } from '../support/answers.js';
import { admitted, deployment, edit, place, podSpec } from '../support/kubernetes.js';
import { samples } from '../support/samples.js';
import * as swarm from '../support/swarm.js';

const object = (apiVersion: string, kind: string, fields: object) => ({
  apiVersion,
  kind,
  metadata: { name: 'a' },
  ...fields,
});
const OFFLINE = { sources: [] };

describe('NOT_PLACED', () => {
  test.each([
    [
      'argoproj.io/v1alpha1',
      'WorkflowTemplate',
      { templates: [{ script: { image: '{{inputs.parameters.image}}' } }] },
      'spec.templates[0].script.image',
    ],
    ['nvidia.com/v1', 'ClusterPolicy', { driver: { image: 'driver' } }, 'spec.driver.image'],
    [
      'kubedb.com/v1',
      'Elasticsearch',
      { topology: { data: { image: { name: 'a', tag: '1' } } } },
      'spec.topology.data.image',
    ],
    ['a.io/v1', 'Stack', { images: { server: 'quay.io/a/b:1' } }, 'spec.images.server'],
    ['tekton.dev/v1', 'Task', { steps: [{ image: 'alpine' }] }, 'spec.steps[0].image'],
    ['kafka.strimzi.io/v1', 'Kafka', { kafka: { image: 'quay.io/strimzi/kafka:1' } }, 'spec.kafka.image'],
    [
      'sparkoperator.k8s.io/v1beta2',
      'ScheduledSparkApplication',
      { template: { image: 'spark:4' } },
      'spec.template.image',
    ],
    ['pingcap.com/v1', 'TidbCluster', { pd: { baseImage: 'pingcap/pd' } }, 'spec.pd.baseImage'],
    ['helm.toolkit.fluxcd.io/v2', 'HelmRelease', { values: { image: { repository: 'app' } } }, 'spec.values.image'],
    [
      'other.example/v1',
      'Deployment',
      { runner: { containers: [{ image: 'app:1' }] } },
      'spec.runner.containers[0].image',
    ],
  ])('%s %s names the field and the option', async (apiVersion, kind, spec, path) => {
    const given = object(apiVersion, kind, { spec });
    const placed = await placeWorkload(given, { ...OFFLINE, customResources: true });
    expect(placed.spec).toBe(given);
    expect(placed.warnings).toMatchObject([{ code: 'NOT_PLACED', message: expect.stringContaining(` ${path} `) }]);
    expect(placed.warnings[0].message).toContain('`customResources`');
  });

  test.each([
    ['helm.toolkit.fluxcd.io/v2', 'HelmRelease', { chart: { spec: { chart: 'app' } } }],
    ['helm.toolkit.fluxcd.io/v2', 'HelmRelease', { values: { image: { repository: 'app' } } }],
    ['helm.cattle.io/v1', 'HelmChart', { chart: 'app' }],
    ['argoproj.io/v1alpha1', 'Application', { source: { path: 'app' } }],
    ['argoproj.io/v1alpha1', 'ApplicationSet', { template: { spec: { source: { path: 'app' } } } }],
  ])('%s %s is rendered later, so the recipes are named (intel/helm-charts#39)', (apiVersion, kind, spec) => {
    expect(place(object(apiVersion, kind, { spec }), {})).toMatchObject({
      changed: false,
      warnings: [{ code: 'NOT_PLACED', message: expect.stringMatching(/gitops\.md.*webhook\.md/) }],
    });
  });

  test('is given for an image beside a template that is placed', () => {
    const template = { spec: { image: 'x86:1', ...podSpec('both:1') } };
    const placed = place(object('a.io/v1', 'Runner', { spec: { template } }), { 'both:1': [AMD, ARM64] });
    expect(admitted(placed.spec)).toEqual(['amd64', 'arm64']);
    expect(placed.warnings).toEqual([
      { code: 'NOT_PLACED', image: 'x86:1', message: expect.stringContaining('spec.template.spec.image') },
    ]);
  });

  test('says which item of a List, and which line of a file', async () => {
    const prometheus = object('monitoring.coreos.com/v1', 'Prometheus', { spec: { image: 'prometheus:3' } });
    const options = { ...OFFLINE, customResources: false };
    const list = { kind: 'List', items: [prometheus, prometheus] };
    expect((await placeWorkload(list, options)).warnings.map(({ message }) => message.slice(0, 9))).toEqual([
      'items[0]:',
      'items[1]:',
    ]);
    const text = `# Monitoring\n${stringify(prometheus)}`;
    expect(await placeFile(text, { ...options, filename: 'a.yaml' })).toEqual({
      text,
      changed: false,
      results: [],
      warnings: [
        {
          code: 'NOT_PLACED',
          image: 'prometheus:3',
          message: expect.stringMatching(/^a\.yaml:2: Prometheus a: .*`customResources: false`/),
        },
      ],
    });
  });

  const containers = [{ image: 'app:1' }];
  const loop: any = {};
  loop.next = loop;
  test.each([
    ['infrastructure.cluster.x-k8s.io/v1', 'GCPMachine', { spec: { image: 'projects/a/global/images/b' } }],
    ['v1', 'ConfigMap', { data: { image: 'app:1' } }],
    ['v1', 'PersistentVolume', { spec: { rbd: { image: 'disk' } } }],
    ['apiextensions.k8s.io/v1', 'CustomResourceDefinition', { spec: { default: { image: 'app:1' } } }],
    ['kyverno.io/v1', 'ClusterPolicy', { spec: { rules: [{ validate: { pattern: { spec: { containers } } } }] } }],
    ['constraints.gatekeeper.sh/v1beta1', 'K8sAllowedRepos', { spec: { parameters: { image: 'app:1' } } }],
    ['image.toolkit.fluxcd.io/v1', 'ImageRepository', { spec: { image: 'team/app' } }],
    ['monitoring.coreos.com/v1', 'PrometheusRule', { spec: { groups: [{ rules: [{ labels: { image: 'app:1' } }] }] } }],
    [
      'a.io/v1',
      'Page',
      { spec: { image: 'https://example.com/a.png', osImage: 'ubuntu', loop }, status: { containers } },
    ],
    [
      'argoproj.io/v1alpha1',
      'Rollout',
      { spec: { workloadRef: { name: 'a' }, template: { spec: { containers: null } } } },
    ],
  ])('is not given for %s %s', (apiVersion, kind, fields) => {
    const options = { ...OFFLINE, customResources: true };
    return expect(placeWorkload(object(apiVersion, kind, fields), options)).resolves.toMatchObject({
      changed: false,
      warnings: [],
    });
  });

  test.skipIf(!samples)('is not given for published install files', { timeout: 60_000 }, async () => {
    const inFolder = (folder: string) =>
      readdirSync(join(samples!, folder)).map((name) => join(samples!, folder, name));
    const crds = inFolder('operators').filter((path) => /(?:cnpg|volcano).*\.gz$/.test(path));
    const files = [
      ...crds.map((path) => gunzipSync(readFileSync(path))),
      ...inFolder('k8s').map((path) => readFileSync(path)),
    ];
    expect(files).toHaveLength(4);
    for (const bytes of files)
      expect(codes(await placeFile(bytes, { ...OFFLINE, overrides: { '*': 'any' } }))).not.toContain('NOT_PLACED');
  });
});

describe('an image that is filled in later', () => {
  test.each([
    ['openshift/origin#20531', { name: 'app', image: ' ' }],
    ['istio/istio#36650', { name: 'istio-proxy', image: 'auto' }],
  ])('is not looked up (%s)', async (_, container) => {
    const alone = deployment([], { containers: [container] });
    expect(findImages(alone)).toEqual([]);
    expect(await placeFile(stringify(alone), OFFLINE)).toMatchObject({
      changed: false,
      warnings: [{ code: 'NOT_PLACED' }],
    });
    const placed = place(
      deployment([], { containers: [container, { image: 'app:1' }] }),
      { 'app:1': [AMD, ARM64] },
      { tolerate: true },
    );
    expect([admitted(placed.spec), codes(placed), placed.spec.spec.template.spec.tolerations]).toEqual([
      ['amd64', 'arm64'],
      ['NOT_PLACED'],
      undefined,
    ]);
  });

  test('is placed by an override that names it', () => {
    const gateway = deployment([], { containers: [{ name: 'istio-proxy', image: 'auto' }] });
    expect([
      place(gateway, {}, { overrides: { '*': [AMD] } }).changed,
      admitted(place(gateway, {}, { overrides: { auto: [AMD] } }).spec),
    ]).toEqual([false, ['amd64']]);
  });
});

describe('text that is no valid image', () => {
  test('takes an override only if its glob spells out the invalid part', async () => {
    const ko = deployment('ko://example.com/Team/app');
    const { spec } = await placeWorkload(ko, { ...OFFLINE, pin: true, overrides: { '*': [AMD], 'ko://*': [ARM64] } });
    expect([admitted(spec), findImages(spec)]).toEqual([['arm64'], findImages(ko)]);
    expect(place(spec, {}, { overrides: { 'ko://*': [ARM64] } }).changed).toBe(false);
    for (const glob of ['*', '*/app', 'ko:*', '*@*']) {
      await expect(
        placeWorkload(deployment('ko://example.com/app'), { ...OFFLINE, overrides: { [glob]: [AMD] } }),
      ).rejects.toMatchObject({ code: 'INVALID_REFERENCE' });
    }
  });

  test.each([stringify(deployment('app:${TAG}')), 'services:\n  web:\n    image: app:${TAG}\n'])(
    'may be an unset variable in a file',
    async (file) => {
      const options = { ...OFFLINE, overrides: { '*:${TAG}': [ARM64] } };
      const { text, results } = await placeFile(file, options);
      expect([text.includes('image: app:${TAG}\n'), results[0].platforms[0].architecture]).toEqual([true, 'arm64']);
      expect((await placeFile(text, options)).changed).toBe(false);
      await expect(placeFile(file, { ...OFFLINE, overrides: { 'app:*': [ARM64] } })).rejects.toThrow(
        /TAG, which is not set/,
      );
    },
  );
});

describe('the skip mark', () => {
  const annotations = { 'image-placement/skip': 'true' };
  const onObject = (given: any) => ({ ...given, metadata: { ...given.metadata, annotations } });
  const onTemplate = (given: any) =>
    edit(
      given,
      (_, { spec: { template } }) =>
        (template.metadata.annotations = { ...template.metadata.annotations, ...annotations }),
    );

  test.each([onObject, onTemplate])('freezes a workload, and warns only of a record for other images', (skip) => {
    const placed = place(deployment(), { 'app:1': [AMD] }).spec;
    for (const given of [deployment(), deployment(''), placed].map(skip)) {
      expect([findImages(given), place(given, {})]).toMatchObject([[], { changed: false, warnings: [] }]);
    }
    const stale = edit(skip(placed), ({ containers }) => (containers[0].image = 'app:2'));
    expect(place(stale, {})).toMatchObject({ changed: false, warnings: [{ code: 'STALE_PLACEMENT', image: 'app:2' }] });
  });

  test('silences NOT_PLACED, and leaves the other pods of an object to be placed', () => {
    const tasks = [
      { template: { metadata: { annotations }, spec: podSpec('skipped:1') } },
      { template: { spec: podSpec('app:1') } },
    ];
    const job = object('batch.volcano.sh/v1', 'Job', { spec: { tasks } });
    expect([codes(place(onObject(job), {})), findImages(job)]).toEqual([[], ['app:1']]);
    expect(place(job, {}, { customResources: false }).warnings).toMatchObject([{ code: 'NOT_PLACED', image: 'app:1' }]);
  });

  test('freezes a Swarm service', () => {
    const skip = (spec: any) => ({ ...spec, Labels: { ...spec.Labels, 'image-placement.skip': 'true' } });
    const placed = skip(swarm.place(swarm.service(), [AMD]).spec);
    expect([findImages(placed), swarm.place(placed, [ARM64])]).toMatchObject([[], { changed: false, warnings: [] }]);
    expect(
      codes(
        swarm.place(
          swarm.edit(placed, (task) => (task.ContainerSpec.Image = 'app:2')),
          [ARM64],
        ),
      ),
    ).toEqual(['STALE_PLACEMENT']);
    expect(
      thrown(() => swarm.place({ ...swarm.service('A'), Labels: { 'image-placement.skip': 'no' } }, [AMD])).code,
    ).toBe('INVALID_REFERENCE');
  });

  test.each([[['image-placement.skip=true']], [{ 'image-placement.skip': true }]])(
    'freezes a service of a stack file, with the labels %j',
    async (labels) => {
      const text = stringify({ services: { web: { image: 'app:${UNSET}', deploy: { labels } } } });
      expect(await placeFile(text, OFFLINE)).toEqual({ text, changed: false, results: [], warnings: [] });
    },
  );
});
