import { placeFile } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { AMD, answer, ARM64, ARM7, codes, digestOf, failed } from '../support/answers.js';
import * as kube from '../support/kubernetes.js';
import { admitted, edit, imageOf, place, service } from '../support/swarm.js';

const S390X = 'linux/s390x';
const digest = digestOf('index');
const found = (platforms: string[], fields: object = {}) => answer(platforms, { digest, ...fields });

describe('a running service', () => {
  const wanted = service('app:1', undefined, { Mode: { Replicated: { Replicas: 1 } } }, { Env: ['A=1'] });
  /** As the Engine API returns it. */
  const running = edit(wanted, (task, spec) => {
    Object.assign(task, { ForceUpdate: 0, Runtime: 'container', Networks: [{ Target: 'q'.repeat(25) }] });
    task.ContainerSpec.Isolation = 'default';
    spec.EndpointSpec = { Mode: 'vip' };
  });
  const onNetwork = edit(wanted, (task) => (task.Networks = [{ Target: 'shop' }]));

  test.each<[string, (task: any, spec: any) => unknown, boolean, boolean]>([
    ['nothing', () => {}, false, false],
    ['more replicas', (_, spec) => (spec.Mode.Replicated.Replicas = 3), false, false],
    ['a label', (_, spec) => (spec.Labels = { team: 'a' }), false, false],
    ['empty fields', (task) => Object.assign(task, { Resources: {}, LogDriver: null, Placement: {} }), false, false],
    ['a field in lower case', ({ ContainerSpec: spec }) => ((spec.env = spec.Env), delete spec.Env), false, false],
    [
      'another spelling of the image',
      ({ ContainerSpec }) => (ContainerSpec.Image = 'docker.io/library/app:1'),
      false,
      false,
    ],
    ['a constraint', (task) => (task.Placement = { Constraints: ['node.role==worker'] }), false, true],
    ['a variable', ({ ContainerSpec }) => ContainerSpec.Env.push('B=2'), true, true],
    ['a forced update', (task) => (task.ForceUpdate = 1), true, true],
    ['a port', (_, spec) => (spec.EndpointSpec = { Ports: [{ TargetPort: 80 }] }), true, true],
    ['a field less', ({ ContainerSpec }) => delete ContainerSpec.Env, false, true],
    ['another tag', ({ ContainerSpec }) => (ContainerSpec.Image = 'app:2'), true, true],
  ])('that is unpinned and gets %s', (_, change, isPinned, restarts) => {
    const placed = place(edit(onNetwork, change), found([AMD]), { previous: running });
    expect([imageOf(placed.spec).includes('@'), placed.restarts, admitted(placed.spec).includes('aarch64')]).toEqual([
      isPinned,
      restarts,
      false,
    ]);
  });

  test('is pinned on request, and `restarts` says so', () => {
    expect(place(wanted, [AMD], { previous: wanted, pin: true }).restarts).toBe(true);
    const idle = edit(wanted, (_, spec) => (spec.Mode.Replicated.Replicas = 0));
    expect(place(wanted, [AMD], { previous: idle, pin: true }).restarts).toBe(false);
  });

  test('restarts tasks when it leaves nodes that ran its image', () => {
    const live = place(wanted, [AMD, ARM64], { pin: false }).spec;
    const again = (image: string[], more = {}) => place(wanted, image, { previous: live, ...more }).restarts;
    expect([again([AMD]), again([AMD, ARM64], { platforms: [AMD] }), again([AMD, ARM64, S390X])]).toEqual([
      true,
      true,
      false,
    ]);
  });

  test('keeps its pin while the tag has that digest, from any source', async () => {
    const previous = place(wanted, found([AMD])).spec;
    const bundle = found([AMD], { freshness: 'recorded' });
    expect(place(wanted, bundle, { previous })).toMatchObject({ spec: previous, restarts: false, warnings: [] });
    const inFile = async (given: any, more = {}) => {
      const sources = [{ name: 'inventory', resolve: async () => given }];
      return imageOf(JSON.parse((await placeFile(JSON.stringify(wanted), { sources, previous, ...more })).text));
    };
    expect([
      await inFile(found([AMD])),
      await inFile(answer([AMD])),
      await inFile(found([AMD]), { pin: false }),
    ]).toEqual([`app:1@${digest}`, 'app:1', 'app:1']);
  });

  test('says nothing of restarts unless it is known to run', () => {
    expect(place(wanted, [AMD])).not.toHaveProperty('restarts');
    const { spec } = place(wanted, [AMD]);
    const withNewImage = edit(spec, ({ ContainerSpec }) => (ContainerSpec.Image = 'app:2'));
    expect([place(spec, [AMD]).restarts, place(withNewImage, [AMD]).restarts]).toEqual([false, true]);
  });
});

