import { describe, expect, test } from 'vitest';
import { AMD, ARM64, ARM7, codes, digestOf, failed, thrown } from '../support/answers.js';
import { admitted, constraintsOf, edit, GLOBAL, place, RECORD, service, swarmPlatforms } from '../support/swarm.js';

const linux = (...names: string[]) => names.map((Architecture) => ({ OS: 'linux', Architecture }));
const withImage = (spec: any, image: string) => edit(spec, (task) => (task.ContainerSpec.Image = image));

test('moby/moby#33865: placing twice changes nothing, whatever the order of the index', () => {
  const { spec } = place(service('nginx:alpine', undefined, GLOBAL), [ARM7, AMD, ARM64]);
  const again = place(spec, [ARM64, ARM7, AMD]);
  expect([again.changed, JSON.stringify(again.spec)]).toEqual([false, JSON.stringify(spec)]);
});

test('kreuzwerker/terraform-provider-docker#656: an image that gains arm64 gains its nodes', () => {
  const { spec } = place(service('app:1', { Constraints: ['node.labels.disk!=slow'] }, GLOBAL), [AMD], { pin: false });
  const next = place(spec, [AMD, ARM64], { pin: false }).spec;
  expect([admitted(next), swarmPlatforms(next)]).toEqual([
    ['x86_64', 'aarch64'],
    [AMD, ARM64],
  ]);
  expect(constraintsOf(next)).toContain('node.labels.disk!=slow');
});

test('the Docker CLI may sort the constraints, and the user may add to them', () => {
  const { spec } = place(service('app:1', undefined, GLOBAL), [AMD, ARM64]);
  const sorted = edit(spec, ({ Placement }) => Placement.Constraints.sort());
  expect(place(sorted, [AMD, ARM64]).changed).toBe(false);
  const added = edit(sorted, ({ Placement }) => Placement.Constraints.push('node.platform.arch!=aarch64'));
  expect(admitted(place(withImage(added, 'app:2'), [ARM64, 'linux/s390x']).spec)).toEqual(['s390x']);
});

test('a constraint that the user wrote first stays theirs, though we would have written it too', () => {
  const { spec } = place(service('app:1', { Constraints: ['node.platform.arch==x86_64'] }, GLOBAL), [AMD]);
  expect(admitted(place(withImage(spec, 'app:2'), [AMD, ARM64]).spec)).toEqual(['x86_64']);
});

test('a rewritten constraint holds until what it became is deleted', () => {
  const { spec } = place(service('app:1', { Constraints: ['node.platform.arch==amd64'] }), [AMD, ARM64]);
  expect(constraintsOf(spec)).toEqual(['node.platform.arch==x86_64']);
  expect(admitted(place(withImage(spec, 'app:2'), [AMD, ARM7]).spec)).toEqual(['x86_64']);
  const deleted = edit(spec, ({ Placement }) => (Placement.Constraints = []));
  expect(admitted(place(deleted, [AMD, ARM64]).spec)).toEqual(['x86_64', 'aarch64']);
});

test('a fallback is taken back once the image resolves', () => {
  const fallback = { constraints: ['node.platform.arch==arm64', 'node.labels.zone==edge'] };
  const { spec } = place(service(), failed('TIMEOUT'), { fallback });
  expect(constraintsOf(spec)).toEqual(['node.platform.arch==aarch64', 'node.labels.zone==edge']);
  const resolved = place(spec, [AMD]).spec;
  expect([admitted(resolved), constraintsOf(resolved).join()]).toEqual([['x86_64'], expect.not.stringMatching(/zone/)]);
});

test('with nothing left to say, all that we wrote goes', () => {
  const { spec } = place(service('app:1', undefined, GLOBAL), [AMD], { pin: false });
  expect(place(spec, [AMD], { pin: false, overrides: { '*': 'any' } }).spec).toEqual(
    service('app:1', undefined, GLOBAL),
  );
});

