// Reads the text of `sh -c`, as far as that can be done without running it.
import { parse, type ParseEntry } from 'shell-quote';
import { type Command, inFolder, type Word } from './command.js';

const MAX_SCRIPT_LENGTH = 8192;
/** Stands for the value of a variable, which the spec may set. No path can hold it. */
const VARIABLE = '\0';
const ASSIGNMENT = /^[A-Za-z_]\w*=/;
const REDIRECTS = /^(?:[<>]&?|>>|&>>?)$/;

/** These are built into the shell, and change no file. */
const HARMLESS = new Set(': cd echo export printf pwd set true ulimit umask unset'.split(' '));
/** After one of these, we cannot tell what runs. */
const OPAQUE = new Set(
  '! . [ [[ { alias case command eval exit false for function if read source test trap until wait while'.split(' '),
);

interface SimpleCommand {
  words: string[];
  redirects: boolean;
  /** The operator after it, or '' at the end. */
  then: string;
}

/** The programs that a shell script starts, in order. `complete` is false if it may start others too. */
export function shellCommands(shell: Command, { text, from }: Word): { commands: Command[]; complete: boolean } {
  const commands: Command[] = [];
  let state = shell;
  const simple = splitScript(text);
  for (const [at, { words: all, redirects, then }] of simple.entries()) {
    const start = all.findIndex((word) => !ASSIGNMENT.test(word));
    const [assignments, words] = start < 0 ? [all, []] : [all.slice(0, start), all.slice(start)];
    const replacesShell = words[0] === 'exec' && words.length > 1;
    const [name = ':', ...rest] = words[0] === 'exec' ? words.slice(1) : words;
    if (OPAQUE.has(name) || /^-|[\0`*?~]/.test(name) || /[()]|<</.test(then)) return { commands, complete: false };

    if (HARMLESS.has(name)) {
      state = withAssignments(name === 'cd' ? inNewFolder(state, rest) : state, name === 'export' ? rest : assignments);
    } else {
      const isFatal = simple.slice(at).every((later) => later.then === '&&' || later.then === '');
      const isLast = replacesShell && (then === ';' || then === '');
      const doubt = state.doubt ?? (isFatal || isLast ? undefined : 'the shell goes on if it fails');
      const given = [name, ...rest].map((word) => ({ text: word, from }));
      commands.push({ ...withAssignments(state, assignments), words: given, doubt });
      if (isLast) break;
    }
    if (!HARMLESS.has(name) || redirects || then === '||') {
      state = { ...state, doubt: state.doubt ?? 'an earlier command may replace it or take its place' };
    }
  }
  return { commands, complete: simple.length > 0 };
}

/** Applies any `PATH=` among these words. */
export function withAssignments(command: Command, words: readonly string[]): Command {
  const value = words.findLast((word) => word.startsWith('PATH='))?.slice('PATH='.length);
  return value === undefined ? command : { ...command, searchPath: /[\0`]/.test(value) ? undefined : value };
}

function inNewFolder(command: Command, [path = '~', ...more]: readonly string[]): Command {
  return { ...command, folder: more.length > 0 || /^-|[\0`*?~]/.test(path) ? undefined : inFolder(command, path) };
}

function splitScript(script: string): SimpleCommand[] {
  const commands: SimpleCommand[] = [];
  let current: SimpleCommand = { words: [], redirects: false, then: '' };
  let isTarget = false;
  for (const token of tokensOf(script)) {
    if (typeof token === 'object' && 'comment' in token) break;
    if (typeof token === 'string' || token.op === 'glob') {
      if (!isTarget) current.words.push(typeof token === 'string' ? token : token.pattern);
      isTarget = false;
    } else if (REDIRECTS.test(token.op)) current.redirects = isTarget = true;
    else if (current.words.length > 0 || token.op !== ';') {
      commands.push({ ...current, then: token.op });
      current = { words: [], redirects: false, then: '' };
    }
  }
  const last = commands.at(-1);
  if (current.words.length > 0) commands.push(current);
  else if (last?.then === ';') last.then = '';
  return commands;
}

function tokensOf(script: string): ParseEntry[] {
  if (script.length > MAX_SCRIPT_LENGTH) return [];
  // The parser takes the end of a line for a space, and lets a comment run to the end of the whole text.
  const lines = script
    .replaceAll('\\\n', '')
    .split('\n')
    .filter((line) => !/^\s*(?:#|$)/.test(line));
  if (lines.slice(0, -1).some((line) => line.includes('#'))) return [];
  try {
    return parse(lines.join(' ; '), () => VARIABLE);
  } catch {
    return [];
  }
}
