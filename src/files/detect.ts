import { type Fields, isFields, isList } from '../data.js';
import type { FieldPath } from '../errors.js';

/** Something in a document that we know, and where it is. */
export type Item =
  | { type: 'kubernetes' | 'service'; path: FieldPath; value: Fields }
  | { type: 'stack'; path: FieldPath; value: unknown }
  | { type: 'list' };

/** Goes by content alone, since standard input has no file name. Lists are opened, so that each item gets its own line. */
export function detect(value: unknown, path: FieldPath = []): Item[] {
  if (isList(value)) return value.flatMap((item, index) => detect(item, [...path, index]));
  if (!isFields(value)) return [];
  // The items of a DeploymentList, as the API server sends it, have no kind.
  if (typeof value.kind === 'string' || path.includes('items')) {
    const isObjectList = typeof value.kind === 'string' && value.kind.endsWith('List') && isList(value.items);
    return isObjectList
      ? [{ type: 'list' }, ...detect(value.items, [...path, 'items'])]
      : [{ type: 'kubernetes', path, value }];
  }
  if ('TaskTemplate' in value) return [{ type: 'service', path, value }];
  if (isFields(value.Spec) && 'TaskTemplate' in value.Spec) return detect(value.Spec, [...path, 'Spec']);
  if ('containers' in value) return [{ type: 'kubernetes', path, value }];
  return 'services' in value && path.length === 0 ? [{ type: 'stack', path: ['services'], value: value.services }] : [];
}
