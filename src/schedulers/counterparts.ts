import { cached, groupBy } from '../util/data.js';

/**
 * Finds an item's live counterpart by kind, name and namespace. An item that is built afresh may have no namespace, and
 * one from a client's list call has no kind. Several are given if nothing says which of them it is.
 */
export function counterpartFinder(live: readonly NamedObject[]): (item: ObjectName) => readonly NamedObject[] {
  const keyOf = (...parts: unknown[]): string => JSON.stringify(parts);
  const byKind = groupBy(live, ({ name }) => keyOf(name.kind, name.name));
  // Some operators reuse the names of built-in kinds, such as Job.
  const byGroup = groupBy(live, ({ name }) => keyOf(name.kind, name.name, name.group));
  const byNamespace = new Map<readonly NamedObject[], Map<string, NamedObject[]>>();
  return ({ kind: own, group, name, namespace }) => {
    const kind = byKind.has(keyOf(own, name)) ? own : undefined;
    const namesakes = byGroup.get(keyOf(kind, name, group)) ?? byKind.get(keyOf(kind, name));
    if (!namesakes) return [];
    const namespaces = cached(byNamespace, namesakes, () => groupBy(namesakes, (one) => keyOf(one.name.namespace)));
    return namespaces.get(keyOf(namespace))?.slice(0, 1) ?? (namespace ? [] : namesakes);
  };
}

/** What tells one object from the others in a cluster. */
export interface ObjectName {
  kind: unknown;
  group?: string | undefined;
  name: unknown;
  namespace?: unknown;
}

export interface NamedObject {
  name: ObjectName;
  object: unknown;
}
