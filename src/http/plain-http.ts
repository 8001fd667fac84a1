import { hasCode, systemCode } from '../errors.js';
import { isLoopback } from '../util/address.js';
import { NotTlsError } from './failure.js';
import type { Send, Server } from './send.js';

/** As Docker does, uses plain HTTP for a server that does not speak TLS, if it is on loopback or marked as insecure. */
export function fallBackToHttp(send: Send): Send {
  return (request, deadline) => {
    const { server, target } = request;
    const { url } = server;
    return send(request, deadline).catch(async (error: unknown) => {
      if (typeof target !== 'string' || url.protocol !== 'https:' || !mayUseHttp(server, error)) throw error;
      server.url = new URL(`http://${server.name}`);
      if (error instanceof NotTlsError) return send(request, deadline);
      // Nothing listens for HTTPS. That may be an outage, so HTTP is kept only if it works.
      return send(request, deadline).catch((second: unknown) => {
        server.url = url;
        throw second;
      });
    });
  };
}

function mayUseHttp({ name, url, settings }: Server, error: unknown): boolean {
  if (error instanceof NotTlsError) return settings.httpFallback === true || isLoopback(url.hostname);
  // With no port in the name, HTTP is on another port than HTTPS, so a closed port is a sign too.
  return (
    settings.httpFallback === true &&
    hasCode(error, 'UNREACHABLE') &&
    !/:\d+$/.test(name) &&
    systemCode(error.cause) === 'ECONNREFUSED'
  );
}
