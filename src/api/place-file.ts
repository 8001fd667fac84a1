import { unique } from '../data.js';
import type { FileOptions } from '../files/options.js';
import type { FileOutcome } from '../files/placing.js';
import type { PlacedFile } from '../files/result.js';
import { readOption } from '../options.js';
import { optionNamesSchema } from '../schedulers/settings.js';
import type { PlaceFileOptions } from './file-options.js';
import { nameToResolve } from './resolve.js';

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
  const { DeploymentFile, placeFiles } = await import('./place-files.js');
  const file = await DeploymentFile.read(content, options);
  const [{ placed, errors }] = (await placeFiles([file], options)) as [FileOutcome];
  if (errors[0]) throw errors[0];
  return placed;
}

/**
 * Lists the images that placing a file would resolve, with its variables expanded. Pass them to {@link saveBundle} or
 * {@link resolveImages}.
 * @param content - The file's text or bytes, as for {@link placeFile}.
 * @param options - Those that you will place with. With `repin`, a pinned image is listed by its tag.
 * @throws {@link PlacementError} whose message starts with the file and line.
 * @group Placing
 */
export async function findImagesInFile(
  content: string | Uint8Array,
  options: Pick<PlaceFileOptions, keyof FileOptions | 'repin' | 'overrides' | 'customResources' | 'signal'> = {},
): Promise<string[]> {
  readOption(optionNamesSchema, options);
  const { DeploymentFile } = await import('./place-files.js');
  const { placeables } = await DeploymentFile.read(content, options);
  return unique(
    placeables.flatMap(({ uses, variableImages }) => [
      ...uses.map((use) => nameToResolve(use, options)),
      ...variableImages,
    ]),
  );
}
