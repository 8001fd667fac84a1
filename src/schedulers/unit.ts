import { hasCode, isRecoverable, orErrors, orThrow, PlacementError, type Warning } from '../errors.js';
import { fleetRanges, rangesInFleet } from '../image/fleet.js';
import {
  ANY_PLATFORM,
  describeRanges,
  intersect,
  isWithin,
  type PlatformSet,
  withoutLevels,
} from '../image/platform-set.js';
import { splitReference } from '../image/reference.js';
import type { ImageAnswers } from '../image/source.js';
import {
  type HistoryEntry,
  type ImageDecision,
  runningImages,
  unrecordedCompatibility,
} from '../placement/decision.js';
import type { ImageUse } from '../placement/identity.js';
import { mergeNotes, verdictsOf } from '../placement/notes.js';
import { keptDigestWarnings } from '../placement/pin.js';
import { type Plan, planPlacement } from '../placement/plan.js';
import type { PlacementSettings } from '../placement/settings.js';
import { getIn, sameValue, uniqueBy } from '../util/data.js';
import { applyEdits } from '../util/edits.js';
import { checkSelectedNodes, namedNodeRestrictions, withoutTainted } from './known-nodes.js';
import { isReplacedAnyway, keptPlacement, liveUnit, unitAfter, withoutHeldBack } from './live.js';
import type { FixedPlacement, Placing, Reading, Scheduler, Unit, UnitResult, Written } from './scheduler.js';

/** Reads one unit, plans where it may run, and writes the plan as edits. On failure, returns the errors instead. */
export function placeUnit(
  scheduler: Scheduler,
  placing: Placing,
  settings: PlacementSettings,
  answers: ImageAnswers,
): UnitResult | PlacementError[] {
  return orErrors(() => readPlanWrite(scheduler, placing, settings, answers));
}

function readPlanWrite(
  scheduler: Scheduler,
  placing: Placing,
  settings: PlacementSettings,
  answers: ImageAnswers,
): UnitResult | PlacementError[] {
  const { object, unit, previous } = placing;
  const fleet = settings.fleet && { fleet: fleetRanges(settings.fleet) };
  const reading = scheduler.read(unit, settings);
  const { isolation } = reading;
  const toResult = (
    written: Written,
    ranges: PlatformSet,
    images: ImageDecision[],
    first: Warning[] = [],
  ): UnitResult => ({
    edits: written.edits,
    images,
    warnings: [
      ...first,
      ...unit.warnings,
      ...(previous?.warnings ?? []),
      ...reading.warnings,
      ...written.warnings,
      ...keptDigestWarnings(unit.uses, settings),
    ],
    requirements: { hosts: ranges.map((range) => ({ ...range })), isolation, ...fleet, ...written.requirements },
  });

  const live = placing.isFix ? undefined : liveUnit(scheduler, placing);
  const update = live && { scheduler, placing, settings, live };
  let lastPlan: Plan | undefined;

  function write(plan: Plan): Written {
    const written = scheduler.write(reading, plan, previous);
    if (!settings.nodeFacts?.givesFleet || !plan.fleet?.unfit.length) return written;
    // Which taints keep it off a node depends on the tolerations that were just written.
    const placed = unitAfter({ scheduler, placing, settings }, written.edits);
    const leaner = withoutTainted(plan, scheduler, { placed, earlier: live ?? unit }, settings);
    return leaner === plan ? written : scheduler.write(reading, leaner, previous);
  }

  function placeAfresh(chosen = settings): UnitResult | PlacementError[] {
    const recorded = scheduler.recorded(unit, isolation);
    const plan = planPlacement({
      uses: unit.uses,
      answers,
      history: [...liveHistory(scheduler, placing, settings, reading), ...recorded],
      recorded,
      notes: mergeNotes(mergeNotes(unit.notes, previous?.notes), verdictsOf(placing.past?.notes)),
      isReplacedAnyway: () => update !== undefined && isReplacedAnyway(update),
      settings: chosen,
      isolation,
      own: [...reading.restrictions, ...namedNodeRestrictions(scheduler, unit, settings)],
      restrictionsOf: (rules) => scheduler.fallbackRestrictions?.(rules, settings) ?? [],
    });
    if (Array.isArray(plan)) return plan;
    lastPlan = plan;
    const outcomes = plan.decisions.map(({ outcome }) => outcome);
    const fresh = write(plan);
    const placed = (): Unit => unitAfter({ scheduler, placing, settings }, fresh.edits);
    fresh.warnings.push(...checkSelectedNodes(plan, scheduler, placed, settings));
    const kept = update && keptPlacement(update, reading, plan, fresh.edits);
    return toResult(
      kept ? { ...fresh, edits: kept.edits, warnings: [...fresh.warnings, ...kept.warnings] } : fresh,
      withoutHeldBack(plan.fleet?.unbounded ?? plan.ranges, kept),
      uniqueBy(outcomes, ({ image }) => image),
      plan.warnings,
    );
  }

  const fixed = scheduler.fixedPlacement?.(reading, previous);
  const result = fixed
    ? keepFixed({
        object,
        unit,
        fixed,
        kept: toResult(fixed, fixed.ranges, keptImages(unit, fixed)),
        placeAfresh,
        settings,
      })
    : placeAfresh();
  if (Array.isArray(result) || placing.isFix || !(live ?? unit.record)) return result;
  const placed = unitAfter({ scheduler, placing, settings }, result.edits);
  return { ...result, restarts: scheduler.updates?.restarts(placed, live, lastPlan) };
}

