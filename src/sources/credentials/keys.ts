import { canonicalHost, DOCKER_HUB } from '../../image/reference.js';

/** Where a stored login applies. */
export interface LoginKey {
  /** `host[:port]`, in lower case. */
  host: string;
  /** Empty, or with its leading slash. */
  path: string;
  hasScheme: boolean;
}

export const DOCKER_HUB_KEY = 'https://index.docker.io/v1/';

export function parseKey(key: string): LoginKey {
  const rest = key.trim().replace(/^https?:\/\//i, '');
  const slash = `${rest}/`.indexOf('/');
  return { host: rest.slice(0, slash).toLowerCase(), path: rest.slice(slash), hasScheme: rest !== key.trim() };
}

/** The key under which `docker login` stores a registry, in its file and in a helper. */
export function dockerKey(registry: string): string {
  const host = canonicalHost(registry);
  return host === DOCKER_HUB ? DOCKER_HUB_KEY : host;
}

/** The repositories that a key covers, by Podman's rule: a URL's path is an API prefix, any other is a namespace. */
function namespaceOf({ path, hasScheme }: LoginKey): string {
  return hasScheme ? '' : path.replace(/\/$/, '');
}

/** The entries whose key names this registry and a namespace that holds this repository, the narrowest first. */
export function entriesFor<T>(entries: readonly [string, T][], registry: string, repository: string): [string, T][] {
  if (entries.length === 0) return [];
  const namespace = ([key]: [string, T]): string => namespaceOf(parseKey(key));
  return entriesForHost(entries, registry)
    .filter((entry) => `/${repository}/`.startsWith(`${namespace(entry)}/`))
    .sort((a, b) => namespace(b).length - namespace(a).length);
}

/** The entries whose key names this registry, whatever its path; the key that Docker would write comes first. */
export function entriesForHost<T>(entries: readonly [string, T][], registry: string): [string, T][] {
  if (entries.length === 0) return [];
  const [host, exact] = [canonicalHost(registry), dockerKey(registry)];
  return entries
    .filter(([key]) => canonicalHost(parseKey(key).host) === host && !isWebLoginKey(key))
    .sort(([a], [b]) => Number(b === exact) - Number(a === exact));
}

/** Docker Hub's web login keeps its own OAuth tokens beside the registry's login. */
function isWebLoginKey(key: string): boolean {
  return key === `${DOCKER_HUB_KEY}access-token` || key === `${DOCKER_HUB_KEY}refresh-token`;
}
