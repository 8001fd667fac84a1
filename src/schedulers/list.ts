import { getIn, groupBy, isFields, isList, textIn } from '../data.js';
import { type FieldPath, formatPath, invalidSpec, isAboutInput, PlacementError } from '../errors.js';

/** An object, and where it is in the value that the caller gave. */
export interface Member {
  object: unknown;
  path: FieldPath;
}

/** The items of a `List`, or of a `DeploymentList` and its like, with any lists among them opened too. */
export function listMembers(value: unknown, path: FieldPath = []): Member[] | undefined {
  if (!isFields(value)) return undefined;
  const { kind = 'List', items } = value;
  if (typeof kind !== 'string' || !kind.endsWith('List')) return undefined;
  if (!isList(items)) {
    if (value.kind === 'List' && (items ?? undefined) !== undefined)
      throw invalidSpec([...path, 'items'], 'must be a list');
    return undefined;
  }
  return items.flatMap((object, at) => {
    const member = { object, path: [...path, 'items', at] };
    return listMembers(object, member.path) ?? member;
  });
}

/** `apps` for `apps/v1`, and empty for the core group's `v1`. */
export function apiGroupOf(object: unknown): string | undefined {
  return textIn(object, ['apiVersion'])?.replace(/\/?[^/]*$/, '');
}

/** Opens every array and `List`, however they are nested. */
export function objectsIn(value: unknown): unknown[] {
  if (isList(value)) return value.flatMap(objectsIn);
  const members = isList(getIn(value, ['items'])) ? listMembers(value) : undefined;
  // The items of a DaemonSetList, as the API server sends it, have no `kind` of their own.
  const [apiVersion, kind] = [getIn(value, ['apiVersion']), textIn(value, ['kind'])?.replace(/List$/, '')];
  const withKind = (item: unknown): unknown =>
    kind && isFields(item) && item.kind === undefined ? { apiVersion, kind, ...item } : item;
  return members?.map(({ object }) => withKind(object)) ?? [value];
}

/**
 * Finds an item's live counterpart by kind, name and namespace. An item that is built afresh may have no namespace, and
 * one from a client's list call has no kind.
 */
export function previousFinder(live: readonly Member[]): (item: unknown) => unknown {
  const keyOf = (item: unknown, kind = getIn(item, ['kind'])): string =>
    JSON.stringify([kind, getIn(item, ['metadata', 'name'])]);
  const namespaceOf = (item: unknown): unknown => getIn(item, ['metadata', 'namespace']);
  const byKey = groupBy(
    live.map(({ object }) => object),
    keyOf,
  );
  return (item) => {
    const ofKind = byKey.get(keyOf(item)) ?? byKey.get(keyOf(item, null)) ?? [];
    // Some operators reuse the names of built-in kinds, such as Job.
    const ofGroup = ofKind.length > 1 ? ofKind.filter((candidate) => apiGroupOf(candidate) === apiGroupOf(item)) : [];
    const namesakes = ofGroup.length > 0 ? ofGroup : ofKind;
    if (!namespaceOf(item) && namesakes.length === 1) return namesakes[0];
    return namesakes.find((candidate) => namespaceOf(candidate) === namespaceOf(item));
  };
}

/** Runs work on one member, and makes any error about its spec say which member that is. */
export function inMember<T>({ path: prefix }: Member, work: () => T): T {
  try {
    return work();
  } catch (error) {
    const isAboutSpec = error instanceof PlacementError && (error.path ?? error.code === 'NO_COMMON_PLATFORM');
    if (prefix.length === 0 || !isAboutSpec) throw error;
    const { code, message, image, path = [] } = error;
    const separator = path.length > 0 ? '.' : ': ';
    throw new PlacementError(code, formatPath(prefix) + separator + message, { image, path: [...prefix, ...path] });
  }
}

/** Runs work on one of an object's pods, and makes any error say which pod that is. */
export function inPart<T>(path: FieldPath, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (!isAboutInput(error) || error.path) throw error;
    const { code, message, image, cause } = error;
    throw new PlacementError(code, `${formatPath(path)}: ${message}`, { image, path, cause });
  }
}
