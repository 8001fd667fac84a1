import { audit, checkKubernetesNodes, findImages, placeFile } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { AMD, answer, ARM64, codes, digestOf, failed, thrown } from '../support/answers.js';
import {
  admitted,
  ARCH,
  edit,
  KUBE_NODES,
  place,
  podSpec,
  RECORD,
  requiring,
  rule,
  term,
} from '../support/kubernetes.js';

const IMAGES = { 'x86:1': [AMD], 'arm:1': [ARM64], 'both:1': [AMD, ARM64] };
const ALL = { customResources: true };
const DOWN = Object.fromEntries(Object.keys(IMAGES).map((name) => [name, failed('UNREACHABLE')]));

const template = (image: string) => ({ spec: podSpec(image) });
function custom(name: string, spec: object): any {
  const [group, kind] = name.split('/');
  return { apiVersion: `${group}/v1`, kind, metadata: { name: 'app' }, spec };
}
const nest = (path: string, value: object): any =>
  path.split('.').reduceRight((inner, key) => (key === '0' ? [inner] : { [key]: inner }), value as any);
const at = (object: any, path: string) => path.split('.').reduce((value, key) => value[key], object);

function ray(head: string, workers: Record<string, string>, more: object = {}) {
  const workerGroupSpecs = Object.entries(workers).map(([groupName, image]) => ({
    groupName,
    template: template(image),
  }));
  return custom('ray.io/RayCluster', { headGroupSpec: { template: template(head) }, workerGroupSpecs, ...more });
}
const rayNodes = ({ spec }: any) =>
  [spec.headGroupSpec, ...spec.workerGroupSpecs].map((group) => admitted(group.template));

// The paths under `spec`, written out from each project's CRD.
test.each([
  ['argoproj.io/Rollout', 'template'],
  ['argoproj.io/Experiment', 'templates.0.template'],
  ['keda.sh/ScaledJob', 'jobTargetRef.template'],
  ['apps.openshift.io/DeploymentConfig', 'template'],
  ...['CloneSet', 'StatefulSet', 'DaemonSet', 'BroadcastJob'].map((kind) => [`apps.kruise.io/${kind}`, 'template']),
  ['apps.kruise.io/AdvancedCronJob', 'template.jobTemplate.spec.template'],
  ['apps.kruise.io/AdvancedCronJob', 'template.broadcastJobTemplate.spec.template'],
  ['apps.kruise.io/UnitedDeployment', 'template.advancedStatefulSetTemplate.spec.template'],
  ['jobset.x-k8s.io/JobSet', 'replicatedJobs.0.template.spec.template'],
  ['leaderworkerset.x-k8s.io/LeaderWorkerSet', 'leaderWorkerTemplate.workerTemplate'],
  ['kubeflow.org/PyTorchJob', 'pytorchReplicaSpecs.Master.template'],
  ['kubeflow.org/TFJob', 'tfReplicaSpecs.PS.template'],
  ['kubeflow.org/XGBoostJob', 'xgbReplicaSpecs.Worker.template'],
  ['kubeflow.org/MPIJob', 'mpiReplicaSpecs.Launcher.template'],
  ['ray.io/RayJob', 'submitterPodTemplate'],
  ['ray.io/RayService', 'rayClusterConfig.headGroupSpec.template'],
  ['batch.volcano.sh/Job', 'tasks.0.template'],
  ['batch.volcano.sh/CronJob', 'jobTemplate.spec.tasks.0.template'],
  ['agones.dev/GameServer', 'template'],
  ['agones.dev/Fleet', 'template.spec.template'],
  ['agones.dev/GameServerSet', 'template.spec.template'],
  ['postgresql.cnpg.io/Pooler', 'template'],
])('%s is placed at %s, unless it is turned off', (name, path) => {
  const object = custom(name, nest(path, template('arm:1')));
  const { spec, warnings } = place(object, IMAGES);
  expect([admitted(at(spec.spec, path)), Object.keys(at(spec.spec, path).metadata.annotations)]).toEqual([
    ['arm64'],
    [RECORD],
  ]);
  expect(codes({ warnings })).not.toContain('NOT_PLACED');
  expect(place(spec, IMAGES, { customResources: { [name]: true } }).changed).toBe(false);

  const off = place(object, IMAGES, { customResources: false });
  expect(off.spec).toEqual(path === 'template' ? spec : object);
  expect(codes(off).includes('NOT_PLACED')).toBe(path !== 'template');
  expect(place(object, {}, { customResources: { [name]: false } })).toMatchObject({ changed: false, warnings: [] });
});

