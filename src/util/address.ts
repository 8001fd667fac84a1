import { BlockList, isIP } from 'node:net';

/** Addresses that reach this machine, or its cloud's metadata service. */
export type LocalKind = 'loopback' | 'link-local';

/** A URL writes an IPv6 address in brackets; sockets take it without. */
export function bareHost(hostname: string): string {
  return hostname.startsWith('[') ? hostname.slice(1, -1) : hostname;
}

export function portOf(url: URL): number {
  return Number(url.port || (url.protocol === 'https:' ? 443 : 80));
}

/** Whether an address lies in a range such as `10.0.0.0/8`. An IPv4 address mapped into IPv6 counts as IPv4. */
export function inRange(address: string, range: string): boolean {
  const [network = '', prefix] = range.split('/');
  const bits = isIP(network) === 6 ? 128 : 32;
  const length = prefix === undefined ? bits : /^\d+$/.test(prefix) ? Number(prefix) : Infinity;
  if (!isIP(address) || !isIP(network) || length > bits) return false;
  const list = new BlockList();
  list.addSubnet(network, length, familyOf(network));
  return list.check(address, familyOf(address));
}

export function familyOf(address: string): 'ipv4' | 'ipv6' {
  return isIP(address) === 6 ? 'ipv6' : 'ipv4';
}

// Connecting to the unspecified address reaches this machine too.
const LOOPBACK = ['127.0.0.0/8', '::1', '0.0.0.0/8', '::'];
const LINK_LOCAL = ['169.254.0.0/16', 'fe80::/10'];

/** Classifies a host name or an address without a DNS query. */
export function localKind(hostname: string): LocalKind | undefined {
  const host = bareHost(hostname);
  if (/(?:^|\.)localhost\.?$/i.test(host)) return 'loopback';
  if (LOOPBACK.some((range) => inRange(host, range))) return 'loopback';
  return LINK_LOCAL.some((range) => inRange(host, range)) ? 'link-local' : undefined;
}

export function isLoopback(hostname: string): boolean {
  return localKind(hostname) === 'loopback';
}
