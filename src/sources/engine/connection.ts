import { readFile } from 'node:fs/promises';
import { type IncomingMessage, request as plainRequest } from 'node:http';
import { request as tlsRequest, type RequestOptions } from 'node:https';
import { join } from 'node:path';
import { type ErrorCode, invalidOption, PlacementError, systemCode } from '../../errors.js';
import { readBody } from '../../http/body.js';
import { isTlsFailure } from '../../http/failure.js';
import { MAX_CONTENT_BYTES } from '../../image/content.js';
import { bareHost } from '../../util/address.js';
import { fieldOf } from '../../util/data.js';
import { pemText } from '../../util/pem.js';
import { parseJson, printable } from '../../util/text.js';
import { undefinedIfMissing } from '../archive/members.js';
import { dockerFolder, engineAddress } from '../config/paths.js';
import type { DockerContext } from './context.js';

/** A connection to a Docker Engine, either our own or that of the user's dockerode instance. */
export interface Engine {
  /** For messages. */
  title: string;
  send: (request: EngineRequest, signal: AbortSignal) => Promise<EngineReply>;
}

export interface EngineRequest {
  path: string;
  query?: Record<string, string> | undefined;
  /** With a body, the request is a POST. Only a dockerode instance sends one. */
  body?: unknown;
  /** The value of X-Registry-Auth. */
  registryAuth?: string | undefined;
  /** The image that it is about, for errors. */
  image?: string;
  maxBytes?: number;
}

export interface EngineReply {
  status: number;
  /** The body's JSON, or else its bytes. */
  document: unknown;
}

interface Connection {
  /** For messages. */
  host: string;
  address: Pick<RequestOptions, 'socketPath' | 'hostname' | 'port'>;
  /** The folder of `ca.pem`, `cert.pem` and `key.pem`, if the engine speaks TLS. */
  certificates?: string | undefined;
  /** Whether the engine's certificate is checked. */
  verifies?: boolean;
}

/** A `context` has its own TLS settings. Otherwise the environment gives them. */
export function engineAt(host = engineAddress(process.env), context?: DockerContext): Engine {
  const connection = readAddress(host, context);
  const engine: Engine = {
    title: `Docker Engine at ${connection.host}`,
    send: ({ path, query, image, maxBytes = MAX_CONTENT_BYTES }, signal) => {
      const search = new URLSearchParams(query).toString();
      return get(connection, search ? `${path}?${search}` : path, maxBytes, signal).catch((error: unknown) => {
        if (error instanceof PlacementError) throw new PlacementError(error.code, error.message, { image });
        if (!connection.certificates || !isTlsFailure(error))
          throw connectionError(engine, error, image, 'Start it, or set DOCKER_HOST');
        const problem = `failed TLS (${reasonOf(error)}). Check ca.pem, cert.pem and key.pem in ${connection.certificates}`;
        throw engineError(engine, 'TLS', problem, image, error);
      });
    },
  };
  return engine;
}

function readAddress(host: string, context: DockerContext | undefined): Connection {
  const [, scheme = 'tcp', rest = host] = /^(\w+):\/\/(.*)$/.exec(host) ?? [];
  if (scheme === 'unix' && rest) return { host, address: { socketPath: rest } };
  if (scheme === 'npipe' && rest) return { host, address: { socketPath: rest.replaceAll('/', '\\') } };
  // Parse it as tcp://, because the URL parser drops a scheme's default port, such as 80.
  if (!['tcp', 'http', 'https'].includes(scheme) || !/^[^/]/.test(rest) || !URL.canParse(`tcp://${rest}`)) {
    throw invalidOption(
      `The Docker Engine's address (${context ? "in Docker's current context" : '`host` or DOCKER_HOST'}) must be ` +
        'unix://PATH, npipe://PATH or tcp://HOST:PORT. For ssh://, forward the socket with ssh -L. A program can also pass a dockerode instance.',
    );
  }
  const url = new URL(`tcp://${rest}`);
  const { certificates, verifies } = context ?? tlsFromEnvironment(scheme);
  const address = { hostname: bareHost(url.hostname), port: url.port || (certificates ? 2376 : 2375) };
  return { host: `${scheme}://${url.host}`, address, certificates, verifies };
}

