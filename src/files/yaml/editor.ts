import { columnOf, indentBefore, type NewEntry, type Renderer, type Style } from './render.js';
import { type Shadowed, withoutShadowComment } from './shadows.js';
import type { Collection, Entry, YamlNode } from './tree.js';

/** Replaces the text from `start` up to `end`. */
export interface TextEdit {
  start: number;
  end: number;
  text: string;
}

/** The entries to remove from a mapping or list, and those to add. */
export interface Rearrangement {
  removed: ReadonlySet<Entry>;
  /** New entries, by the index of the old entry that they go before. */
  added: ReadonlyMap<number, readonly NewEntry[]>;
}

/** The sort is stable: of two insertions at one place, the inner one was made first and stays first. */
export function inTextOrder(edits: readonly TextEdit[]): TextEdit[] {
  return edits.toSorted((a, b) => a.start - b.start || a.end - b.end);
}

/** Gives the edited text, or the part of it that was between `start` and `end`. */
export function applyTextEdits(text: string, edits: readonly TextEdit[], start = 0, end = text.length): string {
  const parts: string[] = [];
  let done = start;
  for (const edit of inTextOrder(edits)) {
    if (edit.start > done) parts.push(text.slice(done, edit.start));
    if (edit.text) parts.push(edit.text);
    done = Math.max(done, edit.end);
  }
  parts.push(text.slice(done, end));
  return parts.join('');
}

/** Turns changes to entries into edits of the text that touch as few lines as they can. */
export class Editor {
  readonly edits: TextEdit[] = [];

  constructor(
    private readonly text: string,
    private readonly style: Style,
    private readonly renderer: Renderer,
  ) {}

