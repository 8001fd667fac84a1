// Specs of an ordinary size, each with a rule of the user's own that placing has to keep.
const environment = { NODE_ENV: 'production', LOG_LEVEL: 'info', DATABASE_HOST: 'db.internal', PORT: '8080' };

export function service(image) {
  return {
    Name: 'web',
    Labels: { team: 'shop', tier: 'front' },
    TaskTemplate: {
      ContainerSpec: { Image: image, Env: Object.entries(environment).map((pair) => pair.join('=')) },
      Resources: { Limits: { NanoCPUs: 500_000_000, MemoryBytes: 268_435_456 } },
      RestartPolicy: { Condition: 'on-failure', MaxAttempts: 3 },
      Placement: { Constraints: ['node.labels.pool==general'] },
      Networks: [{ Target: 'front' }],
    },
    Mode: { Replicated: { Replicas: 3 } },
    EndpointSpec: { Ports: [{ Protocol: 'tcp', TargetPort: 8080, PublishedPort: 80 }] },
  };
}

export function deployment(image) {
  const labels = () => ({ app: 'web', team: 'shop' });
  const container = {
    name: 'web',
    image,
    ports: [{ containerPort: 8080 }],
    env: Object.entries(environment).map(([name, value]) => ({ name, value })),
    resources: { limits: { cpu: '500m', memory: '256Mi' } },
  };
  const nodeSelectorTerms = [{ matchExpressions: [{ key: 'pool', operator: 'In', values: ['general'] }] }];
  const affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };
  return {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name: 'web', namespace: 'shop', labels: labels() },
    spec: {
      replicas: 3,
      selector: { matchLabels: labels() },
      template: { metadata: { labels: labels() }, spec: { containers: [container], affinity } },
    },
  };
}

const TIME = '2026-01-01T00:00:00.123456789Z';

/** A service that was updated once, as the Engine API lists it. */
export function storedService(Spec, number) {
  const { EndpointSpec } = Spec;
  const VirtualIPs = ['ingress', 'front'].map((name) => ({ NetworkID: name.padEnd(25, '0'), Addr: '10.0.0.5/24' }));
  return {
    ID: `service-${number}`,
    Version: { Index: number },
    CreatedAt: TIME,
    UpdatedAt: TIME,
    Spec,
    PreviousSpec: Spec,
    Endpoint: { Spec: EndpointSpec, Ports: EndpointSpec.Ports, VirtualIPs },
    UpdateStatus: { State: 'completed', StartedAt: TIME, CompletedAt: TIME, Message: 'update completed' },
  };
}

/** A Deployment as `kubectl get` prints it after `kubectl apply`. */
export function storedDeployment(object, number) {
  const annotations = { 'kubectl.kubernetes.io/last-applied-configuration': JSON.stringify(object) };
  const condition = (type) => ({ type, status: 'True', lastUpdateTime: TIME, lastTransitionTime: TIME, reason: type });
  const strategy = { type: 'RollingUpdate', rollingUpdate: { maxSurge: '25%', maxUnavailable: '25%' } };
  return {
    ...object,
    metadata: { ...object.metadata, name: `app-${number}`, uid: `uid-${number}`, creationTimestamp: TIME, annotations },
    spec: { ...object.spec, strategy, progressDeadlineSeconds: 600, revisionHistoryLimit: 10 },
    status: { replicas: 3, readyReplicas: 3, conditions: ['Available', 'Progressing'].map(condition) },
  };
}

/** A Kubernetes node with the fields that a kubelet reports. */
export function storedNode(name, labels, platform, images) {
  const resources = { cpu: '4', memory: '16093268Ki', pods: '110', 'ephemeral-storage': '104845292Ki' };
  const conditions = ['MemoryPressure', 'DiskPressure', 'PIDPressure', 'Ready'].map((type) => ({
    type,
    status: type === 'Ready' ? 'True' : 'False',
    lastHeartbeatTime: TIME,
    lastTransitionTime: TIME,
    reason: `Kubelet${type}`,
    message: `kubelet is posting its ${type} status`,
  }));
  const ids = Object.fromEntries(['machineID', 'systemUUID', 'bootID'].map((field) => [field, name.padEnd(36, '0')]));
  const versions = { kernelVersion: '6.1.0', containerRuntimeVersion: 'containerd://2.1.4', kubeletVersion: 'v1.34.3' };
  return {
    apiVersion: 'v1',
    kind: 'Node',
    metadata: { name, uid: `uid-${name}`, creationTimestamp: TIME, labels },
    spec: { podCIDR: '10.0.0.0/24', podCIDRs: ['10.0.0.0/24'] },
    status: {
      capacity: resources,
      allocatable: resources,
      conditions,
      addresses: [
        { type: 'InternalIP', address: '192.0.2.1' },
        { type: 'Hostname', address: name },
      ],
      nodeInfo: { ...ids, ...versions, ...platform },
      images,
    },
  };
}