function tlsFromEnvironment(scheme: string): Omit<DockerContext, 'host'> {
  const { env } = process;
  const verifies = scheme === 'https' || Boolean(env.DOCKER_TLS_VERIFY);
  // As in the Docker CLI, DOCKER_TLS alone encrypts, but accepts any certificate.
  const isSecure = verifies || Boolean(env.DOCKER_TLS);
  return { verifies, certificates: isSecure ? env.DOCKER_CERT_PATH || (dockerFolder(env) ?? '~/.docker') : undefined };
}

async function get(connection: Connection, path: string, maxBytes: number, signal: AbortSignal): Promise<EngineReply> {
  signal.throwIfAborted();
  const { host, address, certificates, verifies } = connection;
  const options = { ...address, ...(certificates && (await readEngineCertificates(certificates))), path, signal };
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    (certificates ? tlsRequest : plainRequest)(
      { ...options, agent: false, rejectUnauthorized: verifies !== false },
      resolve,
    )
      .on('error', reject)
      .end();
  });
  const { statusCode = 0, headers } = response;
  const body = await readBody({ statusCode, headers, body: response }, maxBytes, host).finally(() =>
    response.destroy(),
  );
  return { status: statusCode, document: parseJson(body) ?? body };
}

async function readEngineCertificates(folder: string): Promise<RequestOptions> {
  const [ca, cert, key] = await Promise.all(
    ['ca.pem', 'cert.pem', 'key.pem'].map(async (name) => {
      const bytes = await readFile(join(folder, name)).catch(undefinedIfMissing);
      return bytes && pemText(bytes);
    }),
  );
  return { ca, cert, key };
}

function reasonOf(cause: unknown): string {
  return printable(systemCode(cause) ?? String(cause));
}

function connectionError(engine: Engine, cause: unknown, image: string | undefined, advice: string): PlacementError {
  const reason = reasonOf(cause);
  const fail = (code: ErrorCode, problem: string): PlacementError => engineError(engine, code, problem, image, cause);
  return reason === 'EACCES' || reason === 'EPERM'
    ? fail('DENIED', `is closed to this user (${reason}). Check the permissions of its socket or certificates`)
    : fail('UNREACHABLE', `cannot be reached (${reason}). ${advice}`);
}

export function engineError(
  { title }: Engine,
  code: ErrorCode,
  problem: string,
  image: string | undefined,
  cause?: unknown,
): PlacementError {
  return new PlacementError(code, `The ${title} ${problem}.`, { image, cause });
}

/**
 * The part of a dockerode instance that this package uses.
 */
export interface DockerodeLike {
  /** Its connection to the engine. */
  modem: {
    /** Sends one request. */
    dial(request: { path: string }, callback: (error: unknown, body: unknown) => void): void;
  };
}

function clientError(engine: Engine, error: unknown, image: string | undefined): PlacementError {
  const settings = 'the settings of the dockerode instance';
  return isTlsFailure(error)
    ? engineError(engine, 'TLS', `failed TLS (${reasonOf(error)}). Check the certificates in ${settings}`, image, error)
    : connectionError(engine, error, image, `Check that it runs, and ${settings}`);
}

export function clientEngine({ modem }: DockerodeLike): Engine {
  const engine: Engine = {
    title: 'Docker Engine',
    // Use the modem, since dockerode's methods put a whole spec in the URL, and some take no query and no signal.
    send: ({ path, query = {}, body, registryAuth, image }, abortSignal) =>
      new Promise<EngineReply>((resolve, reject) => {
        abortSignal.throwIfAborted();
        const request = {
          path: Object.keys(query).length > 0 ? `${path}?` : path,
          method: body === undefined ? 'GET' : 'POST',
          options: { _query: query, _body: body },
          authconfig: registryAuth && { base64: registryAuth },
          statusCodes: { 200: true, 201: true },
          abortSignal,
        };
        modem.dial(request, (error, document) => {
          const status = error ? fieldOf(error, 'statusCode') : 200;
          if (typeof status === 'number') resolve({ status, document: error ? fieldOf(error, 'json') : document });
          else reject(clientError(engine, error, image));
        });
      }),
  };
  return engine;
}
