import { type Command, inFolder, type Word } from './command.js';
import { PATH_VARIABLE, splitScript, VARIABLE } from './shell-syntax.js';

// Reads the text of `sh -c`, as far as that can be done without running it.

const ASSIGNMENT = /^[A-Za-z_]\w*=/;
/** A word with one of these means something that we cannot work out: an option, a variable or a pattern. */
const NOT_LITERAL = new RegExp(`^-|[${VARIABLE}${PATH_VARIABLE}*?~]`);

/** These are built into the shell, and change no file. */
const HARMLESS = new Set(': [ cd echo export false printf pwd set test trap true ulimit umask unset wait'.split(' '));
/** The command after one of these words may not run at all. */
const KEYWORDS = new Set('! { } do done elif else esac fi if then until while'.split(' '));
/** These are built in too, but we cannot tell what they start or change. */
const OPAQUE = new Set('. [[ alias case command eval exit for function read source'.split(' '));

const MAY_NOT_RUN = 'an earlier command may replace it or take its place';

/** The programs that a shell script starts, in order. `complete` is false if it may start others too. */
export function shellCommands(shell: Command, { text, from }: Word): { commands: Command[]; complete: boolean } {
  const commands: Command[] = [];
  const script = splitScript(text);
  let [state, complete] = [shell, script.length > 0];
  const doubtTheRest = (): unknown => (state = { ...state, doubt: state.doubt ?? MAY_NOT_RUN });
  for (const [at, { words: all, redirects, then }] of script.entries()) {
    const start = all.findIndex((word) => !ASSIGNMENT.test(word) && !KEYWORDS.has(word));
    const [before, words] = start < 0 ? [all, []] : [all.slice(0, start), all.slice(start)];
    const [name = ':', ...rest] = words[0] === 'exec' ? words.slice(1) : words;
    if (before.some((word) => KEYWORDS.has(word)) || /[()]/.test(then)) doubtTheRest();

    if (HARMLESS.has(name)) {
      state = withAssignments(name === 'cd' ? inNewFolder(state, rest) : state, name === 'export' ? rest : before);
    } else if (OPAQUE.has(name) || NOT_LITERAL.test(name)) complete = false;
    else {
      const isFatal = script.slice(at).every((later) => later.then === '&&' || later.then === '');
      const replacesShell = words[0] === 'exec' && then === ';' && script[at - 1]?.then !== '&&';
      const doubt = state.doubt ?? (isFatal || replacesShell ? undefined : 'the shell goes on if it fails');
      const given = [name, ...rest].map((word) => ({ text: word, from }));
      commands.push({ ...withAssignments(state, before), words: given, doubt });
      if (replacesShell && !doubt) break;
    }
    if (!HARMLESS.has(name) || redirects || then === '||') doubtTheRest();
  }
  return { commands, complete };
}

/** Applies any `PATH=` among these words. */
export function withAssignments(command: Command, words: readonly string[]): Command {
  const value = words.findLast((word) => word.startsWith('PATH='))?.slice('PATH='.length);
  const searchPath = value?.split(PATH_VARIABLE).join(command.searchPath ?? VARIABLE);
  return searchPath === undefined
    ? command
    : { ...command, searchPath: searchPath.includes(VARIABLE) ? undefined : searchPath };
}

export function inNewFolder(command: Command, [path = '~', ...more]: readonly string[]): Command {
  return { ...command, folder: more.length > 0 || NOT_LITERAL.test(path) ? undefined : inFolder(command, path) };
}
