import type { FieldPath } from '../../errors.js';
import { fieldOf, getIn, isFields, isList, keysOf, sameValue, unique } from '../../util/data.js';
import { applyEdits } from '../../util/edits.js';
import { TERMS_PATH } from './pod.js';

// Describes what placing changed in an object, as a patch for Kustomize.

interface Operation {
  op: 'add' | 'replace' | 'remove';
  path: FieldPath;
  value?: unknown;
}

/** What Kubernetes merges the items of a list by. An item that has several of these goes by the first. */
const MERGE_KEYS = ['mountPath', 'devicePath', 'containerPort', 'topologyKey', 'ip', 'name'];
const RESTARTED_AT = 'kubectl.kubernetes.io/restartedAt';

/**
 * A merge patch is preferred, since it keeps the annotations and affinities that a chart gains later. But Kustomize's
 * merging reorders or replaces a list that it enters, and drops an item with a repeated key, such as one port for both
 * TCP and UDP. Such an object gets a JSON patch.
 */
export function patchBetween(before: unknown, after: unknown): object {
  const operations = operationsBetween(before, after, []);
  if (hasRepeatedKey(before) || operations.some(({ path }) => path.some((key) => typeof key === 'number')))
    return operations.map((operation) => ({ ...operation, path: pointerTo(operation.path) }));
  const identity = [['apiVersion'], ['kind'], ['metadata', 'name']].map((path) => ({
    path,
    value: getIn(before, path),
  }));
  return applyEdits({}, [...identity, ...operations.map(({ path, value = null }) => ({ path, value }))]);
}

function operationsBetween(before: unknown, after: unknown, path: FieldPath): Operation[] {
  if (sameValue(before, after)) return [];
  if (after === undefined) return [{ op: 'remove', path }];
  const [had, has] = [before, after].map(withoutRestart);
  if (had === undefined) return [{ op: 'add', path, value: has }];
  const isSameShape = isList(had) && isList(has) && had.length === has.length && path.at(-1) !== TERMS_PATH.at(-1);
  const keys = isSameShape
    ? [...had.keys()]
    : isFields(had) && isFields(has) && unique([...keysOf(had), ...keysOf(has)]);
  if (!keys) return [{ op: 'replace', path, value: has }];
  return keys.flatMap((key) => operationsBetween(fieldOf(had, key), fieldOf(has, key), [...path, key]));
}

/** `kubectl rollout restart` may give a live template the only annotation that it has. Its source then has none. */
function withoutRestart(value: unknown): unknown {
  return applyEdits(value, [{ path: [RESTARTED_AT], value: undefined, prune: 1 }]);
}

function hasRepeatedKey(value: unknown): boolean {
  if (isFields(value)) return keysOf(value).some((key) => key !== 'status' && hasRepeatedKey(value[key]));
  if (!isList(value)) return false;
  const keys = value.flatMap((item) => MERGE_KEYS.map((key) => fieldOf(item, key)).find(Boolean) ?? []);
  return unique(keys).length < keys.length || value.some(hasRepeatedKey);
}

export function pointerTo(path: FieldPath): string {
  return path.map((key) => `/${String(key).replaceAll('~', '~0').replaceAll('/', '~1')}`).join('');
}