describe('an object with several pods', () => {
  const cluster = ray('x86:1', { a: 'arm:1', b: 'both:1' });
  const placed = place(cluster, IMAGES, ALL);

  test('has each placed by its own images', () => {
    expect(rayNodes(placed.spec)).toEqual([['amd64'], ['arm64'], ['amd64', 'arm64']]);
    expect([findImages(cluster, { customResources: false }), findImages(cluster)]).toEqual([
      [],
      ['x86:1', 'arm:1', 'both:1'],
    ]);
  });

  test('finds each in `previous` by its name, in whatever order', () => {
    const { spec } = place(ray('x86:1', { b: 'both:1', a: 'arm:1' }), DOWN, { ...ALL, previous: placed.spec });
    expect(spec.spec.workerGroupSpecs).toEqual(placed.spec.spec.workerGroupSpecs.toReversed());
  });

  test('names the pod at fault, also in a List and in a file', async () => {
    const broken = edit(cluster, (spec) => (spec.workerGroupSpecs[1].template.spec.nodeSelector = { [ARCH]: 's390x' }));
    const path = ['spec', 'workerGroupSpecs', 1, 'template'];
    expect(thrown(() => place(broken, IMAGES, ALL))).toMatchObject({ code: 'NO_COMMON_PLATFORM', path });
    expect(thrown(() => place({ kind: 'List', items: [cluster] }, { 'x86:1': [AMD] }, ALL))).toMatchObject({
      code: 'NOT_FOUND',
      message: expect.stringMatching(/^items\[0\]\.spec\.workerGroupSpecs\[0\]\.template: /),
    });
    const options = { ...ALL, sources: [], overrides: IMAGES };
    await expect(placeFile(stringify(broken), options)).rejects.toThrow(
      /^[^:]*\b2\d: RayCluster app: spec\.workerGroupSpecs\[1\]/,
    );
    expect(parse((await placeFile(stringify(cluster), options)).text).spec).toEqual(placed.spec.spec);
  });

  test("keeps one pod's guess through an outage, and no longer", () => {
    const guessed = place(
      cluster,
      { ...IMAGES, 'arm:1': DOWN['arm:1'] },
      { ...ALL, fallback: { platforms: [AMD] } },
    ).spec;
    const again = place(guessed, DOWN, { ...ALL, fallback: { platforms: ['linux/s390x'] } }).spec;
    expect(rayNodes(again)).toEqual([['amd64'], ['amd64'], ['amd64', 'arm64']]);
    expect(place(again, IMAGES, ALL).spec).toEqual(placed.spec);
  });

  test('gets a node report for each pod', () => {
    const report = checkKubernetesNodes(place(ray('x86:1', { b: 'both:1' }), IMAGES, ALL), KUBE_NODES);
    const names = ({ eligible }: any) => eligible.map(({ name }: any) => name);
    expect([names(report), report.pods!.map(names)]).toEqual([['amd64'], [['amd64'], ['amd64', 'arm64']]]);
    expect(report.rejected.find(({ name }) => name === 'arm64')!.reasons).toEqual([
      {
        code: 'PLATFORM',
        cause: 'image',
        message: 'spec.headGroupSpec.template: needs linux/amd64; node is linux/arm64',
      },
    ]);
    expect(codes(checkKubernetesNodes(place(cluster, IMAGES, { customResources: false }), KUBE_NODES))).toEqual([
      'NOT_PLACED',
    ]);
  });

  test("counts Ray's autoscaler with the head, and otherwise warns of it", () => {
    const autoscalerOptions = { image: 'arm:1' };
    const on = place(ray('both:1', { a: 'both:1' }, { autoscalerOptions, enableInTreeAutoscaling: true }), IMAGES, ALL);
    expect([rayNodes(on.spec), codes(on)]).toEqual([[['arm64'], ['amd64', 'arm64']], []]);
    const { warnings } = place(ray('both:1', {}, { autoscalerOptions }), IMAGES, ALL);
    expect(warnings).toMatchObject([
      { code: 'NOT_PLACED', message: expect.stringContaining('spec.autoscalerOptions.image') },
    ]);
  });
});

