import * as v from 'valibot';
import { finishedFindingSchema } from '../image/finding.js';
import type { Override } from './settings.js';

// Notes are the part of a record that says why a placement is as it is, for a later call that has other options.

const optionalText = v.optional(v.string());
const rangesSchema = v.array(
  v.object({
    os: optionalText,
    architecture: optionalText,
    variants: v.optional(v.array(v.string())),
    minBuild: v.optional(v.number()),
    maxBuild: v.optional(v.number()),
  }),
);
const platformSchema = v.object({
  os: v.exactOptional(v.string()),
  architecture: v.exactOptional(v.string()),
  variant: optionalText,
  osVersion: optionalText,
});

const entrySchema = v.object({ digest: v.string(), label: v.string(), finding: finishedFindingSchema });

// A stored format: docs/formats.md describes it, and later releases must read it.
export const notesSchema = v.object({
  wrong: v.optional(v.array(entrySchema)),
  incomplete: v.optional(v.array(v.string())),
  levels: v.optional(v.array(v.object({ ...entrySchema.entries, image: v.string() }))),
  pins: v.optional(v.record(v.string(), v.picklist(['us', 'user']))),
  platforms: v.optional(rangesSchema),
  overrides: v.optional(v.record(v.string(), v.array(platformSchema))),
  injected: v.optional(rangesSchema),
});

export type Notes = v.InferOutput<typeof notesSchema>;
export type NotedEntry = v.InferOutput<typeof entrySchema>;
export type PinAuthor = NonNullable<Notes['pins']>[string];

/** What a unit and its live version have noted. The unit's own notes win, but a verdict counts from either. */
export function mergeNotes(own: Notes | undefined, live: Notes | undefined): Notes | undefined {
  if (!own || !live) return own ?? (live && { ...live, pins: undefined });
  const levels = (own.levels ?? live.levels) && { levels: [...(own.levels ?? []), ...(live.levels ?? [])] };
  return { ...live, ...own, pins: own.pins, wrong: [...(own.wrong ?? []), ...(live.wrong ?? [])], ...levels };
}

/** Whether they hold something that the content check found. */
export function hasFindings(notes: Notes | undefined): boolean {
  return (notes?.wrong ?? notes?.incomplete ?? notes?.levels) !== undefined;
}

/** Of a spec that no longer runs, only the verdicts still hold. */
export function verdictsOf(notes: Notes | undefined): Notes | undefined {
  return notes?.wrong && { wrong: notes.wrong };
}

export function withoutEmptyNotes(notes: Notes): Notes | undefined {
  const filled = Object.entries(notes).filter(([, value]) => Object.keys(value ?? {}).length > 0);
  return filled.length > 0 ? Object.fromEntries(filled) : undefined;
}

/** The overrides that a spec was placed with. */
export function notedOverrides(notes: Notes | undefined): Override[] {
  return Object.entries(notes?.overrides ?? {}).map(([glob, platforms]) => ({
    glob,
    compatibility: platforms.length > 0 ? { platforms } : {},
  }));
}
