/** The longest delay that a timer takes. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** A controller and its signal in one. An image needs about ten, and Node's own cost more than the rest of its look-up. */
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

  listen(listener: () => void): () => void {
    const listeners = (this.#listeners ??= new Set()).add(listener);
    return () => void listeners.delete(listener);
  }

  /** For code that is not ours. */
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
  return (signal instanceof Cancellation ? signal : (followers.get(signal) ?? follow(signal))).listen(listener);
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

/** Runs work under a signal that aborts with the parent, or with `timedOut()` when the time is up. */
export async function withDeadline<T>(
  timeoutMs: number,
  timedOut: () => Error,
  parent: Signal | undefined,
  work: (signal: Cancellation) => Promise<T>,
): Promise<T> {
  parent?.throwIfAborted();
  const signal = new Cancellation();
  const timer = setTimeout(() => signal.abort(timedOut()), timeoutMs);
  const stop = onAbort(parent, () => signal.abort(parent?.reason));
  try {
    return await raceAbort(work(signal), signal);
  } finally {
    clearTimeout(timer);
    stop();
  }
}

export async function sleep(ms: number, signal: Signal | undefined): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  try {
    await raceAbort(new Promise((resolve) => (timer = setTimeout(resolve, ms))), signal);
  } finally {
    clearTimeout(timer);
  }
}

interface Run<T> {
  result: Promise<T>;
  signal: Cancellation;
  callers: number;
  settled: boolean;
}

/** Lets concurrent callers share one run for each key. The run is aborted only when the last of them has left. */
export class SharedWork<T> {
  readonly #runs = new Map<string, Run<T>>();

  async run(key: string, signal: Signal | undefined, work: (signal: Cancellation) => Promise<T>): Promise<T> {
    signal?.throwIfAborted();
    const run = this.#runs.get(key) ?? this.#start(key, work);
    run.callers += 1;
    try {
      return await raceAbort(run.result, signal);
    } finally {
      run.callers -= 1;
      if (run.callers === 0 && !run.settled) {
        this.seal(key, run.signal);
        run.signal.abort(signal?.reason);
      }
    }
  }

  /** Lets no more callers join the run that has this signal. */
  seal(key: string, signal: Cancellation): void {
    if (this.#runs.get(key)?.signal === signal) this.#runs.delete(key);
  }

  #start(key: string, work: (signal: Cancellation) => Promise<T>): Run<T> {
    const signal = new Cancellation();
    const run = { result: work(signal), signal, callers: 0, settled: false };
    const settle = (): void => {
      run.settled = true;
      this.seal(key, signal);
    };
    run.result.then(settle, settle);
    this.#runs.set(key, run);
    return run;
  }
}
