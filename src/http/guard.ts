import type { LookupFunction } from 'node:net';
import { PlacementError } from '../errors.js';
import { isLoopback, localKind, type LocalKind } from '../util/address.js';
import type { Send, Server } from './send.js';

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
export function refusingOwnAddress(send: Send): Send {
  return (request, deadline) =>
    send(request, deadline).catch((error: unknown) => {
      if (!(error instanceof LocalAddressError) || typeof request.target !== 'string') throw error;
      const { name } = request.server;
      const message = `${name} has a ${error.kind} address, so it was not contacted. To allow it, name it in \`hosts: { HOST: {} }\`.`;
      throw new PlacementError('DENIED', message);
    });
}

/** Checks the addresses that the socket will use. With a separate DNS query, a name could give another answer later. */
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
  if (downgrade ? plainHttp && !secret : plainHttp || !secret || isNear(from, to)) return;
  const advice =
    downgrade && secret
      ? 'A login never goes from HTTPS to HTTP; have the registry name an HTTPS address.'
      : `If that is intended, set \`hosts["${to.host}"].plainHttp\`.`;
  throw new PlacementError('TLS', `${from.host} pointed to ${to.host} over plain HTTP. ${advice}`);
}

function isNear(from: URL, to: URL): boolean {
  return to.hostname === from.hostname || isLoopback(to.hostname);
}
