import { access, constants, stat } from 'node:fs/promises';
import { delimiter, isAbsolute, join } from 'node:path';
import type { Environment } from './data.js';

const WINDOWS_EXTENSIONS = ['.com', '.exe', '.bat', '.cmd'];

/** Skips relative entries of PATH, so that a checked-out repository cannot supply the program. */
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
export function variable(env: Environment, name: string): string | undefined {
  return Object.entries(env).find(([key, value]) => value && key.toLowerCase() === name.toLowerCase())?.[1];
}
