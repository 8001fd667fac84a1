import { isLoopback } from './address.js';
import { NotTlsError } from './failure.js';
import type { Send } from './send.js';

/** As Docker does, uses plain HTTP for a server on loopback that does not speak TLS. */
export function fallBackToHttp(send: Send): Send {
  return (request, deadline) => {
    const { server, target } = request;
    const { url } = server;
    return send(request, deadline).catch((error: unknown) => {
      if (!(error instanceof NotTlsError) || typeof target !== 'string' || !isLoopback(url.hostname)) throw error;
      server.url = new URL(`http://${server.name}`);
      return send(request, deadline);
    });
  };
}
