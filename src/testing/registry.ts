import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo, Server, Socket } from 'node:net';
import * as v from 'valibot';
import { isTag } from '../image/reference.js';
import { isFields } from '../util/data.js';
import { optionsObject, readOption, satisfying } from '../util/options.js';
import { pushImage, SAMPLE_IMAGES, Store, type TestImage, toBytes } from './images.js';

/**
 * Options of {@link startTestRegistry}.
 * @group Testing
 */
export interface TestRegistryOptions {
  /**
   * The images to serve, by `repository:tag`, each with its platforms.
   * @defaultValue `sample/web:1`, `sample/tool:1`, `sample/windows:1` and `sample/mixed:1`
   */
  images?: Readonly<Record<string, TestImage>> | undefined;
  /**
   * The one login that the registry accepts. Giving it makes every image private.
   * @defaultValue none, so anyone may read
   */
  auth?: TestRegistryAuth | undefined;
}

/**
 * The one login that a test registry accepts.
 * @group Testing
 */
export interface TestRegistryAuth {
  /** The user name. */
  username: string;
  /** The password. */
  password: string;
  /**
   * `bearer` exchanges the login for a token, as most registries do; `basic` wants it on every request.
   * @defaultValue `'bearer'`
   */
  scheme?: 'basic' | 'bearer' | undefined;
}

/**
 * One request that a test registry answered.
 * @group Testing
 */
export interface TestRegistryRequest {
  /** Such as `GET` or `HEAD`. */
  method: string;
  /** Without the query, such as `/v2/sample/web/manifests/1`. */
  path: string;
  /** The status of the answer. */
  status: number;
}

/**
 * A running test registry.
 * @group Testing
 */
export interface TestRegistry {
  /** The address, as `127.0.0.1:port`. Put it in front of a name to get an image reference. */
  readonly host: string;
  /** The address, as `http://127.0.0.1:port`. */
  readonly url: string;
  /** Every request so far, oldest first. */
  readonly requests: readonly TestRegistryRequest[];
  /** Adds an image, or moves its tag, and gives its digest. The same name and platforms always give the same digest. */
  push(name: string, platforms: TestImage): string;
  /** Stops the registry and ends its open connections, as an outage would. You may call it twice. */
  close(): Promise<void>;
}

const authSchema = v.pipe(
  satisfying(
    (auth) => isFields(auth) && 'username' in auth && 'password' in auth,
    'an object with a `username` and a `password`',
  ),
  optionsObject({
    username: v.string('must be a string'),
    password: v.string('must be a string'),
    scheme: v.optional(v.picklist(['basic', 'bearer'], 'must be "basic" or "bearer"')),
  }),
);
const optionsSchema = optionsObject({
  images: v.optional(satisfying(isFields, 'an object of names and platforms: { "team/app:1": ["linux/amd64"] }')),
  auth: v.optional(authSchema),
});

/**
 * Starts a read-only registry inside this process, on a free loopback port, over plain HTTP. Use it to
 * [test your tool](../../docs/testing.md) without a network.
 * @example
 * ```ts
 * import { resolveImages } from 'image-placement';
 * import { startTestRegistry } from 'image-placement/testing';
 *
 * const registry = await startTestRegistry({
 *   images: { 'web:1': ['linux/amd64', 'linux/arm64'] },
 * });
 * console.log(await resolveImages([`${registry.host}/web:1`]));
 * await registry.close();
 * ```
 * @returns The running registry. Close it when your test ends.
 * @throws A {@link PlacementError} with the code `INVALID_REFERENCE` or `INVALID_OPTION` if an image's name, a platform
 * or the login is malformed.
 * @example Test what happens when the registry is down
 * {@includeCode ../../examples/quick-start.ts}
 * @group Testing
 */
export async function startTestRegistry(options: TestRegistryOptions = {}): Promise<TestRegistry> {
  readOption(optionsSchema, options);
  const { images = SAMPLE_IMAGES, auth } = options;
  const checkAuth = authChecker(auth);
  const store = new Store();
  for (const [name, platforms] of Object.entries(images)) pushImage(store, name, platforms);

  const requests: TestRegistryRequest[] = [];
  const server = createServer(({ method = 'GET', url: target = '/', headers }, response) => {
    const url = new URL(`http://${host}/${target.replace(/^\//, '')}`);
    const route = parsePath(url.pathname);
    const reply = ['GET', 'HEAD'].includes(method)
      ? (checkAuth(route, url, headers.authorization) ?? serveContent(store, route, url.searchParams))
      : errorReply(405, 'UNSUPPORTED', 'this registry is read-only');
    requests.push({ method, path: url.pathname, status: reply.status });
    response.writeHead(reply.status, {
      'docker-distribution-api-version': 'registry/2.0',
      'content-length': reply.body.length,
      ...reply.headers,
    });
    response.end(reply.body);
  });
  const { host, close } = await listenOnLoopback(server);
  return { host, url: `http://${host}`, requests, push: (name, platforms) => pushImage(store, name, platforms), close };
}

export interface Reply {
  status: number;
  /** With lower-case names. */
  headers: Record<string, string | string[]>;
  body: Uint8Array;
}

export type ParsedPath =
  | { kind: 'manifest' | 'blob'; repository: string; reference: string }
  | { kind: 'tags'; repository: string; reference?: undefined }
  | { kind: 'ping' | 'token' | 'other'; repository?: undefined; reference?: undefined };

const TOKEN_PATH = '/token';

