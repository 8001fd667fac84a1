// Node.js warns once a signal has eleven listeners, and one caller's signal may cover thousands of images.
const listenersBySignal = new WeakMap<AbortSignal, Set<() => void>>();

/** Calls the listener when the signal aborts, or now if it has. Returns the function that stops listening. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return () => undefined;
  const listeners = listenersBySignal.get(signal) ?? startListening(signal);
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

function startListening(signal: AbortSignal): Set<() => void> {
  const listeners = new Set<() => void>();
  listenersBySignal.set(signal, listeners);
  signal.addEventListener(
    'abort',
    () => {
      for (const listener of [...listeners]) listener();
    },
    { once: true },
  );
  return listeners;
}

/** Rejects with the signal's reason as soon as it aborts, even if the work takes no notice. */
export function raceAbort<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const stop = onAbort(signal, () => {
      reject(signal.reason as Error);
    });
    work.then(resolve, reject).finally(stop);
  });
}

/** Runs work under a signal that aborts with the parent, or with `timedOut()` when the time is up. */
export async function withDeadline<T>(
  timeoutMs: number,
  timedOut: () => Error,
  parent: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  parent?.throwIfAborted();
  const controller = new AbortController();
  const timer = setTimeout(() => {
    controller.abort(timedOut());
  }, timeoutMs);
  const stop = onAbort(parent, () => {
    controller.abort(parent?.reason);
  });
  try {
    return await raceAbort(work(controller.signal), controller.signal);
  } finally {
    clearTimeout(timer);
    stop();
  }
}

export async function sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  try {
    await raceAbort(new Promise((resolve) => (timer = setTimeout(resolve, ms))), signal);
  } finally {
    clearTimeout(timer);
  }
}

interface Run<T> {
  result: Promise<T>;
  controller: AbortController;
  callers: number;
}

/** Lets concurrent callers share one run for each key. The run is aborted only when the last of them has left. */
export class SharedWork<T> {
  readonly #runs = new Map<string, Run<T>>();

  async run(key: string, signal: AbortSignal | undefined, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    signal?.throwIfAborted();
    const run = this.#runs.get(key) ?? this.#start(key, work);
    run.callers += 1;
    try {
      return await raceAbort(run.result, signal);
    } finally {
      run.callers -= 1;
      if (run.callers === 0 && this.#forget(key, run.controller)) run.controller.abort(signal?.reason);
    }
  }

  #start(key: string, work: (signal: AbortSignal) => Promise<T>): Run<T> {
    const controller = new AbortController();
    const result = work(controller.signal).finally(() => this.#forget(key, controller));
    const run = { result, controller, callers: 0 };
    this.#runs.set(key, run);
    return run;
  }

  #forget(key: string, controller: AbortController): boolean {
    return this.#runs.get(key)?.controller === controller && this.#runs.delete(key);
  }
}
