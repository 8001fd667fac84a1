import { CST } from 'yaml';
import type { Steps } from '../../util/pause.js';
import { lex } from './lexer.js';
import { SourceText } from './source-text.js';

const LINES_PER_STEP = 20_000;
const [SPACE, HASH, DASH] = [0x20, 0x23, 0x2d];
const MARKER = /(?:---|\.\.\.)(?!\S)/y;
const MARKER_RANK = -1;

/** Some lines of a file. Its errors name the lines of the whole file. */
class Excerpt extends SourceText {
  constructor(
    text: string,
    private readonly whole: SourceText,
    private readonly lineStarts: readonly number[],
  ) {
    super(text, whole.filename);
  }

  override lineAt(offset: number): number {
    return this.whole.lineAt(this.lineStarts[super.lineAt(offset) - 1] ?? this.whole.text.length);
  }
}

/** A line that the current one is indented under. */
interface Parent {
  start: number;
  rank: number;
  /** The start of the first line under it. That line may open a quote or a `|`, which makes the others mere text. */
  firstChild?: number;
}

/**
 * Takes the lines at some offsets, with all lines that are indented under them and those that they are indented under.
 * `offsets` are in the order of the text. The excerpt ends after `mostCharacters`.
 */
export function* excerptOf(source: SourceText, offsets: readonly number[], mostCharacters: number): Steps<SourceText> {
  const { text } = source;
  const lineStarts: number[] = [];
  const gaps: number[] = [];
  let [excerpt, takenEnd] = ['', 0];
  const take = (first: number, last = first): void => {
    if (first > takenEnd) gaps.push(excerpt.length);
    for (let start = Math.max(first, takenEnd); start <= last && excerpt.length < mostCharacters; start = takenEnd) {
      lineStarts.push(start);
      takenEnd = lineEnd(text, start);
      excerpt += text.slice(start, Math.min(takenEnd, start + mostCharacters - excerpt.length));
    }
  };

  const parents: Parent[] = [{ start: 0, rank: -Infinity }];
  let [next, takenRank] = [0, Infinity];
  for (let start = 0, count = 0, end: number; start < text.length && excerpt.length < mostCharacters; start = end) {
    if (++count % LINES_PER_STEP === 0) yield;
    end = lineEnd(text, start);
    const isWanted = (offsets[next] ?? Infinity) < end;
    while ((offsets[next] ?? Infinity) < end) next += 1;
    const rank = rankOf(text, start);
    if (rank === undefined) {
      // Between quotes, such a line may hold the closing one.
      if (takenRank < Infinity) take(start);
      continue;
    }
    if (rank <= takenRank) takenRank = Infinity;
    if (!isWanted && takenRank === Infinity && next === offsets.length) break;

    while ((parents.at(-1) as Parent).rank >= rank) parents.pop();
    (parents.at(-1) as Parent).firstChild ??= start;
    parents.push({ start, rank });
    if (takenRank < Infinity) take(start);
    else if (isWanted) {
      for (const parent of parents) take(parent.start, parent.firstChild);
      takenRank = rank;
    }
  }
  yield;
  return new Excerpt(excerpt.slice(0, firstUnsafeGap(excerpt, gaps)), source, lineStarts);
}

/** Lines that were left out between brackets or quotes may have closed them, so what follows would be misread. */
function firstUnsafeGap(excerpt: string, gaps: readonly number[]): number | undefined {
  let [offset, depth, next, isScalar] = [0, 0, 0, false];
  for (const lexeme of lex(excerpt)) {
    if (next === gaps.length) break;
    const type: string | null = isScalar ? null : CST.tokenType(lexeme);
    isScalar = type === 'scalar';
    // These lexemes are signals to the parser, and stand for no text.
    if (isScalar || type === 'doc-mode' || type === 'flow-error-end') continue;
    offset += lexeme.length;
    for (; (gaps[next] ?? Infinity) < offset; next += 1) {
      if (depth > 0 || (type?.includes('quoted') && gaps[next] !== offset - lexeme.length)) return gaps[next];
    }
    if (type === 'flow-map-start' || type === 'flow-seq-start') depth += 1;
    if (type === 'flow-map-end' || type === 'flow-seq-end') depth = Math.max(0, depth - 1);
  }
  return undefined;
}

function lineEnd(text: string, start: number): number {
  return text.indexOf('\n', start) + 1 || text.length;
}

/** A line belongs to the nearest one above it with a lower rank. An empty line or a comment has none. */
function rankOf(text: string, start: number): number | undefined {
  let at = start;
  while (text.charCodeAt(at) === SPACE) at += 1;
  const first = text.charCodeAt(at);
  if (!(first > SPACE) || first === HASH) return undefined;
  MARKER.lastIndex = start;
  if (at === start && MARKER.test(text)) return MARKER_RANK;
  // The dashes of a list may stand in the same column as its key.
  return at - start + (first === DASH && text.charCodeAt(at + 1) <= SPACE ? 0.5 : 0);
}
