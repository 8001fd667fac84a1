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

/** Says why the text at `offset` cannot be read. If a common mistake is nearby, the message names that instead of `cause`. */
export function syntaxError(source: SourceText, offset: number, cause: string): PlacementError {
  const { start, text } = linesAround(source.text, offset);
  const mistakes = [
    [source.text.search(/^```/m), 0, FENCE],
    [text.search(ODD_SPACE), start, NO_BREAK_SPACE],
    [text.search(/(?<=^|[\s,[{])\/[/*]/), start, JSON_COMMENT],
  ] as const;
  const mistake = mistakes.find(([at, , why]) => at >= 0 && (why !== JSON_COMMENT || /^\s*[[{/]/.test(source.text)));
  if (mistake) return invalidText(source, mistake[0] + mistake[1], `${mistake[2]}.`);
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

/** Whether an unquoted key starts with an unusual space or a JSON comment, which YAML would take as part of its name. */
export function isMistypedKey(key: string, isBetweenBraces: boolean): boolean {
  return ODD_SPACE.test(key.charAt(key.startsWith('-') ? 1 : 0)) || (isBetweenBraces && /^\/[/*].*"/s.test(key));
}

export function repeatedKeyError(source: SourceText, { start, key }: Entry): PlacementError {
  return source.error('INVALID_SPEC', start, `The key ${quote(key)} is repeated. Remove one.`);
}

/** Use this on a file of settings. YAML reads `!secret` as a tag with no value, which would leave a password empty. */
export function refuseCustomTags(source: SourceText, { customTagAt }: Document): void {
  if (customTagAt === undefined) return;
  throw source.error(
    'INVALID_OPTION',
    customTagAt,
    'YAML takes a value that starts with ! for a tag. Put it in quotes.',
  );
}