  /** Replaces an entry's value. Its key, anchor and comment stay. */
  replace(parent: Collection, { start, lead, key, node }: Entry, value: unknown, shadows: Shadowed | undefined): void {
    const draft = { value, origin: node, shadows, ...(parent.kind === 'map' && { key }) };
    if (parent.flow) {
      const gap = node.start === node.end ? ' ' : '';
      this.#edit(
        node.start,
        node.end,
        gap + this.#indentFlow(this.renderer.flowValue(draft, indentBefore(this.text, start)), start),
      );
      return;
    }
    const compact = parent.kind === 'list' && lead === start + 1;
    const written = this.renderer.blockValue(draft, ' '.repeat(columnOf(this.text, start)), compact);
    const [onSameLine = ''] = written.split('\n', 1);
    const lineEnd = this.#lineEnd(lead);
    if (node.start > lineEnd && node.kind === 'scalar' && written === onSameLine && !this.#isBlockScalar(node)) {
      this.#edit(node.start, node.end, written.slice(1));
      return;
    }
    if (node.end > lineEnd) {
      const end = this.#lineEnd(node.end);
      const below = this.#commentLines(node, node.start < lineEnd ? lead : lineEnd, end, columnOf(this.text, start));
      this.#edit(lead, node.start < lineEnd ? lineEnd : lead, onSameLine);
      this.#edit(lineEnd, end, below + written.slice(onSameLine.length));
      return;
    }
    const gap = onSameLine && node.start > lead ? this.text.slice(lead, node.start) : onSameLine.slice(0, 1);
    this.#edit(lead, node.end, (compact && written.includes('\n') ? ' ' : gap) + onSameLine.slice(1));
    this.#edit(lineEnd, lineEnd, written.slice(onSameLine.length));
  }

  /** Removes and adds entries. In a flow collection (`{}` or `[]`), at least one old entry must stay. */
  rearrange(collection: Collection, changes: Rearrangement): void {
    if (changes.removed.size === 0 && changes.added.size === 0) return;
    if (collection.flow) this.#rearrangeFlow(collection.entries, changes);
    else this.#rearrangeBlock(collection, changes);
  }

  #rearrangeBlock({ start, entries }: Collection, { removed, added }: Rearrangement): void {
    const indent = ' '.repeat(columnOf(this.text, start));
    for (const [index, drafts] of added) {
      const lines = drafts.map((draft) => this.renderer.blockEntry(draft, indent)).join(`\n${indent}`);
      const previous = entries[index - 1];
      const at = previous ? this.#afterComments(previous.node.end, indent.length) : start;
      this.#edit(at, at, previous ? `\n${indent}${lines}` : `${lines}\n${indent}`);
    }
    for (const entry of removed) {
      const lineStart = entry.start - indent.length;
      const ownLine = lineStart > 0 && indentBefore(this.text, entry.start) !== undefined;
      const end = this.#lineEnd(entry.node.end);
      const comments = this.#commentLines(entry.node, entry.lead, end, indent.length);
      this.#edit(ownLine ? this.#lineEnd(lineStart - 1) : entry.start, end, comments);
    }
  }

  /** The comments in and around a value that is removed, each on a line of its own, so that none is lost. */
  #commentLines(node: YamlNode, start: number, end: number, column: number): string {
    const gaps: string[] = [];
    let at = start;
    for (const [from, to] of [...this.#textSpans(node), [end, end] as const]) {
      gaps.push(this.text.slice(at, from));
      at = Math.max(at, to);
    }
    const comments = gaps.flatMap((gap) => gap.match(/(?<=^|[\s,[\]{}|>+-])#[^\r\n]*/g) ?? []);
    return comments
      .map(withoutShadowComment)
      .filter(Boolean)
      .map((comment) => `\n${' '.repeat(column)}${comment}`)
      .join('');
  }

  /** The spans of a node's keys and scalars. A `#` inside one is text, not the start of a comment. */
  #textSpans(node: YamlNode): (readonly [number, number])[] {
    if (!('entries' in node)) return [[this.#isBlockScalar(node) ? this.#lineEnd(node.start) : node.start, node.end]];
    return node.entries.flatMap((entry) => [[entry.start, entry.lead] as const, ...this.#textSpans(entry.node)]);
  }

  #isBlockScalar({ start, end }: YamlNode): boolean {
    return start < end && '|>'.includes(this.text.charAt(start));
  }

  #rearrangeFlow(entries: readonly Entry[], { removed, added }: Rearrangement): void {
    const lastKept = entries.findLastIndex((entry) => !removed.has(entry));
    entries.forEach((entry, index) => {
      const drafts = added.get(index);
      if (drafts && index <= lastKept) {
        const { lines, separator } = this.#flowEntries(drafts, entry);
        this.#edit(entry.start, entry.start, `${lines},${separator}`);
      }
      if (index === lastKept) {
        const trailing = [...added].flatMap(([before, more]) => (before > lastKept ? more : []));
        this.#endWith(entry, trailing, index < entries.length - 1);
      } else if (removed.has(entry)) {
        this.#removeFromFlow(entry, index > lastKept ? entries[index - 1] : undefined);
      }
    });
  }

  /** Makes `last` the last of the old entries between brackets, and adds the new ones after it. */
  #endWith(last: Entry, drafts: readonly NewEntry[], hadFollowers: boolean): void {
    const { end } = last.node;
    const comma = this.#commaAfter(last);
    if (hadFollowers && comma !== undefined) this.#edit(comma, comma + 1, '');
    if (drafts.length === 0) return;
    const { lines, separator } = this.#flowEntries(drafts, last);
    const restOfLine = separator.startsWith('\n')
      ? this.#match(/[ \t]*,?[ \t]*(?:#[^\r\n]*)?(?=\r?\n)/y, end)
      : undefined;
    if (restOfLine === undefined || hadFollowers || (comma !== undefined && comma >= restOfLine)) {
      this.#edit(end, end, `,${separator}${lines}`);
      return;
    }
    // The old last line keeps its comment, and a trailing comma stays a trailing comma.
    if (comma === undefined) this.#edit(end, end, ',');
    this.#edit(restOfLine, restOfLine, separator + lines + (comma === undefined ? '' : ','));
  }

  /** Removes an entry with the comma after it. The last entry takes the comma after `previous` instead. */
  #removeFromFlow(entry: Entry, previous: Entry | undefined): void {
    const comma = this.#commaAfter(entry);
    const end = comma === undefined ? entry.node.end : comma + 1;
    if (!previous) {
      const next = this.#match(/\s*/y, end) ?? end;
      this.#edit(entry.start, this.text[next] === '#' ? end : next, this.text[next] === '#' ? ' ' : '');
      return;
    }
    const gapStart = (this.#commaAfter(previous) ?? entry.start) + 1;
    this.#edit(this.#match(/\s*/y, gapStart) === entry.start ? gapStart : entry.start, end, '');
  }

  #flowEntries(drafts: readonly NewEntry[], beside: Entry): { lines: string; separator: string } {
    const indent = indentBefore(this.text, beside.start);
    const separator = indent === undefined ? this.style.space : `\n${indent}`;
    const entries = drafts.map((draft) => this.#indentFlow(this.renderer.flowEntry(draft, indent), beside.start));
    return { lines: entries.join(`,${separator}`), separator };
  }

  /** Between brackets, the line after a comment must be indented. JSON has its indentation already. */
  #indentFlow(written: string, offset: number): string {
    const hasComment = !this.style.json && written.includes('\n');
    return hasComment ? written.replaceAll('\n', `\n${' '.repeat(columnOf(this.text, offset))}`) : written;
  }

  #commaAfter({ node }: Entry): number | undefined {
    let at = this.#match(/\s*/y, node.end) ?? node.end;
    while (this.text[at] === '#') at = this.#match(/[^\n]*\s*/y, at) ?? this.text.length;
    return this.text[at] === ',' ? at : undefined;
  }

  /** The end of the line, or of the comments below it that are indented as part of the same entry. */
  #afterComments(offset: number, column: number): number {
    const comment = new RegExp(`\\r?\\n {${column + 1},}#[^\\r\\n]*`, 'y');
    let end = this.#lineEnd(offset);
    for (let next = this.#match(comment, end); next !== undefined; next = this.#match(comment, end)) end = next;
    return end;
  }

  #lineEnd(offset: number): number {
    const end = this.text.indexOf('\n', offset);
    return end < 0 ? this.text.length : this.text[end - 1] === '\r' ? end - 1 : end;
  }

  /** Where a sticky pattern's match ends. */
  #match(pattern: RegExp, offset: number): number | undefined {
    pattern.lastIndex = offset;
    return pattern.test(this.text) ? pattern.lastIndex : undefined;
  }

  #edit(start: number, end: number, text: string): void {
    // `join` gives one flat string. `replaceAll` would keep all its pieces, which takes far more memory.
    if (start < end || text) this.edits.push({ start, end, text: text.split('\n').join(this.style.lineEnd) });
  }
}
