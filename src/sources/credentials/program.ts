import { access, constants, stat } from 'node:fs/promises';
import { delimiter, isAbsolute, join } from 'node:path';
import type { Environment } from '../../util/data.js';

/** What to pass to `spawn`. */
export interface Invocation {
  file: string;
  args: string[];
  env: Environment;
  windowsVerbatimArguments: boolean;
}

const WINDOWS_EXTENSIONS = ['.com', '.exe', '.bat', '.cmd'];

/** How to run a program with one fixed word as its argument. */
export function invocationOf(program: string, word: string, env: Environment): Invocation {
  if (process.platform !== 'win32' || !/\.(?:bat|cmd)$/i.test(program)) {
    return { file: program, args: [word], env, windowsVerbatimArguments: false };
  }
  // Only cmd.exe runs a batch file. The path reaches it in a variable, which is expanded once and inside quotes, so
  // that no "&", "%" or "^" in the path is read as a command.
  const shell = variable(env, 'ComSpec') ?? join(variable(env, 'SystemRoot') ?? 'C:\\Windows', 'System32', 'cmd.exe');
  const args = ['/d', '/v:off', '/s', '/c', `""%IMAGE_PLACEMENT_HELPER%" ${word}"`];
  return { file: shell, args, env: { ...env, IMAGE_PLACEMENT_HELPER: program }, windowsVerbatimArguments: true };
}

/** Skips relative entries of PATH, so that a checked-out repository cannot supply the helper. */
export async function findProgram(name: string, env: Environment): Promise<string | undefined> {
  const folders = (env.PATH ?? env.Path ?? '').split(delimiter).filter((folder) => isAbsolute(folder));
  const paths = folders.flatMap((folder) => fileNames(name, env).map((file) => join(folder, file)));
  const runnable = await Promise.all(paths.map(isRunnable));
  return paths[runnable.indexOf(true)];
}

async function isRunnable(path: string): Promise<boolean> {
  try {
    await access(path, constants.X_OK);
    return (await stat(path)).isFile();
  } catch {
    return false;
  }
}

/** The file names that a command may have. On Windows, PATHEXT lists their extensions in order. */
function fileNames(name: string, env: Environment): string[] {
  if (process.platform !== 'win32' || WINDOWS_EXTENSIONS.some((extension) => name.toLowerCase().endsWith(extension)))
    return [name];
  const listed = variable(env, 'PATHEXT')?.toLowerCase().split(';') ?? WINDOWS_EXTENSIONS;
  return listed.filter((extension) => WINDOWS_EXTENSIONS.includes(extension)).map((extension) => name + extension);
}

/** Windows ignores the case of a variable's name, but a copy of `process.env` does not. */
function variable(env: Environment, name: string): string | undefined {
  return Object.entries(env).find(([key, value]) => value && key.toLowerCase() === name.toLowerCase())?.[1];
}
