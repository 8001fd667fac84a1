import { windowsRuntimeClass } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, codes, failed, thrown, windows } from '../support/answers.js';
import { admitted, ARCH, BUILD, deployment, OS, place, rule, term, termsOf } from '../support/kubernetes.js';

const ON_WINDOWS = [rule(OS, 'In', 'windows'), rule(ARCH, 'In', 'amd64')];

test('a closed set of builds is written with In', () => {
  const { spec } = place(deployment(), { 'app:1': [windows(17763), windows(14393)] });
  expect(termsOf(spec)).toEqual([term(...ON_WINDOWS, rule(BUILD, 'In', '10.0.14393', '10.0.17763'))]);
});

test('an open set names only the older builds that do not fit', () => {
  const { spec } = place(deployment(), { 'app:1': windows(16299) }, { windows: { isolation: 'hyperv' } });
  expect(termsOf(spec)).toEqual([
    term(...ON_WINDOWS, rule(BUILD, 'Exists'), rule(BUILD, 'NotIn', '10.0.14393', '10.0.15063')),
  ]);
});

test("builds are intersected across a pod's images, and Linux nodes stay", () => {
  const images = { a: [AMD, windows(17763), windows(20348)], b: [AMD, windows(14393), windows(26100)] };
  expect(admitted(place(deployment(['a', 'b']), images).spec)).toEqual(['amd64', '26100', '27000']);
});

test('spec.os narrows the placement, and is never set', () => {
  const images = { 'app:1': [AMD, windows(17763)] };
  expect(admitted(place(deployment('app:1', { os: { name: 'windows' } }), images).spec)).toEqual(['17763']);
  expect(place(deployment(), { 'app:1': windows(17763) }).spec.spec.template.spec.os).toBeUndefined();
});

test('a named pipe needs 1709 or later', () => {
  const volumes = [{ name: 'pipe', hostPath: { path: '\\\\.\\pipe\\csi-proxy' } }];
  const { spec } = place(deployment('app:1', { volumes }), { 'app:1': [AMD, windows(14393), windows(17763)] });
  expect(admitted(spec)).toEqual(['17763']);
});

describe('a HostProcess pod', () => {
  const pod = deployment('app:1', { securityContext: { windowsOptions: { hostProcess: true } } });

  test.each([[[AMD, 'windows/amd64']], [windows(17763)]])('containerd/containerd#7431: %j needs no build', (image) => {
    expect(termsOf(place(pod, { 'app:1': image }).spec)).toEqual([term(...ON_WINDOWS)]);
  });

  test('is held to the builds of an index, by which containerd chooses', () => {
    expect(admitted(place(pod, { 'app:1': [windows(17763)] }).spec)).toEqual(['17763']);
  });
});

describe('a RuntimeClass', () => {
  const under = (runtimeClass: any, image: any, fields = {}) =>
    place(
      deployment('app:1', { runtimeClassName: runtimeClass.metadata.name, ...fields }),
      { 'app:1': image },
      { runtimeClasses: [runtimeClass] },
    );
  const [process, hyperv] = (['process', 'hyperv'] as const).map((isolation) =>
    windowsRuntimeClass('ltsc2022', { isolation }),
  );

  test('is written for a release and an isolation', () => {
    expect(process).toMatchObject({
      apiVersion: 'node.k8s.io/v1',
      kind: 'RuntimeClass',
      metadata: { name: 'windows-20348' },
      handler: 'runhcs-wcow-process',
      scheduling: { nodeSelector: { [OS]: 'windows', [BUILD]: '10.0.20348' } },
    });
    expect(process.scheduling.tolerations).toEqual(
      [
        ['os', 'windows'],
        ['os', 'Windows'],
        ['node.kubernetes.io/os', 'windows'],
      ].map(([key, value]) => ({ key, operator: 'Equal', value, effect: 'NoSchedule' })),
    );
    expect([hyperv.metadata.name, hyperv.handler]).toEqual(['windows-20348-hyperv', 'runhcs-wcow-hypervisor']);
  });

  test.each([{ name: 'Windows' }, { handler: 'a.b' }, { isolation: 'vm' }])('refuses %j', (options: any) => {
    expect(thrown(() => windowsRuntimeClass('2022', options)).message).toContain(Object.keys(options)[0]);
  });

  test('narrows the placement, and one that cannot run the image is an error', () => {
    expect(admitted(under(process, [AMD, windows(17763), windows(20348)]).spec)).toEqual(['20348']);
    expect(thrown(() => under(process, windows(17763)))).toMatchObject({
      code: 'NO_COMMON_PLATFORM',
      message: expect.stringContaining('RuntimeClass "windows-20348"'),
    });
  });

  test.each([
    ['its annotation', windowsRuntimeClass('2022', { isolation: 'hyperv', handler: 'custom' })],
    ['its handler', { ...hyperv, metadata: { name: 'theirs' } }],
  ])('sets the isolation by %s', (_, runtimeClass) => {
    const placed = under(runtimeClass, windows(17763));
    expect([admitted(placed.spec), codes(placed)]).toEqual([['20348'], []]);
  });

  test('does not make containerd pull an entry of an index that only Hyper-V could run', () => {
    expect(thrown(() => under(hyperv, [windows(17763)]))).toMatchObject({
      code: 'NO_COMMON_PLATFORM',
      message: expect.stringContaining('selectManifest'),
    });
    const unbound = { ...hyperv, scheduling: undefined };
    expect(admitted(under(unbound, [windows(17763)]).spec)).toEqual(['17763']);
    expect(codes(under(hyperv, [windows(17763), windows(20348)]))).toEqual([]);
  });

  test("that contradicts the pod's selector is an error", () => {
    const runtimeClass = { metadata: { name: 'gpu' }, handler: 'runc', scheduling: { nodeSelector: { pool: 'gpu' } } };
    expect(thrown(() => under(runtimeClass, AMD, { nodeSelector: { pool: 'cpu' } })).message).toMatch(/"pool"/);
  });

  test('that is not given is taken for Hyper-V, unless the option says otherwise', () => {
    const pod = deployment('app:1', { runtimeClassName: 'other' });
    const assumed = place(pod, { 'app:1': windows(17763) }, { runtimeClasses: [process] });
    expect(admitted(assumed.spec)).toEqual(expect.arrayContaining(['17763', '20348', '26100']));
    expect([admitted(assumed.spec).includes('14393'), codes(assumed)]).toEqual([false, ['UNKNOWN_RUNTIME_CLASS']]);
    const told = place(pod, { 'app:1': windows(17763) }, { windows: { isolation: 'process' } });
    expect([admitted(told.spec), codes(told)]).toEqual([['17763'], []]);
    expect(codes(place(pod, { 'app:1': AMD }))).toEqual([]);
  });

  test('that is malformed is an error', () => {
    expect(thrown(() => under({ ...process, scheduling: [] }, AMD)).message).toMatch(/runtimeClasses\[0\].scheduling/);
  });

  test('of process isolation does not inherit a placement that needed Hyper-V', () => {
    const previous = under(hyperv, windows(17763)).spec;
    const fresh = deployment('app:1');
    expect(thrown(() => place(fresh, { 'app:1': failed('TIMEOUT') }, { previous })).code).toBe('TIMEOUT');
  });
});
