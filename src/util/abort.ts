/** The longest delay that a timer takes. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** A light AbortController and AbortSignal in one. Node's own are too slow to make several for each request. */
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

/** Rejects with the signal's reason as soon as it aborts, even if the work ignores the signal. */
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

/** A signal with a time limit. Its clock can be paused, so that time spent waiting in a queue does not count. */
export class Deadline extends Cancellation {
  #endsAt: number;
  #pausedAt = 0;
  #pauses = 0;
  #requests = 0;
  #queued = 0;
  #timer: NodeJS.Timeout | undefined;
  #timedOut: (() => Error) | undefined;
  readonly #waiting: Deadline[] = [];

  constructor(
    readonly limitMs: number,
    /** When the caller asked for the work, on the clock of `performance.now()`. Queues serve the oldest first. */
    readonly askedAt = performance.now(),
  ) {
    super();
    this.#endsAt = performance.now() + limitMs;
  }

  get remainingMs(): number {
    return Math.max(this.#endsAt - (this.#pauses > 0 ? this.#pausedAt : performance.now()), 0);
  }

  /** Runs work that is aborted with `parent`, or with `timedOut()` when the time is up. */
  async run<T>(timedOut: () => Error, parent: Signal | undefined, work: (deadline: this) => Promise<T>): Promise<T> {
    parent?.throwIfAborted();
    this.#timedOut = timedOut;
    this.#startTimer();
    const stop = onAbort(parent, () => this.abort(parent?.reason));
    try {
      return await raceAbort(work(this), this);
    } finally {
      this.#timedOut = undefined;
      clearTimeout(this.#timer);
      this.#timer = undefined;
      stop();
    }
  }

  /** Leaves at least this much time. It is for a deadline that has no timer, and only says what is left. */
  extendTo(ms: number): void {
    if (ms > this.remainingMs) this.#endsAt = (this.#pauses > 0 ? this.#pausedAt : performance.now()) + ms;
  }

  /** Stops the clock until `resume` has been called as often. */
  pause(): void {
    if (this.#pauses++ > 0) return;
    this.#pausedAt = performance.now();
    clearTimeout(this.#timer);
    for (const other of this.#waiting) other.pause();
  }

  resume(): void {
    if (--this.#pauses > 0) return;
    this.#endsAt += performance.now() - this.#pausedAt;
    this.#startTimer();
    for (const other of this.#waiting) other.resume();
  }

  /** Adds to the counts of its open requests, and of those that wait in a queue. The clock stops while all of them wait. */
  count(requests: number, queued: number): void {
    const wasStopped = this.#queued > 0 && this.#queued >= this.#requests;
    this.#requests += requests;
    this.#queued += queued;
    const isStopped = this.#queued > 0 && this.#queued >= this.#requests;
    if (isStopped && !wasStopped) this.pause();
    if (wasStopped && !isStopped) this.resume();
  }

  /** `other` waits for this deadline's work, so its clock stops whenever this one does. Returns the function that undoes this. */
  sharePauses(other: Deadline): () => void {
    this.#waiting.push(other);
    if (this.#pauses > 0) other.pause();
    return () => {
      this.#waiting.splice(this.#waiting.indexOf(other), 1);
      if (this.#pauses > 0) other.resume();
    };
  }

  #startTimer(): void {
    const timedOut = this.#timedOut;
    if (timedOut) this.#timer = setTimeout(() => this.abort(timedOut()), Math.ceil(this.remainingMs));
  }
}

interface Run<T> {
  result: Promise<T>;
  signal: Deadline;
  callers: number;
  settled: boolean;
}

/** Lets concurrent callers share one run for each key. The run is aborted only when the last of them has left. */
export class SharedWork<T> {
  readonly #runs = new Map<string, Run<T>>();

  async run(key: string, signal: Signal | undefined, work: (signal: Deadline) => Promise<T>): Promise<T> {
    signal?.throwIfAborted();
    const run = this.#runs.get(key) ?? this.#start(key, signal, work);
    const leave = signal instanceof Deadline ? run.signal.sharePauses(signal) : undefined;
    run.signal.extendTo(signal instanceof Deadline ? signal.remainingMs : Infinity);
    run.callers += 1;
    try {
      return await raceAbort(run.result, signal);
    } finally {
      leave?.();
      run.callers -= 1;
      if (run.callers === 0 && !run.settled) {
        this.stopSharing(key, run.signal);
        run.signal.abort(signal?.reason);
      }
    }
  }

  /** Makes later callers start a new run, in place of joining the one that has this signal. */
  stopSharing(key: string, signal: Deadline): void {
    if (this.#runs.get(key)?.signal === signal) this.#runs.delete(key);
  }

  #start(key: string, first: Signal | undefined, work: (signal: Deadline) => Promise<T>): Run<T> {
    // It has no timer of its own: the run ends when the last of its callers' deadlines does.
    const signal = first instanceof Deadline ? new Deadline(first.remainingMs, first.askedAt) : new Deadline(Infinity);
    const run = { result: work(signal), signal, callers: 0, settled: false };
    const settle = (): void => {
      run.settled = true;
      this.stopSharing(key, signal);
    };
    run.result.then(settle, settle);
    this.#runs.set(key, run);
    return run;
  }
}
