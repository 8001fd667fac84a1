import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import { hasCode, type PlacementError } from '../../errors.js';
import { type Deadline, raceAbort } from '../../util/abort.js';

const IMAGES_AT_ONCE = 4;

interface Silence {
  /** How many checks in a row have timed out. */
  timeouts: number;
  error: PlacementError;
  at: number;
}

/** Lets a source read the layers of only a few images at once, which bounds its memory. Waiting costs a check no time. */
export class ProgramQueue {
  readonly #limit = pLimit(IMAGES_AT_ONCE);
  #silences: LRUCache<string, Silence> | undefined;

  run(origin: string, deadline: Deadline, check: () => Promise<void>): Promise<void> {
    const silences = (this.#silences ??= new LRUCache({ max: 256 }));
    const queuedAt = performance.now();
    deadline.pause();
    return this.#limit(async () => {
      deadline.resume();
      deadline.throwIfAborted();
      // Without this, a batch would wait out a silent origin once for every few images.
      const silence = silences.get(origin);
      if (silence && silence.timeouts >= IMAGES_AT_ONCE && silence.at > queuedAt) throw silence.error;
      try {
        await raceAbort(check(), deadline);
        silences.delete(origin);
      } catch (error) {
        const timeouts = (silences.get(origin)?.timeouts ?? 0) + 1;
        if (hasCode(error, 'TIMEOUT')) silences.set(origin, { timeouts, error, at: performance.now() });
        throw error;
      }
    });
  }
}
