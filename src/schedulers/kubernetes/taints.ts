import * as v from 'valibot';
import type { Rejection } from '../../nodes/reasons.js';
import { getIn, listIn, textIn } from '../../util/data.js';
import { listOf, mapping, text } from '../../util/schema.js';
import { meets } from './selector.js';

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

export function noSchedule(key: string, value: string): Record<'key' | 'operator' | 'value' | 'effect', string> {
  return { key, operator: 'Equal', value, effect: 'NoSchedule' };
}

interface Taint {
  key: string;
  value: string;
  effect: string;
}

/** The only numbers that `Gt` and `Lt` compare in a toleration: no plus sign, and no leading zero. */
const DECIMAL = /^(?:0|-?[1-9]\d{0,18})$/;
const PREFIX = 'node.kubernetes.io/';
const tolerate = (effect: string, names: readonly string[]): Toleration[] =>
  names.map((name) => ({ key: PREFIX + name, operator: 'Exists', effect }));

const PASSING_TAINTS = new Set([
  ...['not-ready', 'unreachable', 'unschedulable', 'network-unavailable', 'out-of-service'].map(
    (name) => PREFIX + name,
  ),
  ...['memory', 'disk', 'pid'].map((name) => `${PREFIX}${name}-pressure`),
  ...['uninitialized', 'shutdown'].map((name) => `node.cloudprovider.kubernetes.io/${name}`),
  ...['ToBeDeletedByClusterAutoscaler', 'karpenter.sh/disrupted', 'karpenter.sh/unregistered'],
]);

/** Whether a taint only marks a node that is starting, unwell, cordoned or being removed. */
export function isPassing(key: string): boolean {
  // Cilium and several storage drivers taint a new node until their agent runs there.
  return PASSING_TAINTS.has(key) || key.endsWith('/agent-not-ready');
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
      const origin = isPassing(key) ? 'node' : 'taint';
      reasons.push({ code: 'TAINT', origin, rule: `the taint ${taint}`, message: `needs a toleration for ${taint}` });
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
