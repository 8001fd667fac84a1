import type { SourceText } from './source-text.js';
import type { Collection, Document, YamlNode } from './tree.js';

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
