import { hasCode } from '../../errors.js';
import { fieldOf, type Fields, isFields, isList, keysOf, sameValue } from '../../util/data.js';
import { ENTRIES_PER_STEP, type Pause, runSteps, type Steps } from '../../util/pause.js';
import { Cutter, type Run } from './cutter.js';
import { applyTextEdits, inTextOrder, type TextEdit } from './editor.js';
import { parseDocuments } from './parse.js';
import { SourceText } from './source-text.js';
import { type Collection, type Document, hasPlainKeys, type YamlNode } from './tree.js';

// A long List is checked this many items at a time, so that no second copy of all its values is held.
const ENTRIES_PER_RUN = 500;

/** Whether the edits give the document this value. It proves that by parsing the edited text. */
export async function givesValue(
  source: SourceText,
  document: Document,
  edits: readonly TextEdit[],
  wanted: unknown,
  pause: Pause,
): Promise<boolean> {
  const reads = (all: readonly TextEdit[], value: unknown): Promise<boolean> =>
    readsAs(editedDocument(source, document, all), value, pause);
  for (const { own, run } of splitByRun(inTextOrder(edits), changedCollection(document.root, wanted))) {
    const cutter = new Cutter(own, run);
    const rest = await runSteps(cutter.cut(document.root, wanted), pause);
    // The whole text has the last word, so a cut in the wrong place can refuse nothing.
    if (!(await reads(own.concat(cutter.cuts), rest))) return cutter.cuts.length > 0 && reads(edits, wanted);
  }
  return true;
}

/** The long collection whose entries hold every change, if there is one and it neither gains nor loses an entry. */
function changedCollection(node: YamlNode, wanted: unknown): Collection | undefined {
  if (!('entries' in node) || !node.standsAlone) return undefined;
  const { entries } = node;
  const hasItems = node.kind === 'list';
  const hasSameEntries = hasItems
    ? isList(wanted) && wanted.length === entries.length
    : isFields(wanted) &&
      hasPlainKeys(node) &&
      keysOf(wanted).length === entries.length &&
      entries.every(({ key }) => fieldOf(wanted, key) !== undefined);
  if (!hasSameEntries) return undefined;
  if (entries.length > ENTRIES_PER_RUN) return node;
  const [only, second] = hasItems ? [] : entries.filter(({ key, value }) => value !== fieldOf(wanted, key));
  return only && !second ? changedCollection(only.node, fieldOf(wanted, only.key)) : undefined;
}

/** Gives each edit to exactly one run. */
function* splitByRun(
  edits: readonly TextEdit[],
  collection: Collection | undefined,
): Generator<{ own: readonly TextEdit[]; run?: Run }> {
  if (!collection) {
    yield { own: edits };
    return;
  }
  const { entries } = collection;
  for (let [from, done] = [0, 0]; from < entries.length; from += ENTRIES_PER_RUN) {
    const [first, to] = [done, from + ENTRIES_PER_RUN];
    while ((edits[done]?.start ?? Infinity) < (entries[to]?.start ?? Infinity)) done += 1;
    yield { own: edits.slice(first, done), run: { collection, from, to } };
  }
}

/** With the next document's marker, which an edit must leave at the start of its line. */
function editedDocument({ original }: SourceText, { start, end }: Document, edits: readonly TextEdit[]): string {
  const isInside = edits.every((edit) => edit.start >= start && edit.end <= end);
  const marker = /^(?:---|\.\.\.)/.test(original.slice(end, end + 3)) ? '...' : '';
  return isInside ? applyTextEdits(original, edits, start, end) + marker : '';
}

async function readsAs(text: string, wanted: unknown, pause: Pause): Promise<boolean> {
  const values: unknown[] = [];
  try {
    for await (const { root } of parseDocuments(new SourceText(text, undefined), pause)) values.push(root.value);
  } catch (error) {
    // If the error was an abort, `pause` throws it again.
    await pause();
    if (hasCode(error, 'INVALID_SPEC') || hasCode(error, 'TOO_LARGE')) return false;
    throw error;
  }
  return values.length === 1 && runSteps(compare(values[0], wanted), pause);
}

/** `sameValue`, in steps. */
function* compare(a: unknown, b: unknown, depth = 0): Steps<boolean> {
  if (depth > 1 || typeof a !== 'object' || a === null) return sameValue(a, b);
  const keys = isList(a) ? a.keys() : keysOf(a as Fields);
  if (isList(a) ? !isList(b) || a.length !== b.length : !isFields(b) || keysOf(b).length !== keysOf(a as Fields).length)
    return false;
  let count = 0;
  for (const key of keys) {
    if (!(yield* compare(fieldOf(a, key), fieldOf(b, key), depth + 1))) return false;
    if (++count % ENTRIES_PER_STEP === 0) yield;
  }
  return true;
}
