import { uniqueBy } from '../data.js';
import { applyEdits, type Edit, editsUnder } from '../edits.js';
import type { Warning } from '../errors.js';
import type { ImageDecision } from '../placement/decide.js';
import { runningImages } from '../placement/history.js';
import { planPlacement } from '../placement/plan.js';
import type { ImageUse } from '../placement/use.js';
import { type HostSet, platformsOfHosts } from '../platform/hosts.js';
import { formatPlatform } from '../platform/platform.js';
import { keepFixed, keptImages } from './immutable.js';
import { inMember, listMembers, type Member, previousFinder } from './list.js';
import type { ResolvedImagesOption } from './options.js';
import type { Placed } from './result.js';
import type { Scheduler, UnitResult, Written } from './scheduler.js';

// Placing, for any scheduler: find the units, read each, plan where it may run, and write the plan as edits.

export interface PipelineOptions extends ResolvedImagesOption {
  previous?: unknown;
}

/** The images of a spec, or of every member of a list. */
export function findUses(scheduler: Scheduler, value: unknown): ImageUse[] {
  const members = (scheduler.hasLists && listMembers(value)) || [{ object: value, path: [] }];
  return members.flatMap((member) =>
    inMember(member, () => scheduler.find(member.object, []).flatMap(({ uses }) => uses)),
  );
}

/** Places a spec or a list. `edits` turn `value` into the result's `spec`. */
export function place<T>(
  scheduler: Scheduler,
  value: T,
  options: PipelineOptions,
): { placed: Placed<T>; edits: Edit[] } {
  const members = scheduler.hasLists && listMembers(value);
  const results = members ? placeMembers(scheduler, members, options) : placeObject(scheduler, value, options);
  const [only] = members || results.length > 1 ? [] : results;
  const edits = results.flatMap((result) => result.edits);
  const spec = applyEdits(value, edits);
  const platforms = results.flatMap(({ requirements }) => platformsOfHosts(requirements.hosts));
  const warnings = results.flatMap((result) => result.warnings);
  const placed = {
    spec,
    platforms: only ? platforms : uniqueBy(platforms, formatPlatform),
    images: results.flatMap(({ images }) => images),
    warnings: uniqueBy(warnings, ({ message }) => message),
    changed: spec !== value,
    ...(only && { requirements: only.requirements }),
  };
  return { placed, edits };
}

function placeMembers(scheduler: Scheduler, members: readonly Member[], options: PipelineOptions): UnitResult[] {
  const objects = members.map(({ object }) => object);
  const shared = scheduler.optionsFrom?.(objects, options) ?? options;
  const previousOf = previousFinder(listMembers(options.previous) ?? []);
  return members.flatMap((member) => {
    const own = { ...shared, previous: previousOf(member.object) };
    const results = inMember(member, () => placeObject(scheduler, member.object, own));
    return results.map((result) => ({ ...result, edits: editsUnder(member.path, result.edits) }));
  });
}

function placeObject(scheduler: Scheduler, object: unknown, options: PipelineOptions): UnitResult[] {
  return scheduler.find(object, []).flatMap((unit, at) => {
    if (unit.uses.length === 0) return [];
    const settings = scheduler.readSettings(options);
    const previous = options.previous ? scheduler.find(options.previous, ['previous'])[at] : undefined;
    const reading = scheduler.read(unit, settings);
    const { isolation } = reading;
    const toResult = (
      written: Written,
      hosts: HostSet,
      images: ImageDecision[],
      first: Warning[] = [],
    ): UnitResult => ({
      edits: written.edits,
      images,
      warnings: [...first, ...unit.warnings, ...(previous?.warnings ?? []), ...reading.warnings, ...written.warnings],
      requirements: { hosts: hosts.map((range) => ({ ...range })), isolation, ...written.requirements },
    });

    function placeAfresh(): UnitResult {
      const running = previous ? runningImages(previous.uses, scheduler.recorded(previous, isolation)) : [];
      const plan = planPlacement({
        uses: unit.uses,
        answers: options.images,
        history: [...running, ...scheduler.recorded(unit, isolation)],
        settings,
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
    return keepFixed(object, unit, toResult(fixed, fixed.hosts, keptImages(unit, fixed)), placeAfresh, settings);
  });
}
