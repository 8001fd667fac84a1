import { Composer, CST, type Document as Yaml, Parser } from 'yaml';
import { lex } from './lexer.js';
import { MAX_DEPTH, type SourceText, tooDeep, type ValueCounter } from './source-text.js';
import { syntaxError } from './syntax-error.js';
import { LONG_SCALAR_CHARACTERS, TreeBuilder } from './tree-builder.js';
import type { Document } from './tree.js';

// The `yaml` package works in three stages: lexer, parser and composer. Its parser keeps about 300 bytes for each token
// until the document ends, which is gigabytes for a large `List`. So we run the stages ourselves, and every so often take
// the finished entries off the parser's stack and compose them early. Such a batch of entries is called a part.

// Small parts let the tokens be collected while they are young, which is cheapest.
const TOKENS_PER_PART = 1000;
// The most tokens that may pile up while no entry can be taken.
const MAX_PENDING_TOKENS = 1_000_000;
// After this many tokens of white space and comments in a row, further such lines are kept from the parser.
const LONGEST_GAP = 64;

// `uniqueKeys` takes quadratic time, so we find repeated keys ourselves.
const OPTIONS = { schema: 'core', merge: false, resolveKnownTags: false, uniqueKeys: false, keepSourceTokens: true };

/** A document that is being read. */
interface Draft {
  builder: TreeBuilder;
  directives: CST.Token[];
  /** The offset of its first directive, or else of the document. */
  start?: number;
}

/** Reads the YAML documents of one file. */
export class YamlReader {
  readonly #parser = new Parser();
  readonly #composer = new Composer(OPTIONS);
  #draft: Draft;
  /** The composer gives a document only when the next one has ended. */
  #heldBack: (Draft & { end: number }) | undefined;
  readonly #finished: Document[] = [];
  #tokensInPart = 0;
  #pendingTokens = 0;
  #tokensInGap = 0;
  /** The white space and comment of the current line in a long gap. They are dropped if nothing else is on the line. */
  readonly #heldLine: string[] = [];

  constructor(
    private readonly source: SourceText,
    private readonly values: ValueCounter,
  ) {
    this.#draft = this.#newDraft();
  }

