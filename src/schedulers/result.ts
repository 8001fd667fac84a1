import type { FieldPath, Warning } from '../errors.js';
import type { PlatformRange } from '../image/platform-set.js';
import type { Platform } from '../image/platform.js';
import type { Isolation } from '../image/windows.js';
import type { ImageDecision } from '../placement/decision.js';
import type { CustomResources } from './options.js';

/**
 * A Kubernetes toleration.
 * @group Checking nodes
 */
export interface TolerationLike {
  /** The taint's key; every key if empty. */
  readonly key?: string | undefined;
  /** `Equal`, `Exists`, or from Kubernetes 1.35 `Gt` or `Lt`. */
  readonly operator?: string | undefined;
  /** The taint's value. */
  readonly value?: string | undefined;
  /** The taint's effect; every effect if empty. */
  readonly effect?: string | undefined;
  /** How long a `NoExecute` taint is tolerated. */
  readonly tolerationSeconds?: number | undefined;
}

/**
 * What a RuntimeClass adds to each of its pods.
 * @group Checking nodes
 */
export interface RuntimeClassScheduling {
  /** Node labels that are required. */
  readonly nodeSelector?: Readonly<Record<string, string>> | undefined;
  /** Taints that are tolerated. */
  readonly tolerations?: readonly TolerationLike[] | undefined;
}

/**
 * What the node checks need to know beyond the spec. It is plain data.
 * @group Checking nodes
 */
export interface NodeRequirements {
  /** Exactly the platforms that fit, even where the scheduler can express only a larger set. */
  hosts: readonly PlatformRange[];
  /**
   * The `fleet` that the spec was placed for. `hosts` is not limited to it.
   * @internal
   */
  fleet?: readonly PlatformRange[];
  /** The isolation that was assumed for Windows. */
  isolation: Isolation;
  /** The Swarm node label through which Windows builds are enforced. */
  buildLabel?: string;
  /** What the pod's RuntimeClass adds. */
  runtimeClass?: RuntimeClassScheduling;
  /**
   * Where the object keeps its pods, if the caller described its kind.
   * @internal
   */
  customResources?: CustomResources;
}

/**
 * The result of placing a spec.
 * @group Placing
 */
export interface Placed<T> {
  /** The spec to submit. The input is never modified, and the parts that did not change are shared with it. */
  spec: T;
  /**
   * The platforms that the spec may run on, each at the lowest CPU level and Windows build that fits. The list is empty
   * when nothing is known.
   */
  platforms: Platform[];
  /** How the platforms of each image were decided. */
  images: ImageDecision[];
  /** The warnings to show to the person who deploys. */
  warnings: Warning[];
  /** Whether `spec` differs from the input. */
  changed: boolean;
  /**
   * Whether submitting `spec` replaces running tasks or pods. It is set when the live spec is known: from `previous`, or
   * because the input has a `uid` or our record. Without `previous` or `cluster`, only the edits that our record
   * shows can be seen. It is not set for a stack file, and is `true` for any edit of an operator's resource.
   */
  restarts?: boolean;
  /**
   * What {@link checkSwarmNodes} and {@link checkKubernetesNodes} need to know beyond the spec. It is absent unless
   * exactly one service or pod was placed.
   */
  requirements?: NodeRequirements;
  /**
   * The requirements of each pod, for a custom resource that may have several. `platforms` is then the union of the
   * pods' platforms.
   */
  pods?: {
    /** Where the object describes the pod. */
    path: FieldPath;
    /** What the pod needs of a node. */
    requirements: NodeRequirements;
  }[];
}

/**
 * A result of placing. `{ spec }` alone also works, but then only the scheduler's own rules are checked.
 * @group Checking nodes
 */
export type Checkable<T> = Pick<Placed<T>, 'spec'> & Partial<Placed<T>>;
