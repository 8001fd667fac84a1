// Splits a shell script into its simple commands.
import { parse, type ParseEntry } from 'shell-quote';

/** Stands for the value of a variable, which the spec may set, or for the output of a command. */
export const VARIABLE = '\uE000';
/** Stands for `$PATH`, the one variable whose value we know. */
export const PATH_VARIABLE = '\uE001';

const MAX_SCRIPT_LENGTH = 8192;
const SUBSTITUTION = /\$\(\([^()]*\)\)|\$\([^()]*\)|`[^`]*`/g;
const MAX_NESTING = 8;

export interface SimpleCommand {
  words: string[];
  /** Whether it writes to a file. */
  redirects: boolean;
  /** The operator after it, or '' at the end. */
  then: string;
}

/** Gives no command for a script that is too long, or that the parser refuses. */
export function splitScript(script: string): SimpleCommand[] {
  const commands: SimpleCommand[] = [];
  let current: SimpleCommand = { words: [], redirects: false, then: '' };
  let isTarget = false;
  for (const token of tokensOf(script)) {
    if (typeof token === 'string' || token.op === 'glob') {
      if (!isTarget) current.words.push(typeof token === 'string' ? token : token.pattern);
      isTarget = false;
    } else if (/^(?:[<>]&?|>>|&>>?)$/.test(token.op)) {
      // In `2>&1`, the number belongs to the redirection.
      if (/^\d$/.test(current.words.at(-1) ?? '')) current.words.pop();
      current.redirects ||= !token.op.endsWith('&');
      isTarget = true;
    } else if (current.words.length > 0 || token.op !== ';') {
      commands.push({ ...current, then: token.op });
      current = { words: [], redirects: false, then: '' };
      // The lines after `<<` are data.
      if (token.op.startsWith('<<')) break;
    }
  }
  const last = commands.at(-1);
  if (current.words.length > 0) commands.push(current);
  else if (last?.then === ';') last.then = '';
  return commands;
}

type Token = Exclude<ParseEntry, { comment: string }>;

function tokensOf(script: string): Token[] {
  if (script.length > MAX_SCRIPT_LENGTH) return [];
  // The parser knows no command substitution, takes any `#` for a comment, and takes the end of a line for a space.
  let text = script.replaceAll('\\\n', '');
  for (let depth = 0; depth < MAX_NESTING; depth += 1) text = text.replace(SUBSTITUTION, VARIABLE);
  text = text.replace(/(?<=[^\s;&|])#/g, VARIABLE).replaceAll('\n', ' ;\n');
  const tokens: Token[] = [];
  try {
    for (let rest: string | undefined = text; rest !== undefined;) {
      const parsed: ParseEntry[] = parse(rest, (name) => (name === 'PATH' ? PATH_VARIABLE : VARIABLE));
      rest = undefined;
      for (const entry of parsed) {
        // The parser lets a comment run to the end of the text, not of the line.
        if (typeof entry === 'object' && 'comment' in entry) rest = / ;\n.*/s.exec(entry.comment)?.[0];
        else tokens.push(entry);
      }
    }
    return tokens;
  } catch {
    return [];
  }
}
