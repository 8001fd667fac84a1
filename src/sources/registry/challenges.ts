import { header } from '../../http/body.js';
import { parseChallenges } from '../../http/challenge.js';
import type { HttpResponse } from '../../http/send.js';

/** What a registry's WWW-Authenticate header asks for: https://distribution.github.io/distribution/spec/auth/token/ */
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
