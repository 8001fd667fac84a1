export const podSpec = (...images: string[]) => ({
  containers: images.map((image, index) => ({ name: `c${index}`, image })),
});

/** Each built-in kind that holds a pod, as a function of the object's name and its pod spec. */
export const WORKLOADS = {
  Pod: (name, spec) => object('v1', 'Pod', name, { spec }),
  PodTemplate: (name, spec) => object('v1', 'PodTemplate', name, { template: template(name, spec) }),
  ReplicationController: (name, spec) =>
    object('v1', 'ReplicationController', name, { spec: { template: template(name, spec) } }),
  ReplicaSet: (name, spec) => controller('ReplicaSet', name, spec),
  Deployment: (name, spec) => controller('Deployment', name, spec),
  StatefulSet: (name, spec) => controller('StatefulSet', name, spec),
  DaemonSet: (name, spec) => controller('DaemonSet', name, spec),
  Job: (name, spec) => object('batch/v1', 'Job', name, { spec: job(name, spec) }),
  CronJob: (name, spec) =>
    object('batch/v1', 'CronJob', name, { spec: { schedule: '0 0 1 1 *', jobTemplate: { spec: job(name, spec) } } }),
};

/** The `{ metadata, spec }` from which an object's pods are made. */
export const templateOf = (workload) =>
  workload.spec?.jobTemplate?.spec.template ?? workload.spec?.template ?? workload.template ?? workload;

const object = (apiVersion, kind, name, fields) => ({ apiVersion, kind, metadata: { name }, ...fields });
const template = (name, spec) => ({ metadata: { labels: { app: name } }, spec });
const job = (name, spec) => ({ template: template(name, { ...spec, restartPolicy: 'Never' }) });
const controller = (kind, name, spec) =>
  object('apps/v1', kind, name, { spec: { selector: { matchLabels: { app: name } }, template: template(name, spec) } });
