import { placeFile, placeWorkload } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, ARM64, codes, failed, thrown } from '../support/answers.js';
import { admitted, deployment, edit, place, podSpec, RECORD, requiring, rule, term } from '../support/kubernetes.js';

const images = { 'app:1': [ARM64], 'app:2': [AMD] };
const template = { spec: podSpec('app:1') };
const inSpec = (object: any) => object.spec.template;

test.each<[string, string, object, (object: any) => any]>([
  ['v1', 'Pod', template, (object) => object],
  ['v1', 'PodTemplate', { template }, (object) => object.template],
  ['v1', 'ReplicationController', { spec: { template } }, inSpec],
  ['apps/v1', 'Deployment', { spec: { template } }, inSpec],
  ['apps/v1', 'StatefulSet', { spec: { template } }, inSpec],
  ['apps/v1', 'DaemonSet', { spec: { template } }, inSpec],
  ['apps/v1', 'ReplicaSet', { spec: { template } }, inSpec],
  ['batch/v1', 'Job', { spec: { template } }, inSpec],
  [
    'batch/v1',
    'CronJob',
    { spec: { jobTemplate: { spec: { template } } } },
    (object) => inSpec(object.spec.jobTemplate),
  ],
  ['argoproj.io/v1alpha1', 'Rollout', { spec: { template } }, inSpec],
  [undefined as any, undefined as any, { spec: { template } }, inSpec],
])('%s %s is placed, with its record on the template', (apiVersion, kind, fields, templateOf) => {
  const { spec } = place({ apiVersion, kind, ...fields }, images);
  expect(admitted(templateOf(spec).spec)).toEqual(['arm64']);
  expect(Object.keys(templateOf(spec).metadata.annotations)).toEqual([RECORD]);
  expect(place(spec, images).changed).toBe(false);
});

test('a bare pod spec has no record, and placing it twice still adds nothing', () => {
  const mixed = { 'app:1': [ARM64, 'windows(ltsc2022)/amd64'] };
  const { spec } = place(podSpec('app:1', requiring(term(rule('pool', 'DoesNotExist')))), mixed);
  expect([Object.keys(spec), admitted(spec)]).toEqual([
    ['containers', 'affinity', 'tolerations'],
    ['arm64', '20348', '26100', '27000'],
  ]);
  expect(place(spec, mixed).changed).toBe(false);
});

test.each([
  { apiVersion: 'v1', kind: 'Service', spec: { ports: [] } },
  { apiVersion: 'batch.volcano.sh/v1alpha1', kind: 'Job', spec: { tasks: [] } },
  { apiVersion: 'example.com/v1', kind: 'Cache', spec: { template: { spec: { containers: [{ name: 'a' }] } } } },
  { kind: 'List', items: null },
  {},
])('%j comes back unchanged', async (object) => {
  const placed = await placeWorkload(object);
  expect(placed.spec).toBe(object);
  expect(placed).toMatchObject({ changed: false, images: [], warnings: [] });
});

test('an instance of a class stays one', () => {
  class V1Deployment {}
  expect(place(Object.assign(new V1Deployment(), deployment()), images).spec).toBeInstanceOf(V1Deployment);
});

describe('a List', () => {
  const named = (image: string, metadata: object) => ({ ...deployment(image), metadata });
  const list = (...items: object[]) => ({ apiVersion: 'v1', kind: 'List', items });

  test('has each item placed on its own', () => {
    const { spec } = place(list(deployment('app:1'), { kind: 'Secret' }, deployment('app:2')), images);
    expect([admitted(spec.items[0]), spec.items[1], admitted(spec.items[2])]).toEqual([
      ['arm64'],
      { kind: 'Secret' },
      ['amd64'],
    ]);
    expect(place(spec, images).spec).toBe(spec);
  });

  test('finds each previous item by kind, name and namespace', () => {
    const live = [named('app:1', { name: 'a', namespace: 'x' }), named('app:2', { name: 'a', namespace: 'y' })];
    const previous = place(list(...live, named('app:1', { name: 'b', namespace: 'x' })), images).spec;
    const down = { 'app:1': failed('TIMEOUT'), 'app:2': failed('TIMEOUT') };
    const { spec } = place(list(named('app:1', { name: 'b' }), live[1]), down, { previous });
    expect(spec.items.map((item: any) => admitted(item))).toEqual([['arm64'], ['amd64']]);
  });

  test('applies its own RuntimeClasses', () => {
    const scheduling = { nodeSelector: { 'kubernetes.io/arch': 'amd64' } };
    const runtimeClass = { kind: 'RuntimeClass', metadata: { name: 'x86' }, handler: 'runc', scheduling };
    const error = thrown(() => place(list(runtimeClass, deployment('app:1', { runtimeClassName: 'x86' })), images));
    expect([error.code, error.path]).toEqual(['NO_COMMON_PLATFORM', ['items', 1]]);
  });
});

