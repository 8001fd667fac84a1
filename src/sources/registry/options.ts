import type { ErrorCode } from '../../errors.js';
import type { HttpDispatcher } from '../../http/dispatcher.js';
import type { CredentialProvider } from '../credentials/provider.js';

/**
 * How to reach one host. Only `ca` also applies to the token service and the storage that the host names.
 * @group Registries and logins
 */
export interface HostOptions {
  /**
   * If `true`, the client uses HTTP instead of HTTPS. A loopback host that does not speak TLS gets HTTP without this.
   * @defaultValue `false`
   */
  plainHttp?: boolean | undefined;
  /**
   * If `true`, the client accepts any certificate.
   * @defaultValue `false`
   */
  insecure?: boolean | undefined;
  /**
   * Certificates to trust as well as the system's. Give their PEM or DER content, not a path.
   * @defaultValue the `*.crt` files in the host's certs.d folder, which are trusted in any case
   */
  ca?: string | Uint8Array | readonly (string | Uint8Array)[] | undefined;
  /**
   * A client certificate, as PEM. Give `key` with it.
   * @defaultValue the `*.cert` file in the host's certs.d folder
   */
  cert?: string | Uint8Array | undefined;
  /**
   * The private key of `cert`, as unencrypted PEM.
   * @defaultValue the `*.key` file in the host's certs.d folder
   */
  key?: string | Uint8Array | undefined;
  /**
   * Registries to ask first, in order, each as `[http[s]://]host[:port][/repository-prefix]`.
   * @defaultValue `[]`
   */
  mirrors?: readonly string[] | undefined;
  /**
   * If `true`, only the mirrors are asked, as in an air gap. An image that no mirror has is then `NOT_FOUND`.
   * @defaultValue `false`, unless `registryConfig` blocks the registry
   */
  mirrorsOnly?: boolean | undefined;
  /**
   * If `false`, the client uses HTTP/1.1 even if the host offers HTTP/2.
   * @defaultValue `true`
   */
  http2?: boolean | undefined;
}

/**
 * What a {@link RegistryClient} remembers, and for how long.
 * @group Registries and logins
 */
export interface CacheOptions {
  /**
   * The most bytes that the cache keeps in memory, and separately in `directory`. `0` turns both off. Tokens get an
   * eighth of this size, and at least 1 MiB.
   * @defaultValue 32 MiB
   */
  maxBytes?: number | undefined;
  /**
   * How long a tag's answer is used without asking the registry, in milliseconds. A push within this time goes unseen.
   * @defaultValue `0`, so every call asks
   */
  tagTtlMs?: number | undefined;
  /**
   * A folder that keeps answers after the process ends. Several processes may share it. It holds no secret.
   * @defaultValue none
   */
  directory?: string | undefined;
  /**
   * While a registry is down, a tag's cached answer may be used, marked `stale`. This is the limit on the time since
   * the registry last confirmed that answer, in milliseconds.
   * @defaultValue `0`, so a stale answer is never used
   */
  staleIfErrorMs?: number | undefined;
}

/**
 * The options of a {@link RegistryClient}.
 * @group Registries and logins
 */
export interface RegistryClientOptions {
  /**
   * Where logins come from. Every login that matches is tried in order, and then anonymous access. Give `[]` to use no
   * login.
   * @defaultValue {@link dockerCredentials | `dockerCredentials()`}
   */
  credentials?: CredentialProvider | readonly CredentialProvider[] | undefined;
  /**
   * Certificates, mirrors and other settings for each `host[:port]`, spelled as in image names. A setting under `'*'`
   * applies wherever a host has none of its own.
   * @defaultValue `{}`
   */
  hosts?: Readonly<Record<string, HostOptions | undefined>> | undefined;
  /**
   * The paths of the nodes' own registry configuration: a containerd `certs.d` folder, a `registries.conf`, a k3s or
   * RKE2 `registries.yaml`, or Docker's `daemon.json`. The files are read at the first look-up. A setting in `hosts`
   * wins over them.
   * @defaultValue none
   */
  registryConfig?: string | readonly string[] | undefined;
  /**
   * What the client remembers between calls, and for how long.
   * @defaultValue answers are kept in memory, and the registry confirms a tag at every call
   */
  cache?: CacheOptions | undefined;
  /**
   * The time limit for one image in milliseconds, including its logins, mirrors and retries. Time spent in the queue,
   * or waiting for a host that throttles but keeps serving, does not count.
   * @defaultValue `15000`
   */
  timeoutMs?: number | undefined;
  /**
   * How many times a request is sent again after a failed connection, a 5xx or a 429. If a host refuses some requests
   * while it keeps serving others, those refusals use up no retry, unless this option is `0`.
   * @defaultValue `2`
   */
  retries?: number | undefined;
  /**
   * How many requests run at once for each host.
   * @defaultValue `64`, or as many streams as an HTTP/2 server offers, up to 200
   */
  concurrency?: number | undefined;
  /**
   * If `false`, the client contacts no loopback or link-local host unless `hosts` or `registryConfig` names it. Use
   * `false` if other people choose the images.
   * @defaultValue `true`
   */
  allowLocalHosts?: boolean | undefined;
  /**
   * An undici dispatcher that sends the requests. It then has to handle certificates and proxies, and the client's
   * `close()` leaves it open.
   * @defaultValue the client's own connections
   */
  dispatcher?: HttpDispatcher | undefined;
  /**
   * The value of the User-Agent header.
   * @defaultValue `'image-placement'`
   */
  userAgent?: string | undefined;
  /**
   * A function that is called for each request, retry, cache hit, rate limit and list of tags. Anything that it throws is ignored.
   * @defaultValue none
   */
  onEvent?: ((event: RegistryEvent) => void) | undefined;
}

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
 * A repository's tags were listed.
 * @group Registries and logins
 */
export interface TagListEvent {
  /** The kind of event. */
  type: 'tag-list';
  /** The repository's fully qualified name. */
  repository: string;
  /** The registry or mirror that answered. */
  host: string;
  /** Whether that is a mirror, which may list only the tags that it has cached. */
  isMirror: boolean;
}

/**
 * What a {@link RegistryClient} reports to `onEvent`. No event holds a secret. Later releases may add types.
 * @group Registries and logins
 */
export type RegistryEvent = RequestEvent | RetryEvent | CacheHitEvent | RateLimitEvent | TagListEvent;

export type Emit = (event: RegistryEvent) => void;
