// What store-release.ts has a release place. No test reads this file, so a change here affects only later releases.
// Each case must also admit linux/amd64 or Windows Server 2025, since the tests give it a new image for those.

export interface Case {
  name: string;
  input: any;
  options?: object;
  /** The first release that can place it. */
  since?: string;
  /** Makes the case an update: the release first placed the input while its images had these platforms. */
  earlierPlatforms?: string[];
}

const [AMD, ARM64, ARM7] = ['linux/amd64', 'linux/arm64', 'linux/arm/v7'];
const [WIN2019, WIN2022] = ['windows(10.0.17763.6532)/amd64', 'windows(10.0.20348.2849)/amd64'];

const [WEB, TOOL, LATEST, WINDOWS, MIXED, SPARSE, GONE] = [
  'web:1',
  'tool:1',
  'edge:latest',
  'iis:1',
  'mixed:1',
  'sparse:1',
  'gone:1',
].map((name) => `registry.example/${name}`);

export const IMAGES: Record<string, { platforms: string[]; absent?: string[] }> = {
  [WEB]: { platforms: [AMD, ARM64, ARM7] },
  [TOOL]: { platforms: [AMD] },
  [LATEST]: { platforms: [AMD, ARM64] },
  [WINDOWS]: { platforms: [WIN2019, WIN2022] },
  [MIXED]: { platforms: [AMD, ARM64, WIN2022] },
  [SPARSE]: { platforms: [AMD, 'linux/arm/v6'], absent: [ARM7] },
  'docker.io/library/nginx:1': { platforms: [AMD, ARM64, 'linux/386'] },
};

const since = '1.1.0';
const fleet = [AMD, ARM64];
const windows = { buildLabel: 'windows-build' };

function service(Image: string, Placement?: object, fields?: object, container?: object) {
  return { Name: 'app', TaskTemplate: { ContainerSpec: { Image, ...container }, Placement }, ...fields };
}

const GLOBAL = { Mode: { Global: {} } };
const constraints = (...Constraints: string[]) => ({ Constraints });

const SERVICES: Case[] = [
  {
    name: 'replicated',
    input: service(WEB, undefined, { Labels: { team: 'a' }, Mode: { Replicated: { Replicas: 2 } } }),
  },
  { name: 'not pinned', input: service(WEB, constraints('node.role==worker')), options: { pin: false } },
  { name: 'digest-only', input: service(WEB), options: { pin: 'digest-only' } },
  { name: "Docker Hub's short name", input: service('nginx:1') },
  { name: "Docker Hub's full name", input: service('docker.io/library/nginx:1') },
  { name: 'global, one architecture', input: service(TOOL, constraints('node.labels.zone != lab'), GLOBAL) },
  { name: 'global, several architectures', input: service(WEB, undefined, GLOBAL) },
  { name: 'replicated job', input: service(TOOL, undefined, { Mode: { ReplicatedJob: {} } }) },
  { name: 'global job', input: service(TOOL, undefined, { Mode: { GlobalJob: {} } }) },
  { name: 'plugin', input: { Name: 'app', TaskTemplate: { Runtime: 'plugin', PluginSpec: { Remote: TOOL } } } },
  { name: 'fallback platforms', input: service(GONE), options: { fallback: { platforms: [ARM64] } } },
  {
    name: 'fallback constraints',
    input: service(GONE, constraints('node.role==worker')),
    options: { fallback: { constraints: ['node.labels.pool==any', 'node.platform.arch==arm64'] } },
  },
  { name: 'decided by its own constraint', input: service(GONE, constraints('node.platform.arch==x86_64')) },
  { name: 'override', input: service(TOOL), options: { overrides: { [TOOL]: [ARM7] } } },
  { name: 'narrowed by an option', input: service(WEB, undefined, GLOBAL), options: { platforms: [AMD, ARM64] } },
  { name: 'rewritten constraint', input: service(WEB, constraints('node.role==worker', 'node.platform.arch==amd64')) },
  {
    name: 'rewritten constraint that another implies',
    input: service(WEB, constraints('node.platform.arch==amd64', 'node.platform.arch==x86_64')),
  },
  {
    name: 'own Platforms',
    input: service(WEB, { Platforms: ['amd64', 'arm64'].map((Architecture) => ({ Architecture, OS: 'linux' })) }),
  },
  { name: 'Windows', input: service(WINDOWS), options: { windows } },
  { name: 'Windows with no build label', input: service(WINDOWS) },
  {
    name: 'Windows under Hyper-V',
    input: service(WINDOWS, undefined, {}, { Isolation: 'hyperv' }),
    options: { windows },
  },
  {
    name: 'rewritten os_version',
    input: service(WINDOWS, constraints('node.platform.os_version>=10.0.20348')),
    options: { windows },
  },
  { name: 'Linux and Windows', input: service(MIXED, undefined, GLOBAL), options: { windows } },
  { name: 'lost a platform', input: service(TOOL), options: { pin: false }, earlierPlatforms: [AMD, ARM64] },
  { name: 'fleet, all fit', since, input: service(WEB, undefined, GLOBAL), options: { fleet } },
  { name: 'fleet, one fits', since, input: service(TOOL, undefined, GLOBAL), options: { fleet } },
  { name: 'unusable entry', since, input: service(SPARSE), options: { verify: 'present' } },
];

