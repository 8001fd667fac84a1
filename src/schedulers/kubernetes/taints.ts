import * as v from 'valibot';
import { COMMON_ARCHITECTURES } from '../../image/architecture.js';
import {
  admits,
  intersect,
  isWithin,
  type PlatformRange,
  type PlatformSet,
  rangeOf,
} from '../../image/platform-set.js';
import { parsePlatformPattern } from '../../image/platform.js';
import type { Rejection } from '../../nodes/reasons.js';
import { getIn, isFields, jsonCopy, keysOf, listIn, textIn, unique, uniqueBy } from '../../util/data.js';
import { flagOr, keyedBy, optionsObject, parsedBy, satisfying } from '../../util/options.js';
import { listOf, mapping, text } from '../../util/schema.js';
import { ARCHITECTURE_LABEL, isLabelName, isLabelValue, meets } from './selector.js';

const optionalText = v.nullish(text);

export const tolerationSchema = mapping({
  key: optionalText,
  operator: optionalText,
  value: optionalText,
  effect: optionalText,
  tolerationSeconds: v.optional(v.unknown()),
});
export const tolerationsSchema = v.nullish(listOf(tolerationSchema));

export type Toleration = Readonly<v.InferOutput<typeof tolerationSchema>>;

function noSchedule(key: string, value: string): Record<'key' | 'operator' | 'value' | 'effect', string> {
  return { key, operator: 'Equal', value, effect: 'NoSchedule' };
}

export interface Taint {
  key: string;
  value: string;
  effect: string;
}

/** The only numbers that `Gt` and `Lt` compare in a toleration: no plus sign, and no leading zero. */
const DECIMAL = /^(?:0|-?[1-9]\d{0,18})$/;
const PREFIX = 'node.kubernetes.io/';
const tolerate = (effect: string, names: readonly string[]): Toleration[] =>
  names.map((name) => ({ key: PREFIX + name, operator: 'Exists', effect }));

const TEMPORARY_TAINTS = new Set([
  ...['unreachable', 'unschedulable', 'network-unavailable', 'out-of-service'].map((name) => PREFIX + name),
  ...['memory', 'disk', 'pid'].map((name) => `${PREFIX}${name}-pressure`),
  'node.cloudprovider.kubernetes.io/shutdown',
  ...['ToBeDeletedByClusterAutoscaler', 'karpenter.sh/disrupted', 'karpenter.sh/unregistered'],
]);

/** Network plugins, storage drivers, autoscalers and spot handlers each have their own keys for such states. */
const TEMPORARY_KEY = /not-?ready$|uninitialized$|terminat|^startup-taint\.|(?:^|\.)readiness\.k8s\.io\//;

/** Whether a taint is temporary: the node is starting, unhealthy, cordoned or being removed. */
export function isTemporaryTaint(key: string): boolean {
  return TEMPORARY_TAINTS.has(key) || TEMPORARY_KEY.test(key);
}

/** Managed clusters run the ExtendedResourceToleration plugin, which tolerates the taint of each device that a pod asks for. */
export function deviceTolerations(podSpec: unknown): Toleration[] {
  const containers = ['containers', 'initContainers'].flatMap((field) => listIn(podSpec, [field]));
  const amounts = containers.flatMap((one) => ['requests', 'limits'].map((field) => getIn(one, ['resources', field])));
  const devices = amounts
    .flatMap((amount) => (isFields(amount) ? keysOf(amount) : []))
    .filter((key) => key.includes('/'));
  return unique(devices).map((key) => ({ key, operator: 'Exists', effect: 'NoSchedule' }));
}

/** The tolerations that the API server adds to every pod, and those that the DaemonSet controller adds to its pods. */
export function defaultTolerations(isDaemonSet: boolean, hostNetwork: boolean): Toleration[] {
  const daemon = ['disk-pressure', 'memory-pressure', 'pid-pressure', 'unschedulable'];
  return [
    ...tolerate('NoExecute', ['not-ready', 'unreachable']),
    ...(isDaemonSet ? tolerate('NoSchedule', hostNetwork ? [...daemon, 'network-unavailable'] : daemon) : []),
  ];
}

/** Readiness and cordons work through taints, so a pod that tolerates those, such as a network plugin, still fits. */
export function taintReasons(node: unknown, tolerations: readonly Toleration[], isScheduled: boolean): Rejection[] {
  const repels = (taint: Taint): boolean =>
    (taint.effect === 'NoExecute' || (taint.effect === 'NoSchedule' && isScheduled)) &&
    !tolerations.some((toleration) => tolerates(toleration, taint));
  const implied = (name: string): Taint => ({ key: PREFIX + name, value: '', effect: 'NoSchedule' });

  const reasons: Rejection[] = [];
  const ready = listIn(node, ['status', 'conditions']).find((condition) => getIn(condition, ['type']) === 'Ready');
  const status = ready === undefined ? 'True' : (textIn(ready, ['status']) ?? 'Unknown');
  const notReady = implied(status === 'False' ? 'not-ready' : 'unreachable');
  if (status !== 'True' && !tolerations.some((toleration) => tolerates(toleration, notReady))) {
    reasons.push({ code: 'NOT_READY', origin: 'node', message: `node's Ready condition is ${status}` });
  }
  if (getIn(node, ['spec', 'unschedulable']) === true && repels(implied('unschedulable'))) {
    reasons.push({ code: 'UNAVAILABLE', origin: 'node', message: 'node is cordoned' });
  }
  for (const { key, value, effect } of taintsOf(node)) {
    if (repels({ key, value, effect })) {
      const taint = `${key}${value && `=${value}`}:${effect}`;
      const origin = isTemporaryTaint(key) ? 'node' : 'taint';
      reasons.push({
        code: 'TAINT',
        origin,
        rule: `the taint ${taint}`,
        message: `needs a toleration for ${taint}`,
        advice: 'Add a toleration for it, by hand or through `tolerate`.',
      });
    }
  }
  return reasons;
}

