import type { FieldPath } from '../../errors.js';

// The tree that the YAML and JSON parsers build. Each node has its value and its place in the text, so that the text can
// be edited without being printed again.

export interface Document {
  root: YamlNode;
  /** The span of its text, with any `---` line and directives. That span can be parsed alone. */
  start: number;
  end: number;
  /** The first entry that repeats a key of its mapping. Of a repeated key, the last entry gives the value. */
  repeatedKey: Entry | undefined;
  /** Anchor names that are defined more than once. What such an alias means depends on where it stands. */
  reusedAnchors?: ReadonlySet<string>;
  /** The offset of the first value whose tag is not a standard one. */
  customTagAt?: number;
  /** Entries that a later `<<` also sets, to another value. In YAML the entry wins, but in kubectl the merge does. */
  keysBeforeMerge?: ReadonlySet<Entry>;
}

export type YamlNode = ScalarNode | AliasNode | Collection;

interface BaseNode {
  /** The offset of the value's first character, after any anchor or tag. */
  start: number;
  /** The offset of its end, before any trailing comment or line end. */
  end: number;
  /** The JavaScript value, with aliases and merge keys resolved. */
  value: unknown;
  anchor?: string;
  tag?: string;
}

export interface ScalarNode extends BaseNode {
  kind: 'scalar';
}

export interface AliasNode extends BaseNode {
  kind: 'alias';
  target: YamlNode;
}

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

/** A mapping or a list. */
export class Collection implements BaseNode {
  declare anchor?: string;
  declare tag?: string;
  readonly value: unknown;
  readonly entries: readonly Entry[];
  /** Whether there is an anchor, an alias or a merge key at any depth inside it. */
  readonly hasSharing: boolean;
  /** The first entry, at any depth, that repeats a key. */
  repeatedKey: Entry | undefined;
  #entriesByKey: Map<string, Entry> | undefined;

  /** `merged` has the fields that merge keys bring in. */
  constructor(
    readonly kind: 'map' | 'list',
    /** Whether it is between brackets, as in JSON, rather than laid out by indentation. */
    readonly flow: boolean,
    readonly start: number,
    readonly end: number,
    entries: readonly Entry[],
    merged?: ReadonlyMap<string, unknown>,
  ) {
    // An array that was built by `push` has spare room, which a copy does not.
    this.entries = entries.slice();
    this.hasSharing = entries.some(({ merge, node }) => merge === true || !standsAlone(node));
    for (const { node } of entries) if (node instanceof Collection) this.repeatedKey ??= node.repeatedKey;
    this.value = kind === 'list' ? entries.map(({ node }) => node.value) : this.#fields(merged);
  }

  /** For each key of a mapping, the entry that gives its value. That entry may come from a merged mapping. */
  get entriesByKey(): ReadonlyMap<string, Entry> {
    if (this.#entriesByKey) return this.#entriesByKey;
    const index = new Map<string, Entry>();
    for (const merge of this.entries.filter((entry) => entry.merge)) {
      for (const source of mergeSources(merge).reverse().map(resolved)) {
        if (source.kind === 'map') for (const [key, entry] of source.entriesByKey) index.set(key, entry);
      }
    }
    for (const entry of this.entries) if (!entry.merge) index.set(entry.key, entry);
    return (this.#entriesByKey = index);
  }

  #fields(merged: ReadonlyMap<string, unknown> | undefined): object {
    const fields: Record<string, unknown> = {};
    for (const entry of this.entries) {
      const { key, node, merge } = entry;
      if (merge) continue;
      if (!(key in fields)) {
        fields[key] = node.value;
        continue;
      }
      if (Object.hasOwn(fields, key)) this.repeatedKey ??= entry;
      // Assigning to `__proto__` would change the object's prototype.
      Object.defineProperty(fields, key, { value: node.value, writable: true, enumerable: true, configurable: true });
    }
    return merged?.size ? Object.fromEntries([...merged, ...Object.entries(fields)]) : fields;
  }
}

/** Whether a node has no anchor, alias or merge key at any depth, so that it and the rest of the file cannot affect each other. */
export function standsAlone(node: YamlNode): boolean {
  return node.anchor === undefined && node.kind !== 'alias' && (node.kind === 'scalar' || !node.hasSharing);
}

export function resolved(node: YamlNode): ScalarNode | Collection {
  return node.kind === 'alias' ? resolved(node.target) : node;
}

/** The mappings, or aliases of them, that a merge key names. */
export function mergeSources({ node }: Entry): YamlNode[] {
  return node.kind === 'list' ? node.entries.map((item) => item.node) : [node];
}

/** Whether each entry of a mapping gives one field of its value: none is a merge key, and no key is repeated. */
export function hasPlainKeys({ entries, value }: Collection): boolean {
  return entries.length === Object.keys(value as object).length && !entries.some(({ merge }) => merge);
}

/** The offset of a field, or of its nearest ancestor if the file does not have that field. */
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
