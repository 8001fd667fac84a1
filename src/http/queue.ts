import { isOutage, PlacementError } from '../errors.js';
import { type Deadline, onAbort } from '../util/abort.js';
import { Pace } from './pace.js';
import type { HttpRequest, HttpResponse, Send } from './send.js';

interface Failure {
  error: PlacementError;
  at: number;
}

interface Waiter {
  askedAt: number;
  go: () => void;
}

const FAILURE_MEMORY_MS = 30_000;
/** A host's first request runs alone for at most this long. */
const MAX_ALONE_MS = 1000;

/**
 * The one place where requests wait for a host. A request needs a slot, which it keeps through its token request and
 * its retries. While the host throttles, each message that it sends also needs a turn, which the pace gives out.
 *
 * The oldest call goes first, so a look-up that has begun finishes before a new one starts. Waiting costs a request
 * none of its time, but if the host answers nothing for `timeoutMs`, all that wait fail together.
 */
export class HostQueue {
  readonly pace: Pace;
  readonly #forSlot: Waiter[] = [];
  readonly #forTurn: Waiter[] = [];
  #turnTimer: NodeJS.Timeout | undefined;
  #running = 0;
  /** The first request runs alone, so that the others can reuse its challenge and need no 401 of their own. */
  #hasOneSlot = true;
  #aloneTimer: NodeJS.Timeout | undefined;
  /**
   * The requests that fail together if the host stays silent. A request that waited for a slot stays listed after it
   * starts. Otherwise the end of a batch would wait for a second timeout.
   */
  readonly #watched = new Set<{ deadline: Deadline }>();
  #watchdog: NodeJS.Timeout | undefined;
  #answeredAt = 0;
  #silentSince = 0;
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
  ) {
    this.pace = new Pace(timeoutMs);
  }

  get idle(): boolean {
    return this.#running === 0 && this.#forSlot.length === 0;
  }

  /** Whether the host's latest request failed, and not long ago. */
  get failing(): boolean {
    return this.#failure !== undefined && performance.now() - this.#failure.at < FAILURE_MEMORY_MS;
  }

  /** Runs each request in a slot. For a mirror, one failure also fails the waiting requests, so that they move on. */
  limit(send: Send, isMirror: boolean): Send {
    return async (request, deadline) => {
      if (!this.#watchdog) this.#restartWatchdog();
      const watched = { deadline };
      let hasSlot = false;
      try {
        const isOldest = deadline.askedAt < (this.#forSlot[0]?.askedAt ?? Infinity);
        if (isOldest && this.#hasFreeSlot) this.#running += 1;
        else await this.wait(deadline, () => join(this.#forSlot, deadline)).then(() => this.#watched.add(watched));
        hasSlot = true;
        throwIfLater((isMirror ? this.#failure : undefined) ?? this.#gaveUp, deadline);
        if (this.#hasOneSlot) {
          this.#aloneTimer = setTimeout(() => this.openAllSlots(), Math.min(deadline.remainingMs / 4, MAX_ALONE_MS));
        }
        return await this.#observe(send, request, deadline);
      } finally {
        this.#watched.delete(watched);
        if (hasSlot) this.openAllSlots();
        this.#leave(hasSlot);
      }
    };
  }

  /** Resolves when a slot is free and no older call wants it. It takes no slot, and a silent host does not fail it. */
  async roomFor(askedAt: number): Promise<void> {
    if (this.#forSlot.length === 0) setImmediate(() => this.fillSlots());
    await new Promise<void>((go) => this.#forSlot.push({ askedAt, go }));
    this.#leave(true);
  }

  /** Waits until the pace lets a request that has a slot send a message. */
  async turn(deadline: Deadline): Promise<void> {
    const refusal = this.pace.refusalToWaitFor(deadline, this.#forTurn.length > 0);
    if (!refusal) return;
    const waiting = (): Promise<void> => {
      const joined = join(this.#forTurn, deadline);
      this.#giveTurns();
      return joined;
    };
    await this.wait(deadline, waiting, refusal);
  }

  /** Stops the deadline's clock during a wait for the host. `reason` is the error that made the request wait. */
  async wait(deadline: Deadline, waiting: () => Promise<void>, reason?: PlacementError): Promise<void> {
    throwIfLater(this.#gaveUp, deadline);
    this.#throttledBy = reason ?? this.#throttledBy;
    const watched = { deadline };
    this.#watched.add(watched);
    deadline.pause();
    try {
      await waiting();
    } finally {
      deadline.resume();
      this.#watched.delete(watched);
    }
  }

  /** Makes the next request run alone, as the first one did. */
  startOver(): void {
    this.#hasOneSlot = true;
  }

  /** Ends the time in which the first request runs alone. */
  openAllSlots(): void {
    if (!this.#hasOneSlot) return;
    this.#hasOneSlot = false;
    clearTimeout(this.#aloneTimer);
    this.fillSlots();
  }

  /** Call it when `concurrency` may have grown. */
  fillSlots(): void {
    for (; this.#hasFreeSlot && this.#forSlot.length > 0; this.#running += 1) this.#forSlot.shift()?.go();
  }

  /** Each part of a long reply counts as an answer too, so that the requests which wait behind it do not fail. */
  noteAnswer(): void {
    this.#answeredAt = performance.now();
    this.#failure = this.#gaveUp = this.#throttledBy = undefined;
    this.#restartWatchdog();
  }

  get #hasFreeSlot(): boolean {
    return this.#running < (this.#hasOneSlot ? 1 : this.concurrency());
  }

  #leave(hasSlot: boolean): void {
    if (hasSlot) this.#running -= 1;
    // The delay lets a look-up that has just had its answer queue its next request first.
    if (this.#forSlot.length > 0) setImmediate(() => this.fillSlots());
    if (!this.idle) return;
    clearTimeout(this.#watchdog);
    this.#watchdog = undefined;
  }

  #giveTurns(): void {
    clearTimeout(this.#turnTimer);
    while (this.#forTurn.length > 0) {
      const waitMs = this.pace.takeTurn();
      if (waitMs > 0) {
        // The watchdog keeps the process alive while a request waits.
        this.#turnTimer = setTimeout(() => this.#giveTurns(), waitMs).unref();
        return;
      }
      this.#forTurn.shift()?.go();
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

  #restartWatchdog(): void {
    this.#silentSince = performance.now();
    this.#graceMs = 0;
    this.#watchdog ??= setTimeout(() => this.#checkSilence(), this.timeoutMs);
  }

  #checkSilence(): void {
    const leftMs = this.#silentSince + this.timeoutMs + this.#graceMs - performance.now();
    this.#watchdog = setTimeout(
      () => this.#checkSilence(),
      leftMs > 1 ? Math.min(leftMs, this.timeoutMs) : this.timeoutMs,
    );
    if (leftMs > 1 || this.#watched.size === 0) return;
    const error = (this.failing ? this.#failure?.error : undefined) ?? this.#throttledBy ?? this.timedOut();
    this.#gaveUp = { error, at: performance.now() };
    for (const { deadline } of this.#watched) deadline.abort(error);
  }
}

/** Adds a waiter behind all older calls. Resolves when its `go` is called, and rejects if the deadline aborts first. */
function join(line: Waiter[], deadline: Deadline): Promise<void> {
  const { askedAt } = deadline;
  return new Promise((resolve, reject) => {
    const go = (): void => {
      stop();
      resolve();
    };
    const waiter = { askedAt, go };
    const isNewest = askedAt >= (line.at(-1)?.askedAt ?? 0);
    line.splice(isNewest ? line.length : line.findIndex((other) => other.askedAt > askedAt), 0, waiter);
    const stop = onAbort(deadline, () => {
      line.splice(line.indexOf(waiter), 1);
      const reason = deadline.reason as Error;
      reject(reason);
    });
  });
}

/** A call that was made before a failure shares it. A later call tries the host again. */
function throwIfLater(failure: Failure | undefined, { askedAt }: Deadline): void {
  if (failure && failure.at > askedAt) throw failure.error;
}
