import type { FieldPath } from '../../errors.js';
import { getIn, isFields, isList, textIn } from '../../util/data.js';
import { checkKnown } from '../../util/schema.js';

// Paths such as `spec.groups[].template` and `spec.roles.*.template`, which stand for several fields.

const STEP = String.raw`(?:\*|[\w-]+)(?:\[\])*`;
const PATTERN = new RegExp(`^${STEP}(?:\\.${STEP})*$`);

export interface Match {
  path: FieldPath;
  /** The path with each list item's name in place of its position, where it has one. */
  names: string[];
}

export function isPathPattern(text: unknown): text is string {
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
