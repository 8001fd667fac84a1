import { optionName, type Warning } from '../errors.js';
import { fleetHosts } from '../image/fleet.js';
import { describeHosts, type HostSet } from '../image/platform-set.js';
import type { ImageAnswers } from '../image/source.js';
import type { ImageDecision } from '../placement/decision.js';
import { type HistoryEntry, runningImages, unrecordedImages } from '../placement/history.js';
import { type Plan, planPlacement } from '../placement/plan.js';
import type { PlacementSettings } from '../placement/settings.js';
import { uniqueBy } from '../util/data.js';
import { keepFixed, keptImages } from './immutable.js';
import type { Reading, Scheduler, Unit, UnitResult, Written } from './scheduler.js';

export interface Placing {
  /** The object that holds the unit. */
  object: unknown;
  unit: Unit;
  /** The same unit in the live object. */
  previous: Unit | undefined;
}

/** Reads one unit, plans where it may run, and writes the plan as edits. */
export function placeUnit(
  scheduler: Scheduler,
  placing: Placing,
  settings: PlacementSettings,
  answers: ImageAnswers,
): UnitResult {
  const { object, unit, previous } = placing;
  const fleet = settings.fleet && { fleet: fleetHosts(settings.fleet) };
  const reading = scheduler.read(unit, settings);
  const { isolation } = reading;
  const toResult = (written: Written, hosts: HostSet, images: ImageDecision[], first: Warning[] = []): UnitResult => ({
    edits: written.edits,
    images,
    warnings: [...first, ...unit.warnings, ...(previous?.warnings ?? []), ...reading.warnings, ...written.warnings],
    requirements: { hosts: hosts.map((range) => ({ ...range })), isolation, ...fleet, ...written.requirements },
  });

  function placeAfresh(chosen = settings): UnitResult {
    const plan = planPlacement({
      uses: unit.uses,
      answers,
      history: historyOf(scheduler, placing, settings, reading),
      settings: chosen,
      isolation,
      own: reading.restrictions,
      restrictionsOf: (rules) => scheduler.fallbackRestrictions?.(rules, settings) ?? [],
    });
    const outcomes = plan.decisions.map(({ outcome }) => outcome);
    const images = uniqueBy(outcomes, ({ image }) => image);
    const written = scheduler.write(reading, plan, previous);
    // A live unit with no record may already be placed correctly. In an outage we cannot check, so we leave it alone.
    const staysAsItIs = !previous && !unit.record && outcomes.some(({ decidedBy }) => decidedBy === 'previous');
    return toResult(
      staysAsItIs ? { ...written, edits: [], warnings: [...written.warnings, ...leftOpen(plan)] } : written,
      plan.fleet?.unbounded ?? plan.hosts,
      images,
      plan.warnings,
    );
  }

  const fixed = scheduler.fixedPlacement?.(reading, previous);
  if (!fixed) return placeAfresh();
  const kept = toResult(fixed, fixed.hosts, keptImages(unit, fixed));
  return keepFixed({ object, unit, fixed, kept, placeAfresh, settings });
}

function leftOpen({ fleet }: Plan): Warning[] {
  if (!fleet?.unfit.length) return [];
  const message = `This must stay off ${describeHosts(fleet.unfit)}, but a live object with no record is not changed during an outage. Place it again afterwards, or pass ${optionName('previous')}.`;
  return [{ code: 'UNCONSTRAINED', message }];
}

/** What is known about the images from earlier placements, those of the live unit first. */
function historyOf(
  scheduler: Scheduler,
  { unit, previous }: Placing,
  settings: PlacementSettings,
  { isolation, restrictions }: Reading,
): HistoryEntry[] {
  const own = scheduler.recorded(unit, isolation);
  const live = previous ?? (settings.fleet && unit.isLive && !unit.record ? unit : undefined);
  if (!live) return own;
  const running = runningImages(live.frozenUses ?? live.uses, scheduler.recorded(live, isolation));
  if (!settings.fleet || live.record) return [...running, ...own];
  const liveReading = scheduler.read(live, settings);
  const before = [...liveReading.restrictions, ...(liveReading.replaced ?? [])];
  return [...unrecordedImages(running, fleetHosts(settings.fleet), before, restrictions), ...own];
}
