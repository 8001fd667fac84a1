import type { Deadline } from '../util/abort.js';
import type { Certificates } from '../util/pem.js';
import type { DispatchRequest, DispatchResponse } from './dispatcher.js';

// A request goes down a stack of layers, each of them a `Send`: a slot in the host's queue, authentication, retries at
// the host's pace, redirects, the fallback to plain HTTP, and a connection. `RegistryHost` builds the stack.

/** How to reach one host, from the options or from a configuration file. An absent field has its default. */
export interface HostSettings extends Certificates {
  plainHttp?: boolean | undefined;
  insecure?: boolean | undefined;
  /** Use plain HTTP if the host does not speak TLS, as engines do for a registry that they call insecure. */
  httpFallback?: boolean | undefined;
  http2?: boolean | undefined;
  /** The options or the registry configuration name this host, so it is allowed even if its address is local. */
  isNamed?: boolean | undefined;
  /** Sent to this host alone. Names are in lower case, and values may be secrets. */
  headers?: Readonly<Record<string, string>> | undefined;
}

/** The server that the user named. Any other host that it sends us to is checked before it is contacted. */
export interface Server {
  /** `host[:port]`. */
  readonly name: string;
  /** Its origin. The scheme changes to HTTP if `fallBackToHttp` finds that it does not speak TLS. */
  url: URL;
  readonly settings: HostSettings;
  /** An untrusted user may have chosen it, so neither it nor a host that it names may have a local address. */
  readonly isUntrusted: boolean;
  /** Whether its name resolved to a loopback address. */
  onLoopback?: boolean;
  /** How many requests it takes at once, if its latest answer came over HTTP/2. */
  streams?: number | undefined;
}

export interface HttpRequest {
  server: Server;
  /** A path on the server, or a URL that the server has sent us to. */
  target: string | URL;
  /** The URL that redirected to `target`, or whose challenge named it, if that was not on the server. */
  via?: URL | undefined;
  /** What it is for. The host may refuse one repository alone. */
  repository: string;
  method: DispatchRequest['method'];
  accept: string;
  /** This and `form` hold secrets, so they do not follow a redirect to another origin. */
  authorization?: string | undefined;
  form?: URLSearchParams | undefined;
  /**
   * Reads the body of a successful response, which arrives no faster than it is read. A retry calls it again.
   * A reader that leaves part of the body unread calls `stop` just before it returns.
   */
  read: (response: DispatchResponse, url: URL, stop: () => void) => Promise<Buffer>;
  /**
   * Set if the caller can do without an answer, so that a failure says nothing about the host.
   * - `replaceable`: the caller can ask in another way, so it is repeated only if the host says to try later.
   * - `optional`: it never waits for a host that throttles, and its refusals slow no other request down.
   */
  effort?: 'replaceable' | 'optional' | undefined;
  /** Another endpoint can be asked if this request fails. */
  hasAlternative?: boolean | undefined;
  /** Throws if the settings rule out a host other than the server, such as one that a redirect or a challenge names. */
  checkHost?: ((host: string) => void) | undefined;
  /** What must be kept out of messages. */
  secrets: Set<string>;
}

export interface HttpResponse {
  status: number;
  headers: DispatchResponse['headers'];
  body: Buffer;
  /** Where the redirects ended. Its path and query may be a signature. */
  url: URL;
}

/** One layer of the request stack. It rejects with a `PlacementError`, or with the reason that the deadline aborted. */
export type Send = (request: HttpRequest, deadline: Deadline) => Promise<HttpResponse>;

export function urlOf({ server, target }: HttpRequest): URL {
  return typeof target === 'string' ? new URL(target, server.url) : target;
}

export function isSuccess({ status }: { status: number }): boolean {
  return status >= 200 && status < 300;
}
