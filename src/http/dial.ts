import dns, { type LookupAddress } from 'node:dns';
import { connect, isIP, type Socket } from 'node:net';
import { unescape } from 'node:querystring';
import { connect as connectTls, type ConnectionOptions, createSecureContext, type SecureContext } from 'node:tls';
import { PlacementError, systemCode } from '../errors.js';
import { Cancellation, MAX_TIMER_MS, onAbort, raceAbort, type Signal, sleep } from '../util/abort.js';
import { bareHost, inRange, isLoopback, type LocalKind, portOf } from '../util/address.js';
import type { Environment } from '../util/data.js';
import type { Certificates } from '../util/pem.js';
import { guardedLookup } from './guard.js';
import { isSuccess } from './send.js';

// Opens sockets: TCP, then any proxy tunnel, then TLS.

const KEEP_ALIVE_MS = 30_000;
const NEXT_ADDRESS_AFTER_MS = 250;
const SOCKS_PORT = 1080;

export interface TlsOptions {
  secureContext: SecureContext;
  rejectUnauthorized: boolean;
  /** From an earlier connection, to shorten the handshake. */
  session?: Buffer;
}

/** Everything needed to open connections to one origin. */
export interface DialPlan {
  url: URL;
  tls: TlsOptions | undefined;
  proxy: (Proxy & { tls: TlsOptions | undefined }) | undefined;
  forbidden: readonly LocalKind[];
}

export interface Proxy {
  /** Without the login. */
  url: URL;
  headers: Record<string, string>;
  /** Present for a SOCKS 5 proxy, with its login if it has one. */
  socks?: { userId?: string; password?: string };
}

/** Opens one connection. Unlike undici's own connector, it can be aborted at any stage. */
export async function dial(plan: DialPlan, protocols: string[], signal: Signal): Promise<Socket> {
  const { url, tls, proxy, forbidden } = plan;
  const socket = proxy ? await dialProxy(proxy, signal) : await openTcp(url, forbidden, signal);
  if (proxy?.socks) await openSocksTunnel(socket, url, proxy, signal);
  else if (proxy && tls) await openTunnel(socket, url, proxy, signal);
  return tls ? startTls(socket, url, tls, protocols, signal) : socket;
}

async function dialProxy({ url, tls }: NonNullable<DialPlan['proxy']>, signal: Signal): Promise<Socket> {
  try {
    const socket = await openTcp(url, [], signal);
    return tls ? await startTls(socket, url, tls, ['http/1.1'], signal) : socket;
  } catch (error) {
    throw new PlacementError(
      'UNREACHABLE',
      `the proxy ${url.host} cannot be reached (${systemCode(error) ?? 'closed'}). Check the proxy variables and NO_PROXY.`,
    );
  }
}

function openTunnel(socket: Socket, url: URL, proxy: Proxy, signal: Signal): Promise<Socket> {
  // On Node.js 24, an `import` of this module also loads the built-in fetch, which sets a global dispatcher.
  const { request } = process.getBuiltinModule('node:http');
  const target = `${url.hostname}:${portOf(url)}`;
  const headers = { host: target, ...proxy.headers };
  return setUpStep(socket, signal, (done, fail) => {
    request({ method: 'CONNECT', path: target, headers, createConnection: () => socket })
      .on('error', fail)
      .once('connect', ({ statusCode = 0 }) => {
        if (isSuccess({ status: statusCode })) done();
        else fail(proxyRefusal(proxy.url.host, target, statusCode));
      })
      .end();
  });
}

/** As in Go, the proxy resolves the name, for socks5:// and socks5h:// alike. */
async function openSocksTunnel(socket: Socket, url: URL, proxy: Proxy, signal: Signal): Promise<Socket> {
  const { SocksClient } = await import('socks');
  const advice = 'Check its rules and the login in the proxy variable, or add the host to NO_PROXY';
  const refusal = new PlacementError(
    'UNREACHABLE',
    `the proxy ${proxy.url.host} did not connect to ${url.host}. ${advice}.`,
  );
  return setUpStep(socket, signal, (done, fail) => {
    // The library's own error holds the proxy's password.
    SocksClient.createConnection({
      command: 'connect',
      existing_socket: socket,
      proxy: { type: 5, host: bareHost(proxy.url.hostname), port: portOf(proxy.url), ...proxy.socks },
      destination: { host: bareHost(url.hostname), port: portOf(url) },
      timeout: MAX_TIMER_MS,
    }).then(done, () => fail(refusal));
  });
}

function proxyRefusal(proxy: string, target: string, status: number): PlacementError {
  const advice =
    status === 407 ? 'Check the login in HTTPS_PROXY' : "Check the proxy's rules, or add the host to NO_PROXY";
  return new PlacementError(
    'UNREACHABLE',
    `the proxy ${proxy} did not connect to ${target} (HTTP ${status}). ${advice}.`,
  );
}

/** A TLS context that trusts the given authorities as well as the default ones. */
export function secureContextFor(url: URL, { ca = [], cert, key }: Certificates): SecureContext {
  let context: SecureContext;
  try {
    context = createSecureContext({ cert, key });
  } catch (error) {
    throw new PlacementError(
      'TLS',
      `the client certificate for ${url.host} cannot be used (${systemCode(error) ?? 'unreadable'}). ` +
        'Check that it and its key are PEM, unencrypted, and belong together.',
    );
  }
  // The `ca` option would replace the default authorities. This method adds to a copy of them.
  const store = context.context as { addCACert(pem: string): void };
  for (const pem of ca) store.addCACert(pem);
  return context;
}

