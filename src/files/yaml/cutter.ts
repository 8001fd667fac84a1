import { fieldOf, type Fields, isFields, isList, keysOf } from '../../util/data.js';
import { ENTRIES_PER_STEP, type Steps } from '../../util/pause.js';
import type { TextEdit } from './editor.js';
import { type Collection, type Entry, hasPlainKeys, type YamlNode } from './tree.js';

/** The entries of a long collection from `from` up to `to`. */
export interface Run {
  collection: Collection;
  from: number;
  to: number;
}

/**
 * Shortens the text that has to be parsed to prove an edit. An entry that no edit touches is cut out, up to the start of
 * the next entry. That one then stands in the same column after the same text, so a wrong edit before it still shows.
 */
export class Cutter {
  readonly cuts: TextEdit[] = [];
  #nextEdit = 0;

  /** `edits` are in the order of the text. With `run`, the rest of its collection is cut too, edited or not. */
  constructor(
    private readonly edits: readonly TextEdit[],
    private readonly run?: Run,
  ) {}

  /** Cuts what it can out of a node, and gives what is then left of `wanted`. */
  *cut(node: YamlNode, wanted: unknown): Steps<unknown> {
    // An alias elsewhere may need all that is under an anchor.
    if (!('entries' in node) || node.anchor !== undefined) return wanted;
    if (node === this.run?.collection) return yield* this.#cutAround(this.run, wanted);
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

  *#cutAround({ collection: { kind, entries }, from, to }: Run, wanted: unknown): Steps<unknown> {
    const startOf = (at: number): number => entries[at]?.start ?? 0;
    const rest: [string, unknown][] = [];
    this.#cutOut(startOf(0), startOf(from));
    for (const [at, { key, node }] of entries.slice(from, to).entries()) {
      rest.push([key, yield* this.cut(node, fieldOf(wanted, kind === 'list' ? from + at : key))]);
    }
    const last = entries.at(-1);
    if (last && to < entries.length) {
      this.#cutOut(startOf(to), last.start);
      rest.push([last.key, this.#keepLast(last.node)]);
    }
    return kind === 'list' ? rest.map(([, value]) => value) : Object.fromEntries(rest);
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
