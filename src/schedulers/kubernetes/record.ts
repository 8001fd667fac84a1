import * as v from 'valibot';
import type { FieldPath, Warning } from '../../errors.js';
import { variantsRunning } from '../../image/architecture.js';
import type { PlatformRange, PlatformSet } from '../../image/platform-set.js';
import { digestOf, splitReference } from '../../image/reference.js';
import type { Isolation } from '../../image/windows.js';
import type { Decision, HistoryEntry } from '../../placement/decision.js';
import { type ImageIdentity, type ImageUse, isSameImage, tryIdentify } from '../../placement/identity.js';
import { type Notes, notesSchema } from '../../placement/notes.js';
import type { Compatibility } from '../../placement/settings.js';
import { compareText, textIn, unique, withoutEmpty } from '../../util/data.js';
import { type Edit, setOrRemove } from '../../util/edits.js';
import { listOf } from '../../util/schema.js';
import { formatRecord, readRecord } from '../record.js';
import type { Addition } from './affinity.js';
import { isLinuxAmd64, levelOfLabel } from './levels.js';
import type { Pod } from './pod.js';
import { type Preference, preferenceSchema } from './preferences.js';
import { type Labels, normalizeTerm, requirementsSchema, type Term, termSchema } from './selector.js';
import { type Toleration, tolerationSchema } from './taints.js';
import type { Workload } from './workload.js';

export const RECORD_NAME = 'image-placement/record';

// The record is on the pod template, so that it rolls back with it. Any change to a template starts a rollout, so the
// record holds nothing that could change by itself.
export function recordPath(workload: Workload): FieldPath {
  const { metadataPath = [], hasPodSpec } = workload;
  return [...metadataPath, 'annotations', hasPodSpec ? RECORD_NAME : annotationFor(RECORD_NAME, workload)];
}

// Lists the images that a fallback placed. It is outside the template, so that confirming them later starts no rollout.
export function assumedPath(workload: Workload): FieldPath {
  return ['metadata', 'annotations', annotationFor('image-placement/assumed', workload)];
}

// The notes are outside the template for the same reason: a verdict may change while the placement stays.
export function notesPath(workload: Workload): FieldPath {
  return ['metadata', 'annotations', annotationFor('image-placement/notes', workload)];
}

/** Our annotations on the object itself. An empty text removes one. */
export function annotationEdits(workload: Workload, { assumed, notes }: Record<'assumed' | 'notes', string>): Edit[] {
  if (!workload.metadataPath) return [];
  return [setOrRemove(assumedPath(workload), assumed, 2), setOrRemove(notesPath(workload), notes, 2)];
}

export function readNotes(object: unknown, workload: Workload, warnings: Warning[]): Notes | undefined {
  const effect = 'what it said about verdicts and limits is lost. Place it once with its usual options';
  return workload.metadataPath && readRecord(notesSchema, object, notesPath(workload), warnings, effect);
}

export function formatNotes(notes: Notes | undefined): string {
  return notes ? formatRecord(notes) : '';
}

/** Each pod of an object has annotations of its own there. The part of a name after the `/` may have 63 characters. */
function annotationFor(name: string, { part }: Workload): string {
  if (!part) return name;
  const short = part.key.replace(/^spec\./, '');
  return `${name}.${/^[\w.-]{0,54}[A-Za-z0-9]$/.test(short) ? short : digestOf(part.key).slice(-16)}`;
}

// A stored format: docs/formats.md describes it, and later releases must read it.
const recordSchema = v.object({
  images: v.array(v.string()),
  hosts: v.pipe(v.array(v.pipe(v.string(), v.regex(/^[\w.-]*(\/[\w.-]*(\/\d*-\d*)?)?$/))), v.nonEmpty()),
  hyperv: v.optional(v.boolean()),
  userTerms: v.optional(v.array(termSchema)),
  written: v.optional(v.array(v.object({ term: v.optional(v.number()), added: requirementsSchema }))),
  nodeSelector: v.optional(v.record(v.string(), v.string())),
  alwaysPull: v.optional(v.array(v.string())),
  tolerations: v.optional(listOf(tolerationSchema)),
  preferences: v.optional(listOf(preferenceSchema)),
});

export type PodRecord = v.InferOutput<typeof recordSchema>;

export function readPodRecord(object: unknown, workload: Workload, warnings: Warning[]): PodRecord | undefined {
  return workload.metadataPath && readRecord(recordSchema, object, recordPath(workload), warnings);
}

