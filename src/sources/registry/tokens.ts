import { LRUCache } from 'lru-cache';
import { hasCode, isOutage, type Mistake, PlacementError } from '../../errors.js';
import { readDocument } from '../../http/body.js';
import type { HttpRequest, HttpResponse, Send } from '../../http/send.js';
import { canonicalHost, tryParseReference } from '../../image/reference.js';
import { type Deadline, raceAbort, SharedWork, within } from '../../util/abort.js';
import { cached } from '../../util/data.js';
import type { LoginSource } from '../credentials/provider.js';
import { basicValue, type Login, loginAdvice, type LoginFinder, secretsOf } from './logins.js';
import { Refusal } from './status.js';
import { type BearerChallenge, type Challenge, challengeKey, fetchToken, type IssuedToken } from './token-service.js';

/** An Authorization header, and the challenge that it answers. */
export interface Token {
  authorization: string;
  challenge: Challenge;
  expiresAt: number;
  /** The header holds the login itself, and not a token from a token service. */
  isLogin: boolean;
  /** It was fetched by reusing another repository's challenge, and the host has not accepted it yet. */
  guessed: boolean;
}

const MIN_CACHE_BYTES = 1024 * 1024;
const TOKEN_OVERHEAD_BYTES = 600;

/** After this many refusals in a row, the password itself is checked. */
const CHECK_AFTER_REFUSALS = 2;
/** If that check proves nothing, the password is held back after this many. */
const MAX_REFUSALS = 8;
/** A slow request holds up the next one for no longer than this. */
const MAX_TURN_MS = 1000;
const MAX_PING_BYTES = 2 ** 20;

/** The tokens of a client and of all those made from it, by host, repository and login. */
export class TokenCache {
  readonly known: LRUCache<string, Token>;
  readonly requests = new SharedWork<Token>();
  /** By host and login. A guard expires after a minute, so a password that it held back is then tried again. */
  readonly #guards = new LRUCache<string, LoginGuard>({ max: 1000, ttl: 60_000 });

  constructor(maxBytes: number) {
    this.known = new LRUCache({
      maxSize: Math.max(maxBytes, MIN_CACHE_BYTES),
      sizeCalculation: ({ authorization }) => authorization.length + TOKEN_OVERHEAD_BYTES,
    });
  }

  guardOf(url: URL, login: Login): LoginGuard {
    return cached<string, LoginGuard>(this.#guards, `${url.host} ${login.id}`, () => new LoginGuard(login));
  }
}

/** One look-up's use of one repository, under one login or none. */
export class AuthSession {
  /** The secrets to remove from messages, since a server might echo them in an error. */
  readonly secrets: Set<string>;
  /** Whether a request has carried an Authorization header. */
  authorized = false;
  /** Whether a redirect led to another registry that was given its own login. */
  usedRedirectLogin = false;
  readonly #key: string;

  constructor(
    private readonly tokens: TokenCache,
    host: string,
    readonly repository: string,
    readonly login: Login | undefined,
    private readonly finder: LoginFinder,
    /** The login that was last used at each host. The sessions at the target of a redirect add theirs. */
    private readonly tries = new Map<string, { login: Login; attempt: LoginTry }>(),
  ) {
    this.#key = `${host}/${repository} ${login?.id ?? ''}`;
    this.secrets = new Set(login && secretsOf(login.credential));
  }

  get loginSource(): LoginSource | undefined {
    return this.login?.source ?? this.finder.source;
  }

  /** The sessions to try at the target of a redirect: one for each of that registry's own logins, then one with none. */
  async sessionsAt({ host, pathname }: URL, deadline: Deadline): Promise<AuthSession[]> {
    const [, repository] = /^\/v2\/(.+)\/(?:manifests|blobs|tags)\/[^/]+$/.exec(pathname) ?? [];
    const isRegistry = repository !== undefined && tryParseReference(`localhost/${repository}`) !== undefined;
    const logins = isRegistry ? await this.finder.forRedirect(canonicalHost(host), repository, deadline) : [];
    if (logins === 'blocked') return [];
    // These tokens get their own key, because a host that a redirect leads to passes stricter address checks.
    const key = `${this.#key} ${host}`;
    return [...logins, undefined].map(
      (login) => new AuthSession(this.tokens, key, repository ?? this.repository, login, this.finder, this.tries),
    );
  }

  /** Call it before the login is sent. A token cannot lock an account, so only a password is guarded. */
  async beginTry(attempt: LoginTry): Promise<EndTry | undefined> {
    const { login, tokens } = this;
    if (!login || !('password' in login.credential)) return undefined;
    return tokens.guardOf(attempt.issuer, login).beginTry(attempt);
  }

  /** Call it when the login, or a token that was issued for it, is about to be sent. */
  noteTry(attempt: LoginTry): void {
    if (this.login) this.tries.set(attempt.issuer.host, { login: this.login, attempt });
  }