export function parsePath(pathname: string): ParsedPath {
  const [, repository, folder, reference] = /^\/v2\/(.+)\/(manifests|blobs)\/([^/]+)$/.exec(pathname) ?? [];
  if (repository && reference) {
    return { kind: folder === 'blobs' ? 'blob' : 'manifest', repository, reference: reference.replace(/%3a/i, ':') };
  }
  const [, listed] = /^\/v2\/(.+)\/tags\/list$/.exec(pathname) ?? [];
  if (listed) return { kind: 'tags', repository: listed };
  return { kind: /^\/v2\/?$/.test(pathname) ? 'ping' : pathname === TOKEN_PATH ? 'token' : 'other' };
}

/** Serves the pull side of the OCI distribution API, once the login has been checked. */
export function serveContent(store: Store, route: ParsedPath, query = new URLSearchParams()): Reply {
  if (route.kind === 'ping') return jsonReply(200, {});
  if (route.repository === undefined) return errorReply(404, 'UNSUPPORTED', 'no such route');
  const repository = store.find(route.repository);
  if (!repository) return errorReply(404, 'NAME_UNKNOWN', 'repository name not known to registry');
  if (route.kind === 'tags') return tagsReply(route.repository, [...repository.manifests.keys()].filter(isTag), query);
  if (route.kind === 'blob') {
    const bytes = repository.blobs.get(route.reference);
    if (!bytes) return errorReply(404, 'BLOB_UNKNOWN', 'blob unknown to registry');
    return contentReply('application/octet-stream', route.reference, bytes);
  }
  const manifest = repository.manifests.get(route.reference);
  if (!manifest) return errorReply(404, 'MANIFEST_UNKNOWN', 'manifest unknown');
  return contentReply(manifest.mediaType, manifest.digest, manifest.bytes);
}

function tagsReply(name: string, all: string[], query: URLSearchParams): Reply {
  const size = query.get('n');
  if (size !== null && !/^\d+$/.test(size))
    return errorReply(400, 'PAGINATION_NUMBER_INVALID', 'n must be a whole number');
  const rest = all.filter((tag) => tag > (query.get('last') ?? '')).sort();
  const tags = size === null ? rest : rest.slice(0, Number(size));
  const last = tags.length < rest.length && tags.at(-1);
  return jsonReply(
    200,
    { name, tags },
    last ? { link: `</v2/${name}/tags/list?n=${tags.length}&last=${last}>; rel="next"` } : {},
  );
}

function contentReply(mediaType: string, digest: string, body: Uint8Array): Reply {
  return {
    status: 200,
    headers: { 'content-type': mediaType, 'docker-content-digest': digest, etag: `"${digest}"` },
    body,
  };
}

export function jsonReply(status: number, document: object, headers: Reply['headers'] = {}): Reply {
  return { status, headers: { 'content-type': 'application/json', ...headers }, body: toBytes(document) };
}

export function errorReply(status: number, code: string, message: string, headers?: Reply['headers']): Reply {
  return jsonReply(status, { errors: [{ code, message }] }, headers);
}

/** Gives a challenge or a token, or `undefined` to let the request through. */
type AuthCheck = (route: ParsedPath, url: URL, authorization: string | undefined) => Reply | undefined;

export function authChecker(auth: TestRegistryAuth | undefined): AuthCheck {
  if (auth === undefined) return () => undefined;
  const login = `Basic ${Buffer.from(`${auth.username}:${auth.password}`).toString('base64')}`;
  if (auth.scheme === 'basic') {
    return (_route, _url, authorization) => (authorization === login ? undefined : challenge('Basic realm="test"'));
  }

  const scopesByToken = new Map<string, string[]>();
  return (route, url, authorization) => {
    if (route.kind === 'token') {
      if (authorization !== undefined && authorization !== login) {
        return errorReply(401, 'UNAUTHORIZED', 'incorrect username or password');
      }
      // As on Docker Hub, an anonymous caller gets a token too, but it gives access to nothing.
      const token = randomUUID();
      const scopes = url.searchParams.getAll('scope').flatMap((scope) => scope.split(' '));
      if (authorization) scopesByToken.set(`Bearer ${token}`, scopes);
      return jsonReply(200, { token, access_token: token, expires_in: 300 });
    }
    const granted = scopesByToken.get(authorization ?? '');
    const realm = `Bearer realm="${url.origin}${TOKEN_PATH}",service="test"`;
    if (route.repository === undefined) return granted ? undefined : challenge(realm);
    const scope = `repository:${route.repository}:pull`;
    return granted?.some((each) => each.startsWith(scope)) ? undefined : challenge(`${realm},scope="${scope}"`);
  };
}

function challenge(header: string): Reply {
  return errorReply(401, 'UNAUTHORIZED', 'authentication required', { 'www-authenticate': header });
}

interface Listening {
  host: string;
  /** Ends open connections too. May be called twice. */
  close: () => Promise<void>;
}

export async function listenOnLoopback(server: Server, port = 0): Promise<Listening> {
  const sockets = new Set<Socket>();
  server.on('connection', (socket: Socket) => {
    sockets.add(socket);
    socket.once('close', () => sockets.delete(socket));
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');

  let closed: Promise<void> | undefined;
  return {
    host: `127.0.0.1:${(server.address() as AddressInfo).port}`,
    close: () =>
      (closed ??= new Promise((resolve) => {
        server.close(() => resolve());
        for (const socket of sockets) socket.destroy();
      })),
  };
}