export interface RecordParts {
  decisions: readonly Decision[];
  ranges: PlatformSet;
  /** Hyper-V let in nodes that process isolation would not. */
  hyperv: boolean;
  userTerms: readonly Term[];
  written: readonly Addition[];
  nodeSelector: Labels;
  alwaysPull: readonly string[];
  tolerations: readonly Toleration[];
  preferences: readonly Preference[];
}

export function formatPodRecord({ decisions, ranges, hyperv, userTerms, written, ...added }: RecordParts): string {
  const selector = Object.entries(added.nodeSelector).sort(([a], [b]) => compareText(a, b));
  return formatRecord({
    images: decisions.map(({ identity }) => storeImage(identity)),
    hosts: ranges.map(storeRange),
    hyperv: hyperv || undefined,
    userTerms: userTerms.length > 0 ? userTerms.map(normalizeTerm) : undefined,
    written: written.length > 0 ? written : undefined,
    nodeSelector: selector.length > 0 ? Object.fromEntries(selector) : undefined,
    alwaysPull: added.alwaysPull.length > 0 ? added.alwaysPull : undefined,
    tolerations: added.tolerations.length > 0 ? added.tolerations : undefined,
    preferences: added.preferences.length > 0 ? added.preferences : undefined,
  });
}

export function formatAssumed(decisions: readonly Decision[]): string {
  return unique(
    decisions.filter(({ compatibility }) => compatibility.assumed).map(({ identity }) => storeImage(identity)),
  ).join();
}

/** Stores only the start of a digest, which is enough to notice that the template's digest was edited. */
function storeImage({ name, tag, digest }: ImageIdentity): string {
  return `${name}${tag ? `:${tag}` : ''}${digest ? `#${digest.slice(3, 19).replace(':', '-')}` : ''}`;
}

function loadImage(text: string): ImageIdentity {
  const [tagged = '', mark] = text.split('#');
  const { name, tag } = tagged.includes('/') ? splitReference(tagged) : { name: tagged, tag: undefined };
  return { name, tag, digest: mark && `sha${mark.replace('-', ':')}` };
}

function storeRange({ os = '', architecture = '', minBuild, maxBuild }: PlatformRange): string {
  return `${os}/${architecture}/${minBuild ?? ''}-${maxBuild ?? ''}`.replace(/\/+-$/, '');
}

/** The x86-64 level whose label we required, if we did. */
export function recordedLevel({ written = [] }: PodRecord): string | undefined {
  return written.flatMap(({ added }) => added.flatMap(({ key }) => levelOfLabel(key) ?? []))[0];
}

export function recordedRanges(record: PodRecord): PlatformSet {
  const variant = recordedLevel(record);
  return record.hosts.map((text) => {
    const [os, architecture, builds = '-'] = text.split('/');
    const [min, max] = builds.split('-');
    const range = withoutEmpty({ os, architecture, minBuild: Number(min), maxBuild: Number(max) });
    return variant && isLinuxAmd64(range)
      ? { ...range, variants: variantsRunning({ architecture: 'amd64', variant }) }
      : range;
  });
}

/** The pod's images, with the tags that the record keeps for `'digest-only'` pins. */
export function usesOf({ images }: Pod, record: PodRecord | undefined): ImageUse[] {
  return images.map((use, at) => {
    const { image } = use;
    const identity = record && image.includes('@') ? tryIdentify(image) : undefined;
    // Two tags may share a digest, so the entry at the same position comes first.
    const recorded =
      identity && [...(record?.images.slice(at, at + 1) ?? []), ...(record?.images ?? [])].map(loadImage);
    const recordedTag = identity && recorded?.find((known) => isSameImage(identity, known))?.tag;
    return recordedTag ? { ...use, recordedTag } : use;
  });
}

export function podHistory(
  { object, workload, record }: { object: unknown; workload: Workload; record: PodRecord | undefined },
  isolation: Isolation,
): HistoryEntry[] {
  if (!record || (record.hyperv && isolation !== 'hyperv')) return [];
  const assumedImages = textIn(object, assumedPath(workload))?.split(',') ?? [];
  const [ranges, { nodeSelector: rules }] = [recordedRanges(record), record];
  // The recorded selector came from a fallback, so it applies to the images that the fallback placed. After a rollback
  // that list is gone, and the selector applies to every image.
  const firm: Compatibility = record.images.some((image) => assumedImages.includes(image))
    ? { ranges }
    : { ranges, rules };
  return record.images.map((image) => ({
    identity: loadImage(image),
    compatibility: assumedImages.includes(image) ? { ranges, rules, assumed: true } : firm,
  }));
}
