import * as v from 'valibot';
import { withoutLogin } from '../image/reference.js';
import type { AbortOptions } from '../image/source.js';
import { verifyOption, type VerifyOption } from '../image/verify-option.js';
import type { ContentSource, SavedImage } from '../sources/archive/bundle.js';
import type { ResolveProgress } from '../sources/resolve.js';
import { isIterable, isList, unique } from '../util/data.js';
import { batchOptions, hasMethods, nonEmptyText, optionsObject, readOption, satisfying } from '../util/options.js';
import { withClient } from './resolve.js';

/**
 * Options of {@link saveBundle}.
 * @group Offline sources
 */
export interface SaveBundleOptions extends AbortOptions, VerifyOption {
  /**
   * The client that fetches the manifests and configs.
   * @defaultValue a new {@link RegistryClient} for this call
   */
  registry?: ContentSource | undefined;
  /**
   * A function that is called each time an image has been read or has failed.
   * @defaultValue none
   */
  onProgress?: ((progress: ResolveProgress) => void) | undefined;
}

const isContentSource = hasMethods('getManifest', 'getConfig');
const optionsSchema = optionsObject({
  registry: v.optional(satisfying(isContentSource, 'a RegistryClient, or have its getManifest and getConfig')),
  verify: verifyOption,
  ...batchOptions,
});
const namesSchema = satisfying<string[]>(
  (names) => isList(names) && names.length > 0 && names.every((name) => typeof name === 'string'),
  'a list of at least one image, such as ["nginx:1.27"]',
);

/**
 * Saves what placing needs to know about images, so that {@link archiveSource} can answer where no registry can be
 * reached. The bundle is an OCI image layout in a tar, with the indexes, manifests and configs but no layers. The same
 * images give the same bytes, in whatever order they are listed. With `verify: 'content'`, the bundle also carries what
 * the check found.
 * @example
 * ```ts
 * import { saveBundle } from 'image-placement';
 *
 * const saved = await saveBundle(['nginx:1.27', 'redis:7'], 'bundle.tar');
 * for (const { reference, digest } of saved) {
 *   console.log(reference, digest);
 * }
 * ```
 * @param images - The names of one or more images.
 * @param path - The file to write. An existing file is replaced only if it is a bundle, or empty.
 * @returns The images in the bundle, sorted by name.
 * @throws A {@link PlacementError} that names every image that failed. An existing file is then left as it was. The
 * code is `INVALID_ARCHIVE` if the file cannot be written, and `INVALID_OPTION` if an argument is malformed.
 * @example Save a bundle, and place from it
 * {@includeCode ../../examples/air-gap.ts}
 * @group Offline sources
 */
export async function saveBundle(
  images: Iterable<string>,
  path: string,
  options: SaveBundleOptions = {},
): Promise<SavedImage[]> {
  readOption(optionsSchema, options);
  const { registry, signal, onProgress, verify } = options;
  const names = readOption(namesSchema, isIterable(images) ? unique(images) : [], 'images');
  readOption(nonEmptyText, path, 'path');
  signal?.throwIfAborted();
  const { writeBundle } = await import('../sources/archive/bundle.js');

  let done = 0;
  const onDone = (image: string): void =>
    onProgress?.({ image: withoutLogin(image), done: ++done, total: names.length });
  const write = (source: ContentSource): Promise<SavedImage[]> =>
    writeBundle(names, path, source, { signal, verify }, onDone);
  return registry ? write(registry) : withClient({}, write);
}
