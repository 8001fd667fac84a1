import { header } from '../../http/body.js';
import { parseChallenges } from '../../http/challenge.js';
import type { HttpResponse } from '../../http/send.js';
import { Deadline } from '../../util/abort.js';

/** What a registry's WWW-Authenticate header asks for: https://distribution.github.io/distribution/spec/auth/token/ */
export type Challenge = { scheme: 'basic' } | BearerChallenge;

export interface BearerChallenge {
  scheme: 'bearer';
  realm: string;
  service: string;
  scope: string;
}

const MAX_FIRST_WAIT_MS = 1000;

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

/** What we know of one host's challenges. */
export class HostChallenges {
  /** The host's last challenge. Reusing it for other repositories saves a 401 for each. */
  last: Challenge | undefined;
  #firstRequest: Promise<void> | 'done' | undefined;

  /** Remembers a challenge, unless its scope is of a form that we could not repeat for another repository. */
  learn(challenge: Challenge, repository: string): void {
    this.last = challenge.scheme === 'basic' || challenge.scope === pullScope(repository) ? challenge : undefined;
  }

  /**
   * Makes other requests wait a moment for the host's first one, which learns the challenge for all of them.
   * The first request gets the function that ends their wait.
   */
  async waitForFirst(deadline: Deadline): Promise<(() => void) | undefined> {
    const first = this.#firstRequest;
    if (first === 'done') return undefined;
    if (first) {
      const wait = new Deadline(Math.min(deadline.remainingMs / 4, MAX_FIRST_WAIT_MS));
      await wait
        .run(
          () => new Error('the first request is slow'),
          deadline,
          () => first,
        )
        .catch(() => undefined);
      return undefined;
    }
    let release: () => void;
    this.#firstRequest = new Promise((resolve) => (release = resolve));
    return () => {
      this.#firstRequest = 'done';
      release();
    };
  }
}
