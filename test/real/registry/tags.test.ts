import { findTag, RegistryClient, selectPlatform, staticCredentials } from 'image-placement';
import { describe, expect, onTestFinished, test } from 'vitest';
import { createCertificate } from '../support/certificates.js';
import { pushImage, skopeoDigest } from '../support/images.js';
import { acceptsConnections } from '../support/network.js';
import { freePort, run, startDaemon } from '../support/processes.js';
import { type Registry, startRegistry } from '../support/registry.js';
import { login } from '../support/token-server.js';

const BOTH = ['linux/amd64', 'linux/arm64'];
const INDEX = 'application/vnd.oci.image.index.v1+json';

async function startCrane() {
  const port = await freePort();
  const host = `127.0.0.1:${String(port)}`;
  const daemon = await startDaemon('crane', ['registry', 'serve', '--address', host], () =>
    acceptsConnections('127.0.0.1', port),
  );
  return { host, stop: () => daemon.stop() } as Registry;
}

async function started(start: () => Promise<Registry>) {
  const registry = await start();
  onTestFinished(() => registry.stop());
  return registry;
}

/** Gives an index that is there these further tags. */
async function addTags({ host }: Registry, repository: string, digest: string, tags: string[]) {
  const url = (name: string) => `http://${host}/v2/${repository}/manifests/${name}`;
  const body = await (await fetch(url(digest), { headers: { accept: INDEX } })).text();
  for (const tag of tags) {
    const response = await fetch(url(tag), { method: 'PUT', headers: { 'content-type': INDEX }, body });
    expect([response.status, await response.text()]).toEqual([201, '']);
  }
}

const skopeoInspect = async (name: string, ...flags: string[]) =>
  JSON.parse(String(await run('skopeo', ['inspect', '--tls-verify=false', ...flags, `docker://${name}`])));

describe.each([
  ["Debian's registry", () => startRegistry()],
  ['crane', startCrane],
])('%s', (_, start) => {
  test('lists the 1,200 tags that were pushed, and the newest that runs is found among them', async () => {
    const registry = await started(start);
    const client = new RegistryClient();
    const repository = `${registry.host}/team/app`;
    const tags = Array.from({ length: 1199 }, (_, at) => `1.${String(at)}`);
    const { digest } = await pushImage(registry, 'team/app:1.0', BOTH);

    // A list that is exactly one page long looks like one that was cut.
    await addTags(registry, 'team/app', digest, tags.slice(1, 1000));
    expect((await client.listTags(repository)).sort()).toEqual(tags.slice(0, 1000).sort());
    await addTags(registry, 'team/app', digest, tags.slice(1000));
    await pushImage(registry, 'team/app:1.1199', ['linux/amd64']);
    expect((await client.listTags(repository)).sort()).toEqual([...tags, '1.1199'].sort());

    expect(await findTag(`${repository}:1.0`, { fleet: BOTH })).toMatchObject({
      image: `${repository}:1.1198`,
      digest: await skopeoDigest(`docker://${repository}:1.1198`),
      passedOver: [{ tag: '1.1199' }],
    });
    await expect(client.listTags(`${registry.host}/gone`)).rejects.toMatchObject({ code: 'NOT_FOUND' });
  });

  test("the selected name is one platform's manifest, and `inspect` agrees with skopeo", async () => {
    const { name } = await pushImage(await started(start), 'app:1', BOTH);
    const selected = (await selectPlatform([name], ['linux/arm64', 'linux/amd64'])).images.get(name) ?? '';
    expect(await skopeoInspect(selected, '--raw')).toMatchObject({
      mediaType: 'application/vnd.oci.image.manifest.v1+json',
    });
    expect(await skopeoInspect(selected, '--config')).toMatchObject({ architecture: 'arm64' });

    const { Digest, Labels } = await skopeoInspect(name, '--override-arch', 'arm64');
    expect(await new RegistryClient().inspect(name, { platform: 'linux/arm64' })).toEqual({
      digest: Digest,
      platform: { os: 'linux', architecture: 'arm64' },
      labels: Labels,
      config: await skopeoInspect(selected, '--config', '--raw'),
    });
  });
});

test('a token for pulling lists the tags', async () => {
  const origin = await started(() => startRegistry());
  await pushImage(origin, 'team/app:1', BOTH);
  const authority = await createCertificate('authority');
  const tls = await createCertificate('registry', { issuer: authority, address: '127.0.0.1' });
  const { host } = await started(() => startRegistry({ imagesOf: origin, tls, auth: 'token' }));
  const client = new RegistryClient({
    hosts: { [host]: { ca: authority.cert } },
    credentials: staticCredentials({ [host]: login }),
  });
  expect(await client.listTags(`${host}/team/app`)).toEqual(['1']);
  await expect(client.withCredentials([]).listTags(`${host}/team/app`)).rejects.toMatchObject({ code: 'DENIED' });
});
