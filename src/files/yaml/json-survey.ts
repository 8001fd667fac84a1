import type { Pause } from '../../util/pause.js';
import { leastBytes, type ValueCounts } from './open-collection.js';
import type { SourceText } from './source-text.js';
import { MAX_DEPTH, tooDeep } from './syntax-error.js';

const CHARACTERS_BETWEEN_PAUSES = 2 ** 20;
const [QUOTE, BACKSLASH, SPACE] = [0x22, 0x5c, 0x20];
const LITERAL = /[\w.+-]+/y;

interface Survey extends ValueCounts {
  at: number;
  depth: number;
}

/**
 * Gives the least memory that the values of JSON text need, or `undefined` if the text is something else. It builds
 * nothing, so a file past a limit is found many times sooner than by reading it.
 */
export async function surveyJson(source: SourceText, pause: Pause): Promise<number | undefined> {
  const survey: Survey = { at: 0, depth: 0, collections: 0, commas: 0, strings: 0 };
  while (survey.at < source.text.length) {
    if (!countSome(source, survey)) return undefined;
    await pause();
  }
  return leastBytes(survey);
}

/** Gives false at a character that JSON cannot have there. */
function countSome(source: SourceText, survey: Survey): boolean {
  const { text } = source;
  const end = Math.min(text.length, survey.at + CHARACTERS_BETWEEN_PAUSES);
  let { at } = survey;
  for (; at < end; at += 1) {
    if (text.charCodeAt(at) <= SPACE) continue;
    const character = text[at];
    if (character === '{' || character === '[') {
      if (++survey.depth > MAX_DEPTH) throw tooDeep(source, at);
      survey.collections += 1;
    } else if (survey.depth === 0) return false;
    else if (character === '}' || character === ']') survey.depth -= 1;
    else if (character === ',') survey.commas += 1;
    // The string before a colon is a key, and no value.
    else if (character === ':') survey.strings -= 1;
    else if (character === '"') {
      survey.strings += 1;
      at = closingQuote(text, at);
    } else {
      LITERAL.lastIndex = at;
      if (!LITERAL.test(text)) return false;
      at = LITERAL.lastIndex - 1;
    }
  }
  survey.at = at;
  return true;
}

/** The offset of the quote that ends the string at `start`, or one past the text. */
export function closingQuote(text: string, start: number): number {
  let at = start + 1;
  while (at < text.length && text.charCodeAt(at) !== QUOTE) at += text.charCodeAt(at) === BACKSLASH ? 2 : 1;
  return at;
}
