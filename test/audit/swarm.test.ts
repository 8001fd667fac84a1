import { describe, expect, test } from 'vitest';
import { AMD, ARM64, codes, digestOf } from '../support/answers.js';
import { admitted, constraintsOf, GLOBAL, imageOf, place, service, swarmNode } from '../support/swarm.js';
import { auditAll, auditOne, causes } from './support.js';

const [intel, graviton] = [swarmNode('intel', 'linux', 'x86_64'), swarmNode('graviton', 'linux', 'aarch64')];
const nodes = [intel, graviton];
const target = ARM64;
const only = (...names: string[]) => ({ Platforms: names.map((Architecture) => ({ OS: 'linux', Architecture })) });
const live = (Spec: any) => ({ ID: 'service-1', Version: { Index: 7 }, Spec });
const task = (node: any, spec: any, fields: object = {}) => ({
  ID: `task-${node.ID}`,
  ServiceID: 'service-1',
  NodeID: node.ID,
  DesiredState: 'running',
  Status: { State: 'running' },
  Spec: spec.TaskTemplate,
  ...fields,
});

test.each<[string, object, string, string[]]>([
  ['an image for every node', service('both:1'), 'ok', []],
  ['an image for one, with no placement', service('x86:1'), 'at-risk', ['graviton']],
  ['the same, as a global service', service('x86:1', undefined, GLOBAL), 'at-risk', ['graviton']],
  ["the same, with Docker's Platforms", service('x86:1', only('amd64')), 'ok', []],
  ["Docker's wildcard for 32-bit ARM", service('x86:1', only('amd64', '')), 'at-risk', ['graviton']],
  ['the Platforms of an older image', service('x86:1', only('arm64')), 'unschedulable', ['graviton']],
  [
    'a constraint that no node meets',
    service('x86:1', { Constraints: ['node.platform.arch==amd64'] }),
    'unschedulable',
    [],
  ],
  ['a global service that selects no node', service('x86:1', { Constraints: ['node.labels.a==b'] }, GLOBAL), 'ok', []],
  [
    'a global service that no node can run',
    service('win2019:1', undefined, GLOBAL),
    'unschedulable',
    ['intel', 'graviton'],
  ],
  ['an image that does not resolve', service('gone:1'), 'unknown', []],
  ['a name that is no image', service('No Image'), 'unknown', []],
  ['a constraint that cannot be read', service('x86:1', { Constraints: ['zone'] }), 'unknown', []],
  ['the skip label', service('x86:1', undefined, { Labels: { 'image-placement.skip': 'true' } }), 'skipped', []],
])('%s', async (_, spec, status, wrongNodes) => {
  for (const form of [spec, live(spec)]) {
    expect(await auditOne(form, { nodes })).toMatchObject({ kind: 'service', name: 'app', status, wrongNodes });
  }
});

test('a constraint in a spelling that no node reports is explained', async () => {
  const { reasons } = await auditOne(service('x86:1', { Constraints: ['node.platform.arch==amd64'] }), { nodes });
  expect(reasons).toMatchObject([{ cause: 'constraint', message: expect.stringContaining('(nodes say x86_64)') }]);
});

test('a node that is down or drained still counts', async () => {
  const away = { ...graviton, Spec: { Availability: 'drain' }, Status: { State: 'down' } };
  expect(await auditOne(service('x86:1'), { nodes: [intel, away] })).toMatchObject({ wrongNodes: ['graviton'] });
  expect((await auditOne(service('arm:1', only('arm64')), { nodes: [intel, away] })).status).toBe('ok');
});

