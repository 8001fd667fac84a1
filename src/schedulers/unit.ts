import { uniqueBy } from '../data.js';
import type { Warning } from '../errors.js';
import type { ImageAnswers } from '../image/resolve.js';
import type { ImageDecision } from '../placement/decide.js';
import { runningImages } from '../placement/history.js';
import { planPlacement } from '../placement/plan.js';
import type { PlacementSettings } from '../placement/settings.js';
import type { HostSet } from '../platform/hosts.js';
import { keepFixed, keptImages } from './immutable.js';
import type { Scheduler, Unit, UnitResult, Written } from './scheduler.js';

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
  { object, unit, previous }: Placing,
  settings: PlacementSettings,
  answers: ImageAnswers,
): UnitResult {
  const reading = scheduler.read(unit, settings);
  const { isolation } = reading;
  const toResult = (written: Written, hosts: HostSet, images: ImageDecision[], first: Warning[] = []): UnitResult => ({
    edits: written.edits,
    images,
    warnings: [...first, ...unit.warnings, ...(previous?.warnings ?? []), ...reading.warnings, ...written.warnings],
    requirements: { hosts: hosts.map((range) => ({ ...range })), isolation, ...written.requirements },
  });

  function placeAfresh(chosen = settings): UnitResult {
    const running = previous
      ? runningImages(previous.frozenUses ?? previous.uses, scheduler.recorded(previous, isolation))
      : [];
    const plan = planPlacement({
      uses: unit.uses,
      answers,
      history: [...running, ...scheduler.recorded(unit, isolation)],
      settings: chosen,
      isolation,
      own: reading.restrictions,
      restrictionsOf: (rules) => scheduler.fallbackRestrictions?.(rules, settings) ?? [],
    });
    const outcomes = plan.decisions.map(({ outcome }) => outcome);
    const images = uniqueBy(outcomes, ({ image }) => image);
    return toResult(scheduler.write(reading, plan, previous), plan.hosts, images, plan.warnings);
  }

  const fixed = scheduler.fixedPlacement?.(reading, previous);
  if (!fixed) return placeAfresh();
  const kept = toResult(fixed, fixed.hosts, keptImages(unit, fixed));
  return keepFixed({ object, unit, fixed, kept, placeAfresh, settings });
}