describe('a pod whose image may be another', () => {
  test.each([
    [{}, ['NOT_PLACED']],
    [{ submissionMode: 'K8sJobMode' }, ['NOT_PLACED']],
    [{ submissionMode: 'HTTPMode' }, []],
    [{ submitterPodTemplate: template('both:1') }, []],
  ])("a RayJob's submitter with %j gives %j, and its cluster is placed in full", (fields, expected) => {
    const job = custom('ray.io/RayJob', { rayClusterSpec: ray('both:1', { a: 'x86:1' }).spec, ...fields });
    const placed = place(job, IMAGES, { tolerate: true });
    const { rayClusterSpec: spec } = placed.spec.spec;
    expect([rayNodes({ spec }), codes(placed)]).toEqual([[['amd64', 'arm64'], ['amd64']], expected]);
    expect(spec.headGroupSpec.template.spec.tolerations).toHaveLength(1);
  });

  test('a TrainingRuntime is placed only on request, and always warns', async () => {
    const path = 'template.spec.replicatedJobs.0.template.spec.template';
    const runtime = custom('trainer.kubeflow.org/TrainingRuntime', nest(path, template('x86:1')));
    const warnings = [{ code: 'NOT_PLACED', message: expect.stringContaining('TrainJob') }];
    expect(place(runtime, {})).toMatchObject({ changed: false, warnings });
    expect((await audit([runtime], { nodes: KUBE_NODES, sources: [] })).items).toMatchObject([
      { status: 'unknown', warnings },
    ]);
    const placed = place(runtime, IMAGES, ALL);
    expect([admitted(at(placed.spec.spec, path)), placed.warnings]).toEqual([['amd64'], warnings]);
    expect(place(placed.spec, IMAGES).changed).toBe(false);
  });

  test('a UnitedDeployment whose subset patches an image is left alone, and loses what we wrote before', () => {
    const united = custom(
      'apps.kruise.io/UnitedDeployment',
      nest('template.deploymentTemplate.spec.template', template('x86:1')),
    );
    const patched = (object: any, container: object) =>
      edit(object, (spec) => (spec.topology = { subsets: [{ patch: { spec: { containers: [container] } } }] }));
    const object = patched(united, { name: 'c0', image: 'arm:1' });
    expect(place(object, {}, ALL)).toMatchObject({
      changed: false,
      warnings: [{ code: 'NOT_PLACED', message: expect.stringContaining('subset') }],
    });
    expect(place(patched(place(united, IMAGES).spec, { name: 'c0', image: 'arm:1' }), IMAGES).spec).toEqual(object);
    expect(place(patched(united, { name: 'c0', env: [] }), IMAGES)).toMatchObject({ changed: true, warnings: [] });
  });

  test.each([
    ['Prometheus', 'prometheus', { image: 'x86:1' }],
    ['Prometheus', 'prometheus', {}],
    ['Prometheus', 'thanos-sidecar', { image: 'both:1', thanos: { image: 'x86:1' } }],
    ['Alertmanager', 'alertmanager', { image: 'x86:1' }],
    ['ThanosRuler', 'thanos-ruler', { image: 'x86:1' }],
  ])("a %s's container %s wins over %j", (kind, name, fields) => {
    const object = custom(`monitoring.coreos.com/${kind}`, { ...fields, containers: [{ name, image: 'arm:1' }] });
    const placed = place(object, IMAGES);
    expect([admitted(placed.spec), placed.warnings]).toEqual([['arm64'], []]);
  });
});

