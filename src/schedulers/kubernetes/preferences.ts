import * as v from 'valibot';
import { type FieldPath, invalidOption, type Warning } from '../../errors.js';
import type { PlatformSet } from '../../image/platform-set.js';
import { parsePlatformPattern } from '../../image/platform.js';
import { sameValue, unique } from '../../util/data.js';
import { parsedBy } from '../../util/options.js';
import { mapping } from '../../util/schema.js';
import { ARCHITECTURE_LABEL, requirementsIn, termKey, termSchema } from './selector.js';

// The `prefer` option.

/** From a pod's `affinity`. */
export const PREFERENCES_PATH: FieldPath = ['nodeAffinity', 'preferredDuringSchedulingIgnoredDuringExecution'];

const MAX_WEIGHT = 100;

export const preferenceSchema = mapping({ weight: v.number('a number'), preference: termSchema });
export type Preference = v.InferOutput<typeof preferenceSchema>;

function parseArchitecture(text: string): string {
  const { os = 'linux', architecture, variant } = parsePlatformPattern(text);
  if (architecture === undefined || variant !== undefined || os !== 'linux')
    throw invalidOption('Name an architecture with no variant and no OS, such as arm64.');
  return architecture;
}

export const preferSchema = v.pipe(
  v.array(parsedBy(parseArchitecture), 'must be a list of architectures, such as ["arm64"]'),
  v.transform((architectures) => unique(architectures)),
);

export function preferenceKey({ weight, preference }: Preference): string {
  return `${weight} ${termKey(preference)}`;
}

export interface PreferenceInput {
  ranges: PlatformSet;
  /** How many required terms the user has, or the placed pod, whichever is more. */
  terms: number;
  own: readonly Preference[];
}

/** The preferences to add, each lighter than all of the user's own. */
export function preferencesFor(
  wanted: readonly string[],
  { ranges, terms, own }: PreferenceInput,
  warnings: Warning[],
): Preference[] {
  const offered = unique(ranges.map(({ architecture }) => architecture));
  const isOpen = offered.includes(undefined);
  const fitting = wanted.filter((architecture) => isOpen || offered.includes(architecture));
  // If every architecture is ranked, the last one needs no preference.
  const choices = fitting
    .slice(0, isOpen ? undefined : offered.length - 1)
    .filter((architecture) => !own.some((one) => prefers(one, architecture)));
  if (choices.length === 0) return [];

  const ignore = (reason: string): [] => {
    warnings.push({ code: 'OPTION_IGNORED', message: `\`prefer\` was not applied, because ${reason}.` });
    return [];
  };
  // Karpenter drops required terms before it drops a preference, so the last term might be all that is left.
  const danger = 'With a preference that cannot be met, Karpenter would try only the last of them';
  if (terms > 0 && unique(ranges.map(({ os }) => os)).length > 1) {
    return ignore(`the pod has terms for more than one OS. ${danger}. Choose one OS with \`platforms\``);
  }
  if (terms > 1)
    return ignore(`the pod has several required terms. ${danger}. Merge them, or write the preference yourself`);
  const lightest = own.reduce((least, { weight }) => Math.min(least, weight), MAX_WEIGHT);
  if (lightest <= choices.length)
    return ignore(`no weight is left below your own preference of ${lightest}. Raise that`);

  const heaviest = Math.max(Math.floor(lightest / 2), choices.length);
  return choices.map((architecture, at) => ({
    weight: Math.floor((heaviest * (choices.length - at)) / choices.length),
    preference: { matchExpressions: [{ key: ARCHITECTURE_LABEL, operator: 'In', values: [architecture] }] },
  }));
}

function prefers({ preference }: Preference, architecture: string): boolean {
  const [only, ...others] = requirementsIn(preference);
  return (
    others.length === 0 &&
    only?.key === ARCHITECTURE_LABEL &&
    only.operator === 'In' &&
    sameValue(only.values, [architecture])
  );
}
