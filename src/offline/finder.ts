import { raceAbort } from '../abort.js';
import type { ImageSource, ResolvedImage } from '../image/source.js';
import { flawWarnings, type ImageShape } from '../image/walk.js';
import { readOption, signalOption } from '../options.js';
import { formatReference, type ImageReference, isImageId, parseReference } from '../reference/reference.js';

/** The image to find. For an image id, `image` is that id and there is no `reference`. */
export interface ImageQuery {
  /** Fully qualified. */
  image: string;
  reference: ImageReference | undefined;
}

export type FoundImage = Pick<ResolvedImage, 'digest' | 'platforms' | 'warnings'> & ImageShape;

/** What each offline source implements. */
export type FindImage = (query: ImageQuery, signal: AbortSignal | undefined) => Promise<FoundImage>;

/** Makes an image source whose finder is loaded on first use. */
export function recordedSource(name: string, load: () => Promise<FindImage>): ImageSource {
  let loading: Promise<FindImage> | undefined;
  return {
    name,
    async resolve(image, options) {
      const signal = readOption(signalOption, options?.signal, 'signal');
      signal?.throwIfAborted();
      const query = readQuery(image);
      loading ??= load();
      const answering = loading.then((find) => find(query, signal));
      const { flaws, ...found } = await raceAbort(answering, signal);
      const warnings = [...found.warnings, ...flawWarnings(flaws, query.image)];
      return { reference: query.image, ...found, warnings, freshness: 'recorded', source: name };
    },
  };
}

function readQuery(text: string): ImageQuery {
  if (isImageId(text)) return { image: `sha256:${text.slice(-64)}`, reference: undefined };
  const reference = parseReference(text);
  return { image: formatReference(reference), reference };
}
