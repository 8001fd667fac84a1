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
import { MAX_DEPTH, type SourceText, tooDeep, type ValueCounter } from './source-text.js';
import { isMistypedKey, syntaxError } from './syntax-error.js';
import { Collection, type Document, type Entry, mergeSources, type YamlNode } from './tree.js';

// Through an alias, a string counts as one more value for each run of this many characters.
const CHARACTERS_PER_VALUE = 64;
// See `valueOf`. A string this short is not worth copying.
const LONGEST_UNCOPIED = 20;

/** The tokens that may come before a value: `?`, `:`, `-`, an anchor and a tag. */
const LEADING_TOKENS: readonly string[] = ['explicit-key-ind', 'map-value-ind', 'seq-item-ind', 'anchor', 'tag'];
const isLeading = ({ type }: CST.SourceToken): boolean => LEADING_TOKENS.includes(type);

function endOfLeading(tokens: readonly CST.SourceToken[] | undefined): number | undefined {
  const last = tokens?.findLast(isLeading);
  return last && last.offset + last.source.length;
}

/** How many values and levels a value has, with its aliases expanded. */
interface Extent {
  size: number;
  depth: number;
}

type YamlCollection = YAMLMap.Parsed | YAMLSeq.Parsed;

/** A collection that is being read, and the fields that its merge keys have brought in so far. */
interface OpenCollection {
  entries: Entry[];
  merged?: Map<string, unknown>;
}

/** Turns the library's tree of one document into ours, which has the offsets that editing needs. */
export class TreeBuilder {
  // An anchor maps to `undefined` while its own node is being read, so that an alias inside it is noticed.
  readonly #anchors = new Map<string, YamlNode | undefined>();
  readonly #reusedAnchors = new Set<string>();
  readonly #extents = new Map<unknown, Extent>();
  readonly #keysBeforeMerge = new Set<Entry>();
  /** The collections whose first entries came through `addPart`. */
  readonly #begun = new Map<CST.Token | undefined, OpenCollection>();
  /** The value and the end offset of each scalar that came through `addLongScalar`. */
  readonly #longScalars = new Map<CST.Token | undefined, { value: string; end: number }>();
  #customTagAt: number | undefined;

  constructor(
    private readonly source: SourceText,
    private readonly values: ValueCounter,
  ) {}

  document(yaml: Yaml.Parsed, start: number, end: number): Document {
    const root = this.#node(this.#contents(yaml), yaml.range[0]);
    const document: Document = { root, start, end, repeatedKey: 'entries' in root ? root.repeatedKey : undefined };
    if (this.#customTagAt !== undefined) document.customTagAt = this.#customTagAt;
    if (this.#reusedAnchors.size > 0) document.reusedAnchors = this.#reusedAnchors;
    if (this.#keysBeforeMerge.size > 0) document.keysBeforeMerge = this.#keysBeforeMerge;
    return document;
  }

  /** Reads some entries of a collection that the parser has not closed yet. `part` holds only those. */
  addPart(token: CST.Token, part: Yaml.Parsed): void {
    this.#begun.set(token, this.#addEntries(this.#contents(part) as YamlCollection, this.#begun.get(token)));
  }

  /** Reads a long scalar that the parser has just met, and leaves a short stand-in in its token. */
  addLongScalar(token: ScalarToken, end: number): void {
    const resolve = (source: string): string =>
      CST.resolveAsScalar({ ...token, source }, true, (_offset, _code, message) => {
        if (!ABOUT_SURROUNDINGS.test(message)) throw syntaxError(this.source, token.offset, message);
      }).value;
    const values = token.type === 'block-scalar' ? blockValues(token, resolve) : flowValues(token, resolve);
    this.#longScalars.set(token, { value: [...values].join(''), end });
    // The library must still refuse a key of several lines.
    const standIn = token.source.includes('\n') ? 'x\nx' : 'x';
    token.source = token.type === 'block-scalar' ? '' : quoteOf(token) + standIn + quoteOf(token);
  }

  #contents({ errors, contents }: Yaml.Parsed): ParsedNode | null {
    const error = errors.find((each) => !isForgiven(each));
    if (error) throw this.#explain(error, contents);
    return contents;
  }

  /** A quote that is not closed runs on to the next one, so the parser's error is far from it. This names the quote's line. */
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

  /** `lead` is where an empty value is taken to be. */
  #node(yaml: ParsedNode | null, lead: number): YamlNode {
    if (isAlias(yaml)) return this.#alias(yaml.source, yaml.range[0], yaml.range[1]);
    this.values.add(lead);
    if (!yaml) return { kind: 'scalar', start: lead, end: lead, value: null };
    const { anchor, tag } = yaml;
    if (anchor !== undefined) this.#openAnchor(anchor, this.#startOf(yaml));
    const node = isScalar(yaml) ? this.#scalar(yaml, lead) : this.#collection(yaml);
    if (tag !== undefined) node.tag = tag;
    if (isCustomTag(tag)) this.#customTagAt ??= lead;
    if (anchor !== undefined) node.anchor = anchor;
    if (anchor !== undefined && !this.#anchors.get(anchor)) this.#anchors.set(anchor, node);
    return node;
  }

  /** The library no longer knows where a block collection starts, once its first entries were taken as a part. */
  #startOf({ srcToken, range }: ParsedNode): number {
    return Math.min(range[0], this.#begun.get(srcToken)?.entries[0]?.start ?? Infinity);
  }

  #openAnchor(name: string, start: number): void {
    if (this.#anchors.has(name)) this.#reusedAnchors.add(name);
    // A part that was read early may define the name again. That comes later in the text, so it wins.
    const known = this.#anchors.get(name);
    if (!known || known.start < start) this.#anchors.set(name, undefined);
  }

  #scalar(yaml: Scalar.Parsed, lead: number): YamlNode {
    const { text } = this.source;
    const long = this.#longScalars.get(yaml.srcToken);
    const [start, end, value] = [yaml.range[0], long?.end ?? yaml.range[1], long?.value ?? valueOf(yaml)];
    if (start === end) return { kind: 'scalar', start: lead, end: lead, value };
    // The range of a `|` or `>` scalar includes its last line end.
    const lineEnd = text[end - 1] !== '\n' ? 0 : text[end - 2] === '\r' ? 2 : 1;
    return { kind: 'scalar', start, end: end - lineEnd, value };
  }

  #alias(name: string, start: number, end: number): YamlNode {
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
    this.values.addAlias(start, size);
    return { kind: 'alias', start, end, value: target.value, target };
  }

