import { randomUUID } from 'node:crypto';
import { parsePath, serveContent } from '../../src/testing/registry.js';
import { base64 } from './logins.js';
import { startRegistry } from './registry.js';
import { errorReply, type Reply, reply, type Request, startServer } from './server.js';

export interface Site {
  /** The registry's origin. */
  own: string;
  /** A second origin, for a token service or storage. */
  side: string;
  repository: string;
}

/** How one kind of registry departs from plain distribution. Repositories under `private/` need the login. */
export interface Profile {
  name: string;
  /** HTTP/2 over TLS; otherwise plain HTTP/1.1. */
  http2?: boolean;
  login?: { username: string; password: string };
  /** `public`: it has no private repositories. `private`: it has no others. */
  only?: 'public' | 'private';
  /** Without a realm, the login goes with each request. */
  realm?: (site: Site) => string;
  scope?: (repository: string) => string;
  /** Without a challenge, logins are ignored. */
  challenge?: (realm: string, scope: string, site: Site) => string;
  challengeBody?: string;
  token?: (token: string) => object;
  tokenType?: string;
  /** The status for a wrong password; 401 by default. */
  badLogin?: number;
  /** The token service's status for a caller without access. By default it issues a token that opens nothing. */
  refusesToken?: (loggedIn: boolean) => number;
  /** The answer to an expired token, or to a token without access; a new challenge by default. */
  badToken?: (site: Site, expired: boolean) => Reply | undefined;
  /** The token service's status for a POST, unless it takes `identityToken`. */
  post?: number;
  identityToken?: string;
  /** A missing repository looks like a private one. */
  hidesMissing?: boolean;
  /** What a tag gives when Accept lacks its type: 404 by default. */
  narrowAccept?: 'first child' | 406;
  /** What lives on the second origin, which refuses any Authorization. */
  redirects?: ('manifest' | 'blob')[];
  content?: (normal: Reply, request: Request) => Reply;
}

