import { type Mistake, PlacementError } from '../../errors.js';
import { header } from '../../http/body.js';
import { redact, RetryableError } from '../../http/failure.js';
import { parseRetryAfter } from '../../http/retry.js';
import type { HttpRequest, HttpResponse, Send } from '../../http/send.js';
import { canonicalHost } from '../../image/reference.js';
import { isFields, isList } from '../../util/data.js';
import { parseJson } from '../../util/text.js';
import type { LoginSource } from '../credentials/provider.js';
import { loginAdvice } from './logins.js';
import type { RateLimitEvent } from './options.js';

export type RateLimit = Omit<RateLimitEvent, 'type' | 'host'>;

interface ErrorReply {
  code: string;
  /** The status and the server's own words, fit for a message. */
  summary: string;
}

const MISSING_CODES = /^(?:NAME_UNKNOWN|NAME_INVALID|MANIFEST_UNKNOWN|BLOB_UNKNOWN|TAG_INVALID|NOT_FOUND)$/;
/** The statuses with which a registry or its token service refuses a login, or the lack of one. */
const REFUSALS = [400, 401, 403];
// Proxies and caches report their own trouble, or their upstream's, with these. Azure's cache uses 424.
const OUTAGES_BELOW_500 = [407, 408, 421, 424, 425, 444, 460, 499];
const MAX_WARNING_BYTES = 4096;
const LONGEST_USEFUL_WAIT_MS = 60_000;

/** A layer of the request stack that turns a rate limit or a server error into a `RetryableError`. */
export function raiseOutages(onRateLimit: (limit: RateLimit) => void, send: Send): Send {
  return async (request, deadline) => {
    const response = await send(request, deadline);
    const quota = readRateLimit(response);
    if (quota) onRateLimit(quota);
    const outage = quota?.limited
      ? rateLimited(response, quota, request.secrets)
      : serverFault(response, request.secrets);
    if (outage) throw outage;
    return response;
  };
}