  /** Each shared value is measured once, so this is quick however far the aliases multiply. */
  #extent(value: unknown): Extent {
    if (typeof value === 'string') return { size: 1 + Math.floor(value.length / CHARACTERS_PER_VALUE), depth: 0 };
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

  #collection(yaml: YamlCollection): Collection {
    const flow = yaml.flow === true;
    const { entries, merged } = this.#addEntries(yaml, this.#begun.get(yaml.srcToken));
    this.#begun.delete(yaml.srcToken);
    const start = flow ? yaml.range[0] : (entries[0]?.start ?? yaml.range[0]);
    // In `[a: b]` the mapping has no brackets of its own.
    const end = flow && yaml.srcToken ? yaml.range[1] : (entries.at(-1)?.node.end ?? start);
    return new Collection(isMap(yaml) ? 'map' : 'list', flow, start, end, entries, merged);
  }

  #addEntries(yaml: YamlCollection, begun: OpenCollection | undefined): OpenCollection {
    const open = begun ?? { entries: [] };
    const flow = yaml.flow === true;
    // Between brackets, `takeParts` leaves one placeholder for the entries that it took.
    const first = begun && flow ? 1 : 0;
    if (isMap(yaml)) for (const pair of yaml.items.slice(first)) this.#addPair(open, pair, flow);
    else this.#addItems(open, yaml, first);
    return open;
  }

  #addItems(list: OpenCollection, { items, srcToken, flow }: YAMLSeq.Parsed, first: number): void {
    const tokens: readonly CST.CollectionItem[] = srcToken?.items ?? [];
    const written = flow ? tokens : tokens.filter(({ start }) => start.some(isLeading));
    items.forEach((item, index) => {
      if (index < first) return;
      const before = written[index]?.start;
      const lead = endOfLeading(before) ?? item.range[0];
      const start = before?.find(isLeading)?.offset ?? lead;
      list.entries.push({ start, lead, key: '', node: this.#node(item, lead) });
    });
  }

  #addPair(map: OpenCollection, { key, value, srcToken }: Pair<ParsedNode, ParsedNode | null>, flow: boolean): void {
    const long = this.#longScalars.get(key.srcToken);
    const written = isScalar(key) && !long ? key.source : undefined;
    // A key needs a node only if it has an anchor, or is not a short scalar.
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
    const entry = { start, lead, key: text, node: this.#node(value, lead) };
    map.entries.push(isMerge ? { ...entry, merge: true } : entry);
    if (isMerge) this.#merge(map, entry);
  }

  /** Brings in the fields of a merge key. Of the mappings that it lists, the first wins. */
  #merge(map: OpenCollection, mergeKey: Entry): void {
    const merged = (map.merged ??= new Map<string, unknown>());
    for (const { value, start } of mergeSources(mergeKey).reverse()) {
      if (!isFields(value)) throw syntaxError(this.source, start, 'only mappings can be merged with <<');
      for (const [key, inner] of Object.entries(value)) merged.set(key, inner);
    }
    for (const entry of map.entries) {
      if (merged.has(entry.key) && !sameValue(merged.get(entry.key), entry.node.value))
        this.#keysBeforeMerge.add(entry);
    }
  }
}

