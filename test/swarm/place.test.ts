import { placeService } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';
import { describe, expect, onTestFinished, test } from 'vitest';
import { AMD, answer, ARM64, ARM7, codes, digestOf, thrown, windows } from '../support/answers.js';
import { admitted, constraintsOf, GLOBAL, place, service, swarmPlatforms } from '../support/swarm.js';

test('moby/swarmkit#2294: an ARM image goes to nodes that say armv7l, and to no others', () => {
  const { spec } = place(service(), [ARM7]);
  expect(swarmPlatforms(spec)).toEqual(['linux/armv7l', 'linux/armv8l']);
  expect(constraintsOf(spec)).toEqual([]);
});

test('moby/moby#53012: attestations stay out of Platforms', async () => {
  const registry = await startTestRegistry({ images: { 'app:1': [AMD, ARM64] } });
  onTestFinished(() => registry.close());
  expect(swarmPlatforms((await placeService(service(`${registry.host}/app:1`))).spec)).toEqual([AMD, ARM64]);
});

describe.each([{ Replicated: {} }, { ReplicatedJob: {} }, { Global: {} }, { GlobalJob: {} }])('in mode %j', (Mode) => {
  test.each([
    [[AMD], ['x86_64']],
    [['linux/386'], ['i686']],
    [['linux/arm/v6'], ['armv6l', 'armv7l', 'armv8l']],
    [
      [ARM64, 'linux/s390x', 'wasip1/wasm'],
      ['aarch64', 's390x'],
    ],
    [
      [AMD, ARM7],
      ['x86_64', 'armv7l', 'armv8l'],
    ],
  ])('%j runs on %j', (image, nodes) => {
    const placed = place(service('app:1', undefined, { Mode }), image);
    expect([admitted(placed.spec), codes(placed)]).toEqual([nodes, []]);
  });

  test.each([
    ['node.platform.arch==amd64', ['x86_64']],
    ['Node.Platform.Arch == ARM64', ['aarch64']],
    ['node.platform.arch==arm', ['armv7l', 'armv8l']],
    ['node.platform.arch!=arm', ['x86_64', 'i686', 'aarch64']],
    ['node.platform.arch!=armv8l', ['x86_64', 'i686', 'aarch64', 'armv7l']],
    ['node.platform.arch!=386', ['x86_64', 'aarch64', 'armv7l', 'armv8l']],
  ])('the constraint %s means %j', (constraint, nodes) => {
    const spec = service('app:1', { Constraints: [constraint] }, { Mode });
    expect(admitted(place(spec, [AMD, 'linux/386', ARM64, ARM7]).spec)).toEqual(nodes);
  });
});

test('a global service gets == where one value fits', () => {
  expect(constraintsOf(place(service('app:1', undefined, GLOBAL), [AMD]).spec)).toEqual([
    'node.platform.os==linux',
    'node.platform.arch==x86_64',
  ]);
});

test('constraints that cannot pair an OS with an architecture say what else they admit', () => {
  const { warnings } = place(service('app:1', undefined, GLOBAL), [ARM64, 'windows/amd64']);
  expect(warnings).toEqual([{ code: 'INEXACT_PLACEMENT', message: expect.stringContaining('admit linux/x86_64') }]);
});

test('an OS alone becomes a constraint, never an empty architecture', () => {
  const { spec } = place(service(), AMD, { overrides: { '*': ['linux'] } });
  expect([swarmPlatforms(spec), constraintsOf(spec)]).toEqual([[], ['node.platform.os==linux']]);
});

test('a constraint with an unknown key is an error, but not in the live spec that an update corrects', () => {
  const mistyped = service('app:1', { Constraints: ['node.role==worker', 'zone==edge'] });
  expect(thrown(() => place(mistyped, AMD))).toMatchObject({
    code: 'INVALID_SPEC',
    path: ['TaskTemplate', 'Placement', 'Constraints', 1],
    message: expect.stringContaining('node.labels.NAME'),
  });
  const corrected = service('app:1', { Constraints: ['node.labels.zone==edge'] });
  expect(constraintsOf(place(corrected, AMD, { previous: mistyped }).spec)).toContain('node.labels.zone==edge');
});

