import { hasCode, type PlacementError, type Warning } from '../errors.js';
import type { ImageAnswers } from '../image/source.js';
import { asksForPins } from '../placement/pin.js';
import { collisionFinder } from '../placement/unpin.js';
import type { ImageUse } from '../placement/use.js';
import { SCHEDULERS } from '../schedulers/detect.js';
import { place, withRunningTags } from '../schedulers/pipeline.js';
import { cached, fieldOf, sameValue, unique, uniqueBy } from '../util/data.js';
import { applyEdits, applyManyEdits, type Edit } from '../util/edits.js';
import { type Pause, runSteps } from '../util/pause.js';
import { explainChange } from './change.js';
import type { DeploymentFile } from './deployment-file.js';
import { lineOf, locateWarning, locating, noting, type Placeable } from './located.js';
import type { FilePlacementOptions } from './options.js';
import type { FindPrevious } from './previous.js';
import { type PullSecret, pullSecretFinder } from './pull-secrets.js';
import type { FileResult, PlacedFile } from './result.js';
import { explainUnpinned, pinnedVariableWarnings, withoutVariableDigests, withoutVariablePins } from './variables.js';
import { diffHunks } from './yaml/diff.js';
import type { TextEdit } from './yaml/editor.js';
import { type EditedText, patchText, type Revision } from './yaml/patch.js';
import { missedEditErrors } from './yaml/shadows.js';
import type { Document } from './yaml/tree.js';

/** A service or a workload of a file, ready to be placed once its images are resolved. */
export interface PendingSpec {
  placeable: Placeable;
  options: FilePlacementOptions & { previous: unknown };
  /** Its images, with the tags that `repin` follows. */
  uses: ImageUse[];
  /** The pull secrets that it names and that its file holds. */
  secrets: PullSecret[];
  warnings: Warning[];
}

/** A file that was placed, or all that is wrong with it. */
export interface FileOutcome {
  /** With an error, its text is the input's. */
  placed: PlacedFile;
  errors: PlacementError[];
  /** The hunks of a unified diff. */
  diff: () => string;
  /** Why each service or workload would change. */
  changes: () => Change[];
}

export interface Change extends Pick<FileResult, 'kind' | 'name' | 'line'> {
  reason: string;
}

/** Gives each spec its options and its `previous`. A wrong option fails here, before any registry is asked. */
export async function prepareSpecs(
  file: DeploymentFile,
  options: FilePlacementOptions,
  previousOf: FindPrevious,
  pause: Pause,
): Promise<PendingSpec[]> {
  for (const scheduler of new Set(file.placeables.map((each) => each.scheduler))) scheduler.readSettings(options);
  // A file is pinned only on request, whatever its scheduler's default.
  const own = { ...options, images: undefined, previous: undefined, pin: options.pin ?? false };
  const shared = SCHEDULERS.reduce((all, scheduler) => scheduler.optionsFrom?.(file.objects, all) ?? all, own);
  const secretsOf = pullSecretFinder(file.objects);
  const collisionsOf = collisionFinder(options.pin === 'remove' ? file.uses : []);
  const specs: PendingSpec[] = [];
  for (const placeable of file.placeables) {
    const { previous: found, warnings: ofPrevious } = previousOf(placeable);
    const previous = noting([], () => withoutVariablePins(found, placeable, shared)) ?? found;
    const warnings = [...ofPrevious, ...placeable.uses.flatMap(collisionsOf)];
    const ofPending = previous === undefined ? shared : { ...shared, previous };
    // A fault in `previous` is reported when the spec is placed.
    const uses = noting([], () => withRunningTags(placeable.scheduler, placeable.uses, ofPending)) ?? placeable.uses;
    specs.push({ placeable, options: ofPending, uses, secrets: secretsOf(placeable), warnings });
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
    const { result, edits: own = [] } = placeOrFindErrors(pending, answersOf(pending), errors) ?? {};
    if (result) results.set(pending, result);
    if (own.length > 0) cached(edits, placeable.document, () => []).push(...own);
    const ofPending = result?.warnings ?? [...placeable.warnings, ...pending.warnings];
    warnings.push(...ofPending.map((warning) => locateWarning(placeable, warning)));
  }
  await pause();
  let edited: EditedText = { text: source.original, edits: [] };
  try {
    if (errors.length === 0) edited = await patchText(source, revisionsOf(edits, pause), pause);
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
    diff: () => diffHunks(source.bom + source.original, edited.edits.map(afterBom)),
    changes: () =>
      [...results].flatMap(([{ placeable, options }, result]) => {
        const { kind, name, line, changed } = result;
        return changed ? { kind, ...(name && { name }), line, reason: explainChange(placeable, result, options) } : [];
      }),
  };
}

async function* revisionsOf(edits: ReadonlyMap<Document, readonly Edit[]>, pause: Pause): AsyncGenerator<Revision> {
  for (const [document, own] of edits)
    yield { document, wanted: await runSteps(applyManyEdits(document.root.value, own), pause) };
}

interface Placement {
  result: FileResult;
  /** Their paths start at the document. */
  edits: Edit[];
}

/** Placing stops at the first image that fails. To find the others, we override that image and place the spec again. */
function placeOrFindErrors(
  pending: PendingSpec,
  answers: ImageAnswers,
  errors: PlacementError[],
): Placement | undefined {
  const found: PlacementError[] = [];
  const placement = noting(found, () => placeSpec(pending, answers));
  let { overrides } = pending.options;
  for (const { image, code } of found) {
    if (image === undefined || code === 'NO_COMMON_PLATFORM' || fieldOf(overrides, image)) break;
    overrides = { [image]: 'any', ...overrides };
    noting(found, () => placeSpec({ ...pending, options: { ...pending.options, overrides } }, answers));
  }
  errors.push(...uniqueBy(found, ({ image, message }) => image ?? message));
  return placement;
}

function placeSpec(pending: PendingSpec, answers: ImageAnswers): Placement {
  const { placeable, options } = pending;
  const { scheduler, spec, path, object, kind, name, variableImages } = placeable;
  const hidesDigests = variableImages.length > 0 && (asksForPins(options.pin) || options.repin);
  const images = hidesDigests ? withoutVariableDigests(answers, pending.uses, variableImages) : answers;
  const { placed, edits: ofSpec } = locating(
    placeable,
    () => place(scheduler, spec, { ...options, images }),
    placeable,
  );
  const explained = placed.warnings.map((warning) => explainUnpinned(warning, hidesDigests ? variableImages : []));
  const stillPinned = options.pin === 'remove' ? pinnedVariableWarnings(variableImages) : [];
  const warnings = [...explained, ...stillPinned, ...placeable.warnings, ...pending.warnings];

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
