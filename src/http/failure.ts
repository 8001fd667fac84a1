import { type ErrorCode, isError, PlacementError, systemCode } from '../errors.js';
import { getIn } from '../util/data.js';
import { printable } from '../util/text.js';

const NOT_TLS = /WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG|wrong version number|packet length too long/;
const TLS_CODE = /^ERR_(?:SSL|TLS|OSSL)_|CERT|CRL|^UNABLE_TO_|^INVALID_(?:CA|PURPOSE)$|^PATH_LENGTH_|^EPROTO$/;

/** A reply that says to try again later. */
export class RetryableError extends PlacementError {
  constructor(
    code: ErrorCode,
    message: string,
    readonly status: number,
    /** The wait that the server asked for. `Infinity` means that trying again is useless. */
    readonly waitMs: number | undefined,
  ) {
    super(code, message);
  }
}

/** The host answered a TLS handshake with something else. */
export class NotTlsError extends PlacementError {
  constructor(host: string, cause: Error) {
    super('TLS', `${host} does not speak TLS. If plain HTTP is intended, set \`hosts["${host}"].plainHttp\`.`, {
      cause,
    });
  }
}

/** Whether a server that has only HTTP/2 has refused a handshake that offered only HTTP/1.1. */
export function refusesHttp1(error: unknown): boolean {
  return systemCode(error) === 'ERR_SSL_TLSV1_ALERT_NO_APPLICATION_PROTOCOL';
}

export function isTlsFailure(error: unknown): boolean {
  return !refusesHttp1(error) && TLS_CODE.test(systemCode(error) ?? '');
}

/** Removes secrets and signed URLs from a server's text, so that a message may quote it. */
export function redact(text: string, secrets: Iterable<string>): string {
  let clean = text;
  for (const secret of [...secrets].filter(Boolean).sort((a, b) => b.length - a.length)) {
    for (const form of [
      secret,
      JSON.stringify(secret).slice(1, -1),
      new URLSearchParams({ s: secret }).toString().slice(2),
    ]) {
      clean = clean.replaceAll(form, '***');
    }
  }
  return printable(
    clean
      .slice(0, 2000)
      .replace(/\?[^\s"'=]*=[^\s"']*/g, '?***')
      .replace(/\/\/[^\s/@]+@/g, '//***@')
      .replace(/\b(Bearer|Basic) [\w.~+/=-]{16,}/gi, '$1 ***'),
  );
}

/** Explains a failed connection. The cause is a copy, since undici's errors hold sockets and received bytes. */
export function networkFailure(error: unknown, url: URL, secrets: Iterable<string>): PlacementError {
  if (error instanceof PlacementError) return error;
  const original: unknown = isError(error) && error.name === 'AggregateError' ? getIn(error, ['errors', 0]) : error;
  const code = systemCode(original);
  const text = redact(isError(original) ? original.message : 'unknown error', secrets);
  const cause = Object.assign(new Error(text), code && { code });
  const { host } = url;
  if (url.protocol === 'https:' && NOT_TLS.test(`${code ?? ''} ${text}`)) return new NotTlsError(host, cause);
  if (isTlsFailure(original)) {
    const reason = code?.startsWith('ERR_SSL_') ? code : text;
    return new PlacementError('TLS', `TLS with ${host} failed (${reason}). ${tlsAdvice(code ?? '', host)}.`, { cause });
  }
  if (refusesHttp1(original)) {
    const problem = `${host} takes only HTTP/2, which is turned off for it or failed`;
    return new PlacementError('UNREACHABLE', `${problem}. Allow HTTP/2 for it, or have it accept HTTP/1.1.`, { cause });
  }
  const advice =
    code === 'UND_ERR_SOCKET' && url.protocol === 'https:'
      ? 'Check that it is running, and whether it needs a client certificate'
      : 'Check the name, the network and any proxy';
  return new PlacementError('UNREACHABLE', `the connection to ${host} failed (${text}). ${advice}.`, { cause });
}

function tlsAdvice(code: string, host: string): string {
  if (code.includes('ALERT'))
    return `It may need a client certificate: put one in certs.d/${host}, or give it with \`hosts["${host}"].cert\``;
  if (/ALTNAME|EXPIRED|NOT_YET/.test(code))
    return "Check the host name, this machine's clock and the server's certificate";
  return `If it has a private CA, give that with \`hosts["${host}"].ca\`, or put it in certs.d/${host}/ca.crt`;
}

/** The server did not answer a request on this connection, and it is safe to send again on another. */
export class ReplayError extends Error {
  /**
   * `recycled`: the server took other requests and then closed the connection, as many do after a set number.
   * `refused`: it took none, or turned this one away. `broken`: its HTTP/2 is faulty, or it asked for HTTP/1.1.
   */
  constructor(readonly why: 'recycled' | 'refused' | 'broken') {
    super(why === 'broken' ? 'the server broke the rules of HTTP/2' : 'the server closed the connection');
  }
}
