import { type FieldPath, formatPath, invalidSpec, isAboutInput, PlacementError } from '../errors.js';
import { getIn, isFields, isList, textIn } from '../util/data.js';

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
    const member = { object, path: path.concat('items', at) };
    return listMembers(object, member.path) ?? member;
  });
}

/** `apps` for `apps/v1`, and empty for the core group's `v1`. */
export function apiGroupOf(object: unknown): string | undefined {
  return textIn(object, ['apiVersion'])?.replace(/\/?[^/]*$/, '');
}

/** The items of a DaemonSetList, as the API server sends it, have no `kind` of their own. The list's kind tells it. */
export function itemKind(list: unknown): string | undefined {
  return textIn(list, ['kind'])?.replace(/List$/, '') || undefined;
}

/** Opens every array and `List`, however they are nested. */
export function objectsIn(value: unknown): unknown[] {
  if (isList(value)) return value.flatMap(objectsIn);
  const members = isList(getIn(value, ['items'])) ? listMembers(value) : undefined;
  const [apiVersion, kind] = [getIn(value, ['apiVersion']), itemKind(value)];
  const withKind = (item: unknown): unknown =>
    kind && isFields(item) && item.kind === undefined ? { apiVersion, kind, ...item } : item;
  return members?.map(({ object }) => withKind(object)) ?? [value];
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
