import { checkKubernetesNodes, findImages, placeFile } from 'image-placement';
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
  ['serving.knative.dev/Service', 'template'],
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
  ['trainer.kubeflow.org/TrainingRuntime', 'template.spec.replicatedJobs.0.template.spec.template'],
  ['ray.io/RayJob', 'submitterPodTemplate'],
  ['ray.io/RayJob', 'rayClusterSpec.workerGroupSpecs.0.template'],
  ['ray.io/RayService', 'rayClusterConfig.headGroupSpec.template'],
  ['batch.volcano.sh/Job', 'tasks.0.template'],
  ['batch.volcano.sh/CronJob', 'jobTemplate.spec.tasks.0.template'],
  ['agones.dev/GameServer', 'template'],
  ['agones.dev/Fleet', 'template.spec.template'],
  ['agones.dev/GameServerSet', 'template.spec.template'],
  ['postgresql.cnpg.io/Pooler', 'template'],
])('%s is placed at %s, and without being asked only as the first release did', (name, path) => {
  const object = custom(name, nest(path, template('arm:1')));
  const { spec, warnings } = place(object, IMAGES, ALL);
  expect([admitted(at(spec.spec, path)), Object.keys(at(spec.spec, path).metadata.annotations)]).toEqual([
    ['arm64'],
    [RECORD],
  ]);
  expect(codes({ warnings })).not.toContain('NOT_PLACED');
  expect(place(spec, IMAGES, { customResources: { [name]: true } }).changed).toBe(false);

  const unasked = place(object, IMAGES);
  expect(unasked.spec).toEqual(path === 'template' ? spec : object);
  expect(codes(unasked).includes('NOT_PLACED')).toBe(path !== 'template');
});

describe('an object with several pods', () => {
  const cluster = ray('x86:1', { a: 'arm:1', b: 'both:1' });
  const placed = place(cluster, IMAGES, ALL);

  test('has each placed by its own images', () => {
    expect(rayNodes(placed.spec)).toEqual([['amd64'], ['arm64'], ['amd64', 'arm64']]);
    expect([findImages(cluster), findImages(cluster, ALL)]).toEqual([[], ['x86:1', 'arm:1', 'both:1']]);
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
    expect(parse((await placeFile(stringify(cluster), options)).text)).toEqual(placed.spec);
  });

  test("notes each pod's guess apart, so that one fallback does not outlive its outage", () => {
    const guessed = place(
      cluster,
      { ...IMAGES, 'arm:1': DOWN['arm:1'] },
      { ...ALL, fallback: { platforms: [AMD] } },
    ).spec;
    const again = place(guessed, DOWN, { ...ALL, fallback: { platforms: ['linux/s390x'] } }).spec;
    expect(rayNodes(again)).toEqual([['amd64'], ['s390x'], ['amd64', 'arm64']]);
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
    expect(codes(checkKubernetesNodes(place(cluster, IMAGES), KUBE_NODES))).toEqual(['NOT_PLACED']);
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
    expect([spec.spec.image, Object.keys(spec.metadata.annotations)]).toEqual([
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

  test("leaves the other kinds alone, unless '*' is given too", () => {
    const cluster = ray('x86:1', {});
    expect(
      [customResources, { ...customResources, '*': true }].map(
        (given) => place(cluster, IMAGES, { customResources: given }).changed,
      ),
    ).toEqual([false, true]);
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
  ])('a live %s keeps its templates', (name, path) => {
    const object = custom(name, nest(path, template('x86:1')));
    expect(place(live(object), IMAGES, ALL)).toMatchObject({
      changed: false,
      warnings: [{ code: 'PLACEMENT_IMMUTABLE' }],
    });
    const previous = live(place(object, IMAGES, ALL).spec);
    expect(place(object, { 'x86:1': [AMD, ARM64] }, { ...ALL, previous }).spec.spec).toEqual(previous.spec);
  });

  test('Knative needs a feature flag, and a new name for a new revision', () => {
    const service = (name?: string) =>
      custom('serving.knative.dev/Service', { template: { metadata: { name }, ...template('arm:1') } });
    const first = place(service('a'), IMAGES, { tolerate: true });
    expect(first.warnings).toEqual([
      { code: 'MAY_BE_REFUSED', message: expect.stringMatching(/podspec-affinity and kubernetes.podspec-tolerations/) },
    ]);
    const update = (name?: string) => place(service(name), { 'arm:1': [AMD] }, { previous: live(first.spec) });
    expect([admitted(update('a').spec), codes(update('a'))]).toEqual([['arm64'], ['PLACEMENT_IMMUTABLE']]);
    for (const name of ['b', undefined])
      expect([admitted(update(name).spec), codes(update(name))]).toEqual([['amd64'], ['PLATFORM_LOST']]);
  });

  test('a Knative Service that is read back and given a new image is placed, as it needs a new name anyway', () => {
    const service = custom('serving.knative.dev/Service', {
      template: { metadata: { name: 'a' }, ...template('x86:1') },
    });
    const edited = edit(live(place(service, IMAGES).spec), ({ containers }) => (containers[0].image = 'arm:1'));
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