  /** Marks a refusal as a mistake if it was a login of ours that was refused. With none, the nodes may have one. */
  async judge(error: PlacementError): Promise<PlacementError> {
    const tried = error instanceof Refusal && this.tries.get(error.host);
    if (!tried) return error;
    const { login, attempt } = tried;
    const presumed = presumedMistake(error, attempt.challenge, login);
    // When the password itself was plainly refused, asking again would only bring a lock-out nearer.
    const isPlain = presumed === 'login' && (error.status === 401 || error.saysExpired);
    const guard = 'password' in login.credential ? this.tokens.guardOf(attempt.issuer, login) : undefined;
    const verdict = await guard?.verdict(attempt, !isPlain);
    const mistake = verdict === 'right' ? 'image' : verdict === 'wrong' ? 'login' : presumed;
    return new PlacementError('DENIED', error.message, { mistake });
  }

  get knownToken(): Token | undefined {
    const token = this.tokens.known.get(this.#key);
    return token && token.expiresAt > Date.now() ? token : undefined;
  }

  forget(token: Token): void {
    if (this.tokens.known.peek(this.#key) === token) this.tokens.known.delete(this.#key);
  }

  /** Gives `undefined` if this login cannot answer the challenge. */
  async answer(
    challenge: Challenge,
    guessed: boolean,
    deadline: Deadline,
    fetch: (challenge: BearerChallenge, deadline: Deadline) => Promise<IssuedToken>,
  ): Promise<Token | undefined> {
    const credential = this.login?.credential;
    const keep = (authorization: string, expiresAt?: number): Token => {
      const token = { authorization, challenge, guessed, expiresAt: expiresAt ?? Infinity, isLogin: !expiresAt };
      this.tokens.known.set(this.#key, token);
      return token;
    };
    if (credential && 'registryToken' in credential) return keep(`Bearer ${credential.registryToken}`);
    if (challenge.scheme === 'basic')
      return credential && 'password' in credential ? keep(`Basic ${basicValue(credential)}`) : undefined;
    // Another look-up may have got this token while ours waited for its challenge.
    const known = this.knownToken;
    if (known && challengeKey(known.challenge) === challengeKey(challenge)) return known;
    return this.tokens.requests.run(`${this.#key} ${challengeKey(challenge)}`, deadline, async (shared) => {
      const { value, expiresAt } = await fetch(challenge, shared);
      return keep(`Bearer ${value}`, expiresAt);
    });
  }
}

/** An Authorization header without its scheme, as a server might echo it. */
export function tokenValue(authorization: string): string {
  return authorization.slice(authorization.indexOf(' ') + 1);
}

/** A request that is about to answer a challenge of `issuer` with the password. */
export interface LoginTry {
  challenge: Challenge;
  issuer: URL;
  request: HttpRequest;
  deadline: Deadline;
  send: Send;
}

type Verdict = 'right' | 'wrong' | 'unclear';

/**
 * What a refusal most likely means. A wrong login is refused by whoever checks it: the token service, or else the
 * registry, with a 401. It is no proof, since Harbor gives a wrong password an anonymous token, and GitLab's token
 * service answers a right one with 403.
 */
function presumedMistake(
  { status, isFromTokenService, saysExpired }: Pick<Refusal, 'status'> & Partial<Refusal>,
  challenge: Challenge,
  { credential }: Login,
): Mistake {
  if (isFromTokenService) return 'login';
  const isSentToRegistry = challenge.scheme === 'basic' || 'registryToken' in credential;
  // ECR answers an expired password with 403, as it does a missing permission.
  return isSentToRegistry && (status === 401 || saysExpired) ? 'login' : 'image';
}

/** Reports the last response of a try, or its error. */
export type EndTry = (response: HttpResponse | undefined, error?: unknown) => void;

/**
 * Limits the failed tries of one login at one host, because each may count towards a lock-out of the account.
 * Until the host has accepted a password, tries go one at a time. A few refusals do not prove it wrong, since a right
 * password is refused too for a repository that it may not read.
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
  /** What the latest refusal most likely meant. */
  #presumed: Mistake = 'login';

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
      const mistake = verdict === 'wrong' ? 'login' : this.#presumed;
      throw new PlacementError('DENIED', `${problem}. Check the name, and ${advice}.`, { mistake });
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
      const refusal = error instanceof Refusal ? error : response;
      if (isRefused && refusal) this.#presumed = presumedMistake(refusal, attempt.challenge, this.login);
      endTurn?.();
    };
  }

  /** Whether the password is right. Unless `mayAsk` is set, only an earlier check counts. */
  async verdict(attempt: LoginTry, mayAsk: boolean): Promise<Verdict | undefined> {
    const check = mayAsk ? this.#checkOnce(attempt) : this.#check;
    // A slow check must not turn the refusal into a timeout.
    return check && within(attempt.deadline.remainingMs / 2, check);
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
