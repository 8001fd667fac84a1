import type { CustomPod, CustomResource } from '../options.js';

// The custom resources that we know. The paths come from each project's CRD, and docs/custom-resources.md lists them.

export interface KnownPod extends CustomPod {
  /** The field, from the top of the object, that names the image if the first of `images` is not set. */
  defaultImage?: string;
  /** A node selector, from the top of the object, that holds for all of its pods and rules out their own. */
  sharedSelector?: string;
  /** Placement of the user's that we do not read, and that ours would replace. The pod is left alone if one is set. */
  unread?: readonly string[];
}

/** A case in which a pod is not placed by all that it runs. It holds if `if` is set and none of `unless` is. */
export interface Gap {
  if?: string;
  unless?: readonly string[];
  /** A sentence with no full stop. */
  problem: string;
}

export interface KnownKind extends CustomResource {
  pods?: readonly KnownPod[] | undefined;
  /** An image outside the templates, which runs in the first template's pod while the field `when` is true. */
  sidecar?: { image: string; when: string };
  gaps?: readonly Gap[];
  /** The operator reads the version from the image's tag. */
  needsTag?: boolean;
  /** When its webhook refuses any change to a live template: always, or while the template keeps its name. */
  immutable?: 'always' | 'if named';
  /** What the operator needs before it accepts a pod's affinity, node selector or tolerations. */
  featureFlags?: Readonly<Record<'affinity' | 'nodeSelector' | 'tolerations', string>>;
}

const TEMPLATE = { templates: ['spec.template'] };
const JOB_SET = 'spec.replicatedJobs[].template.spec.template';
const PLACEMENT = { affinity: 'affinity', tolerations: 'tolerations', nodeSelector: 'nodeSelector' };

const chosenUnless = (...fields: string[]): Gap => ({
  unless: fields,
  problem: `The operator chooses the image, since ${fields.join(' or ')} is not set`,
});

const kubeflow = (prefix: string): KnownKind => ({ templates: [`spec.${prefix}ReplicaSpecs.*.template`] });

const ray = (at: string, ...more: string[]): KnownKind => ({
  templates: [`${at}.headGroupSpec.template`, `${at}.workerGroupSpecs[].template`, ...more],
  sidecar: { image: `${at}.autoscalerOptions.image`, when: `${at}.enableInTreeAutoscaling` },
});

const monitoring = (...more: string[]): KnownKind => ({
  pods: [{ at: 'spec', images: ['image', 'containers[].image', 'initContainers[].image', ...more], ...PLACEMENT }],
  gaps: [chosenUnless('spec.image'), { ...chosenUnless('spec.thanos.image'), if: 'spec.thanos' }],
});

const SPARK_ROLES = ['driver', 'executor'];
const SPARK_TEMPLATE_FIELDS = ['template.spec.affinity', 'template.spec.nodeSelector'];

const sparkGaps = (role: string): Gap[] => [
  chosenUnless('spec.image', `spec.${role}.image`),
  ...SPARK_TEMPLATE_FIELDS.map((field) => ({
    if: `spec.${role}.${field}`,
    problem: `We do not read spec.${role}.${field}, which belongs beside the template`,
  })),
];

const spark = (role: string): KnownPod => ({
  at: `spec.${role}`,
  images: ['image', 'initContainers[].image', 'sidecars[].image'],
  defaultImage: 'spec.image',
  sharedSelector: 'spec.nodeSelector',
  unread: SPARK_TEMPLATE_FIELDS,
  ...PLACEMENT,
});

