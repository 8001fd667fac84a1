import type { Warning } from '../errors.js';
import type { AuditReason } from '../nodes/blockers.js';
import type { Cause } from '../nodes/reasons.js';
import type { ImageDecision } from '../placement/decision.js';

/**
 * The first of these that applies. `skipped`: it is marked to be left alone, or has finished. `unknown`: an image did
 * not resolve, or the object cannot be read. `unschedulable`: no node both passes the spec and runs the images.
 * `at-risk`: the scheduler may pick a node that the images cannot run on, or a task is on one already.
 * @group Auditing
 */
export type AuditStatus = 'skipped' | 'unknown' | 'unschedulable' | 'at-risk' | 'ok';

/**
 * How a workload stands on one platform. It `fits` there, may land there by mistake (`wrong`), may land there with
 * images that are `unknown`, or is kept off by this cause.
 * @group Auditing
 */
export type PlatformStatus = 'fits' | 'wrong' | 'unknown' | Cause;

/**
 * A workload, placed so that it is no longer at risk or stale.
 * @group Auditing
 */
export interface AuditFix {
  /** The `ServiceSpec` or the Kubernetes object to submit. It holds all that the input did, secrets too. */
  spec: object;
  /** Whether that replaces tasks or pods that are running on fit nodes. */
  restarts: boolean;
}

/**
 * What an audit found for one service or Kubernetes object.
 * @group Auditing
 */
export interface AuditItem {
  /** `service` for Swarm; otherwise the Kubernetes kind. */
  kind: string;
  /** Its name; empty if it has none. */
  name: string;
  /** Its Kubernetes namespace, if it names one. */
  namespace?: string;
  /** The verdict. */
  status: AuditStatus;
  /** Each of its images, also those that were injected into its pods. */
  images: ImageDecision[];
  /** The nodes that the scheduler may pick and the images cannot run on. A fleet member with no node has its platform's name. */
  wrongNodes: string[];
  /** How it stands on each platform of the cluster, and on the `target`. Empty if it was skipped or cannot be read. */
  platforms: Record<string, PlatformStatus>;
  /** Why it is at risk or unschedulable, and any stale placement that keeps it off nodes where it could run. */
  reasons: AuditReason[];
  /** Everything that keeps it off the `target`. */
  blockers: AuditReason[];
  /** Given if placing it again removes the risk or a stale placement. It never adds or moves a pin. */
  fix?: AuditFix;
  /** What else you should see. `NOT_AUDITED` says why it is `unknown`. */
  warnings: Warning[];
}

/**
 * The result of {@link audit}.
 * @group Auditing
 */
export interface AuditReport {
  /** Each workload, in the order given. */
  items: AuditItem[];
  /** One line, such as `16 workloads: 8 at risk, 8 ok; 5 blocked from linux/arm64`. */
  summary: string;
}

/** Worst first. */
export const STATUSES: readonly AuditStatus[] = ['unschedulable', 'at-risk', 'unknown', 'ok', 'skipped'];

export function summarizeAudit(items: readonly AuditItem[], target: string | undefined): string {
  const counts = STATUSES.flatMap((status) => {
    const { length } = items.filter((item) => item.status === status);
    return length > 0 ? `${length} ${status.replace('-', ' ')}` : [];
  });
  const blocked = items.filter(({ blockers }) => blockers.length > 0).length;
  const total = `${items.length} workload${items.length === 1 ? '' : 's'}`;
  return [total, counts.join(', ')].filter(Boolean).join(': ') + (target ? `; ${blocked} blocked from ${target}` : '');
}
