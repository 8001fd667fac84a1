import { isFields, unique } from '../data.js';
import { invalidOption } from '../errors.js';
import type { ContentSource } from '../image/content.js';
import type { ResolveProgress } from '../image/resolve.js';
import type { AbortOptions } from '../image/source.js';
import type { SavedImage } from '../offline/bundle.js';
import { checkPath } from '../offline/sources.js';
import { checkHooks, checkOptions } from '../options.js';
import { withOwnClient } from '../registry/client.js';

/**
 * Options of {@link saveBundle}.
 * @group Offline sources
 */
export interface SaveBundleOptions extends AbortOptions {
  /**
   * Where the manifests and configs come from.
   * @defaultValue a {@link RegistryClient} for this call
   */
  registry?: ContentSource | undefined;
  /**
   * Called as each image is read or fails.
   * @defaultValue none
   */
  onProgress?: ((progress: ResolveProgress) => void) | undefined;
}

/**
 * Saves the indexes, manifests and configs of images, with no layers, as an OCI image layout in a tar, which
 * {@link archiveSource} reads. The same images give the same bytes, in whatever order they are listed.
 * @returns The images in the bundle, sorted by name.
 * @throws {@link PlacementError} that names every image that failed. An existing file is then left as it was.
 * @example
 * {@includeCode ../../examples/air-gap.ts}
 * @group Offline sources
 */
export async function saveBundle(
  images: Iterable<string>,
  path: string,
  options: SaveBundleOptions = {},
): Promise<SavedImage[]> {
  checkHooks(checkOptions('`options`', options, ['registry', 'signal', 'onProgress']));
  const { registry, signal, onProgress } = options;
  const names = typeof images === 'object' && Symbol.iterator in Object(images) ? unique(images) : [];
  if (names.length === 0 || names.some((name) => typeof name !== 'string'))
    throw invalidOption('A bundle needs a list of at least one image, such as ["nginx:1.27"].');
  checkPath(path, 'The path of a bundle');
  const given: unknown = registry;
  const methods = isFields(given) ? [given.getManifest, given.getConfig] : [undefined];
  if (given !== undefined && methods.some((method) => typeof method !== 'function')) {
    throw invalidOption('`registry` must be a RegistryClient, or have its getManifest and getConfig.');
  }
  signal?.throwIfAborted();
  const { writeBundle } = await import('../offline/bundle.js');

  let done = 0;
  const onDone = (image: string): void => onProgress?.({ image, done: ++done, total: names.length });
  const write = (source: ContentSource): Promise<SavedImage[]> => writeBundle(names, path, source, signal, onDone);
  return registry ? write(registry) : withOwnClient(write);
}
