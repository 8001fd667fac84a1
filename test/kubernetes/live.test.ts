import { checkKubernetesNodes } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, answer, ARM64, codes, digestOf, failed, thrown, windows } from '../support/answers.js';
import {
  admitted,
  edit,
  imagesOf,
  KUBE_NODES,
  kubeNode,
  place,
  podOf,
  podSpec,
  requiring,
  rule,
  term,
  termsOf,
} from '../support/kubernetes.js';

const IMAGES = {
  'x86:1': [AMD],
  'x86:2': [AMD],
  'arm:1': [ARM64],
  'both:1': [AMD, ARM64],
  'mixed:1': [AMD, windows(17763)],
};
const pod = (image: string, fields: object = {}): any => ({
  kind: 'Pod',
  metadata: { name: 'a' },
  spec: podSpec(image, fields),
});
const job = (image: string, fields: object = {}): any => ({
  kind: 'Job',
  metadata: { name: 'a' },
  spec: { template: { spec: podSpec(image, { restartPolicy: 'Never' }) }, ...fields },
});
const stored = (object: any) => ({ ...object, metadata: { ...object.metadata, uid: '1' } });
const withImage = (object: any, image: string) => edit(object, ({ containers }) => (containers[0].image = image));
const KEPT = { changed: false, warnings: [{ code: 'PLACEMENT_IMMUTABLE' }] };
const GATED = { schedulingGates: [{ name: 'a/b' }] };
const ZONE = requiring(term(rule('zone', 'In', 'a')));

describe.each([
  ['with its kind', (object: any) => stored(object)],
  ['from a list call', (object: any) => ({ ...stored(object), kind: undefined })],
])('a live object %s', (_, read) => {
  test.each([pod, job])('that was never placed stays as it is, and its nodes are still checked', (build) => {
    const placed = place(read(build('arm:1')), IMAGES, { pin: true, tolerate: true });
    expect(placed).toMatchObject(KEPT);
    expect(placed.warnings[0].message).toContain('Its images need linux/arm64, and nothing keeps it there');
    expect(checkKubernetesNodes(placed, KUBE_NODES).eligible.map(({ name }) => name)).toEqual(['arm64']);
  });

  test.each([true, false])('that is a placed Pod, given a new image (previous: %s)', (hasPrevious) => {
    const live = read(place(pod('x86:1'), IMAGES).spec);
    const update = (image: string) =>
      place(withImage(live, image), IMAGES, { previous: hasPrevious ? live : undefined });
    expect(thrown(() => update('arm:1'))).toMatchObject({
      code: 'NO_COMMON_PLATFORM',
      message: expect.stringContaining('must stay on linux/amd64'),
    });
    expect(update('both:1')).toMatchObject(KEPT);
    expect([termsOf(update('x86:2').spec), codes(update('x86:2'))]).toEqual([termsOf(live), []]);
  });

  test('that is a gated Pod is placed, unless the number of its terms would change', () => {
    expect(admitted(place(read(pod('mixed:1', GATED)), IMAGES).spec)).toEqual(['amd64', '17763']);
    expect(termsOf(place(read(pod('arm:1', { ...GATED, ...ZONE })), IMAGES).spec)![0].matchExpressions).toHaveLength(3);
    expect(place(read(pod('mixed:1', { ...GATED, ...ZONE })), IMAGES)).toMatchObject(KEPT);
    expect(
      place(read(place(pod('arm:1', GATED), IMAGES, { tolerate: true }).spec), IMAGES, { tolerate: false }),
    ).toMatchObject(KEPT);
  });

  test('that is a suspended Job is placed, though not pinned, until it has started', () => {
    const waiting = read(place(job('x86:1', { suspend: true }), IMAGES).spec);
    const moved = { 'x86:1': [ARM64] };
    expect([admitted(place(waiting, moved).spec), codes(place(waiting, moved))]).toEqual([
      ['arm64'],
      ['PLATFORM_LOST'],
    ]);
    const pinned = place(waiting, moved, { pin: true });
    expect([admitted(pinned.spec), imagesOf(pinned.spec), codes(pinned)]).toEqual([
      ['arm64'],
      ['x86:1'],
      ['PLATFORM_LOST', 'PLACEMENT_IMMUTABLE'],
    ]);
    for (const status of [{ startTime: new Date(0) }, { active: 1 }])
      expect(place({ ...waiting, status }, moved)).toMatchObject(KEPT);
  });

  test.each([pod, job])('that was placed without the usual toleration does not miss it', (build) => {
    const live = read(place(build('arm:1'), IMAGES, { tolerate: false }).spec);
    expect(place(live, IMAGES)).toMatchObject({ changed: false, warnings: [] });
  });

  test.each([{}, GATED])('that is a Pod with %j does not have its image volume repinned', (fields) => {
    const volumes = [{ name: 'data', image: { reference: 'x86:2' } }];
    const live = read(place(pod('x86:1', { volumes, ...fields }), IMAGES, { pin: true }).spec);
    const images = { ...IMAGES, 'x86:2': answer([AMD], { digest: digestOf('new') }) };
    expect(place(live, images, { repin: true })).toMatchObject(KEPT);
  });

  test('is repinned only if it is a Pod whose placement stays the same', () => {
    const images = (platforms: string[]) => ({ 'x86:1': answer(platforms, { digest: digestOf('new') }) });
    const repin = (build: typeof pod, platforms: string[]) =>
      place(read(place(build('x86:1'), IMAGES, { pin: true }).spec), images(platforms), { repin: true });
    expect(imagesOf(repin(pod, [AMD]).spec)).toEqual([`x86:1@${digestOf('new')}`]);
    expect([repin(pod, [AMD, ARM64]), repin(job, [AMD])]).toMatchObject([KEPT, KEPT]);
  });
});