/** What the live unit, and the one before it, say about their images. */
function liveHistory(
  scheduler: Scheduler,
  { unit, previous, past }: Placing,
  settings: PlacementSettings,
  { isolation, restrictions }: Reading,
): HistoryEntry[] {
  function historyOf(live: Unit): HistoryEntry[] {
    const uses = live.skippedUses ?? live.uses;
    const running = runningImages(uses, scheduler.recorded(live, isolation));
    if (running.every(({ compatibility }) => compatibility)) return running;
    // A record for another isolation still describes its images, so they do not count as unrecorded.
    const described = runningImages(uses, scheduler.recorded(live, 'hyperv'));
    const asItStands = scheduler.read({ ...live, record: undefined }, settings);
    const before = [...asItStands.restrictions, ...(asItStands.replaced ?? [])];
    const compatibility = unrecordedCompatibility(
      settings.fleet ? fleetRanges(settings.fleet) : ANY_PLATFORM,
      before,
      restrictions,
    );
    return running.map((entry, at) =>
      described[at]?.compatibility ? entry : { ...entry, compatibility, isUnrecorded: true },
    );
  }
  const live = previous ?? (unit.isLive && !unit.record ? unit : undefined);
  return [
    ...(live ? historyOf(live) : []),
    ...(past ? historyOf(past) : []).map((entry) => ({ ...entry, isPast: true })),
  ];
}

// A scheduler refuses to change the placement of some live objects, such as a Kubernetes Pod or Job.

function keptImages({ uses }: Unit, { images }: FixedPlacement): ImageDecision[] {
  return uses.map(({ image }, at) => {
    const { digest } = splitReference(images[at] ?? '');
    return { image, decidedBy: 'previous', ...(digest && { digest }) };
  });
}

interface FixedUnit {
  object: unknown;
  unit: Unit;
  fixed: FixedPlacement;
  /** The result that changes no placement. It has a warning which says so. */
  kept: UnitResult;
  placeAfresh: (settings?: PlacementSettings) => UnitResult | PlacementError[];
  settings: PlacementSettings;
}

