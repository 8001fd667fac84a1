import type { PlacementError } from '../errors.js';
import type { ImageAnswers } from '../image/resolve.js';
import type { Isolation } from '../platform/windows.js';

/**
 * What to assume about an image that cannot be resolved. Each scheduler takes the fields that it can use.
 * @group Placing
 */
export interface FallbackPlacement {
  /** The platforms that the image is built for, such as `linux/amd64` or `windows(ltsc2022)/amd64`. */
  platforms?: readonly string[] | undefined;
  /** Swarm constraints to add. */
  constraints?: readonly string[] | undefined;
  /** Kubernetes node labels to require. */
  nodeSelector?: Readonly<Record<string, string>> | undefined;
}

/**
 * What to do about an image that cannot be resolved. `'unconstrained'` carries on with a warning, as Docker does.
 * `'reject'` fails, even where the previous placement or the spec's own constraints could stand in.
 * @group Placing
 */
export type Fallback = FallbackPlacement | 'unconstrained' | 'reject';

/**
 * How Windows builds are matched.
 * @group Windows
 */
export interface WindowsOptions {
  /**
   * The isolation, where neither the spec nor its RuntimeClass gives one.
   * @defaultValue `'process'`
   */
  isolation?: Isolation | undefined;
  /**
   * The oldest Windows host to use, as a release or a build: `'1809'`, `'ltsc2022'`, `'17763'`.
   * @defaultValue none
   */
  minimumBuild?: string | number | undefined;
  /**
   * Builds that your hosts have and our table lacks, so that they can be ruled out by name.
   * @defaultValue `[]`
   */
  extraHostBuilds?: readonly (string | number)[] | undefined;
}

/**
 * How Windows builds are matched in Swarm, whose managers cannot see them.
 * @group Windows
 */
export interface SwarmWindowsOptions extends WindowsOptions {
  /**
   * The node label that holds each Windows node's build; see {@link windowsNodeLabels}.
   * @defaultValue `'windows-build'` if the service has an `os_version` constraint; otherwise builds are not enforced
   */
  buildLabel?: string | undefined;
}

/**
 * The options that all placing functions share.
 * @group Placing
 */
export interface PlacementOptions {
  /**
   * What to do about an image that cannot be resolved. A function decides for each image.
   * @defaultValue keep the previous placement, else trust the spec's own platform constraints, else reject
   */
  fallback?: Fallback | ((image: string, error: PlacementError) => Fallback | undefined) | undefined;
  /**
   * Image globs and their true platforms, or `'any'` for an image that holds only data. The first match wins over
   * whatever a source says. `*` matches any text, slashes included.
   * @defaultValue `{}`
   */
  overrides?: Readonly<Record<string, readonly string[] | 'any'>> | undefined;
  /**
   * Narrows the hosts, as in `['linux']` or `['linux/arm64']`. A bare `linux/arm` means every variant.
   * @defaultValue every host that can run the images
   */
  platforms?: readonly string[] | undefined;
  /**
   * Every platform that the cluster has, as in `['linux/amd64', 'linux/arm64']`. Then only what keeps the spec off the
   * members that do not fit is written, and nothing if all fit.
   * @defaultValue none, so any platform may exist
   */
  fleet?: readonly string[] | undefined;
  /**
   * `true` writes `name:tag@digest`, also with a digest from an offline source. `'digest-only'` writes
   * `name@digest`. `false` writes no digest, and leaves one that the input has. `'remove'` drops that too, for nodes
   * that load their images from a file. It needs a tag, and keeps the placement of the digest that it drops.
   * @defaultValue for a Swarm service, pin what a registry answered; for workloads and files, `false`
   */
  pin?: boolean | 'digest-only' | 'remove' | undefined;
  /**
   * Resolve the tag again although the input carries a digest, and move the digest.
   * @defaultValue `false`
   */
  repin?: boolean | undefined;
  /**
   * Let `386` images onto `amd64` nodes and `arm` images onto `arm64` nodes. Not every such node can run them.
   * @defaultValue `false`
   */
  allow32BitOn64Bit?: boolean | undefined;
  /**
   * How Windows builds are matched.
   * @defaultValue `{}`
   */
  windows?: WindowsOptions | undefined;
}

/**
 * What the synchronous forms take in place of `sources`.
 * @group Placing
 */
export interface ResolvedImagesOption {
  /** The result of {@link resolveImages} for the images that {@link findImages} lists. A missing one is `NOT_FOUND`. */
  images: ImageAnswers;
}

/**
 * A pod whose images and placement are separate fields of a custom resource. Each path but `at` starts at `at`.
 * @group Placing
 */
export interface CustomPod {
  /** The object that describes the pod, such as `spec.driver`. */
  at: string;
  /** The fields that name its images, such as `sidecars[].image`. */
  images: readonly string[];
  /** The field that holds its `nodeAffinity`. */
  affinity: string;
  /**
   * Its list of tolerations.
   * @defaultValue none, so `tolerate` cannot apply
   */
  tolerations?: string | undefined;
  /**
   * Its node selector.
   * @defaultValue none
   */
  nodeSelector?: string | undefined;
}

/**
 * Where a custom resource keeps its pods. In a path, `[]` stands for each item of a list and `*` for each value.
 * @group Placing
 */
export interface CustomResource {
  /** Its whole pod templates, such as `spec.workerGroupSpecs[].template`. */
  templates?: readonly string[] | undefined;
  /** Its pods that have no template. */
  pods?: readonly CustomPod[] | undefined;
}

/**
 * `true` for every custom kind that we know. Or the kinds to place by `group/Kind`, each with `true` for the built-in
 * description or with your own. The key `'*'` with `true` adds all that we know.
 * @group Placing
 */
export type CustomResources = boolean | Readonly<Record<string, true | CustomResource>>;
