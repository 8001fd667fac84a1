import { collectErrors, isAboutInput, PlacementError, type Warning } from '../errors.js';
import type { AbortOptions } from '../image/source.js';
import { detect, objectsIn } from '../schedulers/detect.js';
import { isLocalConfig } from '../schedulers/kubernetes/kind.js';
import { inMember } from '../schedulers/pipeline.js';
import type { Expand, Kind } from '../schedulers/scheduler.js';
import { isList } from '../util/data.js';
import { pauser } from '../util/pause.js';
import { parseJsonFile } from '../util/saved-text.js';
import { parseJson, quote } from '../util/text.js';
import type { FileSettings } from './deployment-file.js';
import { expander, stackExpander, WithheldError } from './interpolate.js';
import { blankOutUnread, expandImages, specsIn, unknownFile } from './located.js';
import { valueWithLateMerges } from './yaml/late-merges.js';
import { parseDocuments } from './yaml/parse.js';
import { readSource } from './yaml/source-text.js';
import { refuseCustomTags } from './yaml/syntax-error.js';

/** What a file holds for an audit. */
export interface ClusterFile {
  objects: unknown[];
  /** Its specs were translated from another format, so they have only the fields that bear on placement. */
  isTranslated: boolean;
  warnings: Warning[];
}

export interface ClusterFileSettings extends FileSettings {
  filename: string;
  /** Takes an empty file, and leaves text with an unset variable as it is. */
  isLenient?: boolean;
}

/** Reads a listing of a cluster, or a file that could be placed. Nothing is edited, so an object at fault is kept. */
export async function readClusterFile(bytes: string | Uint8Array, settings: ClusterFileSettings): Promise<ClusterFile> {
  const file: ClusterFile = { objects: [], isTranslated: false, warnings: [] };
  const values = (await readValues(bytes, settings)).filter((value) => value !== null);
  let isKnown = false;
  try {
    for (const value of values) {
      const kind = detect(value)?.kind;
      if (!isList(value) && (!kind || (kind.isGuess && kind.role !== 'list'))) continue;
      isKnown = true;
      if (kind?.role === 'document') addDocument(file, value, kind, settings);
      else
        for (const object of objectsIn(value))
          if (!isLocalConfig(object)) file.objects.push(withImagesExpanded(object, settings));
    }
  } catch (error) {
    if (!isAboutInput(error)) throw error;
    throw new PlacementError(error.code, `${settings.filename}: ${error.message}`, { path: error.path });
  }
  if (isKnown || (settings.isLenient && values.length === 0)) return file;
  throw new PlacementError('INVALID_SPEC', `${settings.filename}: ${unknownFile(values.length === 0)}`);
}

export async function readValues(
  bytes: string | Uint8Array,
  { filename, signal, hasLogins }: AbortOptions & { filename: string; hasLogins?: boolean },
): Promise<unknown[]> {
  // A large cluster's listing is JSON, which `JSON.parse` reads many times faster than our parser.
  const json = typeof bytes === 'string' ? parseJson(bytes) : parseJsonFile(bytes);
  if (json !== undefined) return [json];
  const values: unknown[] = [];
  const source = readSource(bytes, filename);
  for await (const document of parseDocuments(source, pauser(signal), { blankOut: blankOutUnread })) {
    if (hasLogins) refuseCustomTags(source, document);
    const { value } = document.root;
    values.push(detect(value)?.kind.mergesLate ? valueWithLateMerges(document) : value);
  }
  return values;
}

function addDocument(file: ClusterFile, document: unknown, kind: Kind, settings: ClusterFileSettings): void {
  const expand = lenientIfAsked(stackExpander(settings, { followsDocker: true }), settings);
  file.isTranslated = true;
  for (const { object, path, foreign, kind: title, name } of specsIn(document) ?? []) {
    const translation = inMember(path, () => foreign?.translate(expand, []));
    if (typeof translation !== 'string') file.objects.push(translation?.spec ?? object);
    else file.warnings.push(notAudited(`The ${title} ${quote(String(name))} ${translation}, so it was not audited.`));
  }
  for (const { message } of kind.unread?.(document) ?? []) file.warnings.push(notAudited(message));
}

function notAudited(message: string): Warning {
  return { code: 'NOT_AUDITED', message };
}

/** If a variable is not set, the image stays as it is written, and the audit reports it. */
function withImagesExpanded(object: unknown, settings: ClusterFileSettings): unknown {
  const scheduler = detect(object)?.scheduler;
  // An object with an id comes from a cluster, which stores no variables.
  if (!scheduler || scheduler.cluster.describe(object).id !== undefined) return object;
  try {
    return expandImages(scheduler, object, lenientIfAsked(expander(settings), settings), settings)?.spec ?? object;
  } catch (error) {
    if (!isAboutInput(error) || error instanceof WithheldError) throw error;
    return object;
  }
}

function lenientIfAsked(strict: Expand, { isLenient }: ClusterFileSettings): Expand {
  return isLenient ? (text, path) => collectErrors([], () => strict(text, path)) ?? text : strict;
}