/** kubectl and Docker accept a comment with no space before it, and `\'` between double quotes. */
function isForgiven({ code, message }: YAMLError): boolean {
  return message.startsWith('Comments must be separated') || (code === 'BAD_DQ_ESCAPE' && message.endsWith("\\'"));
}

function valueOf({ value, type, srcToken }: Scalar.Parsed): unknown {
  if (type !== 'QUOTE_DOUBLE' || !CST.isScalar(srcToken)) return value;
  const source = withoutEscapedQuotes(srcToken.source);
  const text = source === srcToken.source ? value : CST.resolveAsScalar({ ...srcToken, source }).value;
  // The library joins this string from single characters, and V8 keeps 32 bytes for each join. A copy is flat.
  return source.length > LONGEST_UNCOPIED ? structuredClone(text) : text;
}

// The library builds a string one character or line at a time, which takes about 30 bytes for each. A scalar that fills
// the file would need gigabytes. So a long one is decoded in pieces, which are cut where a cut changes nothing.

export const LONG_SCALAR_CHARACTERS = 2 ** 17;

/** Between two ordinary characters, or before an escape. */
const CUT_IN_FLOW = /(?<=[^\s\\'])(?=\\)|(?<=[^\\]{9}[^\s\\'])(?=\S)/g;
/** After the first character of a line. */
const CUT_IN_BLOCK = /\n *[^\s]/g;

/** Errors about the text around a scalar. The library checks that text when it reads the stand-in. */
const ABOUT_SURROUNDINGS = /^(?:Comments must be separated|Block scalar values in collections)/;

type ScalarToken = CST.FlowScalar | CST.BlockScalar;

function quoteOf({ type, source }: ScalarToken): string {
  return type === 'scalar' ? '' : source.charAt(0);
}

function* pieces(source: string, cut: RegExp, from: number): Generator<[start: number, end: number]> {
  for (let start = from; start < source.length;) {
    cut.lastIndex = start + LONG_SCALAR_CHARACTERS;
    const end = cut.test(source) ? cut.lastIndex : source.length;
    yield [start, end];
    start = end;
  }
}

/** Each piece after the first gets an `x` in front, since some characters mean something else at the start of a scalar. */
function* flowValues(token: ScalarToken, resolve: (source: string) => string): Generator<string> {
  const { source, type } = token;
  const quote = quoteOf(token);
  for (const [start, end] of pieces(source, CUT_IN_FLOW, quote.length)) {
    const lead = start > quote.length ? 'x' : '';
    const piece = `${quote}${lead}${source.slice(start, end)}${end < source.length ? quote : ''}`;
    yield resolve(type === 'double-quoted-scalar' ? withoutEscapedQuotes(piece) : piece).slice(lead.length);
  }
}

/**
 * Each piece after the first gets two things in front: a line with an `x`, which sets the indentation, and the start of
 * the line that was cut, so that it folds as it should. Both are taken off the value again.
 */
function* blockValues({ source }: ScalarToken, resolve: (source: string) => string): Generator<string> {
  const indent = /^( *)[^ \r\n]/m.exec(source)?.[1] ?? '';
  for (const [start, end] of pieces(source, CUT_IN_BLOCK, 0)) {
    const lead = start === 0 ? '' : `${indent}x${source.slice(source.lastIndexOf('\n', start - 1), start)}`;
    const value = resolve(lead + source.slice(start, end));
    const repeated = start === 0 ? '' : /^ *x[ \n]*[^]/.exec(value)?.[0];
    yield value.slice(repeated?.length, end < source.length && value.endsWith('\n') ? -1 : undefined);
  }
}