describe('a pod with no template', () => {
  test.each(['Prometheus', 'Alertmanager', 'ThanosRuler'])(
    '%s has its record on the object, and keeps it in an outage',
    (kind) => {
      const containers = [{ name: 'config-reloader' }, { name: 'proxy', image: 'x86:1' }];
      const object = custom(`monitoring.coreos.com/${kind}`, { image: 'both:1', containers });
      const { spec, warnings } = place(object, IMAGES, ALL);
      expect([admitted(spec), Object.keys(spec.metadata.annotations), warnings]).toEqual([['amd64'], [RECORD], []]);
      expect(place(object, DOWN, { ...ALL, previous: spec }).spec).toEqual(spec);
      expect(place(spec, IMAGES, { ...ALL, overrides: { '*': 'any' } }).spec).toEqual(object);
    },
  );

  test("Spark's driver and executor each inherit the application's image", () => {
    const object = custom('sparkoperator.k8s.io/SparkApplication', {
      image: 'both:1',
      driver: { sidecars: [{ image: 'x86:1' }] },
      executor: { image: 'arm:1' },
    });
    const { spec, warnings } = place(object, IMAGES, { ...ALL, pin: true });
    expect([admitted(spec.spec.driver), admitted(spec.spec.executor), warnings]).toEqual([['amd64'], ['arm64'], []]);
    expect([spec.spec.image, Object.keys(spec.metadata.annotations).filter((key) => key.startsWith(RECORD))]).toEqual([
      `both:1@${answer(IMAGES['both:1']).digest}`,
      [`${RECORD}.driver`, `${RECORD}.executor`],
    ]);
  });

  test("Spark's shared selector narrows each role, and is never written to", () => {
    const object = custom('sparkoperator.k8s.io/SparkApplication', {
      image: 'arm:1',
      nodeSelector: { [ARCH]: 'amd64' },
      driver: {},
    });
    expect(thrown(() => place(object, IMAGES, ALL)).code).toBe('NO_COMMON_PLATFORM');
    const { spec } = place(object, DOWN, { ...ALL, fallback: { nodeSelector: { pool: 'any' } } });
    expect(spec.spec).toEqual({ ...object.spec, driver: requiring(term(rule('pool', 'In', 'any'))) });
  });

  test("CloudNativePG's placement goes under `affinity`, and its pin keeps the tag", () => {
    const object = custom('postgresql.cnpg.io/Cluster', { imageName: 'arm:1', affinity: { topologyKey: 'zone' } });
    const images = { 'arm:1': answer([ARM64], { digest: digestOf('a') }) };
    const { spec } = place(object, images, { ...ALL, tolerate: true, pin: 'digest-only' }).spec;
    expect([spec.imageName, admitted(spec), Object.keys(spec.affinity)]).toEqual([
      `arm:1@${digestOf('a')}`,
      ['arm64'],
      ['topologyKey', 'nodeAffinity', 'tolerations'],
    ]);
  });

  test.each([
    ['monitoring.coreos.com/Prometheus', { version: 'v3' }, 'spec.image'],
    ['postgresql.cnpg.io/Cluster', { imageCatalogRef: { name: 'a' } }, 'spec.imageName'],
    ['kafka.strimzi.io/Kafka', { kafka: {} }, 'spec.kafka.image'],
  ])('%s says that the operator chooses its image', (name, spec, path) => {
    for (const options of [{}, ALL]) {
      expect(place(custom(name, spec), {}, options)).toMatchObject({
        changed: false,
        warnings: [{ code: 'NOT_PLACED', message: expect.stringContaining(path) }],
      });
    }
  });
});

