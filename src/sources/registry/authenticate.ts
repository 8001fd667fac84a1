import { hasCode, PlacementError } from '../../errors.js';
import type { HostQueue } from '../../http/queue.js';
import { type HttpRequest, type HttpResponse, isSuccess, type Send } from '../../http/send.js';
import type { Deadline } from '../../util/abort.js';
import { type Challenge, challengeKey, fetchToken, forRepository, isReusable, readChallenge } from './token-service.js';
import { type AuthSession, type EndTry, type LoginTry, type Token, tokenValue } from './tokens.js';

// The handshake of https://distribution.github.io/distribution/spec/auth/token/, with what real registries add to it.

const MAX_CHALLENGES = 2;

interface ChallengingHost {
  /** Reusing the host's last challenge for other repositories saves a 401 for each. */
  lastChallenge: Challenge | undefined;
  readonly queue: HostQueue;
}

/** A token that was sent without a challenge, and refused. */
interface RefusedToken {
  challenge: Challenge;
  /** A new answer to the same challenge would be refused too. */
  final: boolean;
  outcome: HttpResponse | PlacementError;
}

/** The layer of the request stack that answers challenges with the session's login. */
export function authenticate(session: AuthSession, host: ChallengingHost, send: Send): Send {
  return (request, deadline) => new Handshake(session, host, send, request, deadline).run();
}

class Handshake {
  #endTry: EndTry | undefined;

  constructor(
    private readonly session: AuthSession,
    private readonly host: ChallengingHost,
    private readonly send: Send,
    private readonly request: HttpRequest,
    private readonly deadline: Deadline,
  ) {}

  async run(): Promise<HttpResponse> {
    try {
      const response = await this.#exchange();
      this.#endTry?.(response);
      return response;
    } catch (error) {
      this.#endTry?.(undefined, error);
      throw error;
    }
  }

  async #exchange(): Promise<HttpResponse> {
    const { host } = this;
    let refused: RefusedToken | undefined;
    let response: HttpResponse;
    let challenge: Challenge | undefined;
    try {
      // 1. Try a token that we have, or one for the challenge that the host gave for other repositories.
      const first = await this.#sendUnchallenged();
      if (first && 'status' in first) return first;
      refused = first;
      // 2. Ask with no Authorization. Only then do some registries, such as Harbor, give their true challenge.
      response = await this.#sendWith(undefined);
      challenge = this.#challengeIn(response) ?? (await this.#ping(response));
      if (challenge) host.lastChallenge = isReusable(challenge, this.session.repository) ? challenge : undefined;
      else if (refused && isSuccess(response)) host.lastChallenge = undefined;
    } finally {
      host.queue.openAllSlots();
    }
    if (refused?.final && challenge && challengeKey(challenge) === challengeKey(refused.challenge)) {
      if (refused.outcome instanceof PlacementError) throw refused.outcome;
      return refused.outcome;
    }
    // 3. Answer the challenge. The reply may have another one, with a wider scope.
    for (let round = 0; challenge && round < MAX_CHALLENGES; round += 1) {
      const token = await this.#answer(challenge, false);
      if (!token) break;
      response = await this.#sendWith(token);
      const next = this.#challengeIn(response);
      const isWorthAnswering =
        next?.scheme === 'bearer' && (challengeKey(next) !== challengeKey(challenge) || hasExpired(token));
      challenge = isWorthAnswering ? next : undefined;
    }
    return response;
  }

  async #sendUnchallenged(): Promise<HttpResponse | RefusedToken | undefined> {
    const { session } = this;
    let token = session.knownToken;
    const expected =
      token?.challenge ?? (this.host.lastChallenge && forRepository(this.host.lastChallenge, session.repository));
    if (!expected) return undefined;
    session.noteTry(this.#tryAt(expected));
    try {
      if (token?.isLogin) await this.#beginTry(expected);
      token ??= await this.#answer(expected, true);
    } catch (error) {
      if (this.deadline.aborted || !(error instanceof PlacementError)) throw error;
      return { challenge: expected, final: true, outcome: error };
    }
    if (!token) return undefined;
    const { challenge, guessed, isLogin } = token;
    const response = await this.#sendWith(token);
    // ECR Public answers an expired token with 400. A token for the wrong scope may get a 404.
    const refusals = guessed && !isLogin ? [400, 401, 403, 404] : [400, 401, 403];
    if (!refusals.includes(response.status) || !this.#isFromServer(response)) return response;
    session.forget(token);
    return { challenge, final: (guessed || isLogin) && !hasExpired(token), outcome: response };
  }

  async #beginTry(challenge: Challenge): Promise<void> {
    this.session.noteTry(this.#tryAt(challenge));
    this.#endTry ??= await this.session.beginTry(this.#tryAt(challenge));
  }

  #tryAt(challenge: Challenge): LoginTry {
    const { request, deadline, send } = this;
    return { challenge, issuer: request.server.url, request, deadline, send };
  }

  async #answer(challenge: Challenge, guessed: boolean): Promise<Token | undefined> {
    const { session, request, send } = this;
    await this.#beginTry(challenge);
    return session.answer(challenge, guessed, this.deadline, (bearer, shared) =>
      fetchToken(bearer, request.server.url, session, request, (next) => send(next, shared)),
    );
  }

  async #sendWith(token: Token | undefined): Promise<HttpResponse> {
    const authorization = token?.authorization;
    if (authorization) {
      this.request.secrets.add(tokenValue(authorization));
      this.session.authorized = true;
    }
    const response = await this.send({ ...this.request, authorization }, this.deadline);
    if (token && isSuccess(response)) token.guessed = false;
    if (response.status !== 401 || this.#isFromServer(response)) return response;
    return answerRedirectTarget(response, this.request, this.deadline, this.session, this.send);
  }

  /** Some registries give their challenge only at /v2/. */
  async #ping(response: HttpResponse): Promise<Challenge | undefined> {
    // A 401 calls for a token even with no login. After a 403 or 404, only a login could make a difference.
    const statuses = this.session.login ? [401, 403, 404] : [401];
    if (!statuses.includes(response.status) || !this.#isFromServer(response) || this.request.method !== 'GET')
      return undefined;
    const reply = await this.send({ ...this.request, target: '/v2/' }, this.deadline).catch(() => undefined);
    const challenge = reply && this.#challengeIn(reply);
    return challenge && forRepository(challenge, this.session.repository);
  }

  #challengeIn(response: HttpResponse): Challenge | undefined {
    return response.status >= 400 && this.#isFromServer(response)
      ? readChallenge(response, this.session.repository)
      : undefined;
  }

  #isFromServer({ url }: HttpResponse): boolean {
    return url.origin === this.request.server.url.origin;
  }
}

