// The readers load on first use, so that a program with no offline source pays nothing for them.
import { resolve as absolutePath } from 'node:path';
import * as v from 'valibot';
import { invalidOption } from '../errors.js';
import { type ArchiveSource, LIST_IMAGES } from '../image/archives.js';
import type { ImageSource } from '../image/source.js';
import {
  anything,
  flagOption,
  hasMethods,
  nonEmptyText,
  oneOrMore,
  optionsObject,
  readOption,
  satisfying,
  timeLimit,
} from '../options.js';
import { type ImageReference, parseReference } from '../reference/reference.js';
import type { ArchiveReader } from './archive.js';
import { combineArchives } from './combine.js';
import type { DockerodeLike } from './engine-client.js';
import { recordedSource } from './finder.js';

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
   * Offer every platform that an image's index lists, also those that the archive does not hold.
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
   * certificates in `DOCKER_CERT_PATH`. With only `DOCKER_TLS`, it uses TLS and accepts any certificate.
   * @defaultValue `DOCKER_HOST`, else Docker's default socket or pipe
   */
  host?: string | undefined;
  /**
   * Your own dockerode instance, in place of `host`. With it, `ssh://` works too.
   * @defaultValue none
   */
  client?: DockerodeLike | undefined;
  /**
   * The time limit for one image, in milliseconds.
   * @defaultValue 15000
   */
  timeoutMs?: number | undefined;
}

const archiveSchema = optionsObject({ name: anything, declared: flagOption });
const manifestStoreSchema = optionsObject({ directory: v.optional(nonEmptyText) });
const pathsSchema = v.pipe(oneOrMore(nonEmptyText), v.nonEmpty('must not be an empty list'));
const isDockerode = (value: unknown): boolean => hasMethods('dial')((value as Partial<DockerodeLike> | null)?.modem);
const engineSchema = optionsObject({
  host: v.optional(nonEmptyText),
  client: v.optional(satisfying<DockerodeLike>(isDockerode, 'a dockerode instance')),
  timeoutMs: v.optional(timeLimit, 15_000),
});

/**
 * Finds images in a bundle, an OCI layout or the output of `docker save`: a folder, or a tar that is plain or packed with
 * gzip or zstd. The archive is read on first use, and again when it changes. Nothing is extracted.
 * @param path - Several are one source, such as one archive for each platform. Each platform then comes from the first
 * that holds it, and the answer has a digest only if all agree on it.
 * @example
 * {@includeCode ../../examples/air-gap.ts}
 * @group Offline sources
 */
export function archiveSource(path: string | readonly string[], options: ArchiveSourceOptions = {}): ImageSource {
  const { declared = false } = readOption(archiveSchema, options);
  const paths = readOption(pathsSchema, path, 'path');
  const name = options.name === undefined ? undefined : parseReference(options.name);
  const archives = paths.map((one) => singleArchive(one, name, declared));
  const [only] = archives.length === 1 ? archives : [];
  return only ?? combineArchives(archives, `archives ${paths.join(', ')}`, declared);
}

function singleArchive(path: string, name: ImageReference | undefined, declared: boolean): ArchiveSource {
  const location = absolutePath(path);
  let loading: Promise<ArchiveReader> | undefined;
  const load = (): Promise<ArchiveReader> =>
    (loading ??= import('./archive.js').then(({ archiveReader }) => archiveReader(location, name, declared)));
  return {
    ...recordedSource(`archive ${path}`, async () => (await load()).find),
    [LIST_IMAGES]: async ({ signal }) => (await load()).list(signal),
  };
}

/**
 * Finds the lists that `docker manifest create` made on this machine. They have no digest until they are pushed.
 * @group Offline sources
 */
export function manifestStoreSource(options: ManifestStoreSourceOptions = {}): ImageSource {
  const { directory } = readOption(manifestStoreSchema, options);
  return recordedSource('Docker manifest store', async () =>
    (await import('./manifest-store.js')).manifestStoreFinder(directory),
  );
}

/**
 * Finds images in a Docker Engine. It sees only the platforms that this engine holds, and says so in a warning.
 * @group Offline sources
 */
export function engineSource(options: EngineSourceOptions = {}): ImageSource {
  const { host, client, timeoutMs } = readOption(engineSchema, options);
  if (host && client) throw invalidOption('Give `host` or `client`, not both.');
  return recordedSource('Docker Engine', async () =>
    (await import('./engine.js')).engineFinder(client ?? host, timeoutMs),
  );
}
