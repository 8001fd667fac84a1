import { windowsNodeLabels } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, answer, codes, failed, thrown, windows } from '../support/answers.js';
import { admitted, constraintsOf, edit, GLOBAL, place, service, swarmNode } from '../support/swarm.js';

const labelled = (more = {}) => ({ windows: { buildLabel: 'windows-build', ...more } });
const builds = (spec: any) => admitted(spec).map(Number);
const ANY_BUILD = 'windows/amd64';
const PIPE = {
  Mounts: [{ Type: 'npipe', Source: '\\\\.\\pipe\\docker_engine', Target: '\\\\.\\pipe\\docker_engine' }],
};

test('one build is written with ==', () => {
  const placed = place(service(), windows(17763), labelled());
  expect([constraintsOf(placed.spec), codes(placed)]).toEqual([['node.labels.windows-build==10.0.17763'], []]);
});

test('a closed set of builds is inexact for a build that is not known, until that is listed', () => {
  const image = [windows(14393), windows(17763)];
  const placed = place(service(), image, labelled());
  expect([builds(placed.spec), codes(placed)]).toEqual([[14393, 17763, 27000], ['INEXACT_PLACEMENT']]);
  expect(builds(place(service(), image, labelled({ extraHostBuilds: ['27000'] })).spec)).toEqual([14393, 17763]);
});

test('builds that differ by architecture are inexact', () => {
  const image = [windows(20348), 'windows(10.0.26100)/arm64'];
  expect(codes(place(service(), image, labelled()))).toEqual(['INEXACT_PLACEMENT']);
});

test.each([{}, GLOBAL])('a mixed image keeps its Linux nodes: %j', (mode) => {
  const { spec } = place(service('app:1', undefined, mode), [AMD, windows(20348)], labelled());
  expect(admitted(spec)).toEqual(['x86_64', '20348', '26100', '27000', 'unlabelled']);
});

test('with no option, labelled nodes of other builds are ruled out, and the warning says how to label the rest', () => {
  const placed = place(service(), windows(17763));
  expect(admitted(placed.spec)).toEqual(['17763', '27000', 'unlabelled']);
  expect(admitted(place(service(), [AMD, windows(26100)]).spec)).toEqual(['x86_64', '26100', '27000', 'unlabelled']);
  expect(placed.warnings).toEqual([
    { code: 'WINDOWS_BUILD_UNENFORCED', message: expect.stringContaining('docker node update --label-add') },
  ]);
});

test('an entry with no version, or an unreadable one, constrains no build', () => {
  expect(constraintsOf(place(service(), ANY_BUILD, labelled()).spec)).toEqual([]);
  const odd = answer(ANY_BUILD, { platforms: [{ os: 'windows', architecture: 'amd64', osVersion: '10' }] });
  expect(codes(place(service(), odd, labelled()))).toEqual(['UNKNOWN_PLATFORM']);
});

test("the spec's isolation outranks the option", () => {
  const run = (Isolation: string, isolation?: string) =>
    builds(place(service('app:1', undefined, {}, { Isolation }), windows(17763), labelled({ isolation })).spec);
  expect(run('hyperv')).toEqual([17763, 20348, 26100, 27000]);
  expect(run('default', 'hyperv')).toEqual([17763, 20348, 26100, 27000]);
  expect(run('process', 'hyperv')).toEqual([17763]);
});

test('minimumBuild rules out older hosts, and leaves Linux alone', () => {
  const options = labelled({ minimumBuild: 'ltsc2025' });
  expect(builds(place(service(), ANY_BUILD, options).spec)).toEqual([26100, 27000]);
  expect(admitted(place(service(), AMD, options).spec)).toEqual(['x86_64']);
  expect(thrown(() => place(service(), windows(17763), options)).message).toMatch(/minimumBuild/);
});

describe('a named pipe', () => {
  const spec = service('app:1', undefined, {}, PIPE);

  test('needs Windows 1709 or later, with or without a registry', () => {
    const expected = [16299, 17763, 20348, 26100, 27000];
    expect(builds(place(spec, [AMD, ANY_BUILD], labelled()).spec)).toEqual(expected);
    expect(builds(place(spec, failed('UNREACHABLE'), labelled()).spec)).toEqual(expected);
  });

  test('rules out an image of Server 2016, except under Hyper-V', () => {
    expect(thrown(() => place(spec, windows(14393))).message).toMatch(/named-pipe/);
    expect(builds(place(spec, windows(14393), labelled({ isolation: 'hyperv' })).spec)).not.toContain(14393);
  });
});

describe.each([
  ['==1809', [17763]],
  ['==10.0.27000', [27000]],
  ['!=ltsc2019', [14393, 16299, 20348, 26100, 27000]],
  ['!=27000', [14393, 16299, 17763, 20348, 26100]],
  ['>=1709', [16299, 17763, 20348, 26100, 27000]],
  [' > 10.0.17763.805', [20348, 26100, 27000]],
  // Swarm cannot rule out a build that nobody has named.
  ['<=17763', [14393, 16299, 17763, 27000]],
  ['<2019', [14393, 16299, 27000]],
])('node.platform.os_version%s', (comparison, expected) => {
  const constraint = `node.platform.os_version${comparison}`;

  test('is rewritten, and still holds for the next image', () => {
    const { spec } = place(service('app:1', { Constraints: [constraint] }), [AMD, ANY_BUILD]);
    expect(builds(spec)).toEqual(expected);
    expect(place(spec, [AMD, ANY_BUILD]).changed).toBe(false);
    const next = edit(spec, (task) => (task.ContainerSpec.Image = 'app:2'));
    expect(builds(place(next, [ANY_BUILD, AMD, 'linux/arm64']).spec)).toEqual(expected);
  });

  test('works in a fallback', () => {
    const fallback = { constraints: [constraint] };
    expect(builds(place(service(), failed('NOT_FOUND'), { fallback }).spec)).toEqual(expected);
  });
});

test("the user's own constraint on the build label counts in the intersection", () => {
  const spec = service('app:1', { Constraints: ['node.labels.windows-build==10.0.17763'] });
  expect(thrown(() => place(spec, windows(20348), labelled())).code).toBe('NO_COMMON_PLATFORM');
});

test('windowsNodeLabels gives the labels that the constraints ask for', () => {
  expect(windowsNodeLabels('10.0.17763.805')).toEqual({ 'windows-build': '10.0.17763', 'windows-build.known': 'true' });
  const node = swarmNode('n', 'windows', 'x86_64', windowsNodeLabels('ltsc2025', { buildLabel: 'os' }));
  expect(admitted(place(service(), windows(20348), { windows: { buildLabel: 'os' } }).spec, [node])).toEqual(['n']);
  expect(thrown(() => windowsNodeLabels('')).code).toBe('INVALID_OPTION');
});
