import type { FieldPath, Warning } from '../errors.js';
import type { ImageDecision } from '../placement/decision.js';
import type { HostRange } from '../platform/hosts.js';
import type { Platform } from '../platform/platform.js';
import type { Isolation } from '../platform/windows.js';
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
  /** Exactly the hosts that fit, also where the scheduler can express only more. */
  hosts: readonly HostRange[];
  /** The `fleet` that it was placed for. `hosts` is not limited to that. */
  fleet?: readonly HostRange[];
  /** The isolation that was assumed for Windows. */
  isolation: Isolation;
  /** The Swarm node label through which Windows builds are enforced. */
  buildLabel?: string;
  /** What the pod's RuntimeClass adds. */
  runtimeClass?: RuntimeClassScheduling;
  /** Where the object keeps its pods, if you described its kind. */
  customResources?: CustomResources;
}

/**
 * One pod of a custom resource that may have several.
 * @group Checking nodes
 */
export interface PlacedPod {
  /** Where the object describes it. */
  path: FieldPath;
  /** What it needs of a node. */
  requirements: NodeRequirements;
}

/**
 * The result of placing a spec.
 * @group Placing
 */
export interface Placed<T> {
  /** The spec to submit. The input is never modified; the parts that did not change are shared with it. */
  spec: T;
  /** The platforms that it may run on, each at the lowest CPU level and build that fits. Empty when nothing is known. */
  platforms: Platform[];
  /** How each image was decided. */
  images: ImageDecision[];
  /** What the person deploying should see. */
  warnings: Warning[];
  /** Whether `spec` differs from the input. */
  changed: boolean;
  /** For {@link checkSwarmNodes} and {@link checkKubernetesNodes}. Absent unless exactly one service or pod was placed. */
  requirements?: NodeRequirements;
  /** The same for each pod of a custom resource that may have several. `platforms` is then the union of theirs. */
  pods?: PlacedPod[];
}

/**
 * A result of placing. `{ spec }` alone also works, but then only the scheduler's own rules are checked.
 * @group Checking nodes
 */
export type Checkable<T> = Pick<Placed<T>, 'spec'> & Partial<Placed<T>>;
