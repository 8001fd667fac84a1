import { cached, fieldOf, type Fields, isFields, isList, keysOf, sameValue } from '../../util/data.js';
import type { Pause } from '../../util/pause.js';
import { givesValue } from './check.js';
import { applyTextEdits, Editor, type TextEdit } from './editor.js';
import { refuseLostEdits } from './late-merges.js';
import { align, canMerge, firstLineEnd, type NewEntry, Renderer, styleOf } from './render.js';
import { outdatedShadows, type Shadowed } from './shadows.js';
import type { SourceText } from './source-text.js';
import {
  type Collection,
  type Document,
  type Entry,
  hasPlainKeys,
  mergeSources,
  standsAlone,
  type YamlNode,
} from './tree.js';

/** A document, and the value that it should have. */
export interface Revision {
  document: Document;
  wanted: unknown;
}

/** The edited text, and the edits that turn the original into it. */
export interface EditedText {
  text: string;
  edits: readonly TextEdit[];
}

// A longer list that keeps its length is paired by position, since comparing its items with each other would be slow.
const LONG_LIST_CHARACTERS = 200_000;

/** Edits the text until each of these documents has the wanted value, and checks that by parsing the result. */
export async function patchText(
  source: SourceText,
  revisions: Iterable<Revision> | AsyncIterable<Revision>,
  pause: Pause,
): Promise<EditedText> {
  const lineEnd = firstLineEnd(source.original) ?? '\n';
  const edits: TextEdit[] = [];
  for await (const { document, wanted } of revisions) {
    await pause();
    if (sameValue(document.root.value, wanted)) continue;
    const own = new Patcher(source, document, lineEnd).editsFor(wanted);
    if (!(await givesValue(source, document, own, wanted, pause))) {
      throw source.error(
        'INVALID_SPEC',
        document.root.start,
        'This document cannot be edited without changing what else it says. ' +
          'Write the parts that need to change as plain `key: value` lines, with no tags or `?` keys.',
      );
    }
    for (const edit of own) edits.push(edit);
  }
  return { text: applyTextEdits(source.original, edits), edits };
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
    private readonly source: SourceText,
    private readonly document: Document,
    lineEnd: string,
  ) {
    const style = styleOf(source, document, lineEnd);
    const renderer = new Renderer(source.text, style, (node) =>
      document.reusedAnchors?.has(node.anchor ?? '') ? undefined : this.#anchored.get(node),
    );
    this.#text = source.text;
    this.#editor = new Editor(source.text, style, renderer);
  }

  editsFor(wanted: unknown): TextEdit[] {
    this.#editInPlace(this.document.root, wanted);
    const { edits } = this.#editor;
    // If we edited a shared value, update its checksums, or the next placement would take that for an edit by the user.
    const outdated = outdatedShadows(this.#text, this.document, (node) => this.#anchored.get(node));
    const kept = outdated.filter(({ start, end }) => !edits.some((edit) => edit.start < end && edit.end > start));
    return edits.concat(kept.map(({ start, end, checksum }) => ({ start, end, text: checksum })));
  }

  #visit(parent: Collection, entry: Entry, wanted: unknown): void {
    const { node } = entry;
    if (!this.#editInPlace(node, wanted)) this.#editor.replace(parent, entry, wanted, this.#shadowed(node));
    if (node.anchor !== undefined) this.#anchored.set(node, wanted);
  }

  /** The shared value that would be hidden by writing a value in place of this node. */
  #shadowed(node: YamlNode): Shadowed | undefined {
    const value = node.kind === 'alias' ? this.#anchored.get(node.target) : undefined;
    return node.kind === 'alias' && value !== undefined ? { source: `*${node.target.anchor ?? ''}`, value } : undefined;
  }

  /** Gives false and edits nothing if the whole node has to be written again. */
  #editInPlace(node: YamlNode, wanted: unknown): boolean {
    if (node.kind === 'alias') return sameValue(this.#anchored.get(node.target), wanted);
    if (node.kind === 'scalar') return sameValue(node.value, wanted);
    if (node.value === wanted && standsAlone(node)) return true;
    if (node.entries.length === 0) return sameValue(node.value, wanted);
    if (node.kind === 'list') return isList(wanted) && wanted.length > 0 && this.#editList(node, wanted);
    return isFields(wanted) && keysOf(wanted).length > 0 && this.#editMap(node, wanted);
  }

  #editList(list: Collection, wanted: readonly unknown[]): boolean {
    if (list.end - list.start > LONG_LIST_CHARACTERS && wanted.length === list.entries.length) {
      for (const [at, entry] of list.entries.entries()) this.#visit(list, entry, wanted[at]);
      return true;
    }
    const removed = new Set(list.entries);
    const added = new Map<number, NewEntry[]>();
    let position = 0;
    for (const [wantedIndex, index] of align(list.value as unknown[], wanted).entries()) {
      const value = wanted[wantedIndex];
      const entry = list.entries[index ?? -1];
      if (entry && index !== undefined) {
        removed.delete(entry);
        position = index + 1;
        this.#visit(list, entry, value);
      } else {
        cached(added, position, () => []).push({ value });
      }
    }
    this.#editor.rearrange(list, { removed, added });
    return true;
  }

  #editMap(map: Collection, wanted: Fields): boolean {
    if (map.flow && !this.#canEditBetweenBraces(map, wanted)) return false;
    const removed = new Set<Entry>();
    const isPlain = hasPlainKeys(map);
    const own = isPlain ? undefined : new Set(map.entries.filter(({ merge }) => !merge).map(({ key }) => key));
    const inherited = new Map<string, unknown>();
    for (const entry of map.entries) {
      if (entry.merge) {
        if (!this.#keepMerge(map, entry, wanted, inherited)) removed.add(entry);
      } else if (fieldOf(wanted, entry.key) === undefined) {
        removed.add(entry);
      } else {
        if (standsAlone(entry.node) && entry.node.value === wanted[entry.key]) continue;
        // If a key is repeated, only its last entry counts, so the earlier ones stay as they are.
        this.#visit(
          map,
          entry,
          isPlain || map.entriesByKey.get(entry.key) === entry ? wanted[entry.key] : entry.node.value,
        );
      }
    }
    // If a merge key is removed, its fields are written out, and those shadow the mappings that it named.
    const merges = isPlain ? [] : map.entries.filter(({ merge }) => merge);
    const unmerged = merges
      .flatMap((entry) => (removed.has(entry) ? mergeSources(entry) : []))
      .flatMap((node) => this.#shadowed(node) ?? []);
    const keepsMerge = merges.some((entry) => !removed.has(entry));
    const drafts = keysOf(wanted)
      .filter(
        (key) =>
          !(own ? own.has(key) : Object.hasOwn(map.value as Fields, key)) &&
          !sameValue(inherited.get(key), wanted[key]),
      )
      .map((key, at) => ({
        key,
        value: wanted[key],
        origin: isPlain ? undefined : map.entriesByKey.get(key)?.node,
        shadows: keepsMerge ? { source: '<<', value: inherited.get(key) } : unmerged[at],
      }));
    this.#editor.rearrange(map, { removed, added: new Map(drafts[0] && [[this.#placeForKeys(map), drafts]]) });
    return true;
  }

  /** One old entry must stay, since new ones are added beside it. A mapping with no braces, as in `[a: b]`, holds only one entry. */
  #canEditBetweenBraces(map: Collection, wanted: Fields): boolean {
    const stays = (entry: Entry): boolean =>
      entry.merge ? this.#mergedValues(entry, wanted) !== undefined : fieldOf(wanted, entry.key) !== undefined;
    return map.entries.some(stays) && (this.#text[map.start] === '{' || keysOf(wanted).length === 1);
  }

  /** The mappings that a merge key will bring in, or `undefined` if one of them has a field that is not wanted. */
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
    refuseLostEdits(this.source, map, entry, inherited, wanted);
    return true;
  }

  /** The index for new keys. They go after any merge key, because kubectl lets a merge overwrite earlier keys. */
  #placeForKeys(map: Collection): number {
    const { flow, entries, end } = map;
    const afterMerges = entries.findLastIndex(({ merge }) => merge) + 1;
    // Adding at the front changes no existing line, since none needs a new comma.
    if (flow) return afterMerges;
    // A line end added after a `|` scalar that ends the file would become part of that scalar.
    const endsInOpenScalar = end === this.#text.length && /[|>]/.test(this.#text.charAt(lastLeaf(map).start));
    return endsInOpenScalar ? Math.max(afterMerges, entries.length - 1) : entries.length;
  }
}

function lastLeaf(node: YamlNode): YamlNode {
  const last = 'entries' in node ? node.entries.at(-1) : undefined;
  return last ? lastLeaf(last.node) : node;
}
