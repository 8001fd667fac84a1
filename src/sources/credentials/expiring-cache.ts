import { SharedWork, type Signal } from '../../util/abort.js';

// A failure is kept long enough to serve a whole batch of images, and short enough that a repair is soon noticed.
const FAILURE_LIFETIME_MS = 5000;

interface Outcome<T> {
  result: Promise<T>;
  at: number;
  lifetimeMs: number;
}

/** Remembers the outcome of slow work by key, and lets concurrent callers share one run. */
export class ExpiringCache<T> {
  readonly #outcomes = new Map<string, Outcome<T>>();
  readonly #running = new SharedWork<T>();

  constructor(private readonly lifetimeMs: number) {}

  async get(
    key: string,
    { signal, maxAgeMs = Infinity }: { signal?: Signal | undefined; maxAgeMs?: number | undefined },
    work: (signal: Signal) => Promise<T>,
  ): Promise<T> {
    signal?.throwIfAborted();
    const known = this.#outcomes.get(key);
    if (known && performance.now() - known.at < Math.min(maxAgeMs, known.lifetimeMs)) return known.result;
    return this.#running.run(key, signal, (shared) => this.#remember(key, work(shared), shared));
  }

  async #remember(key: string, result: Promise<T>, signal: Signal): Promise<T> {
    const lifetimeMs = await result.then(
      () => this.lifetimeMs,
      () => Math.min(this.lifetimeMs, FAILURE_LIFETIME_MS),
    );
    const at = performance.now();
    for (const [other, outcome] of this.#outcomes) {
      if (at - outcome.at >= outcome.lifetimeMs) this.#outcomes.delete(other);
    }
    if (!signal.aborted) this.#outcomes.set(key, { result, at, lifetimeMs });
    return result;
  }
}
