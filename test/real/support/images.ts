import { createHash } from 'node:crypto';
import { copyFile, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { run, scratchDirectory } from './processes.js';
import type { Registry } from './registry.js';

const mediaTypes = {
  oci: {
    index: 'application/vnd.oci.image.index.v1+json',
    manifest: 'application/vnd.oci.image.manifest.v1+json',
    config: 'application/vnd.oci.image.config.v1+json',
    layer: 'application/vnd.oci.image.layer.v1.tar+gzip',
  },
  docker: {
    index: 'application/vnd.docker.distribution.manifest.list.v2+json',
    manifest: 'application/vnd.docker.distribution.manifest.v2+json',
    config: 'application/vnd.docker.container.image.v1+json',
    layer: 'application/vnd.docker.image.rootfs.diff.tar.gzip',
  },
};

export const sha256 = (bytes: Uint8Array | string) => `sha256:${createHash('sha256').update(bytes).digest('hex')}`;

async function buildLayer() {
  const directory = scratchDirectory('layer');
  await copyFile('/bin/busybox', join(directory, 'busybox'));
  await run('tar', ['-C', directory, '-cf', join(directory, 'layer.tar'), 'busybox']);
  const tar = await readFile(join(directory, 'layer.tar'));
  return { diffId: sha256(tar), bytes: gzipSync(tar, { level: 1 }) };
}
let busyboxLayer: ReturnType<typeof buildLayer> | undefined;

/** `linux/arm/v7`, or `windows/amd64:10.0.17763.5329`. */
function ociPlatform(text: string) {
  const [path = '', osVersion] = text.split(':');
  const [os, architecture, variant] = path.split('/');
  return { architecture, os, variant, 'os.version': osVersion };
}

async function send(method: string, url: string | URL, body?: Buffer, type = 'application/octet-stream') {
  // A kept connection would be dead after a test has restarted the registry.
  const response = await fetch(url, { method, body, headers: { 'content-type': type, connection: 'close' } });
  const answer = await response.text();
  if (!response.ok) throw new Error(`${method} ${String(url)}: ${String(response.status)} ${answer}`);
  return response;
}

async function pushBlob(base: string, mediaType: string, bytes: Buffer) {
  const upload = new URL((await send('POST', `${base}/blobs/uploads/`)).headers.get('location') ?? '', base);
  upload.searchParams.set('digest', sha256(bytes));
  await send('PUT', upload, bytes);
  return { mediaType, digest: sha256(bytes), size: bytes.length };
}

async function pushManifest(base: string, mediaType: string, fields: object, tag?: string) {
  const bytes = Buffer.from(JSON.stringify({ schemaVersion: 2, mediaType, ...fields }));
  await send('PUT', `${base}/manifests/${tag ?? sha256(bytes)}`, bytes, mediaType);
  return { mediaType, digest: sha256(bytes), size: bytes.length };
}

export interface PushOptions {
  format?: keyof typeof mediaTypes;
  /** Leave `platform` out of the index's entries, so that only the configs tell it. */
  bareEntries?: boolean;
  /** Makes the digests differ from those of an otherwise equal image. */
  revision?: string;
}

export interface PushedImage {
  /** `host/repository:tag` */
  name: string;
  digest: string;
  /** Each platform's own manifest and config digests, in the order given. */
  children: { digest: string; configDigest: string }[];
}

/**
 * Pushes an image that sleeps: an index for a list of platforms, a single manifest for one string.
 * Whatever platform it claims, it holds this machine's busybox.
 */
export async function pushImage(
  registry: Registry,
  repositoryAndTag: string,
  platforms: string | string[],
  { format = 'oci', bareEntries = false, revision = repositoryAndTag }: PushOptions = {},
): Promise<PushedImage> {
  const [repository = '', tag] = repositoryAndTag.split(':');
  const base = `http://${registry.host}/v2/${repository}`;
  const types = mediaTypes[format];
  const isIndex = Array.isArray(platforms);
  const { diffId, bytes } = await (busyboxLayer ??= buildLayer());
  const layers = [await pushBlob(base, types.layer, bytes)];

  const manifests = [];
  const children = [];
  for (const platform of [platforms].flat().map(ociPlatform)) {
    const settings = {
      ...platform,
      config: { Cmd: ['/busybox', 'sleep', '3600'], StopSignal: 'SIGKILL', Labels: { revision } },
      rootfs: { type: 'layers', diff_ids: [diffId] },
      history: [{ created_by: 'busybox' }],
    };
    const config = await pushBlob(base, types.config, Buffer.from(JSON.stringify(settings)));
    const manifest = await pushManifest(base, types.manifest, { config, layers }, isIndex ? undefined : tag);
    manifests.push(bareEntries ? manifest : { ...manifest, platform });
    children.push({ digest: manifest.digest, configDigest: config.digest });
  }
  const { digest } = isIndex ? await pushManifest(base, types.index, { manifests }, tag) : manifests[0];
  return { name: `${registry.host}/${repositoryAndTag}`, digest, children };
}

/** The top-level digest of an image, by skopeo's reading. `location` starts with a transport, such as `docker://`. */
export async function skopeoDigest(location: string, flags = ['--tls-verify=false']) {
  return sha256(await run('skopeo', ['inspect', '--raw', ...flags, location]));
}
