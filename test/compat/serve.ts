import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { createServer as createTlsServer, type ServerOptions } from 'node:https';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import type { TestContext } from 'node:test';

type Answer = (request: IncomingMessage, body: string) => [status: number, document: unknown] | undefined;

/** A JSON server on loopback for one test. It stays silent if `answer` gives nothing. Gives its port. */
export async function serve(t: TestContext, answer: Answer, tls?: ServerOptions): Promise<number> {
  async function listener(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const [status, document] = answer(request, await text(request)) ?? [];
    if (status) response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(document));
  }
  const server = (tls ? createTlsServer(tls) : createServer()).on('request', listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.after(() => server.close().closeAllConnections());
  return (server.address() as AddressInfo).port;
}
