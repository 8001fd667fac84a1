import type { FieldPath } from '../errors.js';
import { getIn, isFields, isList, keysOf, sameValue } from './data.js';

/** One change to a spec. Schedulers describe what they write as a list of these. */
export interface Edit {
  path: FieldPath;
  /** `undefined` removes the field. */
  value: unknown;
  /** How many of the objects around a removed field are removed too, if they are left empty. */
  prune?: number;
}

/** An edit that sets a field, or removes it if the value is an empty string, list or object. */
export function setOrRemove(path: FieldPath, value: string | object, prune: number): Edit {
  return {
    path,
    value: (typeof value === 'string' ? value : Object.keys(value)).length > 0 ? value : undefined,
    prune,
  };
}

/** The same edits, for a value that holds the edited object at `path`. */
export function editsUnder(path: FieldPath, edits: readonly Edit[]): Edit[] {
  return edits.map((edit) => ({ ...edit, path: [...path, ...edit.path] }));
}

/** Gives an edited copy that shares every unchanged part with `root`, or `root` itself if nothing changes. */
export function applyEdits<T>(root: T, edits: readonly Edit[]): T {
  // Each object is copied once, so that editing every item of a long list takes linear time.
  const copies = new Set<unknown>();

  function apply(node: unknown, edit: Edit, depth: number): unknown {
    const { path, value, prune = 0 } = edit;
    const key = path[depth];
    if (key === undefined) return value;
    const child = apply(getIn(node, [key]), edit, depth + 1);
    const copy = (copies.has(node) ? node : shallowCopy(node)) as Record<string, unknown>;
    copies.add(copy);
    if (child === undefined) Reflect.deleteProperty(copy, key);
    else if (Object.hasOwn(copy, key) || !(key in copy)) copy[key] = child;
    // Assigning to an inherited key would run a class's setter.
    else Object.defineProperty(copy, key, { value: child, writable: true, enumerable: true, configurable: true });
    return child === undefined && path.length - depth <= prune && keysOf(copy).length === 0 ? undefined : copy;
  }

  return edits.reduce(
    (current, edit) =>
      sameValue(getIn(current, edit.path) ?? undefined, edit.value) ? current : (apply(current, edit, 0) as T),
    root,
  );
}

/** Keeps an instance's class. */
function shallowCopy(node: unknown): unknown {
  if (isList(node)) return [...node];
  if (!isFields(node)) return {};
  const prototype = Object.getPrototypeOf(node) as object | null;
  return prototype === Object.prototype ? { ...node } : Object.setPrototypeOf({ ...node }, prototype);
}
