import { type Warning, withPlainMessage } from '../errors.js';
import type { FleetMember } from '../image/fleet.js';
import { type AuditReason, platformName, type Reason } from '../nodes/verdict.js';
import type { ImageDecision } from '../placement/decision.js';
import { count, printable } from '../util/text.js';

/**
 * What an audit found for one service or Kubernetes object.
 * @group Auditing
 */
export interface AuditItem {
  /** `service` for Swarm; otherwise the Kubernetes kind. */
  kind: string;
  /** The workload's name, or an empty string if it has none. */
  name: string;
  /** Its Kubernetes namespace, if it names one. */
  namespace?: string;
  /**
   * The first of these that applies:
   * - `skipped`: the workload is marked to be left alone, or has finished.
   * - `unknown`: an image did not resolve, or the object cannot be read.
   * - `unschedulable`: no node both passes the spec and runs the images.
   * - `at-risk`: the scheduler may pick a node that the images cannot run on, or a task is on one already.
   * - `ok`: none of the above.
   */
  status: 'skipped' | 'unknown' | 'unschedulable' | 'at-risk' | 'ok';
  /** Each of the workload's images, including those that were injected into its pods. */
  images: ImageDecision[];
  /**
   * The nodes that the scheduler may pick and the images cannot run on. A platform that has no node yet is
   * listed by its own name.
   */
  wrongNodes: string[];
  /**
   * How the workload stands on each platform of the cluster, and on the `target`. It `fits` there, may land there by
   * mistake (`wrong`), or may land there with images that are `unknown`. Any other value is the cause that keeps it
   * off. The object is empty if the workload was skipped or cannot be read.
   */
  platforms: Record<string, 'fits' | 'wrong' | 'unknown' | AuditReason['cause']>;
  /**
   * Why the workload is at risk or unschedulable, and any stale placement that keeps it off nodes where it could run.
   */
  reasons: AuditReason[];
  /** Everything that keeps the workload off the `target`. */
  blockers: AuditReason[];
  /**
   * The workload placed again, if that removes the risk or a stale placement. A fix never adds or changes a digest.
   * What Helm, Flux or Argo CD has deployed gets a warning instead, since its fix belongs in its source.
   */
  fix?: {
    /** The `ServiceSpec` or the Kubernetes object to submit. It holds all that the input did, secrets too. */
    spec: object;
    /** Whether submitting `spec` replaces tasks or pods that are running on nodes which fit. */
    restarts: boolean;
  };
  /** The warnings about this workload. `NOT_AUDITED` says why its status is `unknown`. */
  warnings: Warning[];
}

/**
 * The result of {@link audit}.
 * @group Auditing
 */
export interface AuditReport {
  /** An item for each workload, in the order given. */
  items: AuditItem[];
  /** One line, such as `16 workloads: 8 at risk, 8 ok; 5 blocked from linux/arm64`. */
  summary: string;
  /** What the cluster did not let us read. It is set if a cluster was asked. */
  warnings?: Warning[];
}

export type AuditStatus = AuditItem['status'];
export type PlatformStatus = AuditItem['platforms'][string];
export type AuditFix = NonNullable<AuditItem['fix']>;

/** An item as the command needs it. It has its fix even if a `manager` deploys it. */
export interface Audited extends AuditItem {
  reasons: Reason[];
  blockers: Reason[];
  /** Its position in the input. */
  at: number;
  /** What was judged. */
  spec?: unknown;
  manager?: string | undefined;
}

export function toItem(audited: Audited): AuditItem {
  const { kind, name, namespace, status, images, wrongNodes, platforms, reasons, blockers, fix, manager } = audited;
  const plain = ({ cause, message, image, update }: Reason): AuditReason =>
    withPlainMessage({ cause, message, ...(image && { image }), ...(update && { update }) });
  const warnings = [...audited.warnings, ...(fix && manager ? [fixAtSource(manager)] : [])];
  return {
    kind,
    name,
    ...(namespace !== undefined && { namespace }),
    status,
    images,
    wrongNodes,
    platforms,
    reasons: reasons.map(plain),
    blockers: blockers.map(plain),
    warnings: warnings.map(withPlainMessage),
    ...(fix && !manager && { fix }),
  };
}

function fixAtSource(manager: string): Warning {
  const message = `It is deployed by ${printable(manager)}, so the fix belongs in that source. Made through the API, it would outlast the image or make the next upgrade fail. \`image-placement audit --patches\` prints it as a patch.`;
  return { code: 'MAY_BE_REFUSED', message };
}

/** Worst first. */
export const STATUSES: readonly AuditStatus[] = ['unschedulable', 'at-risk', 'unknown', 'ok', 'skipped'];

export function summarizeAudit(items: readonly AuditItem[], target: FleetMember | undefined): string {
  const counts = STATUSES.flatMap((status) => {
    const { length } = items.filter((item) => item.status === status);
    return length > 0 ? `${length} ${status.replace('-', ' ')}` : [];
  });
  const blocked = items.filter(({ blockers }) => blockers.length > 0).length;
  return (
    [count(items.length, 'workload'), counts.join(', ')].filter(Boolean).join(': ') +
    (target ? `; ${blocked} blocked from ${platformName(target.range)}` : '')
  );
}
