import { quote } from '../../util/text.js';
import { type Command, inFolder, type Word } from './command.js';
import type { FileTree } from './file-tree.js';
import { commandsStartedBy } from './wrappers.js';

// Follows what an image starts, from one program to the next, without running any.

const MAX_STEPS = 32;
const MAX_SEARCH_FOLDERS = 64;

/** An ELF program that the container starts. */
export interface Program {
  path: string;
  architecture: string;
  /** The path of its loader, or '' if it has none. */
  loader: string | undefined;
  startedBy: Word['from'];
  /** Why the container might work even if this program cannot start. */
  doubt: string | undefined;
}

export interface Chain {
  programs: Program[];
  /** Why a program that must start was not found, if one was not. */
  gap?: string | undefined;
  /** A script or a wrapper starts something that we cannot see. */
  endsInScript: boolean;
}

/**
 * Lists the programs in the order that they start, until `isEnough` takes one.
 * @throws {@link MoreNeeded}
 */
export function followChain(files: FileTree, start: Command, isEnough: (program: Program) => boolean): Chain {
  const chain: Chain = { programs: [], endsInScript: false };
  const pending = [start];
  // An entry script usually ends by starting its arguments, which are the image's `Cmd`.
  const cmd = start.words.filter(({ from }) => from === 'Cmd');
  let hasFollowedCmd = cmd.length === 0;
  if (start.words.length === 0) return { ...chain, gap: 'it has no Entrypoint and no Cmd' };

  for (let step = 0; step < MAX_STEPS; step += 1) {
    if (pending.length === 0 && chain.endsInScript && !hasFollowedCmd) {
      pending.push({ ...start, words: cmd, doubt: 'its entry script may start something else' });
    }
    const command = pending.shift();
    const [name] = command?.words ?? [];
    if (!command || !name) return chain;
    hasFollowedCmd ||= name.from === 'Cmd';
    const file = findProgram(files, command, name.text);
    if (file?.architecture) {
      const { path, architecture, loader } = file;
      const program = { path, architecture, loader, startedBy: name.from, doubt: command.doubt };
      chain.programs.push(program);
      if (isEnough(program)) return chain;
      const sequel = commandsStartedBy(command);
      pending.unshift(...(sequel?.commands ?? []));
      chain.endsInScript ||= sequel?.complete === false;
    } else if (file?.interpreter !== undefined) {
      pending.unshift(interpreting(command, name, file.interpreter));
      chain.endsInScript = true;
    } else if (command.doubt) chain.endsInScript = true;
    else chain.gap ??= whyNoProgram(command, name.text, file?.path);
  }
  return { ...chain, gap: 'its scripts and wrappers start each other in a loop' };
}

function whyNoProgram({ searchPath, folder }: Command, name: string, path: string | undefined): string {
  if (path !== undefined) return `${quote(path)} is neither a script nor a Linux program for a CPU that we know`;
  const isUnseen = name.includes('/') ? !name.startsWith('/') && folder === undefined : searchPath === undefined;
  return `${quote(name)} ${isUnseen ? 'is looked for in a folder that we cannot work out' : 'was not found in its layers'}`;
}

function findProgram(files: FileTree, command: Command, name: string): ReturnType<FileTree['file']> {
  const at = (path: string): ReturnType<FileTree['file']> => {
    const absolute = inFolder(command, path);
    return absolute === undefined ? undefined : files.file(absolute);
  };
  if (name.includes('/')) return at(name);
  if (name.startsWith('-')) return undefined;
  for (const folder of command.searchPath?.split(':', MAX_SEARCH_FOLDERS) ?? []) {
    const file = at(`${folder || '.'}/${name}`);
    if (file?.executable) return file;
  }
  return undefined;
}

/** What Linux starts for a script: the interpreter, with at most one argument, and then the script. */
function interpreting(command: Command, script: Word, line: string): Command {
  const [, path = '', argument = ''] = /^[ \t]*([^ \t]*)[ \t]*(.*?)[ \t]*$/s.exec(line) ?? [];
  const own = [path.includes('/') ? path : `./${path}`, argument].filter(Boolean);
  return { ...command, words: [...own.map((text) => ({ ...script, text })), ...command.words] };
}
