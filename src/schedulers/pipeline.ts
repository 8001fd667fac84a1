import {
  type FieldPath,
  formatPath,
  invalidOption,
  messagesAt,
  PlacementError,
  type Warning,
  withPlainMessage,
} from '../errors.js';
import { rangesInFleet } from '../image/fleet.js';
import { platformsOfRanges } from '../image/platform-set.js';
import { formatPlatform } from '../image/platform.js';
import type { ImageAnswers } from '../image/source.js';
import { type ImageUse, withReadOnly } from '../placement/identity.js';
import type { FallbackSetting, PlacementSettings, Settings } from '../placement/settings.js';
import { withoutStalePin } from '../placement/take-notes.js';
import { cached, uniqueBy } from '../util/data.js';
import { applyEdits, type Edit, editsUnder } from '../util/edits.js';
import { counterpartFinder } from './counterparts.js';
import { itemsOfList, refuseOtherKinds } from './detect.js';
import { settingsFromNodes } from './known-nodes.js';
import type { Placed } from './result.js';
import type { Member, Scheduler, Unit, UnitResult } from './scheduler.js';
import { placeUnit } from './unit.js';

// Placing, for any scheduler: find the units, read each, plan where it may run, and write the plan as edits.

/** What placing a spec needs beside the settings. */
export interface PlacingInput {
  answers: ImageAnswers;
  /** The live spec, or the list of them. */
  previous: unknown;
  /** The images whose names must stay as they are. */
  readOnlyImages?: readonly string[];
  /** What differs for each item of a list, in their order. */
  items?: readonly Partial<PlacingInput>[];
}

/** Fills in a scheduler's defaults. Fails if the fallback has nothing for that scheduler. */
export function settingsFor<S extends Settings>(scheduler: Scheduler, settings: S): S & PlacementSettings {
  const { pinsShortNames = false, usesContainerd = false, localBuildAdvice, fallbackField } = scheduler;
  const { fallback } = settings;
  function inOwnTerms(given: FallbackSetting): ReturnType<PlacementSettings['fallbackFor']> {
    if (typeof given !== 'object') return given;
    const [{ platforms }, rules] = [given, given.rules[fallbackField ?? '']];
    if (platforms ?? rules) return { platforms, rules, assumed: true };
    const fields = ['platforms', fallbackField ?? []].flat().map((field) => `\`fallback.${field}\``);
    const problem = `has nothing that this scheduler can use. Give ${fields.join(' or ')}, or 'unconstrained' or 'reject'`;
    throw invalidOption(`\`fallback\` ${problem}.`, ['fallback']);
  }
  // A fixed fallback is checked now, because an outage is the worst time to find that it is of no use.
  const fixed = typeof fallback === 'function' ? undefined : inOwnTerms(fallback);
  const fallbackFor: PlacementSettings['fallbackFor'] = (image, error) =>
    typeof fallback === 'function' ? inOwnTerms(fallback(image, error)) : fixed;
  const own = { pinsShortNames, usesContainerd, localBuildAdvice, fallbackFor };
  return { ...settings, ...pinning(scheduler, settings), ...settingsFromNodes(scheduler, settings), ...own };
}

function pinning(
  { defaultPin }: Scheduler,
  { pin, isFile }: Settings,
): Pick<PlacementSettings, 'pin' | 'pinsByDefault'> {
  // A file gets a new pin only on request.
  const pinsByDefault = defaultPin === 'live';
  return { pin: pin ?? (isFile && pinsByDefault ? 'kept' : defaultPin), pinsByDefault };
}

/** The images that a unit means. Those in `readOnly` must stay as they are written. */
function usesToPlace(
  scheduler: Scheduler,
  unit: Unit,
  settings: Settings,
  readOnly: readonly string[] = [],
): ImageUse[] {
  const uses = withReadOnly(unit.uses, readOnly);
  if (!(unit.record ?? unit.notes) || !uses.some(({ image }) => image.includes('@'))) return uses;
  const recorded = scheduler.recorded(unit, 'hyperv');
  return uses.map((use) => withoutStalePin(use, unit.notes, recorded, pinning(scheduler, settings)));
}

