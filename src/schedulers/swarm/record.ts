import * as v from 'valibot';
import type { FieldPath, Warning } from '../../errors.js';
import { lowestPlatform } from '../../image/platform-set.js';
import type { PlatformPattern } from '../../image/platform.js';
import { buildOf, formatBuild } from '../../image/windows.js';
import { type Decision, hidesTag, type HistoryEntry } from '../../placement/decision.js';
import { tryIdentify } from '../../placement/identity.js';
import { type Notes, notesSchema } from '../../placement/notes.js';
import { compareText, unique, withoutEmpty } from '../../util/data.js';
import { formatRecord, readRecord } from '../record.js';
import { canonical, tryParseConstraint } from './constraint.js';

// The record is a service label, because changing one restarts nothing and it rolls back with the spec.
export const RECORD_PATH: FieldPath = ['Labels', 'image-placement.record'];

const texts = v.optional(v.array(v.string()));
const storedPlatforms = v.optional(v.pipe(v.array(v.pipe(v.string(), v.regex(/^[\w./-]*$/))), v.nonEmpty()));
const constraint = v.pipe(
  v.string(),
  v.check((text) => typeof tryParseConstraint(text) !== 'string'),
);

// A stored format: docs/formats.md describes it, and later releases must read it.
const recordSchema = v.object({
  image: v.string(),
  tag: v.optional(v.string()),
  runsOn: storedPlatforms,
  unusable: storedPlatforms,
  assumed: v.optional(v.boolean()),
  fallback: v.optional(v.array(constraint)),
  added: texts,
  rewritten: v.optional(v.array(v.object({ from: constraint, to: v.array(v.number()), impliedBy: texts }))),
  platforms: texts,
  ownPlatforms: texts,
  evicts: v.optional(v.boolean()),
  notes: v.optional(notesSchema),
});

export type ServiceRecord = v.InferOutput<typeof recordSchema>;

export type RecordedChanges = Pick<
  ServiceRecord,
  'added' | 'rewritten' | 'platforms' | 'ownPlatforms' | 'evicts' | 'notes'
>;

export function readServiceRecord(spec: unknown, warnings: Warning[]): ServiceRecord | undefined {
  return readRecord(recordSchema, spec, RECORD_PATH, warnings);
}

export function formatServiceRecord(decision: Decision, changes: RecordedChanges): string {
  const { written, identity, compatibility } = decision;
  const some = <T>(list: readonly T[] | undefined): readonly T[] | undefined => (list?.length ? list : undefined);
  return formatRecord({
    image: written,
    tag: hidesTag(decision) ? identity.tag : undefined,
    runsOn: storePlatforms(compatibility.platforms ?? compatibility.ranges?.map(lowestPlatform)),
    unusable: storePlatforms(compatibility.unusable),
    assumed: compatibility.assumed ? true : undefined,
    fallback: some(compatibility.rules as string[] | undefined),
    added: some(changes.added),
    rewritten: some(changes.rewritten),
    platforms: some(changes.platforms),
    ownPlatforms: some(changes.ownPlatforms),
    evicts: changes.evicts ? true : undefined,
    notes: changes.notes,
  });
}

export function withNotes(record: ServiceRecord, notes: Notes | undefined): string {
  return formatRecord({ ...record, notes });
}

function storePlatforms(platforms: readonly PlatformPattern[] | undefined): string[] | undefined {
  return platforms && unique(platforms.map(storePlatform)).sort(compareText);
}

/** os/architecture/variant/build. The revision is left out, since it changes monthly and decides nothing. */
function storePlatform({ os = '', architecture = '', variant = '', osVersion }: PlatformPattern): string {
  const build = os === 'windows' ? buildOf(osVersion) : undefined;
  return `${os}/${architecture}/${variant}/${build ?? ''}`.replace(/\/+$/, '');
}

function loadPlatform(text: string): PlatformPattern {
  const [os, architecture, variant, build] = text.split('/');
  return withoutEmpty({ os, architecture, variant, osVersion: build && formatBuild(Number(build)) });
}

export function serviceHistory(record: ServiceRecord | undefined): HistoryEntry[] {
  const identity = record && tryIdentify(record.image, record.tag);
  if (!identity) return [];
  const { image: written, runsOn, unusable, fallback: rules, assumed } = record;
  return [
    {
      identity,
      written,
      compatibility: { platforms: runsOn?.map(loadPlatform), unusable: unusable?.map(loadPlatform), rules, assumed },
    },
  ];
}

/** The constraints as the user wrote them, each with its position in the spec. */
export function undoConstraints(
  constraints: readonly string[],
  { added = [], rewritten = [] }: RecordedChanges = {},
): { text: string; at: number }[] {
  const pending = new Set(rewritten);
  const undone = constraints.flatMap((text, at) => {
    const ours = added.indexOf(text);
    // We never write a constraint twice, so a second copy is the user's.
    const isUsersCopy = constraints.indexOf(text) < at;
    if (ours < 0 || isUsersCopy) return [{ text, at }];
    const origins = rewritten.filter((rewrite) => rewrite.to.includes(ours) && pending.delete(rewrite));
    return origins.map(({ from }) => ({ text: from, at }));
  });
  // We wrote nothing for a rewritten constraint that the user's others implied. It is restored only while
  // those others remain.
  const isPresent = (wanted: string): boolean =>
    constraints.map(tryParseConstraint).some((parsed) => typeof parsed !== 'string' && canonical(parsed) === wanted);
  const implied = rewritten.filter(({ to, impliedBy }) => to.length === 0 && (impliedBy?.some(isPresent) ?? true));
  return [...undone, ...implied.map(({ from }) => ({ text: from, at: constraints.length }))];
}

/** Whether we added this constraint, and not as another spelling of one of the user's. */
export function isAdded(text: string, { added = [], rewritten = [] }: RecordedChanges = {}): boolean {
  const at = added.indexOf(text);
  return at >= 0 && !rewritten.some(({ to }) => to.includes(at));
}
