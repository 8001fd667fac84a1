import { isIP } from 'node:net';
import { unescape } from 'node:querystring';
import { PlacementError } from '../errors.js';
import { bareHost, inRange, isLoopback, portOf } from '../util/address.js';
import type { Environment } from '../util/data.js';

export interface Proxy {
  /** Without the login. */
  url: URL;
  headers: Record<string, string>;
  /** Present for a SOCKS 5 proxy, with its login if it has one. */
  socks?: { userId?: string; password?: string };
}

const SOCKS_PORT = 1080;

/** The proxy for a URL, by the rules of Go's net/http, which Docker follows. */
export function proxyFor(target: URL, env: Environment): Proxy | undefined {
  const name = target.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';
  const value = variable(env, name);
  if (!value || isLoopback(target.hostname)) return undefined;
  const exceptions = variable(env, 'NO_PROXY').toLowerCase();
  if (exceptions.split(/[\s,]+/).some((entry) => matches(entry, target))) return undefined;

  const text = value.includes('://') ? value : `http://${value}`;
  if (!/^(?:https?|socks5h?):\/\/[^/]/i.test(text) || !URL.canParse(text)) {
    // The value is not shown: it may hold a password.
    throw new PlacementError('UNREACHABLE', `${name} is not an http://, https:// or socks5:// URL. Correct it.`);
  }
  const { origin, protocol, hostname, port, username, password } = new URL(text);
  if (protocol.startsWith('socks')) {
    const socks = username ? { userId: unescape(username), password: unescape(password) } : {};
    return { url: new URL(`socks5://${hostname}:${port || SOCKS_PORT}`), headers: {}, socks };
  }
  const login = Buffer.from(`${unescape(username)}:${unescape(password)}`).toString('base64');
  return { url: new URL(origin), headers: username || password ? { 'proxy-authorization': `Basic ${login}` } : {} };
}

function variable(env: Environment, name: string): string {
  return [env[name], env[name.toLowerCase()]].map((value) => value?.trim()).find(Boolean) ?? '';
}

function matches(entry: string, target: URL): boolean {
  if (entry === '*') return true;
  const host = bareHost(target.hostname).replace(/\.$/, '');
  if (entry.includes('/') || isIP(entry)) return inRange(host, entry);
  const [, pattern = '', port] = /^(.+?)(?::(\d+))?$/.exec(entry) ?? [];
  if (!pattern || (port && Number(port) !== portOf(target))) return false;
  if (isIP(host)) return inRange(host, bareHost(pattern));
  const domain = pattern.replace(/^\*(?=\.)/, '');
  return domain.startsWith('.') ? host.endsWith(domain) : host === domain || host.endsWith(`.${domain}`);
}
