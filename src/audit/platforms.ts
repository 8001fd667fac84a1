import { platformName, type Verdict } from '../nodes/verdict.js';
import type { PlatformStatus } from './result.js';
import type { Standing } from './unit.js';

// A platform is open to a pod if one of its nodes is, and to an object if it is open to all of its pods. Each list starts
// with the status that wins.
const AMONG_NODES: readonly PlatformStatus[] = [
  'wrong',
  'fits',
  'unknown',
  'placement',
  'taint',
  'constraint',
  'image',
];
const AMONG_PODS: readonly PlatformStatus[] = ['wrong', 'image', 'constraint', 'taint', 'placement', 'unknown', 'fits'];

type Entry = readonly [platform: string, status: PlatformStatus];

export function platformStatuses({ verdicts, onTarget }: Standing): Map<string, PlatformStatus> {
  const all = [...verdicts, ...onTarget.filter(({ group }) => group.sample.standsFor === 'target')];
  return winners(
    all.map((verdict): Entry => [platformName(verdict.host), statusOn(verdict)]),
    AMONG_NODES,
  );
}

export function forAllPods(statuses: readonly ReadonlyMap<string, PlatformStatus>[]): Record<string, PlatformStatus> {
  const [only, ...others] = statuses;
  return Object.fromEntries(
    only && others.length === 0
      ? only
      : winners(
          statuses.flatMap((each) => [...each]),
          AMONG_PODS,
        ),
  );
}

function winners(entries: readonly Entry[], order: readonly PlatformStatus[]): Map<string, PlatformStatus> {
  const best = new Map<string, PlatformStatus>();
  for (const [platform, status] of entries) {
    if (order.indexOf(status) <= order.indexOf(best.get(platform) ?? status)) best.set(platform, status);
  }
  return best;
}

function statusOn({ group, isAdmitted, runs, lacking, obstacles }: Verdict): PlatformStatus {
  // Nothing can land by mistake on a target that has no node yet.
  if (lacking.length > 0) return isAdmitted && group.sample.standsFor !== 'target' ? 'wrong' : 'image';
  return AMONG_PODS.find((status) => obstacles.some(({ cause }) => cause === status)) ?? (runs ? 'fits' : 'unknown');
}