describe.each(['Pod', 'Job'])('a live %s', (kind) => {
  const build = (image: string) => {
    const pod = { spec: podSpec(image) };
    return { kind, metadata: { name: 'a' }, ...(kind === 'Pod' ? pod : { spec: { template: pod } }) };
  };
  const previous = place(build('app:1'), images, { pin: true }).spec;

  test('keeps its placement, which is immutable', () => {
    const placed = place(build('app:1'), { 'app:1': [AMD, ARM64] }, { previous, pin: true });
    expect([placed.spec, codes(placed)]).toEqual([previous, ['PLACEMENT_IMMUTABLE']]);
  });

  test("keeps it when the image is gone, and gives the cause, unless the fallback is 'reject'", () => {
    const gone = Object.assign(failed('NOT_FOUND'), { image: 'app:1' });
    const run = (options = {}) => place(build('app:1'), { 'app:1': gone }, { previous, ...options });
    expect([run().spec, codes(run())]).toEqual([previous, ['USED_PREVIOUS']]);
    expect(run().images[0].error).toBe(gone);
    expect(thrown(() => run({ fallback: 'reject' }))).toBe(gone);
  });

  test('keeps it under a repin that moves nothing', () => {
    const unpinned = place(build('app:1'), images).spec;
    expect(place(build('app:1'), { 'app:1': [AMD, ARM64] }, { previous: unpinned, repin: true }).spec).toEqual(
      unpinned,
    );
  });

  test('is placed afresh once its nodeSelector has changed', () => {
    const moved = edit(build('app:1'), (pod) => (pod.nodeSelector = { 'kubernetes.io/arch': 'amd64' }));
    expect(thrown(() => place(moved, images, { previous })).code).toBe('NO_COMMON_PLATFORM');
  });

  test('keeps it when it is read back and placed', () => {
    const live = edit(place(build('app:1'), images).spec, (_, object) => (object.metadata.uid = '1'));
    expect(place(live, { 'app:1': [AMD] }).changed).toBe(false);
  });

  test('says nothing when there is nothing to change, and nothing about another image', () => {
    expect(codes(place(build('app:1'), images, { previous, pin: true }))).toEqual([]);
    expect(admitted(place(build('app:2'), images, { previous }).spec)).toEqual(['amd64']);
  });
});

test.each<[any, string]>([
  [null, 'The spec must be an object'],
  [{ TaskTemplate: {} }, 'placeService'],
  [{ kind: 'Deployment', spec: {} }, 'spec.template.spec is missing'],
  [{ kind: 'List', items: {} }, 'items must be a list'],
  [{ kind: 'List', items: [{ kind: 'Pod', spec: { containers: [] } }] }, 'items[0].spec.containers must be'],
  [{ containers: [{ name: 'a' }] }, 'containers[0].image is missing'],
  [deployment('app:1', { nodeSelector: { gpu: true } }), 'spec.template.spec.nodeSelector.gpu must be a string'],
  [deployment('app:1', { os: { name: 'plan9' } }), 'os.name must be linux or windows'],
  [deployment('app:1', requiring()), 'nodeSelectorTerms must be a list of at least one term'],
  [deployment('app:1', requiring(term(rule('a', 'Is')))), 'nodeSelectorTerms[0].matchExpressions[0].operator'],
  [{ ...deployment(), metadata: { annotations: [] } }, 'metadata.annotations must be an object'],
])('malformed object %#: the error has the path', (object, text) => {
  expect(thrown(() => place(object, images))).toMatchObject({
    code: 'INVALID_SPEC',
    message: expect.stringContaining(text),
  });
});

test('of two RuntimeClasses with one name, the last counts, as kubectl would leave it', async () => {
  const classes = ['amd64', 'arm64'].map((architecture) => ({
    kind: 'RuntimeClass',
    metadata: { name: 'vm' },
    handler: 'vm',
    scheduling: { nodeSelector: { 'kubernetes.io/arch': architecture } },
  }));
  const list = { kind: 'List', items: [classes[0], deployment('app:1', { runtimeClassName: 'vm' }), classes[1]] };
  const options = { sources: [], overrides: { '*': [AMD, ARM64] } };
  const onArm64 = [{ os: 'linux', architecture: 'arm64' }];
  expect((await placeWorkload(list, options)).platforms).toEqual(onArm64);
  expect((await placeFile(JSON.stringify(list), options)).results[0].platforms).toEqual(onArm64);
});
