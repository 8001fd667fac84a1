// The program that each loader runs. It prints what expected.json holds.
import { once } from 'node:events';
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { createSecureServer } from 'node:http2';
import { type AddressInfo, connect, createServer, type Server } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import {
  archiveSource,
  audit,
  formatPlatform,
  placeFile,
  PlacementError,
  placeService,
  placeWorkload,
  RegistryClient,
  type ResolvedImage,
  saveBundle,
} from 'image-placement';
import { startTestRegistry, type TestRegistry } from 'image-placement/testing';
import { admissionHandler } from 'image-placement/webhook';

const folder = mkdtempSync(join(tmpdir(), 'job-'));
const serviceOf = (Image: string) => ({ Name: 'web', TaskTemplate: { ContainerSpec: { Image } } });
const podOf = (image: string) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: 'web' },
  spec: { containers: [{ name: 'web', image }] },
});
const platformsOf = async (image: Promise<ResolvedImage>) => (await image).platforms.map(formatPlatform).join();
const field = (value: unknown, ...keys: string[]) => keys.reduce((inner: any, key) => inner?.[key], value);

function write(name: string, content: string | Uint8Array): string {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

async function listen(server: Server): Promise<string> {
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

async function place(image: string) {
  const { spec, warnings } = await placeService(serviceOf(image), { fallback: { platforms: ['linux/amd64'] } });
  return { placement: field(spec, 'TaskTemplate', 'Placement'), warnings: warnings.map(({ code }) => code) };
}

async function placeYaml({ host }: TestRegistry) {
  const { text } = await placeFile(`services:\n  tool:\n    image: ${host}/tool:1 # stays\n`);
  return text.split(host).join('HOST').split('\n');
}

/** A zstd frame of one uncompressed block. */
function zstd(content: Buffer): Buffer {
  const header = Buffer.from([0x28, 0xb5, 0x2f, 0xfd, 0xa0, 0, 0, 0, 0, 0, 0, 0]);
  header.writeUInt32LE(content.length, 5);
  header.writeUIntLE((content.length << 3) | 1, 9, 3);
  return Buffer.concat([header, content]);
}

async function readArchives(image: string) {
  await saveBundle([image], join(folder, 'bundle.tar'));
  const tar = readFileSync(join(folder, 'bundle.tar'));
  const read = (name: string, content: Buffer) => platformsOf(archiveSource(write(name, content)).resolve(image));
  return { tar: await read('a', tar), gzip: await read('b', gzipSync(tar)), zstd: await read('c', zstd(tar)) };
}

function throughMirror({ host }: TestRegistry) {
  const registryConfig = write(
    'registries.conf',
    `[[registry]]\nlocation = "mirrored.test"\nblocked = true\n[[registry.mirror]]\nlocation = "${host}"\ninsecure = true\n`,
  );
  return platformsOf(new RegistryClient({ registryConfig }).resolve('mirrored.test/web:1'));
}

/** The proxy leads to the test registry, whichever host is asked for. */
async function throughSocks({ url }: TestRegistry) {
  const proxy = createServer((client) => {
    client.on('error', () => undefined).unref();
    client.once('data', () => {
      client.write(Buffer.from([5, 0]));
      client.once('data', () => {
        client.write(Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
        const upstream = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => client.destroy());
        client.pipe(upstream).pipe(client);
      });
    });
  });
  process.env.HTTP_PROXY = `socks5://${await listen(proxy)}`;
  try {
    return await platformsOf(new RegistryClient({ hosts: { '*': { plainHttp: true } } }).resolve('proxied.test/web:1'));
  } finally {
    delete process.env.HTTP_PROXY;
  }
}

async function overHttp2({ url }: TestRegistry) {
  const pem = process.env.KEY_AND_CERTIFICATE ?? '';
  const front = createSecureServer({ key: pem, cert: pem }, ({ method, url: path }, response) => {
    get(url + path, { method, agent: false }, (reply) => {
      const headers = { ...reply.headers };
      delete headers.connection;
      reply.pipe(response.writeHead(reply.statusCode ?? 500, headers));
    });
  });
  const sessions: { destroy(): void }[] = [];
  const host = await listen(front.on('session', (session) => sessions.push(session)));
  try {
    return await platformsOf(
      new RegistryClient({ hosts: { [host]: { ca: Buffer.from(pem) } } }).resolve(`${host}/web:1`),
    );
  } finally {
    for (const session of sessions) session.destroy();
  }
}

/** The webhook takes only a client of the class that it knows, so this fails if the entry points do not share it. */
async function admit(image: string) {
  const resource = { group: '', version: 'v1', resource: 'pods' };
  const kind = { group: '', version: 'v1', kind: 'Pod' };
  const request = { uid: '1', operation: 'CREATE', namespace: 'shop', kind, resource, object: podOf(image) };
  const handle = admissionHandler({ registry: new RegistryClient(), deadlineMs: 20_000 });
  const { response } = await handle({ apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', request });
  return response.patchType;
}

async function failure(image: string) {
  const error: unknown = await new RegistryClient({ retries: 0 }).resolve(image).catch((reason) => reason);
  return error instanceof PlacementError && { code: error.code, namesCause: error.message.includes('ECONNREFUSED') };
}

async function run() {
  const registry = await startTestRegistry({
    images: {
      'web:1': ['linux/amd64', 'linux/arm64'],
      'tool:1': 'linux/arm64',
      'mislabelled:1': ['linux/amd64', { platform: 'linux/arm64', program: 'amd64' }],
    },
  });
  const image = `${registry.host}/web:1`;
  const whileRunning = async () => ({
    service: await place(image),
    file: await placeYaml(registry),
    // The rest reaches each part that is loaded on first use.
    tolerations: field((await placeWorkload(podOf(image), { tolerate: true })).spec, 'spec', 'tolerations'),
    verified: (await placeService(serviceOf(`${registry.host}/mislabelled:1`), { verify: 'content' })).warnings.map(
      ({ code }) => code,
    ),
    audit: (await audit([serviceOf(image)], { fleet: ['linux/amd64', 'linux/riscv64'] })).items.map(
      ({ status }) => status,
    ),
    archives: await readArchives(image),
    mirror: await throughMirror(registry),
    socks: await throughSocks(registry),
    http2: await overHttp2(registry),
    webhook: await admit(image),
  });
  const results = await whileRunning().finally(() => registry.close());
  return { ...results, fallback: await place(image), failure: await failure(image) };
}

export const outcome = run().then((results) => {
  process.stdout.write(`${JSON.stringify(results)}\n`);
  return results;
});
