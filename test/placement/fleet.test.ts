import fc from 'fast-check';
import { checkKubernetesNodes, checkSwarmNodes, placeFile, placeWorkload } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { AMD, answer, ARM64, ARM7, codes, digestOf, failed, thrown, windows } from '../support/answers.js';
import { connect } from '../support/client.js';
import * as kube from '../support/kubernetes.js';
import { startRegistry } from '../support/registry.js';
import * as swarm from '../support/swarm.js';

const { ARCH, BUILD, OS, rule, term } = kube;
const S390X = 'linux/s390x';
const fleet = [AMD, ARM64];
const DOWN = failed('UNREACHABLE');
const pod = (image: any, options: object = {}, object = kube.deployment()) =>
  kube.place(object, { 'app:1': image }, { fleet, ...options });
const globalService = (image: any, options: object = {}) =>
  swarm.place(swarm.service('app:1', undefined, swarm.GLOBAL), image, { fleet, ...options });

describe('on a fleet of amd64 and arm64', () => {
  const images: Record<string, string[]> = { 'web:1': [AMD, ARM64, ARM7, S390X], 'tool:1': [AMD] };
  const options = {
    fleet,
    sources: [{ name: 'inventory', resolve: async (image: string) => answer(images[image.split('@')[0]]) }],
  };
  const stack = (image: string) => `services:\n  web:\n    image: ${image} # ours\n    deploy:\n      mode: global\n`;

  test.each([
    stack('web:1'),
    stack(`web:1@${digestOf('a')}`),
    stringify(kube.deployment(['web:1', `web:1@${digestOf('a')}`])),
  ])('a file of multi-arch images comes back byte for byte', async (text) => {
    expect(await placeFile(text, options)).toMatchObject({ text, changed: false, warnings: [] });
  });

  test('an amd64-only service gains one constraint, and a pod one expression', async () => {
    expect(swarm.constraintsOf((await placeFile(stack('tool:1'), options)).results[0].spec)).toEqual([
      'node.platform.arch==x86_64',
    ]);
    expect(kube.termsOf(pod([AMD]).spec)).toEqual([term(rule(ARCH, 'In', 'amd64'))]);
    expect(pod([AMD], {}, kube.deployment('app:1', { nodeSelector: { [ARCH]: 'amd64' } })).changed).toBe(false);
  });

  test('a Swarm spec still gets its pin and its Platforms', () => {
    const { spec } = globalService([AMD, ARM64, S390X]);
    expect([swarm.imageOf(spec), swarm.swarmPlatforms(spec), swarm.constraintsOf(spec)]).toEqual([
      expect.stringContaining('@'),
      fleet,
      [],
    ]);
  });

  test('a tag that gains a platform outside the fleet changes nothing', () => {
    for (const place of [pod, (image: any) => globalService(image, { pin: false })])
      expect(place([AMD, S390X]).spec).toEqual(place([AMD]).spec);
  });

  test('an image that fits no member is an error', () => {
    expect(thrown(() => pod([S390X]))).toMatchObject({
      code: 'NO_COMMON_PLATFORM',
      message: expect.stringContaining('`fleet` allows linux/amd64, linux/arm64'),
    });
  });

  test('a pin or a toleration is still written, with the record that it needs', () => {
    for (const [more, hasRecord] of [
      [{ pin: true }, false],
      [{ pin: 'digest-only' }, true],
      [{ tolerate: true }, true],
    ] as const) {
      const { spec, changed } = pod(fleet, more);
      expect([changed, kube.termsOf(spec), 'annotations' in spec.spec.template.metadata]).toEqual([
        true,
        undefined,
        hasRecord,
      ]);
      expect(kube.place(spec, { [kube.imagesOf(spec)[0]]: fleet }, { fleet, ...more }).changed).toBe(false);
    }
  });
});

