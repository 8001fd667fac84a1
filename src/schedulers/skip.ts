import { hasCode, type Warning } from '../errors.js';
import { type HistoryEntry, runningImages } from '../placement/history.js';
import type { ImageUse } from '../placement/use.js';
import type { Unit } from './scheduler.js';

// The skip annotation and label freeze a unit: none of its images is looked up, and nothing in it is edited.

export function saysSkip(value: unknown): boolean {
  return value === 'true' || value === true;
}

/** A unit as it is once skipped. It warns if the unit still has what we wrote for other images. */
export function frozen<U extends Unit>(unit: U, recorded: readonly HistoryEntry[]): U {
  return { ...unit, uses: [], frozenUses: unit.uses, warnings: stalePlacement(unit.uses, recorded) };
}

function stalePlacement(uses: readonly ImageUse[], recorded: readonly HistoryEntry[]): Warning[] {
  const other =
    recorded.length > 0 ? runningImages(uses, recorded).find(({ compatibility }) => !compatibility) : undefined;
  if (other?.written === undefined) return [];
  const message = `${other.written} is skipped, but keeps the placement that we wrote for another image. Place it once without the skip mark, or remove our record and what it lists.`;
  return [{ code: 'STALE_PLACEMENT', message, image: other.written }];
}

/** A frozen object need not be one that we can read. */
export function unlessInvalid<T>(find: () => T[]): T[] {
  try {
    return find();
  } catch (error) {
    if (hasCode(error, 'INVALID_SPEC')) return [];
    throw error;
  }
}