function pod(images: string | string[], fields?: object) {
  return { containers: [images].flat().map((image, at) => ({ name: `c${at}`, image })), ...fields };
}

const template = (images: string | string[], fields?: object) => ({
  metadata: { labels: { app: 'app' } },
  spec: pod(images, fields),
});

function object(apiVersion: string, kind: string, spec: object, metadata?: object) {
  return { apiVersion, kind, metadata: { name: 'app', ...metadata }, spec };
}

const deployment = (images: string | string[], fields?: object) =>
  object('apps/v1', 'Deployment', { template: template(images, fields) });

const rule = (key: string, operator: string, ...values: string[]) => ({ key, operator, values });

function requiring(...terms: object[][]) {
  const nodeSelectorTerms = terms.map((matchExpressions) => ({ matchExpressions }));
  return { affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } } };
}

const LIVE = { uid: '5c1d7a52-0000-4000-8000-000000000001' };

const WORKLOADS: Case[] = [
  ...['Deployment', 'StatefulSet', 'DaemonSet', 'ReplicaSet'].map((kind) => ({
    name: kind,
    input: object('apps/v1', kind, { template: template(WEB) }),
  })),
  { name: 'ReplicationController', input: object('v1', 'ReplicationController', { template: template(TOOL) }) },
  { name: 'Job', input: object('batch/v1', 'Job', { template: template(TOOL) }) },
  { name: 'CronJob', input: object('batch/v1', 'CronJob', { jobTemplate: { spec: { template: template(TOOL) } } }) },
  { name: 'Pod', input: object('v1', 'Pod', pod(TOOL)) },
  {
    name: 'PodTemplate',
    input: { apiVersion: 'v1', kind: 'PodTemplate', metadata: { name: 'app' }, template: template(TOOL) },
  },
  { name: 'List', input: { apiVersion: 'v1', kind: 'List', items: [deployment(WEB), object('v1', 'Service', {})] } },
  {
    name: 'several images',
    input: deployment([WEB, 'nginx:1'], { initContainers: [{ name: 'init', image: LATEST }] }),
  },
  { name: 'pinned', input: deployment([WEB, 'nginx:1']), options: { pin: true } },
  { name: 'digest-only', input: deployment([LATEST, 'nginx:1']), options: { pin: 'digest-only' } },
  {
    name: 'own affinity',
    input: deployment(WEB, {
      nodeSelector: { pool: 'shop' },
      ...requiring([rule('zone', 'In', 'eu')], [rule('kubernetes.io/arch', 'NotIn', 'arm')]),
    }),
  },
  {
    name: 'own term that the image rules out',
    input: deployment(TOOL, requiring([rule('kubernetes.io/arch', 'In', 'arm64')], [rule('zone', 'In', 'eu')])),
  },
  { name: 'fallback platforms', input: deployment([WEB, GONE]), options: { fallback: { platforms: [ARM64] } } },
  {
    name: 'fallback selector',
    input: deployment(GONE, { nodeSelector: { zone: 'eu' } }),
    options: { fallback: { nodeSelector: { pool: 'any' } } },
  },
  { name: 'Windows', input: deployment(WINDOWS, { os: { name: 'windows' } }) },
  { name: 'Windows under Hyper-V', input: deployment(WINDOWS), options: { windows: { isolation: 'hyperv' } } },
  { name: 'Linux and Windows', input: deployment(MIXED, requiring([rule('zone', 'In', 'eu')])) },
  { name: 'Rollout', input: object('argoproj.io/v1alpha1', 'Rollout', { template: template(TOOL) }) },
  { name: 'live Job', since, input: object('batch/v1', 'Job', { template: template(TOOL) }, LIVE) },
  {
    name: 'live Job that is suspended',
    since,
    input: object('batch/v1', 'Job', { suspend: true, template: template(TOOL) }, LIVE),
  },
  {
    name: 'live Pod with a scheduling gate',
    since,
    input: object('v1', 'Pod', pod(TOOL, { schedulingGates: [{ name: 'example.com/wait' }] }), LIVE),
  },
  {
    name: 'tolerate and prefer',
    since,
    input: deployment(WEB, { tolerations: [{ key: 'team', operator: 'Exists' }] }),
    options: { tolerate: true, prefer: ['arm64'] },
  },
  { name: 'fleet, all fit', since, input: deployment(WEB), options: { fleet } },
  { name: 'fleet, one fits', since, input: deployment(TOOL), options: { fleet } },
  { name: 'unusable entry', since, input: deployment(SPARSE), options: { verify: 'present' } },
  ...[
    object('ray.io/v1', 'RayCluster', {
      headGroupSpec: { template: template(TOOL) },
      workerGroupSpecs: [{ groupName: 'small', template: template(WEB) }],
    }),
    object('monitoring.coreos.com/v1', 'Prometheus', { image: LATEST }),
    object('sparkoperator.k8s.io/v1beta2', 'SparkApplication', { image: TOOL, driver: {}, executor: { image: WEB } }),
  ].map((input) => ({ name: input.kind, since, input, options: { customResources: true } })),
];

