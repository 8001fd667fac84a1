import type { PlacementError, Warning } from '../errors.js';
import type { HostRange } from '../platform/hosts.js';
import type { Platform } from '../platform/platform.js';
import type { Isolation } from '../platform/windows.js';

/**
 * How the platforms of one image were decided.
 * @group Placing
 */
export interface ImageDecision {
  /** The image as the input names it. */
  image: string;
  /** What decided. The last four always come with a warning. */
  decidedBy: 'override' | 'source' | 'previous' | 'fallback' | 'spec' | 'unconstrained';
  /** The source that answered, if one decided. */
  source?: string;
  /** The image's digest, if it is known, whether or not it was pinned. */
  digest?: string;
  /** Why the image did not resolve. */
  error?: PlacementError;
}

/**
 * A Kubernetes toleration.
 * @group Checking nodes
 */
export interface TolerationLike {
  /** The taint's key; every key if empty. */
  readonly key?: string | undefined;
  /** `Equal` or `Exists`. */
  readonly operator?: string | undefined;
  /** The taint's value. */
  readonly value?: string | undefined;
  /** The taint's effect; every effect if empty. */
  readonly effect?: string | undefined;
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
  /** The isolation that was assumed for Windows. */
  isolation: Isolation;
  /** The Swarm node label through which Windows builds are enforced. */
  buildLabel?: string;
  /** What the pod's RuntimeClass adds. */
  runtimeClass?: RuntimeClassScheduling;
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
  /** For {@link checkSwarmNodes} and {@link checkKubernetesNodes}. Absent unless exactly one workload was placed. */
  requirements?: NodeRequirements;
}

export function unplaced<T>(spec: T): Placed<T> {
  return { spec, platforms: [], images: [], warnings: [], changed: false };
}
