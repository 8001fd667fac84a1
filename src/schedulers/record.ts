import * as v from 'valibot';
import { type FieldPath, invalidSpec, type Warning } from '../errors.js';
import { type Fields, getIn, isFields } from '../util/data.js';
import { parseJson } from '../util/text.js';

/** The fields that came with version 2. An older release would drop one unseen, so a record that has one says 2. */
const VERSION_2_FIELDS = ['unusable', 'evicts', 'tolerations', 'preferences'];

function versionOf(fields: Fields): number {
  return VERSION_2_FIELDS.some((name) => fields[name] !== undefined) ? 2 : 1;
}

export function formatRecord(fields: Fields): string {
  return JSON.stringify({ v: versionOf(fields), ...fields });
}

/** Reads a record of ours from a label or an annotation. A damaged one counts as none, which can only narrow. */
export function readRecord<T extends v.GenericSchema>(
  schema: T,
  root: unknown,
  path: FieldPath,
  warnings: Warning[],
  effect = 'what an earlier placement added now counts as yours. Remove any platform constraints that you did not write',
): v.InferOutput<T> | undefined {
  const stored = getIn(root, path) ?? undefined;
  if (stored === undefined) return undefined;
  const record = typeof stored === 'string' ? parseJson(stored) : undefined;
  if (isFields(record) && typeof record.v === 'number' && record.v > versionOf(record)) {
    throw invalidSpec(path, 'was written by a newer release of image-placement. Upgrade this one');
  }
  if (isFields(record) && record.v === versionOf(record) && v.is(schema, record)) return record;
  warnings.push({
    code: 'RECORD_UNREADABLE',
    message: `The record in ${String(path.at(-1))} is damaged, so ${effect}.`,
  });
  return undefined;
}
