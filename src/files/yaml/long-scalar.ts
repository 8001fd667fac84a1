import { CST } from 'yaml';
import type { Pause } from '../../util/pause.js';
import { withoutEscapedQuotes } from './lexer.js';

// The library builds a string one character or line at a time, which takes some 30 bytes for each. So a long scalar is
// given to it in pieces, cut where the cut changes nothing.

export const LONG_SCALAR_CHARACTERS = 2 ** 17;

/** Between two ordinary characters, or before an escape. */
const CUT_IN_FLOW = /(?<=[^\s\\'])(?=\\)|(?<=[^\\]{9}[^\s\\'])(?=\S)/g;
/** After the first character of a line. */
const CUT_IN_BLOCK = /\n *[^\s]/g;

/** These depend on what surrounds the scalar, which the library checks when it reads the stand-in. */
const HARMLESS = /^(?:Comments must be separated|Block scalar values in collections)/;

export interface LongScalar {
  value: string;
  /** The offset after its text. */
  end: number;
}

type Token = CST.FlowScalar | CST.BlockScalar;

/** Reads a scalar that the parser has just met, and leaves a short stand-in in its token. `fail` must throw. */
export async function takeLongScalar(token: Token, pause: Pause, fail: (message: string) => never): Promise<string> {
  const resolve = (source: string): string =>
    CST.resolveAsScalar({ ...token, source }, true, (_offset, _code, message) => {
      if (!HARMLESS.test(message)) fail(message);
    }).value;
  const values: string[] = [];
  for (const value of token.type === 'block-scalar' ? blockValues(token, resolve) : flowValues(token, resolve)) {
    values.push(value);
    await pause();
  }
  // The library must still refuse a key of several lines.
  const standIn = token.source.includes('\n') ? 'x\nx' : 'x';
  token.source = token.type === 'block-scalar' ? '' : quoteOf(token) + standIn + quoteOf(token);
  return values.join('');
}

function quoteOf({ type, source }: Token): string {
  return type === 'scalar' ? '' : source.charAt(0);
}

function* pieces(source: string, cut: RegExp, from: number): Generator<[start: number, end: number]> {
  for (let start = from; start < source.length;) {
    cut.lastIndex = start + LONG_SCALAR_CHARACTERS;
    const end = cut.test(source) ? cut.lastIndex : source.length;
    yield [start, end];
    start = end;
  }
}

/** A later piece starts with an `x`, since some characters mean something else at the start of a scalar. */
function* flowValues(token: Token, resolve: (source: string) => string): Generator<string> {
  const { source, type } = token;
  const quote = quoteOf(token);
  for (const [start, end] of pieces(source, CUT_IN_FLOW, quote.length)) {
    const lead = start > quote.length ? 'x' : '';
    const piece = `${quote}${lead}${source.slice(start, end)}${end < source.length ? quote : ''}`;
    yield resolve(type === 'double-quoted-scalar' ? withoutEscapedQuotes(piece) : piece).slice(lead.length);
  }
}

/**
 * A later piece takes the line of the cut from its start, so that the line folds as it should. Before that comes a line
 * with an `x`, which gives the scalar's indentation.
 */
function* blockValues({ source }: Token, resolve: (source: string) => string): Generator<string> {
  const indent = /^( *)[^ \r\n]/m.exec(source)?.[1] ?? '';
  for (const [start, end] of pieces(source, CUT_IN_BLOCK, 0)) {
    const lead = start === 0 ? '' : `${indent}x${source.slice(source.lastIndexOf('\n', start - 1), start)}`;
    const value = resolve(lead + source.slice(start, end));
    const repeated = start === 0 ? '' : /^ *x[ \n]*[^]/.exec(value)?.[0];
    yield value.slice(repeated?.length, end < source.length && value.endsWith('\n') ? -1 : undefined);
  }
}
