import type { Pause } from '../../util/pause.js';
import { withoutEnvironment } from '../../util/without-environment.js';
import { YamlReader } from './parse-yaml.js';
import { MAX_DEPTH, type SourceText, tooDeep, ValueCounter } from './source-text.js';
import { syntaxError } from './syntax-error.js';
import { Collection, type Document, type Entry, type YamlNode } from './tree.js';

export interface ParseOptions {
  /** Replaces YAML that need not be read by a blank comment. The length of the text must stay the same. */
  blankOut?: (text: string) => string;
  /** Replaces the usual limit on the number of values. */
  maxValues?: number;
}

/** Reads YAML or JSON, and gives its documents one by one, with a pause after each. */
export async function* parseDocuments(
  source: SourceText,
  pause: Pause,
  options: ParseOptions = {},
): AsyncGenerator<Document> {
  for (const document of (await readJson(source, pause, options)) ?? readYaml(source, options)) {
    yield document;
    await pause();
  }
}

function* readYaml(source: SourceText, { blankOut, maxValues }: ParseOptions): Generator<Document> {
  // YAML would read a `//` comment and the JSON after it as one long string.
  if (/^\s*(?:\/\/[\s\w]|\/\*)/.test(source.text) && /(?:^|\*\/ *)[[{]/m.test(source.text)) {
    throw syntaxError(source, source.text.indexOf('/'), 'it starts with a comment');
  }
  const reader = new YamlReader(source, new ValueCounter(source, maxValues));
  const documents = reader.read(blankOut?.(source.text) ?? source.text);
  for (;;) {
    const next = withoutEnvironment(() => documents.next());
    if (next.done) return;
    yield next.value;
  }
}

/** Gives `undefined` if the text is not JSON. The YAML parser then reads it, or says what is wrong. */
async function readJson(source: SourceText, pause: Pause, options: ParseOptions): Promise<Document[] | undefined> {
  const reader = new JsonReader(source, new ValueCounter(source, options.maxValues));
  const documents: Document[] = [];
  try {
    for (let document = reader.next(); document; document = reader.next()) {
      documents.push(document);
      await pause();
    }
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
  return documents;
}

const SPACE = /[ \t\r\n]*/y;
const LITERAL = /[\w.+-]*/y;
// The characters that need no escape in a string.
const UNESCAPED = /[ !#-[\]-\uffff]*/y;

/**
 * Reads JSON, and throws a `SyntaxError` at anything else. `JSON.parse` gives no offsets. The YAML parser is several times
 * slower, and cannot read several values in a row, as `jq` prints them.
 */
class JsonReader {
  readonly #text: string;
  #at = 0;

  constructor(
    private readonly source: SourceText,
    private readonly values: ValueCounter,
  ) {
    this.#text = source.text;
  }

  /** Gives `undefined` at the end of the text. */
  next(): Document | undefined {
    if (this.#peek() === '') return undefined;
    const root = this.#readNode(0);
    if (!(root instanceof Collection)) throw new SyntaxError('Expected an object or array');
    return { root, start: root.start, end: root.end, repeatedKey: root.repeatedKey };
  }

  #readNode(depth: number): YamlNode {
    const first = this.#peek();
    const start = this.#at;
    this.values.add(start);
    if (first === '{' || first === '[') return this.#readCollection(first === '{' ? 'map' : 'list', depth + 1);
    const value = first === '"' ? this.#readString() : this.#readLiteral();
    return { kind: 'scalar', start, end: this.#at, value };
  }

  #readCollection(kind: Collection['kind'], depth: number): Collection {
    if (depth > MAX_DEPTH) throw tooDeep(this.source, this.#at);
    const start = this.#at++;
    const entries: Entry[] = [];
    while (this.#peek() !== (kind === 'map' ? '}' : ']')) {
      if (entries.length > 0) this.#take(',');
      this.#peek();
      const entryStart = this.#at;
      const key = kind === 'map' ? this.#readKey() : '';
      const lead = this.#at;
      entries.push({ start: entryStart, lead, key, node: this.#readNode(depth) });
    }
    return new Collection(kind, true, start, ++this.#at, entries);
  }

  #readKey(): string {
    if (this.#peek() !== '"') throw new SyntaxError('Expected a key');
    const key = this.#readString();
    this.#take(':');
    return key;
  }

  #readString(): string {
    const text = this.#text;
    const start = this.#at++;
    this.#skip(UNESCAPED);
    if (text[this.#at] === '"') return text.slice(start + 1, this.#at++);
    while (this.#at < text.length && text[this.#at] !== '"') this.#at += text[this.#at] === '\\' ? 2 : 1;
    return JSON.parse(text.slice(start, ++this.#at)) as string;
  }

  #readLiteral(): unknown {
    const start = this.#at;
    this.#skip(LITERAL);
    return JSON.parse(this.#text.slice(start, this.#at));
  }

  /** Skips white space, and gives the next character. */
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
