import type { FileOutcome, PlacedFile } from '../files/placing.js';
import type { RuntimeClassLike } from '../schedulers/kubernetes/runtime-class.js';
import type { KubernetesOptions } from '../schedulers/kubernetes/settings.js';
import type { PlacementOptions, SwarmWindowsOptions } from '../schedulers/options.js';
import { unique } from '../util/data.js';
import { type CallOptions, readOptions } from './options.js';
import { nameToResolve } from './resolve.js';

/**
 * How to read a file.
 * @group Placing
 */
export interface FileOptions {
  /**
   * The values of variables such as `${TAG:-1}`. Pass `process.env` to see what `docker stack deploy` will see, but
   * only for a file that you trust: an image's name can send any variable to a host that the file chooses.
   * @defaultValue `{}`
   */
  env?: Readonly<Record<string, string | undefined>> | undefined;
  /**
   * The name that messages use for the file. No file is opened.
   * @defaultValue none, so messages give only the line
   */
  filename?: string | undefined;
}

/**
 * How to place a file. Each service or workload takes the options that its scheduler can use.
 * @group Placing
 */
export interface FilePlacementOptions extends PlacementOptions, KubernetesOptions {
  /**
   * How Windows images are matched to the builds of your nodes.
   * @defaultValue `{}`
   */
  windows?: SwarmWindowsOptions | undefined;
  /**
   * What to do with `Placement.Platforms` in Swarm service JSON that this package did not write. `'narrow'` takes them
   * as your own limit, and narrows the result by them. `'replace'` takes them as the Docker CLI's, and replaces them.
   * @defaultValue `'narrow'`
   */
  existingPlatforms?: 'narrow' | 'replace' | undefined;
  /**
   * The cluster's RuntimeClasses. If the file has a class of the same name, that one is used, since applying the file
   * replaces the cluster's.
   * @defaultValue `[]`
   */
  runtimeClasses?: readonly RuntimeClassLike[] | undefined;
}

/**
 * Options of {@link placeFile}.
 * @group Placing
 */
export interface PlaceFileOptions extends FileOptions, FilePlacementOptions, CallOptions {
  /**
   * What is deployed at present. With it, a registry outage changes nothing, and a Job keeps its placement. Give live
   * objects, the last placed file, or what `kubectl get -o yaml`, `helm get manifest` or `docker service inspect`
   * prints. Each service and workload is found there by its kind, name and namespace.
   * @defaultValue none
   */
  previous?: string | Uint8Array | object | readonly (string | Uint8Array | object)[] | undefined;
}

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
  const settings = readOptions(options);
  // Loaded on first use, because the YAML parser is slow to import.
  const { DeploymentFile, placeFiles } = await import('./place-files.js');
  const file = await DeploymentFile.read(content, settings);
  const [{ placed, errors }] = (await placeFiles([file], settings)) as [FileOutcome];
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
  options: Pick<
    PlaceFileOptions,
    keyof FileOptions | 'pin' | 'repin' | 'overrides' | 'customResources' | 'signal'
  > = {},
): Promise<string[]> {
  const settings = readOptions(options);
  const { DeploymentFile } = await import('./place-files.js');
  const { uses } = await DeploymentFile.read(content, settings);
  return unique(uses.map((use) => nameToResolve(use, settings)));
}
