import pLimit from 'p-limit';
import { Deadline } from '../../util/abort.js';

const REQUESTS_AT_ONCE = 16;

/**
 * Limits the requests to one engine, and the time of each. Waiting in the queue does not count as time. One slow request
 * fails alone, but an engine that answers nothing fails the whole queue at once.
 */
export class EngineQueue {
  readonly #limit = pLimit(REQUESTS_AT_ONCE);
  #sentSinceAnswer = 0;
  /** The time at which `#sentSinceAnswer` reached `REQUESTS_AT_ONCE`. */
  #stalledAt = Infinity;
  #foundSilentAt = 0;

  constructor(private readonly timeoutMs: number) {}

  run<T>(
    request: (signal: AbortSignal) => Promise<T>,
    timedOut: () => Error,
    signal: AbortSignal | undefined,
  ): Promise<T> {
    const queuedAt = performance.now();
    const giveUp = (): Error => {
      // Requests that were sent only a moment ago prove nothing, so all of them must have waited for a while.
      if (performance.now() - this.#stalledAt > this.timeoutMs / 2) this.#foundSilentAt = performance.now();
      return timedOut();
    };
    return this.#limit(() => {
      if (this.#foundSilentAt > queuedAt) throw timedOut();
      this.#sentSinceAnswer += 1;
      if (this.#sentSinceAnswer === REQUESTS_AT_ONCE) this.#stalledAt = performance.now();
      return new Deadline(this.timeoutMs).run(giveUp, signal, (own) => {
        const aborted = own.toAbortSignal();
        return request(aborted).finally(() => {
          if (!aborted.aborted) [this.#sentSinceAnswer, this.#stalledAt] = [0, Infinity];
        });
      });
    });
  }
}
