// Schemas for configuration files. Each message completes "the setting here must be".
import * as v from 'valibot';
import { type Fields, isFields } from '../../util/data.js';
import type { Schema } from '../../util/options.js';
import { listOf, text } from '../../util/schema.js';

export const flagSetting = v.nullish(v.boolean('true or false'));
export const textSetting = v.nullish(text, '');
export const textsSetting = v.nullish(listOf(text), []);

/** A table whose keys the file chooses, in the file's order. */
export function tableOf<K, V>(key: Schema<K>, value: Schema<V>): Schema<Map<K, V>> {
  const toMap = v.transform((fields: Fields) => new Map<unknown, unknown>(Object.entries(fields)));
  return v.nullish(v.pipe(v.custom<Fields>(isFields, 'a table of names and values'), toMap, v.map(key, value)), {});
}

/** Text that `parse` must accept, as what it gives. */
export function parsedText<T>(parse: (text: string) => T | undefined, description: string): Schema<T> {
  return v.pipe(
    text,
    v.transform((given): unknown => parse(given)),
    v.custom<T>((parsed) => parsed !== undefined, description),
  );
}