/** What a response says about limits, if anything. */
function readRateLimit(response: HttpResponse): RateLimit | undefined {
  const limited = isLimited(response);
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

/** GHCR has sent its limit as a 403, which must not be taken for a verdict on the login. */
function isLimited(response: HttpResponse): boolean {
  if (response.status !== 403) return response.status === 429;
  const { summary } = readErrorReply(response, []);
  return header(response, 'retry-after') !== undefined || /TOOMANYREQUESTS|rate limit/i.test(summary);
}

/** Reads a header such as `76;w=21600`: a count, and a window in seconds. */
function quotaHeader(response: HttpResponse, name: string): (string | undefined)[] {
  return /^\s*(\d{1,15})(?:\s*;\s*w=(\d{1,15}))?/.exec(header(response, name) ?? '') ?? [];
}

function retryAfter(response: HttpResponse): number | undefined {
  return parseRetryAfter(header(response, 'retry-after'), header(response, 'date'));
}

function rateLimited(response: HttpResponse, quota: RateLimit, secrets: Iterable<string>): RetryableError {
  const { limit, remaining, windowSeconds, retryAfterMs } = quota;
  const { summary } = readErrorReply(response, secrets);
  const spent =
    (remaining === 0 || /pull rate limit/i.test(summary)) && (retryAfterMs ?? Infinity) > LONGEST_USEFUL_WAIT_MS;
  const facts = [
    `${response.url.host} is limiting requests (${summary}).`,
    remaining !== undefined &&
      `Quota: ${remaining}${limit === undefined ? '' : ` of ${limit}`} remaining${windowSeconds ? ` per ${windowSeconds} s` : ''}.`,
    retryAfterMs !== undefined && `It asks for a wait of ${Math.ceil(retryAfterMs / 1000)} s.`,
    'Log in, use a mirror or `cache.directory`, or try again later.',
  ];
  return new RetryableError(
    'RATE_LIMITED',
    facts.filter(Boolean).join(' '),
    response.status,
    spent ? Infinity : retryAfterMs,
  );
}

function serverFault(response: HttpResponse, secrets: Iterable<string>): RetryableError | undefined {
  const { status, url } = response;
  if (status < 500 && !OUTAGES_BELOW_500.includes(status)) return undefined;
  const advice = status === 407 ? 'Check the login in HTTP_PROXY' : 'Try again later, or check it and any proxy';
  const message = `${url.host} is not working (${readErrorReply(response, secrets).summary}). ${advice}.`;
  return new RetryableError('UNREACHABLE', message, status, status === 407 ? Infinity : retryAfter(response));
}

/** The error for any other failed request for a manifest or a config. */
export function requestFailure(
  response: HttpResponse,
  { server, secrets }: HttpRequest,
  what: string,
  source: LoginSource | undefined,
): PlacementError {
  const { status, url } = response;
  const { code, summary } = readErrorReply(response, secrets);
  if (status === 404 || status === 410 || (status === 400 && MISSING_CODES.test(code))) {
    return new PlacementError(
      'NOT_FOUND',
      `${url.host} has no such ${what} (${summary}). Check the name and tag, and that it was pushed.`,
      { mistake: 'image' },
    );
  }
  if (status < 400) {
    return new PlacementError(
      'UNREACHABLE',
      `${url.host} did not answer as a registry (${summary}). Check it and any proxy.`,
    );
  }
  const refused = (advice: string, mistake?: Mistake): PlacementError =>
    new PlacementError('DENIED', `${url.host} denied access (${summary}). ${advice}`, { mistake });
  if (status === 412 || /POLICY/.test(code)) {
    return refused(
      "A policy of the registry withholds this image, for example until it is scanned or signed. Ask the registry's owner.",
      'image',
    );
  }
  if (url.origin !== server.url.origin && !header(response, 'www-authenticate')) {
    return refused(
      `${server.url.host} sent the request there, to its storage, and no login helps with that. ` +
        "Check that no proxy or firewall blocks it, and the registry's storage settings.",
    );
  }
  if (!REFUSALS.includes(status))
    return refused('That status is not about the login. Check the registry and any proxy.');
  return new Refusal(response, secrets, source, undefined);
}

/** A registry or its token service refused a request. What that proves depends on the login that was sent, if any. */
export class Refusal extends PlacementError {
  /** The registry that refused, or whose token service did. */
  readonly host: string;
  readonly status: number;
  readonly isFromTokenService: boolean;
  readonly saysExpired: boolean;

  /** `issuer` is the registry that named the token service, if the response is from one. */
  constructor(
    response: HttpResponse,
    secrets: Iterable<string>,
    source: LoginSource | undefined,
    issuer: URL | undefined,
  ) {
    const { host } = issuer ?? response.url;
    const { summary } = readErrorReply(response, secrets);
    super(
      'DENIED',
      `${response.url.host} denied access (${summary}). ` +
        `The image is private or missing, or the login is wrong: check the name, and ${loginAdvice(source, canonicalHost(host))}.`,
    );
    this.host = host;
    this.status = response.status;
    this.isFromTokenService = issuer !== undefined;
    this.saysExpired = /\bexpired\b/i.test(summary);
  }
}

/** The error for a failed request to the token service that `issuer` named. */
export function tokenFailure(
  response: HttpResponse,
  secrets: Iterable<string>,
  source: LoginSource | undefined,
  issuer: URL,
): PlacementError {
  if (REFUSALS.includes(response.status)) return new Refusal(response, secrets, source, issuer);
  const problem = `the token service at ${response.url.host} gave no token (${readErrorReply(response, secrets).summary})`;
  return new PlacementError('DENIED', `${problem}. Check the registry's realm setting and any proxy.`);
}

/** The texts of a registry's `Warning` headers: https://github.com/opencontainers/distribution-spec/blob/main/spec.md#warnings */
export function readWarnings(response: HttpResponse, secrets: Iterable<string>): string[] {
  const found =
    header(response, 'warning')
      ?.slice(0, MAX_WARNING_BYTES)
      .matchAll(/(?:^|,)\s*299 \S+ "((?:[^"\\]|\\.)+)"/g) ?? [];
  return [...found].map(([, text = '']) => redact(text.replace(/\\(.)/g, '$1'), secrets));
}

/** Reads the distribution and OAuth error formats, and plain text. HTML and XML are left out: they may quote a signature. */
function readErrorReply({ status, body, url }: HttpResponse, secrets: Iterable<string>): ErrorReply {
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
