import { fieldOf, type Fields, isFields, isList, keysOf, sameValue } from '../data.js';
import { hasCode } from '../errors.js';
import { ENTRIES_PER_STEP, type Pause, runSteps, type Steps } from '../pause.js';
import { applyTextEdits, inTextOrder, type TextEdit } from './editor.js';
import { parseDocuments } from './parse.js';
import { SourceText } from './source-text.js';
import { type Collection, type Document, type Entry, hasPlainKeys, type YamlNode } from './tree.js';

// Proves an edit by parsing the edited text. An entry that no edit touches is cut out first, up to the start of the next
// entry. That one then stands in the same column after the same text, so a wrong edit before it still shows.

/** Whether the edits give the document this value. */
export async function givesValue(
  source: SourceText,
  document: Document,
  edits: readonly TextEdit[],
  wanted: unknown,
  pause: Pause,
): Promise<boolean> {
  const cutter = new Cutter(inTextOrder(edits));
  const rest = await runSteps(cutter.cut(document.root, wanted), pause);
  const reads = (all: readonly TextEdit[], value: unknown): Promise<boolean> =>
    readsAs(editedDocument(source, document, all), value, pause);
  return (await reads(edits.concat(cutter.cuts), rest)) || (cutter.cuts.length > 0 && reads(edits, wanted));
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

class Cutter {
  readonly cuts: TextEdit[] = [];
  #nextEdit = 0;

  constructor(private readonly edits: readonly TextEdit[]) {}

  /** Cuts what it can out of a node, and gives what is then left of `wanted`. */
  *cut(node: YamlNode, wanted: unknown): Steps<unknown> {
    // An alias elsewhere may need all that is under an anchor.
    if (!('entries' in node) || node.anchor !== undefined) return wanted;
    // An edit at the very end only adds text after the node.
    if (node.value === wanted && node.standsAlone && !this.#isEdited(node.start, node.end - 1))
      return this.#keepLast(node);
    if (node.kind === 'map') return isFields(wanted) ? yield* this.#cutMap(node, wanted) : wanted;
    if (!isList(wanted) || wanted.length !== node.entries.length) return wanted;
    // The items of a list that changed all stay, since only their positions tell them apart.
    const items: unknown[] = [];
    for (const entry of node.entries) {
      items.push(yield* this.cut(entry.node, wanted[items.length]));
      if (items.length % ENTRIES_PER_STEP === 0) yield;
    }
    return items;
  }

  *#cutMap(map: Collection, wanted: Fields): Steps<Fields> {
    const { entries, value } = map;
    // With a merge key or a repeated key, cutting one entry would bring another to light.
    if (!hasPlainKeys(map)) return wanted;
    const rest = keysOf(wanted)
      .filter((key) => !Object.hasOwn(value as Fields, key))
      .map((key) => [key, wanted[key]]);
    let count = 0;
    for (const entry of entries) {
      const inner = fieldOf(wanted, entry.key);
      const next = entries[++count];
      if (next && this.#canGo(entry, inner, next)) this.#cutOut(entry.start, next.start);
      else if (inner !== undefined) rest.push([entry.key, yield* this.cut(entry.node, inner)]);
      if (count % ENTRIES_PER_STEP === 0) yield;
    }
    return Object.fromEntries(rest) as Fields;
  }

  #canGo({ start, value, standsAlone }: Entry, wanted: unknown, next: Entry): boolean {
    return standsAlone && value === wanted && !this.#isEdited(start, next.start);
  }

  /** The last entry stays at every depth, because text that is added after the node could run on from it. */
  #keepLast(node: YamlNode): unknown {
    const last = 'entries' in node ? node.lastEntry : undefined;
    if (!last || !('entries' in node)) return node.value;
    const start = node.flow ? node.start + 1 : node.start;
    if (start < last.start) this.#cutOut(start, last.start);
    const inner = this.#keepLast(last.node);
    return node.kind === 'list' ? [inner] : { [last.key]: inner };
  }

  #cutOut(start: number, end: number): void {
    const last = this.cuts.at(-1);
    if (last?.end === start) last.end = end;
    else this.cuts.push({ start, end, text: '' });
  }

  /** Calls must come in the order of `start`. */
  #isEdited(start: number, end: number): boolean {
    while ((this.edits[this.#nextEdit]?.end ?? Infinity) < start) this.#nextEdit += 1;
    return (this.edits[this.#nextEdit]?.start ?? Infinity) <= end;
  }
}
