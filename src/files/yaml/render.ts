import { fieldOf, type Fields, isFields, isList, keysOf, sameValue } from '../../util/data.js';
import { shadowComment, type Shadowed } from './shadows.js';
import type { SourceText } from './source-text.js';
import { type Collection, type Document, resolved, type ScalarNode, type YamlNode } from './tree.js';

// Writes new values so that they look like the text around them, and like the nodes that they replace.

/** A value to write. If it replaces a node, its `origin`, it keeps that node's quotes and tags. */
export interface NewEntry {
  /** Absent in a list. */
  key?: string;
  value: unknown;
  origin?: YamlNode | undefined;
  shadows?: Shadowed | undefined;
}

/** What `*name` would give at the place being written, or `undefined` if the node cannot be named there. */
export type AliasValue = (node: YamlNode) => unknown;

/** The text of a scalar, an alias or an empty collection; or else the entries that are still to be written. */
type Shape = string | { brackets: '{}' | '[]'; merge?: string; children: NewEntry[] };

// A string needs no quotes if it matches `PLAIN` and not `KEYWORD`. Then every YAML version reads it as a string.
const PLAIN = /^(?:[a-z]|\d[\w.:-]*\/)[\w./@=!<>+:-]*(?: [\w./@=!<>+-]+)*(?<!:)$/i;
const KEYWORD = /^(?:y|n|yes|no|on|off|true|false|null|e[-+]?\d+)$|: /i;

/** Turns values into YAML or JSON text. Lines are separated by LF, and the first one has no indentation. */
export class Renderer {
  constructor(
    private readonly text: string,
    private readonly style: Style,
    private readonly aliasValue: AliasValue,
  ) {}

  /** An entry of an indented mapping or list. */
  blockEntry(draft: NewEntry, indent: string): string {
    const head = draft.key === undefined ? '-' : `${this.#string(draft.key, false)}:`;
    return head + this.blockValue(draft, indent, draft.key === undefined);
  }

  /** All that follows the colon or dash. `compact` starts a collection on the same line. */
  blockValue(draft: NewEntry, indent: string, compact: boolean): string {
    const shape = this.#shape(draft, false);
    const comment = this.#comment(draft, shape);
    if (typeof shape === 'string') return ` ${shape}${comment}`;
    const underKey = draft.key !== undefined && shape.brackets === '[]' ? this.style.listIndent : this.style.indent;
    const inner = indent + (compact ? '  ' : underKey);
    const lines = shape.children.map((child) => this.blockEntry(child, inner));
    if (shape.merge) lines.unshift(shape.merge);
    return (compact && !comment ? ' ' : `${comment}\n${inner}`) + lines.join(`\n${inner}`);
  }

  /** An entry between brackets. JSON is spread over several lines if `indent` is given. */
  flowEntry(draft: NewEntry, indent: string | undefined): string {
    const head = draft.key === undefined ? '' : `${this.#string(draft.key, true)}:${this.style.space}`;
    return head + this.flowValue(draft, indent);
  }

  /** In YAML, the text has a line end only after a comment. */
  flowValue(draft: NewEntry, indent: string | undefined): string {
    const shape = this.#shape(draft, true);
    const comment = this.#comment(draft, shape).replace(/.$/, '$&\n');
    if (typeof shape === 'string') return shape + comment;
    const inner = this.style.json && indent !== undefined ? indent + this.style.indent : undefined;
    const parts = shape.children.map((child) => this.flowEntry(child, inner));
    if (shape.merge) parts.unshift(shape.merge);
    const pad = shape.brackets === '{}' && !this.style.json ? ' ' : '';
    const body =
      inner === undefined
        ? pad + parts.join(`,${this.style.space}`) + pad
        : `\n${inner}${parts.join(`,\n${inner}`)}\n${indent ?? ''}`;
    return shape.brackets.charAt(0) + body + shape.brackets.charAt(1) + comment;
  }

