import * as v from 'valibot';
import type { FieldPath } from '../../errors.js';
import { compareText, getIn, jsonCopy } from '../../util/data.js';
import type { Edit } from '../../util/edits.js';
import { checked, listOf } from '../../util/schema.js';
import { type Preference, preferenceKey, PREFERENCES_PATH, preferenceSchema } from './preferences.js';
import type { PodUnit } from './read.js';
import type { PodRecord } from './record.js';
import { type Toleration, tolerationsSchema } from './taints.js';
import { tolerationKey } from './tolerations.js';
import type { Workload } from './workload.js';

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
export function userItems<T>(list: SharedList<T>, unit: PodUnit): T[] {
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
