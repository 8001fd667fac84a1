import { gzip, headers } from './faults.js';
import { errorReply, type Reply, reply, type Request } from './server.js';
import type { Profile } from './vendor.js';

// Simulations, from the registries' documentation, source code and public bug reports.

const bearer = (service: string) => (realm: string, scope: string) =>
  `Bearer realm="${realm}",service="${service}",scope="${scope}"`;
const withoutDigest = headers({ 'docker-content-digest': undefined, etag: undefined });
const digestOnlyOnHead = (normal: Reply, { method }: Request) => (method === 'HEAD' ? normal : withoutDigest(normal));
const unauthorized = (challenge: string) =>
  errorReply(401, 'UNAUTHORIZED', 'unauthorized', { 'www-authenticate': challenge });
const isManifest = ({ status }: Reply, { kind }: Request) => status === 200 && kind === 'manifest';

export const dockerHub: Profile = {
  name: 'Docker Hub',
  realm: ({ side }) => `${side}/token`,
  challenge: bearer('registry.docker.io'),
  token: (token) => ({ token, access_token: token, expires_in: 300, issued_at: '2021-03-04T05:06:07.123456789Z' }),
  hidesMissing: true,
  redirects: ['blob'],
  content: headers({
    'ratelimit-limit': '100;w=21600',
    'ratelimit-remaining': '76;w=21600',
    'docker-ratelimit-source': '192.0.2.1',
  }),
};

export const acr: Profile = {
  name: 'ACR',
  realm: ({ own }) => `${own}/oauth2/token`,
  challenge: bearer('team.azurecr.io'),
  token: (token) => ({ access_token: token }),
  identityToken: 'refresh+token/of=acr',
  post: 400,
  redirects: ['blob'],
};

export const harbor: Profile = {
  name: 'Harbor',
  realm: ({ own }) => `${own}/service/token`,
  challenge: bearer('harbor-registry'),
  token: (token) => ({ token, access_token: '', expires_in: 1800 }),
  badToken: () => unauthorized('Basic realm="harbor"'),
  redirects: ['blob'],
  content(normal, { method }) {
    if (normal.status === 404) return errorReply(404, 'NOT_FOUND', 'artifact not found');
    return method === 'HEAD' ? headers({ 'content-length': '17' })(normal) : normal;
  },
};

export const nexus: Profile = {
  name: 'Nexus',
  challenge: () => 'BASIC realm="Sonatype Nexus Repository Manager"',
  content: (normal, { method }) => (method === 'HEAD' ? reply(404) : normal),
};

export const PROFILES: Profile[] = [
  dockerHub,
  {
    name: 'GHCR',
    http2: true,
    realm: ({ own }) => `${own}/token`,
    challenge: bearer('ghcr.io'),
    badLogin: 403,
    refusesToken: (loggedIn) => (loggedIn ? 403 : 401),
    hidesMissing: true,
    redirects: ['blob'],
  },
  {
    name: 'Quay',
    http2: true,
    realm: ({ own }) => `${own}/v2/auth`,
    challenge: bearer('quay.io'),
    hidesMissing: true,
    narrowAccept: 'first child',
    content: (normal) =>
      normal.status === 404 ? errorReply(404, 'TAG_EXPIRED', 'tag was deleted or has expired') : normal,
  },
  {
    name: 'ECR',
    only: 'private',
    login: { username: 'AWS', password: 'eyJwYXlsb2Fk'.repeat(150) },
    challenge: (_realm, _scope, { own }) => `Basic realm="${own}/",service="ecr.amazonaws.com"`,
    badLogin: 403,
    redirects: ['blob'],
    content: digestOnlyOnHead,
  },
  {
    name: 'ECR Public',
    http2: true,
    only: 'public',
    realm: ({ own }) => `${own}/token/`,
    scope: () => 'aws',
    challenge: bearer('public.ecr.aws'),
    badLogin: 403,
    badToken: () => errorReply(400, 'DENIED', 'Your Authorization Token is invalid.'),
    content: digestOnlyOnHead,
  },
  {
    name: 'Artifact Registry',
    http2: true,
    login: { username: '_json_key', password: '{\n  "type": "service_account",\n  "uri": "https://a.example:1/"\n}\n' },
    realm: ({ own }) => `${own}/v2/token`,
    challenge: (realm, scope) => `Bearer realm="${realm}",service=gcr.io,scope="${scope}"`,
    token: (token) => ({ token, expires_in: 43200 }),
    post: 404,
    refusesToken: () => 403,
    badToken: () => errorReply(403, 'DENIED', 'Permission denied'),
    hidesMissing: true,
  },
  { name: 'registry.k8s.io', http2: true, only: 'public', redirects: ['manifest', 'blob'] },
  acr,
  { name: 'MCR', http2: true, only: 'public', redirects: ['blob'] },
  harbor,
  {
    name: 'GitLab',
    http2: true,
    realm: ({ side }) => `${side}/jwt/auth`,
    challenge: bearer('container_registry'),
    hidesMissing: true,
  },
  {
    name: 'Artifactory',
    // The first part of the path is a repository key, which has its own realm and is left out of the scope.
    realm: ({ side, repository }) => `${side}/artifactory/api/docker/${repository.split('/')[0]}/v2/token`,
    scope: (repository) => `repository:${repository.replace(/^[^/]+\//, '')}:pull`,
    challenge: bearer('team.jfrog.io'),
    token: (token) => ({ token, expires_in: 9000 }),
    post: 401,
    narrowAccept: 406,
    content: (normal) =>
      headers({ 'content-type': `application/json${normal.status === 200 ? '' : ';charset=ISO-8859-1'}` })(normal),
  },
  nexus,
  {
    ...nexus,
    name: 'Nexus with tokens',
    realm: ({ own }) => `${own}/v2/token`,
    challenge: (realm, _scope, { own }) => `Bearer realm="${realm}",service="${own}/v2/token"`,
  },
  {
    name: 'nvcr',
    realm: ({ own }) => `${own}/proxy_auth`,
    challenge: (realm, scope) => `Bearer realm="${realm}",scope="${scope}"`,
    challengeBody: '<html>\r\n<head><title>401 Authorization Required</title></head>\r\n</html>\r\n',
    token: (token) => ({ token, expires_in: 600 }),
    tokenType: 'text/plain',
    badToken: ({ side }, expired) => (expired ? unauthorized(`Bearer realm="${side}/authn/token"`) : undefined),
  },
  { name: 'zot', challenge: () => 'basic realm=zot' },
  {
    name: 'zot with tokens',
    realm: ({ side }) => `${side}/auth/token`,
    challenge: (realm) => `bearer realm=${realm},service="zot",scope=""`,
  },
  {
    name: 'distribution 2.2',
    challenge: () => 'Basic realm="Registry Realm"',
    only: 'private',
    narrowAccept: 'first child',
    content: (normal, { method }) => (method === 'HEAD' ? reply(405) : normal),
  },
  {
    name: 'a static host',
    only: 'public',
    content: (normal, request) =>
      isManifest(normal, request) ? gzip(withoutDigest(headers({ 'content-type': 'text/plain' })(normal))) : normal,
  },
  {
    name: 'Codeberg',
    realm: ({ own }) => `${own}/v2/token`,
    scope: () => '*',
    challenge: (realm, scope) => `${bearer('container_registry')(realm, scope)},Basic realm="${realm}"`,
  },
];
