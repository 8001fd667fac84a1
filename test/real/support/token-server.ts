import { X509Certificate, randomUUID, sign } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:https';
import { createCertificate, type Certificate } from './certificates.js';
import { freePort } from './processes.js';

/** The one login that the lab's registries know. Plain base64 and URL-safe base64 spell this password differently. */
export const login = { username: 'deploy', password: 'pa:ss~~~???' };

const encode = (value: unknown) => Buffer.from(JSON.stringify(value)).toString('base64url');

function signToken(signer: Certificate, claims: object) {
  const header = { typ: 'JWT', alg: 'ES256', x5c: [new X509Certificate(signer.cert).raw.toString('base64')] };
  const body = `${encode(header)}.${encode(claims)}`;
  const signature = sign('sha256', Buffer.from(body), { key: signer.key, dsaEncoding: 'ieee-p1363' });
  return `${body}.${signature.toString('base64url')}`;
}

/** Issues docker-registry's tokens: anyone may pull `public/*`, and `login` may pull everything. */
export async function startTokenServer(address: string, tls: Certificate) {
  const signer = await createCertificate('token signer');
  const basic = `Basic ${Buffer.from(`${login.username}:${login.password}`).toString('base64')}`;

  function grant(parameters: URLSearchParams, loggedIn: boolean) {
    const access = parameters
      .getAll('scope')
      .flatMap((scopes) => scopes.split(' '))
      .map((scope) => ({ type: 'repository', name: scope.split(':')[1] ?? '', actions: ['pull'] }))
      .filter(({ name }) => loggedIn || name.startsWith('public/'));
    const now = Math.floor(Date.now() / 1000);
    const times = { iat: now, nbf: now - 60, exp: now + 600 };
    return signToken(signer, {
      iss: 'lab',
      sub: 'lab',
      aud: parameters.get('service'),
      jti: randomUUID(),
      access,
      ...times,
    });
  }

  const server = createServer({ cert: tls.cert, key: tls.key }, (request, response) => {
    const { authorization } = request.headers;
    if (request.method !== 'GET') response.writeHead(404).end();
    else if (authorization !== undefined && authorization !== basic) response.writeHead(401).end();
    else {
      const token = grant(new URL(request.url ?? '', 'https://token').searchParams, authorization === basic);
      response.setHeader('content-type', 'application/json').end(JSON.stringify({ token, expires_in: 600 }));
    }
  });
  const port = await freePort();
  await once(server.listen(port, address), 'listening');

  return {
    /** The `auth.token` section of a registry that trusts this server. */
    settings: {
      realm: `https://${address}:${String(port)}/token`,
      service: 'lab-registry',
      issuer: 'lab',
      rootcertbundle: signer.certFile,
    },
    stop() {
      server.close().closeAllConnections();
    },
  };
}
