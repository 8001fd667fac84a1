import { audit, placeFile, placeWorkload } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { AMD, answer, ARM64, ARM7, codes, failed, thrown, windows } from '../support/answers.js';
import { connect } from '../support/client.js';
import * as kube from '../support/kubernetes.js';
import { startRegistry } from '../support/registry.js';
import * as swarm from '../support/swarm.js';

// The `nodes` option.

const S390X = 'linux/s390x';

describe('in Swarm', () => {
  const { admitted, constraintsOf, GLOBAL, place, service, swarmNode } = swarm;
  const [intel, graviton] = [swarmNode('intel', 'linux', 'x86_64'), swarmNode('graviton', 'linux', 'aarch64')];
  const agent = service('app:1', undefined, GLOBAL);

  test('an image for both platforms needs no constraint, and one for neither is an error', () => {
    const nodes = [intel, graviton];
    expect(constraintsOf(place(agent, [AMD, ARM64], { nodes }).spec)).toEqual([]);
    const { code, message } = thrown(() => place(agent, [S390X], { nodes }));
    expect([code, message]).toEqual([
      'NO_COMMON_PLATFORM',
      expect.stringContaining('the cluster allows linux/amd64, linux/arm64'),
    ]);
    expect(thrown(() => place(agent, [ARM64], { nodes: [intel] })).code).toBe('NO_COMMON_PLATFORM');
  });

  test('a new service is kept off arm64 before such a node joins, and a live one is left alone', () => {
    expect(admitted(place(agent, [AMD], { nodes: [intel] }).spec, [intel, graviton])).toEqual(['intel']);
    expect(place(agent, [AMD], { nodes: [intel], previous: agent }).changed).toBe(false);
    const joined = place(agent, [AMD], { nodes: [intel, graviton], previous: agent });
    expect([admitted(joined.spec, [intel, graviton]), joined.restarts]).toEqual([['intel'], false]);
  });

  test('ARM variants and rare machines count, and an explicit fleet wins', () => {
    const nodes = [
      intel,
      swarmNode('pi1', 'linux', 'armv6l'),
      swarmNode('pi4', 'linux', 'armv7l'),
      swarmNode('old', 'linux', 'i586'),
    ];
    expect(admitted(place(agent, [AMD, ARM64, ARM7], { nodes }).spec, nodes)).toEqual(['intel', 'pi4']);
    expect(constraintsOf(place(agent, [AMD], { nodes, fleet: [AMD] }).spec)).toEqual([]);
  });

  test('nodes that carry the build label switch it on', () => {
    const labelled = swarm.SWARM_NODES.filter(({ Description }) => Description.Platform.OS === 'windows');
    const placed = place(service(), [windows(17763)], { nodes: labelled });
    expect([admitted(placed.spec), codes(placed)]).toEqual([['17763'], []]);
  });

  test('constraints that leave only unfit nodes are an error', () => {
    const on = (name: string) => () =>
      place(service('app:1', { Constraints: [`node.hostname==${name}`] }), [AMD], { nodes: [intel, graviton] });
    expect(thrown(on('graviton'))).toMatchObject({
      code: 'NO_COMMON_PLATFORM',
      message: expect.stringContaining('"graviton" (linux/arm64)'),
    });
    expect([codes(on('intel')()), codes(on('joins-later')())]).toEqual([[], []]);
  });

  test('an outage changes nothing, even if no node fits any more', () => {
    const live = place(service(), [S390X]).spec;
    expect(place(service(), failed('TIMEOUT'), { nodes: [intel], previous: live }).spec).toEqual(live);
  });

  test("another scheduler's nodes are refused, and an empty list says nothing", () => {
    expect(thrown(() => place(service(), [AMD], { nodes: kube.KUBE_NODES }))).toMatchObject({
      code: 'INVALID_OPTION',
      option: ['nodes'],
    });
    expect(place(agent, [AMD, ARM64], { nodes: [] }).spec).toEqual(place(agent, [AMD, ARM64]).spec);
  });
});