export function findUnits(scheduler: Scheduler, spec: unknown, at: FieldPath, settings: Settings): Unit[] {
  refuseOtherKinds(scheduler, spec, at);
  return scheduler.find(spec, at, settings);
}

/** The images of a spec, or of every item of a list. */
export function findUses(
  scheduler: Scheduler,
  value: unknown,
  settings: Settings,
  readOnly?: readonly string[],
): ImageUse[] {
  return (itemsOfList(scheduler, value) ?? [{ object: value, path: [] }]).flatMap(({ object, path }) =>
    inMember(path, () =>
      findUnits(scheduler, object, [], settings).flatMap((unit) => usesToPlace(scheduler, unit, settings, readOnly)),
    ),
  );
}

/** A tool may copy a `'digest-only'` pin from the live spec. Then only the live spec's record has the tag to follow. */
export function withRunningTags(
  scheduler: Scheduler,
  uses: ImageUse[],
  previous: unknown,
  settings: Settings,
): ImageUse[] {
  const needsTags = settings.repin || settings.pin === 'remove';
  if (!needsTags || !previous || !uses.some(({ image }) => image.includes('@'))) return uses;
  const running = findUses(scheduler, liveSpecs(scheduler, previous)[0], settings);
  const tagOf = (image: string): string | undefined => running.find((use) => use.image === image)?.recordedTag;
  return uses.map((use) => ({ ...use, recordedTag: use.recordedTag ?? tagOf(use.image) }));
}

/** The spec of `previous`, and then the one before it if `previous` is a live object that keeps that. */
export function liveSpecs(scheduler: Scheduler, previous: unknown): [spec: unknown, past?: unknown] {
  const kind = scheduler.recognise(previous);
  const [member] = kind?.role === 'live' ? (kind.members?.(previous) ?? []) : [];
  return member ? [member.object, kind?.pastSpec?.(previous)] : [previous];
}

/** What there is to say about a spec in which `findUses` finds nothing. */
export function warningsWithoutImages(scheduler: Scheduler, spec: unknown, settings: Settings): Warning[] {
  return placeSpec(scheduler, spec, settings, { answers: new Map(), previous: undefined }).notes;
}

/** Places a spec or a list. `edits` turn `value` into the result's `spec`. On failure, returns the errors instead. */
export function place<T>(
  scheduler: Scheduler,
  value: T,
  settings: Settings,
  input: PlacingInput,
): { placed: Placed<T>; edits: Edit[] } | PlacementError[] {
  const items = itemsOfList(scheduler, value);
  const { results, notes, errors } = items
    ? placeItems(scheduler, items, settings, input)
    : placeSpec(scheduler, value, settings, input);
  if (errors.length > 0) return errors;
  const [only] = items || results.length > 1 ? [] : results;
  const edits = results.flatMap((result) => result.edits);
  const spec = applyEdits(value, edits);
  const platforms = results.flatMap(({ requirements }) => platformsOfRanges(rangesInFleet(requirements)));
  const warnings = results.flatMap((result) => result.warnings).concat(notes);
  const pods = items ? [] : results.flatMap(({ path, requirements }) => (path ? { path, requirements } : []));
  const restarts = results.flatMap((result) => result.restarts ?? []);
  const placed = {
    spec,
    platforms: only ? platforms : uniqueBy(platforms, formatPlatform),
    images: results.flatMap(({ images }) => images),
    warnings: uniqueBy(warnings, ({ message }) => message).map(withPlainMessage),
    changed: spec !== value,
    ...(restarts.length > 0 && { restarts: restarts.includes(true) }),
    ...(only && { requirements: only.requirements }),
    ...(pods.length > 0 && { pods }),
  };
  return { placed, edits };
}

