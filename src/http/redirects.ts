import { PlacementError } from '../errors.js';
import { header } from './body.js';
import { type HttpRequest, type HttpResponse, type Send, urlOf } from './send.js';

const MAX_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];

/** Follows redirects. A login goes only to the origin that it was meant for. */
export function followRedirects(send: Send): Send {
  return async (request, deadline) => {
    let hop = request;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects += 1) {
      const response = await send(hop, deadline);
      if (!REDIRECTS.includes(response.status)) return response;
      hop = nextHop(request, hop, response);
    }
    throw new PlacementError(
      'TOO_LARGE',
      `${urlOf(request).host} redirected more than ${MAX_REDIRECTS} times. Check it and any proxy for a loop.`,
    );
  };
}

function nextHop(first: HttpRequest, hop: HttpRequest, response: HttpResponse): HttpRequest {
  const { url: via, status } = response;
  const location = header(response, 'location');
  const target = location && URL.canParse(location, via.href) ? new URL(location, via) : undefined;
  if (!target || !/^https?:$/.test(target.protocol)) {
    throw new PlacementError('UNREACHABLE', `${via.host} redirected to no valid address. Check it and any proxy.`);
  }
  const sameOrigin = target.origin === urlOf(first).origin;
  // Only a 307 or 308 keeps the method and the body: https://www.rfc-editor.org/rfc/rfc9110#section-15.4
  const keepsForm = sameOrigin && status >= 307;
  const authorization = sameOrigin ? first.authorization : undefined;
  return { ...hop, target, via, authorization, ...(hop.form && !keepsForm && { method: 'GET', form: undefined }) };
}
