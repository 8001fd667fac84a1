import { raceAbort, type Signal } from './abort.js';
import { Deadline } from './deadline.js';

interface Run<T> {
  result: Promise<T>;
  signal: Deadline;
  callers: number;
  settled: boolean;
}

/** Lets concurrent callers share one run for each key. The run is aborted only when the last of them has left. */
export class SharedWork<T> {
  readonly #runs = new Map<string, Run<T>>();

  async run(key: string, signal: Signal | undefined, work: (signal: Deadline) => Promise<T>): Promise<T> {
    signal?.throwIfAborted();
    const run = this.#runs.get(key) ?? this.#start(key, signal, work);
    const leave = signal instanceof Deadline ? run.signal.sharePauses(signal) : undefined;
    run.callers += 1;
    try {
      return await raceAbort(run.result, signal);
    } finally {
      leave?.();
      run.callers -= 1;
      if (run.callers === 0 && !run.settled) {
        this.stopSharing(key, run.signal);
        run.signal.abort(signal?.reason);
      }
    }
  }

  /** Makes later callers start a new run, in place of joining the one that has this signal. */
  stopSharing(key: string, signal: Deadline): void {
    if (this.#runs.get(key)?.signal === signal) this.#runs.delete(key);
  }

  #start(key: string, first: Signal | undefined, work: (signal: Deadline) => Promise<T>): Run<T> {
    // It has no timer of its own: the run ends when its callers' deadlines do.
    const signal = first instanceof Deadline ? new Deadline(first.remainingMs, first.askedAt) : new Deadline(Infinity);
    const run = { result: work(signal), signal, callers: 0, settled: false };
    const settle = (): void => {
      run.settled = true;
      this.stopSharing(key, signal);
    };
    run.result.then(settle, settle);
    this.#runs.set(key, run);
    return run;
  }
}
