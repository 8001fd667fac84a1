import { fieldOf, sameValue, uniqueBy } from '../data.js';
import { applyEdits, type Edit, editsUnder } from '../edits.js';
import { hasCode, type PlacementError, type Warning } from '../errors.js';
import type { ImageAnswers } from '../image/resolve.js';
import type { Pause } from '../pause.js';
import { asksForPins } from '../placement/pin.js';
import { collisionFinder } from '../placement/unpin.js';
import type { ImageUse } from '../placement/use.js';
import { SCHEDULERS } from '../schedulers/detect.js';
import { place, withRunningTags } from '../schedulers/pipeline.js';
import { diffHunks } from '../yaml/diff.js';
import type { TextEdit } from '../yaml/editor.js';
import { type EditedText, editText } from '../yaml/patch.js';
import type { Document } from '../yaml/tree.js';
import { explainChange } from './change.js';
import type { DeploymentFile } from './deployment-file.js';
import { lineOf, locateWarning, locating, noting, type Placeable } from './located.js';
import type { FilePlacementOptions } from './options.js';
import type { FindPrevious } from './previous.js';
import { type PullSecret, pullSecretFinder } from './pull-secrets.js';
import type { FileResult, PlacedFile } from './result.js';
import { explainUnpinned, pinnedVariableWarnings, withoutVariableDigests, withoutVariablePins } from './variables.js';

/** A service or a workload of a file, with all that placing it needs but the answers. */
export interface Job {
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

/** Finds a wrong option before any registry is asked. */
export function planJobs(file: DeploymentFile, options: FilePlacementOptions, previousOf: FindPrevious): Job[] {
  for (const scheduler of new Set(file.placeables.map((each) => each.scheduler))) scheduler.readSettings(options);
  // A file is pinned only on request, whatever its scheduler's default.
  const own = { ...options, previous: undefined, pin: options.pin ?? false };
  const shared = SCHEDULERS.reduce((all, scheduler) => scheduler.optionsFrom?.(file.objects, all) ?? all, own);
  const secretsOf = pullSecretFinder(file.objects);
  const collisionsOf = collisionFinder(options.pin === 'remove' ? file.uses : []);
  return file.placeables.map((placeable) => {
    const { previous: found, warnings: ofPrevious } = previousOf(placeable);
    const previous = noting([], () => withoutVariablePins(found, placeable, shared)) ?? found;
    const warnings = [...ofPrevious, ...placeable.uses.flatMap(collisionsOf)];
    const ofJob = previous === undefined ? shared : { ...shared, previous };
    // A fault in `previous` is reported when the job is placed.
    const uses = noting([], () => withRunningTags(placeable.scheduler, placeable.uses, ofJob)) ?? placeable.uses;
    return { placeable, options: ofJob, uses, secrets: secretsOf(placeable), warnings };
  });
}

export async function placeJobs(
  file: DeploymentFile,
  jobs: readonly Job[],
  answersOf: (job: Job) => ImageAnswers,
  pause: Pause,
): Promise<FileOutcome> {
  const { source } = file;
  const [warnings, errors] = [[...file.warnings], [...file.errors]];
  const edits = new Map(file.documents.map((document): [Document, Edit[]] => [document, []]));
  const results = new Map<Job, FileResult>();
  for (const job of jobs) {
    const { placeable } = job;
    const { result, edits: own = [] } = placeOrFindErrors(job, answersOf(job), errors) ?? {};
    if (result) results.set(job, result);
    edits.get(placeable.document)?.push(...own);
    const ofJob = result?.warnings ?? [...placeable.warnings, ...job.warnings];
    warnings.push(...ofJob.map((warning) => locateWarning(placeable, warning)));
    await pause();
  }
  let edited: EditedText = { text: source.original, edits: [] };
  try {
    if (errors.length === 0) edited = await editText(source, edits, pause);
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

interface Placement {
  result: FileResult;
  /** Their paths start at the document. */
  edits: Edit[];
}

/** A pod stops at its first image that fails. To find its others, it is placed again with that one taken to run anywhere. */
function placeOrFindErrors(job: Job, answers: ImageAnswers, errors: PlacementError[]): Placement | undefined {
  const found: PlacementError[] = [];
  const placement = noting(found, () => placeJob(job, answers));
  let { overrides } = job.options;
  for (const { image, code } of found) {
    if (image === undefined || code === 'NO_COMMON_PLATFORM' || fieldOf(overrides, image)) break;
    overrides = { [image]: 'any', ...overrides };
    noting(found, () => placeJob({ ...job, options: { ...job.options, overrides } }, answers));
  }
  errors.push(...uniqueBy(found, ({ image, message }) => image ?? message));
  return placement;
}

function placeJob(job: Job, answers: ImageAnswers): Placement {
  const { placeable, options } = job;
  const { scheduler, spec, path, object, kind, name, variableImages } = placeable;
  const hidesDigests = variableImages.length > 0 && (asksForPins(options.pin) || options.repin);
  const images = hidesDigests ? withoutVariableDigests(answers, job.uses, variableImages) : answers;
  const { placed, edits: ofSpec } = locating(
    placeable,
    () => place(scheduler, spec, { ...options, images }),
    placeable,
  );
  const explained = placed.warnings.map((warning) => explainUnpinned(warning, hidesDigests ? variableImages : []));
  const stillPinned = options.pin === 'remove' ? pinnedVariableWarnings(variableImages) : [];
  const warnings = [...explained, ...stillPinned, ...placeable.warnings, ...job.warnings];

  const own = locating(placeable, () => placeable.toFileEdits(ofSpec, placed.spec));
  const changed = !sameValue(object, applyEdits(object, own));
  const result = {
    kind,
    ...(typeof name === 'string' && { name }),
    line: lineOf(placeable),
    ...placed,
    warnings,
    changed,
  };
  return { result, edits: changed ? editsUnder(path, own) : [] };
}
