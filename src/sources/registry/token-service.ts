import { PlacementError } from '../../errors.js';
import { header, readDocument } from '../../http/body.js';
import type { DispatchResponse } from '../../http/dispatcher.js';
import { type HttpRequest, type HttpResponse, isSuccess } from '../../http/send.js';
import { isFields } from '../../util/data.js';
import { parseJson } from '../../util/text.js';
import { IDENTITY_TOKEN_USER, isHeaderSafe, type LoginSource } from '../credentials/provider.js';
import { basicValue, type Login } from './logins.js';
import { tokenFailure } from './status.js';

// Reads a registry's challenge, and gets a token for it: https://distribution.github.io/distribution/spec/auth/token/

const MAX_TOKEN_BYTES = 1024 * 1024;
const DEFAULT_LIFETIME_S = 60;
const RENEW_EARLY_MS = 5000;

/** What a registry's WWW-Authenticate header asks for. */
export type Challenge = { scheme: 'basic' } | BearerChallenge;

export interface BearerChallenge {
  scheme: 'bearer';
  realm: string;
  service: string;
  scope: string;
}

function pullScope(repository: string): string {
  return `repository:${repository}:pull`;
}

/** Bearer wins where both are offered. */
export function readChallenge(response: HttpResponse, repository: string): Challenge | undefined {
  const challenges = parseChallenges(header(response, 'www-authenticate') ?? '');
  for (const { scheme, params } of challenges) {
    const { realm, service = '', scope = '' } = Object.fromEntries(params);
    if (scheme === 'bearer' && realm) return { scheme, realm, service, scope: scope || pullScope(repository) };
  }
  return challenges.some(({ scheme }) => scheme === 'basic') ? { scheme: 'basic' } : undefined;
}

export function challengeKey(challenge: Challenge): string {
  return challenge.scheme === 'basic' ? 'basic' : JSON.stringify([challenge.realm, challenge.service, challenge.scope]);
}

/** The same challenge, as the host would give it for another repository. */
export function forRepository(challenge: Challenge, repository: string): Challenge {
  return challenge.scheme === 'basic' ? challenge : { ...challenge, scope: pullScope(repository) };
}

/** Whether `forRepository` can adapt the challenge, which it cannot if the scope has an unusual form. */
export function isReusable(challenge: Challenge, repository: string): boolean {
  return challenge.scheme === 'basic' || challenge.scope === pullScope(repository);
}

/** One challenge of a WWW-Authenticate header. The scheme and the parameter names are in lower case. */
export interface AuthScheme {
  scheme: string;
  params: Map<string, string>;
}

/**
 * Parses RFC 9110 challenges, and what registries really send: any case, values with or without quotes, and several
 * challenges in one header. It never throws, and takes time linear in the header's length.
 */
export function parseChallenges(header: string): AuthScheme[] {
  // A comma ends a value without quotes, except between the actions of a scope, as in `pull,push`.
  const item = /([^\s,="]+)(?:\s*=\s*(?:"((?:[^"\\]|\\[^])*)"?|([^\s,]*(?:,(?:pull|push)\b)*)))?/g;
  const challenges: AuthScheme[] = [];
  for (const [, name = '', quoted, bare] of header.matchAll(item)) {
    const value = quoted?.replace(/\\([^])/g, '$1') ?? bare;
    const key = name.toLowerCase();
    const params = challenges.at(-1)?.params;
    if (value === undefined) challenges.push({ scheme: key, params: new Map() });
    else if (params && !params.has(key)) params.set(key, value);
  }
  return challenges;
}

export interface IssuedToken {
  value: string;
  /** On the clock of `Date.now()`, which keeps running while the machine sleeps. */
  expiresAt: number;
}

/**
 * Gets a token for the challenge that `issuer` gave in answer to `request`. A password goes by GET, since many token
 * services take no POST. An identity token goes by POST: https://distribution.github.io/distribution/spec/auth/oauth/
 */
export async function fetchToken(
  challenge: BearerChallenge,
  issuer: URL,
  { login: own, loginSource }: { login: Login | undefined; loginSource: LoginSource | undefined },
  { server, repository, secrets, hasAlternative, checkHost }: HttpRequest,
  send: (request: HttpRequest) => Promise<HttpResponse>,
): Promise<IssuedToken> {
  const credential = own?.credential;
  const target = realmUrl(challenge.realm, issuer);
  const common = {
    server,
    target,
    repository,
    accept: 'application/json',
    read: readReply,
    secrets,
    hasAlternative,
    checkHost,
  };
  const service: Record<string, string> = challenge.service ? { service: challenge.service } : {};
  const askedAt = Date.now();
  let response: HttpResponse | undefined;
  let login = credential && 'password' in credential ? credential : undefined;
  if (credential && 'identityToken' in credential) {
    const { identityToken } = credential;
    const grant = { grant_type: 'refresh_token', refresh_token: identityToken, client_id: 'image-placement' };
    response = await send({
      ...common,
      method: 'POST',
      form: new URLSearchParams({ ...grant, ...service, scope: challenge.scope }),
    });
    login = { username: IDENTITY_TOKEN_USER, password: identityToken };
    secrets.add(basicValue(login));
  }
  // Token services refuse a POST in each of these ways, so containerd tries a GET after all of them.
  if (!response || [400, 401, 404, 405].includes(response.status)) {
    if (challenge.service) target.searchParams.set('service', challenge.service);
    for (const scope of challenge.scope.split(' ').filter(Boolean)) target.searchParams.append('scope', scope);
    response = await send({ method: 'GET', authorization: login && `Basic ${basicValue(login)}`, ...common });
  }
  if (!isSuccess(response)) throw tokenFailure(response, secrets, loginSource, issuer);
  return readToken(response, askedAt);
}

/** An empty reply comes from a backend that died, so it is worth a retry. */
async function readReply(response: DispatchResponse, url: URL): Promise<Buffer> {
  const bytes = await readDocument(MAX_TOKEN_BYTES)(response, url);
  if (bytes.length === 0) throw new Error('the reply of its token service was empty');
  return bytes;
}

function realmUrl(realm: string, issuer: URL): URL {
  const url = URL.canParse(realm, issuer.href) ? new URL(realm, issuer) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new PlacementError(
      'DENIED',
      `${issuer.host} names a token service that is not an HTTP URL. Check the registry's realm setting.`,
    );
  }
  // A registry behind a TLS proxy often does not know that it is served over HTTPS.
  if (url.protocol === 'http:' && issuer.protocol === 'https:' && url.hostname === issuer.hostname) {
    const port = url.port || issuer.port;
    url.protocol = 'https:';
    url.port = port;
  }
  return url;
}

function readToken({ body, url }: HttpResponse, askedAt: number): IssuedToken {
  const reply = parseJson(body);
  if (!isFields(reply)) {
    throw new PlacementError(
      'UNREACHABLE',
      `the token service at ${url.host} did not answer with JSON. Check it and any proxy.`,
    );
  }
  const value = [reply.token, reply.access_token].find(
    (token): token is string => typeof token === 'string' && isHeaderSafe(token),
  );
  if (!value)
    throw new PlacementError('DENIED', `the token service at ${url.host} gave no usable token. Check the login.`);
  const lifetimeMs = (Number(reply.expires_in) > 0 ? Number(reply.expires_in) : DEFAULT_LIFETIME_S) * 1000;
  return { value, expiresAt: askedAt + Math.max(lifetimeMs - RENEW_EARLY_MS, lifetimeMs / 2) };
}
