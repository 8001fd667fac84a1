import { isAboutInput, type PlacementError, type Warning } from '../errors.js';
import type { ImageUse } from '../placement/identity.js';
import type { Settings } from '../placement/settings.js';
import { itemsOfList } from '../schedulers/detect.js';
import { findUnits } from '../schedulers/pipeline.js';
import type { Found, Resource, Scheduler, Unit } from '../schedulers/scheduler.js';
import { cached } from '../util/data.js';

/** A service or an object, together with the tasks, pods and ReplicaSets that it owns. */
export interface AuditedWorkload extends Found {
  /** The images that its live pods add to each unit. */
  injected: Map<Unit, ImageUse[]>;
  /** For each unit, what its newest pod shows: `admitted` is set if the webhook placed that pod. */
  newest: Map<Unit, { createdAt: string; admitted: Unit | undefined }>;
  /** Its tasks or pods that have not finished. */
  tasks: Found[];
  isSkipped: boolean;
  /** Why it cannot be read, if it cannot. */
  fault: PlacementError | undefined;
  /** About the images that it names outside its units. */
  unplaced: Warning[];
}

/** Reads one scheduler's objects. Gives `undefined` for each that runs no image, or that counts as part of its owner. */
export function findWorkloadsIn(
  scheduler: Scheduler,
  objects: readonly unknown[],
  settings: Settings,
): (AuditedWorkload | undefined)[] {
  const byId = new Map<string, AuditedWorkload>();
  const byKey = new Map<string, AuditedWorkload>();
  const all = objects.map((object) => {
    const resource = scheduler.cluster.describe(object);
    // Two listings may overlap.
    if (resource.id !== undefined && byId.has(`${resource.id} ${resource.name}`)) return undefined;
    const workload = readWorkload(scheduler, resource, settings);
    if (resource.id !== undefined) byId.set(resource.id, workload).set(`${resource.id} ${resource.name}`, workload);
    if (resource.key !== undefined) byKey.set(resource.key, workload);
    return workload;
  });

  function ownerOf({ owners }: Resource): AuditedWorkload | undefined {
    const candidates = owners.map(({ id, key = '' }) => {
      const namesake = byKey.get(key);
      return byId.get(id ?? '') ?? (id === undefined || namesake?.id === undefined ? namesake : undefined);
    });
    return candidates.find((owner) => owner && (owner.units.length > 0 || owner.isSkipped));
  }

  const roots = new Map<AuditedWorkload, AuditedWorkload>();
  function rootOf(child: AuditedWorkload): AuditedWorkload {
    const known = roots.get(child);
    if (known) return known;
    // Objects may own each other in a circle. This entry stops the search from going round it.
    roots.set(child, child);
    const parent = child.fault ? undefined : ownerOf(child);
    const root = parent && rootOf(parent);
    if (!parent || !root || root === child) return child;
    const added = root.isSkipped ? new Map<Unit, ImageUse[]>() : scheduler.cluster.fold(child, parent, root);
    if (!added) return child;
    adopt(root, child, added);
    for (const unit of child.isTask ? added.keys() : [])
      noteNewest(root, unit, child, scheduler.cluster.asAdmitted?.(unit, child, parent));
    roots.set(child, root);
    return root;
  }
  return all.map((workload) =>
    workload && rootOf(workload) === workload && runsImages(workload) ? workload : undefined,
  );
}

function readWorkload(scheduler: Scheduler, resource: Resource, settings: Settings): AuditedWorkload {
  const workload: AuditedWorkload = {
    units: [],
    injected: new Map(),
    newest: new Map(),
    tasks: [],
    isSkipped: false,
    fault: undefined,
    unplaced: [],
    ...resource,
  };
  try {
    // Only a malformed list gets here unopened. Opening it gives the reason.
    itemsOfList(scheduler, resource.spec);
    const units = findUnits(scheduler, resource.spec, [], settings);
    workload.units = units;
    workload.unplaced = scheduler.unplaced?.(resource.spec, units, settings) ?? [];
    workload.isSkipped =
      scheduler.isSkipped?.(resource.spec) === true || (units.length > 0 && units.every((unit) => unit.skippedUses));
  } catch (error) {
    if (!isAboutInput(error)) throw error;
    workload.fault = error;
  }
  if (resource.isTask && !resource.isOver) workload.tasks.push(workload);
  return workload;
}

function adopt(root: AuditedWorkload, child: Found, added: ReadonlyMap<Unit, ImageUse[]>): void {
  // A pod that has finished still shows what is injected.
  if (child.isTask && !child.isOver) root.tasks.push(child);
  // The pod shows which images are injected now, so an earlier audit's note about them no longer counts.
  for (const unit of child.isTask ? root.units : []) unit.notes &&= { ...unit.notes, injected: undefined };
  for (const [unit, uses] of added) {
    const known = cached(root.injected, unit, () => []);
    known.push(...uses.filter((use) => !known.some(({ image }) => image === use.image)));
  }
}

/** The newest pod shows best what the next one will get. One that waits, as a held pod does, may yet be placed. */
function noteNewest({ newest }: AuditedWorkload, unit: Unit, pod: Found, admitted: Unit | undefined): void {
  const [{ createdAt = '' }, known] = [pod, newest.get(unit)];
  if (!admitted && pod.node === undefined) return;
  if (!known || createdAt > known.createdAt || (createdAt === known.createdAt && !admitted))
    newest.set(unit, { createdAt, admitted });
}

function runsImages({ units, fault, unplaced, isSkipped, isOver, owners }: AuditedWorkload): boolean {
  // Clusters keep finished tasks and pods as history.
  if (isOver && owners.length > 0) return false;
  return fault !== undefined || isSkipped || unplaced.length > 0 || units.some(({ uses }) => uses.length > 0);
}

/** The images that have to be resolved to judge a workload. */
export function usesToResolve({ units, injected, tasks, isSkipped, isOver }: AuditedWorkload): ImageUse[] {
  if (isSkipped || isOver) return [];
  const running = tasks.flatMap((task) => (task.node === undefined ? [] : task.units));
  const all: ImageUse[] = [];
  for (const { uses } of units.concat(running)) all.push(...uses);
  return all.concat(...injected.values());
}
