import { checkSwarmNodes } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, ARM64, ARM7, codes, thrown, windows } from '../support/answers.js';
import { GLOBAL, place, service, SWARM_NODES, swarmNode } from '../support/swarm.js';

const named = (...names: string[]) => SWARM_NODES.filter(({ Description }) => names.includes(Description.Hostname));
const reasons = ({ rejected }: any) => rejected.flatMap((node: any) => node.reasons);
const node = (change: (node: any) => unknown = () => {}) => {
  const made = swarmNode('Edge-1', 'linux', 'x86_64', { Zone: 'North' });
  change(made);
  return made;
};

test.each([{}, GLOBAL])('the report says which nodes fit, and why the others do not: %j', (mode) => {
  const drained = node((one) => ((one.Spec.Availability = 'drain'), (one.Status.State = 'down')));
  const placed = place(service('app:1', undefined, mode), [AMD, ARM7]);
  const report = checkSwarmNodes(placed, [...named('x86_64', 'aarch64', 'armv7l'), drained]);
  // A report is plain data, so nothing of it is lost as JSON.
  expect(JSON.parse(JSON.stringify(report))).toEqual({
    eligible: ['armv7l', 'x86_64'].map((name) => ({ id: `id-${name}`, name, score: 0 })),
    rejected: [
      {
        id: 'id-aarch64',
        name: 'aarch64',
        reasons: [
          { code: 'PLATFORM', cause: 'image', message: 'needs linux/amd64, linux/arm/v7; node is linux/arm64' },
        ],
      },
      {
        id: 'id-Edge-1',
        name: 'Edge-1',
        reasons: [
          { code: 'NOT_READY', cause: 'node', message: 'node is down' },
          { code: 'UNAVAILABLE', cause: 'node', message: "node's availability is drain" },
        ],
      },
    ],
    summary: '2 of 4 nodes fit; 1 on the wrong platform; 1 not ready',
    warnings: [],
  });
});

test.each([
  ['node.id==id-Edge-1', true],
  ['NODE.HOSTNAME == edge-1', true],
  ['node.role!=worker', false],
  ['node.platform.os==windows', false],
  ['node.platform.arch==amd64', false],
  ['node.labels.Zone==north', true],
  ['node.labels.zone==north', false],
  ['node.labels.zone!=north', true],
  ['node.labels.constructor!=x', true],
  ['engine.labels.disk==ssd', true],
  ['node.ip==10.0.0.5', true],
  ['node.ip==10.0.0.0/24', true],
  ['node.ip!=10.0.1.0/24', true],
  ['node.ip==::/0', false],
  ['node.ip!=10.0.0.0/99', false],
  ['node.ip!=nonsense', false],
  ['node.color==red', false],
  ['node.color!=red', false],
])('the constraint %s: %s', (constraint, fits) => {
  const nodes = [node((one) => (one.Description.Engine.Labels.disk = 'ssd'))];
  const { eligible } = checkSwarmNodes({ spec: service('app:1', { Constraints: [constraint] }) }, nodes);
  expect(eligible).toHaveLength(Number(fits));
});

test.each([
  [{ OS: 'linux', Architecture: 'amd64' }, ['x86_64']],
  [{ OS: 'linux', Architecture: 'arm' }, []],
  [{ OS: 'Linux', Architecture: 'amd64' }, []],
  [{ OS: 'linux' }, ['armv7l', 'x86_64']],
])('the Platforms entry %j admits %j', (platform, names) => {
  const spec = service('app:1', { Platforms: [platform] });
  expect(checkSwarmNodes({ spec }, named('x86_64', 'armv7l')).eligible.map(({ name }) => name)).toEqual(names);
});

describe('Windows', () => {
  const nodes = named('x86_64', '17763', '20348', 'unlabelled');

  test('a wrong build and a missing label are told apart', () => {
    const placed = place(service(), windows(17763), { windows: { buildLabel: 'windows-build' } });
    const report = checkSwarmNodes(JSON.parse(JSON.stringify(placed)), nodes);
    expect(reasons(report)).toMatchObject([
      { code: 'PLATFORM' },
      { code: 'WINDOWS_BUILD', message: 'needs Windows build 10.0.17763; node has 10.0.20348' },
      { code: 'NO_BUILD_LABEL' },
    ]);
  });

  test('a node that Swarm would admit is rejected where its label shows that the image cannot run', () => {
    const placed = place(service(), [AMD, windows(17763)]);
    const report = checkSwarmNodes({ ...placed, spec: service() }, nodes);
    expect(report.rejected).toMatchObject([{ name: '20348', reasons: [{ code: 'IMAGE_INCOMPATIBLE' }] }]);
    expect([codes(report), report.summary]).toEqual([
      ['WINDOWS_BUILD_UNENFORCED'],
      '3 of 4 nodes fit; 1 of those without a Windows build label; 1 unable to run the image',
    ]);
  });
});

test('a node with missing fields is rejected, and the call goes on', () => {
  const nodes = [null, node((one) => delete one.Description), ...named('aarch64')];
  const report = checkSwarmNodes(place(service(), ARM64), nodes);
  expect(report.eligible).toHaveLength(1);
  expect(reasons(report)).toMatchObject([
    { code: 'MISSING_FIELDS' },
    { code: 'MISSING_FIELDS', message: expect.stringContaining('Description.Platform.OS') },
  ]);
});

test('wrong arguments are explained', () => {
  expect(thrown(() => checkSwarmNodes(service(), [])).message).toMatch(/not the spec itself/);
  expect(thrown(() => checkSwarmNodes({ spec: service() }, undefined as any)).message).toMatch(/as a list/);
});
