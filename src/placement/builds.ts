import { hasBuildLimit, type HostSet } from '../image/platform-set.js';
import { KNOWN_BUILDS } from '../image/windows.js';
import { unique } from '../util/data.js';

/** Windows builds as lists, since no scheduler can compare them by order. */
export interface BuildLists {
  /** Whether builds newer than any that we know fit too. */
  open: boolean;
  fit: number[];
  unfit: number[];
}

/** Sorts the known builds by whether these ranges admit them; `undefined` if they admit any. */
export function listBuilds(ranges: HostSet, extraBuilds: readonly number[]): BuildLists | undefined {
  if (ranges.length === 0 || !ranges.every(hasBuildLimit)) return undefined;
  const candidates = [...KNOWN_BUILDS, ...extraBuilds];
  for (const { minBuild, maxBuild } of ranges) {
    if (maxBuild === undefined) continue;
    // A build that was named by its number exists, even if it is not in our table.
    if (minBuild === maxBuild) candidates.push(maxBuild);
    if (ranges.some((other) => other.minBuild === maxBuild + 2)) candidates.push(maxBuild + 1);
  }
  const lists: BuildLists = { open: ranges.some(({ maxBuild }) => maxBuild === undefined), fit: [], unfit: [] };
  for (const build of unique(candidates).sort((a, b) => a - b)) {
    const fits = ranges.some(({ minBuild = 0, maxBuild = Infinity }) => minBuild <= build && build <= maxBuild);
    (fits ? lists.fit : lists.unfit).push(build);
  }
  return lists;
}

export function buildsKey(lists: BuildLists | undefined): string {
  if (!lists) return '';
  return lists.open ? `not ${lists.unfit.join()}` : `in ${lists.fit.join()}`;
}
