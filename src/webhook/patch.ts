import { fieldOf, isFields, isList, unique } from '../util/data.js';

/** One step of a JSON Patch: https://www.rfc-editor.org/rfc/rfc6902 */
type PatchOperation = { op: 'add' | 'replace'; path: string; value: unknown } | { op: 'remove'; path: string };

/** The patch as a review carries it; `undefined` if nothing differs. */
export function encodedPatch(before: unknown, after: unknown): string | undefined {
  const patch = jsonPatch(before, after);
  return patch.length > 0 ? Buffer.from(JSON.stringify(patch)).toString('base64') : undefined;
}

/** The JSON Patch that touches only what differs. A placed object shares its unchanged parts, so those cost nothing. */
function jsonPatch(before: unknown, after: unknown, path = ''): PatchOperation[] {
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
