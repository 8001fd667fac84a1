import { PlacementError } from '../../errors.js';
import { formatReference, type ImageReference, isImageId, parseReference } from '../../image/reference.js';
import type { ImageSource, ResolvedImage } from '../../image/source.js';
import { unusableImage } from '../../image/verified.js';
import { flawWarnings, type ImageShape } from '../../image/walk.js';
import { raceAbort } from '../../util/abort.js';
import { noContent, type VerifyContext } from '../verify/context.js';
import { readSourceOptions, verifyImage } from '../verify/verify.js';

// What the offline sources share. This file loads with the package, so it must import no archive code.

/** The image to find. For an image id, `image` is that id and there is no `reference`. */
export interface ImageQuery {
  /** Fully qualified. */
  image: string;
  reference: ImageReference | undefined;
}

export type FoundImage = Pick<ResolvedImage, 'digest' | 'platforms' | 'warnings'> &
  ImageShape & {
    /** Absent if the source cannot show what an image holds. */
    context?: VerifyContext;
    /** Replaces `verifyImage` for this image. */
    verify?: typeof verifyImage;
  };

/** What each offline source implements. */
export type FindImage = (query: ImageQuery, signal: AbortSignal | undefined) => Promise<FoundImage>;

/** Makes an image source from a finder, which is loaded on first use. */
export function offlineSource(name: string, load: () => Promise<FindImage>): ImageSource {
  let loading: Promise<FindImage> | undefined;
  return {
    name,
    async resolve(image, options) {
      const { signal, settings } = readSourceOptions(options);
      signal?.throwIfAborted();
      const query = readQuery(image);
      loading ??= load();
      const answering = loading.then((find) => find(query, signal));
      const { flaws, context = noContent(name), verify = verifyImage, ...found } = await raceAbort(answering, signal);
      const warnings = [...found.warnings, ...flawWarnings(flaws, query.image)];
      const answer: ResolvedImage = { reference: query.image, ...found, warnings, freshness: 'recorded', source: name };
      const checked = await verify(answer, context, settings, signal);
      if (checked.platforms.length === 0) throw unusableImage(checked, image);
      return checked;
    },
  };
}

function readQuery(text: string): ImageQuery {
  if (isImageId(text)) return { image: `sha256:${text.slice(-64)}`, reference: undefined };
  const reference = parseReference(text);
  return { image: formatReference(reference), reference };
}

/** The archive does not list the image. Any other `NOT_FOUND` means that it is listed, but incomplete or ambiguous. */
export class NotListed extends PlacementError {}
