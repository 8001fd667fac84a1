import * as v from 'valibot';
import { type Fields, isFields } from '../../data.js';
import { satisfying } from '../../options.js';
import type { PlacementSettings } from '../../placement/settings.js';
import { quote } from '../../text.js';
import type { PlacementOptions } from '../options.js';
import { settingsReader } from '../settings.js';
import type { RuntimeClassLike } from './runtime-class.js';

/**
 * How to place a Kubernetes workload.
 * @group Placing
 */
export interface WorkloadOptions<T> extends PlacementOptions {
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
}

// https://kubernetes.io/docs/concepts/overview/working-with-objects/labels/#syntax-and-character-set
const LABEL_NAME = /^(?:[a-z0-9][a-z0-9.-]{0,252}\/)?[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?$/;
const LABEL_VALUE = /^(?:[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?)?$/;

const isLabel = ([key, value]: [string, unknown]): boolean =>
  LABEL_NAME.test(key) && typeof value === 'string' && LABEL_VALUE.test(value);

const selectorSchema = v.pipe(
  satisfying<Fields>(isFields, 'an object of label names and values'),
  v.transform((selector) => Object.entries(selector)),
  v.checkItems(
    isLabel,
    ({ input }) => `has ${quote(input[0])}, which is not a valid label name or has no valid label value`,
  ),
  v.transform((entries) => Object.fromEntries(entries)),
);
const readSharedSettings = settingsReader(false, 'nodeSelector', selectorSchema);

export function readWorkloadSettings(options: WorkloadOptions<unknown>): WorkloadSettings {
  return { runtimeClasses: options.runtimeClasses, ...readSharedSettings(options) };
}