test.each<[string[], string[], object[] | undefined, string[], string[]?]>([
  [[AMD, ARM64, 'windows/amd64'], [AMD, ARM64], [term(rule(OS, 'In', 'linux'))], ['os==linux']],
  [[AMD, ARM64, 'windows/amd64'], [AMD, 'windows/amd64'], [term(rule(ARCH, 'In', 'amd64'))], ['arch==x86_64']],
  [[AMD, ARM64, S390X], [AMD, ARM64], [term(rule(ARCH, 'In', 'amd64', 'arm64'))], ['arch!=s390x']],
  [
    [AMD, ARM64, 'linux/i386', 'linux/armv5l'],
    [AMD, ARM64],
    [term(rule(ARCH, 'In', 'amd64', 'arm64'))],
    ['arch!=armv5l', 'arch!=armv5tejl', 'arch!=armv5tel', 'arch!=i386', 'arch!=i686'],
  ],
  [[AMD, ARM7], [AMD, 'linux/arm/v6'], undefined, []],
  [[AMD, 'linux/arm64/v9'], ['linux/arm64/v9'], [term(rule(ARCH, 'In', 'arm64'))], ['arch==aarch64']],
  [['linux/arm/v6', ARM7], [ARM7], undefined, ['arch==armv7l'], ['INEXACT_PLACEMENT']],
  [[AMD, 'windows(ltsc2022)/amd64'], [AMD, windows(20348)], undefined, []],
])('on the fleet %j, %j needs only this', (members, image, terms, constraints, podWarnings = []) => {
  const [workload, service] = [pod(image, { fleet: members }), globalService(image, { fleet: members })];
  expect([kube.termsOf(workload.spec), codes(workload)]).toEqual([terms, podWarnings]);
  expect([swarm.constraintsOf(service.spec), codes(service)]).toEqual([
    constraints.map((text) => `node.platform.${text}`),
    [],
  ]);
});

test('members with Windows builds are ruled out by those builds alone', () => {
  const options = {
    fleet: ['ltsc2019', 'ltsc2022', 'ltsc2025'].map((name) => `windows(${name})/amd64`),
    windows: { buildLabel: 'build' },
  };
  expect(kube.termsOf(pod([windows(20348)], options).spec)).toEqual([
    term(rule(OS, 'In', 'windows'), rule(BUILD, 'In', '10.0.20348', '10.0.26100')),
  ]);
  const service = globalService([windows(20348)], options);
  expect([swarm.constraintsOf(service.spec), codes(service)]).toEqual([
    ['node.labels.build.known==true', 'node.labels.build!=10.0.17763'],
    [],
  ]);
});

test.each(['services:\n  web:\n    image: app:1\n', stringify(kube.deployment())])(
  'giving, changing or dropping the fleet takes back what a file no longer needs',
  async (text) => {
    for (const image of [[AMD], [AMD, ARM64]]) {
      const sources = [{ name: 'inventory', resolve: async () => answer(image) }];
      let placed = text;
      for (const members of [undefined, fleet, [AMD], [AMD, ARM64, S390X], undefined]) {
        placed = (await placeFile(placed, { sources, fleet: members })).text;
        expect(parse(placed)).toEqual(parse((await placeFile(text, { sources, fleet: members })).text));
      }
    }
  },
);

