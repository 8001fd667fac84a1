import { collectErrors, hasCode, orErrors, type PlacementError, type Warning } from '../errors.js';
import { ANY_PLATFORM, describeRanges } from '../image/platform-set.js';
import { formatPlatform, type Platform } from '../image/platform.js';
import type { ImageAnswers } from '../image/source.js';
import { namedRanges } from '../placement/compatibility.js';
import type { HistoryEntry } from '../placement/decision.js';
import type { ImageUse } from '../placement/identity.js';
import { collisionFinder } from '../placement/pin.js';
import type { Settings } from '../placement/settings.js';
import { SCHEDULERS } from '../schedulers/detect.js';
import { place, settingsFor, withRunningTags } from '../schedulers/pipeline.js';
import type { Placed } from '../schedulers/result.js';
import { cached, type Fields, sameValue, textIn, unique, uniqueBy } from '../util/data.js';
import { applyEdits, type Edit } from '../util/edits.js';
import type { Pause } from '../util/pause.js';
import { printable } from '../util/text.js';
import type { DeploymentFile } from './deployment-file.js';
import { lineOf, locateError, locateWarning, locating, type Placeable } from './located.js';
import type { FindPrevious } from './previous.js';
import { diffHunks } from './yaml/diff.js';
import type { TextEdit } from './yaml/editor.js';
import { type EditedText, patchText } from './yaml/patch.js';
import { missedEditErrors } from './yaml/shadows.js';
import type { Document } from './yaml/tree.js';

/**
 * How one service or workload of a file was placed. Its `spec` has variables expanded; for a stack file it is a
 * `ServiceSpec` with the fields that bear on placement. The node checks take it as they take any result.
 * @group Placing
 */
export interface FileResult extends Placed<object> {
  /** `service` for Swarm; otherwise the Kubernetes kind, such as `Deployment`. */
  kind: string;
  /** Its name, if it has one. */
  name?: string;
  /** The line of the input on which it starts, from 1. */
  line: number;
}

/**
 * The result of {@link placeFile}.
 * @group Placing
 */
export interface PlacedFile {
  /** The placed file. It starts with a byte order mark if the input, as a string or UTF-8, did. */
  text: string;
  /** A result for each service and workload that has an image, in the order of the file. */
  results: FileResult[];
  /** The warnings of all results and of the file itself. Each message starts with the file and line. */
  warnings: Warning[];
  /** Whether `text` differs from the input. */
  changed: boolean;
}

/** A service or a workload of a file, ready to be placed once its images are resolved. */
export interface PendingSpec {
  placeable: Placeable;
  spec: unknown;
  settings: Settings;
  previous: unknown;
  /** Its images, with the tags that `repin` follows. */
  uses: ImageUse[];
  /** The pull secrets that it names and that its file holds. */
  secrets: Fields[];
  warnings: Warning[];
}

/** A file that was placed, or all that is wrong with it. */
export interface FileOutcome {
  /** With an error, its text is the input's. */
  placed: PlacedFile;
  errors: PlacementError[];
  /** The result of each spec that was placed. */
  results: ReadonlyMap<PendingSpec, FileResult>;
  /** The hunks of a unified diff. */
  diff: () => string;
  /** Why each service or workload would change. */
  changes: () => Change[];
}

export interface Change extends Pick<FileResult, 'kind' | 'name' | 'line'> {
  reason: string;
}

/** Gives each spec its settings and its `previous`. */
export async function prepareSpecs(
  file: DeploymentFile,
  given: Settings,
  previousOf: FindPrevious,
  pause: Pause,
): Promise<PendingSpec[]> {
  const own: Settings = { ...given, isFile: true };
  const settings = SCHEDULERS.reduce((all, scheduler) => scheduler.settingsFrom?.(file.objects, all) ?? all, own);
  // A fallback that one of the file's schedulers cannot use fails here, before any registry is asked.
  for (const scheduler of unique(file.placeables.map((each) => each.scheduler))) settingsFor(scheduler, settings);
  const secretsOf = file.pullSecretFinder();
  const collisionsOf = collisionFinder(settings.pin === 'remove' ? file.uses : []);
  const specs: PendingSpec[] = [];
  for (const placeable of file.placeables) {
    const { scheduler, uses: written } = placeable;
    const { previous, warnings: ofPrevious } = previousOf(placeable);
    const warnings = [...ofPrevious, ...written.flatMap(collisionsOf)];
    // A fault in `previous` is reported when the spec is placed.
    const uses = collectErrors([], () => withRunningTags(scheduler, written, previous, settings)) ?? written;
    specs.push({ placeable, spec: placeable.spec, settings, previous, uses, secrets: secretsOf(placeable), warnings });
    await pause();
  }
  return specs;
}

