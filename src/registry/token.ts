import { type Credential, isHeaderSafe } from '../credentials/provider.js';
import { isFields } from '../data.js';
import { PlacementError } from '../errors.js';
import { header } from '../http/body.js';
import { parseChallenges } from '../http/challenge.js';
import { type HttpResponse, isSuccess } from '../http/http-client.js';
import { parseJson } from '../text.js';
import type { HostRequest } from './host.js';
import { basicValue } from './logins.js';
import { denied } from './status.js';

/** What a registry's challenge asks for. */
export type Demand = { scheme: 'basic' } | BearerDemand;

export interface BearerDemand {
  scheme: 'bearer';
  realm: string;
  service: string;
  scope: string;
}

export interface Token {
  value: string;
  /** On the clock of `Date.now()`, which keeps running while the machine sleeps. */
  expiresAt: number;
}

const MAX_TOKEN_BYTES = 1024 * 1024;
const DEFAULT_LIFETIME_S = 60;
const RENEW_EARLY_MS = 5000;

export function pullScope(repository: string): string {
  return `repository:${repository}:pull`;
}

/** Bearer wins where both are offered. */
export function readDemand(response: HttpResponse, repository: string): Demand | undefined {
  const challenges = parseChallenges(header(response, 'www-authenticate') ?? '');
  for (const { scheme, params } of challenges) {
    const { realm, service = '', scope = '' } = Object.fromEntries(params);
    if (scheme === 'bearer' && realm) return { scheme, realm, service, scope: scope || pullScope(repository) };
  }
  return challenges.some(({ scheme }) => scheme === 'basic') ? { scheme: 'basic' } : undefined;
}

export function demandKey(demand: Demand): string {
  return demand.scheme === 'basic' ? 'basic' : JSON.stringify([demand.realm, demand.service, demand.scope]);
}

/** `issuer` is the server whose challenge this is. A password goes by GET, since many realms take no POST. */
export async function fetchToken(
  demand: BearerDemand,
  issuer: URL,
  credential: Credential | undefined,
  secrets: Set<string>,
  send: (request: HostRequest) => Promise<HttpResponse>,
): Promise<Token> {
  const target = realmUrl(demand.realm, issuer);
  const common = { target, accept: 'application/json', maxBytes: MAX_TOKEN_BYTES, secrets };
  const service: Record<string, string> = demand.service ? { service: demand.service } : {};
  const askedAt = Date.now();
  let response: HttpResponse | undefined;
  let login = credential && 'password' in credential ? credential : undefined;
  if (credential && 'identityToken' in credential) {
    const { identityToken } = credential;
    const grant = { grant_type: 'refresh_token', refresh_token: identityToken, client_id: 'image-placement' };
    response = await send({
      ...common,
      method: 'POST',
      form: new URLSearchParams({ ...grant, ...service, scope: demand.scope }),
    });
    login = { username: '<token>', password: identityToken };
    secrets.add(basicValue(login));
  }
  if (!response || [404, 405].includes(response.status)) {
    if (demand.service) target.searchParams.set('service', demand.service);
    for (const scope of demand.scope.split(' ').filter(Boolean)) target.searchParams.append('scope', scope);
    response = await send({ ...common, method: 'GET', authorization: login && `Basic ${basicValue(login)}` });
  }
  if (!isSuccess(response)) throw denied(response, secrets);
  return readToken(response, askedAt);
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

function readToken({ body, url }: HttpResponse, askedAt: number): Token {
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