  /** The comment for a value that shadows a shared one. An alias or a merge still follows its anchor, so it needs none. */
  #comment({ shadows }: NewEntry, shape: Shape): string {
    const followsAnchor = typeof shape === 'string' ? shape.startsWith('*') : shape.merge !== undefined;
    return shadows && !followsAnchor && !this.style.json ? ` ${shadowComment(shadows)}` : '';
  }

  #shape({ value, origin }: NewEntry, flow: boolean): Shape {
    const source = origin && resolved(origin);
    const shared = source && this.aliasValue(source);
    const alias = `*${source?.anchor ?? ''}`;
    if (shared !== undefined && sameValue(shared, value)) return alias;

    if (isList(value)) {
      const items = source?.kind === 'list' ? source.entries.map(({ node }) => node) : [];
      const pairs = align(
        items.map((item) => item.value),
        value,
      );
      const children = value.map((item, index) => ({ value: item, origin: items[pairs[index] ?? -1] }));
      return children.length > 0 ? { brackets: '[]', children } : '[]';
    }
    if (!isFields(value)) return this.#scalar(value, source?.kind === 'scalar' ? source : undefined, flow);

    const entries = source?.kind === 'map' ? source.entriesByKey : undefined;
    const children = keysOf(value).map((key) => ({ key, value: value[key], origin: entries?.get(key)?.node }));
    if (!canMerge(shared, value)) return children.length > 0 ? { brackets: '{}', children } : '{}';
    const differing = children
      .map((child) => ({ ...child, shadows: { source: '<<', value: fieldOf(shared, child.key) } }))
      .filter((child) => !sameValue(child.shadows.value, child.value));
    return { brackets: '{}', merge: `<<: ${alias}`, children: differing };
  }

  #scalar(value: unknown, origin: ScalarNode | undefined, flow: boolean): string {
    const written = origin ? this.text.slice(origin.start, origin.end) : '';
    const quoted = /^["']/.test(written);
    const fits = written !== '' && !/^[|>]|\n/.test(written) && (quoted || !flow || !/[,[\]{}:?]/.test(written));
    // An unchanged value keeps its spelling, since Docker reads 0400 as octal and Kubernetes reads `yes` as true.
    if (origin && fits && Object.is(origin.value, value)) {
      return origin.tag === undefined ? written : `${formatTag(origin.tag)} ${written}`;
    }
    return typeof value === 'string' ? this.#string(value, flow, quoted ? written.charAt(0) : '') : String(value);
  }

  #string(value: string, flow: boolean, preferredQuote = ''): string {
    if (this.style.json) return JSON.stringify(value).replace(/[^ -~]/g, escapeCharacter);
    if (!preferredQuote && PLAIN.test(value) && !KEYWORD.test(value) && !(flow && value.includes(':'))) return value;
    const single = preferredQuote ? preferredQuote === "'" : value.includes('"');
    if (single && /^[ -~]*$/.test(value)) return `'${value.replaceAll("'", "''")}'`;
    // Escapes keep control characters and invisible ones out of the file.
    return JSON.stringify(value).replace(/[^ -~]/gu, escapeCharacter);
  }
}

/** A merge key can override fields, but cannot take one away. */
export function canMerge(source: unknown, wanted: Fields): source is Fields {
  return isFields(source) && keysOf(source).every((key) => fieldOf(wanted, key) !== undefined);
}

function escapeCharacter(character: string): string {
  const hex = (character.codePointAt(0) ?? 0).toString(16);
  return hex.length > 4 ? `\\U${hex.padStart(8, '0')}` : `\\u${hex.padStart(4, '0')}`;
}

function formatTag(tag: string): string {
  return tag.startsWith('!') ? tag : tag.replace(/^tag:yaml\.org,2002:(.*)/, '!!$1').replace(/^[^!].*/, '!<$&>');
}

/** How a document is laid out, so that what we add looks like the rest. */
export interface Style {
  json: boolean;
  lineEnd: string;
  /** One level of indentation. */
  indent: string;
  /** How far a list's dashes are indented from its key. Kubernetes' own tools do not indent them. */
  listIndent: string;
  /** What follows a colon or a comma between brackets. */
  space: string;
}

/** The white space before an offset, if nothing else precedes it on its line. */
export function indentBefore(text: string, offset: number): string | undefined {
  let start = offset;
  while (text[start - 1] === ' ' || text[start - 1] === '\t') start -= 1;
  return start === 0 || text[start - 1] === '\n' ? text.slice(start, offset) : undefined;
}

export function columnOf(text: string, offset: number): number {
  return offset === 0 ? 0 : offset - text.lastIndexOf('\n', offset - 1) - 1;
}

export function firstLineEnd(text: string): string | undefined {
  // JSON may be one line of many megabytes, which `indexOf` searches far faster than a pattern does.
  const lineFeed = text.indexOf('\n');
  const carriageReturn = (lineFeed < 0 ? text : text.slice(0, lineFeed)).indexOf('\r');
  if (carriageReturn < 0) return lineFeed < 0 ? undefined : '\n';
  return carriageReturn + 1 === lineFeed ? '\r\n' : '\r';
}

