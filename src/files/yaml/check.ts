import { hasCode } from '../../errors.js';
import { fieldOf, type Fields, isFields, isList, keysOf, sameValue } from '../../util/data.js';
import type { Pause } from '../../util/pause.js';
import { applyTextEdits, inTextOrder, type TextEdit } from './editor.js';
import { parseDocuments } from './parse.js';
import { SourceText } from './source-text.js';
import { type Collection, type Document, type Entry, hasPlainKeys, standsAlone, type YamlNode } from './tree.js';

/** Parses the edited text, to check that the edits give the document the wanted value. */
export async function givesValue(
  source: SourceText,
  document: Document,
  edits: readonly TextEdit[],
  wanted: unknown,
  pause: Pause,
): Promise<boolean> {
  const cutter = new Cutter(inTextOrder(edits));
  const rest = cutter.cut(document.root, wanted);
  if (await readsAs(editedDocument(source, document, edits.concat(cutter.cuts)), rest, pause)) return true;
  // A cut may be what went wrong, so only the whole text can fail the check.
  return cutter.cuts.length > 0 && readsAs(editedDocument(source, document, edits), wanted, pause);
}

/** If another document follows, the text ends in `...`, to check that the edits leave that marker at the start of a line. */
function editedDocument({ original }: SourceText, { start, end }: Document, edits: readonly TextEdit[]): string {
  const isInside = edits.every((edit) => edit.start >= start && edit.end <= end);
  const marker = /^(?:---|\.\.\.)/.test(original.slice(end, end + 3)) ? '...' : '';
  return isInside ? applyTextEdits(original, edits, start, end) + marker : '';
}

async function readsAs(text: string, wanted: unknown, pause: Pause): Promise<boolean> {
  const values: unknown[] = [];
  // Placing adds values, and the limit applies only to the file that the user gave.
  const documents = parseDocuments(new SourceText(text, undefined), pause, { maxValues: Infinity });
  try {
    for await (const { root } of documents) values.push(root.value);
  } catch (error) {
    // If the error was an abort, `pause` throws it again.
    await pause();
    if (hasCode(error, 'INVALID_SPEC') || hasCode(error, 'TOO_LARGE')) return false;
    throw error;
  }
  return values.length === 1 && sameValue(values[0], wanted);
}

/**
 * Shortens the text that the check has to parse, which saves about a third of the time and memory of placing a large file.
 * An entry that no edit touches is cut out, up to the start of the next entry. The next entry then stands in the same
 * column and after the same text, so a wrong edit before it still shows.
 */
class Cutter {
  readonly cuts: TextEdit[] = [];
  #nextEdit = 0;

  /** `edits` must be in the order of the text. */
  constructor(private readonly edits: readonly TextEdit[]) {}

  /** Cuts what it can out of a node, and gives what is then left of `wanted`. */
  cut(node: YamlNode, wanted: unknown): unknown {
    // An alias elsewhere may need all that is under an anchor.
    if (!('entries' in node) || node.anchor !== undefined) return wanted;
    // An edit at the very end only adds text after the node.
    const isUnchanged = node.value === wanted && standsAlone(node) && !this.#isEdited(node.start, node.end - 1);
    if (isUnchanged) return this.#keepLast(node);
    if (node.kind === 'map') return isFields(wanted) ? this.#cutMap(node, wanted) : wanted;
    if (!isList(wanted) || wanted.length !== node.entries.length) return wanted;
    // A list that changed keeps all its items, since only their positions tell them apart.
    return node.entries.map((entry, at) => this.cut(entry.node, wanted[at]));
  }

  #cutMap(map: Collection, wanted: Fields): Fields {
    const { entries, value } = map;
    // With a merge key or a repeated key, cutting one entry would let another give that key's value.
    if (!hasPlainKeys(map)) return wanted;
    const rest = keysOf(wanted)
      .filter((key) => !Object.hasOwn(value as Fields, key))
      .map((key) => [key, wanted[key]]);
    for (const [at, entry] of entries.entries()) {
      const inner = fieldOf(wanted, entry.key);
      const next = entries[at + 1];
      if (next && this.#canCut(entry, inner, next)) this.#cutOut(entry.start, next.start);
      else if (inner !== undefined) rest.push([entry.key, this.cut(entry.node, inner)]);
    }
    return Object.fromEntries(rest) as Fields;
  }

  #canCut({ start, node }: Entry, wanted: unknown, next: Entry): boolean {
    return standsAlone(node) && node.value === wanted && !this.#isEdited(start, next.start);
  }

  /** Cuts all but the last entry, at every depth. That one stays because text added after the node could become part of it. */
  #keepLast(node: YamlNode): unknown {
    const last = 'entries' in node ? node.entries.at(-1) : undefined;
    if (!last || !('entries' in node)) return node.value;
    const start = node.flow ? node.start + 1 : node.start;
    this.#cutOut(start, last.start);
    const inner = this.#keepLast(last.node);
    return node.kind === 'list' ? [inner] : { [last.key]: inner };
  }

  #cutOut(start: number, end: number): void {
    const last = this.cuts.at(-1);
    if (last?.end === start) last.end = end;
    else if (start < end) this.cuts.push({ start, end, text: '' });
  }

  /** Calls must come in the order of `start`. */
  #isEdited(start: number, end: number): boolean {
    while ((this.edits[this.#nextEdit]?.end ?? Infinity) < start) this.#nextEdit += 1;
    return (this.edits[this.#nextEdit]?.start ?? Infinity) <= end;
  }
}
