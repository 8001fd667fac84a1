import type { Signal } from './abort.js';

const LONGEST_RUN_MS = 50;

/** Lets timers, sockets and an abort have their turn during long work. */
export type Pause = () => Promise<void>;

export function pauser(signal: Signal | undefined): Pause {
  let resumed = performance.now();
  return async () => {
    if (performance.now() - resumed > LONGEST_RUN_MS) {
      await new Promise((resolve) => setImmediate(resolve));
      resumed = performance.now();
    }
    signal?.throwIfAborted();
  };
}

/** Work that yields wherever it can be paused. */
export type Steps<T> = Generator<undefined, T>;

/** How many entries of a mapping or list make a step. A yield costs more the deeper it is. */
export const ENTRIES_PER_STEP = 20;

export async function runSteps<T>(steps: Steps<T>, pause: Pause): Promise<T> {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
    await pause();
  }
}