interface Outcome {
  results: UnitResult[];
  /** Warnings about what was not placed. */
  notes: Warning[];
  errors: PlacementError[];
}

function placeItems(scheduler: Scheduler, items: readonly Member[], given: Settings, input: PlacingInput): Outcome {
  const objects = items.map(({ object }) => object);
  const settings = scheduler.settingsFrom?.(objects, given) ?? given;
  const live = itemsOfList(scheduler, input.previous) ?? [];
  const counterpartsOf = counterpartFinder(live.map(({ object }) => ({ name: scheduler.identify(object), object })));
  const all: Outcome = { results: [], notes: [], errors: [] };
  for (const [at, { object, path }] of items.entries()) {
    const found = counterpartsOf(scheduler.identify(object));
    const own = { ...input, previous: found.length === 1 ? found[0]?.object : undefined, ...input.items?.[at] };
    const { results, notes, errors } = inMember(path, () => placeSpec(scheduler, object, settings, own));
    all.results.push(...results.map((result) => ({ ...result, edits: editsUnder(path, result.edits) })));
    all.notes.push(...messagesAt(path, notes));
    all.errors.push(...errors.map((error) => atMember(path, error)));
  }
  return all;
}

/** The specs of one list or file share one settings object, because live.ts caches its work by that object. */
const completed = new WeakMap<Settings, Map<Scheduler, PlacementSettings>>();

function placeSpec(scheduler: Scheduler, object: unknown, given: Settings, input: PlacingInput): Outcome {
  const units = findUnits(scheduler, object, [], given);
  const outcome: Outcome = { results: [], notes: scheduler.unplaced?.(object, units, given) ?? [], errors: [] };
  let versions: Unit[][] | undefined;
  for (const [at, unit] of units.entries()) {
    const { part } = unit;
    if (unit.uses.length === 0) {
      outcome.notes.push(...messagesAt(part?.path ?? [], unit.warnings));
      continue;
    }
    const settings = cached(
      cached(completed, given, () => new Map<Scheduler, PlacementSettings>()),
      scheduler,
      () => settingsFor(scheduler, given),
    );
    versions ??= liveSpecs(scheduler, input.previous).map((spec) =>
      spec ? findUnits(scheduler, spec, ['previous'], given) : [],
    );
    const [previous, past] = versions.map((live) =>
      part ? live.find((other) => other.part?.key === part.key) : live[at],
    );
    const uses = usesToPlace(scheduler, unit, given, input.readOnlyImages);
    const result = placeUnit(scheduler, { object, unit: { ...unit, uses }, previous, past }, settings, input.answers);
    if (Array.isArray(result)) outcome.errors.push(...result.map((error) => (part ? atPart(part.path, error) : error)));
    else if (part)
      outcome.results.push({ ...result, path: part.path, warnings: messagesAt(part.path, result.warnings) });
    else outcome.results.push(result);
  }
  return outcome;
}

/** Runs work on the member at `path`, and makes any error about its spec say which member that is. */
export function inMember<T>(path: FieldPath, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw error instanceof PlacementError ? atMember(path, error) : error;
  }
}

function atMember(prefix: FieldPath, error: PlacementError): PlacementError {
  if (prefix.length === 0 || (!error.path && error.code !== 'NO_COMMON_PLATFORM')) return error;
  const { code, message, image, path = [] } = error;
  const separator = path.length > 0 ? '.' : ': ';
  return new PlacementError(code, formatPath(prefix) + separator + message, { image, path: [...prefix, ...path] });
}

/** Makes an error say which of an object's pods it is about. */
function atPart(path: FieldPath, error: PlacementError): PlacementError {
  const { code, message, image, cause } = error;
  return error.path ? error : new PlacementError(code, `${formatPath(path)}: ${message}`, { image, path, cause });
}
