import { type Signal, sleep } from '../abort.js';
import type { PlacementError } from '../errors.js';

const MAX_PAUSE_MS = 60_000;
const MIN_GAP_MS = 10;
const MAX_GAP_MS = 1000;
const GAP_DECAY = 0.95;
const FORGET_AFTER_MS = 10_000;

/** Slows all requests to a host that has asked for it: first a pause, then gaps that shrink with each success. */
export class Throttle {
  /** How many requests the host has served. While this grows, being turned away only means waiting one's turn. */
  served = 0;
  #pausedUntil = 0;
  #nextTurn = 0;
  #gapMs = 0;
  #reason: PlacementError | undefined;

  /** Whether a request has to ask for its turn. */
  get active(): boolean {
    return this.#reason !== undefined;
  }

  /** Rejects at once if the turn would come after the deadline. */
  async turn(deadline: number, signal: Signal): Promise<void> {
    while (this.#reason) {
      const now = performance.now();
      const at = Math.max(this.#pausedUntil, this.#nextTurn);
      if (at <= now) {
        this.#nextTurn = now + this.#gapMs;
        if (this.#gapMs < 1 || now > this.#pausedUntil + FORGET_AFTER_MS) [this.#reason, this.#gapMs] = [undefined, 0];
        return;
      }
      if (at >= deadline) throw this.#reason;
      await sleep(Math.ceil(at - now), signal);
    }
  }

  /** Returns whether this begins a pause. The other refusals of one burst only extend it. */
  pause(ms: number, reason: PlacementError): boolean {
    const now = performance.now();
    const begins = now >= this.#pausedUntil;
    if (begins) this.#gapMs = Math.min(Math.max(this.#gapMs * 2, MIN_GAP_MS), MAX_GAP_MS);
    this.#pausedUntil = Math.max(this.#pausedUntil, now + Math.min(ms, MAX_PAUSE_MS));
    this.#reason = reason;
    return begins;
  }

  succeeded(): void {
    this.served += 1;
    this.#gapMs *= GAP_DECAY;
  }
}
