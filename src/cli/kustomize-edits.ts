import type { FieldPath } from '../errors.js';
import { splitReference } from '../image/reference.js';
import { fieldOf, isFields, isList, textIn, valueAt } from '../util/data.js';
import { applyEdits } from '../util/edits.js';

// The edits that Kustomize makes to one object. None of them changes its input.

/** The lists that a patch merges by `name`. It replaces any other list that placing reads. */
const NAMED_LISTS = ['containers', 'initContainers', 'volumes'];

/** Each field that names an image. */
export function imagesIn(value: unknown, path: FieldPath = []): { path: FieldPath; image: string }[] {
  if (typeof value === 'string')
    return path.at(-1) === 'image' || path.at(-2) === 'image' ? [{ path, image: value }] : [];
  const entries = isList(value) ? [...value.entries()] : isFields(value) ? Object.entries(value) : [];
  return entries.flatMap(([key, inner]) => imagesIn(inner, [...path, key]));
}

/** Applies one entry of `images`. Kustomize compares names as they are spelled, so `nginx` is not `docker.io/nginx`. */
export function withImage(object: unknown, entry: unknown): unknown {
  const [wanted, newName, newTag, newDigest] = ['name', 'newName', 'newTag', 'digest'].map((key) =>
    textIn(entry, [key]),
  );
  const edits = imagesIn(object).flatMap(({ path, image }) => {
    const old = splitReference(image);
    const isMatch = [old.name, image.split('@', 1).join(), image].some((name) => name === wanted);
    if (!isMatch || !path.some((key) => NAMED_LISTS.includes(String(key)))) return [];
    const { tag, digest } = (newTag ?? newDigest) ? { tag: newTag, digest: newDigest } : old;
    return { path, value: `${newName ?? old.name}${tag ? `:${tag}` : ''}${digest ? `@${digest}` : ''}` };
  });
  return applyEdits(object, edits);
}

/** Applies a strategic merge patch. Gives `undefined` if it deletes the object. */
export function withMergePatch(object: unknown, patch: unknown): unknown {
  // With a `target`, the patch's own kind and name are placeholders.
  const identity = [['apiVersion'], ['kind'], ['metadata', 'name']].map((path) => ({ path, value: undefined }));
  return merged(object, applyEdits(patch, identity));
}

function merged(value: unknown, patch: unknown, key = ''): unknown {
  if (isList(patch) && NAMED_LISTS.includes(key)) {
    const isDirective = (item: unknown): boolean => !fieldOf(item, 'name') && fieldOf(item, '$patch') === 'replace';
    const items = new Map(
      (isList(value) && !patch.some(isDirective) ? value : []).map((item) => [fieldOf(item, 'name'), item]),
    );
    // Kustomize puts the patch's items first, which matters to a later patch that goes by position.
    const patched = patch.filter((item) => !isDirective(item));
    const first = patched.map((item) => merged(items.get(fieldOf(item, 'name')), item));
    for (const item of patched) items.delete(fieldOf(item, 'name'));
    return [...first, ...items.values()].filter((item) => item !== undefined);
  }
  if (!isFields(patch)) return patch ?? undefined;
  const { $patch: directive, ...fields } = patch;
  if (directive === 'delete') return undefined;
  const base = directive !== 'replace' && isFields(value) ? value : {};
  const edits = Object.entries(fields).map(([name, inner]) => ({
    path: [name],
    value: merged(fieldOf(base, name), inner, name),
  }));
  return applyEdits(base, edits);
}

/** Applies the operations of a JSON patch (RFC 6902) that add, replace or remove. Kustomize reports one that does not fit. */
export function withJsonPatch(object: unknown, operations: readonly unknown[]): unknown {
  return operations.reduce((current, operation) => {
    const op = fieldOf(operation, 'op');
    if (op !== 'add' && op !== 'replace' && op !== 'remove') return current;
    const [, ...keys] = (textIn(operation, ['path']) ?? '').split('/');
    const path = keys.map((key) => key.replaceAll('~1', '/').replaceAll('~0', '~'));
    const added = op === 'remove' ? [] : [fieldOf(operation, 'value')];
    const [key, parent] = [path.at(-1), valueAt(current, path.slice(0, -1))];
    if (!isList(parent)) return isFields(parent) ? applyEdits(current, [{ path, value: added[0] }]) : current;
    const value = parent.toSpliced(key === '-' ? parent.length : Number(key), op === 'add' ? 0 : 1, ...added);
    return applyEdits(current, [{ path: path.slice(0, -1), value }]);
  }, object);
}
