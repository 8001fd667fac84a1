import type { PlacementError } from '../../errors.js';
import { printable, quote } from '../../util/text.js';
import type { SourceText } from './source-text.js';
import type { Document, Entry } from './tree.js';

/** Spaces that look like ordinary ones, and come with text that is copied from a web page or a chat. */
const ODD_SPACE = /[\u00a0\u2000-\u200b\u202f\u3000]/;

const NO_BREAK_SPACE = 'it has a no-break space, as text that was copied from a web page does. Type a space there';
const FENCE = 'it has a Markdown code fence. Remove the lines with ```, and any text outside them';
const JSON_COMMENT = 'JSON has no comments. Remove this one';
const TEMPLATE_HINT = 'If it is a template, render it first, as `helm template` does.';
// Docker itself fills in `{{.Node.Hostname}}` and the like, so those are no sign of a template.
const TEMPLATE_START = /\{%|\{\{(?!\s*\.(?:Node|Service|Task|Name|ID|Image[A-Z]\w*)\b)/;
const CHARACTERS_NEARBY = 400;

/** Says why the text at `offset` cannot be read. A common slip is named in place of the parser's own `cause`. */
export function syntaxError(source: SourceText, offset: number, cause: string): PlacementError {
  const { start, text } = linesAround(source.text, offset);
  const slips = [
    [source.text.search(/^```/m), 0, FENCE],
    [text.search(ODD_SPACE), start, NO_BREAK_SPACE],
    [text.search(/(?<=^|[\s,[{])\/[/*]/), start, JSON_COMMENT],
  ] as const;
  const slip = slips.find(([at, , why]) => at >= 0 && (why !== JSON_COMMENT || /^\s*[[{/]/.test(source.text)));
  if (slip) return invalidText(source, slip[0] + slip[1], `${slip[2]}.`);
  // Some of the parser's messages quote the file, which may hold secrets.
  const reason = printable(cause.replace(/(?<=^The) \S+(?= tag)|(?<=^Invalid escape sequence).*|: .*/s, ''));
  return invalidText(source, offset, TEMPLATE_START.test(text) ? `${reason}. ${TEMPLATE_HINT}` : `${reason}.`);
}

function invalidText(source: SourceText, offset: number, why: string): PlacementError {
  return source.error('INVALID_SPEC', offset, `This is not valid YAML or JSON: ${why}`);
}

/** Whether a syntax error is at a template's `{{` or `{%`. */
export function isInTemplate({ message }: PlacementError): boolean {
  return message.endsWith(TEMPLATE_HINT);
}

/** The line of `offset` and the one before it, since a parser often notices a fault one line late. */
function linesAround(text: string, offset: number): { start: number; text: string } {
  const from = Math.max(0, offset - CHARACTERS_NEARBY);
  const before = text.slice(from, offset).split('\n').slice(-2).join('\n');
  const [after = ''] = text.slice(offset, offset + CHARACTERS_NEARBY).split('\n', 1);
  return { start: offset - before.length, text: before + after };
}

/** Whether a key without quotes is really a slip, which YAML would take for part of the key's name. */
export function isMistypedKey(key: string, isBetweenBraces: boolean): boolean {
  return ODD_SPACE.test(key.charAt(key.startsWith('-') ? 1 : 0)) || (isBetweenBraces && /^\/[/*].*"/s.test(key));
}

export function repeatedKeyError(source: SourceText, { start, key }: Entry): PlacementError {
  return source.error('INVALID_SPEC', start, `The key ${quote(key)} is repeated. Remove one.`);
}

/** For a file of settings, where a tag would silently leave a value such as a password empty. */
export function refuseCustomTags(source: SourceText, { customTagAt }: Document): void {
  if (customTagAt === undefined) return;
  throw source.error(
    'INVALID_OPTION',
    customTagAt,
    'YAML takes a value that starts with ! for a tag. Put it in quotes.',
  );
}

export const MAX_DEPTH = 256;

export function tooDeep(source: SourceText, offset: number): PlacementError {
  return source.error('TOO_LARGE', offset, `The file nests more than ${MAX_DEPTH} levels deep, which is the limit.`);
}
