import { type Fields, isFields, isList, sameValue } from './data.js';
import type { FieldPath } from './errors.js';

// Reading and rewriting the caller's objects, which may be class instances with getters.

export function getIn(root: unknown, path: FieldPath): unknown {
  let value = root;
  for (const key of path) value = typeof value === 'object' && value !== null ? (value as Fields)[key] : undefined;
  return value;
}

/** The field if it is text that is not empty. */
export function textIn(root: unknown, path: FieldPath): string | undefined {
  const value = getIn(root, path);
  return typeof value === 'string' && value !== '' ? value : undefined;
}

export function labelIn(labels: unknown, name: string): string | undefined {
  const value = isFields(labels) ? labels[name] : undefined;
  return typeof value === 'string' ? value : undefined;
}

/** Copies only the path that changes, and returns `root` itself if it already holds the value. */
export function setIn<T>(root: T, path: FieldPath, value: unknown): T {
  return sameValue(getIn(root, path), value) ? root : (replace(root, path, 0, value, 0) as T);
}

/** Deletes a field, and then up to `levels` of the objects around it if that leaves them empty. */
export function removeIn<T>(root: T, path: FieldPath, levels: number): T {
  return (getIn(root, path) ?? undefined) === undefined ? root : (replace(root, path, 0, undefined, levels) as T);
}

function replace(node: unknown, path: FieldPath, depth: number, value: unknown, prune: number): unknown {
  const key = path[depth];
  if (key === undefined) return value;
  const child = replace((node as Fields | null | undefined)?.[key], path, depth + 1, value, prune);
  if (isList(node)) return node.with(Number(key), child);
  const copy: Record<string, unknown> = { ...(node as Fields | undefined), [key]: child };
  if (child === undefined) Reflect.deleteProperty(copy, key);
  if (path.length - depth <= prune && Object.values(copy).every((field) => field === undefined)) return undefined;
  const prototype = isFields(node) ? (Object.getPrototypeOf(node) as object | null) : Object.prototype;
  return prototype === Object.prototype ? copy : Object.setPrototypeOf(copy, prototype);
}
