import { staticCredentials } from 'image-placement';
import { describe, expect, test } from 'vitest';
import { connect } from '../support/client.js';
import * as faults from '../support/faults.js';
import { base64 } from '../support/logins.js';
import { dump, failure } from '../support/outcomes.js';
import { startRegistry } from '../support/registry.js';
import { errorReply, jsonReply, reply, type Request, startServer } from '../support/server.js';

const auth = { username: 'ci', password: 'pass"word/+S3CRET' };
const TOKEN = 'token-S3CRET';

/** A careless server's idea of a helpful error. */
function echo({ headers: { authorization = '' }, body, url }: Request) {
  const decoded = authorization.startsWith('Basic') ? atob(authorization.slice(6)) : '';
  return `bad: ${authorization} ${decoded} ${body} ${url.pathname}${url.search}`;
}

function expectNoSecret(...values: unknown[]) {
  for (const value of values) {
    const text = dump(value) + JSON.stringify(value);
    expect(text).not.toContain('S3CRET');
    expect(text).not.toContain(base64(`ci:${auth.password}`).slice(4, -4));
  }
}

const FAILURES: [string, faults.Fault][] = [
  ['a JSON 401', (_normal, request) => errorReply(401, 'UNAUTHORIZED', echo(request))],
  ['an OAuth 400', (_normal, request) => jsonReply(400, { error: 'invalid', error_description: echo(request) })],
  ['a plain 500', (_normal, request) => reply(500, echo(request))],
  ['a 429', (_normal, request) => reply(429, echo(request))],
  ['a 200 that is not JSON', (_normal, request) => reply(200, `{${echo(request)}`)],
  ['broken HTTP', (_normal, request, response) => void response.socket.end(`HTTP/9 ${echo(request)}\r\n\r\n`)],
  [
    'a redirect to nowhere',
    (_normal, request) => reply(302, '', { location: `ftp://${encodeURIComponent(echo(request))}` }),
  ],
  ['a reset', faults.resetMidBody],
];

describe.each([
  ['a password at the token service', auth, 'token'],
  ['an identity token at the token service', { identityToken: 'identity/+S3CRET' }, 'token'],
  ['an issued token at the registry', auth, 'manifest'],
  ['a registry token at the registry', { registryToken: TOKEN }, 'manifest'],
])('%s stays secret', (_name, login, step) => {
  test.each(FAILURES)('after %s', async (_failure, fault) => {
    const registry = await startRegistry({ auth });
    registry.inject(fault, {
      on: ({ kind, headers, body }) => kind === step && Boolean(headers.authorization ?? body),
    });
    registry.inject(() => jsonReply(200, { token: TOKEN }), { on: 'token' });
    const credentials = staticCredentials({ [registry.host]: login });
    const { client, events, resolve } = connect(registry, { credentials, retries: 0 });
    expectNoSecret(await failure(resolve('sample/web:1')), events, client);
    expect(registry.requests.map(echo).join()).toContain('S3CRET');
  });
});

test.each(FAILURES)('a signed URL stays secret after %s', async (_name, fault) => {
  const storage = await startServer(async (request, response) => {
    const answer = await fault(reply(200, '{"os":"linux"}'), request, response);
    // One retry is enough. Without a long wait to end them, a 429 would get 15.
    return answer && storage.requests.length > 1 ? faults.headers({ 'retry-after': '3600' })(answer) : answer;
  });
  const registry = await startRegistry();
  const signed = faults.redirect(307, () => `${storage.url}/blob?X-Amz-Credential=key-S3CRET&sig=sig%2FS3CRET`);
  registry.inject(signed, { on: 'blob' });
  const { client, events, resolve } = connect(registry, { retries: 1 });
  expectNoSecret(await failure(resolve('sample/tool:1')), events, client);
  expect(storage.requests).not.toEqual([]);
});

test('a client that has logged in shows no secret, and nor do its answers or events', async () => {
  const registry = await startRegistry({ auth, tls: true });
  const { client, events, resolve } = connect(registry, { credentials: staticCredentials({ [registry.host]: auth }) });
  const values = [await resolve('sample/tool:1'), events, client, client.withCredentials(() => [auth])];
  expectNoSecret(...values);
  expect(dump(values)).not.toContain(registry.requests.at(-1)!.headers.authorization!.slice('Bearer '.length));
});

test("a provider's own exception is not quoted", async () => {
  const registry = await startRegistry({ auth });
  const credentials = () => Promise.reject(new SyntaxError(`Unexpected token in ${auth.password}`));
  const error = await failure(connect(registry, { credentials }).resolve('sample/web:1'));
  expect(error.code).toBe('CREDENTIALS');
  expectNoSecret(error);
});

test('a login inside an image name is refused unseen', async () => {
  const registry = await startRegistry();
  const error = await failure(connect(registry).client.resolve(`ci:S3CRET@${registry.host}/sample/web:1`));
  expect([error.code, registry.connections()]).toEqual(['INVALID_REFERENCE', 0]);
  expectNoSecret(error);
});

test.each([403, 404, 429, 500])(
  "a registry's words in a %i are cut short and cannot steer a terminal",
  async (status) => {
    const words = `first\r\n\u001b[2J\u0007\u009b\u202esecond ${'x'.repeat(20_000)}`;
    for (const answer of [errorReply(status, 'CODE\u001b', words), reply(status, words)]) {
      const registry = await startRegistry();
      registry.inject(() => answer);
      const { resolve, eventsOf } = connect(registry, { retries: 1 });
      for (const { message } of [await failure(resolve('sample/web:1')), ...eventsOf('retry')]) {
        expect(message).toMatch(/first.*second/);
        expect(message).not.toMatch(/[\p{Cc}\p{Cf}]/u);
        expect(message.length).toBeLessThan(600);
      }
    }
  },
);

test('a signed path that the storage echoes stays secret', async () => {
  const storage = await startServer(({ url }) => reply(403, `Expired: ${url.pathname}`));
  const registry = await startRegistry();
  registry.inject(
    faults.redirect(307, () => `${storage.url}/signed-S3CRET/blob`),
    { on: 'blob' },
  );
  const error = await failure(connect(registry).resolve('sample/tool:1'));
  expect(error.message).toContain('Expired');
  expectNoSecret(error);
});
