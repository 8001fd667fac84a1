import * as v from 'valibot';
import type { FieldPath } from '../../errors.js';
import type { Settings } from '../../placement/settings.js';
import { getIn, isFields, isList, textIn } from '../../util/data.js';
import { flagOr, keyedBy, optionsObject, satisfying } from '../../util/options.js';
import { checkKnown } from '../../util/schema.js';
import { quote } from '../../util/text.js';
import type { CustomResource } from '../options.js';
import { type Gap, KNOWN_CUSTOM_KINDS, type KnownKind, placeableKind } from './custom-kinds.js';

// Paths such as `spec.groups[].template` and `spec.roles.*.template`, which stand for several fields.

const STEP = String.raw`(?:\*|[\w-]+)(?:\[\])*`;
const PATTERN = new RegExp(`^${STEP}(?:\\.${STEP})*$`);

export interface Match {
  path: FieldPath;
  /** The path with each list item's name in place of its position, where it has one. */
  names: string[];
}

function isPathPattern(text: unknown): text is string {
  return typeof text === 'string' && PATTERN.test(text);
}

export function hasWildcard(pattern: string): boolean {
  return /[*[]/.test(pattern);
}

export function stepsOf(pattern: string): string[] {
  return pattern.match(/\[[\w-]*\]|[^.[\]]+/g) ?? [];
}

/** The fields of `root` that fit the pattern and have a value. The pattern starts at `from`. `at` is for errors. */
export function expandPattern(root: unknown, pattern: string, at: FieldPath, from: FieldPath = []): Match[] {
  let matches: Match[] = [{ path: from, names: [] }];
  for (const step of stepsOf(pattern)) {
    matches = matches
      .flatMap(({ path, names }) =>
        keysFor(getIn(root, path), step).map(([key, name]) => ({ path: [...path, key], names: [...names, name] })),
      )
      .filter(({ path }) => (getIn(root, path) ?? undefined) !== undefined);
    for (const { path } of matches) checkKnown(root, path, at);
  }
  return matches;
}

function keysFor(value: unknown, step: string): [key: string | number, name: string][] {
  if (step === '*') return isFields(value) ? Object.keys(value).map((key) => [key, key]) : [];
  if (!step.startsWith('[')) return isFields(value) ? [[step, step]] : [];
  const names = (isList(value) ? value : []).map((item) => textIn(item, ['name']) ?? textIn(item, ['groupName']));
  const isDistinct = new Set(names).size === names.length;
  const keys = names.map((name, at): [number, string] => [at, (isDistinct ? name : undefined) ?? String(at)]);
  return step === '[]' ? keys : keys.filter(([at]) => step === `[${names[at]}]`);
}

/** The cases in which this object's pods may run an image that we do not see. */
export function gapsIn(object: unknown, kind: string): Gap[] {
  function isSet(condition: string): boolean {
    const [pattern = '', value] = condition.split('=');
    return expandPattern(object, pattern, []).some(({ path }) => value === undefined || getIn(object, path) === value);
  }
  const { gaps = [] } = KNOWN_CUSTOM_KINDS.get(kind) ?? {};
  return gaps.filter((gap) => (gap.if === undefined || isSet(gap.if)) && !gap.unless?.some(isSet));
}

// The `customResources` option.

const pattern = satisfying<string>(isPathPattern, 'a path such as "spec.groups[].template"');
const field = satisfying<string>(
  (text) => isPathPattern(text) && !hasWildcard(text),
  'the path of one field, such as "affinity"',
);
const patterns = v.pipe(v.array(pattern, 'must be a list of paths'), v.nonEmpty('must not be empty'));

const podSchema = optionsObject({
  at: v.optional(pattern, ''),
  images: v.optional(patterns, []),
  affinity: v.optional(field, ''),
  tolerations: v.optional(field),
  nodeSelector: v.optional(field),
});
const descriptionSchema = v.pipe(
  optionsObject({
    templates: v.optional(v.array(pattern, 'must be a list of paths')),
    pods: v.optional(v.array(podSchema, 'must be a list')),
  }),
  v.check(({ templates = [], pods = [] }) => templates.length + pods.length > 0, 'needs `templates` or `pods`'),
);
const keySchema = v.pipe(
  v.string(),
  v.regex(
    /^(?:\*|[a-z0-9-]+(?:\.[a-z0-9-]+)+\/[A-Za-z]\w*)$/,
    ({ input }) =>
      `has the key ${quote(input)}. Write the group and kind of a custom resource, such as "ray.io/RayCluster"`,
  ),
);
const kindsSchema = v.pipe(
  keyedBy(
    keySchema,
    v.lazy((given) => (typeof given === 'boolean' ? v.boolean() : descriptionSchema)),
    'true, false or an object of kinds',
  ),
  v.rawCheck(({ dataset, addIssue }) => {
    for (const [kind, value] of dataset.typed ? dataset.value : []) {
      if (kind === '*' && typeof value !== 'boolean') addIssue({ message: 'takes only true or false for "*"' });
      if (kind === '*' || value !== true || placeableKind(kind)) continue;
      addIssue({
        message: `has no built-in description of ${quote(kind)}. Check the spelling, or say where its pods are`,
      });
    }
  }),
);

export interface Described {
  description: KnownKind;
  /** The caller wrote it. */
  isOwn: boolean;
  /** The caller asked for this kind, which is more than leaving the default. */
  isRequested: boolean;
}

/**
 * What the caller said about kinds. `true` stands for the built-in description, and the key `*` for every kind that has
 * one. A known kind of which nothing is said is placed.
 */
export type CustomKinds = ReadonlyMap<string, boolean | CustomResource>;

export const customResourcesSchema = flagOr<CustomKinds>(kindsSchema, new Map([['*', true]]), new Map([['*', false]]));

/** The settings that decide which pods an object has. */
export type FindSettings = Pick<Settings, 'overrides'> & { customResources: CustomKinds };

/** Gives the description to place a kind by, unless it has none or is turned off. */
export function describedKind(kind: string, { customResources }: FindSettings): Described | undefined {
  const asked = customResources.get(kind) ?? customResources.get('*');
  if (typeof asked === 'object') return { description: asked, isOwn: true, isRequested: true };
  const description = asked === false ? undefined : placeableKind(kind);
  return description && { description, isOwn: false, isRequested: asked === true };
}

/** Whether the caller named this kind to have it left alone. */
export function isTurnedOff(kind: string, { customResources }: FindSettings): boolean {
  return customResources.get(kind) === false;
}
