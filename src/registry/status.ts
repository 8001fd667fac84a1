import { isFields, isList } from '../data.js';
import { PlacementError } from '../errors.js';
import { header } from '../http/body.js';
import { redact } from '../http/failure.js';
import type { HttpResponse } from '../http/http-client.js';
import { parseRetryAfter, TryLater } from '../http/retry.js';
import { parseJson } from '../text.js';
import type { RateLimitEvent } from './events.js';

export type RateLimit = Omit<RateLimitEvent, 'type' | 'host'>;

interface Complaint {
  code: string;
  /** The status and the server's own words, fit for a message. */
  summary: string;
}

const MISSING_CODES = /^(?:NAME_UNKNOWN|NAME_INVALID|MANIFEST_UNKNOWN|BLOB_UNKNOWN|TAG_INVALID|NOT_FOUND)$/;
const LONGEST_USEFUL_WAIT_MS = 60_000;

/** What a response says about limits, if anything. */
export function readRateLimit(response: HttpResponse): RateLimit | undefined {
  const { status } = response;
  const limited = status === 429 || (status === 403 && header(response, 'retry-after') !== undefined);
  const [, remaining, remainingWindow] = quotaHeader(response, 'ratelimit-remaining');
  if (!limited && remaining === undefined) return undefined;
  const [, limit, window = remainingWindow] = quotaHeader(response, 'ratelimit-limit');
  const retryAfterMs = retryAfter(response);
  return {
    limited,
    ...(limit !== undefined && { limit: Number(limit) }),
    ...(remaining !== undefined && { remaining: Number(remaining) }),
    ...(window !== undefined && { windowSeconds: Number(window) }),
    ...(retryAfterMs !== undefined && { retryAfterMs }),
  };
}

/** Shaped `76;w=21600`. */
function quotaHeader(response: HttpResponse, name: string): (string | undefined)[] {
  return /^\s*(\d{1,15})(?:\s*;\s*w=(\d{1,15}))?/.exec(header(response, name) ?? '') ?? [];
}

function retryAfter(response: HttpResponse): number | undefined {
  return parseRetryAfter(header(response, 'retry-after'), header(response, 'date'));
}

export function rateLimited(response: HttpResponse, quota: RateLimit, secrets: Iterable<string>): TryLater {
  const { limit, remaining, windowSeconds, retryAfterMs } = quota;
  const { summary } = complaint(response, secrets);
  const spent =
    (remaining === 0 || /pull rate limit/i.test(summary)) && (retryAfterMs ?? Infinity) > LONGEST_USEFUL_WAIT_MS;
  const facts = [
    `${response.url.host} is limiting requests (${summary}).`,
    remaining !== undefined &&
      `Quota: ${remaining}${limit === undefined ? '' : ` of ${limit}`} remaining${windowSeconds ? ` per ${windowSeconds} s` : ''}.`,
    retryAfterMs !== undefined && `It asks for a wait of ${Math.ceil(retryAfterMs / 1000)} s.`,
    'Log in, use a mirror or `cache.directory`, or try again later.',
  ];
  return new TryLater('RATE_LIMITED', facts.filter(Boolean).join(' '), spent ? Infinity : retryAfterMs);
}

/** The error for a status that says nothing about the request, only about the server. */
export function serverFault(response: HttpResponse, secrets: Iterable<string>): TryLater | undefined {
  const { status, url } = response;
  if (status < 500 && ![407, 408, 421, 499].includes(status)) return undefined;
  const advice = status === 407 ? 'Check the login in HTTP_PROXY' : 'Try again later, or check it and any proxy';
  const message = `${url.host} is not working (${complaint(response, secrets).summary}). ${advice}.`;
  return new TryLater('UNREACHABLE', message, status === 407 ? Infinity : retryAfter(response));
}

/** The error for any other failed request for a manifest or a config. */
export function refusal(response: HttpResponse, what: string, secrets: Iterable<string>): PlacementError {
  const { status, url } = response;
  const { code, summary } = complaint(response, secrets);
  if (status === 404 || status === 410 || (status === 400 && MISSING_CODES.test(code))) {
    return new PlacementError(
      'NOT_FOUND',
      `${url.host} has no such ${what} (${summary}). Check the name and tag, and that it was pushed.`,
    );
  }
  if (status < 400) {
    return new PlacementError(
      'UNREACHABLE',
      `${url.host} did not answer as a registry (${summary}). Check it and any proxy.`,
    );
  }
  return denied(response, secrets);
}

export function denied(response: HttpResponse, secrets: Iterable<string>): PlacementError {
  return new PlacementError(
    'DENIED',
    `${response.url.host} denied access (${complaint(response, secrets).summary}). ` +
      'The image is private or missing, or the login is wrong: check the name, and log in with `docker login`.',
  );
}

/** Reads the distribution and OAuth error formats, and plain text. HTML and XML are noise, and may quote a signature. */
function complaint({ status, body, url }: HttpResponse, secrets: Iterable<string>): Complaint {
  const document = parseJson(body);
  const first = isFields(document) && isList(document.errors) ? document.errors[0] : document;
  const said = isFields(first)
    ? [first.code ?? first.error, first.message ?? first.error_description ?? first.details]
    : [undefined, /^\s*[<{[]/.test(body.toString()) ? undefined : body.toString()];
  const [code = '', message = ''] = said.map((part) => (typeof part === 'string' ? part : undefined));
  const signatures = [...url.searchParams.values()].filter(
    (value) => value.length >= 8 && !value.startsWith('repository:'),
  );
  // Some storage signs the path.
  if (!url.pathname.startsWith('/v2/')) signatures.push(...url.pathname.split('/').filter(({ length }) => length >= 8));
  const text = redact([code, message].filter(Boolean).join(': '), [...secrets, ...signatures]);
  return { code, summary: `HTTP ${status}${text && `, ${text}`}` };
}
