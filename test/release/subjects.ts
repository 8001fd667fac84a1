import { stringify } from 'yaml';
import type { Call } from './corrections.js';
import { documentsOf } from './documents.js';

// Random services, workloads and files, and the edits that people make to them.

export class Dice {
  constructor(private readonly next: () => number) {}
  pick = <T>(...choices: T[]): T => choices[this.next() % choices.length];
  oneIn = (count: number) => this.next() % count === 0;
  /** Keeps each choice with a chance of one in `count`. */
  some = <T>(count: number, choices: T[]): T[] => choices.filter(() => this.oneIn(count));
  maybe = <T>(count: number, value: T) => (this.oneIn(count) ? value : undefined);
}

export interface Subject {
  verb: Call['verb'];
  create(dice: Dice): any;
  /** Changes a copy, as its owner might between two deployments. */
  edit(value: any, dice: Dice): any;
}

export const IMAGES = ['app:1', 'docker.io/team/db:1', 'registry.example:5000/tool', 'team/side:1'];

const CONSTRAINTS = [
  'node.role==worker',
  'node.labels.zone != edge',
  'node.platform.arch!=arm',
  'node.platform.arch != arm64',
  'node.platform.arch==amd64',
  'node.platform.os==linux',
  'node.platform.os_version>=1809',
  'zone==edge',
];

const plain = (value: unknown) => JSON.parse(JSON.stringify(value));

function createService(dice: Dice) {
  const Image = dice.pick(...IMAGES);
  const container = {
    Image,
    Isolation: dice.maybe(8, 'hyperv'),
    Mounts: dice.maybe(20, [{ Type: 'npipe', Source: String.raw`\\.\pipe\engine` }]),
  };
  const Platforms = dice.some(2, [
    { Architecture: 'amd64', OS: 'linux' },
    { Architecture: 'arm64', OS: 'linux' },
    { Architecture: 'unknown', OS: 'unknown' },
  ]);
  return plain({
    Name: 'web',
    Labels: dice.pick<any>(undefined, null, {}, { team: 'a' }, { 'com.docker.stack.image': Image }),
    TaskTemplate: {
      Placement: dice.maybe(2, { Constraints: dice.some(7, CONSTRAINTS), Platforms: dice.maybe(3, Platforms) }),
      ...(dice.oneIn(20) ? { PluginSpec: { Remote: Image } } : { ContainerSpec: container }),
    },
    Mode: dice.pick(undefined, { Replicated: { Replicas: 2 } }, { Global: {} }, { GlobalJob: {} }),
  });
}

function editService(spec: any, dice: Dice) {
  const placement = (spec.TaskTemplate.Placement ??= {});
  dice.pick<() => unknown>(
    () => (placement.Constraints = [...(placement.Constraints ?? []), dice.pick(...CONSTRAINTS)]),
    () => placement.Constraints?.sort().pop(),
    () => placement.Platforms?.pop(),
    () => (spec.Mode = dice.pick({ Global: {} }, { Replicated: {} })),
    () => (spec.Labels = dice.pick({}, { 'image-placement.record': '{"v":1}' })),
  )();
  return spec;
}

const RULES = [
  { key: 'zone', operator: 'In', values: ['eu'] },
  { key: 'pool', operator: 'Exists' },
  { key: 'kubernetes.io/arch', operator: 'In', values: ['amd64', 'arm64'] },
  { key: 'kubernetes.io/arch', operator: 'NotIn', values: ['arm'] },
  { key: 'kubernetes.io/os', operator: 'In', values: ['linux'] },
];

export const runtimeClass = (dice: Dice) => ({
  apiVersion: 'node.k8s.io/v1',
  kind: 'RuntimeClass',
  metadata: { name: 'special' },
  handler: dice.pick('runc', 'runhcs-wcow-hypervisor'),
  scheduling: { nodeSelector: dice.pick({}, { 'kubernetes.io/arch': 'amd64' }, { 'kubernetes.io/os': 'linux' }) },
});

function createWorkload(dice: Dice, name = 'web', mayLackKind = true) {
  const container = (id: string) => ({ name: id, image: dice.pick(...IMAGES) });
  const terms = dice.some(2, [0, 1]).map(() => ({ matchExpressions: dice.some(3, RULES) }));
  const required = { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: terms } };
  const spec = {
    containers: [container('main'), ...dice.some(3, [container('side')])],
    initContainers: dice.maybe(6, [container('init')]),
    volumes: dice.maybe(8, [{ name: 'data', image: { reference: dice.pick(...IMAGES) } }]),
    nodeSelector: dice.maybe(4, dice.pick({ 'kubernetes.io/os': 'linux' }, { 'kubernetes.io/arch': 'amd64' })),
    affinity: terms.length > 0 ? dice.maybe(2, { nodeAffinity: required }) : undefined,
    runtimeClassName: dice.maybe(4, 'special'),
    os: dice.maybe(12, { name: dice.pick('linux', 'windows') }),
  };
  const metadata = { name, namespace: dice.maybe(3, 'shop'), uid: dice.maybe(3, 'live') };
  const template = { metadata: dice.maybe(2, { labels: { app: name } }), spec };
  return plain(
    dice.pick<object>(
      { apiVersion: 'apps/v1', kind: dice.pick('Deployment', 'DaemonSet'), metadata, spec: { template } },
      { apiVersion: 'batch/v1', kind: 'Job', metadata, spec: { template } },
      { apiVersion: 'batch/v1', kind: 'CronJob', metadata, spec: { jobTemplate: { spec: { template } } } },
      { apiVersion: 'v1', kind: 'Pod', metadata, spec },
      { apiVersion: 'argoproj.io/v1alpha1', kind: 'Rollout', metadata, spec: { template } },
      ...(mayLackKind ? [dice.pick<object>(spec, { metadata, spec: { template } })] : []),
    ),
  );
}

