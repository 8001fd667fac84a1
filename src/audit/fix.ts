import { isAboutInput, messagesAt, orThrow, type Warning } from '../errors.js';
import { ANY_PLATFORM, intersect } from '../image/platform-set.js';
import { type ClusterNode, rejectionsOf } from '../nodes/inventory.js';
import { isFit } from '../nodes/verdict.js';
import type { Notes } from '../placement/notes.js';
import type { PlacementSettings } from '../placement/settings.js';
import { settingsFromNodes } from '../schedulers/known-nodes.js';
import type { UnitResult } from '../schedulers/scheduler.js';
import { placeUnit } from '../schedulers/unit.js';
import { unique } from '../util/data.js';
import { applyEdits, type Edit } from '../util/edits.js';
import type { AuditFix } from './result.js';
import { type AuditContext, auditUnit, type NodeVerdicts, type TaskOnNode, type UnitAudit } from './unit.js';
import type { AuditedWorkload } from './workloads.js';

export interface FixResult {
  fix?: AuditFix;
  warnings: Warning[];
}

/** One unit, placed again. */
interface Attempt {
  before: NodeVerdicts;
  after: NodeVerdicts;
  edits: Edit[];
  /** The object with only these edits. */
  spec: unknown;
  warnings: Warning[];
}

const NO_PLACEMENT: Warning = {
  code: 'NOT_PLACED',
  message:
    'No placement rules out the unfit nodes and leaves one that is known to fit. Label the nodes with their Windows build or CPU level, and select by that.',
};

/** Places again each unit that needs it. A placement counts only if an audit of its result finds the fault gone. */
export function fixWorkload(
  workload: AuditedWorkload,
  audits: readonly UnitAudit[],
  tasks: readonly TaskOnNode[],
  context: AuditContext,
): FixResult {
  const misplaced = unique(tasks.flatMap(({ node, lacking }) => (lacking.length > 0 ? node : [])));
  const faulty = audits.filter(
    ({ onNodes }) => (misplaced.length > 0 && !onNodes.rules.hasWebhook) || onNodes.wrong.length > 0 || onNodes.isStale,
  );
  const attempts = faulty.map((audit) => fixUnit(workload, audit, misplaced, context));
  // PLATFORM_LOST would repeat the item's `reasons`.
  const warnings = attempts.flatMap((attempt) => attempt.warnings).filter(({ code }) => code !== 'PLATFORM_LOST');
  const done = attempts.filter((attempt) => isCured(attempt, misplaced));
  const spec = done.slice(1).reduce((object, { edits }) => applyEdits(object, edits), done[0]?.spec ?? workload.spec);
  const isLeftAtRisk = attempts.some((attempt) => attempt.before.wrong.length > 0 && !done.includes(attempt));
  if (isLeftAtRisk) {
    const isExplained = warnings.some(({ code }) => code === 'NOT_PLACED' || code === 'PLACEMENT_IMMUTABLE');
    return { warnings: isExplained ? warnings : [...warnings, NO_PLACEMENT] };
  }
  if (spec === workload.spec) return { warnings };

  const fit = tasks.filter(({ lacking }) => lacking.length === 0);
  const losesFitNode = done.some(({ before, after }) => {
    const nodes =
      tasks.length > 0 ? fit.map(({ node }) => node) : before.verdicts.filter(isFit).map(({ group }) => group.sample);
    return nodes.some((node) => isClosed(node, after));
  });
  const onFitNodes = tasks.length > 0 ? fit.map(({ task }) => task.spec) : undefined;
  const restarts = context.scheduler.cluster.restarts(workload.spec, { onFitNodes, losesFitNode });
  return { fix: { spec: spec as object, restarts }, warnings };
}

function isCured({ before, after }: Attempt, misplaced: readonly ClusterNode[]): boolean {
  if (after.wrong.length > 0 || (after.isUnschedulable && !before.isUnschedulable)) return false;
  return (
    before.wrong.length > 0 || (before.isStale && !after.isStale) || misplaced.some((node) => isClosed(node, after))
  );
}

/** Whether the placement rules out this node, for running tasks as well as new ones. */
function isClosed(node: ClusterNode, { rules }: NodeVerdicts): boolean {
  const known = rules.groups.find(({ sample }) => sample === node)?.rejections;
  return (known ?? rejectionsOf(node, rules.filter)).some(({ sparesTasks }) => !sparesTasks);
}

function fixUnit(
  workload: AuditedWorkload,
  audit: UnitAudit,
  misplaced: readonly ClusterNode[],
  context: AuditContext,
): Attempt {
  const { scheduler, answers } = context;
  const { unit, injected, onNodes: before } = audit;
  // The spec does not name the injected images, so a note tells later placements of their limits.
  const limits = injected.reduce((left, { ranges }) => intersect(left, ranges ?? ANY_PLATFORM), ANY_PLATFORM);
  const notes = injected.length > 0 ? { ...unit.notes, injected: limits as Notes['injected'] } : unit.notes;
  const previous = scheduler.cluster.previousFor?.(unit, misplaced.length > 0);
  const placing = { object: workload.spec, unit: { ...unit, notes }, previous, isFix: true };
  const located = (warnings: Warning[]): Warning[] => messagesAt(unit.part?.path ?? [], warnings);
  const own = before.rules.settings;
  const place = (settings: PlacementSettings): UnitResult => orThrow(placeUnit(scheduler, placing, settings, answers));
  try {
    const { edits, warnings } = placeForNodes(place, own, context);
    const spec = applyEdits(workload.spec, edits);
    const fixed = scheduler.find(spec, [], own)[workload.units.indexOf(unit)] ?? unit;
    const after = auditUnit(fixed, workload.injected.get(unit) ?? [], context).onNodes;
    return { before, after, edits, spec, warnings: located(warnings) };
  } catch (error) {
    if (!isAboutInput(error)) throw error;
    const warnings = located([{ code: 'NOT_PLACED', message: `Placing it again fails. ${error.message}` }]);
    return { before, after: before, edits: [], spec: workload.spec, warnings };
  }
}

/**
 * Writes the rules that the user's next placement would, so that it changes nothing. Without a cluster that call may not
 * know the nodes, so the rules are for any node, unless those would be inexact.
 */
function placeForNodes(
  place: (settings: PlacementSettings) => UnitResult,
  own: PlacementSettings,
  { scheduler, cluster, asksCluster }: AuditContext,
): UnitResult {
  // The fleet is widened to every node and the target, or placing would write no rule for those.
  if (own.fleet) return place({ ...own, fleet: cluster.members });
  const forAnyNode = asksCluster ? undefined : place(own);
  if (forAnyNode && !forAnyNode.warnings.some(({ code }) => code === 'INEXACT_PLACEMENT')) return forAnyNode;
  const withNodes = { ...own, nodes: cluster.objects };
  const { fleet = [], ...implied } = settingsFromNodes(scheduler, withNodes);
  return place({ ...withNodes, ...implied, fleet: [...fleet, ...cluster.members] });
}