describe('the causes that keep a service off arm64', () => {
  const onIntel = { Constraints: ['node.platform.arch==x86_64'] };
  const pinned = `both:1@${digestOf('both')}`;
  test.each<[string, object, string[]]>([
    ['nothing', service('both:1'), []],
    ['the image', place(service('x86:1'), [AMD]).spec, ['image']],
    ['a constraint', service('both:1', onIntel), ['constraint']],
    ['a constraint, which our Platforms repeat', place(service('both:1', onIntel), [AMD, ARM64]).spec, ['constraint']],
    ['our placement for an older image', place(service('both:1'), [AMD], { pin: false }).spec, ['placement']],
    [
      'the same in a global service',
      place(service('both:1', undefined, GLOBAL), [AMD], { pin: false }).spec,
      ['placement'],
    ],
    [
      "an older Docker's list",
      service(pinned, { Platforms: [...only('amd64').Platforms, { OS: 'unknown', Architecture: 'unknown' }] }),
      ['placement'],
    ],
    ["Docker 29.7's list, which has no mark", service(pinned, only('amd64')), ['constraint']],
    ['that list, kept by an update that did not pin', service('both:1', only('amd64')), ['constraint']],
    [
      'that list, after we took it for the user’s',
      place(service('both:1', only('amd64')), [AMD, ARM64]).spec,
      ['constraint'],
    ],
    ['a list that no manifest spells so', service('both:1', only('x86_64')), ['constraint']],
    [
      'a constraint and a stale list',
      service('both:1', { ...onIntel, Platforms: [...only('amd64').Platforms, { OS: 'unknown' }] }),
      ['constraint', 'placement'],
    ],
    [
      'the image and two constraints',
      service('x86:1', { Constraints: [...onIntel.Constraints, 'node.hostname!=graviton'] }),
      ['image', 'constraint', 'constraint'],
    ],
  ])('%s', async (_, spec, expected) => {
    const item = await auditOne(spec, { nodes, target });
    expect(causes(item.blockers)).toEqual(expected);
    expect(item.fix !== undefined).toBe(expected.includes('placement'));
    if (!item.fix) return;
    expect(imageOf(item.fix.spec)).toBe(imageOf(spec));
    expect(causes((await auditOne(item.fix.spec, { nodes, target })).blockers)).toEqual(expected.slice(0, -1));
  });

  test('a list that anyone may have written is widened only if `existingPlatforms` says that it is Docker’s', async () => {
    const run = (options = {}) => auditOne(service('both:1', only('amd64')), { nodes, target, ...options });
    const [unknown, own, dockers] = await Promise.all(
      [{}, { existingPlatforms: 'narrow' }, { existingPlatforms: 'replace' }].map(run),
    );
    expect([unknown.fix, own.fix, admitted(dockers.fix.spec, nodes)]).toEqual([
      undefined,
      undefined,
      ['intel', 'graviton'],
    ]);
    expect([unknown, own].map(({ blockers }) => blockers[0].message.includes('existingPlatforms'))).toEqual([
      true,
      false,
    ]);
  });

  test('a target with no node yet is judged by its platform, and counts as a member', async () => {
    const specs = [
      service('x86:1'),
      service('both:1', { Constraints: ['node.labels.zone==a'] }),
      service('both:1', { Constraints: ['node.hostname==intel'] }),
    ];
    const items = await auditAll(specs, {
      nodes: [swarmNode('intel', 'linux', 'x86_64', { zone: 'a' })],
      target: 'arm64',
    });
    expect(items.map(({ status, blockers, platforms }) => [status, causes(blockers), platforms[ARM64]])).toEqual([
      ['at-risk', ['image'], 'wrong'],
      ['ok', [], 'fits'],
      ['ok', ['constraint'], 'constraint'],
    ]);
  });

  test('the fix for a stale placement opens a target that the fleet lacks', async () => {
    const { spec } = place(service('both:1'), [AMD, ARM64], { fleet: [AMD] });
    const { blockers, fix } = await auditOne(spec, { fleet: [AMD], target });
    expect([causes(blockers), admitted(fix.spec, nodes)]).toEqual([['placement'], ['intel', 'graviton']]);
  });
});

