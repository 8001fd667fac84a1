import { isIP, type Socket } from 'node:net';
import { connect as connectTls, type ConnectionOptions, createSecureContext, type SecureContext } from 'node:tls';
import { PlacementError, systemCode } from '../errors.js';
import { MAX_TIMER_MS, type Signal } from '../util/abort.js';
import { bareHost, type LocalKind, portOf } from '../util/address.js';
import type { Certificates } from '../util/pem.js';
import type { Proxy } from './proxy.js';
import { isSuccess } from './send.js';
import { established, openTcp } from './tcp.js';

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
  return established(socket, signal, (done, fail) => {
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
  return established(socket, signal, (done, fail) => {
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
  // Node.js skips the host name check on a resumed session, so only a connection that passed it may leave one.
  secure.once('secureConnect', () => secure.on('session', (session: Buffer) => (tls.session = session)));
  return established(secure, signal, (done) => secure.once('secureConnect', done));
}
