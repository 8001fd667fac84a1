import * as v from 'valibot';
import { invalidOption } from '../errors.js';
import { type Content, manifestDigest } from '../image/content.js';
import { OCI_CONFIG, OCI_INDEX, OCI_MANIFEST } from '../image/manifest.js';
import { parsePlatform, parsePlatformPattern } from '../image/platform.js';
import { type DigestAlgorithm, digestOf, parseReference } from '../image/reference.js';
import { writeTar } from '../sources/archive/tar/format.js';
import { isFields, isList } from '../util/data.js';
import { flagOption, nonEmptyText, optionsObject, readOption } from '../util/options.js';
import { quote } from '../util/text.js';

const OCI_LAYER = 'application/vnd.oci.image.layer.v1.tar';
const WINDOWS = ['windows(10.0.17763.6532)/amd64', 'windows(10.0.20348.2849)/amd64'];

export const SAMPLE_IMAGES = {
  'sample/web:1': ['linux/amd64', 'linux/arm64', 'linux/arm/v7'],
  'sample/tool:1': 'linux/amd64',
  'sample/windows:1': WINDOWS,
  'sample/mixed:1': ['linux/amd64', 'linux/arm64', ...WINDOWS],
};

const PROGRAM_PATH = '/app';

const HEADER_BYTES = 64;
const EXECUTABLE_TYPE = 2;

/** The `e_machine` of each architecture, and whether its programs are 64-bit and little-endian. */
const ELF_HEADERS = new Map<string, [machine: number, is64: boolean, isLittle: boolean]>([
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

/**
 * One platform of a test image, with a fault for `verify` to find.
 * @group Testing
 */
export interface TestImageEntry {
  /** The platform that it is labelled with, such as `linux/arm64`. */
  platform: string;
  /**
   * The CPU of the program that it starts, such as `amd64`. Only a Linux entry has a program.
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
export function pushImage(store: Store, name: string, given: TestImage): string {
  const { repository: path, tag = 'latest', digest } = parseReference(`localhost/${name}`);
  if (digest) throw invalidOption(`Push ${quote(name)} by its tag alone: the digest follows from the content.`);
  const entries = readEntries(given, name);
  const repository = store.open(path);
  const images = entries.map(({ platform, layer, absent }) => {
    const image = putImage(repository, platform, layer, `${path}:${tag}`, isList(given) ? undefined : tag);
    if (absent) repository.manifests.delete(image.digest);
    return { ...image, platform };
  });
  if (!isList(given) && images[0]) return images[0].digest;

  const attestations = images.map((image) => putAttestation(repository, image.digest));
  const index = { schemaVersion: 2, mediaType: OCI_INDEX, manifests: [...images, ...attestations] };
  return repository.putManifest(index, OCI_INDEX, { tag }).digest;
}

function readEntries(given: TestImage, name: string): { platform: object; layer: Uint8Array; absent: boolean }[] {
  const all = [given].flat();
  if (all.length === 0 || !all.every((entry) => typeof entry === 'string' || isFields(entry))) {
    throw invalidOption(`Give ${quote(name)} a platform, such as "linux/amd64", or a list of them.`);
  }
  return all.map((entry) => {
    const fields = typeof entry === 'string' ? { platform: entry } : entry;
    const { platform, program, absent = false } = readOption(entrySchema, fields, name);
    const { os, architecture, variant, osVersion, osFeatures } = parsePlatform(platform);
    if (absent && !isList(given))
      throw invalidOption(`Only an entry of a list can be absent, and ${quote(name)} is no list.`);
    if (program && os !== 'linux')
      throw invalidOption(`Only a Linux entry has a \`program\`, and ${quote(name)} gives one for ${quote(platform)}.`);
    const cpu = program ?? (os === 'linux' && ELF_HEADERS.has(architecture) ? architecture : undefined);
    return {
      platform: { architecture, os, 'os.version': osVersion, 'os.features': osFeatures, variant },
      layer: writeTar(cpu ? [[PROGRAM_PATH.slice(1), elfHeader(cpu)]] : [], 0o755),
      absent,
    };
  });
}

/** The title goes into the config, so that two names never share a digest. */
function putImage(
  repository: StoredRepository,
  platform: object,
  tar: Uint8Array,
  title: string,
  tag: string | undefined,
): StoredDescriptor {
  const layer = repository.putBlob(tar, OCI_LAYER);
  const config = repository.putBlob(
    {
      ...platform,
      config: { Labels: { 'org.opencontainers.image.title': title }, Entrypoint: [PROGRAM_PATH] },
      rootfs: { type: 'layers', diff_ids: [layer.digest] },
    },
    OCI_CONFIG,
  );
  return repository.putManifest({ schemaVersion: 2, mediaType: OCI_MANIFEST, config, layers: [layer] }, OCI_MANIFEST, {
    tag,
  });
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

/** The ELF header of a static program for this CPU. No code follows it. */
function elfHeader(cpu: string): Uint8Array {
  const [machine, is64, isLittle] = ELF_HEADERS.get(parsePlatformPattern(cpu).architecture ?? '') ?? [];
  if (!machine)
    throw invalidOption(`A test image has no program for ${quote(cpu)}. Use ${[...ELF_HEADERS.keys()].join(', ')}.`);
  const header = new DataView(new ArrayBuffer(HEADER_BYTES));
  const bytes = new Uint8Array(header.buffer);
  bytes.set([0x7f, ...Buffer.from('ELF'), is64 ? 2 : 1, isLittle ? 1 : 2, 1]);
  header.setUint16(16, EXECUTABLE_TYPE, isLittle);
  header.setUint16(18, machine, isLittle);
  return bytes;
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
