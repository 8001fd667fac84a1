import * as v from 'valibot';
import { type FieldPath, invalidSpec, type PlacementError } from '../errors.js';
import { type Fields, getIn, isDeferred, isFields } from './data.js';

type Mapping<T extends v.ObjectEntries> = v.GenericSchema<unknown, v.InferOutput<v.ObjectSchema<T, undefined>>>;

const knownFields = v.custom<Fields>((value) => isFields(value) && !isDeferred(value), 'an object');

/** A mapping with at least these fields. Valibot's own `object` would let a list pass. */
export function mapping<T extends v.ObjectEntries>(entries: T): Mapping<T> {
  return v.pipe(knownFields, v.object(entries));
}

/** A mapping that may also be absent, or `null` as Go writes it. */
export function optionalMapping<T extends v.ObjectEntries>(entries: T): v.NullishSchema<Mapping<T>, undefined> {
  return v.nullish(mapping(entries));
}

export const text = v.string('a string');
export const textMap: v.GenericSchema<unknown, Record<string, string>> = v.pipe(
  knownFields,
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
  if (isDeferred(issue.input)) throw notKnownYet(at);
  // The value stays out of the message: a spec may hold secrets.
  throw invalidSpec(at, issue.input === undefined ? 'is missing' : `must be ${issue.message}`);
}

/** Fails if anything on the way to a field is a promise or a Pulumi `Output`. `at` is where `root` is, for the error. */
export function checkKnown(root: unknown, path: FieldPath, at: FieldPath): void {
  let value = root;
  path.forEach((key, depth) => {
    value = getIn(value, [key]);
    if (isDeferred(value)) throw notKnownYet([...at, ...path.slice(0, depth + 1)]);
  });
}

export function notKnownYet(path: FieldPath): PlacementError {
  return invalidSpec(path, 'is a promise or a Pulumi Output. Place the object once its value is known, as in `apply`');
}
