import type { Content, ContentReader } from '../../image/content.js';
import { DOCKER_CONFIG, DOCKER_MANIFEST, OCI_INDEX } from '../../image/media-types.js';
import { digestOf } from '../../image/reference.js';
import type { ImageManifest } from '../../image/source.js';
import { walkImage } from '../../image/walk.js';

// Some sources hold manifests with no index, or a config with no manifest. We build the missing document, so that
// `walkImage` can treat them like a registry's image. No registry has its digest, so that is never reported.

function jsonContent(mediaType: string, document: unknown): Content {
  const bytes = Buffer.from(JSON.stringify(document));
  return { digest: digestOf(bytes), mediaType, bytes };
}

export function indexOf(manifests: readonly unknown[], annotations?: Record<string, string>): Content {
  return jsonContent(OCI_INDEX, { schemaVersion: 2, mediaType: OCI_INDEX, manifests, annotations });
}

export async function walkConfig(bytes: Uint8Array, image: string): Promise<ImageManifest[]> {
  const config = { digest: digestOf(bytes), mediaType: DOCKER_CONFIG };
  const get = (): Promise<Content> => Promise.resolve({ ...config, bytes });
  const reader: ContentReader = { getManifest: get, getConfig: get };
  const { manifests } = await walkImage(reader, jsonContent(DOCKER_MANIFEST, { schemaVersion: 2, config }), { image });
  return manifests.map(({ platform }) => ({ platform }));
}
