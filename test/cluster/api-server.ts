import { gzipSync } from 'node:zlib';
import { kubernetesCluster } from 'image-placement';
import { deployment, kubeNode } from '../support/kubernetes.js';
import { auths, pullSecret } from '../support/logins.js';
import { startRegistry } from '../support/registry.js';
import { type Handler, reply, type Request, type ServerOptions, startServer } from '../support/server.js';

export const TOKEN = 'a-token-for-the-cluster';
export const LOGIN = { username: 'ci', password: 'right-password' };
export const NODES = ['amd64', 'arm64'].map((architecture) => node(architecture, 'linux', architecture));

const JSON_TYPE = { 'content-type': 'application/json' };
const PATH = /^\/apis?\/(v1|[^/]+\/[^/]+)(?:\/namespaces\/([^/]+))?(?:\/([^/]+))?(?:\/([^/]+))?$/;
const pluralOf = ({ kind }: any) => kind.toLowerCase() + (kind.endsWith('s') ? 'es' : 's');

export const status = (code: number, reason = '', message = reason) =>
  reply(code, { kind: 'Status', apiVersion: 'v1', status: 'Failure', code, reason, message }, JSON_TYPE);

export function node(name: string, os: string, architecture: string, taints?: object[]) {
  return { apiVersion: 'v1', kind: 'Node', ...kubeNode(name, os, architecture), spec: { taints } };
}

/** A Deployment. `name` may be `namespace/name`. */
export function app(name: string, image: string, fields: object = {}) {
  return { ...deployment(image, fields), metadata: metadataOf(name) };
}

export function secret(name: string, host: string, password = LOGIN.password) {
  const { type, data } = pullSecret(auths({ [host]: `${LOGIN.username}:${password}` }));
  return { apiVersion: 'v1', kind: 'Secret', metadata: metadataOf(name), type, data };
}

export const pullingWith = (...names: string[]) => ({ imagePullSecrets: names.map((name) => ({ name })) });

export function account(name: string, ...secrets: string[]) {
  return { apiVersion: 'v1', kind: 'ServiceAccount', metadata: metadataOf(name), ...pullingWith(...secrets) };
}

function metadataOf(text: string) {
  const [name, namespace] = text.split('/').reverse();
  return { name, ...(namespace && { namespace }) };
}

/** The object as the API server holds it. */
export function stored(object: any, namespace = 'default') {
  return { ...object, metadata: { namespace, uid: `uid-${object.kind}-${object.metadata.name}`, ...object.metadata } };
}

/** An API server that serves the given objects, with paging and discovery. It closes when the test ends. */
export async function startApiServer(objects: any[] = NODES, options?: ServerOptions) {
  const state = { objects: [...objects], forbidden: /^$/, pageSize: Infinity };
  let fault: ((...args: Parameters<Handler>) => ReturnType<Handler> | 'normal' | Promise<'normal'>) | undefined;
  let open = 0;

  function discover() {
    const versions = [...new Set(state.objects.map(({ apiVersion }) => apiVersion))];
    const groups = [...new Set(versions.map((version) => version.split('/')[0]))].map((name) => {
      const own = versions.filter((one) => one.startsWith(`${name}/`)).map((groupVersion) => ({ groupVersion }));
      return { name, versions: own, preferredVersion: own[0] };
    });
    return { kind: 'APIGroupList', groups };
  }

  function documentAt({ path, url }: Request) {
    if (path === '/apis') return discover();
    const [, apiVersion, namespace, plural, name] = PATH.exec(path) ?? [];
    const inVersion = state.objects.filter((object) => object.apiVersion === apiVersion);
    if (!plural) {
      const resources = inVersion.flatMap((object) => {
        const resource = { kind: object.kind, namespaced: 'namespace' in object.metadata };
        return [`${pluralOf(object)}/status`, pluralOf(object)].map((each) => ({ ...resource, name: each }));
      });
      return resources.length > 0 && { kind: 'APIResourceList', resources };
    }
    const all = inVersion.filter(
      (one) => pluralOf(one) === plural && (!namespace || one.metadata.namespace === namespace),
    );
    if (name) return all.find(({ metadata }) => metadata.name === name && metadata.namespace === namespace);
    const start = Number(url.searchParams.get('continue'));
    const end = start + Math.min(Number(url.searchParams.get('limit') ?? Infinity), state.pageSize);
    const items = all.slice(start, end).map((object) => ({ ...object, apiVersion: undefined, kind: undefined }));
    return { kind: 'List', metadata: { continue: end < all.length ? String(end) : '' }, items };
  }

  const server = await startServer(async (request, response) => {
    open += 1;
    response.on('close', () => (open -= 1));
    const instead = fault ? await fault(request, response) : 'normal';
    if (instead !== 'normal') return instead;
    if (request.method !== 'GET') return status(405, 'MethodNotAllowed');
    if (request.headers.authorization !== `Bearer ${TOKEN}`) return status(401, 'Unauthorized');
    if (state.forbidden.test(request.path)) return status(403, 'Forbidden');
    const document = documentAt(request);
    if (!document) return status(404, 'NotFound');
    return request.headers['accept-encoding'] === 'gzip'
      ? reply(200, gzipSync(JSON.stringify(document)), { ...JSON_TYPE, 'content-encoding': 'gzip' })
      : reply(200, document, JSON_TYPE);
  }, options);

  const headers = { authorization: `Bearer ${TOKEN}` };
  /** The methods of client-node's KubeConfig. test/compat runs the real one. */
  const kubeConfig = (namespace?: string) => ({
    getCurrentCluster: () => ({ server: `${server.url}/` }),
    getCurrentContext: () => 'lab',
    getContextObject: () => ({ namespace }),
    applyToHTTPSOptions(request: any) {
      Object.assign(request.headers, headers);
      return Promise.resolve();
    },
  });
  const getter = {
    async get(path: string, { signal }: { signal: AbortSignal }) {
      const response = await fetch(server.url + path, { headers, signal });
      const text = await response.text();
      if (response.status === 404) return undefined;
      if (!response.ok) throw Object.assign(new Error(text), { statusCode: response.status });
      return JSON.parse(text);
    },
  };
  return Object.assign(state, {
    ...server,
    kubeConfig,
    getter,
    cluster: kubernetesCluster(kubeConfig()),
    /** The path of each request, sorted. */
    paths: () => server.requests.map(({ path }) => path).sort(),
    /** How many requests are neither answered nor given up. */
    open: () => open,
    inject: (handler: typeof fault) => void (fault = handler),
  });
}

/** A registry with an image for amd64, one for arm64 and one for both. */
export async function startImages({ isPrivate = false } = {}) {
  const images = { 'x86:1': 'linux/amd64', 'arm:1': 'linux/arm64', 'both:1': ['linux/amd64', 'linux/arm64'] };
  const registry = await startRegistry({ images, ...(isPrivate && { auth: { scheme: 'basic', ...LOGIN } }) });
  const { host } = registry;
  return { registry, host, x86: `${host}/x86:1`, arm: `${host}/arm:1`, both: `${host}/both:1` };
}
