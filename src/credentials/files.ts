import { constants, open } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { systemCode } from '../errors.js';
import { brokenConfig, type LoginConfig, parseConfig } from './config.js';
import type { Environment } from './helper.js';

export interface LoginFile {
  path: string;
  format: 'docker' | 'podman' | 'legacy';
  /** Nobody asked for this file, so it is no fault if it belongs to another user. */
  optional?: boolean;
}

const MAX_FILE_BYTES = 4 * 1024 * 1024;

/** The files that may hold logins, in the order in which their logins are tried. */
export function loginFiles(env: Environment, directory: string | undefined): LoginFile[] {
  const chosenDirectory = directory ?? env.DOCKER_CONFIG;
  const chosenFile = env.REGISTRY_AUTH_FILE;
  const home = homeOf(env);
  const docker = chosenDirectory || (home && join(home, '.docker'));

  const files: LoginFile[] = [];
  if (chosenFile) files.push({ path: chosenFile, format: 'podman' });
  if (docker) files.push({ path: join(docker, 'config.json'), format: 'docker' });
  // As in Podman, naming a place turns the search of the usual ones off.
  if (chosenDirectory || chosenFile) return files;

  const runtime = env.XDG_RUNTIME_DIR
    ? join(env.XDG_RUNTIME_DIR, 'containers')
    : process.platform === 'linux' && `/run/containers/${String(process.getuid?.())}`;
  const settings = env.XDG_CONFIG_HOME || (home && join(home, '.config'));
  for (const folder of [runtime, settings && join(settings, 'containers')]) {
    if (folder) files.push({ path: join(folder, 'auth.json'), format: 'podman', optional: true });
  }
  if (home) files.push({ path: join(home, '.dockercfg'), format: 'legacy', optional: true });
  return files;
}

function homeOf(env: Environment): string | undefined {
  try {
    return env[process.platform === 'win32' ? 'USERPROFILE' : 'HOME'] || homedir();
  } catch {
    // A container may run under a user id that has no account.
    return undefined;
  }
}

/** A file that does not exist reads as an empty one. */
export async function readLoginFile({ path, format, optional }: LoginFile): Promise<LoginConfig> {
  let bytes = Buffer.alloc(0);
  try {
    // Opening a named pipe would otherwise wait for a writer.
    const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
    bytes = Buffer.concat(await file.createReadStream({ end: MAX_FILE_BYTES }).toArray());
  } catch (error) {
    const code = systemCode(error) ?? 'unknown error';
    const isAbsent = code === 'ENOENT' || code === 'ENOTDIR' || (optional === true && code === 'EACCES');
    if (!isAbsent) throw brokenConfig(path, code === 'EISDIR' ? 'it is a folder' : `it cannot be read (${code})`);
  }
  if (bytes.length > MAX_FILE_BYTES) throw brokenConfig(path, 'it is larger than 4 MiB');
  return parseConfig(bytes, path, format === 'legacy');
}
