import { RegistryClient, placeService, staticCredentials } from 'image-placement';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { createCertificate, type Certificate } from '../support/certificates.js';
import { pushImage } from '../support/images.js';
import { until } from '../support/processes.js';
import { startRegistry, type Registry } from '../support/registry.js';
import { listTasks, runningTasks, serviceSpec } from '../support/services.js';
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
