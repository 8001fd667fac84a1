import { getHeapStatistics } from 'node:v8';

// Bun has no fixed limit, and reports one that follows its current use.
const LEAST_BYTES = 2 ** 30;

let limit: number | undefined;

/** How large the JavaScript heap may grow. A smaller one counts as 1 GiB. */
export function heapLimit(): number {
  return (limit ??= Math.max(LEAST_BYTES, getHeapStatistics().heap_size_limit));
}

// V8 starts a full collection each time that this much memory has been allocated outside its heap.
const OUTSIDE_BYTES = 65 * 2 ** 20;
const LEAST_GROWTH_BYTES = 48 * 2 ** 20;

/**
 * Gives a function to call often during long work that leaves much garbage. V8 would let the heap grow to four times
 * what is in use before it collects. This prompts it at twice that, with a buffer that is never written, and so takes
 * no physical memory.
 */
export function growthLimiter(): () => void {
  let least = Infinity;
  return () => {
    const used = getHeapStatistics().used_heap_size;
    least = Math.min(least, used);
    if (used - least < Math.max(least, LEAST_GROWTH_BYTES)) return;
    least = Infinity;
    Buffer.allocUnsafeSlow(OUTSIDE_BYTES);
  };
}
