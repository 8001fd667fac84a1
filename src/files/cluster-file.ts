import { collectErrors, type FieldPath, isAboutInput, PlacementError, type Warning } from '../errors.js';
import type { AbortOptions } from '../image/source.js';
import { detect, membersIn, withImpliedFields } from '../schedulers/detect.js';
import { isLocalConfig } from '../schedulers/kubernetes/kind.js';
import { inMember } from '../schedulers/pipeline.js';
import type { Expand, Kind, Member } from '../schedulers/scheduler.js';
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
import { offsetOf } from './yaml/tree.js';

/** What a file holds for an audit. */
export interface ClusterFile {
  objects: unknown[];
  /** The line on which each object starts. A long JSON file gives none. */
  lines: (number | undefined)[];
  /** Its specs were translated from another format, so they have only the fields that bear on placement. */
  isTranslated: boolean;
  warnings: Warning[];
}

export interface ClusterFileSettings extends FileSettings {
  filename: string;
  /** Takes an empty file, and leaves text with an unset variable as it is. */
  isLenient?: boolean;
}

/** A longer JSON file is a cluster's listing, which nobody edits. `JSON.parse` reads it many times faster than our parser. */
const MAX_PARSED_JSON_BYTES = 2 ** 20;

interface ReadDocument {
  value: unknown;
  lineAt?: (path: FieldPath) => number;
}

/** Reads a listing of a cluster, or a file that could be placed. Nothing is edited, so an object at fault is kept. */
export async function readClusterFile(
  bytes: string | Uint8Array,
  settings: ClusterFileSettings,
  { withLines = false } = {},
): Promise<ClusterFile> {
  const file: ClusterFile = { objects: [], lines: [], isTranslated: false, warnings: [] };
  const all = await readDocuments(bytes, settings, withLines);
  const documents = all.filter(({ value }) => value !== null);
  let isKnown = false;
  try {
    for (const { value, lineAt } of documents) {
      const kind = detect(value)?.kind;
      if (!isList(value) && (!kind || (kind.isGuess && kind.role !== 'list'))) continue;
      isKnown = true;
      const members = kind?.role === 'document' ? translate(file, value, kind, settings) : deployedIn(value, settings);
      for (const { object, path } of members) {
        file.objects.push(object);
        file.lines.push(lineAt?.(path));
      }
    }
  } catch (error) {
    if (!isAboutInput(error)) throw error;
    throw new PlacementError(error.code, `${settings.filename}: ${error.message}`, { path: error.path });
  }
  if (isKnown || (settings.isLenient && documents.length === 0)) return file;
  throw new PlacementError('INVALID_SPEC', `${settings.filename}: ${unknownFile(documents.length === 0)}`);
}

type ReadOptions = AbortOptions & { filename: string; hasLogins?: boolean };

export async function readValues(bytes: string | Uint8Array, options: ReadOptions): Promise<unknown[]> {
  return (await readDocuments(bytes, options)).map(({ value }) => value);
}

async function readDocuments(
  bytes: string | Uint8Array,
  { filename, signal, hasLogins }: ReadOptions,
  withLines = false,
): Promise<ReadDocument[]> {
  const needsParser = withLines && bytes.length <= MAX_PARSED_JSON_BYTES;
  const json = needsParser ? undefined : typeof bytes === 'string' ? parseJson(bytes) : parseJsonFile(bytes);
  if (json !== undefined) return [{ value: json }];
  const documents: ReadDocument[] = [];
  const source = readSource(bytes, filename);
  for await (const document of parseDocuments(source, pauser(signal), { blankOut: blankOutUnread })) {
    if (hasLogins) refuseCustomTags(source, document);
    const { value } = document.root;
    documents.push({
      value: detect(value)?.kind.mergesLate ? valueWithLateMerges(document) : value,
      ...(withLines && { lineAt: (path) => source.lineAt(offsetOf(document.root, path)) }),
    });
  }
  return documents;
}

function deployedIn(value: unknown, settings: ClusterFileSettings): Member[] {
  return membersIn(value).flatMap((member) => {
    const object = withImpliedFields(member);
    return isLocalConfig(object) ? [] : { object: withImagesExpanded(object, settings), path: member.path };
  });
}

/** Gives the specs of a document such as a stack file, and adds its warnings to `file`. */
function translate(file: ClusterFile, document: unknown, kind: Kind, settings: ClusterFileSettings): Member[] {
  const expand = lenientIfAsked(stackExpander(settings, { followsDocker: true }), settings);
  file.isTranslated = true;
  const members = (specsIn(document) ?? []).flatMap(({ object, path, foreign, kind: title, name }) => {
    const translation = inMember(path, () => foreign?.translate(expand, []));
    if (typeof translation !== 'string') return { object: translation?.spec ?? object, path };
    file.warnings.push(notAudited(`The ${title} ${quote(String(name))} ${translation}, so it was not audited.`));
    return [];
  });
  for (const { message } of kind.unread?.(document) ?? []) file.warnings.push(notAudited(message));
  return members;
}

function notAudited(message: string): Warning {
  return { code: 'NOT_AUDITED', message };
}

/** If a variable is not set, the image stays as it is written, and the audit reports it. */
export function withImagesExpanded(object: unknown, settings: ClusterFileSettings): unknown {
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
