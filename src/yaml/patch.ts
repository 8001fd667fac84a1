import { fieldOf, type Fields, isFields, isList, keysOf, sameValue } from '../data.js';
import { applyEdits, type Edit } from '../edits.js';
import type { Pause } from '../pause.js';
import { align } from './align.js';
import { applyTextEdits, Editor, type TextEdit } from './editor.js';
import { parseDocuments } from './parse.js';
import { canMerge, type NewEntry, Renderer } from './render.js';
import { SourceText } from './source-text.js';
import { firstLineEnd, styleOf } from './style.js';
import { type Collection, type Document, entriesByKey, type Entry, mergeSources, type YamlNode } from './tree.js';

/** A document, and the value that it should have. */
export interface Revision {
  document: Document;
  wanted: unknown;
}

/** The edited text, and the changes that made it of the original. */
export interface EditedText {
  text: string;
  edits: readonly TextEdit[];
}

/** Applies edits to the text. `edits` must list every document of the file, in order. */
export async function editText(
  source: SourceText,
  edits: ReadonlyMap<Document, readonly Edit[]>,
  pause: Pause,
): Promise<EditedText> {
  const revisions = [...edits].map(([document, own]) => ({ document, wanted: applyEdits(document.root.value, own) }));
  const planned = planEdits(source, revisions);
  return { text: await patchText(source, revisions, pause, planned), edits: planned };
}

function planEdits(source: SourceText, revisions: readonly Revision[]): TextEdit[] {
  const lineEnd = firstLineEnd(source.original) ?? '\n';
  return revisions
    .filter(isChanged)
    .flatMap(({ document, wanted }) => new Patcher(source, document, lineEnd).editsFor(wanted));
}

function isChanged({ document, wanted }: Revision): boolean {
  return !sameValue(document.root.value, wanted);
}

/** Edits the text until each of its documents has the wanted value, and proves that by reading the result. */
export async function patchText(
  source: SourceText,
  revisions: readonly Revision[],
  pause: Pause,
  edits = planEdits(source, revisions),
): Promise<string> {
  const firstChanged = revisions.find(isChanged);
  if (!firstChanged) return source.original;
  const text = applyTextEdits(source.original, edits);

  const intact = await countIntact(new SourceText(text, source.filename), revisions, pause);
  if (intact === revisions.length) return text;
  throw source.error(
    'INVALID_SPEC',
    (revisions[intact] ?? firstChanged).document.root.start,
    'This document cannot be edited without changing what else it says. ' +
      'Write the parts that need to change as plain `key: value` lines, with no tags or `?` keys.',
  );
}

async function countIntact(edited: SourceText, revisions: readonly Revision[], pause: Pause): Promise<number> {
  let count = 0;
  try {
    for await (const { root } of parseDocuments(edited, pause)) {
      if (!sameValue(root.value, revisions[count]?.wanted)) return count === revisions.length ? -1 : count;
      count += 1;
    }
  } catch {
    // If the error was an abort, `pause` throws it again. Otherwise the edited text does not parse.
    await pause();
    return count === revisions.length ? -1 : count;
  }
  return count;
}

/**
 * Walks a document from top to bottom. An anchor always precedes its aliases, so by the time an alias is reached, what
 * it will mean after the edits is known. If that is not what is wanted there, the alias is overridden on the spot.
 */
class Patcher {
  /** The new value of each anchored node so far. A node whose text was removed is not listed. */
  readonly #anchored = new Map<YamlNode, unknown>();
  readonly #editor: Editor;
  readonly #text: string;

  constructor(
    source: SourceText,
    private readonly document: Document,
    lineEnd: string,
  ) {
    const style = styleOf(source, document, lineEnd);
    const renderer = new Renderer(source.text, style, (node) =>
      document.reusedAnchors.has(node.anchor ?? '') ? undefined : this.#anchored.get(node),
    );
    this.#text = source.text;
    this.#editor = new Editor(source.text, style, renderer);
  }

  editsFor(wanted: unknown): TextEdit[] {
    this.#editInPlace(this.document.root, wanted);
    return this.#editor.edits;
  }

  #visit(parent: Collection, entry: Entry, wanted: unknown): void {
    if (!this.#editInPlace(entry.node, wanted)) this.#editor.replace(parent, entry, wanted);
    if (entry.node.anchor !== undefined) this.#anchored.set(entry.node, wanted);
  }