export async function startVendor(profile: Profile) {
  const { http2, only, scope = (name) => `repository:${name}:pull` } = profile;
  const login = { username: 'ci', password: 'first-secret', ...profile.login };
  const grants = new Map<string, { realm: string; scopes: string[]; loggedIn: boolean; expired: boolean }>();
  const realms = new Set<string>();
  const tokenRequests: Request[] = [];

  const isLogin = (header?: string) => header === `Basic ${base64(`${login.username}:${login.password}`)}`;
  const mayRead = (name: string, loggedIn: boolean) =>
    (loggedIn || (only !== 'private' && !name.startsWith('private/'))) &&
    !(profile.hidesMissing && !registry.store.find(name));
  const siteOf = (repository: string) => ({ own: registry.url, side: side.url, repository });

  function challenge(repository: string, detail = '') {
    const site = siteOf(repository);
    const realm = profile.realm?.(site) ?? '';
    realms.add(realm);
    const headers = { 'www-authenticate': profile.challenge!(realm, scope(repository), site) + detail };
    if (profile.challengeBody) return reply(401, profile.challengeBody, { ...headers, 'content-type': 'text/html' });
    return errorReply(401, 'UNAUTHORIZED', 'authentication required', headers);
  }

  function issueToken(request: Request, realm: string) {
    tokenRequests.push(request);
    const isPost = request.method === 'POST';
    const query = isPost ? new URLSearchParams(request.body) : request.url.searchParams;
    const { authorization, accept = '*/*' } = request.headers;
    if (profile.narrowAccept === 406 && !/application\/json|\*\/\*/.test(accept)) return reply(406);
    if (isPost && !(profile.identityToken && query.get('grant_type') === 'refresh_token')) {
      return reply(profile.post ?? 405);
    }
    const loggedIn = isPost ? query.get('refresh_token') === profile.identityToken : isLogin(authorization);
    if ((isPost || authorization) && !loggedIn) return errorReply(profile.badLogin ?? 401, 'DENIED', 'bad login');

    const service = /service="?([^",]*)/.exec(profile.challenge!('', '', siteOf('')))?.[1] ?? null;
    if (query.get('service') !== service) return errorReply(400, 'INVALID', 'wrong service');
    const scopes = query.getAll('scope').flatMap((each) => each.split(' '));
    if (scopes.length > 1) return errorReply(400, 'INVALID', 'one scope at a time');
    // `docker login` asks for a token with no scope.
    const isLoginCheck = loggedIn && scopes.length === 0;
    if (profile.refusesToken && !isLoginCheck && !scopes.some((each) => mayRead(each.split(':')[1], loggedIn))) {
      return errorReply(profile.refusesToken(loggedIn), 'DENIED', 'denied');
    }
    const token = randomUUID();
    grants.set(`Bearer ${token}`, { realm, scopes, loggedIn, expired: false });
    return reply(200, profile.token?.(token) ?? { token }, { 'content-type': profile.tokenType ?? 'application/json' });
  }

  function tokenService(request: Request) {
    const realm = request.url.origin + request.path;
    return realms.has(realm) ? issueToken(request, realm) : undefined;
  }

  function refusal({ repository = '', headers: { authorization } }: Request) {
    if (!profile.challenge) return undefined;
    if (!profile.realm) {
      if (!authorization) return mayRead(repository, false) ? undefined : challenge(repository);
      if (isLogin(authorization)) return undefined;
      return profile.badLogin ? errorReply(profile.badLogin, 'DENIED', 'login expired') : challenge(repository);
    }
    const grant = grants.get(authorization ?? '');
    if (!grant) return challenge(repository);
    const fits = grant.realm === profile.realm(siteOf(repository)) && grant.scopes.includes(scope(repository));
    if (fits && !grant.expired && mayRead(repository, grant.loggedIn)) return undefined;
    const detail = `,error="${grant.expired ? 'invalid_token' : 'insufficient_scope'}"`;
    return profile.badToken?.(siteOf(repository), grant.expired) ?? challenge(repository, detail);
  }

  function content(request: Request, route = parsePath(request.path)) {
    let answer = serveContent(registry.store, route, request.url.searchParams);
    const type = String(answer.headers['content-type']);
    if (route.kind === 'manifest' && answer.status === 200 && !request.headers.accept?.includes(type)) {
      const child = JSON.parse(Buffer.from(answer.body).toString()).manifests?.[0].digest;
      if (profile.narrowAccept === 406) answer = reply(406);
      else if (profile.narrowAccept && child) answer = serveContent(registry.store, { ...route, reference: child });
      else answer = errorReply(404, 'MANIFEST_UNKNOWN', 'OCI manifest found, but accept header does not support it');
    }
    return profile.content?.(answer, request) ?? answer;
  }

  function storage(request: Request) {
    if (request.headers.authorization) return reply(400, '<Error>Only one auth mechanism allowed</Error>');
    if (request.url.searchParams.get('signature') !== 'a/b+c=') return reply(403, '<Error>Bad signature</Error>');
    const answer = content(request, parsePath(request.path.replace('/storage', '')));
    return request.path.includes('/blobs/') ? reply(answer.status, answer.body) : answer;
  }

  const side = await startServer((request) => tokenService(request) ?? storage(request), { http2 });
  const registry = await startRegistry({
    images: {},
    http2,
    front: (request) =>
      tokenService(request) ??
      refusal(request) ??
      (profile.redirects?.includes(request.kind as 'blob')
        ? reply(307, '', { location: `${side.url}/storage${request.path}?signature=a%2Fb%2Bc%3D` })
        : content(request)),
  });

  return {
    ...registry,
    hosts: { ...registry.hosts, ...side.hosts },
    side,
    /** Change its `password` to rotate it. */
    login,
    tokenRequests,
    expireTokens: () => grants.forEach((grant) => (grant.expired = true)),
  };
}