export function taintsOf(node: unknown): Taint[] {
  return listIn(node, ['spec', 'taints']).map((item) => {
    const [key = '', value = '', effect = ''] = ['key', 'value', 'effect'].map((field) => textIn(item, [field]));
    return { key, value, effect };
  });
}

export function tolerates({ key, operator, value, effect }: Toleration, taint: Taint): boolean {
  if ((effect && effect !== taint.effect) || (key && key !== taint.key)) return false;
  if (operator === 'Gt' || operator === 'Lt') {
    const numbers = [taint.value, value ?? ''];
    return (
      numbers.every((number) => DECIMAL.test(number)) &&
      meets(taint.value, { key: '', operator, values: numbers.slice(1) })
    );
  }
  return operator === 'Exists' || ((!operator || operator === 'Equal') && (value ?? '') === taint.value);
}

// The `tolerate` option. Clouds taint their ARM and Windows nodes, so that only pods which ask for them go there.

export interface PlatformTolerations {
  range: PlatformRange;
  tolerations: readonly Toleration[];
}

/** For the taint in the Kubernetes documentation, OpenShift's and GKE's. */
export const WINDOWS_TOLERATIONS = [
  noSchedule('os', 'windows'),
  noSchedule('os', 'Windows'),
  noSchedule('node.kubernetes.io/os', 'windows'),
];

export const USUAL_TOLERATIONS: readonly PlatformTolerations[] = [
  // GKE's.
  { range: { architecture: 'arm64' }, tolerations: [noSchedule(ARCHITECTURE_LABEL, 'arm64')] },
  { range: { os: 'windows' }, tolerations: WINDOWS_TOLERATIONS },
];

const givenSchema = v.pipe(
  optionsObject({
    key: v.optional(satisfying<string>((key) => key === '' || isLabelName(key), 'a valid label name')),
    operator: v.optional(v.picklist(['Equal', 'Exists', 'Gt', 'Lt'], 'must be Equal, Exists, Gt or Lt')),
    value: v.optional(satisfying<string>(isLabelValue, 'a valid label value')),
    effect: v.optional(
      v.picklist(
        ['', 'NoSchedule', 'PreferNoSchedule', 'NoExecute'],
        'must be NoSchedule, PreferNoSchedule or NoExecute',
      ),
    ),
    tolerationSeconds: v.optional(satisfying<number>(Number.isSafeInteger, 'a whole number')),
  }),
  v.check(
    ({ key, operator, value }) => (operator === 'Exists' ? !value : Boolean(key)),
    'needs a key, or the operator Exists and no value',
  ),
  v.check(
    ({ effect, tolerationSeconds }) => tolerationSeconds === undefined || effect === 'NoExecute',
    'needs the effect NoExecute for its tolerationSeconds',
  ),
);
const byPlatformSchema = v.pipe(
  keyedBy(
    parsedBy(parsePlatformPattern),
    v.array(givenSchema, 'must be a list of tolerations'),
    'true, false or an object of tolerations by platform',
  ),
  v.transform((given) =>
    [...given].map(([platform, own]) => ({ range: rangeOf(platform), tolerations: jsonCopy(own) })),
  ),
);

export const tolerateSchema = flagOr<readonly PlatformTolerations[]>(byPlatformSchema, USUAL_TOLERATIONS, []);

/** The same for tolerations that the API server stores alike. */
export function tolerationKey({ key, operator, value, effect, tolerationSeconds }: Toleration): string {
  return JSON.stringify([
    key ?? '',
    operator === 'Equal' ? '' : (operator ?? ''),
    value ?? '',
    effect ?? '',
    tolerationSeconds,
  ]);
}

const COMMON: PlatformSet = COMMON_ARCHITECTURES.map((architecture) => ({ architecture }));

/** Whether all of these platforms are tainted. With no fleet, we do not count on a node that is neither amd64 nor arm64. */
export function areAllTainted(
  ranges: PlatformSet,
  tainted: readonly PlatformTolerations[],
  hasFleet: boolean,
): boolean {
  return isWithin(
    hasFleet ? ranges : intersect(ranges, COMMON),
    tainted.flatMap(({ range }) => ((range.os ?? range.architecture) ? [range] : [])),
  );
}

/** The tolerations that open these platforms, less those that the pod's own cover. */
export function tolerationsFor(
  ranges: PlatformSet,
  wanted: readonly PlatformTolerations[],
  own: readonly Toleration[],
): Toleration[] {
  // Windows nodes are few and costly, so a pod that can run on Linux is not let onto them.
  const fits = (range: PlatformRange): boolean =>
    admits(ranges, range) && !(range.os === 'windows' && admits(ranges, { os: 'linux' }));
  const all = wanted.flatMap(({ range: range, tolerations }) => (fits(range) ? tolerations : []));
  return uniqueBy(all, tolerationKey).filter((toleration) => !own.some((other) => includes(other, toleration)));
}

/** Whether `outer` tolerates every taint that `inner` does. */
function includes(outer: Toleration, inner: Toleration): boolean {
  if (tolerationKey(outer) === tolerationKey(inner)) return true;
  if (outer.operator !== 'Exists' && inner.operator && inner.operator !== 'Equal') return false;
  return tolerates(outer, { key: inner.key ?? '', value: inner.value ?? '', effect: inner.effect ?? '' });
}
