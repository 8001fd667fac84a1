import type { Deadline } from '../util/abort.js';
import type { RetryableError } from './retry.js';
import { WaitingLine } from './waiting-line.js';

const MAX_PAUSE_MS = 60_000;
const MAX_GAP_MS = 1000;
/** The host's pace is measured by what it served in this much time. */
const WINDOW_MS = 2000;
/** Below this share of refusals, they may be random. Then each request backs off alone, and the others keep going. */
const OVERLOADED_SHARE = 0.7;
/** Gaps are this much shorter than the host's, so that it stays busy and we notice when it can serve more. */
const GAP_FACTOR = 0.9;
/** After this many answers in a row with no refusal, the gaps have shrunk to nothing. */
const RECOVERY_STREAK = 24;

/** Measures how fast a host serves while it refuses requests, and gives waiting requests their turns at that pace. */
export class Pace {
  servedAt = -Infinity;
  readonly #line = new WaitingLine();
  /** When the host served each request of the window. */
  readonly #window: number[] = [];
  /** A moving average over about the last ten replies. */
  #refusedShare = 0;
  #streak = 0;
  #pacedSince: number | undefined;
  #refusal: RetryableError | undefined;
  #refusedAt = 0;
  #pausedUntil = 0;
  #nextTurn = 0;
  #timer: NodeJS.Timeout | undefined;

  /** The refusal that this request has to wait for, if any. Throws it if the host asked for too long a pause. */
  refusalToWaitFor(deadline: Deadline): RetryableError | undefined {
    if (!this.#refusal) return undefined;
    const now = performance.now();
    if (this.#pausedUntil - now >= deadline.remainingMs) throw this.#refusal;
    if (this.#line.isEmpty && now - Math.max(this.#refusedAt, this.servedAt) > WINDOW_MS) this.#pacedSince = undefined;
    return this.#pacedSince !== undefined || this.#pausedUntil > now || !this.#line.isEmpty ? this.#refusal : undefined;
  }

  turn(deadline: Deadline): Promise<void> {
    const joined = this.#line.join(deadline);
    this.#release();
    return joined;
  }

  served(): void {
    this.servedAt = performance.now();
    this.#window.push(this.servedAt);
    this.#trimWindow(this.servedAt);
    this.#refusedShare *= 0.9;
    this.#streak += 1;
    if (this.#streak >= RECOVERY_STREAK) this.#pacedSince = undefined;
  }

  refused(error: RetryableError): void {
    const now = (this.#refusedAt = performance.now());
    this.#refusedShare = this.#refusedShare * 0.9 + 0.1;
    this.#streak = 0;
    this.#refusal = error;
    if (this.#refusedShare > OVERLOADED_SHARE) this.#pacedSince ??= now;
    const pauseMs = error.code === 'RATE_LIMITED' ? Math.min(error.waitMs ?? 0, MAX_PAUSE_MS) : 0;
    this.#pausedUntil = Math.max(this.#pausedUntil, now + pauseMs);
  }

  #release(): void {
    clearTimeout(this.#timer);
    while (!this.#line.isEmpty) {
      const now = performance.now();
      const at = Math.max(this.#pausedUntil, this.#nextTurn);
      if (at > now) {
        // The queue's own timer keeps the process alive while a request waits.
        this.#timer = setTimeout(() => this.#release(), at - now).unref();
        return;
      }
      // Timers fire a little late. Making up for that keeps gaps of a millisecond or two accurate.
      this.#nextTurn = Math.max(at, now - 2) + this.#gapMs(now);
      this.#line.next();
    }
  }

  #gapMs(now: number): number {
    if (this.#pacedSince === undefined) return 0;
    this.#trimWindow(now);
    // While the host serves nothing, each gap is nearly as long as all those before it together.
    const since = this.#window[0] ?? Math.max(this.servedAt, this.#pacedSince);
    const hostGapMs = (now - since) / Math.max(this.#window.length, 1);
    // Close to 1 for the short streaks that a steady limit gives, and falling quickly for longer ones.
    const recovery = Math.max(1 - (this.#streak / RECOVERY_STREAK) ** 2, 0) ** 2;
    return Math.min(hostGapMs * GAP_FACTOR * recovery, MAX_GAP_MS);
  }

  #trimWindow(now: number): void {
    while (now - (this.#window[0] ?? now) > WINDOW_MS) this.#window.shift();
  }
}
