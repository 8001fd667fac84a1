import { readdir, readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { PlacementError } from '../../errors.js';
import { DOCKER_HUB, HUB_API } from '../../image/reference.js';
import type { Environment } from '../../util/data.js';
import { type Certificates, pemText, readCertificates } from '../../util/pem.js';

// Where Docker and Podman keep things. As in those programs, an empty variable counts as unset.

const isWindows = (): boolean => process.platform === 'win32';

export interface LoginFile {
  path: string;
  format: 'docker' | 'podman' | 'legacy';
  /** It is only a default location, so it is skipped if this user may not read it. */
  optional?: boolean;
}

/** Joins a path, or gives `undefined` if the folder is unknown. */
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
function certificateFolders(env: Environment, hostNames: readonly string[]): string[] {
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

/** Adds what certs.d holds for a host to the certificates that were given. A given client certificate wins. */
export async function withCertsFolders(url: URL, given: Certificates, env: Environment): Promise<Certificates> {
  const names = [url.host, ...(url.port ? [] : [`${url.host}:443`]), ...(url.host === HUB_API ? [DOCKER_HUB] : [])];
  const found = [given, ...(await Promise.all(certificateFolders(env, names).map(readCertsFolder)))];
  const { cert, key } = found.find((each) => each.cert) ?? {};
  const ca = found.flatMap((each) => each.ca ?? []);
  // Once a connection has authorities of its own, Node.js 20 forgets those in NODE_EXTRA_CA_CERTS.
  const extra =
    ca.length > 0 && env.NODE_EXTRA_CA_CERTS && (await readFile(env.NODE_EXTRA_CA_CERTS, 'utf8').catch(() => ''));
  return { ca: extra ? [...ca, extra] : ca, cert, key };
}

/** Skips the files that this user may not read: an engine's keys are often for root alone. */
export async function readCertsFolder(folder: string): Promise<Certificates> {
  const files = (await readdir(folder).catch(() => [])).sort();
  const read = (file: string): Promise<Buffer | undefined> => readFile(join(folder, file)).catch(() => undefined);
  const ca: string[] = [];
  let pair: Certificates | undefined;
  for (const file of files) {
    const [, stem = '', extension] = /^(.*)\.(crt|cert|key)$/.exec(file) ?? [];
    if (extension === 'crt') {
      const bytes = await read(file);
      // Docker skips an empty file, which provisioning tools often leave.
      const certificates = bytes && pemText(bytes).trim() ? readCertificates(bytes) : undefined;
      if (certificates?.length === 0) throw badFile(folder, file, 'holds no valid certificate. Replace or remove it');
      ca.push(...(certificates ?? []));
    } else if (extension) {
      const partner = `${stem}.${extension === 'key' ? 'cert' : 'key'}`;
      if (!files.includes(partner))
        throw badFile(folder, file, `has no ${partner}. Add it; a CA's file must end in .crt`);
      const [cert, key] = await Promise.all([read(`${stem}.cert`), read(`${stem}.key`)]);
      if (cert && key) pair ??= { cert: pemText(cert), key: pemText(key) };
    }
  }
  return { ca, ...pair };
}

function badFile(folder: string, file: string, problem: string): PlacementError {
  return new PlacementError('TLS', `${join(folder, file)} ${problem}.`);
}
