import type { CustomPod, CustomResource } from '../options.js';

// The custom resources that we know. The paths come from each project's CRD, and docs/custom-resources.md lists them.
// Here a path may also name one item of a list, as in `containers[proxy].image`.

export interface KnownPod extends CustomPod {
  /** The field, from the top of the object, that names the image if the first of `images` is not set. */
  defaultImage?: string;
  /** A node selector, from the top of the object, that holds for all of its pods and rules out their own. */
  sharedSelector?: string;
  /** Placement of the user's that we do not read, and that ours would replace. The pod is left alone if one is set. */
  unread?: readonly string[];
  /** For some of `images`, the field whose image runs in its place. */
  replacedBy?: Readonly<Record<string, string>>;
}

/**
 * A case in which a pod is not placed by all that it runs. It holds if `if` is set and none of `unless` is. Each is a
 * path, which may end in `=value`.
 */
export interface Gap {
  if?: string;
  unless?: readonly string[];
  /** A sentence with no full stop. */
  problem: string;
  /** The pod is one that the object does not describe, so those that it describes are placed in full. */
  isOtherPod?: boolean;
  /** An affinity would be wrong for the image that runs, so the object gets none. */
  leftAlone?: 'always' | 'unless requested';
}

export interface KnownKind extends CustomResource {
  pods?: readonly KnownPod[] | undefined;
  /** An image outside the templates, which runs in the first template's pod while the field `when` is true. */
  sidecar?: { image: string; when: string };
  gaps?: readonly Gap[];
  /** The operator reads the version from the image's tag. */
  needsTag?: boolean;
  /**
   * When a live template must not change. Its webhook refuses that `always`, or `if named`, while the template keeps its
   * name. With `reruns`, its operator would take the change and run the job again.
   */
  immutable?: 'always' | 'if named' | 'reruns';
  /** Its webhook refuses a pod's affinity and tolerations until the cluster turns each of them on. */
  hasFeatureFlags?: boolean;
  /** It names a chart or a repository, which a controller renders inside the cluster. */
  isRendered?: boolean;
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

const RAY_SUBMITTER: Gap = {
  unless: [
    'spec.submitterPodTemplate',
    ...['HTTP', 'Interactive', 'Sidecar'].map((mode) => `spec.submissionMode=${mode}Mode`),
  ],
  problem: "The job's submitter runs the head's image with no affinity, since spec.submitterPodTemplate is not set",
  isOtherPod: true,
};

/** The operator merges an entry of `containers` into its own container of the same name. */
function monitoring(containers: Readonly<Record<string, string>>): KnownKind {
  const replaced = Object.entries(containers).map(([field, name]) => [field, `containers[${name}].image`] as const);
  const images = ['image', 'containers[].image', 'initContainers[].image', ...Object.keys(containers).slice(1)];
  return {
    pods: [{ at: 'spec', images, replacedBy: Object.fromEntries(replaced), ...PLACEMENT }],
    gaps: replaced.map(([field, entry]) => ({
      ...chosenUnless(`spec.${field}`),
      if: `spec.${field}`.replace(/\.image$/, ''),
      unless: [`spec.${field}`, `spec.${entry}`],
    })),
  };
}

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
    'agones.dev/GameServerSet': { templates: ['spec.template.spec.template'], immutable: 'always' },
    'apps.kruise.io/AdvancedCronJob': {
      templates: ['job', 'broadcastJob'].map((kind) => `spec.template.${kind}Template.spec.template`),
      immutable: 'always',
    },
    'apps.kruise.io/BroadcastJob': TEMPLATE,
    'apps.kruise.io/CloneSet': TEMPLATE,
    'apps.kruise.io/DaemonSet': TEMPLATE,
    'apps.kruise.io/StatefulSet': TEMPLATE,
    'apps.kruise.io/UnitedDeployment': {
      templates: ['statefulSet', 'advancedStatefulSet', 'cloneSet', 'deployment'].map(
        (kind) => `spec.template.${kind}Template.spec.template`,
      ),
      gaps: [
        {
          if: 'spec.topology.subsets[].patch.spec.*[].image',
          problem: "A subset's patch names an image of its own, so the template that the subsets share was not placed",
          leftAlone: 'always',
        },
      ],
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
    'monitoring.coreos.com/Alertmanager': monitoring({ image: 'alertmanager' }),
    'monitoring.coreos.com/Prometheus': monitoring({ image: 'prometheus', 'thanos.image': 'thanos-sidecar' }),
    'monitoring.coreos.com/ThanosRuler': monitoring({ image: 'thanos-ruler' }),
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
    'ray.io/RayJob': { ...ray('spec.rayClusterSpec', 'spec.submitterPodTemplate'), gaps: [RAY_SUBMITTER] },
    'ray.io/RayService': ray('spec.rayClusterConfig'),
    'serving.knative.dev/Service': { ...TEMPLATE, immutable: 'if named', hasFeatureFlags: true },
    'sparkoperator.k8s.io/SparkApplication': {
      pods: SPARK_ROLES.map(spark),
      gaps: SPARK_ROLES.flatMap(sparkGaps),
      immutable: 'reruns',
    },
    'trainer.kubeflow.org/TrainingRuntime': {
      templates: [`spec.template.${JOB_SET}`],
      gaps: [{ problem: "A TrainJob may replace the image of this runtime's trainer", leftAlone: 'unless requested' }],
    },

    // We cannot place these, but know that they run pods even if they name no image.
    'argoproj.io/Application': { isRendered: true },
    'argoproj.io/ApplicationSet': { isRendered: true },
    'elasticsearch.k8s.elastic.co/Elasticsearch': { gaps: [chosenUnless('spec.image')] },
    'helm.cattle.io/HelmChart': { isRendered: true },
    'helm.toolkit.fluxcd.io/HelmRelease': { isRendered: true },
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
