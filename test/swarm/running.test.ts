import { placeFile } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, answer, ARM64, codes, digestOf, failed } from '../support/answers.js';
import * as kube from '../support/kubernetes.js';
import { admitted, constraintsOf, edit, GLOBAL, imageOf, place, RECORD, service, swarmNode } from '../support/swarm.js';

const digest = digestOf('index');
const found = (platforms: string[], id = digest) => answer(platforms, { digest: id });
const withImage = (spec: any, image: string) => edit(spec, (task) => (task.ContainerSpec.Image = image));

describe('a pin', () => {
  test.each([
    ['nginx:1.27', 'digest-only', 'nginx'],
    ['docker.io/team/web:1', undefined, 'team/web:1'],
    ['index.docker.io/library/nginx', true, 'nginx:latest'],
    ['docker.io/library/a/b:1', true, 'library/a/b:1'],
    ['docker.io/my.team/web:1', true, 'docker.io/my.team/web:1'],
    ['registry.example/library/web:1', 'digest-only', 'registry.example/library/web'],
  ])("of %s (pin: %s) has Docker's short name", (image, pin, name) => {
    expect(imageOf(place(service(image), found([AMD]), { pin }).spec)).toBe(`${name}@${digest}`);
  });

  test('that the input or `previous` holds keeps its spelling, until the digest moves', () => {
    const previous = service(`docker.io/team/web:1@${digest}`);
    const both = (id: string) =>
      [
        place(service('team/web:1'), found([AMD], id), { previous }),
        place(previous, found([AMD], id), { repin: true }),
      ].map(({ spec }) => imageOf(spec));
    expect(both(digest)).toEqual([imageOf(previous), imageOf(previous)]);
    expect(both(digestOf('new'))).toEqual([1, 2].map(() => `team/web:1@${digestOf('new')}`));
  });

  test('that Docker has shortened keeps its recorded tag', () => {
    const { spec } = place(service('nginx:1.27'), found([AMD]), { pin: 'digest-only' });
    const asReleased = edit(
      spec,
      (_, { Labels }) => (Labels[RECORD] = Labels[RECORD].replace('nginx@', 'docker.io/library/nginx@')),
    );
    expect(JSON.parse(place(asReleased, found([AMD])).spec.Labels[RECORD])).toMatchObject({ tag: '1.27' });
  });
});

describe('a replicated service whose nodes shrink under a running image', () => {
  const live = place(service(), found([AMD, ARM64])).spec;
  const ARM_ONLY = { platforms: [ARM64] };
  const EVICTING = ['node.platform.os==linux', 'node.platform.arch==aarch64'];

  test.each([
    ['read back', live, {}],
    ['built afresh', service(), { previous: live }],
    ['never placed', service(imageOf(live)), { previous: service(imageOf(live)) }],
    ["with the Docker CLI's wildcard", service(imageOf(live), { Platforms: [{ OS: 'linux' }] }), {}],
  ])('gets constraints too: %s', (_, spec, options) => {
    expect(constraintsOf(place(spec, found([AMD, ARM64]), { ...ARM_ONLY, ...options }).spec)).toEqual(EVICTING);
  });

  test('keeps them, also in an outage, for as long as that image runs', () => {
    const shrunk = place(live, found([AMD, ARM64]), ARM_ONLY).spec;
    for (const given of [found([AMD, ARM64]), failed('TIMEOUT')])
      expect(place(service(), given, { ...ARM_ONLY, previous: shrunk }).spec).toEqual(shrunk);
    expect(admitted(place(shrunk, found([AMD, ARM64])).spec)).toEqual(['x86_64', 'aarch64']);
    expect(constraintsOf(place(withImage(shrunk, 'app:2'), [ARM64]).spec)).toEqual([]);
  });

  test("gets none for a new image, for a guess, or where the user's own constraint moves the tasks", () => {
    const own = edit(live, ({ Placement }) => (Placement.Constraints = ['node.platform.arch!=x86_64']));
    const guess = place(service(), failed('TIMEOUT'), { previous: service(), fallback: ARM_ONLY });
    const all = [place(withImage(live, 'app:2'), [ARM64]), guess, place(own, found([AMD, ARM64]))];
    expect(all.map(({ spec }) => constraintsOf(spec))).toEqual([[], [], ['node.platform.arch!=x86_64']]);
  });
});

test('a tag that has lost a platform gives PLATFORM_LOST, in Kubernetes too', () => {
  const [before, after] = [found([AMD, ARM64]), found([ARM64], digestOf('new'))];
  const live = place(service(), before).spec;
  const pod = kube.place(kube.deployment(), { 'app:1': before }, { pin: true }).spec;
  const lost = [{ code: 'PLATFORM_LOST', message: expect.stringContaining('no longer runs on linux/amd64,') }];
  expect(place(live, after, { repin: true }).warnings).toMatchObject(lost);
  expect(place(live, after, { repin: true }).warnings[0]?.message).toContain(digestOf('new'));
  expect(place(service(), after, { previous: live }).warnings).toMatchObject(lost);
  expect(kube.place(pod, { 'app:1': after }, { repin: true }).warnings).toMatchObject(lost);
  expect(
    [place(live, after, { repin: true, fleet: [ARM64] }), place(withImage(live, 'app:2'), after)].map(codes),
  ).toEqual([[], []]);
});

test.each<[string, any, object, boolean]>([
  ['an override of its label', answer(ARM64), { overrides: { '*': [AMD] } }, true],
  ['386 alone', answer(['linux/386']), {}, true],
  ['386 in the fleet', answer([AMD, 'linux/386']), { fleet: [AMD, 'linux/386'] }, true],
  ['a label that verifying moved', { ...answer(AMD), platforms: answer(ARM64).platforms }, {}, true],
  ['386 among others', answer([AMD, ARM64, 'linux/386']), {}, false],
  ['32-bit ARM', answer(['linux/arm/v7']), {}, false],
  ['an override that narrows', answer([AMD, ARM64]), { overrides: { '*': [AMD] } }, false],
])('a stack file with %s', async (_, given, options, warns) => {
  const sources = [{ name: 'inventory', resolve: async () => given }];
  const { warnings } = await placeFile('services:\n  web:\n    image: app:1\n', { sources, ...options });
  expect(warnings).toMatchObject(
    warns ? [{ code: 'STACK_DEPLOY_NARROWS', message: expect.stringContaining('--resolve-image never') }] : [],
  );
});

test.each(['i386', 'i586', 'armv5l'])(
  'a node that reports %s is ruled out, unless a fleet names it and it fits',
  (machine) => {
    const nodes = [swarmNode(machine, 'linux', machine)];
    const run = (image: string[], options: object = {}, mode: object = GLOBAL) =>
      admitted(place(service('app:1', undefined, mode), image, options).spec, nodes);
    const fleet = [AMD, ARM64, `linux/${machine}`];
    expect([run([AMD, ARM64]), run([AMD, ARM64], { fleet })]).toEqual([[], []]);
    expect(run([AMD, 'linux/386', 'linux/arm/v5'], { fleet }, {})).toEqual([machine]);
  },
);