const STACK = `# The shop
services:
  web:
    image: ${WEB} # for every node
    deploy:
      replicas: 2
      labels: [team=a]
      placement:
        constraints: [node.role == worker]
  tool:
    image: "${TOOL}"
    secrets:
      - { source: key, mode: 0400 }
  built:
    build: .
`;

const ANCHORS = `x-deploy: &deploy
  mode: global
  labels:
    team: a
x-defaults: &defaults
  deploy:
    placement:
      constraints:
        - node.labels.zone==\${ZONE:-eu}
services:
  agent:
    image: \${REGISTRY}/tool:\${TAG:-1}
    deploy: *deploy
  worker:
    <<: *defaults
    image: ${LATEST}
`;

const MANIFESTS = `# Source: shop/templates/web.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  template:
    metadata:
      annotations:
        team: a # who is paged
    spec:
      containers:
      - name: web
        image: ${WEB}
---
apiVersion: v1
kind: Service
metadata: { name: web }
---
apiVersion: batch/v1
kind: CronJob
metadata: { name: report }
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers: [{ name: report, image: ${TOOL} }]
`;

const json = (value: unknown) => `${JSON.stringify(value, null, 2)}\n`;

const FILES: Case[] = [
  { name: 'stack', input: STACK },
  { name: 'stack, pinned', input: STACK, options: { pin: true } },
  { name: 'stack with anchors and variables', input: ANCHORS, options: { env: { REGISTRY: 'registry.example' } } },
  {
    name: 'stack with a fallback and CRLF',
    input: `services:\r\n  app:\r\n    image: ${GONE}\r\n`,
    options: { fallback: { platforms: [ARM64], constraints: ['node.labels.pool==any'] } },
  },
  { name: 'stack for Windows', input: `services:\n  app:\n    image: ${WINDOWS}\n`, options: { windows } },
  { name: 'stack with a fleet', since, input: STACK, options: { fleet } },
  { name: 'several documents', input: MANIFESTS },
  { name: 'several documents, digest-only', input: MANIFESTS, options: { pin: 'digest-only' } },
  { name: 'Kubernetes JSON', input: json({ apiVersion: 'v1', kind: 'List', items: [deployment(TOOL)] }) },
  { name: 'docker service inspect', input: json([{ ID: 'id', Spec: service(TOOL, undefined, GLOBAL) }]) },
];

export const CASES = [
  { file: 'services.yaml', verb: 'placeService', cases: SERVICES },
  { file: 'workloads.yaml', verb: 'placeWorkload', cases: WORKLOADS },
  { file: 'files.yaml', verb: 'placeFile', cases: FILES },
];
