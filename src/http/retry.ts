import pRetry from 'p-retry';
import { type ErrorCode, hasCode, PlacementError } from '../errors.js';
import { type Deadline, sleep } from '../util/abort.js';
import type { HttpRequest, HttpResponse, Send } from './send.js';

const MAX_BACKOFF_MS = 5000;
// A number of seconds this large is a Unix time, which Docker Hub has sent.
const SMALLEST_UNIX_TIME = 1e9;

/** A reply that says to try again later. */
export class RetryableError extends PlacementError {
  constructor(
    code: ErrorCode,
    message: string,
    readonly status: number,
    /** The wait that the server asked for. `Infinity` means that trying again is useless. */
    readonly waitMs: number | undefined,
  ) {
    super(code, message);
  }
}

export interface RetryOptions {
  retries: number;
  onRetry: (error: PlacementError, attempt: number, delayMs: number) => void;
}

/** Sends a request again after an outage. A HEAD gets one try, since its caller follows it with a GET. */
export function retry({ retries, onRetry }: RetryOptions, send: Send): Send {
  function afterFailure(first: unknown, request: HttpRequest, deadline: Deadline): Promise<HttpResponse> {
    // The jitter is chosen here, because p-retry does not tell the delay that it chooses, and `onRetry` reports it.
    const minTimeout = 100 + Math.round(Math.random() * 100);
    const attempt = (number: number): Promise<HttpResponse> => {
      if (number === 1) throw first;
      return send(request, deadline);
    };
    return pRetry(attempt, {
      retries,
      minTimeout,
      maxTimeout: MAX_BACKOFF_MS,
      // p-retry uses only the methods of a signal that a Deadline has too.
      signal: deadline as unknown as AbortSignal,
      shouldRetry: async ({ error, attemptNumber, retriesConsumed }) => {
        if (deadline.aborted || !(hasCode(error, 'UNREACHABLE') || hasCode(error, 'RATE_LIMITED'))) return false;
        const backoffMs = Math.min(minTimeout * 2 ** retriesConsumed, MAX_BACKOFF_MS);
        const delayMs = Math.max(backoffMs, (error instanceof RetryableError && error.waitMs) || 0);
        if (delayMs >= deadline.remainingMs) return false;
        onRetry(error, attemptNumber, delayMs);
        // p-retry waits for the backoff itself, but knows nothing of Retry-After.
        if (delayMs > backoffMs) await sleep(delayMs - backoffMs, deadline);
        return true;
      },
    });
  }

  // Setting p-retry up costs a tenth of a request's time, so it comes in only once the first try has failed.
  return (request, deadline) => {
    const sent = send(request, deadline);
    if (request.method === 'HEAD' || retries === 0) return sent;
    return sent.catch((error: unknown) => afterFailure(error, request, deadline));
  };
}

/** Reads Retry-After as milliseconds from now. A date is measured by the server's own clock, if it gave its time. */
export function parseRetryAfter(value: string | undefined, serverDate: string | undefined): number | undefined {
  const text = value?.trim() ?? '';
  const seconds = /^\d+(?:\.\d+)?$/.test(text) ? Number(text) : undefined;
  if (seconds !== undefined && seconds < SMALLEST_UNIX_TIME) return Math.ceil(seconds * 1000);
  const at = seconds !== undefined ? seconds * 1000 : /[a-z]/i.test(text) ? Date.parse(text) : NaN;
  return Number.isFinite(at) ? Math.max(at - (Date.parse(serverDate ?? '') || Date.now()), 0) : undefined;
}