test.each<[object, boolean]>([
  [{ Type: 'bind', Source: '/var/run/docker.sock' }, true],
  [{ Source: '/etc' }, true],
  [{ Type: 'tmpfs', Target: '/tmp' }, true],
  [{ Type: 'bind', Source: 'C:\\data' }, false],
  [{ Type: 'bind', Source: '//server/share' }, false],
  [{ Type: 'volume', Source: 'data' }, false],
])('an image for Linux and Windows that mounts %j stays on Linux: %s', (mount, isLinuxOnly) => {
  const spec = service('app:1', undefined, {}, { Mounts: [mount] });
  expect(admitted(place(spec, [AMD, windows(26100)]).spec).includes('26100')).toBe(!isLinuxOnly);
  expect(admitted(place(spec, [windows(26100)]).spec)).toContain('26100');
});

test('a plugin is placed and pinned', () => {
  const digest = digestOf('plugin');
  const { spec } = place(
    { TaskTemplate: { Runtime: 'plugin', PluginSpec: { Remote: 'vol:1' } } },
    answer(AMD, { digest }),
  );
  expect([spec.TaskTemplate.PluginSpec.Remote, swarmPlatforms(spec)]).toEqual([`vol:1@${digest}`, [AMD]]);
});

test.each([{}, { TaskTemplate: null }, service(''), { TaskTemplate: { Runtime: 'attachment' } }])(
  'a spec with no image comes back unchanged: %j',
  async (spec) => {
    expect(await placeService(spec)).toEqual({ spec, platforms: [], images: [], warnings: [], changed: false });
  },
);

test("the Engine API's nulls, and fields unknown to us, do no harm", () => {
  const placement = { Constraints: null, Platforms: null, MaxReplicas: 2 };
  const fields = { Labels: null, Mode: { Replicated: { Replicas: 1 }, Global: null }, Later: new Date(0) };
  const { spec } = place(service('app:1', placement, fields, { Mounts: null, Isolation: 'default' }), AMD);
  expect(spec).toMatchObject({
    Later: new Date(0),
    TaskTemplate: { Placement: { Constraints: null, MaxReplicas: 2 } },
  });
  expect(admitted(spec)).toEqual(['x86_64']);
});

test.each<[any, string]>([
  [null, 'The spec must be an object'],
  [[], 'The spec must be an object'],
  [{ Spec: service() }, 'Pass its `Spec`'],
  [{ kind: 'Deployment' }, 'placeWorkload'],
  [service(7 as any), 'TaskTemplate.ContainerSpec.Image must be a string'],
  [service('app:1', { Constraints: 'a==b' }), 'TaskTemplate.Placement.Constraints must be a list'],
  [service('app:1', { Platforms: ['linux/amd64'] }), 'TaskTemplate.Placement.Platforms[0] must be an object'],
  [service('app:1', { Constraints: ['node.id==a', 'node.role=manager'] }), 'Constraints[1] "node.role=manager"'],
  [service('app:1', { Constraints: ['node.labels.a/b==c'] }), 'its key'],
  [service('app:1', { Constraints: ['node.labels.a==b,c'] }), 'a character that Swarm refuses'],
  [service('app:1', { Constraints: ['node.labels.a== '] }), 'no value'],
  [service('app:1', { Constraints: ['node.platform.os_version>=22H2'] }), 'ambiguous'],
  [service('app:1', {}, {}, { Isolation: 'vm' }), 'Isolation must be default, process or hyperv'],
])('bad spec %#: the error names the field', (spec, text) => {
  expect(thrown(() => place(spec, AMD))).toMatchObject({
    code: 'INVALID_SPEC',
    message: expect.stringContaining(text),
  });
});
