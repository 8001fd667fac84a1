import { type Store, toBytes } from './store.js';

export interface Reply {
  status: number;
  /** With lower-case names. */
  headers: Record<string, string | string[]>;
  body: Uint8Array;
}

export type ParsedPath =
  | { kind: 'manifest' | 'blob'; repository: string; reference: string }
  | { kind: 'ping' | 'token' | 'other'; repository?: undefined; reference?: undefined };

export const TOKEN_PATH = '/token';

export function parsePath(pathname: string): ParsedPath {
  const [, repository, folder, reference] = /^\/v2\/(.+)\/(manifests|blobs)\/([^/]+)$/.exec(pathname) ?? [];
  if (repository && reference) {
    return { kind: folder === 'blobs' ? 'blob' : 'manifest', repository, reference: reference.replace(/%3a/i, ':') };
  }
  return { kind: /^\/v2\/?$/.test(pathname) ? 'ping' : pathname === TOKEN_PATH ? 'token' : 'other' };
}

/** The pull side of the OCI distribution API, for a caller who is already let in. */
export function serveContent(store: Store, route: ParsedPath): Reply {
  if (route.kind === 'ping') return jsonReply(200, {});
  if (route.repository === undefined) return errorReply(404, 'UNSUPPORTED', 'no such route');
  const repository = store.find(route.repository);
  if (!repository) return errorReply(404, 'NAME_UNKNOWN', 'repository name not known to registry');
  if (route.kind === 'blob') {
    const bytes = repository.blobs.get(route.reference);
    if (!bytes) return errorReply(404, 'BLOB_UNKNOWN', 'blob unknown to registry');
    return contentReply('application/octet-stream', route.reference, bytes);
  }
  const manifest = repository.manifests.get(route.reference);
  if (!manifest) return errorReply(404, 'MANIFEST_UNKNOWN', 'manifest unknown');
  return contentReply(manifest.mediaType, manifest.digest, manifest.bytes);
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
