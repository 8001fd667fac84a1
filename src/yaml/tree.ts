import type { FieldPath } from '../errors.js';

interface Located {
  /** The offset of the value's first character, after any anchor or tag. */
  start: number;
  /** The offset of its end, before any trailing comment or line end. */
  end: number;
  /** What it means, with aliases and merge keys resolved. */
  value: unknown;
  anchor?: string;
  tag?: string;
}

export interface ScalarNode extends Located {
  kind: 'scalar';
}

export interface AliasNode extends Located {
  kind: 'alias';
  target: YamlNode;
}

export interface Collection extends Located {
  kind: 'map' | 'list';
  /** Between brackets, as JSON is, rather than laid out by indentation. */
  flow: boolean;
  entries: Entry[];
}

export type YamlNode = ScalarNode | AliasNode | Collection;

/** A key and its value, or an item of a list. */
export interface Entry {
  /** The offset of the key or the dash. */
  start: number;
  /** The offset after the colon or the dash, and after the value's anchor and tag. */
  lead: number;
  /** Empty in a list. */
  key: string;
  node: YamlNode;
  /** Whether the key is YAML's `<<`. */
  merge?: boolean;
}

export interface Document {
  root: YamlNode;
  hasAliases: boolean;
  /** Anchor names that are defined more than once, so that what `*name` means depends on where it stands. */
  reusedAnchors: ReadonlySet<string>;
  /** The first entry that repeats a key of its mapping. The last one counts. */
  repeatedKey: Entry | undefined;
  /** The entries that a later merge key gives another value. In YAML they win, but for kubectl the merge does. */
  keysBeforeMerge?: readonly Entry[];
}

export function resolved(node: YamlNode): ScalarNode | Collection {
  return node.kind === 'alias' ? resolved(node.target) : node;
}

export function mergeSources({ node }: Entry): YamlNode[] {
  return node.kind === 'list' ? node.entries.map((item) => item.node) : [node];
}

const keyIndexes = new WeakMap<Collection, ReadonlyMap<string, Entry>>();

/** For each key of a mapping, the entry that gives its value. That entry may come from a merged mapping. */
export function entriesByKey(map: Collection): ReadonlyMap<string, Entry> {
  const known = keyIndexes.get(map);
  if (known) return known;
  const index = new Map<string, Entry>();
  for (const source of map.entries.flatMap((entry) => (entry.merge ? mergeSources(entry).reverse() : []))) {
    const merged = resolved(source);
    if (merged.kind === 'map') for (const [key, entry] of entriesByKey(merged)) index.set(key, entry);
  }
  for (const entry of map.entries) if (!entry.merge) index.set(entry.key, entry);
  keyIndexes.set(map, index);
  return index;
}

/** The offset of a field, or of its nearest ancestor that is written out. */
export function offsetOf(root: YamlNode, path: FieldPath): number {
  let at: Pick<Entry, 'start' | 'node'> = { start: root.start, node: root };
  for (const key of path) {
    const node = resolved(at.node);
    if (node.kind === 'scalar') break;
    const entry = node.kind === 'map' ? entriesByKey(node).get(String(key)) : node.entries[Number(key)];
    if (!entry) break;
    at = entry;
  }
  return at.start;
}