/** A token can expire while its request waits for a throttled host. */
function hasExpired({ expiresAt }: Token): boolean {
  return expiresAt <= Date.now();
}

/**
 * Answers a 401 from the host that a redirect led to, as when a registry has been renamed. That host never sees the
 * first host's login. It gets one of its own, or an anonymous token.
 */
async function answerRedirectTarget(
  challenged: HttpResponse,
  request: HttpRequest,
  deadline: Deadline,
  origin: AuthSession,
  sendBelow: Send,
): Promise<HttpResponse> {
  const { url } = challenged;
  const send: Send = (next, limit) => sendBelow({ ...next, via: url }, limit);
  let refusal: HttpResponse | PlacementError | undefined;
  for (const session of await origin.sessionsAt(url, deadline)) {
    const challenge = readChallenge(challenged, session.repository);
    if (!challenge) break;
    for (const secret of session.secrets) request.secrets.add(secret);
    let endTry: EndTry | undefined;
    try {
      const attempt = { challenge, issuer: url, request, deadline, send };
      session.noteTry(attempt);
      endTry = await session.beginTry(attempt);
      const token = await session.answer(challenge, false, deadline, (bearer, shared) =>
        fetchToken(bearer, url, session, request, (next) => send(next, shared)),
      );
      if (!token) continue;
      const { authorization } = token;
      request.secrets.add(tokenValue(authorization));
      const response = await send({ ...request, target: url, authorization }, deadline);
      endTry?.(response);
      if (response.status !== 401 && response.status !== 403) {
        origin.usedRedirectLogin ||= session.login !== undefined;
        return response;
      }
      session.forget(token);
      refusal ??= response;
    } catch (error) {
      endTry?.(undefined, error);
      if (!hasCode(error, 'DENIED')) throw error;
      refusal ??= error;
    }
  }
  if (refusal instanceof PlacementError) throw refusal;
  return refusal ?? challenged;
}
