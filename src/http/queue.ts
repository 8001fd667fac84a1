import { isOutage, PlacementError } from '../errors.js';
import { type Deadline, onAbort } from '../util/abort.js';
import { RetryableError } from './failure.js';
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

const MAX_PAUSE_MS = 60_000;
const MAX_GAP_MS = 1000;
/** The host's pace is measured by what it served in this much time. */
const WINDOW_MS = 2000;
/** Below this share of refusals, they may be random. Then each request backs off alone, and the others keep going. */
const OVERLOADED_SHARE = 0.7;
/** Our gaps are a little shorter than the host's, so that it stays busy and we notice when it can serve more. */
const GAP_FACTOR = 0.9;
/** After this many answers in a row with no refusal, the gaps have shrunk to nothing. */
const RECOVERY_STREAK = 24;
/** A 503 counts as throttling only this soon after an answer. Otherwise the host is more likely down. */
const MAX_SILENCE_BEFORE_503_MS = 3000;
/** The share of `timeoutMs` for which we wait on a mirror that gives no manifest. */
const MIRROR_WAIT_SHARE = 1 / 4;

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
        if (hasSlot) {
          this.openAllSlots();
          this.#running -= 1;
        }
        // The delay lets a look-up that has just had its answer queue its next request first.
        if (this.#forSlot.length > 0) setImmediate(() => this.fillSlots());
        if (this.idle) this.#stopWatchdog();
      }
    };
  }

  /** Waits until the pace lets a request that has a slot send a message. */
  async turn({ effort }: HttpRequest, deadline: Deadline): Promise<void> {
    const refusal = this.pace.refusalToWaitFor(deadline, this.#forTurn.length > 0);
    if (!refusal) return;
    if (effort === 'optional') throw refusal;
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
    line.splice(line.findLastIndex((other) => other.askedAt <= askedAt) + 1, 0, waiter);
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

/**
 * Tells throttling from an outage, and measures how fast a throttling host serves. A host throttles when it refuses
 * some requests, with a 429 or a 503, while it serves others. This class only keeps count; the queue does the waiting.
 */
class Pace {
  #servedAt = -Infinity;
  /** When the host served each request of the window. */
  readonly #window: number[] = [];
  /** A moving average over about the last ten replies. */
  #refusedShare = 0;
  #streak = 0;
  #pacedSince: number | undefined;
  #refusal: RetryableError | undefined;
  #refusedAt = 0;
  /** The time of the first refusal since the host last gave anything other than a challenge or a token. */
  #noManifestSince: number | undefined;
  #pausedUntil = 0;
  #nextTurn = 0;

  constructor(private readonly timeoutMs: number) {}

  noteResponse({ target }: HttpRequest, { status }: HttpResponse): void {
    this.#servedAt = performance.now();
    this.#window.push(this.#servedAt);
    this.#trimWindow(this.#servedAt);
    this.#refusedShare *= 0.9;
    this.#streak += 1;
    if (this.#streak >= RECOVERY_STREAK) this.#pacedSince = undefined;
    if (typeof target === 'string' && status !== 401) this.#noManifestSince = undefined;
  }

  /** Returns whether the failure is throttling. */
  noteFailure(request: HttpRequest, error: unknown, { askedAt }: Deadline): boolean {
    // Slowing down does not help with a spent quota, and a HEAD is still free then.
    if (!(error instanceof RetryableError) || error.waitMs === Infinity) return false;
    const now = performance.now();
    const isLimit = error.code === 'RATE_LIMITED';
    const silentMs = now - this.#servedAt;
    const isBusy = error.status === 503 && this.#servedAt > askedAt && silentMs < MAX_SILENCE_BEFORE_503_MS;
    this.#noManifestSince ??= now;
    // A mirror that gives tokens but no manifest is not worth a long wait while there is another endpoint to ask.
    const isUseless = request.hasAlternative && now - this.#noManifestSince > this.timeoutMs * MIRROR_WAIT_SHARE;
    const isThrottling = (isLimit || isBusy) && silentMs < this.timeoutMs && !isUseless;
    if (!isThrottling && !isLimit) return false;

    this.#refusal = error;
    this.#refusedAt = now;
    this.#refusedShare = this.#refusedShare * 0.9 + 0.1;
    this.#streak = 0;
    if (this.#refusedShare > OVERLOADED_SHARE) this.#pacedSince ??= now;
    if (isLimit) this.#pausedUntil = Math.max(this.#pausedUntil, now + Math.min(error.waitMs ?? 0, MAX_PAUSE_MS));
    return isThrottling;
  }

  /** The refusal because of which a request must wait for a turn, if any. Throws it if the pause outlasts the deadline. */
  refusalToWaitFor(deadline: Deadline, othersWait: boolean): RetryableError | undefined {
    if (!this.#refusal) return undefined;
    const now = performance.now();
    if (this.#pausedUntil - now >= deadline.remainingMs) throw this.#refusal;
    if (!othersWait && now - Math.max(this.#refusedAt, this.#servedAt) > WINDOW_MS) this.#pacedSince = undefined;
    return this.#pacedSince !== undefined || this.#pausedUntil > now || othersWait ? this.#refusal : undefined;
  }

  /** Takes the next turn and returns 0, or returns the time until that turn is due. */
  takeTurn(): number {
    const now = performance.now();
    const dueAt = Math.max(this.#pausedUntil, this.#nextTurn);
    if (dueAt > now) return dueAt - now;
    // Timers fire a little late. Making up for that keeps gaps of a millisecond or two accurate.
    this.#nextTurn = Math.max(dueAt, now - 2) + this.#gapMs(now);
    return 0;
  }

  #gapMs(now: number): number {
    if (this.#pacedSince === undefined) return 0;
    this.#trimWindow(now);
    // While the host serves nothing, each gap is nearly as long as all those before it together.
    const since = this.#window[0] ?? Math.max(this.#servedAt, this.#pacedSince);
    const hostGapMs = (now - since) / Math.max(this.#window.length, 1);
    // Close to 1 for the short streaks that a steady limit gives, and falling quickly for longer ones.
    const recovery = Math.max(1 - (this.#streak / RECOVERY_STREAK) ** 2, 0) ** 2;
    return Math.min(hostGapMs * GAP_FACTOR * recovery, MAX_GAP_MS);
  }

  #trimWindow(now: number): void {
    while (now - (this.#window[0] ?? now) > WINDOW_MS) this.#window.shift();
  }
}
