import { isRecoverable, PlacementError, type Warning } from '../errors.js';
import { hostsInFleet } from '../image/fleet.js';
import { describeHosts, intersect, isWithin, withoutLevels } from '../image/platform-set.js';
import { splitReference } from '../image/reference.js';
import type { ImageDecision } from '../placement/decision.js';
import type { PlacementSettings } from '../placement/settings.js';
import { getIn, sameValue } from '../util/data.js';
import { applyEdits } from '../util/edits.js';
import type { FixedPlacement, Unit, UnitResult } from './scheduler.js';

// A scheduler refuses to change the placement of some live objects, such as a Kubernetes Pod or Job.

export function keptImages({ uses }: Unit, { images }: FixedPlacement): ImageDecision[] {
  return uses.map(({ image }, at) => {
    const { digest } = splitReference(images[at] ?? '');
    return { image, decidedBy: 'previous', ...(digest && { digest }) };
  });
}

export interface Keeping {
  object: unknown;
  unit: Unit;
  fixed: FixedPlacement;
  /** The result that changes no placement. It has a warning which says so. */
  kept: UnitResult;
  placeAfresh: (settings?: PlacementSettings) => UnitResult;
  settings: PlacementSettings;
}

/** Places a live unit afresh if its scheduler would take that, and otherwise keeps it as it is. */
export function keepFixed(keeping: Keeping): UnitResult {
  const { fixed, kept, placeAfresh, settings } = keeping;
  try {
    const fresh = placeAfresh();
    return acceptedResult(keeping, fresh) ?? (fixed.mustFit ? checkFit(kept, fresh) : kept);
  } catch (error) {
    if (!(error instanceof PlacementError) || !fixed.isUnchanged) throw error;
    const { code, image } = error;
    const mayStay =
      (code === 'NO_COMMON_PLATFORM' && !fixed.mustFit) ||
      (isRecoverable(error) && settings.fallbackFor(image ?? '', error) !== 'reject');
    if (!mayStay) throw error;
    const message = `Placing it afresh would fail, so it keeps its previous placement. ${error.message}`;
    return {
      ...kept,
      images: kept.images.map((decision) => (decision.image === image ? { ...decision, error } : decision)),
      warnings: [...kept.warnings, { code: 'USED_PREVIOUS', message, ...(image && { image }) }],
    };
  }
}

function acceptedResult(keeping: Keeping, fresh: UnitResult): UnitResult | undefined {
  const { object, unit, fixed, kept, placeAfresh, settings } = keeping;
  const [keptSpec, freshSpec] = [applyEdits(object, kept.edits), applyEdits(object, fresh.edits)];
  const movesImage = unit.uses.some(({ path }) => getIn(keptSpec, path) !== getIn(freshSpec, path));
  const isReplaced = movesImage && settings.repin && fixed.mayBeReplaced;
  if (isReplaced || sameValue(keptSpec, freshSpec) || fixed.accepts(fresh.edits)) return fresh;
  if (!movesImage || settings.repin) return undefined;
  // A Job that has not started can take a new placement, but no pin.
  const unpinned = placeAfresh({ ...settings, pin: false });
  const verb = settings.pin === 'remove' ? 'unpin' : 'pin';
  const message = `The images of an existing Job cannot change, so they were not ${verb}ned. Create it anew to ${verb} them.`;
  const warnings: Warning[] = [...unpinned.warnings, { code: 'PLACEMENT_IMMUTABLE', message }];
  return fixed.accepts(unpinned.edits) ? { ...unpinned, warnings } : undefined;
}

/** For a unit that was never placed, or has new images: they must run somewhere in the placement that it has. */
function checkFit(kept: UnitResult, fresh: UnitResult): UnitResult {
  const [staysOn, runsOn] = [hostsInFleet(kept.requirements), hostsInFleet(fresh.requirements)];
  const hosts = intersect(runsOn, staysOn);
  const needs = `Its images need ${describeHosts(runsOn)}`;
  if (hosts.length === 0) {
    const message = `No node can run this: it exists already, and must stay on ${describeHosts(staysOn)}. ${needs}. Create it anew, or use other images.`;
    throw new PlacementError('NO_COMMON_PLATFORM', message, {
      image: fresh.images.length === 1 ? fresh.images[0]?.image : undefined,
    });
  }
  const risk = isWithin(staysOn, withoutLevels(runsOn)) ? '' : ` ${needs}, and nothing keeps it there.`;
  const immutable = kept.warnings.filter(({ code }) => code === 'PLACEMENT_IMMUTABLE');
  const warnings = [
    ...fresh.warnings,
    ...immutable.map((warning) => ({ ...warning, message: warning.message + risk })),
  ];
  return { ...fresh, edits: kept.edits, warnings, requirements: { ...fresh.requirements, hosts } };
}
