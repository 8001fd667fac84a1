import { type FieldPath, formatPath, invalidSpec, isAboutInput, type PlacementError, type Warning } from '../errors.js';
import type { ImageUse } from '../placement/identity.js';
import type { Settings } from '../placement/settings.js';
import { detectWithoutGuess, SCHEDULERS } from '../schedulers/detect.js';
import { findUses, inMember } from '../schedulers/pipeline.js';
import type { Expand, Member, Scheduler, Translation } from '../schedulers/scheduler.js';
import { isFields, isList, sameValue } from '../util/data.js';
import { applyEdits } from '../util/edits.js';
import { printable } from '../util/text.js';
import type { SourceText } from './yaml/source-text.js';
import { type Document, offsetOf } from './yaml/tree.js';

// Finds the specs in a file's documents, and says where in the file a problem with one is.

/** A service or an object in a document. */
export interface Detected extends Member {
  scheduler: Scheduler;
  /** For results and messages, such as `service` or `Deployment`. */
  kind: string;
  name: unknown;
}

/** The same, and where it is. */
export interface Located extends Detected {
  source: SourceText;
  document: Document;
}

/** One that has images to place. */
export interface Placeable extends Located, Translation {
  uses: ImageUse[];
  /** The warnings that came up while it was read. */
  warnings: Warning[];
}

/** Finds what there is to place in a document. Gives `undefined` if it is of no kind that we know. */
export function specsIn(value: unknown, path: FieldPath = []): Detected[] | undefined {
  if (isList(value)) {
    const known = value.map((item, at) => specsIn(item, path.concat(at))).filter((found) => found !== undefined);
    return known.length > 0 ? known.flat() : undefined;
  }
  const found = detectWithoutGuess(value);
  if (!found || (found.kind.role === 'document' && path.length > 0)) return undefined;
  const { scheduler, kind } = found;
  const members = kind.role === 'spec' ? [{ object: value, path: [] }] : inMember(path, () => kind.members?.(value));
  return members?.flatMap((member: Member) => {
    const { object, implied, foreign } = member;
    const at = path.concat(member.path);
    if (!foreign && !isFields(object)) return specsIn(object, at) ?? [];
    const { kind: own, name } = foreign?.name ?? scheduler.identify(object);
    const title = typeof own === 'string' ? own : 'workload';
    return { object, path: at, implied, foreign, scheduler: foreign?.scheduler ?? scheduler, kind: title, name };
  });
}

/** The problem of a file in which nothing is recognised. */
export function unknownFile(isEmpty: boolean): string {
  if (isEmpty) return 'The file is empty. If it came through a pipe, check the command that wrote it.';
  const titles = SCHEDULERS.toReversed().flatMap(({ files }) => files.titles);
  return `This is not ${titles.slice(0, -1).join(', ')} or ${titles.at(-1)}.`;
}

export function blankOutUnread(text: string): string {
  return SCHEDULERS.reduce((rest, { files }) => files.blankOut?.(rest) ?? rest, text);
}

/** For an object that the file holds just as its scheduler takes it. Gives `undefined` if it has no image. */
export function expandImages(
  scheduler: Scheduler,
  object: unknown,
  expand: Expand,
  settings: Settings,
): Translation | undefined {
  const uses = findUses(scheduler, object, settings);
  if (uses.length === 0) return undefined;
  const expansions = uses.flatMap(({ image, path }) =>
    image.includes('$') ? { path, value: expand(image, path) } : [],
  );
  const empty = expansions.find(({ value }) => value === '');
  if (empty) throw invalidSpec(empty.path, 'is empty');
  return {
    spec: applyEdits(object, expansions) as object,
    variableImages: expansions.map(({ value }) => value),
    toFileEdits: (edits) => edits.filter((edit) => !expansions.some(({ path }) => sameValue(path, edit.path))),
    toFilePath: (path) => path,
  };
}

export function lineOf({ source, document, path }: Located): number {
  return source.lineAt(offsetOf(document.root, path));
}

type FieldMap = Pick<Placeable, 'uses' | 'toFilePath'>;

/** Runs work, and adds the file and line to its error. */
export function locating<T>(located: Located, work: () => T, translation?: FieldMap): T {
  try {
    return work();
  } catch (error) {
    throw isAboutInput(error) ? locateError(located, error, translation) : error;
  }
}

/** Pass `translation` if the error's path is one of the translated spec. */
export function locateError(located: Located, error: PlacementError, translation?: FieldMap): PlacementError {
  const { code, image, path: own, message, cause } = error;
  const isOfPrevious = own?.[0] === 'previous';
  const inSpec = own ?? translation?.uses.find((use) => use.image === image)?.path;
  const inFile = inSpec && translation && !isOfPrevious ? translation.toFilePath(inSpec) : (inSpec ?? []);
  const text = own?.length ? message.replace(formatPath(own), () => formatPath(inFile)) : message;
  const path = [...located.path, ...inFile];
  const offset = offsetOf(located.document.root, path);
  return located.source.error(code, offset, `${titleOf(located)}: ${text}`, { image, path, cause });
}

export function locateWarning(located: Located, warning: Warning): Warning {
  const offset = offsetOf(located.document.root, located.path);
  return located.source.warning(offset, { ...warning, message: `${titleOf(located)}: ${warning.message}` });
}

function titleOf({ kind, name }: Detected): string {
  return printable(`${kind} ${typeof name === 'string' ? name : ''}`);
}
