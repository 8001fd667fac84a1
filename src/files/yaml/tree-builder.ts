import {
  CST,
  type Document as Yaml,
  isAlias,
  isMap,
  isScalar,
  type Pair,
  type ParsedNode,
  type Scalar,
  visit,
  type YAMLError,
  type YAMLMap,
  type YAMLSeq,
} from 'yaml';
import type { PlacementError } from '../../errors.js';
import { isFields, sameValue } from '../../util/data.js';
import { isCustomTag } from '../../util/text.js';
import { withoutEscapedQuotes } from './lexer.js';
import type { LongScalar } from './long-scalar.js';
import type { MemoryBudget } from './memory.js';
import { type NodeTable, type StoredNode, TableDocument } from './node-table.js';
import { OpenCollection } from './open-collection.js';
import type { SourceText } from './source-text.js';
import { isMistypedKey, MAX_DEPTH, syntaxError, tooDeep } from './syntax-error.js';
import { type Document, type Entry, mergeSources } from './tree.js';

const MAX_ALIASED_VALUES = 5_000_000;
const CHARACTERS_PER_VALUE = 64;
const BYTES_PER_PROPERTY = 300;
const BYTES_PER_MERGED_FIELD = 24;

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

/** What the documents of one file share. */
export interface FileState {
  source: SourceText;
  table: NodeTable;
  budget: MemoryBudget;
  aliasedValues: number;
}

type YamlCollection = YAMLMap.Parsed | YAMLSeq.Parsed;

/** A collection that is being read, and the fields that its merge keys have brought in so far. */
interface Progress {
  open: OpenCollection;
  merged?: Map<string, unknown>;
}

/** Turns the library's tree of one document into ours, which has the offsets that editing needs. */
export class TreeBuilder {
  // An anchor maps to `undefined` while its own node is being read, which reveals an alias to itself.
  readonly #anchors = new Map<string, StoredNode | undefined>();
  readonly #reusedAnchors = new Set<string>();
  readonly #extents = new Map<unknown, Extent>();
  readonly #keysBeforeMerge: Entry[] = [];
  /** The collections whose first entries came through `addPart`. */
  readonly #begun = new Map<CST.Token | undefined, Progress>();
  readonly longScalars = new Map<CST.Token | undefined, LongScalar>();
  #repeatedKey: Entry | undefined;
  #customTagAt: number | undefined;
  private readonly source: SourceText;

  constructor(private readonly file: FileState) {
    this.source = file.source;
  }

