import { type Signal, within } from '../util/abort.js';
import { growthLimiter } from '../util/heap.js';
import { pauser } from '../util/pause.js';

// A look-up takes memory while it waits, so a huge batch keeps only this many open.
const MAX_OPEN = 400;
const STALL_MS = 1000;

/**
 * Runs the work for each name. If nothing finishes for a while, or a result shows an outage, all the rest start at
 * once: look-ups that wait together for a dead host share one timeout.
 */
export async function runBatch<T>(
  names: readonly string[],
  work: (name: string) => Promise<T>,
  showsOutage: (result: T) => boolean,
  signal: Signal | undefined,
): Promise<T[]> {
  if (names.length <= MAX_OPEN) return Promise.all(names.map(work));
  const pause = pauser(signal);
  const limitGrowth = growthLimiter();
  const results: Promise<T>[] = [];
  const state = { open: 0, isBounded: true, hasFailed: false };
  let wake: (value: true) => void;
  const finish = (result: T): void => {
    state.open -= 1;
    state.isBounded &&= !showsOutage(result);
    wake(true);
  };
  const fail = (): void => {
    state.hasFailed = true;
    wake(true);
  };
  for (const name of names) {
    const finished = new Promise<true>((resolve) => (wake = resolve));
    if (state.isBounded && state.open >= MAX_OPEN && !(await within(STALL_MS, finished))) state.isBounded = false;
    await pause();
    limitGrowth();
    if (state.hasFailed) break;
    const result = work(name);
    state.open += 1;
    result.then(finish, fail);
    results.push(result);
  }
  return Promise.all(results);
}
