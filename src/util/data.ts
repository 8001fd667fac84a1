import type { FieldPath } from '../errors.js';

/** A parsed JSON or YAML mapping whose fields are not checked yet. */
export type Fields = Readonly<Record<string, unknown>>;

/** A Map has no fields, so it would silently read as empty. */
export function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !(value instanceof Map);
}

export function isList(value: unknown): value is readonly unknown[] {
  return Array.isArray(value);
}

export function isIterable(value: unknown): boolean {
  return typeof value === 'object' && Symbol.iterator in Object(value);
}

export function unique<T>(items: Iterable<T>): T[] {
  return [...new Set(items)];
}

/** Keeps the first item for each key, in order. */
export function uniqueBy<T>(items: readonly T[], keyOf: (item: T) => string): T[] {
  if (items.length < 2) return [...items];
  const seen = new Set<string>();
  return items.filter((item) => seen.size < seen.add(keyOf(item)).size);
}

/** Orders by code unit. `localeCompare` would let the machine's locale change our output. */
export function compareText(a: string, b: string): number {
  return a < b ? -1 : a > b ? 1 : 0;
}

/** The keys that JSON would keep. */
export function keysOf(fields: Fields): string[] {
  return Object.keys(fields).filter((key) => fields[key] !== undefined);
}

/** A file may have a key named `constructor` or `__proto__`, so inherited properties must not answer. */
export function fieldOf(value: unknown, key: string | number): unknown {
  return typeof value === 'object' && value !== null && Object.hasOwn(value, key) ? Reflect.get(value, key) : undefined;
}

/** Deep equality, whatever the order of keys. */
export function sameValue(a: unknown, b: unknown): boolean {
  if (Object.is(a, b)) return true;
  if (isList(a)) return isList(b) && a.length === b.length && a.every((item, index) => sameValue(item, b[index]));
  if (!isFields(a) || !isFields(b)) return false;
  const keys = keysOf(a);
  return keys.length === keysOf(b).length && keys.every((key) => sameValue(a[key], fieldOf(b, key)));
}

/** Environment variables, as in `process.env`. */
export type Environment = Readonly<Record<string, string | undefined>>;

/** The value at a path. It reads inherited properties too, since a caller's object may be a class with getters. */
export function getIn(root: unknown, path: FieldPath): unknown {
  let value = root;
  for (const key of path) value = typeof value === 'object' && value !== null ? (value as Fields)[key] : undefined;
  return value;
}

/** The string at a path, unless it is empty. */
export function textIn(root: unknown, path: FieldPath): string | undefined {
  const value = getIn(root, path);
  return typeof value === 'string' && value !== '' ? value : undefined;
}

export function labelIn(labels: unknown, name: string): string | undefined {
  const value = isFields(labels) ? labels[name] : undefined;
  return typeof value === 'string' ? value : undefined;
}

/** The value at a path in a parsed file, where only own keys count. */
export function valueAt(value: unknown, path: FieldPath): unknown {
  return path.reduce(fieldOf, value);
}

/** The list at a path. Anything else counts as an empty list. */
export function listIn(root: unknown, path: FieldPath): readonly unknown[] {
  const value = getIn(root, path);
  return isList(value) ? value : [];
}

/** Leaves out each field that is `undefined`, empty text or 0. */
export function withoutEmpty<T extends object>(fields: T): { [K in keyof T]?: NonNullable<T[K]> } {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value)) as object;
}

/** Whether a value stands for one that is not known yet, as a promise and a Pulumi `Output` do. */
export function isDeferred(value: unknown): boolean {
  return isFields(value) && (typeof value.then === 'function' || typeof value.apply === 'function');
}

/** The items under each key, in their order. Node.js 20 has no `Map.groupBy`. */
export function groupBy<T>(items: readonly T[], keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** The value under a key, which is made and stored on first use. */
export function cached<K, V>(
  cache: Pick<Map<K, V>, 'get'> & { set(key: K, value: V): unknown },
  key: K,
  make: () => V,
): V {
  let value = cache.get(key);
  if (value === undefined) cache.set(key, (value = make()));
  return value;
}

/** Adds what `own` lacks from `defaults`, in nested objects too. The keys of `own` come first. */
export function withDefaults<T extends object>(own: T, defaults: object | undefined): T {
  const merged = new Map(Object.entries(own).filter(([, value]) => value !== undefined));
  for (const [key, value] of Object.entries(defaults ?? {})) {
    const given: unknown = merged.get(key);
    merged.set(key, isFields(given) && isFields(value) ? withDefaults(given, value) : (given ?? value));
  }
  return Object.fromEntries(merged) as T;
}

/** Under Jest, `structuredClone` would give objects from outside the sandbox, which fail a user's strict comparison. */
export function jsonCopy<T>(value: T): T {
  return JSON.parse(JSON.stringify(value)) as T;
}
