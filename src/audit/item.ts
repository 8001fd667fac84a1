import { cached, unique, uniqueBy } from '../data.js';
import { isAboutInput, messagesAt, optionName, type Warning } from '../errors.js';
import type { AuditReason } from '../nodes/blockers.js';
import type { KnownImage } from '../nodes/verdict.js';
import type { Resource } from '../schedulers/cluster.js';
import { printable } from '../text.js';
import { explain, type Explanation, strayReasons } from './explain.js';
import { fixWorkload } from './fix.js';
import { forAllPods } from './platforms.js';
import type { AuditItem, AuditStatus } from './result.js';
import { seatsOf } from './seats.js';
import { type AuditContext, auditUnit, type Standing, type UnitAudit } from './unit.js';
import type { AuditedWorkload } from './workloads.js';

export type WorkloadJudge = (workload: AuditedWorkload) => AuditItem;

export function workloadJudge(context: AuditContext): WorkloadJudge {
  const explanations = new Map<Standing, Explanation>();
  return (workload) => {
    const { kind, name, namespace, units, fault, isSkipped, isOver } = workload;
    const item: AuditItem = {
      kind,
      name,
      status: 'unknown',
      images: [],
      wrongNodes: [],
      platforms: {},
      reasons: [],
      blockers: [],
      warnings: [],
    };
    if (namespace !== undefined) item.namespace = namespace;
    if (isSkipped || isOver) return { ...item, status: 'skipped', warnings: units.flatMap(({ warnings }) => warnings) };
    if (fault) return notAudited(item, fault.message);
    if (!context.cluster.isKnown)
      return notAudited(item, `No node of its scheduler was given. Add those, or ${optionName('fleet')}.`);
    try {
      return Object.assign(item, judgeWorkload(workload, context, explanations));
    } catch (error) {
      if (!isAboutInput(error)) throw error;
      return notAudited(item, error.message);
    }
  };
}

function notAudited(item: AuditItem, message: string): AuditItem {
  return { ...item, warnings: [{ code: 'NOT_AUDITED', message }] };
}

function judgeWorkload(
  workload: AuditedWorkload,
  context: AuditContext,
  explanations: Map<Standing, Explanation>,
): Partial<AuditItem> {
  const audits: UnitAudit[] = [];
  for (const unit of workload.units) {
    const added = workload.injected.get(unit) ?? [];
    if (!unit.frozenUses && unit.uses.length + added.length > 0) audits.push(auditUnit(unit, added, context));
  }
  const [first] = audits;
  if (!first) return { warnings: workload.unplaced };

  const seats = seatsOf(workload, first, context);
  const strays = strayReasons(seats);
  // Only its live pods can show an image that the object does not name.
  const unplaced = workload.tasks.some((task) => task !== workload) ? [] : workload.unplaced;
  const status = statusOf(audits, strays.length > 0, unplaced.length > 0);
  const mayFix = status === 'at-risk' || (status !== 'unknown' && audits.some(({ standing }) => standing.isStale));
  const fixing = mayFix && workload.kind !== 'task' ? fixWorkload(workload, audits, seats, context) : undefined;

  const item: Pick<AuditItem, 'images' | 'reasons' | 'blockers'> = { images: [], reasons: [], blockers: [] };
  const warnings = [...unplaced];
  const explained = audits.map(({ unit, images, injected, standing }) => {
    const isBound = workload.node !== undefined && unit.isLive === true;
    const explanation = cached(explanations, standing, () => explain(standing, unit, isBound, context));
    const path = unit.part?.path ?? [];
    const located = (reasons: readonly AuditReason[]): AuditReason[] =>
      messagesAt(
        path,
        reasons.map((reason) => withOrigin(reason, injected)),
      );
    item.images.push(...images.map(({ outcome }) => outcome));
    item.reasons.push(...located(explanation.reasons));
    item.blockers.push(...located(explanation.blockers));
    for (const image of images) warnings.push(...image.warnings);
    warnings.push(...messagesAt(path, [...unit.warnings, ...explanation.warnings]));
    return explanation;
  });
  for (const { images } of seats) for (const image of images) warnings.push(...image.warnings);
  warnings.push(
    ...(fixing?.warnings ?? []),
    ...(fixing?.fix ? ownedWarnings(workload) : []),
    ...context.cluster.warnings,
  );
  const names = explained.map(({ wrongNodes }) => wrongNodes);
  return {
    status,
    images: uniqueBy(item.images, ({ image }) => image),
    wrongNodes: names.length > 1 ? unique(names.flat()) : (names[0]?.slice() ?? []),
    platforms: forAllPods(explained.map(({ platforms }) => platforms)),
    reasons: item.reasons.concat(strays),
    blockers: item.blockers,
    warnings: uniqueBy(warnings, ({ message }) => message),
    ...(fixing?.fix && { fix: fixing.fix }),
  };
}

function statusOf(audits: readonly UnitAudit[], hasStray: boolean, hasUnseenImage: boolean): AuditStatus {
  if (audits.some(({ images }) => images.some(({ hosts }) => !hosts))) return 'unknown';
  if (audits.some(({ standing }) => standing.isUnschedulable)) return 'unschedulable';
  if (hasStray || audits.some(({ standing }) => standing.wrong.length > 0)) return 'at-risk';
  return hasUnseenImage ? 'unknown' : 'ok';
}

/** Says so if the reason is about an image that the user will not find in the spec. */
function withOrigin(reason: AuditReason, injected: readonly KnownImage[]): AuditReason {
  const note = injected.some(({ image }) => image === reason.image)
    ? ' An injector or an operator adds that image to its pods.'
    : '';
  return { ...reason, message: reason.message + note };
}

function ownedWarnings({ owners: [owner] }: Resource): Warning[] {
  if (!owner) return [];
  const message = `It belongs to ${printable(owner.title)}, whose controller may undo the fix. Write the same placement there.`;
  return [{ code: 'MAY_BE_REFUSED', message }];
}
