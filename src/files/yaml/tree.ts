import type { FieldPath } from '../../errors.js';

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
  /** Whether it has no anchor, alias or merge key, in itself or at any depth. Then the rest of the file does not affect it. */
  standsAlone: boolean;
  readonly entries: readonly Entry[];
  /** Gives the last entry without listing the others. */
  readonly lastEntry: Entry | undefined;
  /** For each key of a mapping, the entry that gives its value. That entry may come from a merged mapping. */
  readonly entriesByKey: ReadonlyMap<string, Entry>;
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
  /** Each read may give a new object. Only a node with an anchor can be compared by identity. */
  readonly node: YamlNode;
  /** The node's value. */
  readonly value: unknown;
  /** As for a collection. */
  standsAlone: boolean;
  /** Whether the key is YAML's `<<`. */
  merge?: boolean;
}

export interface Document {
  readonly root: YamlNode;
  /** The span of its text, with any `---` line and directives. It can be parsed alone. */
  start: number;
  end: number;
  /** Anchor names that are defined more than once, so that what `*name` means depends on where it stands. */
  reusedAnchors: ReadonlySet<string>;
  /** The first entry that repeats a key of its mapping. The last one counts. */
  repeatedKey: Entry | undefined;
  /** The offset of the first value with a tag that is none of YAML's own. */
  customTagAt?: number;
  /** The entries that a later merge key gives another value. In YAML they win, but for kubectl the merge does. */
  keysBeforeMerge?: readonly Entry[];
}

export function resolved(node: YamlNode): ScalarNode | Collection {
  return node.kind === 'alias' ? resolved(node.target) : node;
}

export function mergeSources({ node }: Entry): YamlNode[] {
  return node.kind === 'list' ? node.entries.map((item) => item.node) : [node];
}

/** Whether each entry of a mapping gives one field of its value: none is a merge key, and no key is repeated. */
export function hasPlainKeys({ entries, value }: Collection): boolean {
  return entries.length === Object.keys(value as object).length && !entries.some(({ merge }) => merge);
}

/** The offset of a field, or of its nearest ancestor that is written out. */
export function offsetOf(root: YamlNode, path: FieldPath): number {
  let at: Pick<Entry, 'start' | 'node'> = { start: root.start, node: root };
  for (const key of path) {
    const node = resolved(at.node);
    if (node.kind === 'scalar') break;
    const entry = node.kind === 'map' ? node.entriesByKey.get(String(key)) : node.entries[Number(key)];
    if (!entry) break;
    at = entry;
  }
  return at.start;
}
