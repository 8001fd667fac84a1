// The readers load on first use, so that a program with no offline source pays nothing for them.
import { resolve as absolutePath } from 'node:path';
import * as v from 'valibot';
import type { ImageSource } from '../image/source.js';
import { anything, flagOption, nonEmptyText, optionsObject, readOption, timeLimit } from '../options.js';
import { parseReference } from '../reference/reference.js';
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
   * The time limit for one image, in milliseconds.
   * @defaultValue 15000
   */
  timeoutMs?: number | undefined;
}

const archiveSchema = optionsObject({ name: anything, declared: flagOption });
const manifestStoreSchema = optionsObject({ directory: v.optional(nonEmptyText) });
const engineSchema = optionsObject({ host: v.optional(nonEmptyText), timeoutMs: v.optional(timeLimit, 15_000) });

/**
 * Finds images in a bundle, an OCI layout or the output of `docker save`: a folder, a tar or a gzipped tar.
 * The archive is read on first use, and again when it changes. Nothing is extracted.
 * @example
 * {@includeCode ../../examples/air-gap.ts}
 * @group Offline sources
 */
export function archiveSource(path: string, options: ArchiveSourceOptions = {}): ImageSource {
  const { declared = false } = readOption(archiveSchema, options);
  const location = absolutePath(readOption(nonEmptyText, path, 'path'));
  const name = options.name === undefined ? undefined : parseReference(options.name);
  return recordedSource(`archive ${path}`, async () =>
    (await import('./archive.js')).archiveFinder(location, name, declared),
  );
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
 * Finds images in a Docker Engine. It sees only the platform that this engine holds, and says so in a warning.
 * @group Offline sources
 */
export function engineSource(options: EngineSourceOptions = {}): ImageSource {
  const { host, timeoutMs } = readOption(engineSchema, options);
  return recordedSource('Docker Engine', async () => (await import('./engine.js')).engineFinder(host, timeoutMs));
}
