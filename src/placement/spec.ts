import * as v from 'valibot';
import { type Fields, isFields, isList } from '../data.js';
import { type FieldPath, invalidSpec, type Warning } from '../errors.js';
import { parseJson } from '../text.js';

// Reading and rewriting the caller's objects, which may be class instances and may hold dates and signals.

/** A mapping with at least these fields. Valibot's own `object` would let a list pass. */
export function mapping<T extends v.ObjectEntries>(
  entries: T,
): v.GenericSchema<unknown, v.InferOutput<v.ObjectSchema<T, undefined>>> {
  return v.pipe(v.custom<Fields>(isFields, 'an object'), v.object(entries));
}

export const text = v.string('a string');
export const textMap: v.GenericSchema<unknown, Record<string, string>> = v.pipe(
  v.custom<Fields>(isFields, 'an object'),
  v.record(v.string(), text),
);

export function listOf<T extends v.GenericSchema>(item: T): v.ArraySchema<T, string> {
  return v.array(item, 'a list');
}

/** Checks the value and returns it as it is, not a copy, so that fields unknown to us survive. */
export function checked<T extends v.GenericSchema>(schema: T, value: unknown, path: FieldPath): v.InferOutput<T> {
  const [issue] = v.safeParse(schema, value, { abortEarly: true }).issues ?? [];
  if (!issue) return value;
  const at = [...path, ...(issue.path ?? []).map(({ key }) => key as string | number)];
  // The value stays out of the message: a spec may hold secrets.
  throw invalidSpec(at, issue.input === undefined ? 'is missing' : `must be ${issue.message}`);
}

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
  return isEqual(getIn(root, path), value) ? root : (replace(root, path, 0, value, 0) as T);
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

/** Equality as JSON, whatever the order of keys. */
export function isEqual(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (isList(a)) return isList(b) && a.length === b.length && a.every((item, at) => isEqual(item, b[at]));
  if (!isFields(a) || !isFields(b)) return false;
  return [...Object.keys(a), ...Object.keys(b)].every((key) => isEqual(a[key], b[key]));
}

export const RECORD_VERSION = 1;

/** Reads a record of ours from a label or an annotation. A damaged one counts as none, which can only narrow. */
export function readRecord<T extends v.GenericSchema>(
  schema: T,
  root: unknown,
  path: FieldPath,
  warnings: Warning[],
): v.InferOutput<T> | undefined {
  const stored = getIn(root, path) ?? undefined;
  if (stored === undefined) return undefined;
  const record = typeof stored === 'string' ? parseJson(stored) : undefined;
  if (isFields(record) && typeof record.v === 'number' && record.v > RECORD_VERSION) {
    throw invalidSpec(path, 'was written by a newer release of image-placement. Upgrade this one');
  }
  if (isFields(record) && record.v === RECORD_VERSION && v.is(schema, record)) return record;
  warnings.push({
    code: 'RECORD_UNREADABLE',
    message:
      `The record in ${String(path.at(-1))} is damaged, so what an earlier placement added now counts as yours. ` +
      'Remove any platform constraints that you did not write.',
  });
  return undefined;
}
