import * as v from 'valibot';
import { type Fields, isFields } from './data.js';
import { type FieldPath, invalidSpec } from './errors.js';

type Mapping<T extends v.ObjectEntries> = v.GenericSchema<unknown, v.InferOutput<v.ObjectSchema<T, undefined>>>;

/** A mapping with at least these fields. Valibot's own `object` would let a list pass. */
export function mapping<T extends v.ObjectEntries>(entries: T): Mapping<T> {
  return v.pipe(v.custom<Fields>(isFields, 'an object'), v.object(entries));
}

/** A mapping that may also be absent, or `null` as Go writes it. */
export function optionalMapping<T extends v.ObjectEntries>(entries: T): v.NullishSchema<Mapping<T>, undefined> {
  return v.nullish(mapping(entries));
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
