// What the command reads from its pod: the server's certificates, and secrets through the service account.
import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { readServerCertificates } from '../../src/webhook/server/serve.js';
import { serviceAccountSecrets } from '../../src/webhook/server/service-account.js';
import { scratch } from '../cli/support.js';
import { type Handler, jsonReply, reply, startServer } from '../support/server.js';
import { certificates } from '../support/tls.js';

test('certificate files that cannot be used are named, with the cause', async () => {
  const { server, client } = await certificates();
  const good = { cert: scratch('tls.crt', server.cert), key: scratch('tls.key', server.key), clientCa: undefined };
  const cases: [object, RegExp][] = [
    [{ key: good.cert }, /tls.crt holds no PEM private key/],
    [{ clientCa: good.key }, /tls.key holds no valid certificate/],
    [{ clientCa: scratch('gone.crt') }, /gone.crt cannot be read \(ENOENT\)/],
    [{ key: scratch('other.key', client.key) }, /other.key cannot be used.*belong together/],
  ];
  for (const [files, message] of cases)
    await expect(readServerCertificates({ ...good, ...files })).rejects.toThrow(message);
});

describe("the service account's secrets", () => {
  async function readerFor(handler: Handler) {
    const api = await startServer(handler, { tls: true });
    const directory = dirname(scratch('token', 'opensesame'));
    writeFileSync(join(directory, 'ca.crt'), (await certificates()).ca);
    const [KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT] = api.host.split(':');
    const logged: object[] = [];
    const env = { KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT };
    return {
      api,
      env,
      logged,
      read: await serviceAccountSecrets({ directory, env, log: (entry) => logged.push(entry) }),
    };
  }
  const legacy = { type: 'kubernetes.io/dockercfg', data: { '.dockercfg': 'e30=' } };

  test('keep only the logins of pull secrets, and one that fails costs no other', async () => {
    const replies = {
      legacy: jsonReply(200, { ...legacy, metadata: { name: 'legacy' }, data: { ...legacy.data, note: 'eA==' } }),
      tls: jsonReply(200, { type: 'kubernetes.io/tls', data: { 'tls.key': 'eA==' } }),
      gone: jsonReply(404, {}),
      broken: reply(200, '<html>'),
      huge: reply(200, ' '.repeat(5 * 2 ** 20)),
    };
    const { read, logged } = await readerFor(({ url }) => replies[url.pathname.split('/').at(-1)!]);
    expect(await read('shop', Object.keys(replies))).toEqual([legacy]);
    expect(logged.map(({ secret }: any) => secret).sort()).toEqual(['shop/secrets/broken', 'shop/secrets/huge']);
  });

  test('are not asked for under a name that no object can have, nor more than 32 at once', async () => {
    const { api, read } = await readerFor(() => jsonReply(404, {}));
    expect([await read('a/../b', ['pull']), await read('shop', ['..', 'a?watch=1']), api.requests]).toEqual([
      [],
      [],
      [],
    ]);
    await read(
      'shop',
      Array.from({ length: 40 }, (_, at) => `pull-${at}`),
    );
    expect(api.requests).toHaveLength(32);
  });

  test('fail if the API server drops the connection, with no token in the log', async () => {
    const { read, logged } = await readerFor((_, response) => void response.destroy());
    await expect(read('shop', ['pull'])).rejects.toThrow('could not be read');
    expect(logged).toEqual([{ event: 'secret not read', secret: 'shop/secrets/pull', error: 'ECONNRESET' }]);
  });

  test('need the files of a mounted account', async () => {
    const { env } = await readerFor(() => reply(404));
    await expect(serviceAccountSecrets({ directory: scratch('none'), env, log: () => {} })).rejects.toThrow(
      'Mount the service account',
    );
  });
});
