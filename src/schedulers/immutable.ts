import { getIn, sameValue } from '../data.js';
import { applyEdits } from '../edits.js';
import { isRecoverable, PlacementError } from '../errors.js';
import type { ImageDecision } from '../placement/decide.js';
import type { PlacementSettings } from '../placement/settings.js';
import { splitReference } from '../reference/reference.js';
import type { FixedPlacement, Unit, UnitResult } from './scheduler.js';

// A scheduler refuses to change the placement of some live objects, such as a Kubernetes Pod or Job.

export function keptImages({ uses }: Unit, { images }: FixedPlacement): ImageDecision[] {
  return uses.map(({ image }, at) => {
    const { digest } = splitReference(images[at] ?? '');
    return { image, decidedBy: 'previous', ...(digest && { digest }) };
  });
}

/** Gives `kept`, which has a warning, unless placing afresh gives the same spec or `repin` moves an image. */
export function keepFixed(
  object: unknown,
  { uses }: Unit,
  kept: UnitResult,
  placeAfresh: () => UnitResult,
  { repin, fallbackFor }: PlacementSettings,
): UnitResult {
  try {
    const fresh = placeAfresh();
    const [keptSpec, freshSpec] = [applyEdits(object, kept.edits), applyEdits(object, fresh.edits)];
    const movesImage = repin && uses.some(({ path }) => getIn(keptSpec, path) !== getIn(freshSpec, path));
    return movesImage || sameValue(keptSpec, freshSpec) ? fresh : kept;
  } catch (error) {
    if (!(error instanceof PlacementError)) throw error;
    const { code, image } = error;
    const mayStay =
      code === 'NO_COMMON_PLATFORM' || (isRecoverable(error) && fallbackFor(image ?? '', error) !== 'reject');
    if (!mayStay) throw error;
    const message = `Placing it afresh would fail, so it keeps its previous placement. ${error.message}`;
    return {
      ...kept,
      images: kept.images.map((decision) => (decision.image === image ? { ...decision, error } : decision)),
      warnings: [...kept.warnings, { code: 'USED_PREVIOUS', message, ...(image && { image }) }],
    };
  }
}
