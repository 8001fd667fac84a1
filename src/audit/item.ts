import { isAboutInput, messagesAt, type Warning } from '../errors.js';
import type { KnownImage, Reason } from '../nodes/verdict.js';
import type { Resource } from '../schedulers/scheduler.js';
import { cached, unique, uniqueBy } from '../util/data.js';
import { printable } from '../util/text.js';
import { addPod, explain, type Explanation, ofBoundPod, misplacedTaskReasons } from './explain.js';
import { fixWorkload } from './fix.js';
import type { AuditItem, AuditStatus } from './result.js';
import { type AuditContext, auditUnit, tasksOnNodes, type NodeVerdicts, type UnitAudit } from './unit.js';
import type { AuditedWorkload } from './workloads.js';

export type WorkloadJudge = (workload: AuditedWorkload) => AuditItem;

export function workloadJudge(context: AuditContext): WorkloadJudge {
  const explanations = new Map<NodeVerdicts, Explanation>();
  return (workload) => {
    const { units, fault, isSkipped, isOver } = workload;
    const item = emptyItem(workload);
    if (isSkipped || isOver) return { ...item, status: 'skipped', warnings: units.flatMap(({ warnings }) => warnings) };
    if (fault) return notAudited(item, fault.message);
    if (!context.cluster.isKnown) return notAudited(item, 'No node of its scheduler was given. Add those, or `fleet`.');
    if (workload.node !== undefined && !context.cluster.inventory.find(workload.node)) {
      return notAudited(
        item,
        `It is on the node ${printable(workload.node)}, which was not given. Add the cluster's nodes.`,
      );
    }
    try {
      return judgeWorkload(item, workload, context, explanations);
    } catch (error) {
      if (!isAboutInput(error)) throw error;
      return notAudited(item, error.message);
    }
  };
}

export function emptyItem({ kind, name, namespace }: Pick<Resource, 'kind' | 'name' | 'namespace'>): AuditItem {
  const lists = { images: [], wrongNodes: [], platforms: {}, reasons: [], blockers: [], warnings: [] };
  return { kind, name, status: 'unknown', ...lists, ...(namespace !== undefined && { namespace }) };
}

export function notAudited(item: AuditItem, message: string): AuditItem {
  return { ...item, warnings: [{ code: 'NOT_AUDITED', message }] };
}

/** Fills in an item that has only its name so far. */
function judgeWorkload(
  item: AuditItem,
  workload: AuditedWorkload,
  context: AuditContext,
  explanations: Map<NodeVerdicts, Explanation>,
): AuditItem {
  const audits = auditUnits(workload, context);
  const [first] = audits;
  if (!first) return { ...item, warnings: workload.unplaced };
  const tasks = tasksOnNodes(workload, first, context);
  const misplaced = misplacedTaskReasons(tasks);
  // Live pods show all of their images, so the warning about unnamed ones is needed only if there are none.
  const unplaced = workload.tasks.some((task) => task !== workload) ? [] : workload.unplaced;
  item.status = statusOf(audits, misplaced.length > 0, unplaced.length > 0);
  item.warnings.push(...unplaced);

  const explained = ({ onNodes, unit }: UnitAudit): Explanation =>
    cached(explanations, onNodes, () => explain(onNodes, unit, context));
  for (const audit of audits) {
    const anew =
      workload.node !== undefined && audit.unit.isLive ? context.scheduler.cluster.unbound?.(audit.unit) : undefined;
    addUnit(
      item,
      audit,
      anew ? ofBoundPod(explained(audit), explained(auditUnit(anew, [], context))) : explained(audit),
    );
  }
  item.reasons.push(...misplaced);
  for (const { images } of tasks) for (const image of images) item.warnings.push(...image.warnings);

  const isStale = item.status !== 'unknown' && audits.some(({ onNodes }) => onNodes.isStale);
  if ((item.status === 'at-risk' || isStale) && !workload.isImmutable) {
    const { fix, warnings } = fixWorkload(workload, audits, tasks, context);
    if (fix) item.fix = fix;
    item.warnings.push(...warnings, ...(fix ? ownedWarnings(workload) : []));
  }
  item.images = uniqueBy(item.images, ({ image }) => image);
  item.warnings = uniqueBy(item.warnings.concat(context.cluster.warnings), ({ message }) => message);
  return item;
}

function auditUnits({ units, injected, newest }: AuditedWorkload, context: AuditContext): UnitAudit[] {
  return units
    .filter((unit) => !unit.skippedUses && unit.uses.length + (injected.get(unit)?.length ?? 0) > 0)
    .map((unit) => auditUnit(unit, injected.get(unit) ?? [], context, newest.get(unit)?.admitted));
}

function addUnit(item: AuditItem, { unit, images, injected }: UnitAudit, explanation: Explanation): void {
  const path = unit.part?.path ?? [];
  const located = (reasons: readonly Reason[]): Reason[] =>
    messagesAt(
      path,
      reasons.map((reason) => withOrigin(reason, injected)),
    );
  for (const { outcome, warnings } of images) {
    item.images.push(outcome);
    item.warnings.push(...warnings);
  }
  item.wrongNodes =
    item.wrongNodes.length > 0
      ? unique(item.wrongNodes.concat(explanation.wrongNodes))
      : explanation.wrongNodes.slice();
  addPod(item.platforms, explanation.platforms);
  item.reasons.push(...located(explanation.reasons));
  item.blockers.push(...located(explanation.blockers));
  item.warnings.push(...messagesAt(path, unit.warnings.concat(explanation.warnings)));
}

function statusOf(audits: readonly UnitAudit[], hasMisplacedTask: boolean, hasUnseenImage: boolean): AuditStatus {
  if (audits.some(({ images }) => images.some(({ ranges }) => !ranges))) return 'unknown';
  if (audits.some(({ onNodes }) => onNodes.isUnschedulable)) return 'unschedulable';
  if (hasMisplacedTask || audits.some(({ onNodes }) => onNodes.wrong.length > 0)) return 'at-risk';
  return hasUnseenImage ? 'unknown' : 'ok';
}

/** Says so if the reason is about an image that the user will not find in the spec. */
function withOrigin(reason: Reason, injected: readonly KnownImage[]): Reason {
  const { lack, message } = reason;
  if (!lack || !injected.some(({ image }) => image === reason.image)) return { ...reason };
  const note = 'An injector or an operator adds that image to its pods.';
  return { ...reason, message: `${message} ${note}`, lack: { ...lack, isInjected: true } };
}

function ownedWarnings({ owners: [owner] }: Resource): Warning[] {
  if (!owner) return [];
  const message = `It belongs to ${printable(owner.title)}, whose controller may undo the fix. Write the same placement there.`;
  return [{ code: 'MAY_BE_REFUSED', message }];
}
