import { raceAbort } from '../abort.js';
import { isFields, isList, unique } from '../data.js';
import { invalidOption, isOutage, isRecoverable, moreTelling, PlacementError } from '../errors.js';
import { isImageId, parseReference } from '../reference/reference.js';
import type { AbortOptions, ImageSource, ResolvedImage } from './source.js';

/**
 * For each image as it was written, its answer or the reason that there is none.
 * @group Resolving images
 */
export type ImageAnswers = ReadonlyMap<string, ResolvedImage | PlacementError>;

/**
 * Reported each time that an image is finished, whether or not it resolved.
 * @group Resolving images
 */
export interface ResolveProgress {
  /** The image that finished. */
  image: string;
  /** How many have finished. */
  done: number;
  /** How many distinct images there are. */
  total: number;
}

/**
 * Where to look images up.
 * @group Resolving images
 */
export interface ResolveOptions extends AbortOptions {
  /**
   * Tried in order until one answers. A function chooses them for each image.
   * @defaultValue a new {@link RegistryClient} for this call
   */
  sources?: readonly ImageSource[] | ((image: string) => readonly ImageSource[]) | undefined;
  /**
   * Called as each image finishes.
   * @defaultValue none
   */
  onProgress?: ((progress: ResolveProgress) => void) | undefined;
}

type Sources = NonNullable<ResolveOptions['sources']>;

/** All images start at once: each source bounds its own work, and a dead one must cost one timeout, not one a batch. */
export async function resolveFrom(
  sources: Sources,
  images: Iterable<string>,
  { signal, onProgress }: ResolveOptions,
): Promise<Map<string, ResolvedImage | PlacementError>> {
  signal?.throwIfAborted();
  if (typeof images !== 'object' || !(Symbol.iterator in Object(images))) {
    throw invalidOption('Give the images as a list, such as ["nginx:1.27"].');
  }
  if (typeof sources !== 'function') checkSources(sources);
  const names = unique(images);
  let done = 0;
  const answers = names.map(async (image) => {
    const answer = await resolveOne(sources, image, signal);
    done += 1;
    onProgress?.({ image, done, total: names.length });
    return [image, answer] as const;
  });
  return new Map(await raceAbort(Promise.all(answers), signal));
}

async function resolveOne(
  sources: Sources,
  image: string,
  signal: AbortSignal | undefined,
): Promise<ResolvedImage | PlacementError> {
  try {
    if (!isImageId(image)) parseReference(image);
  } catch (error) {
    return error as PlacementError;
  }
  let failure: PlacementError | undefined;
  for (const source of typeof sources === 'function' ? checkSources(sources(image)) : sources) {
    try {
      const answer = await source.resolve(image, { signal });
      return failure && isOutage(failure) ? afterOutage(answer, failure, image) : answer;
    } catch (error) {
      signal?.throwIfAborted();
      // Anything else is a bug in the source, which a fallback must not hide.
      if (!(error instanceof PlacementError)) throw error;
      if (!isRecoverable(error)) return error;
      failure = moreTelling(failure, error);
    }
  }
  return (
    failure ?? new PlacementError('NOT_FOUND', `No source was given for ${image}. Add one to \`sources\`.`, { image })
  );
}

function afterOutage(answer: ResolvedImage, { code, message }: PlacementError, image: string): ResolvedImage {
  const text = `${answer.source} answered for ${image} because an earlier source is down. ${message}`;
  return {
    ...answer,
    warnings: [...answer.warnings, { code: 'SOURCE_OUTAGE', message: text, image }],
    outage: { code, message },
  };
}

function checkSources(sources: readonly ImageSource[]): readonly ImageSource[] {
  const given: unknown = sources;
  if (isList(given) && given.every((source) => isFields(source) && typeof source.resolve === 'function')) {
    return sources;
  }
  throw invalidOption('`sources` must be a list of image sources, or a function that returns one.');
}
