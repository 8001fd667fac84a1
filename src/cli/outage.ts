import type { CallSettings } from '../api/options.js';
import { isOutage, PlacementError } from '../errors.js';
import type { FileOutcome, PendingSpec } from '../files/placing.js';
import { runningImages } from '../placement/decision.js';
import { isSameImage, tryIdentify } from '../placement/identity.js';
import { findUses, liveSpecs } from '../schedulers/pipeline.js';
import { unique } from '../util/data.js';
import { count, listSome } from '../util/text.js';

const IMAGES_SHOWN = 20;

/** A guess must not be stored, and a check that saw no image must not pass. What is known to be running is no guess. */
export function outageError(outcomes: readonly FileOutcome[], settings: CallSettings): PlacementError | undefined {
  const unchecked = outcomes
    .flatMap(({ results }) => [...results])
    .flatMap(([pending, { images }]) =>
      images.flatMap(({ image, decidedBy, source, error }) => {
        if (!error || !isOutage(error) || settings.fallbackOn.includes(error.code)) return [];
        // With a `source`, a stale cache or an archive has answered, and the user asked for that.
        if (source || decidedBy === 'override') return [];
        // A file's own record keeps a placement too, but does not show that the image runs.
        return decidedBy === 'previous' && isRunning(pending, image) ? [] : { image, error };
      }),
    );
  const images = unique(unchecked.map(({ image }) => image));
  const codes = unique(unchecked.map(({ error }) => error.code));
  if (!codes[0]) return undefined;
  const keep =
    (settings.cluster ?? settings.previous) ? '' : ', or pass --cluster or --previous to keep what is deployed';
  return new PlacementError(
    codes[0],
    `An outage left ${count(images.length, 'image')} unchecked: ${listSome(images, IMAGES_SHOWN)}. ` +
      `Run this again when it is over${keep}. To accept an unchecked placement, pass --offline or --fallback-on ${codes.join()}.`,
  );
}

function isRunning({ placeable: { scheduler }, previous, settings }: PendingSpec, image: string): boolean {
  const [spec] = liveSpecs(scheduler, previous);
  const running = spec ? runningImages(findUses(scheduler, spec, settings), []) : [];
  const wanted = tryIdentify(image);
  return running.some(({ identity }) => wanted && isSameImage(wanted, identity));
}