function startTls(socket: Socket, url: URL, tls: TlsOptions, protocols: string[], signal: Signal): Promise<Socket> {
  const host = bareHost(url.hostname);
  const options: ConnectionOptions = { ...tls, socket, host, ALPNProtocols: protocols };
  const secure = connectTls(isIP(host) ? options : { ...options, servername: host });
  // Node.js skips the host name check on a resumed session, so keep a session only after that check has passed.
  secure.once('secureConnect', () => secure.on('session', (session: Buffer) => (tls.session = session)));
  return setUpStep(secure, signal, (done) => secure.once('secureConnect', done));
}

/**
 * Connects to the first of a host's addresses that answers: https://www.rfc-editor.org/rfc/rfc8305#section-5.
 * Node's own version gives up on each address after 250 ms, which is too soon for a distant host: nodejs/node#54359.
 */
async function openTcp(url: URL, forbidden: readonly LocalKind[], signal: Signal): Promise<Socket> {
  const host = bareHost(url.hostname);
  if (isIP(host)) return connectTo(host, portOf(url), signal);
  const addresses = alternateFamilies(await raceAbort(findAddresses(host, forbidden), signal));
  const race = new Cancellation();
  const stop = onAbort(signal, () => race.abort());
  const attempts: Promise<Socket>[] = [];
  let winner: Socket | undefined;
  try {
    for (const address of addresses) {
      const attempt = connectTo(address, portOf(url), race).then((socket) => {
        if (winner) socket.destroy();
        else winner = socket;
        race.abort();
        return winner;
      });
      attempts.push(attempt);
      await Promise.race([attempt, sleep(NEXT_ADDRESS_AFTER_MS, race)]).catch(() => undefined);
      if (race.aborted) break;
    }
    return await Promise.any(attempts);
  } finally {
    race.abort();
    stop();
  }
}

function findAddresses(host: string, forbidden: readonly LocalKind[]): Promise<LookupAddress[]> {
  return new Promise((resolve, reject) => {
    const hints = process.platform === 'win32' ? 0 : dns.ADDRCONFIG;
    guardedLookup(forbidden, dns.lookup)(host, { all: true, hints }, (error, found) =>
      error ? reject(error) : resolve(found as LookupAddress[]),
    );
  });
}

/** IPv6 and IPv4 take turns, so that a broken family delays the other only once. */
function alternateFamilies(found: readonly LookupAddress[]): string[] {
  const turns = found.map(({ address, family }, at) => ({
    address,
    turn: found.slice(0, at).filter((other) => other.family === family).length,
  }));
  return turns.sort((a, b) => a.turn - b.turn).map(({ address }) => address);
}

function connectTo(host: string, port: number, signal: Signal): Promise<Socket> {
  const socket = connect({ host, port, noDelay: true, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS });
  return setUpStep(socket, signal, (done) => socket.once('connect', done));
}

/** Waits for one step of setting up a socket. The socket is destroyed if the step fails or is aborted. */
function setUpStep(
  socket: Socket,
  signal: Signal,
  start: (done: () => void, fail: (error: Error) => void) => void,
): Promise<Socket> {
  // An idle client must not keep the process alive. During a request, the deadline's timer does that.
  socket.unref();
  return new Promise((resolve, reject) => {
    const fail = (error: Error): void => {
      socket.destroy();
      reject(error);
    };
    const stop = onAbort(signal, () => fail(new Error('the connection is no longer needed')));
    socket.on('error', reject).once('close', () => {
      stop();
      reject(new Error('the connection was closed'));
    });
    start(() => {
      stop();
      resolve(socket);
    }, fail);
  });
}

/** The proxy for a URL, by the rules of Go's net/http, which Docker follows. */
export function proxyFor(target: URL, env: Environment): Proxy | undefined {
  const name = target.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';
  const value = proxyVariable(env, name);
  if (!value || isLoopback(target.hostname)) return undefined;
  const exceptions = proxyVariable(env, 'NO_PROXY').toLowerCase();
  if (exceptions.split(/[\s,]+/).some((entry) => matchesNoProxy(entry, target))) return undefined;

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

function proxyVariable(env: Environment, name: string): string {
  return [env[name], env[name.toLowerCase()]].map((value) => value?.trim()).find(Boolean) ?? '';
}

function matchesNoProxy(entry: string, target: URL): boolean {
  if (entry === '*') return true;
  const host = bareHost(target.hostname).replace(/\.$/, '');
  if (entry.includes('/') || isIP(entry)) return inRange(host, entry);
  const [, pattern = '', port] = /^(.+?)(?::(\d+))?$/.exec(entry) ?? [];
  if (!pattern || (port && Number(port) !== portOf(target))) return false;
  if (isIP(host)) return inRange(host, bareHost(pattern));
  const domain = pattern.replace(/^\*(?=\.)/, '');
  return domain.startsWith('.') ? host.endsWith(domain) : host === domain || host.endsWith(`.${domain}`);
}
