import { isFields, isList, sameValue } from '../../util/data.js';

// Comparing every old item with every new one takes quadratic time, so longer lists are paired by position.
const MAX_COMPARISONS = 10_000;

// Any two items score a little, because editing an item keeps its comment and replacing it does not.
const ANY_PAIR = 0.001;

/** For each new item, the index of the old item that it was made from, if any. The pairs keep their order. */
export function align(before: readonly unknown[], after: readonly unknown[]): (number | undefined)[] {
  const shorter = Math.min(before.length, after.length);
  let head = 0;
  while (head < shorter && sameValue(before[head], after[head])) head += 1;
  let tail = 0;
  while (head + tail < shorter && sameValue(before.at(-1 - tail), after.at(-1 - tail))) tail += 1;
  const middle = alignByLikeness(before.slice(head, before.length - tail), after.slice(head, after.length - tail));
  return after.map((_, index) => {
    if (index < head) return index;
    if (index >= after.length - tail) return index + before.length - after.length;
    const paired = middle[index - head];
    return paired === undefined ? undefined : paired + head;
  });
}

function alignByLikeness(before: readonly unknown[], after: readonly unknown[]): (number | undefined)[] {
  const comparisons = before.length * after.length;
  if (comparisons <= 1 || comparisons > MAX_COMPARISONS) {
    return after.map((_, index) => (index < before.length ? index : undefined));
  }
  const newLeaves = after.map((item) => leavesOf(item));
  const likeness = before.map((item) => {
    const leaves = [...leavesOf(item)];
    return newLeaves.map((kept) => ANY_PAIR + leaves.filter((leaf) => kept.has(leaf)).length / (leaves.length || 1));
  });

  const width = after.length + 1;
  const best = new Float64Array((before.length + 1) * width);
  const from = (old: number, next: number): number => best[old * width + next] ?? 0;
  const paired = (old: number, next: number): number => (likeness[old]?.[next] ?? 0) + from(old + 1, next + 1);
  for (let old = before.length - 1; old >= 0; old -= 1) {
    for (let next = after.length - 1; next >= 0; next -= 1) {
      best[old * width + next] = Math.max(paired(old, next), from(old + 1, next), from(old, next + 1));
    }
  }

  let old = 0;
  return after.map((_, next) => {
    for (; old < before.length; old += 1) {
      if (from(old, next) === paired(old, next)) return old++;
      if (from(old, next) === from(old, next + 1)) break;
    }
    return undefined;
  });
}

/** Each scalar with the keys that lead to it. Positions in lists are left out, since insertions shift them. */
function leavesOf(value: unknown, path = '', leaves = new Set<string>()): Set<string> {
  if (isList(value)) for (const item of value) leavesOf(item, path, leaves);
  else if (isFields(value)) for (const [key, inner] of Object.entries(value)) leavesOf(inner, `${path}.${key}`, leaves);
  else leaves.add(`${path}=${String(value)}`);
  return leaves;
}