/** Places a live unit afresh if its scheduler would take that, and otherwise keeps it as it is. */
function keepFixed(fixedUnit: FixedUnit): UnitResult | PlacementError[] {
  const { fixed, kept, placeAfresh, settings } = fixedUnit;
  const result = orErrors(() => {
    const fresh = placeAfresh();
    if (Array.isArray(fresh)) return fresh;
    return acceptedResult(fixedUnit, fresh) ?? (fixed.mustFit ? checkFit(kept, fresh) : kept);
  });
  if (!Array.isArray(result) || !fixed.isUnchanged) return result;
  const mayStay = (error: PlacementError): boolean =>
    (error.code === 'NO_COMMON_PLATFORM' && !fixed.mustFit) ||
    (isRecoverable(error) && settings.fallbackFor(error.image ?? '', error) !== 'reject');
  const [error] = result;
  if (!error || !mayStay(error)) return result.filter((each) => !mayStay(each));
  const { image } = error;
  const message = `Placing it afresh would fail, so it keeps its previous placement. ${error.message}`;
  return {
    ...kept,
    images: kept.images.map((decision) => (decision.image === image ? { ...decision, error } : decision)),
    warnings: [...kept.warnings, { code: 'USED_PREVIOUS', message, ...(image && { image }) }],
  };
}

function acceptedResult(fixedUnit: FixedUnit, fresh: UnitResult): UnitResult | undefined {
  const { object, unit, fixed, kept, placeAfresh, settings } = fixedUnit;
  const [keptSpec, freshSpec] = [applyEdits(object, kept.edits), applyEdits(object, fresh.edits)];
  const movesImage = unit.uses.some(({ path }) => getIn(keptSpec, path) !== getIn(freshSpec, path));
  const isReplaced = movesImage && settings.repin && fixed.mayBeReplaced;
  if (isReplaced || sameValue(keptSpec, freshSpec) || fixed.accepts(fresh.edits)) return fresh;
  if (!movesImage || settings.repin) return undefined;
  // A Job that has not started can take a new placement, but no pin.
  const unpinned = orThrow(placeAfresh({ ...settings, pin: false }));
  const verb = settings.pin === 'remove' ? 'unpin' : 'pin';
  const message = `The images of this object cannot change, so they were not ${verb}ned. Create it anew to ${verb} them.`;
  const warnings: Warning[] = [...unpinned.warnings, { code: 'PLACEMENT_IMMUTABLE', message }];
  return fixed.accepts(unpinned.edits) ? { ...unpinned, warnings } : undefined;
}

/** For a unit that was never placed, or has new images: they must run somewhere in the placement that it has. */
function checkFit(kept: UnitResult, fresh: UnitResult): UnitResult {
  const [staysOn, runsOn] = [rangesInFleet(kept.requirements), rangesInFleet(fresh.requirements)];
  const ranges = intersect(runsOn, staysOn);
  const needs = `Its images need ${describeRanges(runsOn)}`;
  if (ranges.length === 0) {
    const message = `No node can run this: it exists already, and must stay on ${describeRanges(staysOn)}. ${needs}. Create it anew, or use other images.`;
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
  return { ...fresh, edits: kept.edits, warnings, requirements: { ...fresh.requirements, hosts: ranges } };
}

// The skip annotation and label freeze a unit: none of its images is looked up, and nothing in it is edited.

export function saysSkip(value: unknown): boolean {
  return value === 'true' || value === true;
}

/** A unit as it is once skipped. It warns if the unit still has what we wrote for other images. */
export function asSkipped<U extends Unit>(unit: U, recorded: readonly HistoryEntry[]): U {
  return { ...unit, uses: [], skippedUses: unit.uses, warnings: stalePlacement(unit.uses, recorded) };
}

function stalePlacement(uses: readonly ImageUse[], recorded: readonly HistoryEntry[]): Warning[] {
  const other =
    recorded.length > 0 ? runningImages(uses, recorded).find(({ compatibility }) => !compatibility) : undefined;
  if (other?.written === undefined) return [];
  const message = `${other.written} is skipped, but keeps the placement that we wrote for another image. Place it once without the skip mark, or remove our record and what it lists.`;
  return [{ code: 'STALE_PLACEMENT', message, image: other.written }];
}

/** A skipped object may be malformed without failing the call. */
export function unlessInvalid<T>(find: () => T[]): T[] {
  try {
    return find();
  } catch (error) {
    if (hasCode(error, 'INVALID_SPEC')) return [];
    throw error;
  }
}