export async function placeSpecs(
  file: DeploymentFile,
  specs: readonly PendingSpec[],
  answersOf: (pending: PendingSpec) => ImageAnswers,
  pause: Pause,
): Promise<FileOutcome> {
  const { source } = file;
  const [warnings, errors] = [[...file.warnings], [...file.errors]];
  for (const document of unique(file.placeables.map((each) => each.document)))
    for (const error of missedEditErrors(source, document)) errors.push(error);
  const edits = new Map<Document, Edit[]>();
  const results = new Map<PendingSpec, FileResult>();
  for (const pending of specs) {
    await pause();
    const { placeable } = pending;
    const placement = orErrors(() => placeSpec(pending, answersOf(pending)));
    if (Array.isArray(placement)) errors.push(...uniqueBy(placement, ({ image, message }) => image ?? message));
    const { result, edits: own = [] } = Array.isArray(placement) ? {} : placement;
    if (result) results.set(pending, result);
    if (own.length > 0) cached(edits, placeable.document, () => []).push(...own);
    const ofPending = result?.warnings ?? [...placeable.warnings, ...pending.warnings];
    warnings.push(...ofPending.map((warning) => locateWarning(placeable, warning)));
  }
  await pause();
  let edited: EditedText = { text: source.original, edits: [] };
  const revisions = [...edits].map(([document, own]) => ({ document, wanted: applyEdits(document.root.value, own) }));
  try {
    if (errors.length === 0) edited = await patchText(source, revisions, pause);
  } catch (error) {
    if (!hasCode(error, 'INVALID_SPEC')) throw error;
    errors.push(error);
  }
  const { text } = edited;
  const afterBom = ({ start, end, text }: TextEdit): TextEdit => ({
    start: start + source.bom.length,
    end: end + source.bom.length,
    text,
  });
  return {
    placed: { text: source.bom + text, results: [...results.values()], warnings, changed: text !== source.original },
    errors,
    results,
    diff: () => diffHunks(source.bom + source.original, edited.edits.map(afterBom)),
    changes: () =>
      [...results].flatMap(([{ placeable, settings }, result]) => {
        const { kind, name, line, changed } = result;
        return changed ? { kind, ...(name && { name }), line, reason: explainChange(placeable, result, settings) } : [];
      }),
  };
}

interface Placement {
  result: FileResult;
  /** Their paths start at the document. */
  edits: Edit[];
}

function placeSpec(pending: PendingSpec, answers: ImageAnswers): Placement | PlacementError[] {
  const { placeable, settings, previous } = pending;
  const { scheduler, spec, path, object, kind, name, variableImages: readOnlyImages } = placeable;
  const outcome = orErrors(() => place(scheduler, spec, settings, { answers, previous, readOnlyImages }));
  if (Array.isArray(outcome)) return outcome.map((error) => locateError(placeable, error, placeable));
  const { placed, edits: ofSpec } = outcome;
  const warnings = [...placed.warnings, ...placeable.warnings, ...pending.warnings];
  const own = locating(placeable, () => placeable.toFileEdits(ofSpec, placed.spec));
  // Sharing the result's spec saves a copy for each workload.
  const edited = spec === object && own.length === ofSpec.length ? placed.spec : applyEdits(object, own);
  const changed = !sameValue(object, edited);
  const result = {
    kind,
    ...(typeof name === 'string' && { name }),
    line: lineOf(placeable),
    ...placed,
    warnings,
    changed,
  };
  return { result, edits: changed ? [{ path, value: edited }] : [] };
}

/** Says why placing changes a service or a workload. */
function explainChange({ scheduler, spec, uses }: Placeable, result: FileResult, settings: Settings): string {
  const renamed = uses.flatMap(({ image, path }) => {
    const value = textIn(result.spec, path) ?? image;
    return value === image ? [] : { path, value, text: `${image} would become ${value}.` };
  });
  const sentences = unique(renamed.map(({ text }) => text));
  if (!sameValue(applyEdits(spec, renamed), result.spec)) {
    const [before = [], after = []] = [spec, result.spec].map((value) =>
      scheduler.find(value, [], settings).flatMap((unit) => scheduler.recorded(unit, 'hyperv')),
    );
    const otherwise = renamed.length > 0 ? undefined : 'The options or its own rules have changed since it was placed.';
    const cause = causeOf(before, after) ?? otherwise;
    if (cause) sentences.push(cause, `It would run on ${describePlatforms(result.platforms)}.`);
  }
  return printable(sentences.join(' '), 2000);
}

export function describePlatforms(platforms: readonly Platform[]): string {
  return platforms.map(formatPlatform).join(', ') || 'any node';
}

/** Compares what our record said with what it would say. */
function causeOf(before: readonly HistoryEntry[], after: readonly HistoryEntry[]): string | undefined {
  if (before.length === 0) return 'It has no placement yet.';
  if (after.length === 0) return 'It no longer needs a placement.';
  const differ = (read: (entry: HistoryEntry) => unknown): boolean => !sameValue(before.map(read), after.map(read));
  if (differ(({ identity }) => [identity.name, identity.tag])) return 'Its images have changed since it was placed.';
  if (differ(recordedPlatforms)) return `It was placed for ${unique(before.map(recordedPlatforms)).join('; ')}.`;
  if (!differ(({ compatibility }) => compatibility?.assumed ?? false)) return undefined;
  return 'One of its images now needs the fallback, or no longer does.';
}

function recordedPlatforms({ compatibility = {} }: HistoryEntry): string {
  return describeRanges(namedRanges(compatibility) ?? ANY_PLATFORM);
}
