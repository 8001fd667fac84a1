import type { IncomingMessage } from 'node:http';
import { getIn, isFields } from '../../util/data.js';
import { parseJson } from '../../util/text.js';
import type { Admission } from '../admission.js';
import { toReview } from '../review.js';
import { readLimited } from './body.js';
import { decisionEntry, type Log } from './log.js';
import { Metrics } from './metrics.js';

/** The API server takes objects of up to 3 MiB, and the review of an update holds two. */
const MAX_BODY_MIB = 7;

export interface HttpReply {
  status: number;
  body: string;
  type?: string;
}

/** Gives the function that answers each request. `mayReview` says whether its client may send reviews. */
export function webhookRoutes(
  admission: Admission,
  log: Log,
): (request: IncomingMessage, mayReview: boolean) => Promise<HttpReply> {
  const metrics = new Metrics();

  function refuse(status: number, body: string): HttpReply {
    metrics.noteRefusal(status);
    return { status, body };
  }

  async function review(request: IncomingMessage, query: string): Promise<HttpReply> {
    const startedAt = performance.now();
    const body = await readLimited(request, MAX_BODY_MIB * 2 ** 20);
    if (!body) return refuse(413, `A review may have at most ${MAX_BODY_MIB} MiB.`);
    const parsed = parseJson(body.toString());
    if (!isFields(getIn(parsed, ['request'])))
      return refuse(400, 'The body is not an AdmissionReview with a `request`.');
    const outcome = await admission.decide(parsed, timeoutIn(query) - (performance.now() - startedAt));
    const durationMs = performance.now() - startedAt;
    metrics.noteReview(outcome, durationMs);
    log(decisionEntry(parsed, outcome, durationMs));
    return { status: 200, body: JSON.stringify(toReview(parsed, outcome)), type: 'application/json' };
  }

  return async (request, mayReview) => {
    const [path, query = ''] = (request.url ?? '').split('?');
    if (request.method === 'POST') {
      return mayReview
        ? review(request, query)
        : refuse(403, 'A review needs a client certificate from the configured authority.');
    }
    if (path === '/healthz') return { status: 200, body: 'ok' };
    if (path === '/metrics') return { status: 200, body: await metrics.text(), type: metrics.contentType };
    return refuse(404, 'POST a review to any path, or GET /healthz or /metrics.');
  };
}

/** The API server adds its timeout to the URL, as in `?timeout=10s`. */
function timeoutIn(query: string): number {
  const [, amount, unit] = /(?:^|&)timeout=([\d.]+)(m?s)(?:&|$)/.exec(query) ?? [];
  return Number(amount) * (unit === 's' ? 1000 : 1) || Infinity;
}
