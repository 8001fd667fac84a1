import { getIn, isFields, isList } from '../util/data.js';

// Compares a template that is about to be submitted with the live one, in which the server has filled in defaults.

/**
 * `differs`: the template sets a value that the live one does not have. `lacks`: it only leaves out a field that the
 * live one has. That may be a default which we do not know, so it does not prove an edit.
 */
export type Difference = 'same' | 'lacks' | 'differs';

/** How one scheduler's server stores a template. `path` has the keys that lead to a value, without list positions. */
export interface Storage {
  /** Whether the server treats this value as it does a missing one. */
  isDefault(path: string, value: unknown, siblings: unknown): boolean;
  /** Whether the server stores the value `wanted` as `live`, though they differ. */
  isStoredAs(path: string, wanted: unknown, live: unknown): boolean;
}

export function differenceOf(wanted: unknown, live: unknown, storage: Storage): Difference {
  function compare(ours: unknown, theirs: unknown, path: string, parent?: unknown): Difference {
    if (ours === theirs) return 'same';
    if (isList(ours) || isList(theirs)) {
      const [first, second] = [isList(ours) ? ours : [], isList(theirs) ? theirs : []];
      if (first.length === second.length) return worst(first.map((item, at) => compare(item, second[at], path)));
      if (first.length > 0) {
        // A controller may add an item of its own, as Reloader does to `env`.
        const names = new Set(first.map((item) => getIn(item, ['name'])));
        const shared = names.has(undefined) ? [] : second.filter((item) => names.has(getIn(item, ['name'])));
        return shared.length === first.length ? worst(['lacks', compare(first, shared, path)]) : 'differs';
      }
      return storage.isDefault(path, theirs, parent) ? 'same' : 'lacks';
    }
    if (isFields(ours) || isFields(theirs)) {
      const [first, second] = [isFields(ours) ? ours : {}, isFields(theirs) ? theirs : {}];
      const keys = new Set([...Object.keys(first), ...Object.keys(second)]);
      return worst([...keys].map((key) => compare(first[key], second[key], `${path}.${key}`, second)));
    }
    const isUnset = (value: unknown): boolean => (value ?? '') === '' || storage.isDefault(path, value, parent);
    if (isUnset(ours) && isUnset(theirs)) return 'same';
    if ((ours ?? undefined) === undefined) return 'lacks';
    return storage.isStoredAs(path, ours, theirs) ? 'same' : 'differs';
  }
  return compare(wanted, live, '');
}

export function worst(differences: readonly Difference[]): Difference {
  return differences.includes('differs') ? 'differs' : differences.includes('lacks') ? 'lacks' : 'same';
}
