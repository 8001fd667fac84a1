// Where Docker and Podman keep things. As in those programs, an empty variable counts as unset.
import { homedir } from 'node:os';
import { join } from 'node:path';
import type { Environment } from '../../util/data.js';

const isWindows = (): boolean => process.platform === 'win32';

export interface LoginFile {
  path: string;
  format: 'docker' | 'podman' | 'legacy';
  /** Nobody named this file, so it is skipped if this user may not read it. */
  optional?: boolean;
}

/** Joins a path, unless its start is unknown. */
function under(folder: string | undefined, ...parts: string[]): string | undefined {
  return folder ? join(folder, ...parts) : undefined;
}

function homeFolder(env: Environment): string | undefined {
  try {
    return env[isWindows() ? 'USERPROFILE' : 'HOME'] || homedir();
  } catch {
    // A container may run under a user id that has no account, and so no home.
    return undefined;
  }
}

function userConfigFolder(env: Environment): string | undefined {
  return env.XDG_CONFIG_HOME || under(homeFolder(env), '.config');
}

/** The folder of the Docker CLI's `config.json`, manifest lists and engine certificates. */
export function dockerFolder(env: Environment): string | undefined {
  return env.DOCKER_CONFIG || under(homeFolder(env), '.docker');
}

/** The files that may hold logins, in the order in which their logins are tried. */
export function loginFiles(env: Environment, directory = env.DOCKER_CONFIG): LoginFile[] {
  const file = (path: string | undefined, format: LoginFile['format'], optional = false): LoginFile[] =>
    path ? [{ path, format, optional }] : [];
  const named = [
    ...file(env.REGISTRY_AUTH_FILE, 'podman'),
    ...file(under(directory || dockerFolder(env), 'config.json'), 'docker'),
  ];
  // As in Podman, naming a place turns off the search of the usual ones.
  if (directory || env.REGISTRY_AUTH_FILE) return named;
  const byUserId = process.platform === 'linux' ? `/run/containers/${String(process.getuid?.())}` : undefined;
  return [
    ...named,
    ...file(under(under(env.XDG_RUNTIME_DIR, 'containers') ?? byUserId, 'auth.json'), 'podman', true),
    ...file(under(userConfigFolder(env), 'containers', 'auth.json'), 'podman', true),
    ...file(under(homeFolder(env), '.dockercfg'), 'legacy', true),
  ];
}

/** Every certs.d folder that may hold the certificates of a host with these names. */
export function certificateFolders(env: Environment, hostNames: readonly string[]): string[] {
  const system = isWindows() ? (env.PROGRAMDATA ?? 'C:\\ProgramData') : '/etc';
  const owners = [userConfigFolder(env), system].flatMap((parent) => [
    under(parent, 'docker'),
    under(parent, 'containers'),
  ]);
  // A Windows file name cannot hold a colon.
  const names = hostNames.map((name) => (isWindows() ? name.replaceAll(':', '') : name));
  return [under(homeFolder(env), '.docker'), ...owners].flatMap((owner) =>
    names.flatMap((name) => under(owner, 'certs.d', name) ?? []),
  );
}

export function engineAddress(env: Environment): string {
  return env.DOCKER_HOST?.trim() || (isWindows() ? 'npipe:////./pipe/docker_engine' : 'unix:///var/run/docker.sock');
}
