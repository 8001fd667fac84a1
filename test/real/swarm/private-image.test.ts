import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { RegistryClient, placeService, staticCredentials } from 'image-placement';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { createCertificate, type Certificate } from '../support/certificates.js';
import { pushImage } from '../support/images.js';
import { freePort, until } from '../support/processes.js';
import { startRegistry, type Registry } from '../support/registry.js';
import { inspectService, listTasks, runningTasks, serviceSpec } from '../support/services.js';
import { startSwarm, type Swarm } from '../support/swarm.js';
import { login } from '../support/token-server.js';

let open: Registry;
let swarm: Swarm;
let authority: Certificate;

beforeAll(async () => {
  [open, swarm, authority] = await Promise.all([
    startRegistry(),
    startSwarm({ workers: [] }),
    createCertificate('authority'),
  ]);
});
afterAll(() => Promise.all([open.stop(), swarm.stop()]));

describe.each(['htpasswd', 'token'] as const)('an image behind %s auth', (auth) => {
  let registry: Registry;
  beforeAll(async () => {
    const tls = await createCertificate('registry', { issuer: authority, address: '127.0.0.1' });
    registry = await startRegistry({ imagesOf: open, auth, tls });
  });
  afterAll(() => registry.stop());

  test('is refused to the engine without authFor, and runs with it', async () => {
    await pushImage(open, `private/app:${auth}`, ['linux/amd64', 'linux/arm64']);
    const image = `${registry.host}/private/app:${auth}`;
    const wrong = staticCredentials({ [registry.host]: { ...login, password: 'outdated' } });
    const client = new RegistryClient({
      credentials: [wrong, staticCredentials({ [registry.host]: login })],
      hosts: { [registry.host]: { ca: authority.cert } },
    });
    const { spec } = await placeService(serviceSpec(image, { replicas: 1 }), { sources: [client] });

    const anonymous = `${spec.Name}-anonymous`;
    await swarm.docker.createService({}, { ...spec, Name: anonymous });
    await until('the pull to fail', async () =>
      (await listTasks(swarm, anonymous)).some(({ Status }) => Status.State === 'rejected'),
    );

    await swarm.docker.createService((await client.authFor(image)) ?? {}, spec);
    expect(await runningTasks(swarm, spec.Name, 1)).toHaveLength(1);
  });
});

test('an update from a private to a public image sends the old login to no registry', async () => {
  const tls = await createCertificate('registry', { issuer: authority, address: '127.0.0.1' });
  const closed = await startRegistry({ imagesOf: open, auth: 'htpasswd', tls });
  onTestFinished(() => closed.stop());
  const publicRegistry = await startTokenFront(open);
  for (const name of ['closed/app:1', 'public/app:kept', 'public/app:dropped'])
    await pushImage(open, name, ['linux/amd64']);
  const client = new RegistryClient({
    credentials: staticCredentials({ [closed.host]: login }),
    hosts: { [closed.host]: { ca: authority.cert } },
  });

  /** The logins that the public registry gets when a service of the private image is updated as the guide shows. */
  async function loginsSent(tag: string, sendsAuth: boolean) {
    const [before, after] = [`${closed.host}/closed/app:1`, `${publicRegistry.host}/public/app:${tag}`];
    const { spec } = await placeService(serviceSpec(before, { replicas: 1 }), { sources: [client] });
    await swarm.docker.createService((await client.authFor(before)) ?? {}, spec);
    await runningTasks(swarm, spec.Name, 1);

    const live = await inspectService(swarm, spec.Name);
    const wanted = { ...serviceSpec(after, { replicas: 1 }), Name: spec.Name };
    const updated = (await placeService(wanted, { sources: [client], previous: live.Spec })).spec;
    const authconfig = sendsAuth ? await client.authFor(after) : undefined;
    publicRegistry.logins.length = 0;
    await swarm.docker
      .getService(spec.Name)
      .update({ _query: { version: live.Version.Index }, _body: updated, authconfig });
    await runningTasks(swarm, spec.Name, 1, updated.TaskTemplate.ContainerSpec?.Image);
    return new Set(publicRegistry.logins);
  }

  expect(await loginsSent('dropped', true)).toEqual(new Set(['anonymous']));
  // With no header at all, Swarm does send it.
  expect(await loginsSent('kept', false)).toContain(`Basic ${btoa(`${login.username}:${login.password}`)}`);
});

/** A public registry that hands a token to anyone, as Docker Hub does, and notes the login of each who asks. */
async function startTokenFront(registry: Registry) {
  const logins: string[] = [];
  const port = await freePort();
  const host = `127.0.0.1:${String(port)}`;
  const server = createServer(({ url = '', method, headers }, response) => {
    if (url.startsWith('/token')) {
      logins.push(headers.authorization ?? 'anonymous');
      response.end('{"token":"public"}');
    } else if (headers.authorization === 'Bearer public') {
      request(`http://${registry.host}${url}`, { method, headers }, (answer) => {
        answer.pipe(response.writeHead(answer.statusCode ?? 502, answer.headers));
      }).end();
    } else {
      response.writeHead(401, { 'www-authenticate': `Bearer realm="http://${host}/token"` }).end();
    }
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return { host, logins };
}