  /** Gives false and edits nothing if the whole node has to be written again. */
  #editInPlace(node: YamlNode, wanted: unknown): boolean {
    if (node.kind === 'alias') return sameValue(this.#anchored.get(node.target), wanted);
    if (node.kind === 'scalar' || node.entries.length === 0) return sameValue(node.value, wanted);
    if (node.value === wanted && !this.document.hasAliases) return true;
    if (node.kind === 'list') return isList(wanted) && wanted.length > 0 && this.#editList(node, wanted);
    return isFields(wanted) && keysOf(wanted).length > 0 && this.#editMap(node, wanted);
  }

  #editList(list: Collection, wanted: readonly unknown[]): boolean {
    const removed = new Set(list.entries);
    const added = new Map<number, NewEntry[]>();
    let position = 0;
    align(list.value as unknown[], wanted).forEach((index, wantedIndex) => {
      const value = wanted[wantedIndex];
      const entry = list.entries[index ?? -1];
      if (entry && index !== undefined) {
        removed.delete(entry);
        position = index + 1;
        this.#visit(list, entry, value);
      } else if (!added.get(position)?.push({ value })) {
        added.set(position, [{ value }]);
      }
    });
    this.#editor.rearrange(list, { removed, added });
    return true;
  }

  #editMap(map: Collection, wanted: Fields): boolean {
    if (map.flow && !this.#canEditBetweenBraces(map, wanted)) return false;
    const entries = entriesByKey(map);
    const removed = new Set<Entry>();
    const own = new Set<string>();
    const inherited = new Map<string, unknown>();
    for (const entry of map.entries) {
      if (entry.merge) {
        if (!this.#keepMerge(map, entry, wanted, inherited)) removed.add(entry);
      } else if (fieldOf(wanted, entry.key) === undefined) {
        removed.add(entry);
      } else {
        own.add(entry.key);
        // If a key is repeated, only its last entry counts, so the earlier ones stay as they are.
        this.#visit(map, entry, entries.get(entry.key) === entry ? wanted[entry.key] : entry.node.value);
      }
    }
    const drafts = keysOf(wanted)
      .filter((key) => !own.has(key) && !sameValue(inherited.get(key), wanted[key]))
      .map((key) => ({ key, value: wanted[key], origin: entries.get(key)?.node }));
    this.#editor.rearrange(map, { removed, added: new Map(drafts[0] && [[this.#placeForKeys(map), drafts]]) });
    return true;
  }

  /** One old entry must stay, to put commas beside. A mapping with no braces, as in `[a: b]`, holds only one entry. */
  #canEditBetweenBraces(map: Collection, wanted: Fields): boolean {
    const stays = (entry: Entry): boolean =>
      entry.merge ? this.#mergedValues(entry, wanted) !== undefined : fieldOf(wanted, entry.key) !== undefined;
    return map.entries.some(stays) && (this.#text[map.start] === '{' || keysOf(wanted).length === 1);
  }

  #mergedValues(entry: Entry, wanted: Fields): Fields[] | undefined {
    const values = mergeSources(entry).map((node) =>
      node.kind === 'alias' ? this.#anchored.get(node.target) : node.value,
    );
    return values.every((value) => canMerge(value, wanted)) ? values : undefined;
  }

  #keepMerge(map: Collection, entry: Entry, wanted: Fields, inherited: Map<string, unknown>): boolean {
    const values = this.#mergedValues(entry, wanted);
    if (!values) return false;
    this.#visit(map, entry, entry.node.kind === 'list' ? values : values[0]);
    for (const fields of values.toReversed()) for (const key of keysOf(fields)) inherited.set(key, fields[key]);
    return true;
  }

  /**
   * The index for new keys. They go after any merge key (`<<`), because kubectl lets a merge overwrite earlier keys.
   */
  #placeForKeys({ flow, entries, end }: Collection): number {
    const afterMerges = entries.findLastIndex(({ merge }) => merge) + 1;
    // Adding at the front changes no existing line, since none needs a new comma.
    if (flow) return afterMerges;
    // A line end added after a `|` scalar that ends the file would become part of that scalar.
    const endsInOpenScalar =
      end === this.#text.length && /[|>]/.test(this.#text.charAt(lastLeaf(entries)?.start ?? end));
    return endsInOpenScalar ? Math.max(afterMerges, entries.length - 1) : entries.length;
  }
}

function lastLeaf(entries: readonly Entry[]): YamlNode | undefined {
  const node = entries.at(-1)?.node;
  return node && 'entries' in node ? lastLeaf(node.entries) : node;
}
