import { stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Command } from 'commander';
import { type FileVariables, parseEnvFile, type Variables, type Withheld } from '../files/interpolate.js';
import { readSource, type SourceText } from '../files/yaml/source-text.js';
import { fieldOf, unique } from '../util/data.js';
import { canonicalPath } from '../util/disk.js';
import type { Configured } from './config.js';
import { each, nonEmpty } from './flags.js';
import { displayName, readInput } from './input.js';
import { CommandError } from './terminal.js';

// A file may come from a stranger's pull request, and `HOST/x:${CI_TOKEN}` would send the token to that host.
// So a file reads only the variables that the user has named.

export interface VariableFlags {
  vars?: string[];
  var?: string[];
}

const MAX_VARS_MIB = 1;

// The flag is not called --env-file, because Node.js would read that one too, and obey any NODE_OPTIONS in it.
export function addVariableFlags(command: Command): void {
  command
    .optionsGroup('Variables:')
    .option(
      '--var <name[=value]>',
      'a variable for images; with no value, from the environment; repeatable',
      each(variable),
    )
    .option('--vars <file>', 'variables for images, from a .env file; repeatable', each(nonEmpty));
}

function variable(text: string): string {
  // commander's own error would quote the value.
  if (!/^[A-Za-z_]\w*(?:=|$)/.test(text))
    throw new CommandError('--var takes NAME or NAME=value. A name has only letters, digits and _.', 2);
  return text;
}

/**
 * `--var` wins, then a later file over an earlier one, then the configuration. A stack file that is printed goes on to
 * `docker stack deploy`, which reads the environment, so there the environment wins over the files too.
 */
export async function readVariables(
  { var: named = [], vars = [], configured }: Configured<VariableFlags>,
  signal: AbortSignal,
  { printsStack = false } = {},
): Promise<FileVariables> {
  const sources: SourceText[] = [];
  for (const path of vars) {
    const { bytes, filename } = await readInput(path, signal, { maxMiB: MAX_VARS_MIB });
    sources.push(readSource(bytes, filename));
  }
  const ofFlags = Object.fromEntries(named.flatMap(entryOf));
  const withheld = Object.fromEntries(Object.keys(process.env).map((name) => [name, withhold(name)]));
  const read = (outer: Variables): Variables => {
    const first = { ...withheld, ...configured.env, ...outer };
    return sources.reduce((earlier: Variables, source) => parseEnvFile(source, earlier, outer), first);
  };
  const elsewhere = read(ofFlags);
  return { inTranslated: printsStack ? read({ ...process.env, ...ofFlags }) : elsewhere, elsewhere };
}

/** Notes a `.env` file beside `path`, or in the working folder, so that the error for an unset variable can name it. */
export async function withUnreadFile(
  variables: FileVariables,
  path: string,
  { vars = [] }: VariableFlags,
): Promise<FileVariables> {
  for (const file of unique([join(dirname(path), '.env'), '.env'])) {
    // A Python environment is often a folder of that name.
    if (!(await stat(file).catch(() => undefined))?.isFile()) continue;
    const [own, ...read] = await Promise.all([file, ...vars].map(canonicalPath));
    if (!read.some((other) => other === own)) return { ...variables, unreadFile: displayName(file) };
  }
  return variables;
}

function entryOf(flag: string): [string, string][] {
  const [name = '', ...parts] = flag.split('=');
  const value = parts.length > 0 ? parts.join('=') : fieldOf(process.env, name);
  return typeof value === 'string' ? [[name, value]] : [];
}

function withhold(name: string): Withheld {
  return { problem: `needs the environment variable ${name}. To let the file read it, pass --var ${name}` };
}
