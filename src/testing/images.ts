import { isList } from '../data.js';
import { invalidOption } from '../errors.js';
import {
  DOCKER_CONFIG,
  DOCKER_LIST,
  DOCKER_MANIFEST,
  OCI_CONFIG,
  OCI_INDEX,
  OCI_MANIFEST,
} from '../image/media-types.js';
import { parsePlatform } from '../platform/platform.js';
import { parseReference } from '../reference/reference.js';
import { quote } from '../text.js';
import type { Store, StoredDescriptor, StoredRepository } from './store.js';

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

/** Stores an index for a list of platforms, or a single manifest for one, and gives its digest. */
export function pushImage(
  store: Store,
  name: string,
  platforms: string | readonly string[],
  format: ImageFormat = 'oci',
): string {
  const { repository: path, tag = 'latest', digest } = parseReference(`localhost/${name}`);
  if (digest) throw invalidOption(`Push ${quote(name)} by its tag alone: the digest follows from the content.`);
  if (typeof platforms !== 'string' && (!isList(platforms) || platforms.length === 0)) {
    throw invalidOption(`Give ${quote(name)} a platform, such as "linux/amd64", or a list of them.`);
  }
  const all = [platforms].flat().map(platformFields);
  const repository = store.open(path);
  const images = all.map((platform) => ({
    ...putImage(repository, platform, `${path}:${tag}`, format, typeof platforms === 'string' ? tag : undefined),
    platform,
  }));
  if (typeof platforms === 'string' && images[0]) return images[0].digest;

  const attestations = format === 'oci' ? images.map((image) => putAttestation(repository, image.digest)) : [];
  const mediaType = FORMATS[format].index;
  const index = { schemaVersion: 2, mediaType, manifests: [...images, ...attestations] };
  return repository.putManifest(index, mediaType, { tag }).digest;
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
): StoredDescriptor {
  const types = FORMATS[format];
  const layer = repository.putBlob(new Uint8Array(EMPTY_TAR_BYTES), types.layer);
  const config = repository.putBlob(
    {
      ...platform,
      config: { Labels: { 'org.opencontainers.image.title': title } },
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
