import type { PlacementError } from '../errors.js';
import type { ImageAnswers, ResolvedImage } from '../image/source.js';
import { type ImageUse, tagToFollow } from '../placement/identity.js';
import { movesPin, needsTagAnswer } from '../placement/pin.js';
import type { PlacementOptions } from '../schedulers/options.js';
import { optionNamesSchema } from '../schedulers/settings.js';
import { RegistryClient } from '../sources/registry/client.js';
import type { RegistryClientOptions } from '../sources/registry/options.js';
import { resolveFrom, type ResolveOptions, type Sources } from '../sources/resolve.js';
import { readOption } from '../util/options.js';

/**
 * Finds the digest and the platforms of many images at once. An image that fails does not fail the call.
 * @example
 * ```ts
 * import { PlacementError, resolveImages } from 'image-placement';
 *
 * const answers = await resolveImages(['nginx:1.27', 'redis:7']);
 * for (const [image, answer] of answers) {
 *   if (answer instanceof PlacementError) console.error(answer.message);
 *   else console.log(image, answer.digest, answer.platforms);
 * }
 * ```
 * @param images - The image names, written as in a spec. A name that appears twice is resolved once.
 * @returns A map from each name, as you wrote it, to what was found or to the error that says why nothing was.
 * @throws A {@link PlacementError} with the code `INVALID_OPTION` if an argument or an option is malformed.
 * @example A complete program
 * {@includeCode ../../examples/resolve-images.ts}
 * @group Resolving images
 */
export async function resolveImages(
  images: Iterable<string>,
  options: ResolveOptions = {},
): Promise<Map<string, ResolvedImage | PlacementError>> {
  readOption(optionNamesSchema, options);
  return usingSources(options, (sources) => resolveFrom(sources, images, options));
}

type BatchOptions = ResolveOptions & Pick<PlacementOptions, 'pin' | 'repin'>;

/** Resolves, in one batch, all that placing these images needs. */
export function resolveUses(uses: readonly ImageUse[], options: BatchOptions): Promise<ImageAnswers> {
  return usingSources(options, (sources) =>
    resolveWith(uses, options, (names) => resolveFrom(sources, names, options)),
  );
}

/** The same, with the caller's own way to resolve a batch of names. */
export async function resolveWith(
  uses: readonly ImageUse[],
  options: BatchOptions,
  resolve: (names: string[]) => Promise<ImageAnswers>,
): Promise<ImageAnswers> {
  const answers = await resolve(uses.map((use) => nameToResolve(use, options)));
  const more = uses.flatMap((use) => secondName(use, answers, options) ?? []).filter((name) => !answers.has(name));
  return more.length > 0 ? new Map([...answers, ...(await resolve(more))]) : answers;
}

/** The name that has to be resolved too, now that the answer for the first is known. */
function secondName(use: ImageUse, answers: ImageAnswers, options: BatchOptions): string | undefined {
  const answer = answers.get(nameToResolve(use, options));
  if (options.pin === 'remove') return needsTagAnswer(answer) ? tagToFollow(use.image, use.recordedTag) : undefined;
  // If `repin` cannot follow a tag, the old digest stays.
  return movesPin(answer, options.pin ?? false) ? undefined : use.image;
}

export function nameToResolve({ image, recordedTag }: ImageUse, { repin }: BatchOptions): string {
  return (repin ? tagToFollow(image, recordedTag) : undefined) ?? image;
}

export function usingSources<T>({ sources }: ResolveOptions, work: (sources: Sources) => Promise<T>): Promise<T> {
  return sources === undefined ? withClient({}, (registry) => work([registry])) : work(sources);
}

export type ClientWork<T> = (client: RegistryClient) => Promise<T>;

/** Makes a client for one piece of work, and closes it afterwards. */
export async function withClient<T>(options: RegistryClientOptions, work: ClientWork<T>): Promise<T> {
  const client = new RegistryClient(options);
  try {
    return await work(client);
  } finally {
    await client.close();
  }
}
