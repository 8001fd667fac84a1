export const OCI_INDEX = 'application/vnd.oci.image.index.v1+json';
export const OCI_MANIFEST = 'application/vnd.oci.image.manifest.v1+json';
export const OCI_CONFIG = 'application/vnd.oci.image.config.v1+json';
export const DOCKER_LIST = 'application/vnd.docker.distribution.manifest.list.v2+json';
export const DOCKER_MANIFEST = 'application/vnd.docker.distribution.manifest.v2+json';
export const DOCKER_CONFIG = 'application/vnd.docker.container.image.v1+json';
export const DOCKER_PLUGIN_CONFIG = 'application/vnd.docker.plugin.v1+json';
export const SCHEMA_1 = 'application/vnd.docker.distribution.manifest.v1+json';
export const SCHEMA_1_SIGNED = 'application/vnd.docker.distribution.manifest.v1+prettyjws';

const KINDS = new Map<string, 'index' | 'manifest'>([
  [OCI_INDEX, 'index'],
  [DOCKER_LIST, 'index'],
  [OCI_MANIFEST, 'manifest'],
  [DOCKER_MANIFEST, 'manifest'],
  [SCHEMA_1_SIGNED, 'manifest'],
  [SCHEMA_1, 'manifest'],
]);

export const MANIFEST_TYPES: readonly string[] = [...KINDS.keys()];

export function manifestKind(mediaType: string | undefined): 'index' | 'manifest' | undefined {
  return KINDS.get(mediaType ?? '');
}

/** Docker 1.10 pushed its configs as `application/octet-stream`. */
export function isImageConfigType(mediaType: string): boolean {
  return [OCI_CONFIG, DOCKER_CONFIG, DOCKER_PLUGIN_CONFIG, 'application/octet-stream'].includes(mediaType);
}