describe.each(['ReplicatedJob', 'GlobalJob'])('a %s', (mode) => {
  const job = service('app:1', undefined, { Mode: { [mode]: {} } });

  test('is not run again to be placed, and a warning says where it should not run', () => {
    const placed = place(job, [AMD], { previous: job });
    expect(placed).toMatchObject({ changed: false, warnings: [{ code: 'PLACEMENT_IMMUTABLE' }] });
    expect(placed.warnings[0].message).toContain('linux/arm64');
  });

  test('is placed and pinned when it runs again anyway', () => {
    for (const change of [(task: any) => (task.ForceUpdate = 1), (_: any, spec: any) => (spec.Labels = { a: 'b' })]) {
      const { spec, restarts } = place(edit(job, change), found([AMD]), { previous: job });
      expect([admitted(spec), imageOf(spec), restarts]).toEqual([['x86_64'], `app:1@${digest}`, true]);
    }
  });
});

describe('a live Deployment', () => {
  const exact = kube.deployment('app:1', { nodeSelector: { [kube.OS]: 'linux', [kube.ARCH]: 'amd64' } });
  const withUid = (object: any) => ({ ...object, metadata: { ...object.metadata, uid: '1' } });
  const placePod = (object: any, image: any, options = {}) => kube.place(object, { 'app:1': image }, options);

  test('whose own selector is exact gets no record, until it changes anyway', () => {
    for (const placed of [placePod(withUid(exact), [AMD]), placePod(exact, [AMD, ARM64], { previous: exact })])
      expect(placed).toMatchObject({ changed: false, restarts: false });
    const edited = kube.edit(exact, ({ containers }) => (containers[0].args = ['-v']));
    const { spec, restarts } = placePod(edited, [AMD], { previous: exact });
    expect([spec.spec.template.metadata.annotations, restarts]).toEqual([{ [kube.RECORD]: expect.any(String) }, true]);
  });

  test('is compared as the API server stores it, with its defaults and its spelling of quantities', () => {
    const wanted = kube.edit(exact, (pod) => {
      Object.assign(pod, {
        hostNetwork: false,
        serviceAccountName: 'app',
        volumes: [{ name: 'v', secret: { secretName: 's' } }],
      });
      pod.containers[0].resources = { limits: { cpu: 0.5, memory: '1024Mi' } };
      pod.containers[0].readinessProbe = { httpGet: { port: 80 }, initialDelaySeconds: 0 };
    });
    const previous = kube.edit(wanted, (pod, { spec: { template } }) => {
      template.metadata.creationTimestamp = null;
      delete pod.hostNetwork;
      Object.assign(pod, {
        dnsPolicy: 'ClusterFirst',
        restartPolicy: 'Always',
        securityContext: {},
        serviceAccount: 'app',
      });
      pod.volumes[0].secret.defaultMode = 420;
      Object.assign(pod.containers[0], {
        imagePullPolicy: 'IfNotPresent',
        resources: { limits: { cpu: '500m', memory: '1Gi' } },
        readinessProbe: { httpGet: { port: 80, path: '/', scheme: 'HTTP' }, periodSeconds: 10, failureThreshold: 3 },
      });
    });
    expect(placePod(wanted, [AMD], { previous })).toMatchObject({ changed: false, restarts: false });
    const bigger = kube.edit(wanted, ({ containers }) => (containers[0].resources.limits.memory = '1G'));
    expect(placePod(bigger, [AMD], { previous }).restarts).toBe(true);
  });

  test.each<[string, string[], object, boolean]>([
    ['s390x', [AMD, S390X, ARM7], {}, false],
    ['arm64', [AMD, ARM64], {}, true],
    ['s390x, which the fleet has', [AMD, S390X], { fleet: [AMD, S390X] }, true],
    ['s390x, which `platforms` names', [AMD, S390X], { platforms: [AMD, S390X] }, true],
    ['arm64, which the fleet lacks', [AMD, ARM64], { fleet: [AMD, S390X] }, false],
  ])('whose tag gains %s', (_, image, options, changes) => {
    const live = placePod(kube.deployment(), [AMD]).spec;
    for (const placed of [
      placePod(live, image, options),
      placePod(kube.deployment(), image, { ...options, previous: live }),
    ]) {
      const nodes = kube.admitted(placed.spec).filter((name) => ['amd64', 'arm64', 's390x'].includes(name));
      expect([placed.restarts, nodes.includes('amd64'), nodes.length > 1]).toEqual([changes, true, changes]);
      expect(placed.platforms).toHaveLength(changes ? 2 : 1);
    }
  });

  test('keeps the rules that a fleet makes needless, and so does a Job whose tag gains s390x', () => {
    const live = placePod(kube.deployment(), [AMD, ARM64]).spec;
    expect(placePod(live, [AMD, ARM64], { fleet: [AMD, ARM64] }).changed).toBe(false);
    const job = placePod({ ...kube.deployment(), apiVersion: 'batch/v1', kind: 'Job' }, [AMD]).spec;
    expect(placePod(job, [AMD, S390X]).changed).toBe(false);
  });

  test('keeps a running pin by default, and loses it with `pin: false`', () => {
    const previous = placePod(kube.deployment(), found([AMD]), { pin: true }).spec;
    expect(placePod(kube.deployment(), found([AMD]), { previous }).spec).toEqual(previous);
    expect(kube.imagesOf(placePod(kube.deployment(), found([AMD]), { previous, pin: false }).spec)).toEqual(['app:1']);
  });

  test('loses the selector of a fallback once its image resolves, but does not roll for a guess that was right', () => {
    const guessed = (fallback: object) => placePod(kube.deployment(), failed('TIMEOUT'), { fallback }).spec;
    const pooled = guessed({ platforms: [AMD], nodeSelector: { pool: 'x86' } });
    expect(kube.podOf(placePod(pooled, [AMD]).spec).nodeSelector).toBeUndefined();
    const confirmed = placePod(guessed({ platforms: [AMD] }), [AMD, S390X]);
    expect([confirmed.restarts, confirmed.spec.metadata, codes(confirmed)]).toEqual([false, { name: 'app' }, []]);
  });

  test.each<[object, object]>([
    [{ kind: 'CronJob', apiVersion: 'batch/v1' }, {}],
    [{}, { paused: true }],
    [{}, { replicas: 0 }],
    [{ kind: 'DaemonSet' }, { updateStrategy: { type: 'OnDelete' } }],
  ])('of the kind %j with %j replaces no pod for a new template', (fields: any, more) => {
    const { spec } = kube.deployment();
    const object = withUid({
      ...kube.deployment(),
      ...fields,
      spec: fields.kind === 'CronJob' ? { jobTemplate: { spec } } : { ...spec, ...more },
    });
    expect(placePod(object, [AMD])).toMatchObject({ changed: true, restarts: false });
  });
});
