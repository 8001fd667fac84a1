import { LRUCache } from 'lru-cache';
import { canonicalHost, tryParseReference } from '../../image/reference.js';
import { type Deadline, SharedWork } from '../../util/abort.js';
import { cached } from '../../util/data.js';
import type { LoginSource } from '../credentials/provider.js';
import { type BearerChallenge, type Challenge, challengeKey } from './challenges.js';
import { type EndTry, LoginGuard, type LoginTry } from './login-guard.js';
import { basicValue, type Login, type LoginFinder, secretsOf } from './logins.js';
import type { IssuedToken } from './token-service.js';

/** An Authorization header, and the challenge that it answers. */
export interface Token {
  authorization: string;
  challenge: Challenge;
  expiresAt: number;
  /** It is the login itself, and not something that a token service issued for it. */
  isLogin: boolean;
  /** It answers another repository's challenge, and the host has not accepted it yet. */
  guessed: boolean;
}

const MIN_CACHE_BYTES = 1024 * 1024;
const TOKEN_OVERHEAD_BYTES = 600;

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
  /** What a server might echo in an error. */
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
  ) {
    this.#key = `${host}/${repository} ${login?.id ?? ''}`;
    this.secrets = new Set(login && secretsOf(login.credential));
  }

  get loginSource(): LoginSource | undefined {
    return this.login?.source ?? this.finder.source;
  }

  /** The sessions to try at the target of a redirect: one for each of that registry's own logins, then one with none. */
  async sessionsAt({ host, pathname }: URL, deadline: Deadline): Promise<AuthSession[]> {
    const [, repository] = /^\/v2\/(.+)\/(?:manifests|blobs)\/[^/]+$/.exec(pathname) ?? [];
    const isRegistry = repository !== undefined && tryParseReference(`localhost/${repository}`) !== undefined;
    const logins = isRegistry ? await this.finder.forRedirect(canonicalHost(host), repository, deadline) : [];
    if (logins === 'blocked') return [];
    // These tokens get their own key, because a host that a redirect leads to passes stricter address checks.
    const key = `${this.#key} ${host}`;
    return [...logins, undefined].map(
      (login) => new AuthSession(this.tokens, key, repository ?? this.repository, login, this.finder),
    );
  }

  /** Call it before the login is sent. A token cannot lock an account, so only a password is guarded. */
  async beginTry(attempt: LoginTry): Promise<EndTry | undefined> {
    const { login, tokens } = this;
    if (!login || !('password' in login.credential)) return undefined;
    return tokens.guardOf(attempt.issuer, login).beginTry(attempt);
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
