import type { FileOptions, FilePlacementOptions } from '../files/options.js';
import type { PlacedFile } from '../files/result.js';
import type { ResolveOptions } from '../image/resolve.js';
import { readOption } from '../options.js';
import { optionNamesSchema } from '../schedulers/settings.js';
import { resolveImages, resolveUses } from './resolve.js';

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
  readOption(optionNamesSchema, options);
  // Loaded on first use, because the YAML parser is slow to import.
  const { DeploymentFile } = await import('../files/deployment-file.js');
  const file = await DeploymentFile.read(content, options);
  const placing = file.checkOptions(options);
  const images = await resolveUses(file.uses, options);
  // `repin` cannot move a digest that comes from a variable, so that digest has to be resolved too.
  const unmoved = file.variableImages.filter((image) => !images.has(image));
  const more = unmoved.length > 0 ? await resolveImages(unmoved, options) : [];
  return file.place({ ...placing, images: new Map([...images, ...more]) });
}
