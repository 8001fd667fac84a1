import * as v from 'valibot';
import type { FieldPath, Warning } from '../../errors.js';
import { admits, rangeKey } from '../../image/platform-set.js';
import type { Plan } from '../../placement/plan.js';
import { narrowedBy } from '../../placement/settings.js';
import { compareText, getIn, isDeferred, jsonCopy, uniqueBy } from '../../util/data.js';
import type { Edit } from '../../util/edits.js';
import { checked, listOf } from '../../util/schema.js';
import {
  type Preference,
  type PreferenceInput,
  preferenceKey,
  PREFERENCES_PATH,
  preferenceSchema,
  preferencesFor,
} from './preferences.js';
import type { PodReading, PodUnit } from './read.js';
import { type PodRecord, recordedRanges } from './record.js';
import { requirementsIn } from './selector.js';
import type { WorkloadSettings } from './settings.js';
import {
  areAllTainted,
  tolerates,
  type Toleration,
  tolerationKey,
  tolerationsFor,
  tolerationsSchema,
  USUAL_TOLERATIONS,
} from './taints.js';
import { hasUnseenImage } from './unplaced.js';
import type { Workload } from './workload.js';

// Tolerations and preferences steer a pod among the nodes that its required terms admit.

export interface Steering {
  tolerations: readonly Toleration[];
  preferences: readonly Preference[];
}

/** What a pod may be given. */
export interface Permissions {
  affinity: boolean;
  /** Those that the caller asked for with `tolerate`. */
  tolerations: boolean;
  /** Those that nobody asked for, unless we have added them before. */
  usualTolerations: boolean;
}

/** `terms` is how many required terms the placed pod has. */
export function planSteering(
  reading: PodReading,
  plan: Plan,
  { terms, permissions }: { terms: number; permissions: Permissions },
  previous: PodUnit | undefined,
  warnings: Warning[],
): Steering {
  const { unit, user } = reading;
  const { prefer = [] } = reading.settings;
  const { ranges, decisions } = plan;
  const isGuess = isGuessed(unit, plan);
  // A preference needs known architectures. A fallback that admits every node gives none.
  const hasChoice =
    !isGuess || (!hasUnseenImage(unit) && (plan.fleet?.unbounded ?? ranges).every(({ architecture }) => architecture));
  // An outage keeps preferences, and adds none.
  const isKept = decisions.some(({ outcome }) => outcome.decidedBy === 'previous');
  const mayPrefer =
    permissions.affinity &&
    prefer.length > 0 &&
    hasChoice &&
    (!isKept || [previous, unit].some((each) => each?.record?.preferences));
  const preferring = (): PreferenceInput => ({
    ranges,
    terms: Math.max(terms, user.terms.length),
    own: userItems(PREFERENCES, unit),
  });
  return {
    tolerations: permissions.tolerations ? planTolerations(reading, plan, permissions, previous, warnings) : [],
    preferences: mayPrefer ? preferencesFor(prefer, preferring(), warnings) : [],
  };
}

function isGuessed(unit: PodUnit, { decisions }: Plan): boolean {
  return decisions.some(({ compatibility }) => compatibility.assumed) || hasUnseenImage(unit);
}

function planTolerations(
  { unit, settings: { tolerate, nodeTaints, nodeFacts }, restrictions, runtimeClass }: PodReading,
  plan: Plan,
  { usualTolerations }: Permissions,
  previous: PodUnit | undefined,
  warnings: Warning[],
): Toleration[] {
  const { tolerationsPath } = unit.workload;
  const offered = tolerate ?? USUAL_TOLERATIONS;
  // The plan leaves out the user's rules on the beta labels.
  const reachable = narrowedBy(
    restrictions.filter(({ onlyChecks }) => onlyChecks),
    uniqueBy(plan.ranges, rangeKey),
  );
  // Such a pod would stay Pending, and its required rules already keep it off the platforms that do not fit.
  const isNeeded = areAllTainted(reachable, offered, plan.fleet !== undefined);
  const recordedOnly = (wanted: Toleration[]): Toleration[] => {
    const recorded = [previous, unit].flatMap((each) => each?.record?.tolerations ?? []).map(tolerationKey);
    return wanted.filter((toleration) => recorded.includes(tolerationKey(toleration)));
  };

  if (!tolerate) {
    if (!isNeeded || !tolerationsPath || isDeferred(getIn(unit.object, tolerationsPath))) return [];
    const own = [...userItems(TOLERATIONS, unit), ...(runtimeClass?.scheduling.tolerations ?? [])];
    // Where its nodes are known, only the taints that they really have are tolerated.
    const hasNodes = nodeFacts?.platforms.some((platform) => admits(reachable, platform));
    const wanted = tolerationsFor(reachable, offered, own).filter(
      (toleration) => !hasNodes || nodeTaints?.some((taint) => tolerates(toleration, taint)),
    );
    return usualTolerations ? wanted : recordedOnly(wanted);
  }
  if (tolerate.length === 0 || (!isNeeded && isGuessed(unit, plan))) return [];
  const wanted = tolerationsFor(isNeeded ? reachable : plan.ranges, tolerate, userItems(TOLERATIONS, unit));
  if (wanted.length > 0 && !tolerationsPath) {
    const message = '`tolerate` was not applied, because the description of this kind has no `tolerations`.';
    warnings.push({ code: 'OPTION_IGNORED', message });
    return [];
  }
  // In an outage, keep the recorded tolerations and add none: after a rollback, the record may hide that a fallback placed the pod.
  const isKept = plan.decisions.some(({ outcome }) => outcome.decidedBy === 'previous');
  return isKept && !isNeeded ? recordedOnly(wanted) : wanted;
}