describe('in Kubernetes', () => {
  const { admitted, ARCH, BUILD, deployment, kubeNode, OS, podOf } = kube;
  const tainted = (node: any, key: string, value: string) => ({
    ...node,
    spec: { taints: [{ key, value, effect: 'NoSchedule' }] },
  });
  const [intel, graviton] = [kubeNode('intel', 'linux', 'amd64'), kubeNode('graviton', 'linux', 'arm64')];
  const server = (build: number) =>
    tainted(kubeNode(`${build}`, 'windows', 'amd64', { [BUILD]: `10.0.${build}` }), 'os', 'windows');
  const place = (image: string[], options: object, object = deployment()) =>
    kube.place(object, { 'app:1': image, 'app:2': image }, options);

  test('beside a tainted Windows pool, only the workloads at risk change', async () => {
    const images: Record<string, string[]> = { 'both:1': [AMD, ARM64], 'x86:1': [AMD], 'iis:1': [windows(20348)] };
    const sources = [{ name: 'inventory', resolve: async (image: string) => answer(images[image]) }];
    const onWindows = { nodeSelector: { [OS]: 'windows' }, tolerations: [{ key: 'os', value: 'windows' }] };
    const text = [deployment('both:1'), deployment('x86:1'), deployment('iis:1', onWindows)]
      .map((one) => stringify(one))
      .join('---\n');
    const { results } = await placeFile(text, { sources, nodes: { items: [intel, graviton, server(20348)] } });
    expect(results.map(({ changed }) => changed)).toEqual([false, true, false]);
  });

  test('a taint makes a rule needless only if every node of the platform has it, and the pod does not tolerate it', () => {
    const nodes = [intel, graviton, server(20348)];
    const open = kubeNode('open', 'windows', 'amd64', { [BUILD]: '10.0.20348' });
    expect(admitted(place([AMD, ARM64], { nodes: [...nodes, open] }).spec, [open])).toEqual([]);
    const everywhere = deployment('app:1', { tolerations: [{ operator: 'Exists' }] });
    expect(admitted(place([AMD, ARM64], { nodes }, everywhere).spec, nodes)).toEqual(['intel', 'graviton']);
  });

  test.each([
    'aws-node-termination-handler/spot-itn',
    'cloud.google.com/impending-node-termination',
    'startup-taint.cluster-autoscaler.kubernetes.io/setup',
    'cni.istio.io/not-ready',
    'node.cluster.x-k8s.io/uninitialized',
    'readiness.k8s.io/network',
  ])('the passing taint %s replaces no rule', (key) => {
    expect(admitted(place([AMD], { nodes: [intel, tainted(graviton, key, '')] }).spec, [graviton])).toEqual([]);
  });

  test('nor does a taint that admission may tolerate, or one that came after the rule', () => {
    const nodes = [intel, tainted(graviton, 'nvidia.com/gpu', 'present')];
    const withDevice = kube.edit(
      deployment(),
      ({ containers }) => (containers[0].resources = { limits: { 'nvidia.com/gpu': 1 } }),
    );
    const previous = place([AMD], { nodes: [intel, graviton] }).spec;
    const placed = [
      place([AMD], { nodes }),
      place([AMD], { nodes }, withDevice),
      place([AMD], { nodes }, deployment('app:1', { runtimeClassName: 'unknown' })),
      place([AMD], { nodes, previous }, deployment('app:1', { hostname: 'edited' })),
      place([AMD], { nodes, previous }, deployment('app:2')),
      place(
        [AMD],
        { nodes },
        kube.edit(previous, ({ containers }) => (containers[0].image = 'app:2')),
      ),
      place([AMD], { nodes, fleet: [AMD, ARM64] }),
    ];
    expect(placed.map(({ spec }) => admitted(spec, [graviton]))).toEqual([['graviton'], [], [], [], [], [], []]);
  });

  test('a selector or a taint that leaves only unfit nodes gives a warning', () => {
    const inPool = kubeNode('graviton', 'linux', 'arm64', { pool: 'arm' });
    const selecting = place([AMD], { nodes: [intel, inPool] }, deployment('app:1', { nodeSelector: { pool: 'arm' } }));
    const repelled = place([ARM64], { nodes: [intel, tainted(graviton, 'team', 'data')] });
    expect([codes(selecting), codes(repelled)]).toEqual([['MATCHES_NO_NODE'], ['MATCHES_NO_NODE']]);
  });

  test("a database gains no rule for an edit of its storage, or a Deployment for a controller's variable", () => {
    const database = (size: string) => ({
      apiVersion: 'postgresql.cnpg.io/v1',
      kind: 'Cluster',
      metadata: { name: 'db' },
      spec: { imageName: 'app:1', storage: { size } },
    });
    expect(place([AMD], { nodes: [intel], previous: database('1Gi') }, database('2Gi') as any).changed).toBe(false);
    const withVariables = (...names: string[]) =>
      kube.edit(deployment(), ({ containers }) => (containers[0].env = names.map((name) => ({ name, value: '1' }))));
    const over = (...names: string[]) =>
      place([AMD], { nodes: [intel], previous: withVariables(...names) }, withVariables('A')).changed;
    expect([over('A', 'STAKATER_CONFIG'), over('B', 'C')]).toEqual([false, true]);
  });

  test('an override that needs no rule is noted, so that an audit does not overrule it', async () => {
    const nodes = [intel, graviton];
    const sources = [{ name: 'inventory', resolve: async () => answer([AMD]) }];
    for (const previous of [undefined, deployment()]) {
      const { spec, restarts = false } = place([AMD], { nodes, previous, overrides: { 'app:1': [AMD, ARM64] } });
      expect([restarts, (await audit([spec], { nodes, sources })).items[0].status]).toEqual([false, 'ok']);
    }
    expect(place([AMD, ARM64], { nodes, overrides: { 'app:1': [ARM64, AMD] } }).changed).toBe(false);
  });

  test('the toleration that we add is only for a taint that exists, and opens no wrong build', () => {
    const nodes = [intel, server(17763), server(20348)];
    const { spec } = place([windows(17763)], { nodes });
    expect([admitted(spec, nodes), podOf(spec).tolerations]).toMatchObject([
      ['17763'],
      [{ key: 'os', value: 'windows' }],
    ]);
    expect(podOf(place([ARM64], { nodes: [intel, graviton] }).spec).tolerations).toBeUndefined();
    expect(podOf(place([ARM64], { nodes: [intel] }).spec).tolerations).toMatchObject([{ key: ARCH, value: 'arm64' }]);
  });

  test('a live pod gets the usual toleration only if a taint keeps it pending', () => {
    const previous = place([ARM64], { tolerate: false }).spec;
    const restartsOn = (nodes?: object[]) => place([ARM64], { previous, nodes }).restarts;
    expect([
      restartsOn(),
      restartsOn([intel, graviton]),
      restartsOn([intel, tainted(graviton, ARCH, 'arm64')]),
    ]).toEqual([false, false, true]);
  });

  test('a live workload does not roll for nodes that its own selector rules out', () => {
    const nodes = [kubeNode('intel', 'linux', 'amd64', { pool: 'x86' }), graviton];
    const previous = deployment('app:1', { nodeSelector: { pool: 'x86' } });
    expect(place([AMD], { nodes, previous }, previous).changed).toBe(false);
  });

  test.each([
    [ARM64, 'arm64'],
    [S390X, 's390x'],
  ])('an image for %s alone waits for such a node, with a warning', (platform, name) => {
    const placed = place([platform], { nodes: [intel] });
    expect([admitted(placed.spec).filter((node) => ['amd64', 'arm64', name].includes(node)), codes(placed)]).toEqual([
      [name],
      ['MATCHES_NO_NODE'],
    ]);
  });

  test('a template that names its node gets no rule, and is an error if that node does not fit', () => {
    const on = (nodeName: string) => () =>
      place([AMD], { nodes: [intel, graviton] }, deployment('app:1', { nodeName }));
    expect([on('intel')().changed, on('unknown')().changed]).toEqual([false, false]);
    expect(thrown(on('graviton'))).toMatchObject({
      code: 'NO_COMMON_PLATFORM',
      message: expect.stringContaining('"graviton"'),
    });
  });

  test('the entries that the nodes would pull are the ones that are checked', async () => {
    const entries = [AMD, ARM64, ARM7, { platform: S390X, absent: true }];
    const registry = await startRegistry({ images: { 'app:1': entries } });
    const nodes = [intel, kubeNode('mainframe', 'linux', 's390x')];
    const { spec } = await placeWorkload(deployment(`${registry.host}/app:1`), {
      nodes,
      sources: [connect(registry).client],
    });
    expect(admitted(spec, nodes)).toEqual(['intel']);
  });
});