describe('the fix', () => {
  test('keeps the service off the wrong nodes with constraints, which move its tasks, and adds no pin', async () => {
    const { fix } = await auditOne(live(service('x86:1')), { nodes, pin: true });
    expect([admitted({ ...fix.spec, ...GLOBAL }, nodes), imageOf(fix.spec), fix.restarts]).toEqual([
      ['intel'],
      'x86:1',
      false,
    ]);
  });

  test.each(['i386', 'i586', 'armv5l'])('rules out a node that reports %s', async (machine) => {
    const all = [...nodes, swarmNode('old', 'linux', machine)];
    const item = await auditOne(service('both:1', undefined, GLOBAL), { nodes: all });
    expect([item.wrongNodes, admitted(item.fix.spec, all)]).toEqual([['old'], ['intel', 'graviton']]);
  });

  test('rules out a Windows build by its label, and a node with no label is reported', async () => {
    const labelled = (build: number) =>
      swarmNode(`${build}`, 'windows', 'x86_64', { 'windows-build': `10.0.${build}`, 'windows-build.known': 'true' });
    const all = [labelled(17763), labelled(20348), swarmNode('bare', 'windows', 'x86_64')];
    const item = await auditOne(service('win2019:1'), { nodes: all });
    expect([item.wrongNodes, new Set(codes(item)), admitted(item.fix.spec, all), item.fix.restarts]).toEqual([
      ['20348'],
      new Set(['WINDOWS_BUILD_UNENFORCED']),
      ['17763', 'bare'],
      false,
    ]);
  });

  test('restarts a job', async () => {
    const job = service('x86:1', undefined, { Mode: { ReplicatedJob: {} } });
    expect((await auditOne(job, { nodes })).fix.restarts).toBe(true);
  });

  test('restarts a service whose defaults were filled in by `docker service inspect`', async () => {
    const plain = service('x86:1');
    const filled = service(
      'x86:1',
      {},
      { UpdateConfig: {}, RollbackConfig: {} },
      { StopGracePeriod: 10e9, DNSConfig: {} },
    );
    Object.assign(filled.TaskTemplate, { Resources: {}, RestartPolicy: { Condition: 'any', Delay: 5e9 } });
    const restarts = async (...tasks: object[]) => (await auditOne([live(filled), ...tasks], { nodes })).fix.restarts;
    expect([await restarts(), await restarts(task(intel, plain)), await restarts(task(intel, filled))]).toEqual([
      true,
      true,
      false,
    ]);
  });
});

describe('tasks', () => {
  const spec = service('x86:1', only('amd64'));

  test('one on a wrong node is a risk, though the spec admits no such node, and the fix moves it', async () => {
    const item = await auditOne([task(graviton, spec), live(spec), task(intel, spec)], { nodes });
    expect(item).toMatchObject({ status: 'at-risk', wrongNodes: [], fix: { restarts: false } });
    expect(item.reasons[0].message).toContain('a task of it is on graviton now');
    expect(constraintsOf(item.fix.spec)).toContain('node.platform.arch==x86_64');
  });

  test('one that has ended, or that still runs an older image there, is none', async () => {
    const ended = task(graviton, spec, { DesiredState: 'shutdown' });
    expect((await auditOne([live(spec), ended], { nodes })).status).toBe('ok');
    expect((await auditOne([live(spec), task(graviton, service('both:1'))], { nodes })).status).toBe('ok');
  });

  test("one that is listed with no spec is judged by its service's image, and one with no node yet by nothing", async () => {
    const bare = task(graviton, spec, { Spec: undefined });
    expect((await auditOne([live(spec), bare], { nodes })).status).toBe('at-risk');
    expect((await auditOne([live(spec), { ...bare, NodeID: undefined }], { nodes })).status).toBe('ok');
  });

  test('one whose service was not given is an item of its own, with no fix', async () => {
    const item = await auditOne(task(graviton, spec), { nodes });
    expect([item.kind, item.status, item.fix]).toEqual(['task', 'at-risk', undefined]);
  });

  test('a global service that only Platforms keep off a node is warned of its pending task', async () => {
    const item = await auditOne(service('x86:1', only('amd64'), GLOBAL), { nodes });
    expect([item.status, item.warnings[0].message]).toEqual([
      'ok',
      expect.stringMatching(/stays pending on each linux\/arm64/),
    ]);
  });
});

test('a fleet member counts whatever other labels its nodes may have', async () => {
  const fleet = [AMD, ARM64, 'linux/arm'];
  const item = await auditOne(service('three:1', { Constraints: ['node.labels.zone==edge'] }), { fleet });
  // The image needs v7, and a bare `linux/arm` may be v6.
  expect(item).toMatchObject({ status: 'at-risk', wrongNodes: ['linux/arm'] });
  expect((await auditOne(item.fix.spec, { fleet })).status).toBe('ok');
});

test('a node outside the fleet is reported, and the fix covers it', async () => {
  const item = await auditOne(service('x86:1', undefined, GLOBAL), {
    nodes: [...nodes, { ID: 'joining', Spec: { Availability: 'active' } }],
    fleet: [AMD],
  });
  expect([codes(item), admitted(item.fix.spec, nodes)]).toEqual([['OUTSIDE_FLEET', 'UNKNOWN_PLATFORM'], ['intel']]);
});
