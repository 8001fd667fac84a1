import * as v from 'valibot';
import type { FieldPath } from '../../errors.js';
import type { Settings } from '../../placement/settings.js';
import { getIn, isFields, isList, textIn } from '../../util/data.js';
import { flagOr, keyedBy, optionsObject, satisfying } from '../../util/options.js';
import { checkKnown } from '../../util/schema.js';
import { quote } from '../../util/text.js';
import type { CustomResource } from '../options.js';
import { type KnownKind, placeableKind } from './custom-kinds.js';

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
  return pattern.match(/\[\]|[^.[\]]+/g) ?? [];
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
  if (step !== '[]') return isFields(value) ? [[step, step]] : [];
  const names = (isList(value) ? value : []).map((item) => textIn(item, ['name']) ?? textIn(item, ['groupName']));
  const isDistinct = new Set(names).size === names.length;
  return names.map((name, at) => [at, (isDistinct ? name : undefined) ?? String(at)]);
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
    v.lazy((given) => (given === true ? v.literal(true) : descriptionSchema)),
    'true, false or an object of kinds',
  ),
  v.rawCheck(({ dataset, addIssue }) => {
    for (const [kind, value] of dataset.typed ? dataset.value : []) {
      if (kind === '*' && value !== true) addIssue({ message: 'takes only true for "*"' });
      if (kind === '*' || value !== true || placeableKind(kind)) continue;
      addIssue({
        message: `has no built-in description of ${quote(kind)}. Check the spelling, or say where its pods are`,
      });
    }
  }),
);

export interface Requested {
  description: KnownKind;
  /** The caller wrote it. */
  isOwn: boolean;
}

/** The kinds to place. `true` stands for the built-in description, and the key `*` for every kind that has one. */
export type CustomKinds = ReadonlyMap<string, true | CustomResource>;

export const customResourcesSchema = flagOr<CustomKinds>(kindsSchema, new Map([['*', true]]), new Map());

/** The settings that decide which pods an object has. */
export type FindSettings = Pick<Settings, 'overrides' | 'readsAllKinds'> & { customResources: CustomKinds };

/** Gives the description to place a kind by, if placing that kind was asked for. */
export function requestedKind(kind: string, { customResources, readsAllKinds }: FindSettings): Requested | undefined {
  const asked = customResources.get(kind) ?? customResources.get('*') ?? readsAllKinds;
  const description = asked === true ? placeableKind(kind) : asked;
  return description ? { description, isOwn: asked !== true } : undefined;
}
