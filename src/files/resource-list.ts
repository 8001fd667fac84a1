import { fieldOf, listIn, textIn, withoutEmpty } from '../data.js';
import { type FieldPath, formatPath } from '../errors.js';
import type { Pause } from '../pause.js';
import { parseDocuments } from '../yaml/parse.js';
import { editText } from '../yaml/patch.js';
import { readSource, type SourceText } from '../yaml/source-text.js';
import { type Document, entriesByKey } from '../yaml/tree.js';

// The input and output of a Kustomize function:
// https://github.com/kubernetes-sigs/kustomize/blob/master/cmd/config/docs/api-conventions/functions-spec.md

export interface ResourceList {
  source: SourceText;
  document: Document;
}

/** An error or a warning, and the line of the list that it is about. */
export interface ListFinding {
  severity: 'error' | 'warning';
  message: string;
  line?: number | undefined;
  path?: FieldPath | undefined;
}

export async function readResourceList(
  content: string | Uint8Array,
  filename: string,
  pause: Pause,
): Promise<ResourceList> {
  const source = readSource(content, filename);
  const documents: Document[] = [];
  for await (const document of parseDocuments(source, pause)) documents.push(document);
  const [document] = documents;
  if (!document || documents.length > 1 || fieldOf(document.root.value, 'kind') !== 'ResourceList') {
    throw source.error(
      'INVALID_SPEC',
      0,
      'This is not the ResourceList that Kustomize gives a function. For other input, use `place`.',
    );
  }
  return { source, document };
}

/** The placed list, with the findings added to its `results`. Their lines are those of `input`. */
export async function withResults(
  input: ResourceList,
  placedText: string | undefined,
  findings: readonly ListFinding[],
  pause: Pause,
): Promise<string> {
  if (findings.length === 0) return placedText ?? input.source.original;
  const { source, document } =
    placedText === undefined ? input : await readResourceList(placedText, input.source.filename ?? '', pause);
  const itemAt = itemFinder(input);
  const results = findings.map(({ severity, message, line, path }) => {
    const item = line === undefined ? undefined : itemAt(line);
    const [apiVersion, kind, name, namespace] = [
      ['apiVersion'],
      ['kind'],
      ['metadata', 'name'],
      ['metadata', 'namespace'],
    ].map((field) => textIn(item, field));
    const field = item && path?.[0] === 'items' && path.length > 2 ? { path: formatPath(path.slice(2)) } : undefined;
    return withoutEmpty({
      message,
      severity,
      resourceRef: kind && withoutEmpty({ apiVersion, kind, name, namespace }),
      field,
    });
  });
  const value = [...listIn(document.root.value, ['results']), ...results];
  return (await editText(source, new Map([[document, [{ path: ['results'], value }]]]), pause)).text;
}

/** Gives the item that a line is in, if only one is. */
function itemFinder({ source, document: { root } }: ResourceList): (line: number) => unknown {
  const items = root.kind === 'map' ? entriesByKey(root).get('items')?.node : undefined;
  const byLine = new Map<number, unknown>();
  for (const { start, node } of items?.kind === 'list' ? items.entries : []) {
    for (let line = source.lineAt(start); line <= source.lineAt(node.end); line += 1) {
      byLine.set(line, byLine.has(line) ? undefined : node.value);
    }
  }
  return (line) => byLine.get(line);
}
