import type { FileOptions } from '../files/options.js';
import type { FileOutcome, PlacedFile } from '../files/placing.js';
import { optionNamesSchema } from '../schedulers/settings.js';
import { unique } from '../util/data.js';
import { readOption } from '../util/options.js';
import type { PlaceFileOptions } from './file-options.js';
import { nameToResolve } from './resolve.js';

/**
 * Places every service or workload in a Compose or stack file, in Kubernetes YAML or JSON, or in Swarm service JSON. It
 * detects the kind of file and resolves all the images in one batch. Every line that needs no change keeps its bytes.
 * The manual's [Files](../../docs/files.md) page has the details.
 * @example
 * ```ts
 * import { readFile, writeFile } from 'node:fs/promises';
 * import { placeFile } from 'image-placement';
 *
 * const { text, warnings } = await placeFile(await readFile('app.yml'), {
 *   filename: 'app.yml',
 *   fleet: ['linux/amd64', 'linux/arm64'],
 * });
 * for (const { message } of warnings) console.warn(message);
 * await writeFile('app.placed.yml', text);
 * ```
 * @param content - The file's text, or its bytes in UTF-8, or in UTF-16 with a byte order mark. The limit is 64 MiB.
 * @returns The text of the placed file, with a result for each service or workload.
 * @throws A {@link PlacementError}, in the same cases as {@link placeService} and {@link placeWorkload}. The code is
 * also `INVALID_SPEC` if the file cannot be parsed, and `TOO_LARGE` if it is too large. A message about a place in the
 * file starts with the file's name and the line, and the error's `path` starts at the top of the document.
 * @example A stack file with a variable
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
 * Lists the images that placing a file would resolve, with the file's variables expanded. Pass the list to
 * {@link saveBundle} or {@link resolveImages}.
 * @example
 * ```ts
 * import { findImagesInFile } from 'image-placement';
 *
 * const stack = 'services: { web: { image: "nginx:${TAG}" } }';
 * const images = await findImagesInFile(stack, { env: { TAG: '1.27' } });
 * console.log(images); // [ 'nginx:1.27' ]
 * ```
 * @param content - The file's text or bytes, as for {@link placeFile}.
 * @param options - Give the same values that you will place with. With `repin`, a pinned image is listed by its tag.
 * @returns The image names, without duplicates.
 * @throws A {@link PlacementError}, such as `INVALID_SPEC` for a malformed file or `INVALID_OPTION` for a malformed
 * option. A message about the file starts with its name and the line.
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
