import type { LookupFunction } from 'node:net';
import { hasCode, PlacementError, systemCode } from '../errors.js';
import { isLoopback, localKind, type LocalKind } from '../util/address.js';
import { header } from './body.js';
import { NotTlsError } from './failure.js';
import { type HttpRequest, type HttpResponse, type Send, type Server, urlOf } from './send.js';

// Where a request may go: redirects, local addresses and plain HTTP.

const MAX_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];

/** Follows redirects. A login goes only to the origin that it was meant for. */
export function followRedirects(send: Send): Send {
  return async (request, deadline) => {
    let hop = request;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects += 1) {
      const response = await send(hop, deadline);
      if (!REDIRECTS.includes(response.status)) return response;
      hop = nextHop(request, hop, response);
    }
    throw new PlacementError(
      'TOO_LARGE',
      `${urlOf(request).host} redirected more than ${MAX_REDIRECTS} times. Check it and any proxy for a loop.`,
    );
  };
}

function nextHop(first: HttpRequest, hop: HttpRequest, response: HttpResponse): HttpRequest {
  const { url: via, status } = response;
  const location = header(response, 'location');
  const target = location && URL.canParse(location, via.href) ? new URL(location, via) : undefined;
  if (!target || !/^https?:$/.test(target.protocol)) {
    throw new PlacementError('UNREACHABLE', `${via.host} redirected to no valid address. Check it and any proxy.`);
  }
  const sameOrigin = target.origin === urlOf(first).origin;
  // Only a 307 or 308 keeps the method and the body: https://www.rfc-editor.org/rfc/rfc9110#section-15.4
  const keepsForm = sameOrigin && status >= 307;
  const authorization = sameOrigin ? first.authorization : undefined;
  return { ...hop, target, via, authorization, ...(hop.form && !keepsForm && { method: 'GET', form: undefined }) };
}

/** The kinds of address that a server may not send us to. A server on loopback may name others there. */
export function forbiddenKinds(url: URL, server: Server): readonly LocalKind[] {
  if (server.isUntrusted) return ['link-local', 'loopback'];
  if (url.hostname === server.url.hostname) return [];
  return server.onLoopback || isLoopback(server.url.hostname) ? ['link-local'] : ['link-local', 'loopback'];
}

/** Refuses a host that a server sent us to, if its name or the address that it resolves to is of a forbidden kind. */
export function checkAddress(hostname: string, forbidden: readonly LocalKind[], address = hostname): void {
  const kind = forbidden.length > 0 ? localKind(address) : undefined;
  if (!kind || !forbidden.includes(kind)) return;
  throw new LocalAddressError(hostname, kind);
}

/** A host was not contacted, because of its address. */
class LocalAddressError extends PlacementError {
  constructor(
    hostname: string,
    readonly kind: LocalKind,
  ) {
    super(
      'DENIED',
      `the registry pointed to ${hostname}, a ${kind} address, which was not contacted. ` +
        "Check the registry's token realm and storage redirects.",
    );
  }
}

/** Gives a clearer error when the refused address is the registry's own, and not one that it pointed to. */
export function explainLocalRegistry(send: Send): Send {
  return (request, deadline) =>
    send(request, deadline).catch((error: unknown) => {
      if (!(error instanceof LocalAddressError) || typeof request.target !== 'string') throw error;
      const { name } = request.server;
      const message = `${name} has a ${error.kind} address, so it was not contacted. To allow it, name it in \`hosts: { HOST: {} }\`.`;
      throw new PlacementError('DENIED', message);
    });
}

/** Checks the very addresses that the socket will use, because a second DNS query could give different ones. */
export function guardedLookup(forbidden: readonly LocalKind[], resolve: LookupFunction): LookupFunction {
  return (hostname, options, callback) => {
    resolve(hostname, options, (error, found, family) => {
      try {
        if (error) throw error;
        const addresses = typeof found === 'string' ? [found] : found.map(({ address }) => address);
        for (const address of addresses) checkAddress(hostname, forbidden, address);
      } catch (refusal) {
        callback(refusal as Error, []);
        return;
      }
      callback(null, found, family);
    });
  };
}

/** Refuses a step to plain HTTP that the caller has not allowed, or that would expose a secret. */
export function checkScheme(from: URL, to: URL, { plainHttp, secret }: { plainHttp: boolean; secret: boolean }): void {
  if (to.protocol === 'https:') return;
  const downgrade = from.protocol === 'https:';
  if (downgrade ? plainHttp && !secret : plainHttp || !secret || isSameNameOrLoopback(from, to)) return;
  const advice =
    downgrade && secret
      ? 'A login never goes from HTTPS to HTTP; have the registry name an HTTPS address.'
      : `If that is intended, set \`hosts["${to.host}"].plainHttp\`.`;
  throw new PlacementError('TLS', `${from.host} pointed to ${to.host} over plain HTTP. ${advice}`);
}

function isSameNameOrLoopback(from: URL, to: URL): boolean {
  return to.hostname === from.hostname || isLoopback(to.hostname);
}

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
  // With no port in the name, HTTP is on port 80, so it is also worth trying when port 443 is closed.
  return (
    settings.httpFallback === true &&
    hasCode(error, 'UNREACHABLE') &&
    !/:\d+$/.test(name) &&
    systemCode(error.cause) === 'ECONNREFUSED'
  );
}
