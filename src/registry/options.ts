import type { CredentialProvider } from '../credentials/provider.js';
import type { HttpDispatcher } from '../http/dispatcher.js';
import type { RegistryEvent } from './events.js';

/**
 * How to reach one host. Only `ca` also applies to the token service and the storage that the host names.
 * @group Registries and logins
 */
export interface HostOptions {
  /**
   * Use HTTP instead of HTTPS. A loopback host that does not speak TLS gets HTTP without this.
   * @defaultValue `false`
   */
  plainHttp?: boolean | undefined;
  /**
   * Accept any certificate.
   * @defaultValue `false`
   */
  insecure?: boolean | undefined;
  /**
   * Certificates to trust as well as the system's: their PEM or DER content, not a path.
   * @defaultValue the `*.crt` files in the host's certs.d folder, which are trusted in any case
   */
  ca?: string | Uint8Array | readonly (string | Uint8Array)[] | undefined;
  /**
   * A client certificate, as PEM. Needs `key`.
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
   * Ask only the mirrors, as in an air gap. An image that no mirror has is then `NOT_FOUND`.
   * @defaultValue `false`, unless `registryConfig` blocks the registry
   */
  mirrorsOnly?: boolean | undefined;
  /**
   * `false` uses HTTP/1.1 even if the host offers HTTP/2.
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
   * The bound on the memory cache, and separately on the one in `directory`. `0` turns both off. Tokens get an
   * eighth of it, and at least 1 MiB.
   * @defaultValue 32 MiB
   */
  maxBytes?: number | undefined;
  /**
   * How long a tag's answer is used without asking the registry. A push within this time goes unseen.
   * @defaultValue `0`: every call asks
   */
  tagTtlMs?: number | undefined;
  /**
   * A folder in which answers outlive the process. Processes may share it. It holds no secret.
   * @defaultValue none
   */
  directory?: string | undefined;
  /**
   * How long after the registry last confirmed it a tag's answer may stand in during an outage, marked `stale`.
   * @defaultValue `0`: never
   */
  staleIfErrorMs?: number | undefined;
}

/**
 * The options of a {@link RegistryClient}.
 * @group Registries and logins
 */
export interface RegistryClientOptions {
  /**
   * Where logins come from. All that match are tried in order, then none. `[]` is anonymous.
   * @defaultValue `dockerCredentials()`
   */
  credentials?: CredentialProvider | readonly CredentialProvider[] | undefined;
  /**
   * Settings by `host[:port]`, spelled as in image names. Those under `'*'` apply wherever a host has none of its own.
   * @defaultValue `{}`
   */
  hosts?: Readonly<Record<string, HostOptions | undefined>> | undefined;
  /**
   * The nodes' own registry configuration: a containerd `certs.d` folder, a `registries.conf`, a k3s or RKE2
   * `registries.yaml`, or Docker's `daemon.json`. It is read at the first look-up. `hosts` wins over it.
   * @defaultValue none
   */
  registryConfig?: string | readonly string[] | undefined;
  /**
   * What is remembered between calls.
   * @defaultValue in memory, with every tag revalidated
   */
  cache?: CacheOptions | undefined;
  /**
   * The time for one image, with its logins, mirrors and retries. Waiting in the queue, or for a host that throttles
   * but keeps serving, does not count.
   * @defaultValue `15000`
   */
  timeoutMs?: number | undefined;
  /**
   * How often a request is sent again after a failed connection, a 5xx or a 429. Refusals from a host that keeps serving
   * others use up none, unless this is `0`.
   * @defaultValue `2`
   */
  retries?: number | undefined;
  /**
   * How many requests run at once for each host.
   * @defaultValue `64`
   */
  concurrency?: number | undefined;
  /**
   * `false` contacts no loopback or link-local host unless `hosts` or `registryConfig` names it. Use that if other people
   * choose the images.
   * @defaultValue `true`
   */
  allowLocalHosts?: boolean | undefined;
  /**
   * Sends the requests. Certificates and proxies are then its business, and `close()` leaves it open.
   * @defaultValue the client's own connections
   */
  dispatcher?: HttpDispatcher | undefined;
  /**
   * The User-Agent header.
   * @defaultValue `'image-placement'`
   */
  userAgent?: string | undefined;
  /**
   * Told of requests, retries, cache hits and rate limits. What it throws is ignored.
   * @defaultValue none
   */
  onEvent?: ((event: RegistryEvent) => void) | undefined;
}
