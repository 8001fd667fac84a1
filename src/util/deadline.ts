import { Cancellation, onAbort, raceAbort, type Signal } from './abort.js';

/** A signal with a time limit. Its clock can be paused, so that time spent waiting in a queue does not count. */
export class Deadline extends Cancellation {
  #endsAt: number;
  #pausedAt = 0;
  #pauses = 0;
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

  /** `other` waits for this deadline's work, so its clock stops whenever this one does. Returns the way to undo that. */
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
