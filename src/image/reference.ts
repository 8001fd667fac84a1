import { createHash } from 'node:crypto';
import { PlacementError } from '../errors.js';
import { quote } from '../util/text.js';

/**
 * The parts of an image name.
 * @group Names and platforms
 */
export interface ImageReference {
  /** `host[:port]`; `docker.io` for Docker Hub. */
  registry: string;
  /** The path on that registry, with `library/` added for Docker Hub's official images. */
  repository: string;
  /** The tag, if one was written. */
  tag?: string;
  /** The digest, if one was written. */
  digest?: string;
}

export const DOCKER_HUB = 'docker.io';
export const HUB_API = 'registry-1.docker.io';

// The grammar of github.com/distribution/reference.
const HOST_LABEL = '[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?';
const REGISTRY = new RegExp(`^(?:${HOST_LABEL}(?:\\.${HOST_LABEL})*|\\[[0-9a-fA-F:]+\\])(?::[0-9]+)?$`);
const PATH_COMPONENT = /^[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*$/;
const TAG = /^\w[\w.-]{0,127}$/;
const IMAGE_ID = /^(?:sha256:)?[0-9a-f]{64}$/;
const PLACEHOLDER = /(?<=^|[/._-]|:v?(?=[^/]*$))@[A-Za-z_][\w.-]*@(?![\w[])/g;
const MAX_REPOSITORY_LENGTH = 255;
const MAX_LENGTH = 1024;

/**
 * Splits an image name by Docker's rules: `nginx` is `library/nginx` on `docker.io`.
 * @throws {@link PlacementError} `INVALID_REFERENCE`, naming the part at fault.
 * @group Names and platforms
 */
export function parseReference(text: string): ImageReference {
  if (typeof text !== 'string') {
    throw new PlacementError('INVALID_REFERENCE', `An image reference must be a string, not ${typeof text}.`);
  }
  const parsed = readReference(text);
  if (typeof parsed !== 'string') return parsed;
  const image = withoutLogin(text);
  throw new PlacementError('INVALID_REFERENCE', `Invalid image reference ${quote(image)}: ${parsed}.`, { image });
}

export function tryParseReference(text: string): ImageReference | undefined {
  const parsed = readReference(text);
  return typeof parsed === 'string' ? undefined : parsed;
}

/** Gives the parts, or what is wrong. */
function readReference(text: string): ImageReference | string {
  if (text === '') return 'it is empty';
  if (text.length > MAX_LENGTH) return `it is longer than ${MAX_LENGTH} characters`;
  if (/\s/.test(text)) return 'it contains white space';
  if (text.includes('://')) return 'leave out the URL scheme';
  const placeholder = placeholderIn(text);
  if (placeholder) return `the placeholder ${placeholder} was not filled in`;
  if (atBeforePath(text) >= 0) {
    const isInPath = /^(?:@|[^/:@]+(?::\d+)?\/)/.test(text);
    return isInPath ? 'an "@" may come only before the digest, at the end' : 'a login does not belong in an image name';
  }
  if (isImageId(text)) return 'it is an image id, which names no repository';

  const { name, tag, digest } = splitReference(text);
  if (digest !== undefined && !isDigest(digest)) {
    return 'the digest must be sha256: and 64 lower-case hex digits, or sha512: and 128';
  }
  if (tag !== undefined && !isTag(tag)) {
    return 'the tag must be 1 to 128 letters, digits, "_", "." or "-", and must not start with "." or "-"';
  }
  const [first = ''] = name.split('/', 1);
  const hasRegistry = namesRegistry(name);
  if (hasRegistry && !isRegistryHost(first)) return `the registry ${quote(first)} is not a valid host[:port]`;
  const path = hasRegistry ? name.slice(first.length + 1) : name;
  if (/[A-Z]/.test(path)) return 'the repository must be lower case';
  if (!path.split('/').every((component) => PATH_COMPONENT.test(component))) {
    return 'each part of the repository must be letters and digits, joined by ".", "_" or "-"';
  }
  const registry = hasRegistry ? normalizeRegistry(first) : DOCKER_HUB;
  const repository = registry === DOCKER_HUB && !path.includes('/') ? `library/${path}` : path;
  if (repository.length > MAX_REPOSITORY_LENGTH) {
    return `the repository is longer than ${MAX_REPOSITORY_LENGTH} characters`;
  }
  return { registry, repository, ...(tag !== undefined && { tag }), ...(digest !== undefined && { digest }) };
}

/**
 * The first `@NAME@` of a build template, if the name is valid once all are filled in. That test keeps a password with
 * an `@` in it from being taken for one.
 */
function placeholderIn(text: string): string | undefined {
  if (text.length > MAX_LENGTH) return undefined;
  const [first] = text.match(PLACEHOLDER) ?? [];
  return first && tryParseReference(text.replace(PLACEHOLDER, '0')) ? first : undefined;
}

/** The position of the last `@` that a `/` follows. No valid name has one there. */
function atBeforePath(text: string): number {
  return text.lastIndexOf('@', Math.max(text.lastIndexOf('/'), 0));
}

/** Hides the login in a mistyped image name: all that comes before an `@` that a host or a path follows. */
export function withoutLogin(text: string): string {
  if (placeholderIn(text)) return text;
  const beforeHost = [...text.matchAll(/@(?!sha\d+(?::|$)|md5:|[0-9a-f]{12})[\w[]/gi)].at(-1)?.index ?? -1;
  // `nginx@1.27` and `nginx@latest` are typing errors, which the reader needs to see.
  const meansTag = !text.includes(':') && /^@(?:v?\d|[^.]*$)/.test(text.slice(beforeHost));
  const at = Math.max(atBeforePath(text), meansTag ? -1 : beforeHost);
  return at > 0 ? `***${text.slice(at)}` : text;
}

/** Splits off the tag and the digest, and leaves the name as it was spelled. Checks nothing. */
export function splitReference(text: string): { name: string; tag: string | undefined; digest: string | undefined } {
  const at = text.indexOf('@');
  const tagged = at < 0 ? text : text.slice(0, at);
  const colon = tagged.lastIndexOf(':');
  const hasTag = colon > tagged.lastIndexOf('/');
  return {
    name: hasTag ? tagged.slice(0, colon) : tagged,
    tag: hasTag ? tagged.slice(colon + 1) : undefined,
    digest: at < 0 ? undefined : text.slice(at + 1),
  };
}

/** Whether a name starts with a registry. Docker takes any other name for one on Docker Hub. */
export function namesRegistry(name: string): boolean {
  const first = name.slice(0, Math.max(name.indexOf('/'), 0));
  return /[.:A-Z]/.test(first) || first === 'localhost';
}

export function isTag(text: unknown): text is string {
  return typeof text === 'string' && TAG.test(text);
}

export function isRegistryHost(text: string): boolean {
  return REGISTRY.test(text) && URL.canParse(`https://${text}`);
}

/** Host names ignore case, and Docker Hub has an older name. */
export function normalizeRegistry(host: string): string {
  const lower = host.toLowerCase();
  return lower === 'index.docker.io' ? DOCKER_HUB : lower;
}

/** The digest of an image's config, by which an engine knows it. Only an engine or an archive can look one up. */
export function isImageId(text: string): boolean {
  return IMAGE_ID.test(text);
}

/** `registry/repository`. */
export function qualifiedName({ registry, repository }: ImageReference): string {
  return `${registry}/${repository}`;
}

/** The fully qualified form, with `:latest` if there is neither tag nor digest. */
export function formatReference(reference: ImageReference): string {
  const { digest, tag = digest ? undefined : 'latest' } = reference;
  return `${qualifiedName(reference)}${tag ? `:${tag}` : ''}${digest ? `@${digest}` : ''}`;
}

/** Docker Hub's three names count as one. */
export function canonicalHost(host: string): string {
  const normal = normalizeRegistry(host);
  return normal === HUB_API ? DOCKER_HUB : normal;
}

/** Docker's short form of a name, which its client writes whenever it updates a service. */
export function familiarName(name: string): string {
  const reference = tryParseReference(name);
  if (reference?.registry !== DOCKER_HUB) return name;
  const short = reference.repository.replace(/^library\/(?=[^/]+$)/, '');
  return namesRegistry(short) ? name : short;
}

/** Whether two texts are the same image name, tag and digest, however they are spelled. */
export function isSameReference(a: string | undefined, b: string): boolean {
  if (a === undefined || a === b) return a === b;
  const [first, second] = [a, b].map(tryParseReference);
  return first !== undefined && second !== undefined && formatReference(first) === formatReference(second);
}

export type DigestAlgorithm = 'sha256' | 'sha512';

const DIGEST = /^(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$/;

/** Check this before a digest enters a URL, a path or a cache key. */
export function isDigest(text: unknown): text is string {
  return typeof text === 'string' && DIGEST.test(text);
}

export function algorithmOf(digest: string): DigestAlgorithm {
  return digest.startsWith('sha512:') ? 'sha512' : 'sha256';
}

export function digestOf(bytes: Uint8Array | string, algorithm: DigestAlgorithm = 'sha256'): string {
  return `${algorithm}:${createHash(algorithm).update(bytes).digest('hex')}`;
}