  document(yaml: Yaml.Parsed, start: number, end: number): Document {
    const document = new TableDocument(this.file.table, this.#node(this.#contents(yaml), yaml.range[0]), start, end);
    document.repeatedKey = this.#repeatedKey;
    if (this.#customTagAt !== undefined) document.customTagAt = this.#customTagAt;
    if (this.#reusedAnchors.size > 0) document.reusedAnchors = this.#reusedAnchors;
    if (this.#keysBeforeMerge.length > 0) document.keysBeforeMerge = this.#keysBeforeMerge;
    return document;
  }

  /** Reads some entries of a collection that the parser has not closed yet. `part` holds only those. */
  addPart(token: CST.Token, part: Yaml.Parsed): void {
    this.#begun.set(token, this.#addEntries(this.#contents(part) as YamlCollection, this.#begun.get(token)));
  }

  #contents({ errors, contents }: Yaml.Parsed): ParsedNode | null {
    const error = errors.find((each) => !isForgiven(each));
    if (error) throw this.#explain(error, contents);
    return contents;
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

  #node(yaml: ParsedNode | null, lead: number): StoredNode {
    const { table } = this.file;
    if (!yaml) return { row: table.addScalar(lead, lead), value: null };
    if (isAlias(yaml)) return this.#alias(yaml.source, yaml.range[0], yaml.range[1]);
    const { anchor, tag } = yaml;
    if (anchor !== undefined) this.#openAnchor(anchor, this.#startOf(yaml));
    const node = isScalar(yaml) ? this.#scalar(yaml, lead) : this.#collection(yaml);
    if (anchor === undefined && tag === undefined) return node;
    if (isCustomTag(tag)) this.#customTagAt ??= lead;
    this.file.budget.spend(BYTES_PER_PROPERTY, lead);
    table.setProperties(node.row, { ...(anchor !== undefined && { anchor }), ...(tag !== undefined && { tag }) });
    if (anchor !== undefined && !this.#anchors.get(anchor)) this.#anchors.set(anchor, node);
    return node;
  }

  /** The library no longer knows where a block collection starts, once its first entries were taken as a part. */
  #startOf({ srcToken, range }: ParsedNode): number {
    return Math.min(range[0], this.#begun.get(srcToken)?.open.start ?? Infinity);
  }

  #openAnchor(name: string, start: number): void {
    if (this.#anchors.has(name)) this.#reusedAnchors.add(name);
    // A part that was read early may define the name again. That comes later in the text, so it wins.
    const known = this.#anchors.get(name);
    if (!known || this.file.table.startOf(known.row) < start) this.#anchors.set(name, undefined);
  }

  #scalar(yaml: Scalar.Parsed, lead: number): StoredNode {
    const { table } = this.file;
    const { text } = this.source;
    const long = this.longScalars.get(yaml.srcToken);
    const [start, end, value] = [yaml.range[0], long?.end ?? yaml.range[1], long?.value ?? valueOf(yaml)];
    if (start === end) return { row: table.addScalar(lead, lead), value };
    // The range of a `|` or `>` scalar takes in its last line end.
    const lineEnd = text[end - 1] !== '\n' ? 0 : text[end - 2] === '\r' ? 2 : 1;
    return { row: table.addScalar(start, end - lineEnd), value };
  }

  #alias(name: string, start: number, end: number): StoredNode {
    const target = this.#anchors.get(name);
    if (!target) {
      const problem = this.#anchors.has(name)
        ? 'stands inside its own anchor, so it would expand for ever'
        : 'has no anchor before it in the same document. If the * is part of the value, put that in quotes';
      // The name is left out, since it may be a password that starts with a star.
      throw this.source.error('INVALID_SPEC', start, `The alias on this line ${problem}.`);
    }
    const { size, depth } = this.#extent(target.value);
    if (depth > MAX_DEPTH) throw tooDeep(this.source, start);
    this.file.aliasedValues += size;
    if (this.file.aliasedValues > MAX_ALIASED_VALUES) {
      const limit = `${MAX_ALIASED_VALUES / 1e6} million values, which is the limit`;
      throw this.source.error('TOO_LARGE', start, `The file's aliases expand to more than ${limit}.`);
    }
    this.file.budget.spend(BYTES_PER_PROPERTY, start);
    const row = this.file.table.addScalar(start, end);
    this.file.table.setProperties(row, { target });
    return { row, value: target.value };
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

  #collection(yaml: YamlCollection): StoredNode {
    const flow = yaml.flow === true;
    const { open, merged } = this.#addEntries(yaml, this.#begun.get(yaml.srcToken));
    this.#begun.delete(yaml.srcToken);
    this.#repeatedKey ??= open.repeatedKey;
    const start = flow ? yaml.range[0] : (open.start ?? yaml.range[0]);
    // In `[a: b]` the mapping has no brackets of its own.
    const end = flow && yaml.srcToken ? yaml.range[1] : (open.end ?? start);
    return open.close(start, end, flow, merged);
  }

  #addEntries(yaml: YamlCollection, begun: Progress | undefined): Progress {
    const { table, budget } = this.file;
    const progress = begun ?? { open: new OpenCollection(isMap(yaml) ? 'map' : 'list', table, budget) };
    const flow = yaml.flow === true;
    // Between brackets, the entries that were read before are replaced by one placeholder. See `takeParts`.
    const first = begun && flow ? 1 : 0;
    if (isMap(yaml)) for (const pair of yaml.items.slice(first)) this.#addPair(progress, pair, flow);
    else this.#addItems(progress.open, yaml, first);
    return progress;
  }

  #addItems(list: OpenCollection, { items, srcToken, flow }: YAMLSeq.Parsed, first: number): void {
    const tokens: readonly CST.CollectionItem[] = srcToken?.items ?? [];
    const written = flow ? tokens : tokens.filter(({ start }) => start.some(isLeading));
    items.forEach((item, index) => {
      if (index < first) return;
      const before = written[index]?.start;
      const lead = endOfLeading(before) ?? item.range[0];
      list.add(this.#node(item, lead), before?.find(isLeading)?.offset ?? lead, lead);
    });
  }

  #addPair(map: Progress, { key, value, srcToken }: Pair<ParsedNode, ParsedNode | null>, flow: boolean): void {
    const long = this.longScalars.get(key.srcToken);
    const written = isScalar(key) && !long ? key.source : undefined;
    // Most keys need no row, since nothing can refer to them.
    const name = written !== undefined && !key.anchor ? written : this.#node(key, key.range[0]).value;
    const [keyStart, keyEnd] = [key.range[0], long?.end ?? key.range[1]];
    if (typeof name === 'object' && name !== null) {
      throw syntaxError(this.source, keyStart, 'a list or mapping stands where a key should');
    }
    if (isScalar(key) && key.type === 'PLAIN' && isMistypedKey(key.source, flow)) {
      throw syntaxError(this.source, keyStart, 'a key starts with a comment or an unusual space');
    }
    const start = srcToken?.start.find(isLeading)?.offset ?? keyStart;
    const lead = endOfLeading(srcToken?.sep) ?? keyEnd;
    const text = written ?? String(name);
    const isMerge = text === '<<' && isScalar(key) && (key.type === 'PLAIN' || key.tag !== undefined);
    map.open.add(this.#node(value, lead), start, lead, text, isMerge);
    if (isMerge) this.#merge(map);
  }

  /** Brings in the fields of the merge key that was added last. */
  #merge(map: Progress): void {
    const merged = (map.merged ??= new Map<string, unknown>());
    const entries = map.open.entries();
    for (const { value, start } of entries.slice(-1).flatMap(mergeSources).reverse()) {
      if (!isFields(value)) throw syntaxError(this.source, start, 'only mappings can be merged with <<');
      const fields = Object.entries(value);
      this.file.budget.spend(fields.length * BYTES_PER_MERGED_FIELD, start);
      for (const [key, inner] of fields) merged.set(key, inner);
    }
    for (const entry of entries) {
      if (merged.has(entry.key) && !sameValue(merged.get(entry.key), entry.value)) this.#keysBeforeMerge.push(entry);
    }
  }
}

/** kubectl and Docker take a comment with no space before it, and `\'` between double quotes. */
function isForgiven({ code, message }: YAMLError): boolean {
  return message.startsWith('Comments must be separated') || (code === 'BAD_DQ_ESCAPE' && message.endsWith("\\'"));
}

function valueOf({ value, type, srcToken }: Scalar.Parsed): unknown {
  if (type !== 'QUOTE_DOUBLE' || !CST.isScalar(srcToken) || !srcToken.source.includes("\\'")) return value;
  return CST.resolveAsScalar({ ...srcToken, source: withoutEscapedQuotes(srcToken.source) }).value;
}