test('on its members, random images and constraints admit the same nodes with it as without it', () => {
  const NODES: Record<string, string[]> = {
    [AMD]: ['x86_64', 'amd64'],
    [ARM64]: ['aarch64', 'arm64'],
    [S390X]: ['s390x'],
    'linux/386': ['i686', '386'],
    'linux/arm': ['armv6l', 'armv7l', 'armv8l', 'arm'],
    'windows(ltsc2019)/amd64': ['17763'],
    'windows(ltsc2022)/amd64': ['20348'],
    'windows(ltsc2025)/amd64': ['26100'],
  };
  const images = fc.subarray([AMD, ARM64, ARM7, 'linux/arm/v6', S390X, 'linux/386', windows(17763), windows(20348)], {
    minLength: 1,
  });
  const constraints = fc.subarray(
    ['node.platform.arch!=arm64', 'node.platform.os==linux', 'node.platform.os_version>=ltsc2022'],
    { maxLength: 1 },
  );
  const fields = fc.constantFrom(
    {},
    { os: { name: 'linux' } },
    { nodeSelector: { [OS]: 'windows' } },
    kube.requiring(term(rule(ARCH, 'NotIn', 'arm')), term(rule(OS, 'In', 'linux'))),
  );
  const property = fc.property(
    fc.subarray(Object.keys(NODES), { minLength: 1 }),
    images,
    constraints,
    fields,
    fc.constantFrom({}, swarm.GLOBAL),
    (members, image, Constraints, own, mode) => {
      const options = { windows: { buildLabel: 'windows-build' } };
      const ways = [
        (more: object) => kube.place(kube.deployment('app:1', own), { 'app:1': image }, more),
        (more: object) => swarm.place(swarm.service('app:1', { Constraints }, mode), image, more),
      ];
      for (const [at, way] of ways.entries()) {
        const attempt = (more: object) => {
          try {
            const placed = way({ ...options, ...more });
            const nodes = [kube, swarm][at]
              .admitted(placed.spec)
              .filter((node) => members.some((member) => NODES[member].includes(node)));
            return { nodes, isExact: !placed.warnings.some(({ message }) => /cannot pair/.test(message)) };
          } catch (error: any) {
            expect(error.code).toBe('NO_COMMON_PLATFORM');
            return { nodes: [], isExact: true };
          }
        };
        const [without, withIt] = [attempt({}), attempt({ fleet: members })];
        // Where constraints admit too much, a fleet can only do better.
        if (without.isExact) expect(withIt.nodes).toEqual(without.nodes);
        else expect(without.nodes).toEqual(expect.arrayContaining(withIt.nodes));
      }
    },
  );
  fc.assert(property, { seed: 17, numRuns: 1000 });
});

describe('in an outage', () => {
  const fallback = { platforms: [AMD] };

  test('a `previous` with the same image keeps its placement, also if that is none', () => {
    const placed = pod(DOWN, { previous: kube.deployment(), fallback, tolerate: true, prefer: ['arm64'] });
    expect([placed.changed, codes(placed)]).toEqual([false, ['USED_PREVIOUS']]);
    expect(swarm.place(swarm.service(), DOWN, { fleet, previous: swarm.service(), fallback }).changed).toBe(false);
    expect(thrown(() => pod(DOWN, { previous: kube.deployment(), fallback: 'reject' }))).toBe(DOWN);
  });

  test('the fallback still places another image, and one with no `previous`', () => {
    const all = [pod(DOWN, { previous: kube.deployment('app:0'), fallback }), pod(DOWN, { fallback })];
    for (const { spec } of all) expect(kube.termsOf(spec)).toEqual([term(rule(ARCH, 'In', 'amd64'))]);
  });

  test("a selector of the user's that is removed meanwhile still holds", () => {
    const previous = kube.deployment('app:1', { nodeSelector: { [ARCH]: 'amd64' } });
    expect(kube.termsOf(pod(DOWN, { previous }).spec)).toEqual([term(rule(ARCH, 'In', 'amd64'))]);
  });

  test('a live object with no record stays as it is, with a warning', () => {
    const live = { ...kube.deployment(['app:1', 'b']), metadata: { uid: '1' } };
    const placed = kube.place(live, { 'app:1': DOWN, b: [AMD] }, { fleet, fallback });
    expect([placed.changed, codes(placed)]).toEqual([false, ['USED_PREVIOUS', 'UNCONSTRAINED']]);
    expect(placed.warnings[1].message).toContain('should stay off linux/arm64');
    expect(codes(kube.place(live, { 'app:1': DOWN, b: fleet }, { fleet }))).toEqual(['USED_PREVIOUS']);
  });

  test("the Platforms of Docker's client go on holding", () => {
    const Platforms = [
      { Architecture: 'amd64', OS: 'linux' },
      { Architecture: 'unknown', OS: 'unknown' },
    ];
    const previous = swarm.service(`app:1@${digestOf('a')}`, { Platforms });
    expect(swarm.place(previous, DOWN, { fleet, previous, pin: false }).changed).toBe(false);
    const { spec } = swarm.place(swarm.service(), DOWN, { fleet, previous });
    expect(spec).toEqual(previous);
    expect(swarm.place(spec, DOWN, { fleet, previous: spec }).changed).toBe(false);
  });
});

