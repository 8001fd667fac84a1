import { randomUUID } from 'node:crypto';
import * as v from 'valibot';
import { errorReply, jsonReply, type ParsedPath, type Reply, TOKEN_PATH } from './routes.js';

/**
 * The one login that a test registry accepts.
 * @group Testing
 */
export interface TestRegistryAuth {
  /** The user name. */
  username: string;
  /** The password. */
  password: string;
  /**
   * `bearer` exchanges the login for a token, as most registries do; `basic` wants it on every request.
   * @defaultValue `'bearer'`
   */
  scheme?: 'basic' | 'bearer' | undefined;
}

/** Answers a request itself, with a challenge or a token, or lets it through by giving `undefined`. */
export type Gate = (route: ParsedPath, url: URL, authorization: string | undefined) => Reply | undefined;

export const authOption = v.optional(
  v.object(
    {
      username: v.string('must be a string'),
      password: v.string('must be a string'),
      scheme: v.optional(v.picklist(['basic', 'bearer'], 'must be "basic" or "bearer"')),
    },
    'needs a `username` and a `password`',
  ),
);

export function createGate(auth: TestRegistryAuth | undefined): Gate {
  if (auth === undefined) return () => undefined;
  const login = `Basic ${Buffer.from(`${auth.username}:${auth.password}`).toString('base64')}`;
  if (auth.scheme === 'basic') {
    return (_route, _url, authorization) => (authorization === login ? undefined : challenge('Basic realm="test"'));
  }

  const scopesByToken = new Map<string, string[]>();
  return (route, url, authorization) => {
    if (route.kind === 'token') {
      if (authorization !== undefined && authorization !== login) {
        return errorReply(401, 'UNAUTHORIZED', 'incorrect username or password');
      }
      // As on Docker Hub, an anonymous caller gets a token too, but it gives access to nothing.
      const token = randomUUID();
      const scopes = url.searchParams.getAll('scope').flatMap((scope) => scope.split(' '));
      if (authorization) scopesByToken.set(`Bearer ${token}`, scopes);
      return jsonReply(200, { token, access_token: token, expires_in: 300 });
    }
    const granted = scopesByToken.get(authorization ?? '');
    const realm = `Bearer realm="${url.origin}${TOKEN_PATH}",service="test"`;
    if (route.repository === undefined) return granted ? undefined : challenge(realm);
    const scope = `repository:${route.repository}:pull`;
    return granted?.some((each) => each.startsWith(scope)) ? undefined : challenge(`${realm},scope="${scope}"`);
  };
}

function challenge(header: string): Reply {
  return errorReply(401, 'UNAUTHORIZED', 'authentication required', { 'www-authenticate': header });
}
