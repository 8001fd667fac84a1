import type { Plan } from '../../placement/plan.js';
import { compareText, uniqueBy } from '../../util/data.js';
import { canonical, type Constraint } from './constraint.js';
import { OS_VERSION_KEY } from './keys.js';
import type { RecordedChanges } from './record.js';
import { toNodeSpelling } from './user-constraints.js';

export interface ConstraintParts {
  user: readonly Constraint[];
  fallback: readonly Constraint[];
  /** Our constraints for the OS and architecture. */
  platform: readonly string[];
  /** Our constraints for the Windows build. They replace every `os_version` constraint of the user's. */
  build: readonly string[];
}

/** Puts the user's constraints and ours together, without repeats, and notes how to take them apart again. */
export function mergeConstraints(
  { user, fallback, platform, build }: ConstraintParts,
  plan: Plan,
): Pick<RecordedChanges, 'added' | 'rewritten'> & { constraints: string[] } {
  const rewrite = (constraint: Constraint): readonly string[] | undefined =>
    constraint.key === OS_VERSION_KEY ? build : toNodeSpelling(constraint, plan);
  const rewrites = user.map((constraint) => ({ constraint, to: rewrite(constraint) }));
  const present = new Set(rewrites.flatMap(({ constraint, to }) => (to ? [] : [canonical(constraint)])));
  const constraints: string[] = [];
  const added: string[] = [];
  const add = (text: string, key = text): void => {
    if (present.has(key)) return;
    present.add(key);
    constraints.push(text);
    added.push(text);
  };

  for (const { constraint, to } of rewrites) {
    if (!to) constraints.push(constraint.text);
    else if (to !== build) for (const text of to) add(text);
  }
  for (const constraint of fallback) {
    const to = rewrite(constraint);
    if (!to) add(constraint.text, canonical(constraint));
    else if (to !== build) for (const text of to) add(text);
  }
  for (const text of [...platform, ...build]) add(text);

  // The Docker CLI sorts constraints, so the record must not depend on their order.
  added.sort(compareText);
  const rewritten = rewrites.flatMap(({ constraint, to: texts }) => {
    if (!texts) return [];
    const to = added.flatMap((text, at) => (texts.includes(text) ? [at] : []));
    return [{ from: constraint.text, to, ...(to.length === 0 && texts.length > 0 && { impliedBy: [...texts] }) }];
  });
  return {
    constraints,
    added,
    rewritten: uniqueBy(rewritten, ({ from }) => from).sort((a, b) => compareText(a.from, b.from)),
  };
}

/** Order means nothing to Swarm, so a list that only differs in order is left as it is. */
export function keepOrder(wanted: readonly string[], existing: readonly (readonly string[])[]): readonly string[] {
  const sorted = (list: readonly string[]): string => list.toSorted(compareText).join('\n');
  return existing.find((list) => list.length === wanted.length && sorted(list) === sorted(wanted)) ?? wanted;
}
