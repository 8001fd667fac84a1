import { CST, isAlias, isMap, isScalar, visit } from 'yaml';
import type { Document as Yaml, Pair, ParsedNode, Scalar, YAMLError, YAMLMap, YAMLSeq } from 'yaml';
import { isFields, sameValue } from '../data.js';
import type { PlacementError } from '../errors.js';
import { quote } from '../text.js';
import type { SourceText } from './source-text.js';
import { isMistypedKey, syntaxError } from './syntax-error.js';
import { type AliasNode, type Collection, type Document, type Entry, mergeSources, type YamlNode } from './tree.js';

export const MAX_DEPTH = 256;
const MAX_ALIASED_VALUES = 5_000_000;
const CHARACTERS_PER_VALUE = 64;

export function tooDeep(source: SourceText, offset: number): Error {
  return source.error('TOO_LARGE', offset, `The file nests more than ${MAX_DEPTH} levels deep, which is the limit.`);
}

const LEADING_TOKENS: readonly string[] = ['explicit-key-ind', 'map-value-ind', 'seq-item-ind', 'anchor', 'tag'];
const isLeading = ({ type }: CST.SourceToken): boolean => LEADING_TOKENS.includes(type);

function endOfLeading(tokens: readonly CST.SourceToken[] | undefined): number | undefined {
  const last = tokens?.findLast(isLeading);
  return last && last.offset + last.source.length;
}

interface Extent {
  size: number;
  depth: number;
}

/** Turns the library's tree of one document into ours, which has the offsets that editing needs. */
export class TreeBuilder {
  // An anchor maps to `undefined` while its own node is being read, which reveals an alias to itself.
  readonly #anchors = new Map<string, YamlNode | undefined>();
  readonly #reusedAnchors = new Set<string>();
  readonly #extents = new Map<unknown, Extent>();
  readonly #keysBeforeMerge: Entry[] = [];
  #hasAliases = false;
  #repeatedKey: Entry | undefined;

  constructor(
    private readonly source: SourceText,
    private readonly budget: { aliasedValues: number },
  ) {}

  document({ errors, contents, range }: Yaml.Parsed): Document {
    const error = errors.find((each) => !isForgiven(each));
    if (error) throw this.#explain(error, contents);
    const root = this.#node(contents, range[0]);
    return {
      root,
      hasAliases: this.#hasAliases,
      reusedAnchors: this.#reusedAnchors,
      repeatedKey: this.#repeatedKey,
      keysBeforeMerge: this.#keysBeforeMerge,
    };
  }

