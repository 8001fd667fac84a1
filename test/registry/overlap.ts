import { setTimeout as sleep } from 'node:timers/promises';
import { test } from 'vitest';

// The first test's limit has to cover the whole group, which a busy machine runs nearly one at a time.
const TIMEOUT_MS = 120_000;

/**
 * A stand-in for `test` and `test.each`, for tests that mostly wait on real timers. The first of them runs the whole
 * group at the same time, and each then reports its own result. With `test.concurrent`, the `onTestFinished` of the
 * shared helpers would close the servers of the wrong test.
 */
export function overlappingTests() {
  const bodies: (() => Promise<void>)[] = [];
  let all: Promise<PromiseSettledResult<void>[]> | undefined;

  function add(body: () => Promise<void>) {
    const position = bodies.push(body) - 1;
    return async () => {
      all ??= runAll(bodies);
      const result = (await all)[position];
      if (result.status === 'rejected') throw result.reason;
    };
  }

  function each(rows: any[]) {
    return (name: string, body: (...row: any[]) => Promise<void>) => {
      for (const row of rows) {
        const report = add(() => body(...[row].flat()));
        test.each([row])(name, report, TIMEOUT_MS);
      }
    };
  }

  return Object.assign((name: string, body: () => Promise<void>) => test(name, add(body), TIMEOUT_MS), { each });
}

/** Starts each test only when the others are just waiting, so that it does not make them miss their deadlines. */
async function runAll(bodies: (() => Promise<void>)[]) {
  const results = [];
  for (const body of bodies) {
    results.push(Promise.allSettled([body()]));
    let before;
    do {
      before = performance.eventLoopUtilization();
      await sleep(100);
    } while (performance.eventLoopUtilization(before).utilization > 0.3);
  }
  return (await Promise.all(results)).flat();
}
