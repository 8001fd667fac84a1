import { isAboutInput, PlacementError, type Warning } from '../errors.js';
import type { AbortOptions } from '../image/source.js';
import { schedulerFor } from '../schedulers/detect.js';
import { EMPTY_FILE, kindOf, KNOWN_KINDS } from '../schedulers/kind.js';
import { inMember, objectsIn } from '../schedulers/list.js';
import type { Expand } from '../schedulers/scheduler.js';
import { stackServices, translateStackService } from '../schedulers/swarm/stack.js';
import { fieldOf, getIn, isList, textIn } from '../util/data.js';
import { pauser } from '../util/pause.js';
import { parseJsonFile } from '../util/saved-text.js';
import { parseJson, quote } from '../util/text.js';
import { blankOutDefinitions } from './definitions.js';
import { type FileVariables, WithheldError } from './interpolate.js';
import { collectErrors } from './located.js';
import { includeWarnings } from './unread.js';
import { expander, expandImages } from './variables.js';
import { parseDocuments } from './yaml/parse.js';
import { readSource } from './yaml/source-text.js';
import { refuseCustomTags } from './yaml/syntax-error.js';

/** What a file holds for an audit. */
export interface ClusterFile {
  objects: unknown[];
  /** Its services came from a stack file, so they have only the fields that bear on placement. */
  isStack: boolean;
  warnings: Warning[];
}

export interface ClusterFileOptions extends AbortOptions {
  filename: string;
  variables: FileVariables;
  overrides: unknown;
  /** Takes an empty file, and leaves text with an unset variable as it is. */
  isLenient?: boolean;
}

/** Reads a listing of a cluster, or a file that could be placed. Nothing is edited, so an object at fault is kept. */
export async function readClusterFile(bytes: string | Uint8Array, options: ClusterFileOptions): Promise<ClusterFile> {
  const { filename, variables, overrides, isLenient } = options;
  const expanderFor = (kind: keyof FileVariables): Expand => {
    const strict = expander(variables[kind], overrides);
    return isLenient ? (text, path) => collectErrors([], () => strict(text, path)) ?? text : strict;
  };
  const [inStack, elsewhere] = [expanderFor('inStacks'), expanderFor('elsewhere')];
  const file: ClusterFile = { objects: [], isStack: false, warnings: [] };
  const values = (await readValues(bytes, options)).filter((value) => value !== null);
  for (const value of values) {
    if (kindOf(value) === 'stack') {
      file.isStack = true;
      for (const spec of inFile(filename, () => stackSpecs(value, inStack, file.warnings))) file.objects.push(spec);
      file.warnings.push(...includeWarnings(value).map(({ message }) => ({ code: 'NOT_AUDITED' as const, message })));
    } else if (isList(value) || kindOf(value) || isList(getIn(value, ['items']))) {
      for (const object of objectsIn(value))
        file.objects.push(inFile(filename, () => withImagesExpanded(object, elsewhere, overrides)));
    }
  }
  if (file.objects.length > 0 || file.isStack || values.some((value) => isList(value) || kindOf(value))) return file;
  if (isLenient && values.length === 0) return file;
  const problem = values.length > 0 ? `This is not ${KNOWN_KINDS}.` : EMPTY_FILE;
  throw new PlacementError('INVALID_SPEC', `${filename}: ${problem}`);
}

export async function readValues(
  bytes: string | Uint8Array,
  { filename, signal, hasLogins }: Pick<ClusterFileOptions, 'filename' | 'signal'> & { hasLogins?: boolean },
): Promise<unknown[]> {
  // A large cluster's listing is JSON, which `JSON.parse` reads many times faster than our parser.
  const json = typeof bytes === 'string' ? parseJson(bytes) : parseJsonFile(bytes);
  if (json !== undefined) return [json];
  const values: unknown[] = [];
  const source = readSource(bytes, filename);
  for await (const document of parseDocuments(source, pauser(signal), { blankOut: blankOutDefinitions })) {
    if (hasLogins) refuseCustomTags(source, document);
    values.push(document.root.value);
  }
  return values;
}

function stackSpecs(stack: unknown, expand: Expand, warnings: Warning[]): object[] {
  return stackServices(stack).flatMap((service) => {
    const translation = inMember(service, () => translateStackService(service, expand));
    const problem = fieldOf(service.object, 'extends') ? 'takes its image from `extends`' : 'has no image';
    const message = `The service ${quote(service.name)} ${problem}, so it was not audited.`;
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
    if (!isAboutInput(error) || error instanceof WithheldError) throw error;
    return object;
  }
}
