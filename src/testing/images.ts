import * as v from 'valibot';
import { invalidOption } from '../errors.js';
import { type Content, manifestDigest } from '../image/content.js';
import { DOCKER_CONFIG, DOCKER_LIST, DOCKER_MANIFEST, OCI_CONFIG, OCI_INDEX, OCI_MANIFEST } from '../image/manifest.js';
import { parsePlatform, parsePlatformPattern } from '../image/platform.js';
import { type DigestAlgorithm, digestOf, parseReference } from '../image/reference.js';
import { writeTar } from '../sources/archive/tar/format.js';
import { isFields, isList } from '../util/data.js';
import { flagOption, nonEmptyText, optionsObject, readOption } from '../util/options.js';
import { quote } from '../util/text.js';

const FORMATS = {
  oci: {
    index: OCI_INDEX,
    manifest: OCI_MANIFEST,
    config: OCI_CONFIG,
    layer: 'application/vnd.oci.image.layer.v1.tar',
  },
  docker: {
    index: DOCKER_LIST,
    manifest: DOCKER_MANIFEST,
    config: DOCKER_CONFIG,
    layer: 'application/vnd.docker.image.rootfs.diff.tar',
  },
};

export type ImageFormat = keyof typeof FORMATS;

const WINDOWS = ['windows(10.0.17763.6532)/amd64', 'windows(10.0.20348.2849)/amd64'];

export const SAMPLE_IMAGES = {
  'sample/web:1': ['linux/amd64', 'linux/arm64', 'linux/arm/v7'],
  'sample/tool:1': 'linux/amd64',
  'sample/windows:1': WINDOWS,
  'sample/mixed:1': ['linux/amd64', 'linux/arm64', ...WINDOWS],
};

const EMPTY_TAR_BYTES = 1024;

/**
 * One platform of a test image, with a fault for `verify` to find.
 * @group Testing
 */
export interface TestImageEntry {
  /** The platform that it is labelled with, such as `linux/arm64`. */
  platform: string;
  /**
   * The CPU of the program that it starts, such as `amd64`.
   * @defaultValue that of `platform`
   */
  program?: string | undefined;
  /**
   * The index lists it, but the registry does not have its manifest.
   * @defaultValue `false`
   */
  absent?: boolean | undefined;
}

/**
 * A test image. A list makes an index, with BuildKit's attestations; anything else makes a single manifest.
 * @group Testing
 */
export type TestImage = string | TestImageEntry | readonly (string | TestImageEntry)[];

const entrySchema = optionsObject({ platform: nonEmptyText, program: v.optional(nonEmptyText), absent: flagOption });

/** Stores an index for a list of entries, or a single manifest for one, and gives its digest. */
export function pushImage(store: Store, name: string, given: TestImage, format: ImageFormat = 'oci'): string {
  const { repository: path, tag = 'latest', digest } = parseReference(`localhost/${name}`);
  if (digest) throw invalidOption(`Push ${quote(name)} by its tag alone: the digest follows from the content.`);
  const isSingle = !isList(given);
  const entries = readEntries(given, name);
  const repository = store.open(path);
  const images = entries.map(({ platform, program, absent }) => {
    const image = putImage(repository, platform, `${path}:${tag}`, format, isSingle ? tag : undefined, program);
    if (absent) repository.manifests.delete(image.digest);
    return { ...image, platform };
  });
  if (isSingle && images[0]) return images[0].digest;

  const attestations = format === 'oci' ? images.map((image) => putAttestation(repository, image.digest)) : [];
  const mediaType = FORMATS[format].index;
  const index = { schemaVersion: 2, mediaType, manifests: [...images, ...attestations] };
  return repository.putManifest(index, mediaType, { tag }).digest;
}

function readEntries(
  given: TestImage,
  name: string,
): { platform: object; program?: string; absent?: boolean | undefined }[] {
  const all = [given].flat();
  if (all.length === 0 || !all.every((entry) => typeof entry === 'string' || isFields(entry))) {
    throw invalidOption(`Give ${quote(name)} a platform, such as "linux/amd64", or a list of them.`);
  }
  const entries = all.map((entry) =>
    readOption(entrySchema, typeof entry === 'string' ? { platform: entry } : entry, name),
  );
  if (!isList(given) && entries[0]?.absent)
    throw invalidOption(`Only an entry of a list can be absent, and ${quote(name)} is no list.`);
  // An image of plain platforms has no files, so that it keeps the digest which earlier releases gave it.
  const hasPrograms = all.some((entry) => typeof entry !== 'string');
  return entries.map(({ platform, program, absent }) => {
    const { os, architecture } = parsePlatform(platform);
    const holdsOne = hasPrograms && os === 'linux';
    return { platform: platformFields(platform), absent, ...(holdsOne && { program: program ?? architecture }) };
  });
}

/** A platform as an index entry and a config spell it. */
export function platformFields(text: string): object {
  const { os, architecture, variant, osVersion, osFeatures } = parsePlatform(text);
  return { architecture, os, 'os.version': osVersion, 'os.features': osFeatures, variant };
}

