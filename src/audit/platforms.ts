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

type Statuses = Record<string, PlatformStatus>;

export function platformStatuses({ verdicts, onTarget }: Standing): Statuses {
  const statuses: Statuses = {};
  for (const verdict of [...verdicts, ...onTarget.filter(({ group }) => group.sample.standsFor === 'target')]) {
    keepWinner(statuses, platformName(verdict.host), statusOn(verdict), AMONG_NODES);
  }
  return statuses;
}

/** Adds the statuses of one more pod to those of its object. */
export function addPod(ofObject: Statuses, ofPod: Readonly<Statuses>): void {
  for (const [platform, status] of Object.entries(ofPod)) keepWinner(ofObject, platform, status, AMONG_PODS);
}

function keepWinner(
  statuses: Statuses,
  platform: string,
  status: PlatformStatus,
  order: readonly PlatformStatus[],
): void {
  if (order.indexOf(status) <= order.indexOf(statuses[platform] ?? status)) statuses[platform] = status;
}

function statusOn({ group, isAdmitted, runs, lacking, obstacles }: Verdict): PlatformStatus {
  // Nothing can land by mistake on a target that has no node yet.
  if (lacking.length > 0) return isAdmitted && group.sample.standsFor !== 'target' ? 'wrong' : 'image';
  return AMONG_PODS.find((status) => obstacles.some(({ cause }) => cause === status)) ?? (runs ? 'fits' : 'unknown');
}
