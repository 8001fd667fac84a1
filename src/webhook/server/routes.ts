import type { IncomingMessage } from 'node:http';
import { collectDefaultMetrics, Counter, Histogram, Registry } from 'prom-client';
import { getIn, isFields } from '../../util/data.js';
import { parseJson } from '../../util/text.js';
import type { Admission } from '../admission.js';
import { type Outcome, toReview } from '../review.js';
import { decisionEntry, type Log, type Reword } from './log.js';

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
  reword: Reword,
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
    const decided = await admission.decide(parsed, timeoutIn(query) - (performance.now() - startedAt));
    const outcome = { ...decided, messages: decided.messages.map((message) => reword(message)) };
    const durationMs = performance.now() - startedAt;
    metrics.noteReview(outcome, durationMs);
    log(decisionEntry(parsed, outcome, durationMs, reword));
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

/** The whole body, or `undefined` as soon as it is past the limit. */
export function readLimited(message: IncomingMessage, maxBytes: number): Promise<Buffer | undefined> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    if (Number(message.headers['content-length']) > maxBytes) resolve(undefined);
    message.on('error', reject).on('end', () => resolve(chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)));
    message.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size <= maxBytes) chunks.push(chunk);
      else resolve(undefined);
    });
  });
}

/** Every label has a fixed set of values, so no image or namespace shows, and memory is bounded. */
class Metrics {
  readonly #registry = new Registry();
  readonly #reviews = this.#counter('reviews_total', 'Admission reviews, by what became of them.', 'result');
  readonly #images = this.#counter(
    'images_total',
    'Images in those reviews, by what decided their platforms.',
    'decided_by',
  );
  readonly #refused = this.#counter('refused_requests_total', 'HTTP requests that were refused, by status.', 'status');
  readonly #seconds = new Histogram({
    name: 'image_placement_review_seconds',
    help: 'The time that an admission review took.',
    buckets: [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 10],
    registers: [this.#registry],
  });

  constructor() {
    collectDefaultMetrics({ register: this.#registry });
  }

  get contentType(): string {
    return this.#registry.contentType;
  }

  text(): Promise<string> {
    return this.#registry.metrics();
  }

  noteReview({ result, images = [] }: Outcome, durationMs: number): void {
    this.#reviews.inc({ result });
    for (const { decidedBy } of images) this.#images.inc({ decided_by: decidedBy });
    this.#seconds.observe(durationMs / 1000);
  }

  noteRefusal(status: number): void {
    this.#refused.inc({ status });
  }

  #counter(name: string, help: string, label: string): Counter {
    return new Counter({ name: `image_placement_${name}`, help, labelNames: [label], registers: [this.#registry] });
  }
}
