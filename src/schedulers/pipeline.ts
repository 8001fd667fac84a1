import { messagesAt, type Warning, withPlainMessage } from '../errors.js';
import { rangesInFleet } from '../image/fleet.js';
import { platformsOfRanges } from '../image/platform-set.js';
import { formatPlatform } from '../image/platform.js';
import type { ImageUse } from '../placement/identity.js';
import { uniqueBy } from '../util/data.js';
import { applyEdits, type Edit, editsUnder } from '../util/edits.js';
import { counterpartFinder, nameOf } from './counterparts.js';
import { inMember, inPart, listMembers, type Member } from './list.js';
import type { PlacementOptions, ResolvedImagesOption } from './options.js';
import type { Placed } from './result.js';
import type { Scheduler, Unit, UnitResult } from './scheduler.js';
import { placeUnit } from './unit.js';

// Placing, for any scheduler: find the units, read each, plan where it may run, and write the plan as edits.

export interface PipelineOptions extends ResolvedImagesOption {
  previous?: unknown;
}

/** The images of a spec, or of every member of a list. */
export function findUses(scheduler: Scheduler, value: unknown, options: object): ImageUse[] {
  const members = (scheduler.hasLists && listMembers(value)) || [{ object: value, path: [] }];
  return members.flatMap((member) =>
    inMember(member, () => scheduler.find(member.object, [], options).flatMap(({ uses }) => uses)),
  );
}

/** A tool may copy a `'digest-only'` pin from the live spec. Then only the live spec's record has the tag to follow. */
export function withRunningTags(
  scheduler: Scheduler,
  uses: ImageUse[],
  options: Pick<PlacementOptions, 'pin' | 'repin'> & { previous?: unknown },
): ImageUse[] {
  const needsTags = options.repin === true || options.pin === 'remove';
  if (!needsTags || !options.previous || !uses.some(({ image }) => image.includes('@'))) return uses;
  const running = findUses(scheduler, options.previous, options);
  const tagOf = (image: string): string | undefined => running.find((use) => use.image === image)?.recordedTag;
  return uses.map((use) => ({ ...use, recordedTag: use.recordedTag ?? tagOf(use.image) }));
}

/** What there is to say about an object in which `findUses` finds nothing. */
export function warningsWithoutImages(scheduler: Scheduler, object: unknown, options: object): Warning[] {
  return placeObject(scheduler, object, { ...options, images: new Map() }).notes;
}

/** Places a spec or a list. `edits` turn `value` into the result's `spec`. */
export function place<T>(
  scheduler: Scheduler,
  value: T,
  options: PipelineOptions,
): { placed: Placed<T>; edits: Edit[] } {
  const members = scheduler.hasLists && listMembers(value);
  const { results, notes } = members
    ? placeMembers(scheduler, members, options)
    : placeObject(scheduler, value, options);
  const [only] = members || results.length > 1 ? [] : results;
  const edits = results.flatMap((result) => result.edits);
  const spec = applyEdits(value, edits);
  const platforms = results.flatMap(({ requirements }) => platformsOfRanges(rangesInFleet(requirements)));
  const warnings = results.flatMap((result) => result.warnings).concat(notes);
  const pods = members ? [] : results.flatMap(({ path, requirements }) => (path ? { path, requirements } : []));
  const placed = {
    spec,
    platforms: only ? platforms : uniqueBy(platforms, formatPlatform),
    images: results.flatMap(({ images }) => images),
    warnings: uniqueBy(warnings, ({ message }) => message).map(withPlainMessage),
    changed: spec !== value,
    ...(only && { requirements: only.requirements }),
    ...(pods.length > 0 && { pods }),
  };
  return { placed, edits };
}

interface Outcome {
  results: UnitResult[];
  /** Warnings about what was not placed. */
  notes: Warning[];
}

function placeMembers(scheduler: Scheduler, members: readonly Member[], options: PipelineOptions): Outcome {
  const objects = members.map(({ object }) => object);
  const shared = scheduler.optionsFrom?.(objects, options) ?? options;
  const live = (listMembers(options.previous) ?? []).map(({ object }) => ({ name: nameOf(object), object }));
  const counterpartsOf = counterpartFinder(live);
  const all: Outcome = { results: [], notes: [] };
  for (const member of members) {
    const found = counterpartsOf(nameOf(member.object));
    const own = { ...shared, previous: found.length === 1 ? found[0]?.object : undefined };
    const { results, notes } = inMember(member, () => placeObject(scheduler, member.object, own));
    all.results.push(...results.map((result) => ({ ...result, edits: editsUnder(member.path, result.edits) })));
    all.notes.push(...messagesAt(member.path, notes));
  }
  return all;
}

function placeObject(scheduler: Scheduler, object: unknown, options: PipelineOptions): Outcome {
  const units = scheduler.find(object, [], options);
  const notes = scheduler.unplaced?.(object, units, options) ?? [];
  let live: Unit[] | undefined;
  const results = units.flatMap((unit, at) => {
    const { part, uses } = unit;
    if (uses.length === 0) {
      notes.push(...messagesAt(part?.path ?? [], unit.warnings));
      return [];
    }
    const settings = scheduler.readSettings(options);
    live ??= options.previous ? scheduler.find(options.previous, ['previous'], options) : [];
    const previous = part ? live.find((other) => other.part?.key === part.key) : live[at];
    const placeIt = (): UnitResult => placeUnit(scheduler, { object, unit, previous }, settings, options.images);
    if (!part) return placeIt();
    const result = inPart(part.path, placeIt);
    return { ...result, path: part.path, warnings: messagesAt(part.path, result.warnings) };
  });
  return { results, notes };
}