describe('Platforms that we did not write', () => {
  const pinned = `app:1@${digestOf('a')}`;

  test("are the user's: they narrow, now and later, with a warning", () => {
    const placed = place(service('app:1', { Platforms: linux('amd64', 's390x') }), [AMD, ARM64]);
    expect(swarmPlatforms(placed.spec)).toEqual([AMD]);
    expect(placed.warnings).toEqual([
      { code: 'PLATFORMS_NARROWED', message: expect.stringMatching(/linux\/arm64.*existingPlatforms: 'replace'/) },
    ]);
    const later = place(withImage(placed.spec, 'app:2'), [ARM64, 'linux/s390x']);
    expect(swarmPlatforms(later.spec)).toEqual(['linux/s390x']);
  });

  test("are the user's once ours were edited", () => {
    const edited = edit(place(service(), [AMD, ARM64]).spec, ({ Placement }) => Placement.Platforms.pop());
    expect(swarmPlatforms(place(edited, [AMD, ARM64]).spec)).toEqual([AMD]);
  });

  test.each([
    [
      'an attestation',
      service('app:1', { Platforms: [...linux('amd64'), { OS: 'unknown', Architecture: 'unknown' }] }),
    ],
    ['an empty entry', service('app:1', { Platforms: [...linux('amd64'), {}] })],
    ['a blanked ARM entry', service(pinned, { Platforms: [...linux('amd64'), { OS: 'linux' }] })],
    ['a stack label', service('app:1', { Platforms: linux('amd64') }, { Labels: { 'com.docker.stack.image': 'app' } })],
  ])("are Docker's, and replaced, beside %s", (_, spec) => {
    const placed = place(spec, [ARM64]);
    expect([swarmPlatforms(placed.spec), codes(placed)]).toEqual([[ARM64], []]);
  });

  test("need 'replace' only once", () => {
    const fromCli = service(pinned, { Platforms: linux('amd64') });
    expect(thrown(() => place(fromCli, [ARM64])).message).toMatch(/existingPlatforms/);
    const { spec } = place(fromCli, [AMD], { existingPlatforms: 'replace' });
    expect(swarmPlatforms(place(withImage(spec, 'app:2'), [ARM64]).spec)).toEqual([ARM64]);
  });
});

test.each(['{"v":1,"ima', '{"v":1,"image":7}', '[]'])('the damaged record %s counts as none', (record) => {
  const placed = place(service('app:1', undefined, { Labels: { [RECORD]: record } }), [AMD]);
  expect([codes(placed), placed.spec]).toEqual([['RECORD_UNREADABLE'], place(service(), [AMD]).spec]);
});

test('a record from a later release is refused, not overwritten', () => {
  const spec = service('app:1', undefined, { Labels: { [RECORD]: '{"v":2}' } });
  expect(thrown(() => place(spec, [AMD])).message).toMatch(/newer release/);
});

test('a constraint that another of the user already implied goes with that one', () => {
  const Constraints = ['node.platform.arch==amd64', 'node.platform.arch==x86_64'];
  const { spec } = place(service('app:1', { Constraints }), [AMD, ARM64]);
  expect(place(spec, [AMD, ARM64]).changed).toBe(false);
  const edited = edit(spec, (task) => (task.Placement.Constraints = ['node.platform.arch==aarch64']));
  expect(admitted(place(edited, [AMD, ARM64]).spec)).toEqual(['aarch64']);
});

test("a user's copy of a constraint of ours stays when the image changes", () => {
  const { spec } = place(service('app:1', undefined, GLOBAL), [AMD]);
  const edited = edit(withImage(spec, 'app:2'), (task) =>
    task.Placement.Constraints.push('node.platform.arch==x86_64'),
  );
  const updated = place(edited, [AMD, ARM64]).spec;
  expect(constraintsOf(updated).filter((text) => text === 'node.platform.arch==x86_64')).toHaveLength(1);
  expect(admitted(updated)).toEqual(['x86_64']);
});
