import { applyTextEdits, inTextOrder, type TextEdit } from './editor.js';

// The edits are known, so this takes linear time. A diff library would search for them, in quadratic time.

const CONTEXT_LINES = 3;

/** The old lines from `from` up to `to`, counted from 0, and the lines that replace them. */
interface Change {
  from: number;
  to: number;
  added: string[];
}

/** The hunks of a unified diff, as `git apply` and `patch` take them. */
export function diffHunks(text: string, edits: readonly TextEdit[]): string {
  const lines = splitLines(text);
  const hunks: Change[][] = [];
  for (const change of lineChanges(text, lines, edits)) {
    const hunk = hunks.at(-1);
    if (hunk && change.from - (hunk.at(-1)?.to ?? 0) <= 2 * CONTEXT_LINES) hunk.push(change);
    else hunks.push([change]);
  }
  let shift = 0;
  const formatted = hunks.map((changes) => {
    const start = Math.max(0, (changes[0]?.from ?? 0) - CONTEXT_LINES);
    const end = Math.min(lines.length, (changes.at(-1)?.to ?? 0) + CONTEXT_LINES);
    const growth = changes.reduce((sum, { from, to, added }) => sum + added.length - (to - from), 0);
    const header = `@@ -${start + 1},${end - start} +${start + shift + 1},${end - start + growth} @@\n`;
    shift += growth;
    const body = changes.map(({ from, to, added }, at) => {
      const unchanged = lines.slice(changes[at - 1]?.to ?? start, from);
      return marked(' ', unchanged) + marked('-', lines.slice(from, to)) + marked('+', added);
    });
    return header + body.join('') + marked(' ', lines.slice(changes.at(-1)?.to, end));
  });
  return formatted.join('');
}

function lineChanges(text: string, lines: readonly string[], edits: readonly TextEdit[]): Change[] {
  // Edits that touch the same line make one change.
  const groups: { from: number; to: number; start: number; end: number; edits: TextEdit[] }[] = [];
  let [line, lineStart] = [0, 0];
  const moveTo = (offset: number): void => {
    while (line < lines.length - 1 && lineStart + (lines[line]?.length ?? 0) <= offset)
      lineStart += lines[line++]?.length ?? 0;
  };
  for (const edit of inTextOrder(edits)) {
    moveTo(edit.start);
    let group = groups.at(-1);
    if (!group || group.to <= line)
      groups.push((group = { from: line, to: line, start: lineStart, end: 0, edits: [] }));
    moveTo(edit.end);
    group.edits.push({ start: edit.start - group.start, end: edit.end - group.start, text: edit.text });
    [group.to, group.end] = [line + 1, lineStart + (lines[line]?.length ?? 0)];
  }
  return groups.flatMap(({ from, to, start, end, edits: own }) =>
    withoutSameLines(lines, { from, to, added: splitLines(applyTextEdits(text.slice(start, end), own)) }),
  );
}

function withoutSameLines(lines: readonly string[], { from, to, added }: Change): Change[] {
  const shorter = Math.min(to - from, added.length);
  let [head, tail] = [0, 0];
  while (head < shorter && lines[from + head] === added[head]) head += 1;
  while (head + tail < shorter && lines[to - 1 - tail] === added.at(-1 - tail)) tail += 1;
  const rest = { from: from + head, to: to - tail, added: added.slice(head, added.length - tail) };
  return rest.from < rest.to || rest.added.length > 0 ? [rest] : [];
}

function splitLines(text: string): string[] {
  return text.match(/[^\n]*\n|[^\n]+/g) ?? [];
}

function marked(sign: string, lines: readonly string[]): string {
  return lines.map((line) => sign + (line.endsWith('\n') ? line : `${line}\n\\ No newline at end of file\n`)).join('');
}
