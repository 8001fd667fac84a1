import { posix } from 'node:path';
import type { Command, Word } from './command.js';
import { inNewFolder, shellCommands, withAssignments } from './shell.js';

// Programs whose job is to start another program, and how to find that one among their arguments.

/** What a program goes on to start. `complete` is false if that includes something that we cannot see. */
export interface Sequel {
  commands: Command[];
  complete: boolean;
}

interface Wrapper {
  name: RegExp;
  /** The options that take the next argument as their value. */
  withValue?: RegExp;
  /** How many arguments come before the program, such as a user's name. */
  operands?: number;
}

const WRAPPERS: readonly Wrapper[] = [
  { name: /^(?:tini(?:-[\w-]+)?|docker-init)$/, withValue: /^-[svwg]*[pe]$/ },
  { name: /^dumb-init(?:_[\w.]+)?$/, withValue: /^(?:-[cv]*r|--rewrite)$/ },
  { name: /^(?:catatonit|nohup|setsid)$/ },
  { name: /^(?:gosu|su-exec)$/, operands: 1 },
];
const SHELL = /^(?:a|ba|da|k|z)?sh$/;
const UNSEEN: Sequel = { commands: [], complete: false };

/** `undefined` if the program is no wrapper that we know. It is told by the name that it is called by, as BusyBox does. */
export function commandsStartedBy(command: Command): Sequel | undefined {
  const [first, ...rest] = command.words;
  const name = posix.basename(first?.text ?? '');
  if (name === 'busybox') return commandsStartedBy({ ...command, words: rest });
  if (name === 'env') return afterEnv(command, rest);
  if (SHELL.test(name)) return afterShell(command, rest);
  const wrapper = WRAPPERS.find((known) => known.name.test(name));
  return wrapper && starting(command, splitOptions(rest, wrapper.withValue).operands.slice(wrapper.operands));
}

function starting(command: Command, words: readonly Word[]): Sequel {
  return words.length > 0 ? { commands: [{ ...command, words }], complete: true } : UNSEEN;
}

function splitOptions(words: readonly Word[], withValue?: RegExp): { options: string[]; operands: readonly Word[] } {
  const options: string[] = [];
  let at = 0;
  for (let text = words[0]?.text; text && /^[-+]/.test(text); text = words[at]?.text) {
    const hasValue = withValue?.test(text) ?? false;
    at += hasValue ? 2 : 1;
    if (text === '--') break;
    options.push(hasValue ? `${text}=${words[at - 1]?.text ?? ''}` : text);
  }
  return { options, operands: words.slice(at) };
}

function afterEnv(command: Command, given: readonly Word[]): Sequel {
  // A `#!` line has only one argument, which `-S` splits.
  const [first, ...others] = given;
  const packed = first && /^-S\s*([^"'\\$]*)$/.exec(first.text)?.[1];
  const words = packed
    ? [
        ...packed
          .trim()
          .split(/\s+/)
          .map((text) => ({ ...first, text })),
        ...others,
      ]
    : given;
  const { options, operands } = splitOptions(words, /^(?:-[uC]|--unset|--chdir)$/);
  let state = command;
  for (const option of options) {
    const folder = /^(?:-C|--chdir)=(.*)/s.exec(option)?.[1];
    if (folder !== undefined) state = inNewFolder(state, [folder]);
    else if (/^(?:-i?|--ignore-environment|(?:-u|--unset)=PATH)$/.test(option))
      state = { ...state, searchPath: undefined };
    else if (!/^(?:-u|--unset)=/.test(option)) return UNSEEN;
  }
  const start = operands.findIndex(({ text }) => !text.includes('='));
  if (start < 0) return UNSEEN;
  const assignments = operands.slice(0, start).map(({ text }) => text);
  return starting(withAssignments(state, assignments), operands.slice(start));
}

function afterShell(command: Command, words: readonly Word[]): Sequel {
  const { options, operands } = splitOptions(words, /^(?:[-+][a-zA-Z]*[oO]|--rcfile|--init-file)$/);
  const [script] = operands;
  if (!script || !options.some((option) => /^-[a-zA-Z]*c/.test(option))) return UNSEEN;
  // A login shell first runs the profile, which may change anything.
  const isLogin = options.some((option) => /^(?:-[a-zA-Z]*l|--login$)/.test(option));
  return shellCommands(
    isLogin ? { ...command, doubt: 'the profile of a login shell may replace it' } : command,
    script,
  );
}
