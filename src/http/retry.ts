import pRetry from 'p-retry';
import { hasCode, PlacementError } from '../errors.js';
import type { Deadline } from '../util/abort.js';
import { RetryableError } from './failure.js';
import type { HostQueue } from './queue.js';
import type { HttpRequest, HttpResponse, Send } from './send.js';

const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5000;
const MAX_THROTTLED_BACKOFF_MS = 1000;
/** A request that is throttled this often fails, so that a call ends even if the host serves every image but this one. */
const MAX_REFUSALS = 16;
// A number of seconds this large is a Unix time, which Docker Hub has sent.
const SMALLEST_UNIX_TIME = 1e9;

export interface RetryOptions {
  retries: number;
  onRetry: (error: PlacementError, attempt: number, delayMs: number) => void;
}

interface FailedTry {
  error: PlacementError;
  isThrottling: boolean;
  /** How many earlier tries of the request failed in the same way: by throttling, or by an outage. */
  earlier: number;
  retries: number;
  remainingMs: number;
  /** A random number from 0 to 1. */
  jitter: number;
}

/**
 * Sends a request at the host's pace, and again after an outage or throttling. Throttling costs the request neither
 * time nor retries.
 */
export function retry({ retries, onRetry }: RetryOptions, queue: HostQueue, send: Send): Send {
  const sendOnce: Send = async (request, deadline) => {
    const response = await send(request, deadline);
    queue.pace.noteResponse(request, response);
    return response;
  };

  function afterFailure(first: unknown, request: HttpRequest, deadline: Deadline): Promise<HttpResponse> {
    const attempt = async (number: number): Promise<HttpResponse> => {
      if (number === 1) throw first;
      const response = await sendOnce(request, deadline);
      if (isRefusal) queue.pace.noteRecovery();
      return response;
    };
    let [isThrottling, isRefusal] = [false, false];
    // p-retry runs and counts the tries. Its own limit and backoff are off, because they know nothing of Retry-After.
    return pRetry(attempt, {
      retries: Infinity,
      minTimeout: 0,
      shouldConsumeRetry: ({ error }) => {
        isThrottling = request.effort !== 'optional' && queue.pace.noteFailure(request, error, deadline);
        return !isThrottling;
      },
      shouldRetry: async ({ error, attemptNumber, retriesConsumed }) => {
        if (deadline.aborted || !(error instanceof PlacementError)) return false;
        if (request.effort === 'replaceable' && !saysToTryLater(error)) return false;
        const earlier = isThrottling ? attemptNumber - 1 - retriesConsumed : retriesConsumed;
        const { remainingMs } = deadline;
        const delayMs = retryDelay({ error, isThrottling, earlier, retries, remainingMs, jitter: Math.random() });
        if (delayMs === undefined) return false;
        onRetry(error, attemptNumber, delayMs);
        isRefusal = isThrottling || (error.code === 'RATE_LIMITED' && request.effort !== 'optional');
        await queue.nextTurn(request, deadline, delayMs, isRefusal ? error : undefined);
        return true;
      },
    });
  }

  // Setting p-retry up costs a tenth of a request's time, so it comes in only once the first try has failed.
  return async (request, deadline) => {
    await queue.firstTurn(request, deadline);
    return sendOnce(request, deadline).catch((error: unknown) => afterFailure(error, request, deadline));
  };
}

/** A 501 says that the method will never work. */
function saysToTryLater(error: PlacementError): boolean {
  return error instanceof RetryableError && error.status !== 501;
}

/** How long to wait before the next try, or `undefined` to give up. */
function retryDelay({ error, isThrottling, earlier, retries, remainingMs, jitter }: FailedTry): number | undefined {
  if (retries === 0 || !(hasCode(error, 'UNREACHABLE') || hasCode(error, 'RATE_LIMITED'))) return undefined;
  const askedMs = (error instanceof RetryableError && error.waitMs) || 0;
  const backoffMs = FIRST_BACKOFF_MS * 2 ** earlier;
  if (isThrottling) {
    // The request's clock stops during this wait, so only the wait that the server asks for can be too long.
    if (earlier + 1 >= MAX_REFUSALS || askedMs >= remainingMs) return undefined;
    return Math.max(askedMs, Math.round(Math.min(backoffMs, MAX_THROTTLED_BACKOFF_MS) * (0.5 + jitter)));
  }
  const delayMs = Math.max(askedMs, Math.min(Math.round(backoffMs * (1 + jitter)), MAX_BACKOFF_MS));
  return earlier < retries && delayMs < remainingMs ? delayMs : undefined;
}

/** Reads Retry-After as milliseconds from now. A date is measured by the server's own clock, if it gave its time. */
export function parseRetryAfter(value: string | undefined, serverDate: string | undefined): number | undefined {
  const text = value?.trim() ?? '';
  const seconds = /^\d+(?:\.\d+)?$/.test(text) ? Number(text) : undefined;
  if (seconds !== undefined && seconds < SMALLEST_UNIX_TIME) return Math.ceil(seconds * 1000);
  const at = seconds !== undefined ? seconds * 1000 : /[a-z]/i.test(text) ? Date.parse(text) : NaN;
  return Number.isFinite(at) ? Math.max(at - (Date.parse(serverDate ?? '') || Date.now()), 0) : undefined;
}
