import { fieldOf, isFields, isList, unique } from '../data.js';
import type { PatchOperation } from './review.js';

/** The JSON Patch that touches only what differs. A placed object shares its unchanged parts, so those cost nothing. */
export function jsonPatch(before: unknown, after: unknown, path = ''): PatchOperation[] {
  if (before === after) return [];
  if (after === undefined) return [{ op: 'remove', path }];
  if (before === undefined) return [{ op: 'add', path, value: after }];
  if (isFields(before) && isFields(after)) {
    const keys = unique([...Object.keys(before), ...Object.keys(after)]);
    return keys.flatMap((key) => {
      const [old, now] = [fieldOf(before, key), fieldOf(after, key)];
      return old === now ? [] : jsonPatch(old, now, `${path}/${key.replaceAll('~', '~0').replaceAll('/', '~1')}`);
    });
  }
  // Removing an item would move those after it, so a list that shrinks is replaced.
  if (isList(before) && isList(after) && after.length >= before.length) {
    return after.flatMap((item, at) => jsonPatch(before[at], item, `${path}/${at}`));
  }
  return [{ op: 'replace', path, value: after }];
}
