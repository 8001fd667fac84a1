import { formatPath, isAboutInput, type PlacementError, type Warning } from '../errors.js';
import type { ImageUse } from '../placement/identity.js';
import type { Detected } from '../schedulers/detect.js';
import type { Translation } from '../schedulers/scheduler.js';
import { printable } from '../util/text.js';
import type { SourceText } from './yaml/source-text.js';
import { type Document, offsetOf } from './yaml/tree.js';

/** A service or an object of a file, and where it is. */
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

export function lineOf({ source, document, path }: Located): number {
  return source.lineAt(offsetOf(document.root, path));
}

/** Adds the file and line to an error. Pass `translation` if the error's path is one of the translated spec. */
export function locating<T>(located: Located, work: () => T, translation?: Pick<Placeable, 'uses' | 'toFilePath'>): T {
  try {
    return work();
  } catch (error) {
    if (!isAboutInput(error)) throw error;
    const { code, image, path: own, message, cause } = error;
    const isOfPrevious = own?.[0] === 'previous';
    const inSpec = own ?? translation?.uses.find((use) => use.image === image)?.path;
    const inFile = inSpec && translation && !isOfPrevious ? translation.toFilePath(inSpec) : (inSpec ?? []);
    const text = own?.length ? message.replace(formatPath(own), () => formatPath(inFile)) : message;
    const path = [...located.path, ...inFile];
    const offset = offsetOf(located.document.root, path);
    throw located.source.error(code, offset, `${titleOf(located)}: ${text}`, { image, path, cause });
  }
}

export function locateWarning(located: Located, warning: Warning): Warning {
  const offset = offsetOf(located.document.root, located.path);
  return located.source.warning(offset, { ...warning, message: `${titleOf(located)}: ${warning.message}` });
}

function titleOf({ kind, name }: Detected): string {
  return printable(`${kind} ${typeof name === 'string' ? name : ''}`);
}

/** Runs work, and adds an error about the input to `errors`, so that one run finds every problem. */
export function collectErrors<T>(errors: PlacementError[], work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (!isAboutInput(error)) throw error;
    errors.push(error);
    return undefined;
  }
}
