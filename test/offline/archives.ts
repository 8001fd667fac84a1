// Builds archives in the shapes that Docker, containerd, buildx, skopeo and crane write, with none of the code under test.
import { createHash } from 'node:crypto';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { formatPlatform, PlacementError, type ResolvedImage } from 'image-placement';
import { expect, onTestFinished } from 'vitest';

export const INDEX = 'application/vnd.oci.image.index.v1+json';
export const MANIFEST = 'application/vnd.oci.image.manifest.v1+json';
export const FULL_NAME = 'io.containerd.image.name';
export const REF_NAME = 'org.opencontainers.image.ref.name';

export type Files = Map<string, Buffer>;

export const sha256 = (bytes: Uint8Array | string) => `sha256:${createHash('sha256').update(bytes).digest('hex')}`;
export const json = (value: unknown) => Buffer.from(JSON.stringify(value));
export const blob = (digest: string) => `blobs/${digest.replace(':', '/')}`;
export const platforms = (image: Pick<ResolvedImage, 'platforms'>) => image.platforms.map(formatPlatform);

export function scratch() {
  const folder = mkdtempSync(join(tmpdir(), 'offline-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export async function failure(call: Promise<unknown>) {
  const error = await call.then(
    (value) => value,
    (reason) => reason,
  );
  expect(error).toBeInstanceOf(PlacementError);
  return error as PlacementError;
}

export function named<T extends object>(entry: T, name: string) {
  return { ...entry, annotations: { [FULL_NAME]: name, [REF_NAME]: name.slice(name.lastIndexOf(':') + 1) } };
}

export class Layout {
  files: Files = new Map([['oci-layout', json({ imageLayoutVersion: '1.0.0' })]]);

  put(content: object, mediaType: string) {
    const bytes = Buffer.isBuffer(content) ? content : json(content);
    this.files.set(blob(sha256(bytes)), bytes);
    return { mediaType, digest: sha256(bytes), size: bytes.length };
  }

  /** `top` is its descriptor alone; `entry` has the platform too, as in an index. */
  image(text: string, { title = '', compressed = true, layerByte = 7 } = {}) {
    const [os, architecture, variant] = text.split('/');
    const platform = { os, architecture, variant };
    const layer = this.put(
      Buffer.alloc(700, layerByte),
      `application/vnd.oci.image.layer.v1.tar${compressed ? '+gzip' : ''}`,
    );
    const config = this.put({ ...platform, author: title }, 'application/vnd.oci.image.config.v1+json');
    const top = this.put({ schemaVersion: 2, mediaType: MANIFEST, config, layers: [layer] }, MANIFEST);
    return { top, entry: { ...top, platform }, digest: top.digest, id: config.digest, layer };
  }

  index(...manifests: object[]) {
    return this.put({ schemaVersion: 2, mediaType: INDEX, manifests }, INDEX);
  }

  drop(...digests: string[]) {
    for (const digest of digests) this.files.delete(blob(digest));
  }

  list(...manifests: object[]) {
    return this.files.set('index.json', json({ schemaVersion: 2, manifests }));
  }
}

/** `app:1` for amd64 and arm64. */
export function twoPlatforms() {
  const layout = new Layout();
  const [amd64, arm64] = [layout.image('linux/amd64'), layout.image('linux/arm64/v8')];
  const index = layout.index(amd64.entry, arm64.entry);
  return { layout, amd64, arm64, index, files: layout.list(named(index, 'docker.io/library/app:1')) };
}

interface Member {
  type?: string;
  link?: string;
  /** The raw size field. */
  size?: Buffer;
}

export function tarMember(
  name: string,
  content: Buffer = Buffer.alloc(0),
  { type = '0', link = '', size }: Member = {},
) {
  const header = Buffer.alloc(512);
  header.write(name, 0, 100);
  header.write('0000644', 100);
  (size ?? Buffer.from(content.length.toString(8).padStart(11, '0'))).copy(header, 124);
  header.write(`        ${type}`, 148);
  header.write(link, 157, 100);
  header.write('ustar  ', 257);
  const sum = header.reduce((total, byte) => total + byte, 0);
  header.write(`${sum.toString(8).padStart(6, '0')}\0`, 148);
  return Buffer.concat([header, content, Buffer.alloc(-content.length & 511)]);
}

export function base256(size: number) {
  const field = Buffer.alloc(12);
  field[0] = 0x80;
  field.writeBigUInt64BE(BigInt(size), 4);
  return field;
}

/** Sorted by name, so that the listings come last, as containerd writes them. */
export function tarOf(files: Files, ...extra: Buffer[]) {
  const members = [...files.keys()].sort().map((name) => tarMember(name, files.get(name)));
  return Buffer.concat([...members, ...extra, Buffer.alloc(1024)]);
}

export function writeFolder(files: Files, folder = scratch()) {
  for (const [name, bytes] of files) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), bytes);
  }
  return folder;
}

export function writeBytes(bytes: Uint8Array | string) {
  const path = join(scratch(), 'images.tar');
  writeFileSync(path, bytes);
  return path;
}

export const writeTar = (files: Files, ...extra: Buffer[]) => writeBytes(tarOf(files, ...extra));

export const FORMS: [string, (files: Files) => string][] = [
  ['folder', (files) => writeFolder(files)],
  ['tar', (files) => writeTar(files)],
  ['tar.gz', (files) => writeBytes(gzipSync(tarOf(files)))],
  ['tar.zst', (files) => writeBytes(zstdOf(tarOf(files), 20))],
];

/** A classic `docker save` of images by their platforms. The name `<none>` gives one with no tag. */
export function classicSave(images: Record<string, string>) {
  const files: Files = new Map();
  const listing = Object.entries(images).map(([name, platform], at) => {
    const [os, architecture] = platform.split('/');
    const config = json({ os, architecture, author: name });
    const [Config, layer] = [`${sha256(config).slice(7)}.json`, `${at}/layer.tar`];
    files.set(Config, config).set(layer, Buffer.alloc(1024));
    return { Config, RepoTags: name === '<none>' ? null : [name], Layers: [layer] };
  });
  return files.set('manifest.json', json(listing));
}

/** A zstd stream of blocks that are stored as they are (RFC 8878, section 3.1.1). The real tests have packed ones. */
export function zstdOf(bytes: Buffer, windowLog = 25) {
  const parts = [Buffer.from([0x28, 0xb5, 0x2f, 0xfd, 0, (windowLog - 10) << 3])];
  for (let at = 0; at < bytes.length; at += 4096) {
    const block = bytes.subarray(at, at + 4096);
    const header = Buffer.alloc(3);
    header.writeUIntLE((block.length << 3) | Number(at + 4096 >= bytes.length), 0, 3);
    parts.push(header, Buffer.from(block));
  }
  return Buffer.concat(parts);
}
