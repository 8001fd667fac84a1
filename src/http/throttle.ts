import { type Deadline, sleep } from '../util/abort.js';
import { Pace } from './pace.js';
import type { HostQueue } from './queue.js';
import { RetryableError, type RetryOptions } from './retry.js';
import type { HttpRequest, Send } from './send.js';

/** A 503 counts as throttling only this soon after an answer. Otherwise the host is more likely down. */
const MAX_SILENCE_BEFORE_503_MS = 3000;

/** A request that is refused this often fails, so that a call ends even if the host serves every image but this one. */
const MAX_REFUSALS = 16;
const MAX_BACKOFF_MS = 1000;
/** The share of `timeoutMs` for which we wait on a mirror that gives no manifest. */
const MIRROR_WAIT_SHARE = 1 / 4;

/**
 * Handles a host that refuses some requests, with a 429 or a 503, while it serves others. A refused request waits for
 * its turn and is sent again. That costs it neither time nor retries. Any other refusal is left to `retry`.
 */
export function throttle({ retries, onRetry }: RetryOptions, queue: HostQueue, timeoutMs: number, send: Send): Send {
  const pace = new Pace();
  /** The time of the first refusal since the host last gave anything other than a challenge or a token. */
  let noManifestSince: number | undefined;

  function isThrottling({ code, status }: RetryableError, request: HttpRequest, { askedAt }: Deadline): boolean {
    const now = performance.now();
    noManifestSince ??= now;
    // A mirror that gives tokens but no manifest is not worth a long wait while there is another endpoint to ask.
    if (request.hasAlternative && now - noManifestSince > timeoutMs * MIRROR_WAIT_SHARE) return false;
    const silentMs = now - pace.servedAt;
    if (silentMs >= timeoutMs) return false;
    return (
      code === 'RATE_LIMITED' || (status === 503 && pace.servedAt > askedAt && silentMs < MAX_SILENCE_BEFORE_503_MS)
    );
  }

  return async (request, deadline) => {
    for (let attempt = 1; ; attempt += 1) {
      const earlier = pace.refusalToWaitFor(deadline);
      if (earlier) await queue.wait(deadline, () => pace.turn(deadline), earlier);
      try {
        const response = await send(request, deadline);
        pace.served();
        if (typeof request.target === 'string' && response.status !== 401) noManifestSince = undefined;
        return response;
      } catch (error) {
        // Waiting does not help with a spent quota, and a HEAD is still free then.
        if (!(error instanceof RetryableError) || error.waitMs === Infinity) throw error;
        const mayWait = isThrottling(error, request, deadline);
        if (mayWait || error.code === 'RATE_LIMITED') pace.refused(error);
        const { code, message, status, waitMs = 0 } = error;
        if (!mayWait || retries === 0 || request.method === 'HEAD' || waitMs >= deadline.remainingMs) throw error;
        if (attempt === MAX_REFUSALS) throw new RetryableError(code, message, status, Infinity);
        const delayMs = Math.max(
          waitMs,
          Math.round(Math.min(50 * 2 ** attempt, MAX_BACKOFF_MS) * (0.5 + Math.random())),
        );
        onRetry(error, attempt, delayMs);
        await queue.wait(deadline, () => sleep(delayMs, deadline), error);
      }
    }
  };
}
