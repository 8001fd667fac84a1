import { rangesOf } from '../../placement/compatibility.js';
import type { Decision } from '../../placement/decision.js';
import type { Plan } from '../../placement/plan.js';
import { correctsImage, notesOnLive } from '../../placement/take-notes.js';
import { compareText, getIn, sameValue } from '../../util/data.js';
import { applyEdits, type Edit, setOrRemove } from '../../util/edits.js';
import { type Difference, differenceOf } from '../difference.js';
import type { UpdateRules } from '../scheduler.js';
import { type Constraint, OS_VERSION_KEY, passesConstraints } from './constraint.js';
import { admitsKind, nodeKinds, passesPlatforms, platformText } from './machines.js';
import type { ServiceReading, ServiceUnit } from './read.js';
import { isAdded, RECORD_PATH, serviceHistory, undoConstraints, withNotes } from './record.js';
import { CONSTRAINTS_PATH, PLATFORMS_PATH } from './service.js';
import type { SwarmSettings } from './settings.js';
import { asStored, serviceStorage } from './stored.js';
import { toNodeSpelling } from './user-constraints.js';

// Swarm replaces a task when its spec changes in anything but `Placement`, or when a new constraint rules out its node:
// IsTaskDirty in https://github.com/moby/swarmkit/blob/master/manager/orchestrator/task.go

type ServiceUpdates = UpdateRules<ServiceUnit, ServiceReading, SwarmSettings>;

export const serviceUpdates: ServiceUpdates = {
  keep,
  compare,
  replacesWholeSpec: true,
  // A first list of `Platforms` moves no task, and keeps the service off any node that the `fleet` leaves out.
  hasReason: (kept, placed, { fleet, nodeFacts }) =>
    (fleet && !nodeFacts?.givesFleet && kept.service.platforms.length === 0 && placed.service.platforms.length > 0) ||
    undefined,
  rerunsAtUpdate: ({ service }) => service.isJob,
  restarts(placed, live, plan) {
    if (getIn(live?.spec, ['Mode', 'Replicated', 'Replicas']) === 0) return false;
    if (!live || compare(placed, live) !== 'same') return true;
    return live.service.isJob ? !sameValue(ourFields(placed), ourFields(live)) : movesTasks(placed, live, plan);
  },
};

/** We read only a part of a stack file's service, so we cannot tell what else an update changes. */
export const stackUpdates: ServiceUpdates = {
  keep: (...given) => keep(...given)?.filter(({ path }) => path !== PLATFORMS_PATH),
  compare: () => 'same',
  restarts: () => undefined,
};

function keep(reading: ServiceReading, plan: Plan, live: ServiceUnit, isBlind: boolean): Edit[] | undefined {
  const { service, user, ownPlatforms, settings } = reading;
  const { record } = live;
  const { compatibility, written } = plan.decisions[0] as Decision;
  const sameTexts = (a: readonly string[], b: readonly string[]): boolean =>
    sameValue(a.toSorted(compareText), b.toSorted(compareText));
  const [now = [], before = []] = [user, undoConstraints(live.service.constraints, record)].map((constraints) =>
    constraints.map(({ text }) => text),
  );
  // With no record, nothing says that the user wrote the live `Platforms`.
  const platformsBefore = record ? (record.ownPlatforms ?? []) : live.service.platforms.map(platformText);
  const hasSamePlatforms = sameTexts(ownPlatforms, platformsBefore) || (!record && ownPlatforms.length === 0);
  // A spec that is its own live version may hold a new constraint which Swarm cannot read until we rewrite it.
  const awaitsRewrite = (constraint: Constraint): boolean =>
    live.service.constraints.includes(constraint.text) &&
    !record?.rewritten?.some(({ from }) => from === constraint.text) &&
    (constraint.key === OS_VERSION_KEY || toNodeSpelling(constraint, plan) !== undefined);
  if (!sameTexts(now, before) || !hasSamePlatforms || user.some(awaitsRewrite)) return undefined;

  let label = getIn(live.spec, RECORD_PATH) as string | undefined;
  if (!isBlind && !service.isJob) {
    // The record must say whose the `Platforms` are, whether they are a guess, and what was proved wrong.
    const isOutdated = record ? !record.assumed !== !compatibility.assumed : correctsImage(plan);
    if (isOutdated || (settings.existingPlatforms === 'replace' && !record)) return undefined;
    if (record) label = withNotes(record, notesOnLive(plan.notes, record.notes, plan));
  }
  return [
    ...listEdit(CONSTRAINTS_PATH, live.service.constraints, service.constraints),
    ...listEdit(PLATFORMS_PATH, live.service.platforms, service.platforms),
    { path: service.imagePath, value: written },
    setOrRemove(RECORD_PATH, label ?? '', 1),
  ];
}

/** A list that is empty and stays empty is left as the user wrote it. */
export function listEdit(path: Edit['path'], wanted: readonly unknown[], current: readonly unknown[]): Edit[] {
  return wanted.length + current.length > 0 ? [setOrRemove(path, [...wanted], 1)] : [];
}

function ourFields({ spec, service }: ServiceUnit): unknown {
  return [getIn(spec, RECORD_PATH), service.constraints, service.platforms];
}

/** Whether new constraints rule out a node that a task may be running on. */
function movesTasks({ service, record }: ServiceUnit, live: ServiceUnit, plan: Plan | undefined): boolean {
  const { constraints, platforms } = live.service;
  const added = service.constraints.filter((text) => !constraints.includes(text));
  // We cannot see which nodes have a label, so a new constraint of the user's or the fallback's may rule out any.
  if (added.some((text) => !isAdded(text, record) || record?.fallback?.includes(text))) return true;
  const rules = { isolation: plan?.isolation ?? 'process', allow32BitOn64Bit: false };
  const known = [...(plan?.decisions ?? []), ...serviceHistory(live.record)];
  const running = known.flatMap(({ compatibility = {} }) => rangesOf(compatibility, rules));
  return nodeKinds(plan?.fleet).some(
    (kind) =>
      admitsKind(running, kind) &&
      passesPlatforms(platforms, kind) &&
      passesConstraints(constraints, kind) &&
      !passesConstraints(added, kind),
  );
}

function compare(unit: ServiceUnit, live: ServiceUnit): Difference {
  const [wanted, running] = [unit, live].map(({ spec }) => {
    const ours = [RECORD_PATH, ['TaskTemplate', 'Placement']].map((path) => ({ path, value: undefined }));
    const stored = asStored(applyEdits(spec, ours));
    return live.service.isJob ? stored : { tasktemplate: stored.tasktemplate, endpointspec: stored.endpointspec };
  });
  return differenceOf(wanted, running, serviceStorage);
}
