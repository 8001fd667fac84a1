import { type CST, Parser } from 'yaml';

// The library's parser keeps some 300 bytes for each token until its document ends. So in a long document, the entries
// that are complete are taken off its stack as it goes.

type OpenToken = CST.BlockMap | CST.BlockSequence | CST.FlowCollection;

/** Some entries of the collection `token`, as a document of their own. */
export interface Part {
  token: OpenToken;
  document: CST.Token[];
}

/** Takes all but the last entry of each open collection, in the order of the text. */
export function* takeParts({ stack }: Parser): Generator<Part> {
  for (const token of stack) {
    if (!('items' in token)) continue;
    const items: CST.CollectionItem[] = token.items;
    if (items.length > 1) {
      const taken = items.splice(0, items.length - 1);
      yield { token, document: asDocument(token, taken) };
      // The library measures a key's length, and places an error, from where it takes the entry before to end.
      const end = startOf(items[0]) ?? token.offset;
      // Between brackets, the entry that is left starts with a comma, so something must stand before it.
      if (token.type === 'flow-collection') items.unshift(placeholder(token, end));
      else token.offset = end;
    }
    // What is open inside the last entry may refer to an anchor on its key, which has not been read yet.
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

/** A parser of its own closes the collection, because the parser tidies a collection's entries when it closes it. */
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
