import { type Environment, getIn, isList, textIn } from '../data.js';
import { isAboutInput, PlacementError, type Warning } from '../errors.js';
import type { AbortOptions } from '../image/source.js';
import { pauser } from '../pause.js';
import { schedulerFor } from '../schedulers/detect.js';
import { EMPTY_FILE, kindOf, KNOWN_KINDS } from '../schedulers/kind.js';
import { inMember, objectsIn } from '../schedulers/list.js';
import type { Expand } from '../schedulers/scheduler.js';
import { stackServices, translateStackService } from '../schedulers/swarm/stack.js';
import { parseJson, quote } from '../text.js';
import { parseDocuments } from '../yaml/parse.js';
import { readSource } from '../yaml/source-text.js';
import { expander, expandImages } from './variables.js';

/** What a file holds for an audit. */
export interface ClusterFile {
  objects: unknown[];
  /** Its services came from a stack file, so they have only the fields that bear on placement. */
  isStack: boolean;
  warnings: Warning[];
}

export interface ClusterFileOptions extends AbortOptions {
  filename: string;
  env: Environment;
  overrides: unknown;
}

/** Reads a listing of a cluster, or a file that could be placed. Nothing is edited, so an object at fault is kept. */
export async function readClusterFile(bytes: Uint8Array, options: ClusterFileOptions): Promise<ClusterFile> {
  const { filename, env, overrides } = options;
  const strict = expander(env, overrides);
  const file: ClusterFile = { objects: [], isStack: false, warnings: [] };
  const values = (await readValues(bytes, options)).filter((value) => value !== null);
  for (const value of values) {
    if (kindOf(value) === 'stack') {
      file.isStack = true;
      file.objects.push(...inFile(filename, () => stackSpecs(value, strict, file.warnings)));
    } else if (isList(value) || kindOf(value) || isList(getIn(value, ['items']))) {
      for (const object of objectsIn(value)) file.objects.push(withImagesExpanded(object, strict, overrides));
    }
  }
  if (file.objects.length > 0 || file.isStack || values.some((value) => isList(value) || kindOf(value))) return file;
  const problem = values.length > 0 ? `This is not ${KNOWN_KINDS}.` : EMPTY_FILE;
  throw new PlacementError('INVALID_SPEC', `${filename}: ${problem}`);
}

async function readValues(bytes: Uint8Array, { filename, signal }: ClusterFileOptions): Promise<unknown[]> {
  // A large cluster's listing is JSON, which `JSON.parse` reads many times faster than our parser.
  const json = parseJson(bytes);
  if (json !== undefined) return [json];
  const values: unknown[] = [];
  for await (const { root } of parseDocuments(readSource(bytes, filename), pauser(signal))) values.push(root.value);
  return values;
}

function stackSpecs(stack: unknown, expand: Expand, warnings: Warning[]): object[] {
  return stackServices(stack).flatMap((service) => {
    const translation = inMember(service, () => translateStackService(service, expand));
    const message = `The service ${quote(service.name)} has no image, so it was not audited.`;
    if (!translation) warnings.push({ code: 'NOT_AUDITED', message });
    return translation ? { ...translation.spec, Name: service.name } : [];
  });
}

function inFile<T>(filename: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (!isAboutInput(error)) throw error;
    throw new PlacementError(error.code, `${filename}: ${error.message}`, { path: error.path });
  }
}

/** If a variable is not set, the image stays as it is written, and the audit reports it. */
function withImagesExpanded(object: unknown, expand: Expand, overrides: unknown): unknown {
  // Variables are for files. What a cluster has stored holds none.
  if (textIn(object, ['ID']) ?? textIn(object, ['metadata', 'uid'])) return object;
  try {
    const target = { scheduler: schedulerFor(object), object };
    return expandImages(target, expand, { overrides, customResources: true })?.spec ?? object;
  } catch (error) {
    if (!isAboutInput(error)) throw error;
    return object;
  }
}
