const LONGEST_MS = 60;
// Time for the first request to leave, once its connection is open.
const SENDING_MS = 2;

/**
 * Lets a host's first look-up connect before the others begin. They then find their logins while the first request is
 * on its way, instead of holding it up.
 */
export class HeadStart {
  #others: Promise<void> | 'over' | undefined;
  #release: (() => void) | undefined;
  #timer: NodeJS.Timeout | undefined;

  run<T>(begin: () => Promise<T>): Promise<T> {
    if (this.#others === 'over') return begin();
    if (this.#others) return this.#others.then(begin);
    this.#others = new Promise((resolve) => (this.#release = resolve));
    this.#endIn(LONGEST_MS);
    return begin().finally(() => this.#end());
  }

  readonly onConnected = (): void => this.#endIn(SENDING_MS);

  #endIn(ms: number): void {
    clearTimeout(this.#timer);
    if (this.#others instanceof Promise) this.#timer = setTimeout(() => this.#end(), ms);
  }

  #end(): void {
    clearTimeout(this.#timer);
    this.#others = 'over';
    this.#release?.();
  }
}
