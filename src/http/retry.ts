import pRetry from 'p-retry';
import { type Signal, sleep } from '../abort.js';
import { type ErrorCode, hasCode, PlacementError } from '../errors.js';

const FIRST_BACKOFF_MS = 200;
const MAX_BACKOFF_MS = 5000;
// No server means a wait of thirty years; Docker Hub has sent a Unix time.
const SMALLEST_UNIX_TIME = 1e9;

/** A failure that says how long to wait before the next try. `Infinity` means that trying again is useless. */
export class TryLater extends PlacementError {
  readonly waitMs: number | undefined;

  constructor(code: ErrorCode, message: string, waitMs: number | undefined) {
    super(code, message);
    this.waitMs = waitMs;
  }
}

export interface RetryOptions {
  retries: number;
  /** On the clock of `performance.now()`. No retry is begun that would start after it. */
  deadline: number;
  signal: Signal;
  /** Whether this failure leaves the number of retries as it is. */
  isFree: (error: Error) => boolean;
  onRetry: (error: PlacementError, attempt: number, delayMs: number) => void;
}

/** p-retry is slow to set up, so it takes over only once the first try has failed. */
export function withRetries<T>(attempt: () => Promise<T>, options: RetryOptions): Promise<T> {
  const first = attempt();
  return first.catch((error: unknown) => {
    if (!(error instanceof PlacementError)) throw error;
    return retry((number) => (number === 1 ? first : attempt()), options);
  });
}

function retry<T>(attempt: (number: number) => Promise<T>, options: RetryOptions): Promise<T> {
  const { retries, deadline, signal, isFree, onRetry } = options;
  return pRetry(attempt, {
    retries,
    // p-retry cannot take its delay from a response, so the waiting is done below.
    minTimeout: 0,
    shouldConsumeRetry: ({ error }) => !isFree(error),
    shouldRetry: async ({ error, attemptNumber, retriesConsumed }) => {
      if (signal.aborted || !(hasCode(error, 'UNREACHABLE') || hasCode(error, 'RATE_LIMITED'))) return false;
      const asked = error instanceof TryLater ? error.waitMs : undefined;
      const delayMs = Math.max(asked ?? 0, backoff(retriesConsumed));
      if (performance.now() + delayMs >= deadline) return false;
      onRetry(error, attemptNumber, delayMs);
      await sleep(delayMs, signal);
      return true;
    },
  });
}

function backoff(retriesConsumed: number): number {
  return Math.round(Math.min(FIRST_BACKOFF_MS * 2 ** retriesConsumed, MAX_BACKOFF_MS) * (0.5 + Math.random() / 2));
}

/** Reads Retry-After as milliseconds from now. A date is measured by the server's own clock, if it gave its time. */
export function parseRetryAfter(value: string | undefined, serverDate: string | undefined): number | undefined {
  const text = value?.trim() ?? '';
  const seconds = /^\d+(?:\.\d+)?$/.test(text) ? Number(text) : undefined;
  if (seconds !== undefined && seconds < SMALLEST_UNIX_TIME) return Math.ceil(seconds * 1000);
  const at = seconds !== undefined ? seconds * 1000 : /[a-z]/i.test(text) ? Date.parse(text) : NaN;
  return Number.isFinite(at) ? Math.max(at - (Date.parse(serverDate ?? '') || Date.now()), 0) : undefined;
}
