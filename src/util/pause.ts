import type { Signal } from './abort.js';

const LONGEST_RUN_MS = 50;

/** Call this between the steps of long work. It lets the event loop run now and then, and throws after an abort. */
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
