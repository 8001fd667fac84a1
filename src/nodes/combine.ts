import { type FieldPath, formatPath, messagesAt } from '../errors.js';
import { printable } from '../util/text.js';
import { type NodeReason, toReason } from './reasons.js';
import { bestFirst, type CheckedNode, type NodeReport } from './report.js';

/** The check of one of an object's pods. `verdicts` has every node, in the same order for each pod. */
export interface PodCheck {
  path: FieldPath;
  report: NodeReport;
  verdicts: readonly CheckedNode<NodeReason>[];
}

/** A node fits an object if it fits each of its pods. Every reason and warning names its pod. */
export function combinedReport(checks: readonly PodCheck[]): NodeReport {
  const scores = new Map<string, number>();
  for (const { id, score } of checks.flatMap(({ report }) => report.eligible)) {
    scores.set(id, (scores.get(id) ?? 0) + score / checks.length);
  }
  const nodes = (checks[0]?.verdicts ?? []).map(({ id, name }, at) => ({
    id,
    name,
    reasons: checks.flatMap(({ path, verdicts }) =>
      (verdicts[at]?.reasons ?? []).map((reason) => reasonAt(path, reason)),
    ),
  }));
  const eligible = nodes
    .filter(({ reasons }) => reasons.length === 0)
    .map(({ id, name }) => ({ id, name, score: Math.round(scores.get(id) ?? 0) }))
    .sort(bestFirst);
  const each = checks.map(({ path, report }) => `${report.eligible.length} fit ${printable(formatPath(path))}`);
  return {
    eligible,
    rejected: nodes.filter(({ reasons }) => reasons.length > 0),
    summary: [`${eligible.length} of ${nodes.length} nodes fit every pod`, ...each].join('; '),
    warnings: checks.flatMap(({ path, report }) => messagesAt(path, report.warnings)),
    pods: checks.map(({ path, report }) => ({ path, ...report })),
  };
}

function reasonAt(path: FieldPath, reason: NodeReason): NodeReason {
  return toReason(messagesAt(path, [reason])[0] ?? reason, reason.cause);
}
