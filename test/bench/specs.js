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

/** The review of a Deployment's new pod, with the defaults and the token volume that the API server has added by then. */
export function podReview(image, number) {
  const { metadata, spec } = deployment(image).spec.template;
  const volume = `kube-api-access-${number}`;
  const sources = [
    { serviceAccountToken: { expirationSeconds: 3607, path: 'token' } },
    { configMap: { name: 'kube-root-ca.crt', items: [{ key: 'ca.crt', path: 'ca.crt' }] } },
    {
      downwardAPI: { items: [{ path: 'namespace', fieldRef: { apiVersion: 'v1', fieldPath: 'metadata.namespace' } }] },
    },
  ];
  const container = {
    ...spec.containers[0],
    volumeMounts: [{ name: volume, readOnly: true, mountPath: '/var/run/secrets/kubernetes.io/serviceaccount' }],
    terminationMessagePath: '/dev/termination-log',
    terminationMessagePolicy: 'File',
    imagePullPolicy: 'IfNotPresent',
  };
  const tolerations = ['not-ready', 'unreachable'].map((state) => ({
    key: `node.kubernetes.io/${state}`,
    operator: 'Exists',
    effect: 'NoExecute',
    tolerationSeconds: 300,
  }));
  const defaults = {
    restartPolicy: 'Always',
    dnsPolicy: 'ClusterFirst',
    serviceAccountName: 'default',
    securityContext: {},
    schedulerName: 'default-scheduler',
  };
  const owned = {
    ...metadata,
    generateName: 'web-5d9c7b8f6d-',
    ownerReferences: [
      { apiVersion: 'apps/v1', kind: 'ReplicaSet', name: 'web-5d9c7b8f6d', uid: 'owner', controller: true },
    ],
  };
  const podSpec = { ...spec, ...defaults, containers: [container] };
  const managedFields = [
    {
      manager: 'kube-controller-manager',
      operation: 'Update',
      time: TIME,
      fieldsV1: fieldsOf({ metadata: owned, spec: podSpec }),
    },
  ];
  const object = {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { ...owned, namespace: 'shop', managedFields },
    spec: { ...podSpec, tolerations, volumes: [{ name: volume, projected: { sources, defaultMode: 420 } }] },
    status: {},
  };
  const [kind, resource] = [
    { group: '', version: 'v1', kind: 'Pod' },
    { group: '', version: 'v1', resource: 'pods' },
  ];
  const userInfo = {
    username: 'system:serviceaccount:kube-system:replicaset-controller',
    groups: ['system:serviceaccounts', 'system:authenticated'],
  };
  const request = {
    uid: `request-${number}`,
    kind,
    resource,
    requestKind: kind,
    requestResource: resource,
    namespace: 'shop',
    operation: 'CREATE',
    userInfo,
  };
  return {
    apiVersion: 'admission.k8s.io/v1',
    kind: 'AdmissionReview',
    request: { ...request, object, oldObject: null, dryRun: false },
  };
}

/** The tree of field names that `managedFields` keeps. */
function fieldsOf(value) {
  if (typeof value !== 'object') return {};
  const prefix = Array.isArray(value) ? 'k:' : 'f:';
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [prefix + key, fieldsOf(inner)]));
}

/** A running pod as `kubectl get pods` prints it. */
export function storedPod(image, number) {
  const { metadata, spec } = podReview(image, number).request.object;
  const types = ['PodReadyToStartContainers', 'Initialized', 'Ready', 'ContainersReady', 'PodScheduled'];
  const conditions = types.map((type) => ({ type, status: 'True', lastProbeTime: null, lastTransitionTime: TIME }));
  const state = { running: { startedAt: TIME } };
  const containerStatuses = [{ name: 'web', image, ready: true, restartCount: 0, started: true, state }];
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { ...metadata, managedFields: undefined, name: `web-${number}`, creationTimestamp: TIME },
    spec,
    status: { phase: 'Running', podIP: '10.0.0.5', startTime: TIME, conditions, containerStatuses },
  };
}