  /** `text` must have the same offsets as the source's text. */
  *read(text: string): Generator<Document> {
    // The lexer announces each plain or block scalar with a marker, since its text could look like anything.
    let isScalar = false;
    for (const lexeme of lex(text)) {
      if (lexeme.length > LONG_SCALAR_CHARACTERS && (isScalar || /^["']/.test(lexeme))) this.#nextLongScalar(lexeme);
      else if (isScalar || !this.#skipInGap(lexeme)) this.#next(lexeme);
      isScalar = !isScalar && lexeme === CST.SCALAR;
      if (this.#tokensInPart >= TOKENS_PER_PART) this.#readParts();
      if (this.#finished.length > 0) yield* this.#finished.splice(0);
    }
    this.#releaseLine();
    for (const token of this.#parser.end()) this.#compose(token);
    yield* this.#finished.splice(0);
    const { builder, start = 0 } = this.#heldBack ?? this.#draft;
    for (const yaml of this.#composer.end(true, text.length)) yield builder.document(yaml, start, text.length);
  }

  #newDraft(): Draft {
    return { builder: new TreeBuilder(this.source, this.values), directives: [] };
  }

  #next(lexeme: string): void {
    const parser = this.#parser;
    for (const token of parser.next(lexeme)) this.#compose(token);
    // The document is at the bottom of the stack, so a collection's index is its level.
    if (CST.isCollection(parser.stack[MAX_DEPTH + 1])) throw tooDeep(this.source, parser.offset);
    this.#tokensInPart += 1;
  }

  #compose(token: CST.Token): void {
    if (token.type === 'error') throw syntaxError(this.source, token.offset, token.message);
    if (token.type === 'directive') this.#draft.directives.push(token);
    if (token.type === 'directive' || token.type === 'document') this.#draft.start ??= token.offset;
    this.#finish(this.#composer.next(token));
    if (token.type !== 'document') return;
    this.#heldBack = { ...this.#draft, end: this.#parser.offset };
    this.#draft = this.#newDraft();
    this.#tokensInPart = 0;
    this.#pendingTokens = 0;
  }

  #finish(composed: Iterable<Yaml.Parsed>): void {
    for (const yaml of composed) {
      const { builder, start = 0, end } = this.#heldBack as Draft & { end: number };
      this.#finished.push(builder.document(yaml, start, end));
    }
  }

  #readParts(): void {
    // Finish the previous document first, so that values are counted in the order of the text.
    if (this.#parser.stack[0]?.type === 'document') this.#finish(this.#composer.end());
    const { builder, directives } = this.#draft;
    const countBefore = this.values.count;
    for (const { token, document } of takeParts(this.#parser)) {
      for (const part of new Composer(OPTIONS).compose([...directives, ...document])) builder.addPart(token, part);
    }
    this.#pendingTokens = this.values.count > countBefore ? 0 : this.#pendingTokens + this.#tokensInPart;
    this.#tokensInPart = 0;
    if (this.#pendingTokens > MAX_PENDING_TOKENS) {
      const problem = 'The entry that holds this line is too long to read. If its key has an anchor, remove that.';
      throw this.source.error('TOO_LARGE', this.#parser.offset, problem);
    }
  }

  #nextLongScalar(lexeme: string): void {
    const { stack } = this.#parser;
    this.#releaseLine();
    const before = stack.at(-1);
    this.#next(lexeme);
    const top = before?.type === 'block-scalar' ? before : stack.at(-1);
    // Between brackets, the parser first takes any scalar for a key.
    const token = top?.type === 'flow-collection' ? top.items.at(-1)?.key : top;
    // A plain scalar on one line may be a number, and the library reads it quickly.
    if (!CST.isScalar(token) || token.source !== lexeme || (token.type === 'scalar' && !lexeme.includes('\n'))) return;
    this.#draft.builder.addLongScalar(token, this.#parser.offset);
  }

  /** Keeps millions of blank or comment lines from piling up as tokens. Gives false if the parser needs the lexeme. */
  #skipInGap(lexeme: string): boolean {
    const first = lexeme.charAt(0);
    const endsLine = first === '\n' || first === '\r';
    if (!endsLine && first !== ' ' && first !== '#' && first !== '\t') {
      this.#releaseLine();
      return false;
    }
    if (this.#tokensInGap < LONGEST_GAP) {
      // Only whole lines are dropped, so the count reaches its limit only at a line end.
      if (endsLine || this.#tokensInGap < LONGEST_GAP - 1) this.#tokensInGap += 1;
      return false;
    }
    this.#heldLine.push(lexeme);
    if (endsLine) for (const { length } of this.#heldLine.splice(0)) this.#parser.offset += length;
    return true;
  }

  #releaseLine(): void {
    if (this.#heldLine.length > 0) for (const held of this.#heldLine.splice(0)) this.#next(held);
    this.#tokensInGap = 0;
  }
}

type OpenToken = CST.BlockMap | CST.BlockSequence | CST.FlowCollection;

/** Some entries of the collection `token`, as a document of their own. */
interface Part {
  token: OpenToken;
  document: CST.Token[];
}

/** Takes all but the last entry of each open collection, in the order of the text. */
function* takeParts({ stack }: Parser): Generator<Part> {
  for (const token of stack) {
    if (!('items' in token)) continue;
    const items: CST.CollectionItem[] = token.items;
    if (items.length > 1) {
      const taken = items.splice(0, items.length - 1);
      yield { token, document: asDocument(token, taken) };
      // The library measures a key's length, and positions errors, from the end of the previous entry.
      const end = startOf(items[0]) ?? token.offset;
      // Between brackets, the entry that is left starts with a comma, so something must stand before it.
      if (token.type === 'flow-collection') items.unshift(placeholder(token, end));
      else token.offset = end;
    }
    // The last entry's key is not read yet. If it has an anchor, an alias further in could not be resolved, so stop here.
    const last = items.at(-1);
    if (last?.key && last.start.some(({ type }) => type === 'anchor')) return;
  }
}

function startOf(item: CST.CollectionItem | undefined): number | undefined {
  return (item?.start[0] ?? item?.key ?? item?.sep?.[0])?.offset;
}

function placeholder({ indent }: CST.FlowCollection, end: number): CST.CollectionItem {
  return { start: [], key: { type: 'scalar', offset: end - 1, indent, source: 'x' }, sep: [] };
}

/** Closes a copy of the collection with a second parser, because the parser fixes up the entries as it closes one. */
function asDocument(token: OpenToken, items: CST.CollectionItem[]): CST.Token[] {
  const { offset, indent } = token;
  const source = token.type === 'flow-collection' && token.start.source === '{' ? '}' : ']';
  const end = [{ type: source === '}' ? 'flow-map-end' : 'flow-seq-end', offset, indent, source }];
  const start: CST.SourceToken[] = [
    { type: 'doc-start', offset, indent: 0, source: '---' },
    { type: 'newline', offset, indent: 0, source: '\n' },
  ];
  const parser = new Parser();
  parser.stack.push({ type: 'document', offset, start }, {
    ...token,
    items,
    ...(token.type === 'flow-collection' && { end }),
  } as OpenToken);
  return [...parser.end()];
}
