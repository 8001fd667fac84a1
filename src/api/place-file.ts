import type { FileOptions, FilePlacementOptions } from '../files/options.js';
import type { PlacedFile } from '../files/result.js';
import type { ResolveOptions } from '../image/resolve.js';
import { checkOptionNames } from '../placement/settings.js';
import { resolveImages, resolveSpecs } from './place.js';

/**
 * Options of {@link placeFile}.
 * @group Placing
 */
export interface PlaceFileOptions extends FileOptions, FilePlacementOptions, ResolveOptions {}

/**
 * Places every service or workload in a Compose or stack file, in Kubernetes YAML or JSON, or in Swarm service JSON.
 * The kind is detected, all images are resolved in one batch, and every line that needs no change keeps its bytes.
 * @param content - The file's text, or its bytes in UTF-8, UTF-16 or Latin-1. At most 64 MiB.
 * @throws {@link PlacementError} whose message starts with the file and line, and whose `path` starts at the document.
 * @example
 * {@includeCode ../../examples/place-file.ts}
 * @group Placing
 */
export async function placeFile(content: string | Uint8Array, options: PlaceFileOptions = {}): Promise<PlacedFile> {
  checkOptionNames(options);
  const [{ DeploymentFile }, { pauser }] = await Promise.all([
    import('../files/deployment-file.js'),
    import('../yaml/pause.js'),
  ]);
  const file = await DeploymentFile.read(content, options, pauser(options.signal));
  file.checkOptions(options);
  const { targets } = file;
  const images = await resolveSpecs(
    targets.map(({ spec }) => spec),
    options,
  );
  // A digest that comes from a variable cannot be moved, so its own platforms are needed.
  const unmoved = targets.flatMap(({ variableImages }) => variableImages).filter((image) => !images.has(image));
  return file.place(
    unmoved.length > 0 ? new Map([...images, ...(await resolveImages(unmoved, options))]) : images,
    options,
  );
}
