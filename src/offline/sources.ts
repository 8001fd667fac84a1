// The readers load on first use, so that a program with no offline source pays nothing for them.
import { resolve as absolutePath } from 'node:path';
import { raceAbort } from '../abort.js';
import { invalidOption } from '../errors.js';
import type { ImageSource, ResolvedImage } from '../image/source.js';
import { checkHooks, checkOptions, checkTimeout } from '../options.js';
import { formatReference, type ImageReference, isImageId, parseReference } from '../reference/reference.js';

/**
 * Options of {@link archiveSource}.
 * @group Offline sources
 */
export interface ArchiveSourceOptions {
  /**
   * The name of an image that the archive does not name, as when buildx wrote it with no `--tag`. Images that have only
   * a tag, as skopeo writes them, are found under this repository with their own tags.
   * @defaultValue none
   */
  name?: string | undefined;
  /**
   * Offer every platform that an image's index lists, also those that the archive does not hold. A bundle always does.
   * @defaultValue `false`
   */
  declared?: boolean | undefined;
}

/**
 * Options of {@link manifestStoreSource}.
 * @group Offline sources
 */
export interface ManifestStoreSourceOptions {
  /**
   * Docker's configuration folder, which holds `manifests/`.
   * @defaultValue `DOCKER_CONFIG`, else `~/.docker`
   */
  directory?: string | undefined;
}

/**
 * Options of {@link engineSource}.
 * @group Offline sources
 */
export interface EngineSourceOptions {
  /**
   * The engine's address: `unix://`, `npipe://` or `tcp://`. With `DOCKER_TLS_VERIFY` set, `tcp://` uses TLS and the
   * certificates in `DOCKER_CERT_PATH`.
   * @defaultValue `DOCKER_HOST`, else Docker's default socket or pipe
   */
  host?: string | undefined;
  /**
   * The time limit for one image, in milliseconds.
   * @defaultValue 15000
   */
  timeoutMs?: number | undefined;
}

/** What was asked for: a name, or else an image id, which is then the `image`. */
export interface Query {
  /** Fully qualified. */
  image: string;
  reference: ImageReference | undefined;
}

export type Answer = Pick<ResolvedImage, 'digest' | 'kind' | 'platforms' | 'manifests' | 'warnings'>;

export type LookUp = (query: Query, signal: AbortSignal | undefined) => Promise<Answer>;

const DEFAULT_ENGINE_TIMEOUT_MS = 15_000;

/**
 * Finds images in a bundle, an OCI layout or the output of `docker save`: a folder, a tar or a gzipped tar.
 * The archive is read on first use, and again when it changes. Nothing is extracted.
 * @example
 * {@includeCode ../../examples/air-gap.ts}
 * @group Offline sources
 */
export function archiveSource(path: string, options: ArchiveSourceOptions = {}): ImageSource {
  checkOptions('`options`', options, ['name', 'declared']);
  const location = absolutePath(checkPath(path, 'The path of an archive'));
  const name = options.name === undefined ? undefined : parseReference(options.name);
  const { declared = false } = options;
  if (typeof declared !== 'boolean') throw invalidOption('`declared` must be true or false.');
  return recordedSource(`archive ${path}`, async () =>
    (await import('./archive.js')).archiveLookUp(location, name, declared),
  );
}

/**
 * Finds the lists that `docker manifest create` made on this machine. They have no digest until they are pushed.
 * @group Offline sources
 */
export function manifestStoreSource(options: ManifestStoreSourceOptions = {}): ImageSource {
  checkOptions('`options`', options, ['directory']);
  const { directory } = options;
  if (directory !== undefined) checkPath(directory, '`directory`');
  return recordedSource('Docker manifest store', async () =>
    (await import('./manifest-store.js')).manifestStoreLookUp(directory),
  );
}

/**
 * Finds images in a Docker Engine. It sees only the platform that this engine holds, and says so in a warning.
 * @group Offline sources
 */
export function engineSource(options: EngineSourceOptions = {}): ImageSource {
  checkOptions('`options`', options, ['host', 'timeoutMs']);
  const { host, timeoutMs = DEFAULT_ENGINE_TIMEOUT_MS } = options;
  if (host !== undefined) checkPath(host, '`host`');
  checkTimeout('timeoutMs', timeoutMs);
  return recordedSource('Docker Engine', async () => (await import('./engine.js')).engineLookUp(host, timeoutMs));
}

export function checkPath(path: unknown, what: string): string {
  if (typeof path === 'string' && path !== '' && !path.includes('\0')) return path;
  throw invalidOption(`${what} must be a string that is not empty.`);
}

function recordedSource(name: string, load: () => Promise<LookUp>): ImageSource {
  let loading: Promise<LookUp> | undefined;
  return {
    name,
    async resolve(image, options) {
      const signal = options?.signal;
      checkHooks({ signal });
      signal?.throwIfAborted();
      const query = readQuery(image);
      loading ??= load();
      const answering = loading.then((lookUp) => lookUp(query, signal));
      return { reference: query.image, ...(await raceAbort(answering, signal)), freshness: 'recorded', source: name };
    },
  };
}

function readQuery(text: string): Query {
  if (isImageId(text)) return { image: `sha256:${text.slice(-64)}`, reference: undefined };
  const reference = parseReference(text);
  return { image: formatReference(reference), reference };
}
