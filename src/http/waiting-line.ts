import { type Deadline, onAbort } from '../util/abort.js';

/** Requests that wait for their turn, oldest call first. So a look-up that has begun finishes before a new one starts. */
export class WaitingLine {
  readonly #waiters: { askedAt: number; go: () => void }[] = [];

  get isEmpty(): boolean {
    return this.#waiters.length === 0;
  }

  wouldBeFirst({ askedAt }: Deadline): boolean {
    return askedAt < (this.#waiters[0]?.askedAt ?? Infinity);
  }

  /** Resolves when `next` reaches this waiter. Rejects if the deadline aborts first. */
  join(deadline: Deadline): Promise<void> {
    const { askedAt } = deadline;
    return new Promise((resolve, reject) => {
      const go = (): void => {
        stop();
        resolve();
      };
      const waiter = { askedAt, go };
      this.#waiters.splice(this.#waiters.findLastIndex((other) => other.askedAt <= askedAt) + 1, 0, waiter);
      const stop = onAbort(deadline, () => {
        this.#waiters.splice(this.#waiters.indexOf(waiter), 1);
        const reason = deadline.reason as Error;
        reject(reason);
      });
    });
  }

  next(): void {
    this.#waiters.shift()?.go();
  }
}
