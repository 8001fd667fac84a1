import pLimit, { type LimitFunction } from 'p-limit';
import { Cancellation, onAbort, raceAbort, type Signal, withDeadline } from '../abort.js';
import { hasCode, isOutage, PlacementError } from '../errors.js';

/** The time that is left for one image. It runs down only while work is being done. */
export interface Budget {
  remainingMs: number;
}

/** When work has to end. */
export interface Limits {
  signal: Signal;
  /** On the clock of `performance.now()`. */
  deadline: number;
}

export interface JobOptions {
  budget: Budget;
  /** The part of the budget that this job may use. */
  share: number;
  /** Do not start if the host has failed while this job was queued. */
  optional: boolean;
  /** Since when it has been queued, if it had to wait for admission. */
  heldSince: number | undefined;
  signal: Signal;
}

interface Failure {
  error: PlacementError;
  at: number;
}

const FAILURE_MEMORY_MS = 30_000;
const MIN_ADMITTED = 1024;

/** Runs one host's look-ups, a bounded number at once, and fails those that wait when the host gets nothing done. */
export class HostQueue {
  readonly #name: string;
  readonly #timeoutMs: number;
  readonly #concurrency: number;
  readonly #limit: LimitFunction;
  readonly #admission: LimitFunction;
  /** The jobs that had to wait. They stay here once started, lest a last batch add a timeout of its own. */
  readonly #waited = new Set<Cancellation>();
  #jobs = 0;
  #answers = 0;
  #watchdog: NodeJS.Timeout | undefined;
  #failure: Failure | undefined;
  /** The latest time that the whole queue was failed. */
  #abandoned: Failure | undefined;

  constructor(name: string, timeoutMs: number, concurrency: number) {
    this.#name = name;
    this.#timeoutMs = timeoutMs;
    this.#concurrency = concurrency;
    this.#limit = pLimit(concurrency);
    this.#admission = pLimit(Math.max(MIN_ADMITTED, concurrency * 2));
  }

  get idle(): boolean {
    return this.#jobs === 0;
  }

  get failing(): boolean {
    return this.#failure !== undefined && performance.now() - this.#failure.at < FAILURE_MEMORY_MS;
  }

  /** Lets fewer jobs start, so that they do not use up their time waiting for a turn. Each success adds one back. */
  slowDown(): void {
    this.#limit.concurrency = Math.ceil(this.#limit.concurrency / 2);
  }

  /** Holds back the rest of a huge batch, since a look-up takes several times the memory once it has begun. */
  admit<T>(begin: (heldSince: number | undefined) => Promise<T>): Promise<T> {
    const { activeCount, concurrency } = this.#admission;
    return this.#admission(begin, activeCount < concurrency ? undefined : performance.now());
  }

  async run<T>(options: JobOptions, work: (limits: Limits) => Promise<T>): Promise<T> {
    const missed = options.optional ? this.#failure : this.#abandoned;
    if (missed && missed.at > (options.heldSince ?? Infinity)) throw missed.error;
    this.#watchdog ??= setInterval(() => this.#failWaiting(), this.#timeoutMs);
    this.#jobs += 1;
    try {
      if (this.#jobs <= this.#limit.concurrency) return await this.#limit(() => this.#start(options, work));
      return await this.#wait(options, work);
    } finally {
      this.#jobs -= 1;
      if (this.#jobs === 0) {
        clearInterval(this.#watchdog);
        this.#watchdog = undefined;
        this.#limit.concurrency = this.#concurrency;
      }
    }
  }

  async #wait<T>(options: JobOptions, work: (limits: Limits) => Promise<T>): Promise<T> {
    const queuedAt = performance.now();
    const signal = new Cancellation();
    const stop = onAbort(options.signal, () => signal.abort(options.signal.reason));
    this.#waited.add(signal);
    try {
      const result = this.#limit(() => {
        if (options.optional && this.#failure && this.#failure.at > queuedAt) throw this.#failure.error;
        return this.#start({ ...options, signal }, work);
      });
      return await raceAbort(result, signal);
    } finally {
      stop();
      this.#waited.delete(signal);
    }
  }

  async #start<T>({ budget, share, signal }: JobOptions, work: (limits: Limits) => Promise<T>): Promise<T> {
    const started = performance.now();
    const ms = Math.max(budget.remainingMs * share, 1);
    const answersBefore = this.#answers;
    let own: Cancellation | undefined;
    try {
      const timedOut = (): Error => this.#timedOut();
      const result = await withDeadline(ms, timedOut, signal, (inner) =>
        work({ signal: (own = inner), deadline: started + ms }),
      );
      this.#answered();
      return result;
    } catch (error) {
      if (signal.aborted || !(error instanceof PlacementError)) throw error;
      if (!isOutage(error) && !hasCode(error, 'TLS')) this.#answered();
      // While the host answers for others, the fault is this image's alone.
      else if (this.#answers === answersBefore) this.#failure = { error, at: performance.now() };
      throw error;
    } finally {
      // When one child of an index fails, the requests for the others are still open.
      own?.abort(null);
      budget.remainingMs -= performance.now() - started;
    }
  }

  #answered(): void {
    this.#answers += 1;
    this.#failure = this.#abandoned = undefined;
    this.#watchdog?.refresh();
    if (this.#limit.concurrency < this.#concurrency) this.#limit.concurrency += 1;
  }

  #failWaiting(): void {
    const error = (this.failing ? this.#failure?.error : undefined) ?? this.#timedOut();
    this.#abandoned = { error, at: performance.now() };
    for (const signal of this.#waited) signal.abort(error);
  }

  #timedOut(): PlacementError {
    return new PlacementError(
      'TIMEOUT',
      `${this.#name} did not answer in time (\`timeoutMs\` is ${this.#timeoutMs}). Check the network and any proxy, or allow longer.`,
    );
  }
}