/** Whether a record's tolerations are those that a pod gets with no option. */
function hasOnlyUsualTolerations(record: PodRecord): boolean {
  const ranges = recordedRanges(record);
  const usual = tolerationsFor(ranges, USUAL_TOLERATIONS, []).map(tolerationKey);
  const areUsual = record.tolerations?.every((toleration) => usual.includes(tolerationKey(toleration))) ?? true;
  return areUsual && areAllTainted(ranges, USUAL_TOLERATIONS, false);
}

/** The settings that write again the tolerations and preferences of a record. */
export function recordedSteering(record: PodRecord | undefined): Pick<WorkloadSettings, 'tolerate' | 'prefer'> {
  const { tolerations, preferences = [] } = record ?? {};
  return {
    tolerate: record && tolerations && !hasOnlyUsualTolerations(record) ? [{ range: {}, tolerations }] : undefined,
    prefer: preferences.flatMap(({ preference }) => requirementsIn(preference)[0]?.values ?? []),
  };
}

// A pod's tolerations and preferences are lists that hold the user's items beside ours.

export interface SharedList<T> {
  pathIn(workload: Workload): FieldPath | undefined;
  schema: v.GenericSchema<unknown, T[] | null | undefined>;
  keyOf: (item: T) => string;
  oursIn(record: PodRecord): readonly T[] | undefined;
}

export const TOLERATIONS: SharedList<Toleration> = {
  pathIn: ({ tolerationsPath }) => tolerationsPath,
  schema: tolerationsSchema,
  keyOf: tolerationKey,
  oursIn: ({ tolerations }) => tolerations,
};

export const PREFERENCES: SharedList<Preference> = {
  pathIn: ({ affinityPath }) => [...affinityPath, ...PREFERENCES_PATH],
  schema: v.nullish(listOf(preferenceSchema)),
  keyOf: preferenceKey,
  oursIn: ({ preferences }) => preferences,
};

/** A list is read only when we have something to add or take back, so that other pods need no valid one. */
export function itemsOf<T>(list: SharedList<T>, { object, workload }: PodUnit): T[] {
  const path = list.pathIn(workload);
  return (path && checked(list.schema, getIn(object, path), path)) ?? [];
}

/** Takes out one copy of each item that we added. If the user has added the same one, that copy stays. */
function userItems<T>(list: SharedList<T>, unit: PodUnit): T[] {
  const items = [...itemsOf(list, unit)];
  for (const key of (unit.record && list.oursIn(unit.record))?.map(list.keyOf) ?? []) {
    const at = items.findLastIndex((item) => list.keyOf(item) === key);
    if (at >= 0) items.splice(at, 1);
  }
  return items;
}

/** The edit that leaves the user's items and `ours`. Order means nothing here, so an existing one is kept. */
export function listEdits<T>(
  list: SharedList<T>,
  ours: readonly T[],
  unit: PodUnit,
  previous: PodUnit | undefined,
  set: (path: FieldPath, items: T[]) => Edit,
): Edit[] {
  const path = list.pathIn(unit.workload);
  if (!path || (ours.length === 0 && !(unit.record && list.oursIn(unit.record)))) return [];
  const wanted = [...userItems(list, unit), ...jsonCopy(ours)];
  const sorted = (items: readonly T[]): string => items.map(list.keyOf).sort(compareText).join('\n');
  if (sorted(itemsOf(list, unit)) === sorted(wanted)) return [];
  const live = previous ? itemsOf(list, previous) : [];
  const position = (item: T): number => live.findIndex((other) => list.keyOf(other) === list.keyOf(item));
  if (sorted(live) === sorted(wanted)) wanted.sort((a, b) => position(a) - position(b));
  return [set(path, wanted)];
}
