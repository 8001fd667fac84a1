/** A listener is there to watch, so its failure must not end a look-up, or the process. */
export function ignoringFailures<T>(listener: (event: T) => unknown): (event: T) => void {
  return (event) => {
    try {
      const result = listener(event);
      if (result instanceof Promise) result.catch(() => undefined);
    } catch {
      // The library has nowhere to report it.
    }
  };
}
