import { isOutage, PlacementError } from '../errors.js';
import { type Deadline, onAbort, sleep } from '../util/abort.js';
import { Pace } from './pace.js';
import type { HttpRequest, HttpResponse, Send } from './send.js';

interface Failure {
  error: PlacementError;
  at: number;
}

const FAILURE_MEMORY_MS = 30_000;
/** A host's first request runs alone for at most this long. */
const MAX_ALONE_MS = 1000;
/** When every slot has timed out, the requests behind them get this share of `timeoutMs` to show that the host works. */
const LAST_CHANCE_SHARE = 1 / 4;

/** A mirror was not asked, because it has just failed for another image. */
export class SkippedMirror extends PlacementError {}

/**
 * The one place where requests wait for a host. A request needs a slot, which it keeps through its token request.
 * While the host throttles, each message also needs a turn, which the pace gives out, and others use the slot meanwhile.
 *
 * The oldest call goes first, so a look-up that has begun finishes before a new one starts. Waiting costs a request
 * none of its time, but if the host answers nothing for `timeoutMs`, all that wait fail together.
 *
 * The host may fail only some images, and they may be first in line. So an outage while the oldest requests go first
 * makes the newest go first, and the other way round. A refused request waits behind those that have not been tried.
 */
export class HostQueue {
  readonly pace: Pace;
  readonly #forSlot = new Line();
  readonly #forTurn = new Line();
  #turnTimer: NodeJS.Timeout | undefined;
  #running = 0;
  #lent = 0;
  #servesNewest = false;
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
  /** Whether there have been more requests than slots since the queue was last idle. */
  #hasOverflowed = false;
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
    return this.#running === 0 && this.#lent === 0 && this.#forSlot.length === 0;
  }

  /** Whether the host's latest request failed, and not long ago. */
  get failing(): boolean {
    return this.#failure !== undefined && performance.now() - this.#failure.at < FAILURE_MEMORY_MS;
  }

  /** Runs each request in a slot. After one failure of a mirror, the waiting requests that can move on do so. */
  limit(send: Send, isMirror: boolean): Send {
    return async (request, deadline) => {
      if (!this.#watchdog) this.#restartWatchdog();
      const watched = { deadline };
      let hasSlot = false;
      deadline.count(1, 0);
      this.#hasOverflowed ||= this.#running + this.#forSlot.length >= this.concurrency();
      try {
        if (deadline.askedAt < this.#forSlot.oldest && this.#hasFreeSlot) this.#running += 1;
        else await this.#wait(deadline, () => this.#forSlot.join(deadline)).then(() => this.#watched.add(watched));
        hasSlot = true;
        const failure = isMirror && request.hasAlternative ? sharedError(this.#failure, deadline) : undefined;
        if (failure) throw new SkippedMirror(failure.code, failure.message, { cause: failure.cause });
        this.#throwIfGivenUp(deadline);
        if (this.#hasOneSlot) {
          this.#aloneTimer = setTimeout(() => this.openAllSlots(), Math.min(deadline.remainingMs / 4, MAX_ALONE_MS));
        }
        return await this.#observe(send, request, deadline);
      } finally {
        deadline.count(-1, 0);
        this.#watched.delete(watched);
        if (hasSlot) {
          this.openAllSlots();
          this.#running -= 1;
        }
        // The delay lets a look-up that has just had its answer queue its next request first.
        if (this.#forSlot.length > 0) setImmediate(() => this.fillSlots());
        if (this.idle) this.#becomeIdle();
      }
    };
  }

  /** Waits until the pace lets a request be sent for the first time. */
  async firstTurn(request: HttpRequest, deadline: Deadline): Promise<void> {
    const refusal = this.pace.refusalToWaitFor(request, deadline, this.#forTurn.length > 0);
    if (!refusal) return;
    const pauseMs = this.pace.pauseMs(request);
    if (pauseMs <= 0 && !this.pace.limitsAll) return;
    if (request.effort === 'optional') throw refusal;
    if (pauseMs <= 0) return this.#lendSlot(request, deadline, refusal, () => this.#turn(deadline));
    await this.#lendSlot(request, deadline, refusal, () => sleep(pauseMs, deadline));
    return this.firstTurn(request, deadline);
  }

  /** Waits until a request that failed may be sent again. The wait after a refusal costs it none of its time. */
  async nextTurn(request: HttpRequest, deadline: Deadline, delayMs: number, refusal?: PlacementError): Promise<void> {
    if (!refusal) return sleep(delayMs, deadline).then(() => this.firstTurn(request, deadline));
    const failedAt = performance.now();
    const waiting = async (): Promise<void> => {
      await sleep(delayMs, deadline);
      if (this.pace.refusalToWaitFor(request, deadline, this.#forTurn.length > 0)) await this.#turn(deadline, failedAt);
    };
    await this.#lendSlot(request, deadline, refusal, waiting, failedAt);
  }

  #turn(deadline: Deadline, failedAt?: number): Promise<void> {
    const joined = this.#forTurn.join(deadline, failedAt);
    this.#giveTurns();
    return joined;
  }

  /** Another request has the slot during the wait, so that refused images cannot hold them all. */
  #lendSlot(
    { target }: HttpRequest,
    deadline: Deadline,
    refusal: PlacementError,
    waiting: () => Promise<void>,
    failedAt?: number,
  ): Promise<void> {
    const withoutSlot = async (): Promise<void> => {
      let hasSlot = false;
      this.#lent += 1;
      this.#running -= 1;
      try {
        this.fillSlots();
        await waiting();
        // The requests that need a token may fill every slot, so its request takes one back without asking.
        if (typeof target !== 'string') return;
        const joined = this.#forSlot.join(deadline, failedAt);
        this.fillSlots();
        await joined;
        hasSlot = true;
      } finally {
        this.#lent -= 1;
        // Also after a failure, since `limit` gives the slot up when the request ends.
        if (!hasSlot) this.#running += 1;
      }
    };
    return this.#wait(deadline, withoutSlot, refusal);
  }

  /** Stops the deadline's clock during a wait for the host. `reason` is the error that made the request wait. */
  async #wait(deadline: Deadline, waiting: () => Promise<void>, reason?: PlacementError): Promise<void> {
    this.#throwIfGivenUp(deadline);
    this.#throttledBy = reason ?? this.#throttledBy;
    const watched = { deadline };
    this.#watched.add(watched);
    deadline.count(0, 1);
    try {
      await waiting();
    } finally {
      deadline.count(0, -1);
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
    for (; this.#hasFreeSlot && this.#forSlot.length > 0; this.#running += 1)
      this.#forSlot.letOneGo(this.#servesNewest);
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

  #throwIfGivenUp(deadline: Deadline): void {
    const error = sharedError(this.#gaveUp, deadline);
    if (error) throw error;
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
      this.#forTurn.letOneGo(false);
    }
  }

  async #observe(send: Send, request: HttpRequest, deadline: Deadline): Promise<HttpResponse> {
    const started = performance.now();
    // Read before sending, so that requests which fail together reverse the order only once.
    const servedNewest = this.#servesNewest;
    try {
      const response = await send(request, deadline);
      this.noteAnswer();
      return response;
    } catch (error) {
      if (!(error instanceof PlacementError)) throw error;
      if (isOutage(error) && !request.effort) this.#servesNewest = !servedNewest;
      if (!isOutage(error) && error.code !== 'TLS') this.noteAnswer();
      // Such a request has a short time limit, and those that follow it still have the whole of `timeoutMs`.
      else if (request.effort) this.#graceMs = Math.max(this.#graceMs, deadline.limitMs - deadline.remainingMs);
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

  #becomeIdle(): void {
    clearTimeout(this.#watchdog);
    this.#watchdog = undefined;
    this.#hasOverflowed = this.#servesNewest = false;
  }

  #checkSilence(): void {
    const lastChanceMs = this.#hasOverflowed ? this.timeoutMs * LAST_CHANCE_SHARE : 0;
    const leftMs = this.#silentSince + this.timeoutMs + this.#graceMs + lastChanceMs - performance.now();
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

interface Waiter {
  /** When its call was made, or when it last failed. */
  since: number;
  hasFailed: boolean;
  go: () => void;
}

/** The requests that wait for one thing, oldest first. */
class Line {
  readonly #waiters: Waiter[] = [];

  get length(): number {
    return this.#waiters.length;
  }

  get oldest(): number {
    return this.#waiters[0]?.since ?? Infinity;
  }

  /** Resolves when the request is let go, and rejects if the deadline aborts first. */
  join(deadline: Deadline, failedAt?: number): Promise<void> {
    const waiters = this.#waiters;
    const since = failedAt ?? deadline.askedAt;
    return new Promise((resolve, reject) => {
      const go = (): void => {
        stop();
        resolve();
      };
      const waiter = { since, hasFailed: failedAt !== undefined, go };
      waiters.splice(waiters.findLastIndex((other) => other.since <= since) + 1, 0, waiter);
      const stop = onAbort(deadline, () => {
        waiters.splice(waiters.indexOf(waiter), 1);
        const reason = deadline.reason as Error;
        reject(reason);
      });
    });
  }

  letOneGo(servesNewest: boolean): void {
    const newest = servesNewest ? this.#waiters.findLastIndex(({ hasFailed }) => !hasFailed) : -1;
    this.#waiters.splice(Math.max(newest, 0), 1)[0]?.go();
  }
}

/** A call that was made before a failure shares it. A later call tries the host again. */
function sharedError(failure: Failure | undefined, { askedAt }: Deadline): PlacementError | undefined {
  return failure && failure.at > askedAt ? failure.error : undefined;
}