function createObjects(dice: Dice) {
  const others = [runtimeClass(dice), { apiVersion: 'v1', kind: 'Service', metadata: { name: 'web' } }];
  const workloads = [createWorkload(dice, 'web', false), createWorkload(dice, 'db')];
  return [...dice.some(2, others), ...workloads, ...dice.some(4, [runtimeClass(dice)])];
}

function podsIn(value: any): any[] {
  if (typeof value !== 'object' || value === null) return [];
  return value.containers ? [value] : Object.values(value).flatMap(podsIn);
}

function editWorkload(object: any, dice: Dice) {
  const pod = dice.pick(...podsIn(object));
  const terms = pod.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [];
  const rule = dice.pick(...RULES);
  dice.pick<() => unknown>(
    () => terms.forEach((term: any) => term.matchExpressions?.push(rule)),
    () => terms[0]?.matchExpressions?.push(rule),
    () => terms.push({ matchExpressions: [rule] }),
    () => terms.length > 1 && terms.shift(),
    () => delete pod.affinity,
    () => (pod.nodeSelector = { ...pod.nodeSelector, pool: 'edge' }),
    () => pod.containers.push({ name: `c${pod.containers.length}`, image: dice.pick(...IMAGES) }),
  )();
  return object;
}

function createStack(dice: Dice) {
  const shared = { mode: 'global', labels: dice.pick<object>(['team=a'], { team: 'a' }) };
  const service = () => ({
    image: dice.pick(...IMAGES, 'app:${TAG:-1}'),
    deploy: dice.pick<unknown>(undefined, shared, shared, { placement: { constraints: dice.some(7, CONSTRAINTS) } }),
    isolation: dice.maybe(10, 'hyperv'),
  });
  return { 'x-deploy': shared, services: { web: service(), built: dice.maybe(5, { build: '.' }), db: service() } };
}

function editStack(stack: any, dice: Dice) {
  const deploy = (stack.services[dice.pick('web', 'db')].deploy ??= {});
  const constraints = deploy.placement?.constraints ?? [];
  const edited = dice.oneIn(2) ? constraints.slice(1) : [...constraints, dice.pick(...CONSTRAINTS)];
  deploy.placement = { constraints: edited };
  return stack;
}

function write(documents: unknown[], dice: Dice): string {
  const style = { indent: dice.pick(2, 4), indentSeq: dice.oneIn(2), lineWidth: 0 };
  const text = dice.pick(
    () => documents.map((value) => `# A comment\n${stringify(value, style)}`).join('---\n'),
    () => documents.map((value) => stringify(value, style).replace(/image: .*/g, '$& # why')).join('---\n'),
    () => documents.map((value) => stringify(value, { ...style, collectionStyle: 'flow' })).join('---\n'),
    () => documents.map((value) => JSON.stringify(value, null, dice.pick(0, 2))).join('\n'),
  )();
  return dice.oneIn(5) ? text.replaceAll('\n', '\r\n') : text;
}

function fileOf(create: (dice: Dice) => unknown[], edit: (documents: any[], dice: Dice) => unknown): Subject {
  return {
    verb: 'placeFile',
    create: (dice) => write(create(dice), dice),
    edit(text, dice) {
      const documents = documentsOf(text);
      edit(documents, dice);
      return write(documents, dice);
    },
  };
}

const withVariable = (objects: unknown[]) => JSON.parse(JSON.stringify(objects).replace('"app:1"', '"app:${TAG:-1}"'));

export const SUBJECTS: Record<string, Subject> = {
  services: { verb: 'placeService', create: createService, edit: editService },
  workloads: { verb: 'placeWorkload', create: createWorkload, edit: editWorkload },
  lists: {
    verb: 'placeWorkload',
    create: (dice) => ({ kind: 'List', items: createObjects(dice) }),
    edit: editWorkload,
  },
  'stack files': fileOf(
    (dice) => [createStack(dice)],
    ([stack], dice) => editStack(stack, dice),
  ),
  'Kubernetes files': fileOf((dice) => {
    const objects = withVariable(createObjects(dice));
    return dice.oneIn(3) ? [{ kind: 'List', items: objects }] : objects;
  }, editWorkload),
  'service files': fileOf(
    (dice) => withVariable([dice.oneIn(2) ? createService(dice) : [{ ID: 'id', Spec: createService(dice) }]]),
    ([document], dice) => editService(document[0]?.Spec ?? document, dice),
  ),
};
