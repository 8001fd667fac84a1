import { resolve as absolutePath } from 'node:path';
import * as v from 'valibot';
import { invalidOption } from '../errors.js';
import { type ImageReference, parseReference } from '../image/reference.js';
import type { ImageSource } from '../image/source.js';
import {
  flagOption,
  hasMethods,
  nonEmptyText,
  oneOrMore,
  optionsObject,
  readOption,
  satisfying,
  timeLimit,
} from '../util/options.js';
import type { ArchiveReader } from './archive/archive.js';
import { offlineSource } from './archive/finder.js';
import { type ArchiveSource, combineArchives, LIST_IMAGES } from './archive/listable.js';
import type { DockerodeLike } from './engine/connection.js';

// The public offline sources. Their readers load on first use, so a program that has none does not load them.

/**
 * Options of {@link archiveSource}.
 * @group Offline sources
 */
export interface ArchiveSourceOptions {
  /**
   * The name for an image that the archive does not name, as when buildx wrote it with no `--tag`. Images that have
   * only a tag, as skopeo writes them, are found under this repository with their own tags.
   * @defaultValue none
   */
  name?: string | undefined;
  /**
   * If `true`, an image has every platform that its index lists, also those that the archive does not hold.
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
   * Your own dockerode instance, to use in place of `host`. With it, `ssh://` works too.
   * @defaultValue none
   */
  client?: DockerodeLike | undefined;
  /**
   * The time limit for one image, in milliseconds.
   * @defaultValue `15000`
   */
  timeoutMs?: number | undefined;
}

const archiveSchema = optionsObject({ name: v.optional(nonEmptyText), declared: flagOption });
const manifestStoreSchema = optionsObject({ directory: v.optional(nonEmptyText) });
const pathsSchema = v.pipe(oneOrMore(nonEmptyText), v.nonEmpty('must not be an empty list'));
const isDockerode = (value: unknown): boolean => hasMethods('dial')((value as Partial<DockerodeLike> | null)?.modem);
const engineSchema = optionsObject({
  host: v.optional(nonEmptyText),
  client: v.optional(satisfying<DockerodeLike>(isDockerode, 'a dockerode instance')),
  timeoutMs: v.optional(timeLimit, 15_000),
});

/**
 * Makes a source that finds images in a bundle from {@link saveBundle}, an OCI layout, or the output of `docker save`.
 * The archive is read on first use, and again when it changes. Nothing is extracted.
 * @example
 * ```ts
 * import { archiveSource, placeWorkload } from 'image-placement';
 *
 * const pod = { containers: [{ name: 'web', image: 'nginx:1.27' }] };
 * const { spec } = await placeWorkload(pod, {
 *   sources: [archiveSource('bundle.tar')],
 * });
 * ```
 * @param path - A folder, or a tar that is plain or packed with gzip or zstd. A list of paths, such as one archive for
 * each platform, makes one source. Each platform then comes from the first archive that holds it, and the answer has a
 * digest only if all the archives agree on it.
 * @returns A source for the `sources` option.
 * @throws A {@link PlacementError} with the code `INVALID_OPTION` for a malformed argument, or `INVALID_REFERENCE` for
 * a malformed `name`. A missing or damaged archive is not noticed until an image is resolved, which then fails with
 * `INVALID_ARCHIVE`.
 * @example Save a bundle, and place from it
 * {@includeCode ../../examples/air-gap.ts}
 * @group Offline sources
 */
export function archiveSource(path: string | readonly string[], options: ArchiveSourceOptions = {}): ImageSource {
  const { name: given, declared = false } = readOption(archiveSchema, options);
  const paths = readOption(pathsSchema, path, 'path');
  const name = given === undefined ? undefined : parseReference(given);
  const archives = paths.map((one) => singleArchive(one, name, declared));
  const [only] = archives.length === 1 ? archives : [];
  return only ?? combineArchives(archives, `archives ${paths.join(', ')}`, declared);
}

function singleArchive(path: string, name: ImageReference | undefined, declared: boolean): ArchiveSource {
  const location = absolutePath(path);
  let loading: Promise<ArchiveReader> | undefined;
  const load = (): Promise<ArchiveReader> =>
    (loading ??= import('./archive/archive.js').then(({ archiveReader }) => archiveReader(location, name, declared)));
  return {
    ...offlineSource(`archive ${path}`, async () => (await load()).find),
    [LIST_IMAGES]: async ({ signal }) => (await load()).list(signal),
  };
}

/**
 * Makes a source that finds the lists which `docker manifest create` made on this machine. Its answers have no digest,
 * because a list gets one only when it is pushed.
 * @example
 * ```ts
 * import { manifestStoreSource, resolveImages } from 'image-placement';
 *
 * const answers = await resolveImages(['example/web:1'], {
 *   sources: [manifestStoreSource()],
 * });
 * console.log(answers.get('example/web:1'));
 * ```
 * @returns A source for the `sources` option.
 * @throws A {@link PlacementError} with the code `INVALID_OPTION` if an option is malformed. Resolving a name that the
 * store does not have fails with `NOT_FOUND`.
 * @group Offline sources
 */
export function manifestStoreSource(options: ManifestStoreSourceOptions = {}): ImageSource {
  const { directory } = readOption(manifestStoreSchema, options);
  return offlineSource('Docker manifest store', async () =>
    (await import('./archive/manifest-store.js')).manifestStoreFinder(directory),
  );
}

/**
 * Makes a source that finds images in a Docker Engine. It sees only the platforms that this engine holds, so each
 * answer has a `LOCAL_IMAGE` warning.
 * @example
 * ```ts
 * import { engineSource, placeService } from 'image-placement';
 *
 * const service = {
 *   Name: 'web',
 *   TaskTemplate: { ContainerSpec: { Image: 'web:dev' } },
 * };
 * const { spec } = await placeService(service, {
 *   sources: [engineSource()],
 * });
 * ```
 * @returns A source for the `sources` option.
 * @throws A {@link PlacementError} with the code `INVALID_OPTION` if an option is malformed, or if you give both `host`
 * and `client`. The engine is not contacted until an image is resolved.
 * @group Offline sources
 */
export function engineSource(options: EngineSourceOptions = {}): ImageSource {
  const { host, client, timeoutMs } = readOption(engineSchema, options);
  if (host && client) throw invalidOption('Give `host` or `client`, not both.');
  return offlineSource('Docker Engine', async () =>
    (await import('./engine/engine.js')).engineFinder(client ?? host, timeoutMs),
  );
}