describe('a kind that the caller describes', () => {
  const pods = [{ at: 'spec.roles.*', images: ['run.image'], affinity: 'pod.affinity' }];
  const customResources = { 'example.com/Farm': { templates: ['spec.jobs[].template'], pods } };
  const object = custom('example.com/Farm', {
    jobs: [{ template: template('x86:1') }],
    roles: { 'a b': { run: { image: 'arm:1' } } },
  });

  test('is placed, and checked by the same description', () => {
    const placed = place(object, IMAGES, { customResources, tolerate: true });
    const { jobs, roles } = placed.spec.spec;
    expect([admitted(jobs[0].template), admitted(roles['a b'].pod), codes(placed)]).toEqual([
      ['amd64'],
      ['arm64'],
      ['OPTION_IGNORED'],
    ]);
    expect(Object.keys(placed.spec.metadata.annotations)).toEqual([
      expect.stringMatching(/^image-placement\/record\.\w{16}$/),
    ]);
    expect(checkKubernetesNodes(placed, KUBE_NODES).summary).toBe(
      '0 of 11 nodes fit every pod; 1 fit spec.jobs[0].template; 1 fit spec.roles.a b',
    );
    expect(place(placed.spec, IMAGES, { customResources, overrides: { '*': 'any' } }).spec).toEqual(object);
  });

  test.each([
    [{}, true],
    [{ '*': true }, true],
    [{ '*': false }, false],
    [{ '*': false, 'ray.io/RayCluster': true }, true],
    [{ '*': true, 'ray.io/RayCluster': false }, false],
  ])('with %j, a known kind is placed too: %s', (more, isPlaced) => {
    expect(place(ray('x86:1', {}), IMAGES, { customResources: { ...customResources, ...more } }).changed).toBe(
      isPlaced,
    );
  });

  test('gets no warning for the usual tolerations that it has no field for', () => {
    expect(place(object, IMAGES, { customResources }).warnings).toEqual([]);
  });

  describe('with an image in parts', () => {
    const values = [{ at: 'spec.values', images: ['image', 'proxy'], affinity: 'affinity' }];
    const options = { customResources: { 'helm.toolkit.fluxcd.io/HelmRelease': { pods: values } } };
    const release = (image: object, more = {}) =>
      custom('helm.toolkit.fluxcd.io/HelmRelease', { values: { image, ...more } });
    const digest = digestOf('a');

    test.each([
      [{ repository: 'arm', tag: '1', pullPolicy: 'Always' }, 'arm:1'],
      [{ registry: 'quay.io', repository: 'a/b', tag: 16, digest: '' }, 'quay.io/a/b:16'],
      [{ repository: 'arm', tag: '1', digest }, `arm:1@${digest}`],
      [{ repository: 'arm', digest }, `arm@${digest}`],
      [{ repository: 'arm:1' }, 'arm:1'],
    ])('%j is read as %s, and stays as it is', (image, name) => {
      const { spec, warnings } = place(release(image), { [name]: answer([ARM64], { digest }) }, options);
      expect([admitted(spec.spec.values), spec.spec.values.image, warnings]).toEqual([['arm64'], image, []]);
      expect(place(release(image), { [name]: failed('TIMEOUT') }, { ...options, previous: spec }).spec).toEqual(spec);
    });

    test('is not pinned, though a whole name beside it is', () => {
      const image = { repository: 'arm', tag: '1' };
      const placed = place(release(image, { proxy: 'both:1' }), IMAGES, { ...options, pin: true });
      expect(placed.spec.spec.values).toMatchObject({ image, proxy: `both:1@${answer(IMAGES['both:1']).digest}` });
      expect(placed.warnings).toMatchObject([{ code: 'NOT_PINNED', image: 'arm:1' }]);
    });

    test('may hold a variable in a file', async () => {
      const image = { repository: 'arm', tag: '${TAG}' };
      const given = { ...options, sources: [], overrides: IMAGES, env: { TAG: '1' } };
      const { spec } = parse((await placeFile(stringify(release(image)), given)).text);
      expect([admitted(spec.values), spec.values.image]).toEqual([['arm64'], image]);
    });

    test.each([{ repository: 'localhost:5000/arm', tag: '' }, { tag: '1' }])(
      '%j leaves the rest to the chart',
      (image) => {
        expect(place(release(image), {}, options)).toMatchObject({
          changed: false,
          warnings: [{ code: 'NOT_PLACED' }],
        });
      },
    );

    test('is refused if YAML may have cut its tag short', () => {
      expect(thrown(() => place(release({ repository: 'arm', tag: 1.1 }), IMAGES, options))).toMatchObject({
        code: 'INVALID_SPEC',
        path: ['spec', 'values', 'image', 'tag'],
      });
    });
  });

  test.each([
    ['yes', /must be true, false or an object/],
    [{ RayCluster: true }, /such as "ray.io\/RayCluster"/],
    [{ 'apps/Deployment': true }, /custom resource/],
    [{ 'ray.io/RayClusters': true }, /no built-in description of "ray.io\/RayClusters"/],
    [{ 'a.io/B': {} }, /needs `templates` or `pods`/],
    [{ 'a.io/B': { templates: ['spec..a'] } }, /must be a path/],
    [{ 'a.io/B': { pods: [{ at: 'spec', images: ['image'] }] } }, /affinity` must be the path of one field/],
    [{ '*': { templates: ['a'] } }, /only true/],
  ])('%j is refused', (given, message) => {
    expect(thrown(() => place(object, IMAGES, { customResources: given }))).toMatchObject({
      code: 'INVALID_OPTION',
      message: expect.stringMatching(message),
    });
  });
});

describe("an operator's limits", () => {
  const live = (object: any) => ({ ...object, metadata: { ...object.metadata, uid: '1' } });

  test.each([
    ['jobset.x-k8s.io/JobSet', 'replicatedJobs.0.template.spec.template'],
    ['batch.volcano.sh/Job', 'tasks.0.template'],
    ['apps.kruise.io/AdvancedCronJob', 'template.jobTemplate.spec.template'],
    ['agones.dev/GameServerSet', 'template.spec.template'],
  ])('a live %s keeps its templates', (name, path) => {
    const object = custom(name, nest(path, template('x86:1')));
    expect(place(live(object), IMAGES, ALL)).toMatchObject({
      changed: false,
      warnings: [{ code: 'PLACEMENT_IMMUTABLE' }],
    });
    const previous = live(place(object, IMAGES, ALL).spec);
    expect(place(object, { 'x86:1': [AMD, ARM64] }, { ...ALL, previous }).spec.spec).toEqual(previous.spec);
  });

  test('a live SparkApplication is not run again for its placement', () => {
    const object = custom('sparkoperator.k8s.io/SparkApplication', { image: 'x86:1', driver: {} });
    expect(place(live(object), IMAGES)).toMatchObject({
      changed: false,
      warnings: [{ code: 'PLACEMENT_IMMUTABLE', message: expect.stringContaining('again') }],
    });
  });

  describe.each([
    ['StatefulSet', 'spec', { rollingUpdate: { podUpdatePolicy: 'InPlaceOnly' } }],
    ['CloneSet', 'spec', { type: 'InPlaceOnly' }],
    ['UnitedDeployment', 'spec.template.cloneSetTemplate.spec', { type: 'InPlaceOnly' }],
  ])('a Kruise %s with InPlaceOnly', (kind, path, strategy) => {
    const set = (image: string, updateStrategy: object = strategy) => ({
      ...custom(`apps.kruise.io/${kind}`, {}),
      ...nest(path, { updateStrategy, template: template(image) }),
    });
    const podIn = (object: any) => at(object, path).template.spec;
    const previous = live(place(set('x86:1'), IMAGES).spec);

    test('keeps its placement while it has that strategy', () => {
      expect(place(live(set('x86:1')), IMAGES)).toMatchObject({
        changed: false,
        warnings: [{ code: 'PLACEMENT_IMMUTABLE', message: expect.stringContaining('InPlaceOnly') }],
      });
      const placed = place(set('both:1'), IMAGES, { previous });
      expect([podIn(placed.spec), codes(placed)]).toEqual([
        { ...podIn(previous), ...podSpec('both:1') },
        ['PLACEMENT_IMMUTABLE'],
      ]);
      expect(thrown(() => place(set('arm:1'), IMAGES, { previous })).code).toBe('NO_COMMON_PLATFORM');
      expect(admitted(podIn(place(set('arm:1', {}), IMAGES, { previous }).spec))).toEqual(['arm64']);
    });

    test('takes a new image or a pin that needs the same nodes', () => {
      const placed = place(set('x86:2'), { 'x86:2': [AMD] }, { previous, pin: true });
      const pinned = podSpec(`x86:2@${answer([AMD]).digest}`);
      expect([podIn(placed.spec), placed.warnings]).toEqual([{ ...podIn(previous), ...pinned }, []]);
    });
  });

  describe('a Knative Service', () => {
    const service = (fields = {}, image = 'arm:1') =>
      custom('serving.knative.dev/Service', { template: { spec: podSpec(image, fields) } });
    const requested = { customResources: { 'serving.knative.dev/Service': true } };
    const fieldsOf = (object: any, options = {}) => {
      const placed = place(object, IMAGES, options);
      return [...Object.keys(placed.spec.spec.template.spec).slice(1), ...codes(placed)];
    };

    test.each([{}, { tolerate: true }, { customResources: false }])('is left alone with %j', (options) => {
      expect(place(service(), IMAGES, options)).toMatchObject({
        changed: false,
        warnings: [{ code: 'NOT_PLACED', message: expect.stringContaining('kubernetes.podspec-affinity') }],
      });
    });

    test('gets no warning if it needs no rule', () => {
      expect(fieldsOf(service({}, 'both:1'), { fleet: [AMD, ARM64] })).toEqual([]);
    });

    test('gets each field only on request, or if it is seen to take that one', () => {
      const zoned = service(requiring(term(rule('zone', 'Exists'))));
      expect([
        fieldsOf(service(), requested),
        fieldsOf(service(), ALL),
        fieldsOf(zoned),
        fieldsOf(service(), { previous: live(zoned) }),
      ]).toEqual(Array(4).fill(['affinity']));
      expect(fieldsOf(service(), { ...requested, tolerate: true })).toEqual(['affinity', 'tolerations']);
      const tolerant = place(service({ tolerations: [{ key: 'spot' }] }), IMAGES, requested);
      expect(tolerant.spec.spec.template.spec.tolerations).toHaveLength(2);
    });
  });

  test('Knative needs a new name for a new revision', () => {
    const service = (name?: string) =>
      custom('serving.knative.dev/Service', { template: { metadata: { name }, ...template('arm:1') } });
    const first = place(service('a'), IMAGES, ALL);
    const update = (name?: string) => place(service(name), { 'arm:1': [AMD] }, { previous: live(first.spec) });
    expect([admitted(update('a').spec), codes(update('a'))]).toEqual([['arm64'], ['PLACEMENT_IMMUTABLE']]);
    for (const name of ['b', undefined])
      expect([admitted(update(name).spec), codes(update(name))]).toEqual([['amd64'], ['PLATFORM_LOST']]);
  });

  test('a Knative Service that is read back and given a new image is placed, as it needs a new name anyway', () => {
    const service = custom('serving.knative.dev/Service', {
      template: { metadata: { name: 'a' }, ...template('x86:1') },
    });
    const edited = edit(live(place(service, IMAGES, ALL).spec), ({ containers }) => (containers[0].image = 'arm:1'));
    expect(admitted(place(edited, IMAGES).spec)).toEqual(['arm64']);
  });

  test('a Volcano Job with one new image has all of its pods placed, since it must be created anew', () => {
    const job = (image: string) =>
      custom('batch.volcano.sh/Job', { tasks: ['x86:1', image].map((each) => ({ template: template(each) })) });
    const { spec } = place(job('arm:1'), IMAGES, { ...ALL, previous: live(job('both:1')) });
    expect(spec.spec.tasks.map((task: any) => admitted(task.template))).toEqual([['amd64'], ['arm64']]);
  });

  test('a kind that reuses a built-in name finds its own `previous` in a List', () => {
    const items = [
      ['apps/StatefulSet', 'x86:1'],
      ['apps.kruise.io/StatefulSet', 'arm:1'],
    ].map(([name, image]) => custom(name, { template: template(image) }));
    const previous = place({ kind: 'List', items }, IMAGES).spec;
    expect(place({ kind: 'List', items }, DOWN, { previous }).spec).toEqual(previous);
  });

  test('a Spark role with placement in its template is left alone, since ours would replace that', () => {
    const driver = { template: { spec: requiring(term(rule('zone', 'In', 'eu'))) } };
    const placed = place(
      custom('sparkoperator.k8s.io/SparkApplication', { image: 'x86:1', driver, executor: {} }),
      IMAGES,
      ALL,
    );
    expect([placed.spec.spec.driver, admitted(placed.spec.spec.executor)]).toEqual([driver, ['amd64']]);
    expect(placed.warnings).toMatchObject([
      { code: 'NOT_PLACED', message: expect.stringContaining('spec.driver.template.spec.affinity') },
    ]);
  });

  test("a DeploymentConfig's image trigger gets a warning", () => {
    const object = custom('apps.openshift.io/DeploymentConfig', {
      template: template('x86:1'),
      triggers: [{ imageChangeParams: {} }],
    });
    expect(codes(place(object, IMAGES))).toEqual(['NOT_PLACED']);
  });
});
