import * as v from 'valibot';
import type { FieldPath, Warning } from '../../errors.js';
import type { Plan } from '../../placement/plan.js';
import { compareText, getIn, jsonCopy } from '../../util/data.js';
import type { Edit } from '../../util/edits.js';
import { checked, listOf } from '../../util/schema.js';
import {
  type Preference,
  preferenceKey,
  PREFERENCES_PATH,
  preferenceSchema,
  preferencesFor,
  type PreferenceInput,
} from './preferences.js';
import type { PodReading, PodUnit } from './read.js';
import type { PodRecord } from './record.js';
import { requirementsIn } from './selector.js';
import type { WorkloadSettings } from './settings.js';
import { type Toleration, tolerationKey, tolerationsFor, tolerationsSchema } from './taints.js';
import { hasUnseenImage } from './unplaced.js';
import type { Workload } from './workload.js';

// Tolerations and preferences steer a pod among the nodes that its required terms admit.

export interface Steering {
  tolerations: readonly Toleration[];
  preferences: readonly Preference[];
}

/** `terms` is how many required terms the placed pod has. */
export function planSteering(
  reading: PodReading,
  plan: Plan,
  terms: number,
  previous: PodUnit | undefined,
  warnings: Warning[],
): Steering {
  const { unit, user } = reading;
  const { tolerate = [], prefer = [] } = reading.settings;
  const { ranges, decisions } = plan;
  const isGuess = decisions.some(({ compatibility }) => compatibility.assumed) || hasUnseenImage(unit);
  // A preference needs known architectures. A fallback that admits every node gives none.
  const hasChoice =
    !isGuess || (!hasUnseenImage(unit) && (plan.fleet?.unbounded ?? ranges).every(({ architecture }) => architecture));
  // An outage keeps preferences, and adds none.
  const isKept = decisions.some(({ outcome }) => outcome.decidedBy === 'previous');
  const mayPrefer =
    prefer.length > 0 && hasChoice && (!isKept || [previous, unit].some((each) => each?.record?.preferences));
  const preferring = (): PreferenceInput => ({
    ranges,
    terms: Math.max(terms, user.terms.length),
    own: userItems(PREFERENCES, unit),
  });
  return {
    tolerations: tolerate.length > 0 && !isGuess ? planTolerations(reading, plan, previous, warnings) : [],
    preferences: mayPrefer ? preferencesFor(prefer, preferring(), warnings) : [],
  };
}

function planTolerations(
  { unit, settings }: PodReading,
  { ranges, decisions }: Plan,
  previous: PodUnit | undefined,
  warnings: Warning[],
): Toleration[] {
  const wanted = tolerationsFor(ranges, settings.tolerate ?? [], userItems(TOLERATIONS, unit));
  if (wanted.length > 0 && !unit.workload.tolerationsPath) {
    const message = '`tolerate` was not applied, because the description of this kind has no `tolerations`.';
    warnings.push({ code: 'OPTION_IGNORED', message });
    return [];
  }
  if (decisions.every(({ outcome }) => outcome.decidedBy !== 'previous')) return wanted;
  // In an outage, keep the recorded tolerations and add none: after a rollback, the record may hide that a fallback placed the pod.
  const recorded = [previous, unit].flatMap((each) => each?.record?.tolerations ?? []).map(tolerationKey);
  return wanted.filter((toleration) => recorded.includes(tolerationKey(toleration)));
}

/** The settings that write again the tolerations and preferences of a record. */
export function recordedSteering(record: PodRecord | undefined): Pick<WorkloadSettings, 'tolerate' | 'prefer'> {
  const { tolerations, preferences = [] } = record ?? {};
  return {
    tolerate: tolerations ? [{ range: {}, tolerations }] : [],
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
