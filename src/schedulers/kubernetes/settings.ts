import * as v from 'valibot';
import { type Fields, isFields } from '../../data.js';
import { satisfying } from '../../options.js';
import type { PlacementSettings } from '../../placement/settings.js';
import { quote } from '../../text.js';
import type { CustomResources, PlacementOptions } from '../options.js';
import type { TolerationLike } from '../result.js';
import { settingsReader } from '../settings.js';
import { isLabelName, isLabelValue } from './labels.js';
import { readPrefer } from './preferences.js';
import type { RuntimeClassLike } from './runtime-class.js';
import { type PlatformTolerations, readTolerate } from './tolerations.js';

/**
 * The options that apply only to Kubernetes objects.
 * @group Placing
 */
export interface KubernetesOptions {
  /**
   * The custom resources to place, such as a RayCluster or a Prometheus. Placing one that is running restarts its pods.
   * @defaultValue only those with a pod template at `spec.template`; others give a `NOT_PLACED` warning
   */
  customResources?: CustomResources | undefined;
  /**
   * `true` tolerates the usual taint of arm64 nodes if the pod runs there, and those of Windows nodes if it cannot run
   * on Linux. Or give your own tolerations by platform, as in `{ arm64: [{ key: 'pool', value: 'arm' }] }`.
   * @defaultValue `false`
   */
  tolerate?: boolean | Readonly<Record<string, readonly TolerationLike[]>> | undefined;
  /**
   * The architectures to prefer where a pod has a choice, best first, as in `['arm64']`.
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
   * The live object, for tools that build each update afresh. During an outage its placement and its pins are kept.
   * @defaultValue none
   */
  previous?: T | undefined;
  /**
   * The cluster's RuntimeClasses. A pod's class narrows its placement and sets its isolation.
   * @defaultValue none, so a pod's class is not taken into account, with a warning
   */
  runtimeClasses?: readonly RuntimeClassLike[] | undefined;
}

export interface WorkloadSettings extends PlacementSettings {
  /** Checked only when a pod names a class. */
  runtimeClasses: unknown;
  tolerate: readonly PlatformTolerations[];
  prefer: readonly string[];
}

const selectorSchema = v.pipe(
  satisfying<Fields>(isFields, 'an object of label names and values'),
  v.transform((selector) => Object.entries(selector)),
  v.checkItems(
    ([name, value]) => isLabelName(name) && isLabelValue(value),
    ({ input }) => `has ${quote(input[0])}, which is not a valid label name or has no valid label value`,
  ),
  v.transform((entries) => Object.fromEntries(entries)),
);
const readSharedSettings = settingsReader(false, 'nodeSelector', selectorSchema);

export function readWorkloadSettings(options: WorkloadOptions<unknown>): WorkloadSettings {
  const [tolerate, prefer] = [readTolerate(options.tolerate), readPrefer(options.prefer)];
  return { runtimeClasses: options.runtimeClasses, tolerate, prefer, ...readSharedSettings(options) };
}
