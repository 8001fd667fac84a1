import { heapLimit } from '../../util/heap.js';
import type { SourceText } from './source-text.js';

// The rest is for the program itself, and for the garbage collector to work in.
const USABLE_SHARE = 0.9;
// The text is held as it was read and as it is written.
const COPIES_OF_TEXT = 2;

/** Estimates what a file needs, so that one that cannot fit in the heap gets an error instead of crashing the process. */
export class MemoryBudget {
  #spent: number;

  constructor(private readonly source: SourceText) {
    const bytesPerCharacter = /[\u0100-\uffff]/.test(source.text) ? 2 : 1;
    this.#spent = source.text.length * bytesPerCharacter * COPIES_OF_TEXT;
  }

  /** Runs work, and takes back what it spent if it gives no result. */
  async refundIfNothing<T>(work: () => Promise<T | undefined>): Promise<T | undefined> {
    const before = this.#spent;
    const result = await work();
    if (result === undefined) this.#spent = before;
    return result;
  }

  /** `offset` is how far the reading has come. */
  spend(bytes: number, offset: number): void {
    this.ensureRoom(bytes, offset);
    this.#spent += bytes;
  }

  ensureRoom(bytes: number, offset: number): void {
    if (this.#spent + bytes <= heapLimit() * USABLE_SHARE) return;
    const problem = `The file holds more values or workloads than fit in this process's heap of ${Math.floor(heapLimit() / 2 ** 20)} MiB`;
    const advice = 'Split it into several files, or raise --max-old-space-size in NODE_OPTIONS';
    throw this.source.error('TOO_LARGE', offset, `${problem}. ${advice}.`);
  }
}
