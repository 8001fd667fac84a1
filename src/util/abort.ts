/** The longest delay that a timer takes. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** A light AbortController and AbortSignal in one. docs/performance.md shows what Node's own would cost a batch. */
export class Cancellation {
  aborted = false;
  reason: unknown;
  #listeners: Set<() => void> | undefined;
  #native: AbortSignal | undefined;

  abort(reason: unknown = new Error('the work is no longer needed')): void {
    if (this.aborted) return;
    this.aborted = true;
    this.reason = reason;
    for (const listener of [...(this.#listeners ?? [])]) listener();
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }

  addEventListener(_type: 'abort', listener: () => void): void {
    (this.#listeners ??= new Set()).add(listener);
  }

  removeEventListener(_type: 'abort', listener: () => void): void {
    this.#listeners?.delete(listener);
  }

  /** A real AbortSignal that follows this one, for a caller's provider or dispatcher. */
  toAbortSignal(): AbortSignal {
    if (this.#native) return this.#native;
    const controller = new AbortController();
    onAbort(this, () => controller.abort(this.reason));
    return (this.#native = controller.signal);
  }
}

export type Signal = AbortSignal | Cancellation;

// Node.js warns once a signal has eleven listeners, and one caller's signal may cover thousands of images.
const followers = new WeakMap<AbortSignal, Cancellation>();

/** Calls the listener when the signal aborts, or now if it has. Returns the function that stops listening. */
export function onAbort(signal: Signal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return () => undefined;
  const source = !('toAbortSignal' in signal) ? (followers.get(signal) ?? follow(signal)) : signal;
  source.addEventListener('abort', listener);
  return () => source.removeEventListener('abort', listener);
}

function follow(signal: AbortSignal): Cancellation {
  const follower = new Cancellation();
  followers.set(signal, follower);
  signal.addEventListener('abort', () => follower.abort(), { once: true });
  return follower;
}

/** Rejects with the signal's reason as soon as it aborts, even if the work takes no notice. */
export function raceAbort<T>(work: Promise<T>, signal: Signal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const stop = onAbort(signal, () => reject(signal.reason as Error));
    void work.then(resolve, reject).then(stop);
  });
}

export async function sleep(ms: number, signal: Signal | undefined): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  try {
    await raceAbort(new Promise((resolve) => (timer = setTimeout(resolve, ms))), signal);
  } finally {
    clearTimeout(timer);
  }
}

/** The result, or `undefined` if it is not there in time. The work goes on. */
export function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => resolve(undefined), ms);
    void work.then(resolve, reject).then(() => clearTimeout(timer));
  });
}