test('a Pod that is built afresh with a new image keeps the placement of the live one, and a Job is placed anew', () => {
  const update = (build: typeof pod, image: string) => {
    const previous = stored(place(build('both:1'), IMAGES, { tolerate: true }).spec);
    return { previous, ...place(build(image), IMAGES, { previous, tolerate: true }) };
  };
  const { spec, previous } = update(pod, 'x86:1');
  expect(podOf(spec)).toEqual(podOf(withImage(previous, 'x86:1')));
  expect(admitted(update(job, 'x86:1').spec)).toEqual(['amd64']);
});

test('items with no kind serve as `previous`', () => {
  const items = [{ ...place({ ...job('x86:1'), kind: 'Deployment' }, IMAGES).spec, kind: undefined }];
  const { spec } = place(
    { kind: 'List', items: [{ ...job('x86:1'), kind: 'Deployment' }] },
    { 'x86:1': failed('TIMEOUT') },
    { previous: { items } },
  );
  expect(admitted(spec.items[0])).toEqual(['amd64']);
});

test.each([
  [{ spec: { updateStrategy: {} } }, 1],
  [{ status: { desiredNumberScheduled: 0 } }, 1],
  [{ spec: { updateStrategy: {}, replicas: 1 } }, 0],
])('an item with no kind and %j is checked as a DaemonSet or not', (fields: any, fitting) => {
  const cordoned = { ...kubeNode('a', 'linux', 'amd64'), spec: { unschedulable: true } };
  const item = { ...fields, spec: { ...fields.spec, template: { spec: podSpec('x86:1') } } };
  expect(checkKubernetesNodes(place(item, IMAGES), [cordoned]).eligible).toHaveLength(fitting);
});

test('a Job that is built afresh is judged against a live one that was never placed', () => {
  const update = (image: string, nodeSelector?: object) => {
    const fresh = edit(job('arm:1'), (spec) => (spec.nodeSelector = nodeSelector));
    return place(fresh, { 'arm:1': image ? [image] : failed('TIMEOUT') }, { previous: stored(fresh) });
  };
  expect(checkKubernetesNodes(update(ARM64), KUBE_NODES).eligible.map(({ name }) => name)).toEqual(['arm64']);
  expect(update('').changed).toBe(false);
  expect(thrown(() => update(ARM64, { 'kubernetes.io/arch': 'amd64' })).code).toBe('NO_COMMON_PLATFORM');
});

test('a Job whose selector no longer names the architecture is placed afresh', () => {
  const previous = place(
    edit(job('x86:1'), (spec) => (spec.nodeSelector = { 'kubernetes.io/arch': 'amd64' })),
    IMAGES,
  ).spec;
  expect(admitted(place(job('x86:1'), IMAGES, { previous }).spec)).toEqual(['amd64']);
});
