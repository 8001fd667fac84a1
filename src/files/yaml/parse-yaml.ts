import { Composer, CST, Parser } from 'yaml';
import type { Pause } from '../../util/pause.js';
import { withoutEnvironment } from '../../util/without-environment.js';
import { lex } from './lexer.js';
import { LONG_SCALAR_CHARACTERS, takeLongScalar } from './long-scalar.js';
import type { MemoryBudget } from './memory.js';
import { NodeTable } from './node-table.js';
import { takeParts } from './parts.js';
import type { SourceText } from './source-text.js';
import { MAX_DEPTH, syntaxError, tooDeep } from './syntax-error.js';
import { type FileState, TreeBuilder } from './tree-builder.js';
import type { Document } from './tree.js';

// Few enough that the parser's tokens are collected young, which costs the least.
const TOKENS_PER_PART = 1000;
// Past this many tokens of white space and comments in a row, further such lines tell the parser nothing.
const LONGEST_GAP = 64;

// The library's own check for repeated keys takes quadratic time.
const OPTIONS = { schema: 'core', merge: false, resolveKnownTags: false, uniqueKeys: false, keepSourceTokens: true };

/** A document that is being read. */
interface Draft {
  builder: TreeBuilder;
  directives: CST.Token[];
  /** Of its first directive, if it has one. */
  start?: number;
}

/** Feeds the library's parser, and turns what it gives into our documents before its bulky trees can pile up. */
export class YamlReader {
  readonly #parser = new Parser();
  readonly #composer = new Composer(OPTIONS);
  readonly #file: FileState;
  #draft: Draft;
  /** The composer holds a document back until the next one has ended. */
  #heldBack: (Draft & { end: number }) | undefined;
  readonly #finished: Document[] = [];
  #isAtEnd = false;
  #isScalarNext = false;
  #tokensInPart = 0;
  #tokensInGap = 0;
  /** The white space and comment of a line in a long gap. */
  readonly #heldLine: string[] = [];

  constructor(
    private readonly source: SourceText,
    private readonly pause: Pause,
    budget: MemoryBudget,
  ) {
    this.#file = { source, budget, table: new NodeTable(), aliasedValues: 0 };
    this.#draft = this.#newDraft();
  }

  /** `text` has the same offsets as the source's. */
  async *read(text: string): AsyncGenerator<Document> {
    const lexemes = lex(text);
    while (!this.#isAtEnd) {
      const long = withoutEnvironment(() => this.#readSome(lexemes));
      yield* this.#finished.splice(0);
      if (long !== undefined) await this.#nextLong(long);
      if (this.#tokensInPart >= TOKENS_PER_PART) withoutEnvironment(() => this.#readParts());
      await this.pause();
    }
    withoutEnvironment(() => this.#endParser());
    yield* this.#finished.splice(0);
    const { builder, start = 0 } = this.#heldBack ?? this.#draft;
    for (const yaml of this.#composer.end(true, text.length)) yield builder.document(yaml, start, text.length);
  }

  /** Stops at the end of a part or a document, or at a long scalar, which it gives. */
  #readSome(lexemes: Iterator<string>): string | undefined {
    for (let count = 0; count < TOKENS_PER_PART; count += 1) {
      const next = lexemes.next();
      this.#isAtEnd = next.done === true;
      if (next.done) break;
      const [lexeme, isScalar] = [next.value, this.#isScalarNext];
      this.#isScalarNext = !isScalar && lexeme === CST.SCALAR;
      if (lexeme.length > LONG_SCALAR_CHARACTERS && (isScalar || /^["']/.test(lexeme))) return lexeme;
      if (isScalar || !this.#skipInGap(lexeme)) this.#next(lexeme);
      if (this.#finished.length > 0 || this.#tokensInPart >= TOKENS_PER_PART) break;
    }
    return undefined;
  }

  #endParser(): void {
    this.#releaseLine();
    for (const token of this.#parser.end()) this.#compose(token);
  }

  #newDraft(): Draft {
    return { builder: new TreeBuilder(this.#file), directives: [] };
  }

  #next(lexeme: string): void {
    const parser = this.#parser;
    for (const token of parser.next(lexeme)) this.#compose(token);
    if (parser.stack.length > MAX_DEPTH) throw tooDeep(this.source, parser.offset);
    this.#tokensInPart += 1;
  }

  #compose(token: CST.Token): void {
    if (token.type === 'error') throw syntaxError(this.source, token.offset, token.message);
    if (token.type === 'directive') this.#draft.directives.push(token);
    if (token.type === 'directive' || token.type === 'document') this.#draft.start ??= token.offset;
    for (const yaml of this.#composer.next(token)) {
      const { builder, start = 0, end } = this.#heldBack as Draft & { end: number };
      this.#finished.push(builder.document(yaml, start, end));
    }
    if (token.type !== 'document') return;
    this.#heldBack = { ...this.#draft, end: this.#parser.offset };
    this.#draft = this.#newDraft();
    this.#tokensInPart = 0;
  }

  #readParts(): void {
    const { builder, directives } = this.#draft;
    for (const { token, document } of takeParts(this.#parser)) {
      for (const part of new Composer(OPTIONS).compose([...directives, ...document])) builder.addPart(token, part);
    }
    this.#tokensInPart = 0;
  }

  async #nextLong(lexeme: string): Promise<void> {
    const { stack } = this.#parser;
    withoutEnvironment(() => this.#releaseLine());
    await this.pause();
    const before = stack.at(-1);
    withoutEnvironment(() => this.#next(lexeme));
    const top = before?.type === 'block-scalar' ? before : stack.at(-1);
    // Between brackets, the parser first takes any scalar for a key.
    const token = top?.type === 'flow-collection' ? top.items.at(-1)?.key : top;
    // A plain scalar on one line may be a number, and the library reads it quickly.
    if (!CST.isScalar(token) || token.source !== lexeme || (token.type === 'scalar' && !lexeme.includes('\n'))) return;
    const value = await takeLongScalar(token, this.pause, (message) => {
      throw syntaxError(this.source, token.offset, message);
    });
    this.#draft.builder.longScalars.set(token, { value, end: this.#parser.offset });
  }

  /** Whether the lexeme was held back or dropped. */
  #skipInGap(lexeme: string): boolean {
    const first = lexeme.charAt(0);
    const endsLine = first === '\n' || first === '\r';
    if (!endsLine && first !== ' ' && first !== '#' && first !== '\t') {
      this.#releaseLine();
      return false;
    }
    if (this.#tokensInGap < LONGEST_GAP) {
      // Only whole lines are dropped, so the count stops one short until a line ends.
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
