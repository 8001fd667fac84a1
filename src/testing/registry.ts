import { createServer } from 'node:http';
import * as v from 'valibot';
import { isFields } from '../util/data.js';
import { optionsObject, readOption, satisfying } from '../util/options.js';
import { authOption, createGate, type TestRegistryAuth } from './auth.js';
import { pushImage, SAMPLE_IMAGES, type TestImage } from './images.js';
import { listenOnLoopback } from './listen.js';
import { errorReply, parsePath, serveContent } from './routes.js';
import { Store } from './store.js';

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

const optionsSchema = optionsObject({
  images: v.optional(satisfying(isFields, 'an object of names and platforms: { "team/app:1": ["linux/amd64"] }')),
  auth: authOption,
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
  const gate = createGate(auth);
  const store = new Store();
  for (const [name, platforms] of Object.entries(images)) pushImage(store, name, platforms);

  const requests: TestRegistryRequest[] = [];
  const server = createServer(({ method = 'GET', url: target = '/', headers }, response) => {
    const url = new URL(`http://${host}/${target.replace(/^\//, '')}`);
    const route = parsePath(url.pathname);
    const reply = ['GET', 'HEAD'].includes(method)
      ? (gate(route, url, headers.authorization) ?? serveContent(store, route))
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
