import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { TLSSocket } from 'node:tls';
import { getIn, isFields } from '../../data.js';
import { parseJson } from '../../text.js';
import type { Admission } from '../admission.js';
import { within } from '../lookups.js';
import { toReview } from '../review.js';
import { readLimited } from './body.js';
import { type CertificateFiles, followCertificates, readServerCertificates } from './certificates.js';
import { decisionEntry, type Log } from './log.js';
import { Metrics } from './metrics.js';

export interface ServeOptions {
  admission: Admission;
  host: string | undefined;
  port: number;
  files: CertificateFiles;
  log: Log;
  /** Stops the server, once it has answered the requests that it has. */
  signal: AbortSignal;
}

/** The API server takes objects of up to 3 MiB, and the review of an update holds two. */
const MAX_BODY_MIB = 7;
const MAX_CONNECTIONS = 2048;
/** The API server waits for no webhook longer than this. */
const MAX_REQUEST_MS = 30_000;
/** Longer than the 90 seconds that the API server keeps a connection, so that it never reuses one that we are closing. */
const KEEP_ALIVE_MS = 120_000;

interface Reply {
  status: number;
  body: string;
  type?: string;
}

/** Serves admission reviews over HTTPS, until the signal aborts. */
export async function serveWebhook({ admission, host, port, files, log, signal }: ServeOptions): Promise<void> {
  const metrics = new Metrics();

  async function review(request: IncomingMessage, query: string): Promise<Reply> {
    const startedAt = performance.now();
    if (files.clientCa !== undefined && !(request.socket instanceof TLSSocket && request.socket.authorized)) {
      return { status: 403, body: 'A review needs a client certificate from the configured authority.' };
    }
    const body = await readLimited(request, MAX_BODY_MIB * 2 ** 20);
    if (!body) return { status: 413, body: `A review may have at most ${MAX_BODY_MIB} MiB.` };
    const parsed = parseJson(body.toString());
    if (!isFields(getIn(parsed, ['request'])))
      return { status: 400, body: 'The body is not an AdmissionReview with a `request`.' };
    const outcome = await admission.decide(parsed, timeoutIn(query) - (performance.now() - startedAt));
    const durationMs = performance.now() - startedAt;
    metrics.noteReview(outcome, durationMs);
    log(decisionEntry(parsed, outcome, durationMs));
    return { status: 200, body: JSON.stringify(toReview(parsed, outcome)), type: 'application/json' };
  }

  async function route(request: IncomingMessage): Promise<Reply> {
    const [path, query = ''] = (request.url ?? '').split('?');
    if (request.method === 'POST') return review(request, query);
    if (path === '/healthz') return { status: 200, body: 'ok' };
    if (path === '/metrics') return { status: 200, body: await metrics.text(), type: metrics.contentType };
    return { status: 404, body: 'POST a review to any path, or GET /healthz or /metrics.' };
  }

  function send(response: ServerResponse, { status, body, type = 'text/plain' }: Reply): void {
    if (status >= 400) metrics.noteRefusal(status);
    // A refused request may still be sending its body.
    if (status >= 400 || signal.aborted) response.setHeader('connection', 'close');
    response.writeHead(status, { 'content-type': type, 'content-length': Buffer.byteLength(body) }).end(body);
  }

  const certificates = await readServerCertificates(files);
  // The kubelet's probes and Prometheus have no client certificate, so only a review is refused for lacking one.
  const tls = {
    ...certificates,
    requestCert: files.clientCa !== undefined,
    rejectUnauthorized: false,
    handshakeTimeout: MAX_REQUEST_MS,
  };
  const limits = { requestTimeout: MAX_REQUEST_MS, headersTimeout: MAX_REQUEST_MS, keepAliveTimeout: KEEP_ALIVE_MS };
  const server = createServer({ ...tls, ...limits }, (request, response) => {
    route(request).then(
      (reply) => send(response, reply),
      () => response.destroy(),
    );
  });
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen(port, host), 'listening');
  log({ event: 'listening', port: (server.address() as AddressInfo).port });

  await followCertificates(
    files,
    certificates,
    (next) => {
      if (typeof next !== 'string') server.setSecureContext(next);
      log(typeof next === 'string' ? { event: 'certificate kept', error: next } : { event: 'certificate reloaded' });
    },
    signal,
  );

  log({ event: 'draining' });
  await within(MAX_REQUEST_MS, once(server.close(), 'close'));
  server.closeAllConnections();
}

/** The API server adds its timeout to the URL, as in `?timeout=10s`. */
function timeoutIn(query: string): number {
  const [, amount, unit] = /(?:^|&)timeout=([\d.]+)(m?s)(?:&|$)/.exec(query) ?? [];
  return Number(amount) * (unit === 's' ? 1000 : 1) || Infinity;
}
