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

/** A connection to a Docker Engine, either our own or that of the user's dockerode instance. */
export interface Engine {
  /** For messages. */
  title: string;
  get: (path: string, query: Record<string, string>, image: string, signal: AbortSignal) => Promise<EngineReply>;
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

export function engineAt(host = engineAddress(process.env)): Engine {
  const connection = readAddress(host);
  const engine: Engine = {
    title: `Docker Engine at ${connection.host}`,
    get: (path, query, image, signal) => {
      const search = new URLSearchParams(query).toString();
      return get(connection, search ? `${path}?${search}` : path, signal).catch((error: unknown) => {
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

function readAddress(host: string): Connection {
  const [, scheme = 'tcp', rest = host] = /^(\w+):\/\/(.*)$/.exec(host) ?? [];
  if (scheme === 'unix' && rest) return { host, address: { socketPath: rest } };
  if (scheme === 'npipe' && rest) return { host, address: { socketPath: rest.replaceAll('/', '\\') } };
  // Parse it as tcp://, because the URL parser drops a scheme's default port, such as 80.
  if (!['tcp', 'http', 'https'].includes(scheme) || !/^[^/]/.test(rest) || !URL.canParse(`tcp://${rest}`)) {
    throw invalidOption(
      "The Docker Engine's address (`host` or DOCKER_HOST) must be unix://PATH, npipe://PATH or tcp://HOST:PORT. " +
        'For ssh://, pass a dockerode instance as `client`, or forward the socket with `ssh -L`.',
    );
  }
  const url = new URL(`tcp://${rest}`);
  const verifies = scheme === 'https' || Boolean(process.env.DOCKER_TLS_VERIFY);
  // As in the Docker CLI, DOCKER_TLS alone encrypts, but accepts any certificate.
  const secure = verifies || Boolean(process.env.DOCKER_TLS);
  return {
    host: `${scheme}://${url.host}`,
    verifies,
    address: { hostname: bareHost(url.hostname), port: url.port || (secure ? 2376 : 2375) },
    certificates: secure ? process.env.DOCKER_CERT_PATH || (dockerFolder(process.env) ?? '~/.docker') : undefined,
  };
}

async function get(connection: Connection, path: string, signal: AbortSignal): Promise<EngineReply> {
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
  const body = await readBody({ statusCode, headers, body: response }, MAX_CONTENT_BYTES, host).finally(() =>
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

function connectionError(engine: Engine, cause: unknown, image: string, advice: string): PlacementError {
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
  image: string,
  cause?: unknown,
): PlacementError {
  return new PlacementError(code, `The ${title} ${problem}.`, { image, cause });
}

/**
 * The part of a dockerode instance that {@link engineSource} uses.
 */
export interface DockerodeLike {
  /** Its connection to the engine. */
  modem: {
    /** Sends one request. */
    dial(request: { path: string }, callback: (error: unknown, body: unknown) => void): void;
  };
}

export function clientEngine({ modem }: DockerodeLike): Engine {
  const engine: Engine = {
    title: 'Docker Engine of `client`',
    // Use the modem, since dockerode's `inspect` takes no query and no signal.
    get: (path, query, image, abortSignal) =>
      new Promise<EngineReply>((resolve, reject) => {
        abortSignal.throwIfAborted();
        const request = { path: `${path}?`, options: query, method: 'GET', statusCodes: { 200: true }, abortSignal };
        modem.dial(request, (error, document) => {
          const status = error ? fieldOf(error, 'statusCode') : 200;
          if (typeof status === 'number') resolve({ status, document: error ? fieldOf(error, 'json') : document });
          else reject(connectionError(engine, error, image, 'Check that it runs, and the settings of `client`'));
        });
      }),
  };
  return engine;
}
