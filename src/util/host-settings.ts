import type { Certificates } from './pem.js';

/** How to reach one host, from the options or from a configuration file. An absent field has its default. */
export interface HostSettings extends Certificates {
  plainHttp?: boolean | undefined;
  insecure?: boolean | undefined;
  /** Use plain HTTP if the host does not speak TLS, as engines do for a registry that they call insecure. */
  httpFallback?: boolean | undefined;
  http2?: boolean | undefined;
  /** The options or the registry configuration name this very host, so it may be a local one. */
  isNamed?: boolean | undefined;
  /** Sent to this host alone. Names are in lower case, and values may be secrets. */
  headers?: Readonly<Record<string, string>> | undefined;
}
