import { getHeapStatistics } from 'node:v8';

// Bun has no fixed limit, and reports one that follows its current use.
const LEAST_BYTES = 2 ** 30;

let limit: number | undefined;

/** How large the JavaScript heap may grow. A smaller one counts as 1 GiB. */
export function heapLimit(): number {
  return (limit ??= Math.max(LEAST_BYTES, getHeapStatistics().heap_size_limit));
}
