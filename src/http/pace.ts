import type { Deadline } from '../util/abort.js';
import { RetryableError } from './failure.js';
import type { HttpRequest, HttpResponse } from './send.js';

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
 * Tells throttling from an outage, and measures how fast a throttling host serves. A host throttles when it refuses
 * some requests, with a 429 or a 503, while it serves others. This class only keeps count; the queue does the waiting.
 */
export class Pace {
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
  #recoveredAt = -Infinity;
  /** The latest Retry-After that holds for one repository, and whether the host has given any manifest since. */
  #paused = { repository: '', until: 0, isLastWord: false };
  #pausedUntil = 0;
  #nextTurn = 0;

  constructor(private readonly timeoutMs: number) {}

  /**
   * Whether the host has lately served a request that it had refused. Until then it may refuse only certain images, so
   * only their retries are slowed down.
   */
  get limitsAll(): boolean {
    return performance.now() - this.#recoveredAt < this.timeoutMs;
  }

  /** How long a Retry-After still holds for this request. */
  pauseMs({ repository }: HttpRequest): number {
    return (
      Math.max(this.#pausedUntil, repository === this.#paused.repository ? this.#paused.until : 0) - performance.now()
    );
  }

  noteRecovery(): void {
    this.#recoveredAt = performance.now();
  }

  noteResponse({ target }: HttpRequest, { status }: HttpResponse): void {
    this.#servedAt = performance.now();
    this.#window.push(this.#servedAt);
    this.#trimWindow(this.#servedAt);
    this.#refusedShare *= 0.9;
    this.#streak += 1;
    if (this.#streak >= RECOVERY_STREAK) this.#pacedSince = undefined;
    if (typeof target !== 'string' || status === 401) return;
    this.#noManifestSince = undefined;
    this.#paused.isLastWord = false;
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
    if (isLimit && error.waitMs) this.#notePause(request, now, now + Math.min(error.waitMs, MAX_PAUSE_MS));
    return isThrottling;
  }

  /** One repository's Retry-After is its own. The whole host pauses if another gets one before any is served. */
  #notePause({ repository }: HttpRequest, now: number, until: number): void {
    const isSecond = this.#paused.isLastWord && this.#paused.until > now && this.#paused.repository !== repository;
    if (isSecond) this.#pausedUntil = Math.max(this.#pausedUntil, until);
    else this.#paused = { repository, until, isLastWord: true };
  }

  /** The refusal because of which a request must wait for a turn, if any. Throws it if the pause outlasts the deadline. */
  refusalToWaitFor(request: HttpRequest, deadline: Deadline, othersWait: boolean): RetryableError | undefined {
    if (!this.#refusal) return undefined;
    const now = performance.now();
    const pauseMs = this.pauseMs(request);
    if (pauseMs >= deadline.remainingMs) throw this.#refusal;
    if (!othersWait && now - Math.max(this.#refusedAt, this.#servedAt) > WINDOW_MS) this.#pacedSince = undefined;
    return this.#pacedSince !== undefined || pauseMs > 0 || othersWait ? this.#refusal : undefined;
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