test('a pin that moves off a member gives PLATFORM_LOST, though nothing was recorded', () => {
  const previous = kube.deployment(`app:1@${digestOf('b')}`);
  const repin = (image: string[], object: object, more = {}) =>
    codes(pod(image, { pin: true, repin: true, ...more }, object as any));
  expect([repin([ARM64], previous), repin([ARM64], kube.deployment(), { previous })]).toEqual([
    ['PLATFORM_LOST'],
    ['PLATFORM_LOST'],
  ]);
  expect([repin(fleet, previous), repin([ARM64], kube.deployment())]).toEqual([[], []]);
});

test.each([
  ['==i586', ['i586']],
  ['==386', ['i586', 'i686']],
  ['!=i586', ['armv6l', 'armv7l', 'i686', 'x86_64']],
  ['!=386', ['armv6l', 'armv7l', 'x86_64']],
  ['==arm', ['armv6l', 'armv7l']],
])('with i586 in the fleet, the constraint arch%s admits %j', (constraint, expected) => {
  const service = swarm.service('app:1', { Constraints: [`node.platform.arch${constraint}`] }, swarm.GLOBAL);
  const members = [AMD, 'linux/i586', 'linux/arm/v6', ARM7];
  const written = swarm.constraintsOf(
    swarm.place(service, [AMD, 'linux/386', 'linux/arm/v6'], { fleet: members }).spec,
  );
  const passes = (machine: string) =>
    written.every((text: string) => text.includes('==') === text.endsWith(`=${machine}`));
  expect(['armv6l', 'armv7l', 'i586', 'i686', 'x86_64'].filter(passes)).toEqual(expected);
});

test('an unfit Windows build that no label holds off is warned of, also beside Linux', () => {
  const members = [AMD, 'windows(ltsc2019)/amd64', 'windows(ltsc2022)/amd64'];
  expect(codes(globalService([AMD, windows(20348)], { fleet: members }))).toEqual(['WINDOWS_BUILD_UNENFORCED']);
});

test('a service that gets its members back is as if it had never lost one', () => {
  const first = swarm.place(swarm.service(), fleet, { fleet }).spec;
  const narrowed = swarm.place(first, fleet, { fleet, platforms: [ARM64] }).spec;
  expect(swarm.constraintsOf(narrowed)).toEqual(['node.platform.arch==aarch64']);
  expect(swarm.place(narrowed, fleet, { fleet }).spec).toEqual(first);
});

test('a preference is written where Linux and Windows members both fit and no term is needed', () => {
  const options = { fleet: [...fleet, 'windows(ltsc2022)/amd64'], prefer: ['arm64'] };
  const placed = pod([...fleet, windows(20348)], options);
  expect([kube.termsOf(placed.spec), codes(placed)]).toEqual([undefined, []]);
  expect(JSON.stringify(placed.spec.spec.template.spec.affinity)).toMatch(/preferredDuring.*arm64/);
});

test('the node checks warn of a node outside the fleet, and still judge it by the image', () => {
  const nodes = ['amd64', 's390x', 'riscv64'].map((name) => kube.kubeNode(name, 'linux', name));
  const { eligible, warnings } = checkKubernetesNodes(pod([AMD, ARM64, S390X]), nodes);
  expect(eligible.map(({ name }) => name)).toEqual(['amd64', 's390x']);
  expect(warnings).toEqual(
    ['s390x', 'riscv64'].map((name) => ({ code: 'OUTSIDE_FLEET', message: expect.stringContaining(`linux/${name}`) })),
  );
  expect(codes(checkSwarmNodes({ spec: swarm.service() }, swarm.SWARM_NODES.slice(0, 3), { fleet }))).toEqual([
    'OUTSIDE_FLEET',
  ]);
});

test('only the entries that members would pull are verified', async () => {
  const registry = await startRegistry();
  await placeWorkload(kube.deployment(`${registry.host}/sample/web:1`), {
    sources: [connect(registry).client],
    fleet,
    verify: 'present',
  });
  expect(registry.count('manifest', 'HEAD')).toBe(2);
});

test.each([[[]], [['amd64']], [['linux/amd46']], ['linux/amd64']])('the fleet %j is refused', (members) => {
  expect(thrown(() => pod([AMD], { fleet: members }))).toMatchObject({
    code: 'INVALID_OPTION',
    message: expect.stringContaining('`fleet'),
  });
});
