import type { Signal } from '../util/abort.js';

/**
 * One request, as a {@link HttpDispatcher} receives it.
 * @group Registries and logins
 */
export interface DispatchRequest {
  /** Scheme, host and port. */
  origin: string;
  /** Path and query. */
  path: string;
  /** `POST` is used only to exchange an identity token. */
  method: 'GET' | 'HEAD' | 'POST';
  /** With lower-case names. */
  headers: Record<string, string>;
  /** The form of a `POST`. */
  body?: string;
  /** Aborts when the response is no longer wanted. */
  signal: AbortSignal;
}

/**
 * What a {@link HttpDispatcher} answers with.
 * @group Registries and logins
 */
export interface DispatchResponse {
  /** The HTTP status. */
  statusCode: number;
  /** With lower-case names. */
  headers: Record<string, string | string[] | undefined>;
  /** The body, not decompressed. */
  body: AsyncIterable<Uint8Array>;
}

/**
 * Sends requests in place of the client's own connections. Any undici dispatcher fits, from undici 6 on.
 * @group Registries and logins
 */
export interface HttpDispatcher {
  /** Sends one request, and follows no redirect. */
  request(options: DispatchRequest): Promise<DispatchResponse>;
}

export type TransportRequest = Omit<DispatchRequest, 'signal'>;

/** Carries requests over connections that are already chosen: HTTP/1.1 by undici, or HTTP/2 by Node.js. */
export interface Transport {
  request(request: TransportRequest, signal: Signal): Promise<DispatchResponse>;
  /** How many requests the server takes at once, if they share one connection. */
  streams?(): number | undefined;
  destroy(): void;
}