  /** A quote that is not closed runs on to the next one, so the parser notices it far from where it is. */
  #explain({ pos: [offset], message }: YAMLError, contents: ParsedNode | null): PlacementError {
    let open: number | undefined;
    visit(contents, {
      Scalar: (_, { type, range }) => {
        const [start = 0, end = 0] = range ?? [];
        const reachesError = end <= offset && !this.source.text.slice(end, offset).includes('\n');
        if (type?.startsWith('QUOTE') && reachesError && this.source.text.slice(start, end).includes('\n'))
          open = start;
      },
    });
    return syntaxError(
      this.source,
      open ?? offset,
      open === undefined ? message : 'a quote on this line is not closed',
    );
  }

  #node(yaml: ParsedNode | null, lead: number): YamlNode {
    if (!yaml) return { kind: 'scalar', start: lead, end: lead, value: null };
    if (isAlias(yaml)) return this.#alias(yaml.source, yaml.range[0], yaml.range[1]);
    const { anchor, tag } = yaml;
    if (anchor !== undefined) {
      if (this.#anchors.has(anchor)) this.#reusedAnchors.add(anchor);
      this.#anchors.set(anchor, undefined);
    }
    const node = isScalar(yaml)
      ? this.#scalar(valueOf(yaml), yaml.range[0], yaml.range[1], lead)
      : this.#collection(yaml);
    if (tag !== undefined) node.tag = tag;
    if (anchor !== undefined) {
      node.anchor = anchor;
      if (!this.#anchors.get(anchor)) this.#anchors.set(anchor, node);
    }
    return node;
  }

  #scalar(value: unknown, start: number, end: number, lead: number): YamlNode {
    if (start === end) return { kind: 'scalar', start: lead, end: lead, value };
    // The range of a `|` or `>` scalar takes in its last line end.
    const lineEnd = this.source.text[end - 1] !== '\n' ? 0 : this.source.text[end - 2] === '\r' ? 2 : 1;
    return { kind: 'scalar', start, end: end - lineEnd, value };
  }

  #alias(name: string, start: number, end: number): AliasNode {
    const target = this.#anchors.get(name);
    if (!target) {
      const problem = this.#anchors.has(name)
        ? 'stands inside its own anchor, so it would expand for ever'
        : 'has no anchor before it in the same document';
      throw this.source.error('INVALID_SPEC', start, `The alias ${quote(`*${name}`)} ${problem}.`);
    }
    const { size, depth } = this.#extent(target.value);
    if (depth > MAX_DEPTH) throw tooDeep(this.source, start);
    this.budget.aliasedValues += size;
    if (this.budget.aliasedValues > MAX_ALIASED_VALUES) {
      const limit = `${MAX_ALIASED_VALUES / 1e6} million values, which is the limit`;
      throw this.source.error('TOO_LARGE', start, `The file's aliases expand to more than ${limit}.`);
    }
    this.#hasAliases = true;
    return { kind: 'alias', start, end, value: target.value, target };
  }

  /** How large a value would be if written out. Shared parts are measured once. */
  #extent(value: unknown): Extent {
    if (typeof value === 'string') return { size: 1 + value.length / CHARACTERS_PER_VALUE, depth: 0 };
    if (typeof value !== 'object' || value === null) return { size: 1, depth: 0 };
    const known = this.#extents.get(value);
    if (known) return known;
    const extent = { size: 1, depth: 1 };
    for (const inner of Object.values(value)) {
      const { size, depth } = this.#extent(inner);
      extent.size += size;
      extent.depth = Math.max(extent.depth, depth + 1);
    }
    this.#extents.set(value, extent);
    return extent;
  }

  #collection(yaml: YAMLMap.Parsed | YAMLSeq.Parsed): Collection {
    const flow = yaml.flow === true;
    const entries = isMap(yaml) ? yaml.items.map((pair) => this.#pair(pair, flow)) : this.#items(yaml);
    const start = flow ? yaml.range[0] : (entries[0]?.start ?? yaml.range[0]);
    // In `[a: b]` the mapping has no brackets of its own.
    const end = flow && yaml.srcToken ? yaml.range[1] : (entries.at(-1)?.node.end ?? start);
    return isMap(yaml)
      ? { kind: 'map', start, end, value: this.#fields(entries), flow, entries }
      : { kind: 'list', start, end, value: entries.map(({ node }) => node.value), flow, entries };
  }

  #items({ items, srcToken, flow }: YAMLSeq.Parsed): Entry[] {
    const tokens: readonly CST.CollectionItem[] = srcToken?.items ?? [];
    const written = flow ? tokens : tokens.filter(({ start }) => start.some(isLeading));
    return items.map((item, index) => {
      const before = written[index]?.start;
      const lead = endOfLeading(before) ?? item.range[0];
      return { start: before?.find(isLeading)?.offset ?? lead, lead, key: '', node: this.#node(item, lead) };
    });
  }

  #pair({ key, value, srcToken }: Pair<ParsedNode, ParsedNode | null>, flow: boolean): Entry {
    const name = this.#node(key, key.range[0]);
    if (typeof name.value === 'object' && name.value !== null) {
      throw syntaxError(this.source, name.start, 'a list or mapping stands where a key should');
    }
    if (isScalar(key) && key.type === 'PLAIN' && isMistypedKey(key.source, flow)) {
      throw syntaxError(this.source, name.start, 'a key starts with a comment or an unusual space');
    }
    const start = srcToken?.start.find(isLeading)?.offset ?? name.start;
    const lead = endOfLeading(srcToken?.sep) ?? name.end;
    const entry = { start, lead, key: isScalar(key) ? key.source : String(name.value), node: this.#node(value, lead) };
    const isMerge = entry.key === '<<' && isScalar(key) && (key.type === 'PLAIN' || key.tag !== undefined);
    return isMerge ? { ...entry, merge: true } : entry;
  }

  #fields(entries: readonly Entry[]): unknown {
    const own = new Map<string, unknown>();
    const merged = new Map<string, unknown>();
    for (const entry of entries) {
      if (entry.merge) {
        for (const { value, start } of mergeSources(entry).reverse()) {
          if (!isFields(value)) throw syntaxError(this.source, start, 'only mappings can be merged with <<');
          for (const [key, inner] of Object.entries(value)) merged.set(key, inner);
        }
        const isReplaced = ({ key, node, start }: Entry): boolean =>
          start < entry.start && merged.has(key) && !sameValue(merged.get(key), node.value);
        if (own.size > 0) this.#keysBeforeMerge.push(...entries.filter(isReplaced));
      } else {
        if (own.has(entry.key)) this.#repeatedKey ??= entry;
        own.set(entry.key, entry.node.value);
      }
    }
    return Object.fromEntries(merged.size > 0 ? [...merged, ...own] : own);
  }
}

/** kubectl and Docker take a comment with no space before it, and `\'` between double quotes. */
function isForgiven({ code, message }: YAMLError): boolean {
  return message.startsWith('Comments must be separated') || (code === 'BAD_DQ_ESCAPE' && message.endsWith("\\'"));
}

function valueOf({ value, type, srcToken }: Scalar.Parsed): unknown {
  if (type !== 'QUOTE_DOUBLE' || !CST.isScalar(srcToken) || !srcToken.source.includes("\\'")) return value;
  const source = srcToken.source.replace(/\\./gs, (escape) => (escape === "\\'" ? "'" : escape));
  return CST.resolveAsScalar({ ...srcToken, source }).value;
}
