import type { ErrorCode, PlacementError } from '../errors.js';
import type { ImageAnswers } from '../image/source.js';
import type { Isolation } from '../image/windows.js';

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
 * What to do about an image that cannot be resolved. An object says what to assume. `'unconstrained'` carries on with a
 * warning, as Docker does. `'reject'` fails the call, even where the previous placement or the spec's own constraints
 * could be used.
 * @group Placing
 */
export type Fallback = FallbackPlacement | 'unconstrained' | 'reject';

/**
 * How Windows builds are matched.
 * @group Windows
 */
export interface WindowsOptions {
  /**
   * The isolation to assume if neither the spec nor its RuntimeClass gives one.
   * @defaultValue `'process'`
   */
  isolation?: Isolation | undefined;
  /**
   * The oldest Windows node to use, as a release or a build: `'1809'`, `'ltsc2022'`, `'17763'`.
   * @defaultValue none
   */
  minimumBuild?: string | number | undefined;
  /**
   * Windows builds that your nodes have and this package does not know, so that they can be ruled out by name.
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
   * The node label that holds each Windows node's build. {@link windowsNodeLabels} makes that label.
   * @defaultValue `'windows-build'` if the service has an `os_version` constraint; otherwise nodes are ruled out by that label,
   * but need not have it
   */
  buildLabel?: string | undefined;
}

/**
 * A `NodeList`.
 * @group Checking nodes
 */
export interface NodeListLike {
  /** The nodes. */
  readonly items: readonly object[];
}

/**
 * The options that all placing functions share.
 * @group Placing
 */
export interface PlacementOptions {
  /**
   * What to do about an image that cannot be resolved: assume some platforms, as in `{ platforms: ['linux/amd64'] }`,
   * carry on `'unconstrained'`, or `'reject'`. It applies in an outage, in an air gap, and to a private image for which
   * there is no login. A function decides for each image, and is also asked about a wrong name or login.
   * @defaultValue the spec's own platform constraints are trusted; failing that, the call fails
   */
  fallback?: Fallback | ((image: string, error: PlacementError) => Fallback | undefined) | undefined;
  /**
   * Further errors that a fixed `fallback` covers, as in `['NOT_FOUND']` for an image that is pushed after it is placed.
   * @defaultValue `[]`, so a wrong name or login fails the call
   */
  fallbackOn?: readonly ErrorCode[] | undefined;
  /**
   * The true platforms of images whose manifests are wrong, as in `{ 'example/sensor:*': ['linux/arm/v7'] }`. Use
   * `'any'` for an image that holds only data. The first glob that matches wins over whatever a source says. `*`
   * matches any text, slashes included.
   * @defaultValue `{}`
   */
  overrides?: Readonly<Record<string, readonly string[] | 'any'>> | undefined;
  /**
   * Allows only nodes of these platforms, as in `['linux']` or `['linux/arm64']`. A bare `linux/arm` means every
   * variant.
   * @defaultValue every platform that can run the images
   */
  platforms?: readonly string[] | undefined;
  /**
   * Every platform that your cluster has, as in `['linux/amd64', 'linux/arm64']`. Placing then writes only the rules
   * that keep the spec off those of them that do not fit. If all fit, a stack file or a Kubernetes object stays
   * unchanged.
   * @defaultValue the platforms of `nodes`; without those, any platform may exist
   */
  fleet?: readonly string[] | undefined;
  /**
   * The cluster's nodes, as dockerode's `listNodes()` or a Kubernetes `NodeList` has them. They give the fleet, to which
   * linux/amd64 and linux/arm64 are added. A running workload then changes only if that matters on one of these nodes.
   * @defaultValue those of the `cluster`, else none
   */
  nodes?: readonly object[] | NodeListLike | undefined;
  /**
   * Whether to write the image's digest into the spec.
   * - `true` writes `name:tag@digest`, also with a digest from an offline source.
   * - `'digest-only'` writes `name@digest`.
   * - `false` writes no digest, but leaves one that the input has.
   * - `'remove'` drops the input's digest, for nodes that load their images from a file. The image needs a tag, and is
   *   placed by the digest that is dropped.
   * @defaultValue a Swarm service is pinned to the digest that a registry gave; `false` for workloads and files
   */
  pin?: boolean | 'digest-only' | 'remove' | undefined;
  /**
   * If `true`, an image that already has a digest is resolved again by its tag, and the digest is updated.
   * @defaultValue `false`
   */
  repin?: boolean | undefined;
  /**
   * If `true`, `386` images may go to `amd64` nodes, and `arm` images to `arm64` nodes. Not every such node can run
   * them.
   * @defaultValue `false`
   */
  allow32BitOn64Bit?: boolean | undefined;
  /**
   * How Windows images are matched to the builds of your nodes.
   * @defaultValue `{}`
   */
  windows?: WindowsOptions | undefined;
}

/**
 * What the synchronous forms take in place of `sources`.
 * @group Placing
 */
export interface ResolvedImagesOption {
  /**
   * The result of {@link resolveImages} for the names that {@link findImages} lists. An image that is missing from the
   * map counts as `NOT_FOUND`.
   */
  images: ImageAnswers;
}

/**
 * A pod whose images and placement are separate fields of a custom resource. Each path but `at` starts at `at`.
 * @inline
 */
export interface CustomPod {
  /** The path of the object that describes the pod, such as `spec.driver`. The other paths start there. */
  at: string;
  /** The fields that name the pod's images, such as `sidecars[].image`. */
  images: readonly string[];
  /** The field that holds the pod's `nodeAffinity`. */
  affinity: string;
  /**
   * The field that holds the pod's tolerations.
   * @defaultValue none, so `tolerate` cannot apply
   */
  tolerations?: string | undefined;
  /**
   * The field that holds the pod's node selector.
   * @defaultValue none
   */
  nodeSelector?: string | undefined;
}

/**
 * Where a custom resource keeps its pods. In a path, `[]` stands for each item of a list and `*` for each value.
 * @group Placing
 */
export interface CustomResource {
  /** The paths of its pod templates, such as `spec.workerGroupSpecs[].template`. */
  templates?: readonly string[] | undefined;
  /** Its pods that have no template, and keep their images and placement in separate fields. */
  pods?: readonly CustomPod[] | undefined;
}

/**
 * The kinds to place beside those that we know, by `group/Kind`: each with your own description, with `true` for a kind
 * that is placed only on request, or with `false` to leave it alone. `false`, or `'*': false`, turns the known kinds off.
 * @inline
 */
export type CustomResources = boolean | Readonly<Record<string, boolean | CustomResource>>;
