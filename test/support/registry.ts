import { parsePlatform } from 'image-placement';
import type { TestRegistryOptions } from 'image-placement/testing';
import { pushImage, SAMPLE_IMAGES, Store } from '../../src/testing/images.js';
import { authChecker, serveContent } from '../../src/testing/registry.js';
import type { Fault } from './faults.js';
import { type Reply, type Request, type ServerOptions, startServer } from './server.js';

export { putAttestation } from '../../src/testing/images.js';

export const OCI_INDEX = 'application/vnd.oci.image.index.v1+json';
export const OCI_MANIFEST = 'application/vnd.oci.image.manifest.v1+json';
export const OCI_CONFIG = 'application/vnd.oci.image.config.v1+json';
export const DOCKER_LIST = 'application/vnd.docker.distribution.manifest.list.v2+json';
export const DOCKER_MANIFEST = 'application/vnd.docker.distribution.manifest.v2+json';
export const DOCKER_CONFIG = 'application/vnd.docker.container.image.v1+json';
export const DOCKER_PLUGIN_CONFIG = 'application/vnd.docker.plugin.v1+json';
export const SCHEMA_1 = 'application/vnd.docker.distribution.manifest.v1+json';
export const SCHEMA_1_SIGNED = 'application/vnd.docker.distribution.manifest.v1+prettyjws';

export interface When {
  /** Which requests; all by default. */
  on?: Request['kind'] | ((request: Request) => boolean);
  method?: string;
  /** How many times; for ever by default. */
  times?: number;
}

export interface RegistryOptions extends TestRegistryOptions, ServerOptions {
  /** Stands in front of the content in place of `auth`, as a vendor's profile does. */
  front?: (request: Request, content: () => Reply) => Reply;
}

export type Registry = Awaited<ReturnType<typeof startRegistry>>;

/** `startTestRegistry` with raw content, faults, TLS and HTTP/2. Started inside a test, it closes when that test ends. */
export async function startRegistry({ images = SAMPLE_IMAGES, auth, front, ...options }: RegistryOptions = {}) {
  const store = new Store();
  for (const [name, platforms] of Object.entries(images)) pushImage(store, name, platforms);
  let checkAuth = authChecker(auth);
  const faults = new Set<When & { fault: Fault; times: number }>();

  function normal(request: Request) {
    const content = () => serveContent(store, request, request.url.searchParams);
    return front
      ? front(request, content)
      : (checkAuth(request, request.url, request.headers.authorization) ?? content());
  }

  const server = await startServer((request, response) => {
    const active = [...faults].find(
      ({ on = request.kind, method = request.method, times }) =>
        times > 0 && method === request.method && (typeof on === 'function' ? on(request) : on === request.kind),
    );
    if (!active) return normal(request);
    active.times -= 1;
    return active.fault(normal(request), request, response);
  }, options);

  return {
    ...server,
    store,
    push: (name: string, platforms: string | readonly string[], format: 'oci' | 'docker' = 'oci') =>
      (format === 'oci' ? pushImage : pushDockerImage)(store, name, platforms),
    /** For raw content: `putBlob`, `putManifest`, and the `manifests` and `blobs` maps. */
    repository: (name: string) => store.open(name),
    /** Changes the login, and forgets every token issued so far. */
    setAuth(next: RegistryOptions['auth']) {
      checkAuth = authChecker(next);
    },
    /** The first matching fault answers. Returns the function that removes it. */
    inject(fault: Fault, when: When = {}) {
      const entry = { times: Infinity, ...when, fault };
      faults.add(entry);
      return () => void faults.delete(entry);
    },
    count: (kind: Request['kind'], method?: string) =>
      server.requests.filter((request) => request.kind === kind && (!method || request.method === method)).length,
  };
}

/** The digest that a stored index gives for an architecture. */
export function entryDigest({ store }: { store: Store }, name: string, architecture: string): string {
  const [path, tag] = name.split(':');
  const { manifests } = JSON.parse(Buffer.from(store.open(path).manifests.get(tag)!.bytes).toString());
  return manifests.find(({ platform }: any) => platform.architecture === architecture).digest;
}

/** Like `pushImage`, but with Docker's media types, and so with no attestations. */
function pushDockerImage(store: Store, name: string, platforms: string | readonly string[]) {
  const [path, tag = 'latest'] = name.split(':');
  const repository = store.open(path);
  const manifests = [platforms].flat().map((text) => {
    const { os, architecture, variant, osVersion, osFeatures } = parsePlatform(text);
    const platform = { os, architecture, variant, 'os.version': osVersion, 'os.features': osFeatures };
    const config = repository.putBlob(platform, DOCKER_CONFIG);
    const layers = [repository.putBlob(new Uint8Array(1024), 'application/vnd.docker.image.rootfs.diff.tar')];
    const manifest = { schemaVersion: 2, mediaType: DOCKER_MANIFEST, config, layers };
    return { ...repository.putManifest(manifest, DOCKER_MANIFEST, { tag }), platform };
  });
  if (typeof platforms === 'string') return manifests[0].digest;
  return repository.putManifest({ schemaVersion: 2, mediaType: DOCKER_LIST, manifests }, DOCKER_LIST, { tag }).digest;
}