/** By `group/Kind`, since some operators reuse the names of built-in kinds. */
export const KNOWN_CUSTOM_KINDS: ReadonlyMap<string, KnownKind> = new Map(
  Object.entries({
    'agones.dev/Fleet': { templates: ['spec.template.spec.template'] },
    'agones.dev/GameServer': TEMPLATE,
    'agones.dev/GameServerSet': { templates: ['spec.template.spec.template'] },
    'apps.kruise.io/AdvancedCronJob': {
      templates: ['job', 'broadcastJob'].map((kind) => `spec.template.${kind}Template.spec.template`),
    },
    'apps.kruise.io/BroadcastJob': TEMPLATE,
    'apps.kruise.io/CloneSet': TEMPLATE,
    'apps.kruise.io/DaemonSet': TEMPLATE,
    'apps.kruise.io/StatefulSet': TEMPLATE,
    'apps.kruise.io/UnitedDeployment': {
      templates: ['statefulSet', 'advancedStatefulSet', 'cloneSet', 'deployment'].map(
        (kind) => `spec.template.${kind}Template.spec.template`,
      ),
    },
    'apps.openshift.io/DeploymentConfig': {
      ...TEMPLATE,
      gaps: [
        {
          if: 'spec.triggers[].imageChangeParams',
          problem: 'An ImageChange trigger in spec.triggers replaces an image later',
        },
      ],
    },
    'argoproj.io/Experiment': { templates: ['spec.templates[].template'] },
    'argoproj.io/Rollout': TEMPLATE,
    'batch.volcano.sh/CronJob': { templates: ['spec.jobTemplate.spec.tasks[].template'] },
    'batch.volcano.sh/Job': { templates: ['spec.tasks[].template'], immutable: 'always' },
    'jobset.x-k8s.io/JobSet': { templates: [JOB_SET], immutable: 'always' },
    'keda.sh/ScaledJob': { templates: ['spec.jobTargetRef.template'] },
    'kubeflow.org/MPIJob': kubeflow('mpi'),
    'kubeflow.org/PyTorchJob': kubeflow('pytorch'),
    'kubeflow.org/TFJob': kubeflow('tf'),
    'kubeflow.org/XGBoostJob': kubeflow('xgb'),
    'leaderworkerset.x-k8s.io/LeaderWorkerSet': {
      templates: ['leader', 'worker'].map((role) => `spec.leaderWorkerTemplate.${role}Template`),
    },
    'monitoring.coreos.com/Alertmanager': monitoring(),
    'monitoring.coreos.com/Prometheus': monitoring('thanos.image'),
    'monitoring.coreos.com/ThanosRuler': monitoring(),
    'postgresql.cnpg.io/Cluster': {
      pods: [
        {
          at: 'spec',
          images: ['imageName'],
          affinity: 'affinity',
          tolerations: 'affinity.tolerations',
          nodeSelector: 'affinity.nodeSelector',
        },
      ],
      gaps: [chosenUnless('spec.imageName')],
      needsTag: true,
    },
    'postgresql.cnpg.io/Pooler': { ...TEMPLATE, gaps: [chosenUnless('spec.template.spec.containers[].image')] },
    'ray.io/RayCluster': ray('spec'),
    'ray.io/RayJob': ray('spec.rayClusterSpec', 'spec.submitterPodTemplate'),
    'ray.io/RayService': ray('spec.rayClusterConfig'),
    'serving.knative.dev/Service': {
      ...TEMPLATE,
      immutable: 'if named',
      featureFlags: {
        affinity: 'kubernetes.podspec-affinity',
        nodeSelector: 'kubernetes.podspec-nodeselector',
        tolerations: 'kubernetes.podspec-tolerations',
      },
    },
    'sparkoperator.k8s.io/SparkApplication': { pods: SPARK_ROLES.map(spark), gaps: SPARK_ROLES.flatMap(sparkGaps) },
    'trainer.kubeflow.org/TrainingRuntime': { templates: [`spec.template.${JOB_SET}`] },

    // We cannot place these, but know that they run pods even if they name no image.
    'elasticsearch.k8s.elastic.co/Elasticsearch': { gaps: [chosenUnless('spec.image')] },
    'kafka.strimzi.io/Kafka': { gaps: [chosenUnless('spec.kafka.image')] },
    'kafka.strimzi.io/KafkaConnect': { gaps: [chosenUnless('spec.image')] },
    'kibana.k8s.elastic.co/Kibana': { gaps: [chosenUnless('spec.image')] },
  } satisfies Record<string, KnownKind>),
);

/** The built-in description of a kind that we can place. */
export function placeableKind(kind: string): KnownKind | undefined {
  const known = KNOWN_CUSTOM_KINDS.get(kind);
  return (known?.templates ?? known?.pods) && known;
}
