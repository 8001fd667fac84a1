import { connect as connectTcp, isIP, type Socket } from 'node:net';
import { connect as connectTls, type ConnectionOptions, createSecureContext, type SecureContext } from 'node:tls';
import { onAbort, type Signal } from '../abort.js';
import { PlacementError, systemCode } from '../errors.js';
import type { Certificates } from '../pem.js';
import { bareHost, type LocalKind, portOf } from './address.js';
import { guardedLookup } from './guard.js';
import type { Proxy } from './proxy.js';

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

const TCP_KEEP_ALIVE_MS = 30_000;

/** Opens one connection. Unlike undici's own connector, it can be aborted at any stage. */
export async function dial(plan: DialPlan, protocols: string[], signal: Signal): Promise<Socket> {
  const { url, tls, proxy, forbidden } = plan;
  const socket = proxy ? await dialProxy(proxy, signal) : await openTcp(url, forbidden, signal);
  if (!tls) return socket;
  if (proxy) await openTunnel(socket, url, proxy, signal);
  return startTls(socket, url, tls, protocols, signal);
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

function openTcp(url: URL, forbidden: readonly LocalKind[], signal: Signal): Promise<Socket> {
  const socket = connectTcp({
    host: bareHost(url.hostname),
    port: portOf(url),
    noDelay: true,
    keepAlive: true,
    keepAliveInitialDelay: TCP_KEEP_ALIVE_MS,
    ...(forbidden.length > 0 && { lookup: guardedLookup(forbidden) }),
  });
  return established(socket, signal, (done) => socket.once('connect', done));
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
        if (statusCode >= 200 && statusCode < 300) done();
        else fail(proxyRefusal(proxy.url.host, target, statusCode));
      })
      .end();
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

function established(
  socket: Socket,
  signal: Signal,
  start: (done: () => void, fail: (error: Error) => void) => void,
): Promise<Socket> {
  // The timer of whoever waits keeps the process alive; a socket never does.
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
