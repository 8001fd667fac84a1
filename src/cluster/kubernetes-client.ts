import { type ChildProcessByStdio, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { type IncomingMessage, request as plainRequest } from 'node:http';
import { request as tlsRequest, type RequestOptions } from 'node:https';
import type { Readable } from 'node:stream';
import { invalidOption, kindOfError, PlacementError, systemCode } from '../errors.js';
import { readBody } from '../http/body.js';
import { isTlsFailure } from '../http/failure.js';
import { onAbort } from '../util/abort.js';
import { fieldOf, getIn, textIn } from '../util/data.js';
import { findProgram } from '../util/program.js';
import { parseJson } from '../util/text.js';

// The three ways to ask an API server: client-node's KubeConfig, the caller's own function, and kubectl.
// What a server, a login plugin or a library says may quote a token or a Secret, so no message repeats it.

/**
 * The part of a `KubeConfig` of `@kubernetes/client-node` that {@link kubernetesCluster} uses.
 * @inline
 */
export interface KubeConfigLike {
  /** The cluster of the current context. */
  getCurrentCluster(): { readonly server: string } | null;
  /** The name of the current context. */
  getCurrentContext(): string;
  /** A context by its name. */
  getContextObject(name: string): { readonly namespace?: string | undefined } | null;
  /** Adds the login and the certificates to the options of a request. */
  applyToHTTPSOptions(options: object): Promise<void>;
}

/**
 * Your own way to read from an API server.
 * @inline
 */
export interface KubernetesGetter {
  /**
   * Gives the JSON for a path such as `/api/v1/nodes?limit=500`, or `undefined` for a 404. For any other status, it
   * rejects with an error whose `statusCode`, `status` or `code` is that number. `signal` aborts when the reply is no
   * longer needed.
   */
  get(path: string, options: Record<'signal', AbortSignal>): Promise<object | undefined>;
}

export interface ApiReply {
  status: number;
  document: unknown;
}

/** What the current context says. */
export interface ApiContext {
  namespace?: string | undefined;
  /** What each path must start with, if the client does not add that itself. */
  root?: string;
}

export interface ApiClient {
  get(path: string, signal: AbortSignal): Promise<ApiReply>;
  context(signal: AbortSignal): Promise<ApiContext>;
}

export const API_SERVER = 'The Kubernetes API server';

/** A page has 500 objects, and the API server stores none above 1.5 MiB. Few come near that. */
const MAX_PAGE_BYTES = 256 * 2 ** 20;
export const ACCEPT_HEADERS = { accept: 'application/json', 'accept-encoding': 'gzip' };
const WEB_PAGE = /^\s*</;

export function apiClientOf(
  client: KubeConfigLike | KubernetesGetter | undefined,
  context: string | undefined,
): ApiClient {
  if (!client) return throughKubectl(context ? [`--context=${context}`] : []);
  return 'applyToHTTPSOptions' in client ? throughKubeConfig(client) : throughGetter(client);
}

export function notAnApiServer(path: string): PlacementError {
  const message = `The reply for ${withoutQuery(path)} is not that of a Kubernetes API server. Check its address, and any proxy.`;
  return new PlacementError('UNREACHABLE', message);
}

export function withoutQuery(path: string): string {
  return path.replace(/\?.*/, '');
}

function unreachable(error: unknown, advice: string): PlacementError {
  // `fetch` keeps the reason in the cause.
  const failure = systemCode(error) ? error : (getIn(error, ['cause']) ?? error);
  const code = isTlsFailure(failure) ? 'TLS' : 'UNREACHABLE';
  return new PlacementError(code, `${API_SERVER} cannot be reached (${kindOfError(failure)}). ${advice}.`);
}

function throughKubeConfig(config: KubeConfigLike): ApiClient {
  async function get(path: string, signal: AbortSignal): Promise<ApiReply> {
    const server = config.getCurrentCluster()?.server;
    if (!server || !URL.canParse(server))
      throw invalidOption('The KubeConfig has no current cluster. Load a file into it, as with `loadFromDefault`.');
    const url = new URL(server.replace(/\/+$/, '') + path);
    const isPlain = url.protocol === 'http:';
    const options: RequestOptions = { headers: { ...ACCEPT_HEADERS } };
    try {
      await config.applyToHTTPSOptions(options);
    } catch (error) {
      const advice = `Check its files and its login plugin${isPlain ? ', and that it has `skipTLSVerify` for plain HTTP' : ''}`;
      throw new PlacementError('CREDENTIALS', `The KubeConfig gave no login (${kindOfError(error)}). ${advice}.`);
    }
    return askApiServer(url, { ...options, signal }, "Check the KubeConfig's server and certificates");
  }
  const namespace = (): string | undefined =>
    textIn(config.getContextObject(config.getCurrentContext()), ['namespace']);
  return { get, context: () => Promise.resolve({ namespace: namespace() }) };
}

/** Sends one request. `advice` says what to check if it gets no reply. */
export async function askApiServer(
  url: URL,
  options: RequestOptions,
  advice: string,
  content?: string,
): Promise<ApiReply> {
  try {
    const sent = (url.protocol === 'http:' ? plainRequest : tlsRequest)(url, options).end(content);
    // An error after the headers ends the body too, which reports it.
    sent.on('error', () => undefined);
    const [response] = (await once(sent, 'response')) as [IncomingMessage];
    const { statusCode = 0, headers } = response;
    const body = await readBody({ statusCode, headers, body: response }, MAX_PAGE_BYTES, url.host).finally(() =>
      response.destroy(),
    );
    // A proxy's own 403 or 404 says nothing about our role, or about the object.
    if ([403, 404].includes(statusCode) && WEB_PAGE.test(body.toString('latin1', 0, 64)))
      throw notAnApiServer(url.pathname);
    return { status: statusCode, document: parseJson(body) };
  } catch (error) {
    if (!(error instanceof PlacementError)) throw unreachable(error, advice);
    throw error.code === 'TOO_LARGE' ? tooLarge(url.pathname) : error;
  }
}

function tooLarge(path: string): PlacementError {
  const message = `The reply for ${withoutQuery(path)} has more than ${MAX_PAGE_BYTES / 2 ** 20} MiB, the limit. Check the API server's address, and any proxy.`;
  return new PlacementError('TOO_LARGE', message);
}

function throughGetter(getter: KubernetesGetter): ApiClient {
  async function get(path: string, signal: AbortSignal): Promise<ApiReply> {
    try {
      const document = await getter.get(path, { signal });
      const status = fieldOf(document, 'kind') === 'Status' ? statusIn(document) : undefined;
      return { status: document ? (status ?? 200) : 404, document };
    } catch (error) {
      const status = statusIn(error) ?? statusIn(getIn(error, ['response']));
      if (status !== undefined) return { status, document: undefined };
      throw unreachable(error, 'Check the `get` function of the client');
    }
  }
  return { get, context: () => Promise.resolve({}) };
}

/** Each HTTP library has its own name for the status of a failed request. */
function statusIn(failure: unknown): number | undefined {
  const values = ['statusCode', 'status', 'code'].map((name) => getIn(failure, [name]));
  return values.find((value): value is number => typeof value === 'number' && value >= 400 && value < 600);
}

/** kubectl prints the reason for a status, and not its number. */
const STATUS_OF_REASON: Readonly<Record<string, number>> = {
  Unauthorized: 401,
  Forbidden: 403,
  NotFound: 404,
  Expired: 410,
  Gone: 410,
  TooManyRequests: 429,
  ServiceUnavailable: 503,
  Timeout: 504,
};
/** The words of kubectl's that are safe to show. */
const KUBECTL_CAUSE =
  /^Error from server(?: \(\w+\))?|x509: [a-z ]*[a-z]|getting credentials|error loading config file|context was not found|connection to the server [\w.:[\]-]+ was refused|connection re(?:fused|set)|no such host|no route to host|(?:i\/o|TLS handshake) timeout|\bEOF\b/m;
const POD_NAMESPACE_FILE = '/var/run/secrets/kubernetes.io/serviceaccount/namespace';

const throughKubectl = (flags: readonly string[]): ApiClient => ({
  async get(path, signal) {
    const { stdout, complaint } = await runKubectl(['get', '--raw', path, ...flags], signal);
    if (complaint === undefined) return { status: 200, document: parseJson(stdout) };
    const [, reason = '', said = ''] = /^Error from server \((\w+)\):(.*)/m.exec(complaint) ?? [];
    if (WEB_PAGE.test(said)) throw notAnApiServer(path);
    const status = fieldOf(
      STATUS_OF_REASON,
      /^error: You must be logged in/m.test(complaint) ? 'Unauthorized' : reason,
    );
    if (typeof status === 'number') return { status, document: undefined };
    const [cause] = KUBECTL_CAUSE.exec(complaint) ?? [];
    throw new PlacementError(
      cause?.startsWith('x509') ? 'TLS' : cause === 'getting credentials' ? 'CREDENTIALS' : 'UNREACHABLE',
      `kubectl could not ask the cluster${cause ? ` (${cause})` : ''}. To see why, run${flags.length > 0 ? ' with the same --context' : ''}: kubectl get --raw ${withoutQuery(path)}`,
    );
  },
  async context(signal) {
    const ask = async (...args: string[]): Promise<unknown> =>
      parseJson((await runKubectl([...args, ...flags, '--output=json'], signal)).stdout);
    const config = await ask('config', 'view', '--minify');
    const namespace = textIn(config, ['contexts', 0, 'context', 'namespace']) ?? (await namespaceOfOwnPod());
    const [, root] = /^\w+:\/\/[^/]+(\/.*[^/])/.exec(textIn(config, ['clusters', 0, 'cluster', 'server']) ?? '') ?? [];
    if (!root) return { namespace };
    // Before 1.34, `--raw` drops the path of the server's URL. Behind Rancher, it then reads another cluster.
    const minor = textIn(await ask('version', '--client'), ['clientVersion', 'minor']);
    return { namespace, ...(parseInt(minor ?? '') < 34 && { root }) };
  },
});

/** In a pod, such as a CI job's, this is kubectl's default. */
async function namespaceOfOwnPod(): Promise<string | undefined> {
  const { KUBERNETES_SERVICE_HOST: isInPod, POD_NAMESPACE: named = '' } = process.env;
  return (isInPod && (named || (await readFile(POD_NAMESPACE_FILE, 'utf8').catch(() => '')).trim())) || undefined;
}

/** `complaint` is what it printed to stderr, if it failed. */
async function runKubectl(
  args: string[],
  signal: AbortSignal,
): Promise<{ stdout: Buffer; complaint: string | undefined }> {
  const program = await findProgram('kubectl', process.env);
  if (!program) throw noKubectl('is not on the PATH');
  signal.throwIfAborted();
  // In a process group of its own, it can be ended together with a login plugin that it has started.
  const detached = process.platform !== 'win32';
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'pipe'], detached, windowsHide: true });
  const stopListening = onAbort(signal, () => kill(child, detached));
  const read = (body: Readable): Promise<Buffer> =>
    readBody({ statusCode: 200, headers: {}, body }, MAX_PAGE_BYTES, '');
  const stderr = read(child.stderr).then(String, () => '');
  try {
    const [, stdout] = await Promise.all([once(child, 'exit'), read(child.stdout)]);
    // A browser that a login plugin has opened may hold stderr open, so we wait for that only after a failure.
    return { stdout, complaint: child.exitCode === 0 ? undefined : await stderr };
  } catch (error) {
    kill(child, detached);
    if (error instanceof PlacementError) throw tooLarge(args.join(' '));
    throw noKubectl(`could not be run (${kindOfError(error)})`);
  } finally {
    stopListening();
    child.stderr.destroy();
  }
}

function noKubectl(problem: string): PlacementError {
  return new PlacementError('UNREACHABLE', `The cluster is asked through kubectl, which ${problem}. Install kubectl.`);
}

function kill(child: ChildProcessByStdio<null, Readable, Readable>, hasGroup: boolean): void {
  try {
    if (child.pid) process.kill(hasGroup ? -child.pid : child.pid, 'SIGKILL');
  } catch {
    // It has ended already.
  }
  // A program that it has started may hold the pipes open.
  for (const pipe of [child.stdout, child.stderr]) pipe.destroy();
}
