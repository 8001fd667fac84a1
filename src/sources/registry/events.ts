import type { ErrorCode } from '../../errors.js';

/**
 * An HTTP request has ended. Each redirect is a request of its own.
 * @group Registries and logins
 */
export interface RequestEvent {
  /** The kind of event. */
  type: 'request';
  /** The HTTP method. */
  method: string;
  /** Without the query. Only the origin after a redirect, whose path may be signed. */
  url: string;
  /** The HTTP status; absent if none came. */
  status?: number;
  /** How long it took, with the body. */
  durationMs: number;
}

/**
 * A request failed, and will be sent again.
 * @group Registries and logins
 */
export interface RetryEvent {
  /** The kind of event. */
  type: 'retry';
  /** The registry or mirror. */
  host: string;
  /** The number of the try that failed, from 1. */
  attempt: number;
  /** The wait before the next one. */
  delayMs: number;
  /** Why it failed. */
  code: ErrorCode;
  /** The same, for people. */
  message: string;
}

/**
 * An answer came from the cache.
 * @group Registries and logins
 */
export interface CacheHitEvent {
  /** The kind of event. */
  type: 'cache-hit';
  /** The fully qualified name. */
  image: string;
  /** `fresh` needed no request, `revalidated` was confirmed by the registry, `stale` stands in during an outage. */
  state: 'fresh' | 'revalidated' | 'stale';
}

/**
 * A registry reported its quota, or turned a request away for being over a limit.
 * @group Registries and logins
 */
export interface RateLimitEvent {
  /** The kind of event. */
  type: 'rate-limit';
  /** The registry or mirror. */
  host: string;
  /** Whether the request was turned away. */
  limited: boolean;
  /** The size of the quota, if the registry said. */
  limit?: number;
  /** What is left of it, if the registry said. */
  remaining?: number;
  /** The period that the quota covers, if the registry said. */
  windowSeconds?: number;
  /** The wait that the registry asked for, if it did. */
  retryAfterMs?: number;
}

/**
 * What a {@link RegistryClient} reports to `onEvent`. No event holds a secret. Later releases may add types.
 * @group Registries and logins
 */
export type RegistryEvent = RequestEvent | RetryEvent | CacheHitEvent | RateLimitEvent;

export type Emit = (event: RegistryEvent) => void;
