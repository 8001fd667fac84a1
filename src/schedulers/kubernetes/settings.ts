import * as v from 'valibot';
import type { PlacementSettings } from '../../placement/settings.js';
import { type Fields, isFields } from '../../util/data.js';
import { satisfying } from '../../util/options.js';
import { quote } from '../../util/text.js';
import type { CustomResources, PlacementOptions } from '../options.js';
import type { TolerationLike } from '../result.js';
import { type CustomKinds, customResourcesSchema } from './custom-resources.js';
import { preferSchema } from './preferences.js';
import { runtimeClassesSchema, type RuntimeClassLike } from './runtime-class.js';
import { isLabelName, isLabelValue } from './selector.js';
import { type PlatformTolerations, tolerateSchema } from './taints.js';

/**
 * The options that apply only to Kubernetes objects.
 */
export interface KubernetesOptions {
  /**
   * The Kubernetes custom resources to place, such as a RayCluster or a Prometheus. Placing one that is running
   * restarts its pods. `true` places every kind that this package knows. An object names kinds by `group/Kind`, each
   * with `true` for the built-in description or with your own. In that object, `'*': true` adds every known kind.
   * @defaultValue only kinds with a pod template at `spec.template` are placed; others give a `NOT_PLACED` warning
   */
  customResources?: CustomResources | undefined;
  /**
   * If `true`, a Kubernetes pod that runs on arm64 tolerates the usual taint of arm64 nodes, and a pod that cannot run
   * on Linux tolerates those of Windows nodes. You can instead give your own tolerations by platform, as in
   * `{ arm64: [{ key: 'pool', value: 'arm' }] }`.
   * @defaultValue `false`
   */
  tolerate?: boolean | Readonly<Record<string, readonly TolerationLike[]>> | undefined;
  /**
   * The architectures to prefer where a Kubernetes pod has a choice, best first, as in `['arm64']`.
   * @defaultValue `[]`
   */
  prefer?: readonly string[] | undefined;
}

/**
 * How to place a Kubernetes workload.
 * @group Placing
 */
export interface WorkloadOptions<T> extends PlacementOptions, KubernetesOptions {
  /**
   * The live object. Give it if your tool builds each update afresh, so that the workload keeps its placement and its
   * digests while a registry is down.
   * @defaultValue none
   */
  previous?: T | undefined;
  /**
   * The cluster's RuntimeClasses. A pod's class narrows its placement and sets its Windows isolation.
   * @defaultValue none, so a pod's class is not taken into account, and a warning says so
   */
  runtimeClasses?: readonly RuntimeClassLike[] | undefined;
}

export interface KubernetesSettings {
  customResources: CustomKinds;
  runtimeClasses: readonly RuntimeClassLike[];
  tolerate: readonly PlatformTolerations[] | undefined;
  prefer: readonly string[] | undefined;
}

export type WorkloadSettings = PlacementSettings & KubernetesSettings;

export const KUBERNETES_OPTIONS = {
  runtimeClasses: v.optional(runtimeClassesSchema),
  customResources: v.optional(customResourcesSchema),
  tolerate: v.optional(tolerateSchema),
  prefer: v.optional(preferSchema),
};

export const nodeSelectorSchema = v.pipe(
  satisfying<Fields>(isFields, 'an object of label names and values'),
  v.transform((selector) => Object.entries(selector)),
  v.checkItems(
    ([name, value]) => isLabelName(name) && isLabelValue(value),
    ({ input }) => `has ${quote(input[0])}, which is not a valid label name or has no valid label value`,
  ),
  v.transform((entries) => Object.fromEntries(entries)),
);