/** The title goes into the config, so that two names never share a digest. */
export function putImage(
  repository: StoredRepository,
  platform: object,
  title: string,
  format: ImageFormat,
  tag?: string,
  program?: string,
): StoredDescriptor {
  const types = FORMATS[format];
  const layer = repository.putBlob(program ? programLayer(program) : new Uint8Array(EMPTY_TAR_BYTES), types.layer);
  const config = repository.putBlob(
    {
      ...platform,
      config: { Labels: { 'org.opencontainers.image.title': title }, ...(program && { Entrypoint: [PROGRAM_PATH] }) },
      rootfs: { type: 'layers', diff_ids: [layer.digest] },
    },
    types.config,
  );
  const manifest = { schemaVersion: 2, mediaType: types.manifest, config, layers: [layer] };
  return repository.putManifest(manifest, types.manifest, { tag });
}

/** The entry that BuildKit adds to an index for each image. */
export function putAttestation(repository: StoredRepository, subject: string): object {
  const platform = { architecture: 'unknown', os: 'unknown' };
  const statement = repository.putBlob(
    { _type: 'https://in-toto.io/Statement/v0.1', subject: [{ digest: { sha256: subject.split(':')[1] } }] },
    'application/vnd.in-toto+json',
  );
  const rootfs = { type: 'layers', diff_ids: [statement.digest] };
  const config = repository.putBlob({ ...platform, config: {}, rootfs }, OCI_CONFIG);
  return {
    ...repository.putManifest({ schemaVersion: 2, mediaType: OCI_MANIFEST, config, layers: [statement] }, OCI_MANIFEST),
    annotations: { 'vnd.docker.reference.digest': subject, 'vnd.docker.reference.type': 'attestation-manifest' },
    platform,
  };
}

const PROGRAM_PATH = '/app';

const HEADER_BYTES = 64;
const EXECUTABLE_TYPE = 2;

/** The `e_machine` of each architecture, and whether its programs are 64-bit and little-endian. */
const HEADERS = new Map<string, [machine: number, is64: boolean, isLittle: boolean]>([
  ['386', [3, false, true]],
  ['amd64', [62, true, true]],
  ['arm', [40, false, true]],
  ['arm64', [183, true, true]],
  ['loong64', [258, true, true]],
  ['mips64le', [8, true, true]],
  ['ppc64le', [21, true, true]],
  ['riscv64', [243, true, true]],
  ['s390x', [22, true, false]],
]);

/** A layer whose one file has the ELF header of a static program for this CPU, and no code. */
function programLayer(cpu: string): Uint8Array {
  const [machine, is64, isLittle] = HEADERS.get(parsePlatformPattern(cpu).architecture ?? '') ?? [];
  if (!machine)
    throw invalidOption(`A test image has no program for ${quote(cpu)}. Use ${[...HEADERS.keys()].join(', ')}.`);
  const header = new DataView(new ArrayBuffer(HEADER_BYTES));
  const bytes = new Uint8Array(header.buffer);
  bytes.set([0x7f, ...Buffer.from('ELF'), is64 ? 2 : 1, isLittle ? 1 : 2, 1]);
  header.setUint16(16, EXECUTABLE_TYPE, isLittle);
  header.setUint16(18, machine, isLittle);
  return writeTar([[PROGRAM_PATH.slice(1), bytes]], 0o755);
}

/** Bytes and text are stored as they are; anything else as JSON. */
export type Storable = Uint8Array | string | object;

export interface StoredDescriptor {
  mediaType: string;
  digest: string;
  size: number;
}

/** The content of one repository. */
class StoredRepository {
  /** By tag and by digest. */
  readonly manifests = new Map<string, Content>();
  readonly blobs = new Map<string, Uint8Array>();

  putBlob(document: Storable, mediaType: string, algorithm?: DigestAlgorithm): StoredDescriptor {
    const bytes = toBytes(document);
    const digest = digestOf(bytes, algorithm);
    this.blobs.set(digest, bytes);
    return { mediaType, digest, size: bytes.length };
  }

  putManifest(
    document: Storable,
    mediaType: string,
    { tag, algorithm }: { tag?: string | undefined; algorithm?: DigestAlgorithm | undefined } = {},
  ): StoredDescriptor {
    const bytes = toBytes(document);
    const content = { mediaType, digest: manifestDigest(bytes, algorithm), bytes };
    this.manifests.set(content.digest, content);
    if (tag !== undefined) this.manifests.set(tag, content);
    return { mediaType, digest: content.digest, size: bytes.length };
  }
}

export class Store {
  readonly #repositories = new Map<string, StoredRepository>();

  find(name: string): StoredRepository | undefined {
    return this.#repositories.get(name);
  }

  /** Creates the repository if it is new. */
  open(name: string): StoredRepository {
    const repository = this.find(name) ?? new StoredRepository();
    this.#repositories.set(name, repository);
    return repository;
  }
}

export function toBytes(document: Storable): Uint8Array {
  if (document instanceof Uint8Array) return document;
  return Buffer.from(typeof document === 'string' ? document : JSON.stringify(document));
}
