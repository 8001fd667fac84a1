import { hasCode, PlacementError } from '../../errors.js';
import type { HttpRequest, HttpResponse, Send } from '../../http/send.js';
import type { Deadline } from '../../util/abort.js';
import { readChallenge } from './challenges.js';
import type { EndTry } from './login-guard.js';
import { fetchToken } from './token-service.js';
import { type AuthSession, tokenValue } from './tokens.js';

/**
 * Answers a 401 from the host that a redirect led to, as when a registry has been renamed. That host never sees the
 * first host's login. It gets one of its own, or an anonymous token.
 */
export async function answerRedirectTarget(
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
      endTry = await session.beginTry({ challenge, issuer: url, request, deadline, send });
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
