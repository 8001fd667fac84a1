import type { Document, Entry, YamlNode } from './tree.js';

/**
 * Reads JSON, also several values in a row as `jq` prints them, in a tenth of the time and memory that the YAML parser
 * takes. Gives `undefined` for anything else, and leaves it to that parser to read it or to say what is wrong.
 */
export function parseJsonDocuments(text: string, maxDepth: number): Document[] | undefined {
  const space = /[ \t\r\n]*/y;
  const literal = /[\w.+-]*/y;
  let at = 0;
  let repeatedKey: Entry | undefined;

  function peek(): string {
    space.lastIndex = at;
    space.test(text);
    at = space.lastIndex;
    return text.charAt(at);
  }

  function take(character: string): void {
    if (peek() !== character) throw new SyntaxError(`Expected ${character}`);
    at += 1;
  }

  function readScalar(): YamlNode {
    const start = at;
    if (text[at] === '"') {
      for (at += 1; at < text.length && text[at] !== '"';) at += text[at] === '\\' ? 2 : 1;
      at += 1;
    } else {
      literal.lastIndex = at;
      literal.test(text);
      at = literal.lastIndex;
    }
    return { kind: 'scalar', start, end: at, value: JSON.parse(text.slice(start, at)) };
  }

  function readEntry(keyed: boolean, depth: number): Entry {
    if (peek() !== '"' && keyed) throw new SyntaxError('Expected a key');
    const start = at;
    const key = keyed ? String(readScalar().value) : '';
    if (keyed) take(':');
    return { start, lead: at, key, node: readNode(depth) };
  }

  function readNode(depth: number): YamlNode {
    const opening = peek();
    if (opening !== '{' && opening !== '[') return readScalar();
    if (depth > maxDepth) throw new SyntaxError('Too deep');
    const start = at++;
    const entries: Entry[] = [];
    while (peek() !== (opening === '{' ? '}' : ']')) {
      if (entries.length > 0) take(',');
      entries.push(readEntry(opening === '{', depth + 1));
    }
    const end = ++at;
    if (opening === '[') return { kind: 'list', start, end, value: entries.map(valueOf), flow: true, entries };
    const fields = new Map<string, unknown>();
    for (const entry of entries) {
      if (fields.has(entry.key)) repeatedKey ??= entry;
      fields.set(entry.key, valueOf(entry));
    }
    return { kind: 'map', start, end, value: Object.fromEntries(fields), flow: true, entries };
  }

  const documents: Document[] = [];
  try {
    while (peek() === '{' || peek() === '[') {
      repeatedKey = undefined;
      documents.push({ root: readNode(1), hasAliases: false, reusedAnchors: new Set(), repeatedKey });
    }
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
  return at === text.length ? documents : undefined;
}

function valueOf({ node }: Entry): unknown {
  return node.value;
}
