import { isOutage, PlacementError } from '../errors.js';
import type { Deadline } from '../util/abort.js';
import type { HttpRequest, HttpResponse, Send } from './send.js';
import { WaitingLine } from './waiting-line.js';

interface Failure {
  error: PlacementError;
  at: number;
}

const FAILURE_MEMORY_MS = 30_000;

/**
 * The one queue of a host. It runs a bounded number of requests at once. Waiting costs a request none of its time, but
 * if the host answers nothing for `timeoutMs`, all that wait fail together.
 */
export class HostQueue {
  readonly #line = new WaitingLine();
  /**
   * The requests that fail together if the host stays silent. A request that waited for a slot stays listed after it
   * starts. Otherwise the end of a batch would wait for a second timeout.
   */
  readonly #waiters = new Set<{ deadline: Deadline }>();
  #running = 0;
  #answeredAt = 0;
  #silentSince = 0;
  #watchdog: NodeJS.Timeout | undefined;
  /** How much longer than `timeoutMs` the host may be silent. */
  #graceMs = 0;
  // The next three fields are cleared when the host answers.
  #failure: Failure | undefined;
  #gaveUp: Failure | undefined;
  #throttledBy: PlacementError | undefined;

  constructor(
    private readonly concurrency: () => number,
    private readonly timeoutMs: number,
    private readonly timedOut: () => PlacementError,
  ) {}

  get idle(): boolean {
    return this.#running === 0 && this.#line.isEmpty;
  }

  /** Whether the host's latest request failed, and not long ago. */
  get failing(): boolean {
    return this.#failure !== undefined && performance.now() - this.#failure.at < FAILURE_MEMORY_MS;
  }

  /** Runs each request in a slot. For a mirror, one failure also fails the waiting requests, so that they move on. */
  limit(send: Send, isMirror: boolean): Send {
    return async (request, deadline) => {
      if (!this.#watchdog) this.#restartWatchdog();
      const waiter = { deadline };
      let hasSlot = false;
      try {
        if (this.#running < this.concurrency() && this.#line.wouldBeFirst(deadline)) this.#running += 1;
        else await this.wait(deadline, () => this.#line.join(deadline)).then(() => this.#waiters.add(waiter));
        hasSlot = true;
        throwIfLater((isMirror ? this.#failure : undefined) ?? this.#gaveUp, deadline);
        return await this.#observe(send, request, deadline);
      } finally {
        this.#waiters.delete(waiter);
        if (hasSlot) this.#running -= 1;
        // Not at once, so that the look-up which has just had its answer can send its next request first.
        if (!this.#line.isEmpty) setImmediate(() => this.fillSlots());
        if (this.idle) this.#stopWatchdog();
      }
    };
  }

  /** Stops the deadline's clock during a wait for the host. `reason` is the error that made the request wait. */
  async wait(deadline: Deadline, waiting: () => Promise<void>, reason?: PlacementError): Promise<void> {
    throwIfLater(this.#gaveUp, deadline);
    this.#throttledBy = reason ?? this.#throttledBy;
    const waiter = { deadline };
    this.#waiters.add(waiter);
    deadline.pause();
    try {
      await waiting();
    } finally {
      deadline.resume();
      this.#waiters.delete(waiter);
    }
  }

  async #observe(send: Send, request: HttpRequest, deadline: Deadline): Promise<HttpResponse> {
    const started = performance.now();
    try {
      const response = await send(request, deadline);
      this.noteAnswer();
      return response;
    } catch (error) {
      if (!(error instanceof PlacementError)) throw error;
      if (!isOutage(error) && error.code !== 'TLS') this.noteAnswer();
      // A failed HEAD is followed by a GET, which has the whole of `timeoutMs`.
      else if (request.method === 'HEAD')
        this.#graceMs = Math.max(this.#graceMs, deadline.limitMs - deadline.remainingMs);
      // If the host has answered others meanwhile, the fault is this image's alone.
      else if (this.#answeredAt <= started) this.#failure = { error, at: performance.now() };
      throw error;
    }
  }

  /** Call it when `concurrency` may have grown. */
  fillSlots(): void {
    for (; this.#running < this.concurrency() && !this.#line.isEmpty; this.#running += 1) this.#line.next();
  }

  /** Each part of a long reply counts as an answer too, so that the requests which wait behind it do not fail. */
  noteAnswer(): void {
    this.#answeredAt = performance.now();
    this.#failure = this.#gaveUp = this.#throttledBy = undefined;
    this.#restartWatchdog();
  }

  #restartWatchdog(): void {
    this.#silentSince = performance.now();
    this.#graceMs = 0;
    this.#watchdog ??= setTimeout(() => this.#checkSilence(), this.timeoutMs);
  }

  #stopWatchdog(): void {
    clearTimeout(this.#watchdog);
    this.#watchdog = undefined;
  }

  #checkSilence(): void {
    const leftMs = this.#silentSince + this.timeoutMs + this.#graceMs - performance.now();
    this.#watchdog = setTimeout(
      () => this.#checkSilence(),
      leftMs > 1 ? Math.min(leftMs, this.timeoutMs) : this.timeoutMs,
    );
    if (leftMs > 1 || this.#waiters.size === 0) return;
    const error = (this.failing ? this.#failure?.error : undefined) ?? this.#throttledBy ?? this.timedOut();
    this.#gaveUp = { error, at: performance.now() };
    for (const { deadline } of this.#waiters) deadline.abort(error);
  }
}

/** A call that was made before a failure shares it. A later call tries the host again. */
function throwIfLater(failure: Failure | undefined, { askedAt }: Deadline): void {
  if (failure && failure.at > askedAt) throw failure.error;
}
