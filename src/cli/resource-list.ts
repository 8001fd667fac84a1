import { type FieldPath, formatPath } from '../errors.js';
import { parseDocuments } from '../files/yaml/parse.js';
import { patchText } from '../files/yaml/patch.js';
import { readSource, type SourceText } from '../files/yaml/source-text.js';
import type { Document } from '../files/yaml/tree.js';
import { fieldOf, listIn, textIn, withoutEmpty } from '../util/data.js';
import { applyEdits } from '../util/edits.js';
import type { Pause } from '../util/pause.js';

// The input and output of a Kustomize function:
// https://github.com/kubernetes-sigs/kustomize/blob/master/cmd/config/docs/api-conventions/functions-spec.md

export interface ResourceList {
  source: SourceText;
  document: Document;
}

/** An error or a warning, and the line of the list that it is about. */
export interface ListProblem {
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

/** The placed list, with the problems added to its `results`. Their lines are those of `input`. */
export async function withResults(
  input: ResourceList,
  placedText: string | undefined,
  problems: readonly ListProblem[],
  pause: Pause,
): Promise<string> {
  if (problems.length === 0) return placedText ?? input.source.original;
  const { source, document } =
    placedText === undefined ? input : await readResourceList(placedText, input.source.filename ?? '', pause);
  const itemAt = itemFinder(input);
  const results = problems.map(({ severity, message, line, path }) => {
    const item = line === undefined ? undefined : itemAt(line, message);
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
  const wanted = applyEdits(document.root.value, [{ path: ['results'], value }]);
  return (await patchText(source, [{ document, wanted }], pause)).text;
}

/** Gives the item that a line is in. Of several on one line, as in JSON, it is the one that the message starts with. */
function itemFinder({ source, document: { root } }: ResourceList): (line: number, message: string) => unknown {
  const items = root.kind === 'map' ? root.entriesByKey.get('items')?.node : undefined;
  const found = new Map<string, unknown>();
  const add = (key: string, item: unknown): unknown => found.set(key, found.has(key) ? undefined : item);
  for (const { start, node } of items?.kind === 'list' ? items.entries : []) {
    const [first, last] = [source.lineAt(start), source.lineAt(node.end)];
    for (let line = first; line <= last; line += 1) add(`${line}`, node.value);
    const title = `${textIn(node.value, ['kind']) ?? ''} ${textIn(node.value, ['metadata', 'name']) ?? ''}`;
    add(`${first} ${title}`, node.value);
  }
  return (line, message) => found.get(`${line}`) ?? found.get(`${line} ${message.split(': ', 1).join()}`);
}