export function styleOf({ text, original }: SourceText, { root }: Document, fileLineEnd: string): Style {
  const lineEnd = firstLineEnd(original.slice(root.start, root.end)) ?? fileLineEnd;
  const top = findMap(root, () => true);
  const first = top?.entries[0];
  if (top?.flow && first && text[first.start] === '"') {
    const inner = indentBefore(text, first.start) ?? '';
    const indent = inner.slice(indentBefore(text, top.start)?.length ?? 0) || '  ';
    return { json: true, lineEnd, indent, listIndent: indent, space: first.node.start > first.lead ? ' ' : '' };
  }
  const indent = nestedIndent(text, root, 'map') ?? '  ';
  return { json: false, lineEnd, indent, listIndent: nestedIndent(text, root, 'list') ?? indent, space: ' ' };
}

/** How far the first nested mapping or list of this kind is indented from its key. */
function nestedIndent(text: string, root: YamlNode, kind: Collection['kind']): string | undefined {
  const nestedIn = (map: Collection): YamlNode | undefined =>
    map.entries.find(({ node }) => node.kind === kind && !node.flow)?.node;
  // Nothing between brackets is laid out by indentation.
  const parent = findMap(root, (map) => nestedIn(map) !== undefined, false);
  const child = parent && nestedIn(parent);
  return child && ' '.repeat(Math.max(0, columnOf(text, child.start) - columnOf(text, parent.start)));
}

function findMap(node: YamlNode, test: (map: Collection) => boolean, entersFlow = true): Collection | undefined {
  if (!('entries' in node) || (node.flow && !entersFlow)) return undefined;
  if (node.kind === 'map' && test(node)) return node;
  for (const entry of node.entries) {
    const found = findMap(entry.node, test, entersFlow);
    if (found) return found;
  }
  return undefined;
}

// Comparing every old item with every new one takes quadratic time, so longer lists are paired by position.
const MAX_COMPARISONS = 10_000;

// Any two items score a little, because editing an item keeps its comment and replacing it does not.
const ANY_PAIR = 0.001;

/** For each new item, the index of the old item that it was made from, if any. The pairs keep their order. */
export function align(before: readonly unknown[], after: readonly unknown[]): (number | undefined)[] {
  const shorter = Math.min(before.length, after.length);
  let head = 0;
  while (head < shorter && sameValue(before[head], after[head])) head += 1;
  let tail = 0;
  while (head + tail < shorter && sameValue(before.at(-1 - tail), after.at(-1 - tail))) tail += 1;
  const middle = alignByLikeness(before.slice(head, before.length - tail), after.slice(head, after.length - tail));
  return after.map((_, index) => {
    if (index < head) return index;
    if (index >= after.length - tail) return index + before.length - after.length;
    const paired = middle[index - head];
    return paired === undefined ? undefined : paired + head;
  });
}

/** Finds the pairs with the highest total likeness, as one finds a longest common subsequence. */
function alignByLikeness(before: readonly unknown[], after: readonly unknown[]): (number | undefined)[] {
  const comparisons = before.length * after.length;
  if (comparisons <= 1 || comparisons > MAX_COMPARISONS) {
    return after.map((_, index) => (index < before.length ? index : undefined));
  }
  const newLeaves = after.map((item) => leavesOf(item));
  const likeness = before.map((item) => {
    const leaves = [...leavesOf(item)];
    return newLeaves.map((kept) => ANY_PAIR + leaves.filter((leaf) => kept.has(leaf)).length / (leaves.length || 1));
  });

  const width = after.length + 1;
  const best = new Float64Array((before.length + 1) * width);
  const from = (old: number, next: number): number => best[old * width + next] ?? 0;
  const paired = (old: number, next: number): number => (likeness[old]?.[next] ?? 0) + from(old + 1, next + 1);
  for (let old = before.length - 1; old >= 0; old -= 1) {
    for (let next = after.length - 1; next >= 0; next -= 1) {
      best[old * width + next] = Math.max(paired(old, next), from(old + 1, next), from(old, next + 1));
    }
  }

  let old = 0;
  return after.map((_, next) => {
    for (; old < before.length; old += 1) {
      if (from(old, next) === paired(old, next)) return old++;
      if (from(old, next) === from(old, next + 1)) break;
    }
    return undefined;
  });
}

/** Each scalar with the keys that lead to it. Positions in lists are left out, since insertions shift them. */
function leavesOf(value: unknown, path = '', leaves = new Set<string>()): Set<string> {
  if (isList(value)) for (const item of value) leavesOf(item, path, leaves);
  else if (isFields(value)) for (const [key, inner] of Object.entries(value)) leavesOf(inner, `${path}.${key}`, leaves);
  else leaves.add(`${path}=${String(value)}`);
  return leaves;
}
