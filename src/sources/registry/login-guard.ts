import { hasCode, isOutage, PlacementError } from '../../errors.js';
import { readDocument } from '../../http/body.js';
import type { HttpRequest, HttpResponse, Send } from '../../http/send.js';
import { canonicalHost } from '../../image/reference.js';
import { type Deadline, raceAbort, within } from '../../util/abort.js';
import type { Challenge } from './challenges.js';
import { basicValue, type Login, loginAdvice } from './logins.js';
import { fetchToken } from './token-service.js';

// Each try of a wrong password counts towards a lock-out of the account, and a batch may have hundreds of images.

/** After this many refusals in a row, the password itself is checked. */
const CHECK_AFTER_REFUSALS = 2;
/** If that check proves nothing, the password is held back after this many. */
const MAX_REFUSALS = 8;
/** A slow request holds up the next one for no longer than this. */
const MAX_TURN_MS = 1000;
const MAX_PING_BYTES = 2 ** 20;

/** A request that is about to answer a challenge of `issuer` with the password. */
export interface LoginTry {
  challenge: Challenge;
  issuer: URL;
  request: HttpRequest;
  deadline: Deadline;
  send: Send;
}

type Verdict = 'right' | 'wrong' | 'unclear';

/** Reports the last response of a try, or its error. */
export type EndTry = (response: HttpResponse | undefined, error?: unknown) => void;

/**
 * Limits the failed tries of one password at one host. Until the host has accepted it, tries go one at a time. A right
 * password is refused too, for a repository that it may not read, so a few refusals alone do not rule it out.
 */
export class LoginGuard {
  /** The host refused this login for an image that anyone may read, so the next image is tried without it first. */
  isRefusedForPublic = false;
  /** False at first, and after a refusal. */
  #isTrusted = false;
  #refusals = 0;
  /** Settles when the try that is running has ended, or has taken too long. */
  #turn: Promise<unknown> | undefined;
  #check: Promise<Verdict> | undefined;
  /** The check showed that the password is right, so refusals no longer count. */
  #isProved = false;

  constructor(private readonly login: Login) {}

  /** Waits until the password may be sent. Rejects with `DENIED` if it is held back. */
  async beginTry(attempt: LoginTry): Promise<EndTry> {
    const { deadline, issuer } = attempt;
    while (this.#turn && !this.#isTrusted) await raceAbort(this.#turn, deadline);
    const verdict = this.#refusals >= CHECK_AFTER_REFUSALS && (await raceAbort(this.#checkOnce(attempt), deadline));
    // Others may have waited for the same check.
    while (verdict === 'unclear' && this.#turn && !this.#isTrusted) await raceAbort(this.#turn, deadline);
    if (verdict === 'wrong' || (verdict === 'unclear' && this.#refusals >= MAX_REFUSALS)) {
      const advice = loginAdvice(this.login.source, canonicalHost(issuer.host));
      const problem = `${issuer.host} denied access to this login again and again. It is held back for a minute, so that the account is not locked`;
      throw new PlacementError('DENIED', `${problem}. Check the name, and ${advice}.`);
    }
    let endTurn: (() => void) | undefined;
    if (!this.#isTrusted) {
      const ended = new Promise<void>((resolve) => (endTurn = resolve));
      this.#turn = within(Math.min(deadline.remainingMs / 4, MAX_TURN_MS), ended).then(() => (this.#turn = undefined));
    }
    return (response, error) => {
      const isRefused = hasCode(error, 'DENIED') || response?.status === 401 || response?.status === 403;
      // A host that is down counts no failed logins, and the other tries should share one timeout.
      if (!this.#isProved && (isRefused || response || isOutage(error))) {
        this.#isTrusted = !isRefused;
        this.#refusals = isRefused ? this.#refusals + 1 : 0;
      }
      endTurn?.();
    };
  }

  #checkOnce(attempt: LoginTry): Promise<Verdict> {
    return (this.#check ??= checkPassword(this.login, attempt).then(
      (verdict) => {
        if (verdict === 'right') this.#isProved = this.#isTrusted = true;
        return verdict;
      },
      () => 'unclear',
    ));
  }
}

/** Asks about the password alone, as `docker login` does. Some hosts refuse that question with a 400 or 403 for anyone. */
async function checkPassword(login: Login, { challenge, issuer, request, deadline, send }: LoginTry): Promise<Verdict> {
  const { credential, source: loginSource } = login;
  let status: number | undefined;
  const ask = async (next: HttpRequest): Promise<HttpResponse> => {
    const response = await send(next, deadline);
    status = response.status;
    return response;
  };
  if (challenge.scheme === 'bearer') {
    await fetchToken({ ...challenge, scope: '' }, issuer, { login, loginSource }, request, ask).catch(() => undefined);
  } else if ('password' in credential) {
    const ping = {
      ...request,
      method: 'GET' as const,
      read: readDocument(MAX_PING_BYTES),
      target: new URL('/v2/', issuer),
    };
    if ((await ask({ ...ping, authorization: undefined })).status !== 401) return 'unclear';
    await ask({ ...ping, authorization: `Basic ${basicValue(credential)}` });
  }
  return status === 200 ? 'right' : status === 401 ? 'wrong' : 'unclear';
}
