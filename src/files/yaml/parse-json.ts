import type { Pause } from '../../util/pause.js';
import { closingQuote } from './json-survey.js';
import type { MemoryBudget } from './memory.js';
import { NodeTable, type StoredNode, TableDocument } from './node-table.js';
import { OpenCollection } from './open-collection.js';
import type { SourceText } from './source-text.js';
import { MAX_DEPTH, tooDeep } from './syntax-error.js';
import type { Document, Entry } from './tree.js';

const VALUES_BETWEEN_PAUSES = 10_000;
const BYTES_PER_DOCUMENT = 120;

const SPACE = /[ \t\r\n]*/y;
const LITERAL = /[\w.+-]*/y;
// All characters that stand for themselves in a string.
const UNESCAPED = /[ !#-[\]-\uffff]*/y;

/**
 * Reads JSON, also several values in a row as `jq` prints them, in a tenth of the time that the YAML parser takes.
 * Gives `undefined` for anything else, and leaves it to that parser to read it or to say what is wrong.
 */
export async function parseJsonDocuments(
  source: SourceText,
  pause: Pause,
  budget: MemoryBudget,
): Promise<Document[] | undefined> {
  const reader = new JsonReader(source, budget);
  try {
    while (!reader.readSome()) await pause();
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
  return reader.documents;
}

/** An object or array that is not closed yet, and the entry of it that is being read. */
interface Level {
  collection: OpenCollection;
  start: number;
  closing: string;
  entryStart: number;
  lead: number;
  key: string;
}

/** Keeps a stack of its own, so that it can stop between any two values. */
class JsonReader {
  readonly documents: Document[] = [];
  readonly #table = new NodeTable();
  readonly #levels: Level[] = [];
  readonly #text: string;
  #at = 0;
  #repeatedKey: Entry | undefined;

  constructor(
    private readonly source: SourceText,
    private readonly budget: MemoryBudget,
  ) {
    this.#text = source.text;
  }

  /** Gives true at the end of the text. */
  readSome(): boolean {
    for (let count = 0; count < VALUES_BETWEEN_PAUSES; count += 1) {
      const level = this.#levels.at(-1);
      const next = this.#peek();
      if (level && next === level.closing) this.#close(level);
      else if (level) this.#readEntry(level);
      else if (next === '') return true;
      else if (!this.#open(next)) throw new SyntaxError('Expected an object or array');
    }
    return false;
  }

  #readEntry(level: Level): void {
    const { collection } = level;
    if (collection.start !== undefined) this.#take(',');
    const first = this.#peek();
    level.entryStart = this.#at;
    if (collection.kind === 'map') {
      if (first !== '"') throw new SyntaxError('Expected a key');
      level.key = this.#readString();
      this.#take(':');
    }
    level.lead = this.#at;
    const next = this.#peek();
    if (this.#open(next)) return;
    const start = this.#at;
    const value = next === '"' ? this.#readString() : this.#readLiteral();
    add(level, { row: this.#table.addScalar(start, this.#at), value });
  }

  /** Whether the character starts an object or array. */
  #open(character: string): boolean {
    if (character !== '{' && character !== '[') return false;
    if (this.#levels.length >= MAX_DEPTH) throw tooDeep(this.source, this.#at);
    const collection = new OpenCollection(character === '{' ? 'map' : 'list', this.#table, this.budget);
    const closing = character === '{' ? '}' : ']';
    this.#levels.push({ collection, start: this.#at++, closing, entryStart: 0, lead: 0, key: '' });
    return true;
  }

  #close({ collection, start }: Level): void {
    const node = collection.close(start, ++this.#at, true);
    this.#repeatedKey ??= collection.repeatedKey;
    this.#levels.pop();
    const parent = this.#levels.at(-1);
    if (parent) {
      add(parent, node);
      return;
    }
    this.budget.spend(BYTES_PER_DOCUMENT, start);
    const document = new TableDocument(this.#table, node, start, this.#at);
    document.repeatedKey = this.#repeatedKey;
    this.#repeatedKey = undefined;
    this.documents.push(document);
  }

  #readString(): string {
    const text = this.#text;
    const start = this.#at++;
    this.#skip(UNESCAPED);
    if (text[this.#at] === '"') return text.slice(start + 1, this.#at++);
    this.#at = closingQuote(text, start) + 1;
    return JSON.parse(text.slice(start, this.#at)) as string;
  }

  #readLiteral(): unknown {
    const start = this.#at;
    this.#skip(LITERAL);
    return JSON.parse(this.#text.slice(start, this.#at));
  }

  #peek(): string {
    if (this.#text.charAt(this.#at) <= ' ') this.#skip(SPACE);
    return this.#text.charAt(this.#at);
  }

  #take(character: string): void {
    if (this.#peek() !== character) throw new SyntaxError(`Expected ${character}`);
    this.#at += 1;
  }

  #skip(pattern: RegExp): void {
    pattern.lastIndex = this.#at;
    if (pattern.test(this.#text)) this.#at = pattern.lastIndex;
  }
}

function add({ collection, entryStart, lead, key }: Level, node: StoredNode): void {
  collection.add(node, entryStart, lead, key);
}
