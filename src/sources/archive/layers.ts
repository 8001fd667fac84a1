import type { Warning } from '../../errors.js';
import type { Content } from '../../image/content.js';
import { formatPlatform, type Platform } from '../../image/platform.js';
import { isDigest } from '../../image/reference.js';
import { listIn, textIn, unique } from '../../util/data.js';
import { parseJson } from '../../util/text.js';
import { blobPath, type Members } from './members.js';
import { ArchiveFault } from './tar/fault.js';

/** One platform of an image, and the files in the archive that should hold its layers. */
export interface LayerFiles {
  platform: Platform;
  paths: readonly string[];
}

/** Leaves out the layers that a node downloads from their own `urls`, such as those of old Windows base images. */
export function layerPaths({ bytes }: Content): string[] {
  return listIn(parseJson(bytes), ['layers']).flatMap((layer) => {
    const digest = textIn(layer, ['digest']);
    return isDigest(digest) && listIn(layer, ['urls']).length === 0 ? blobPath(digest) : [];
  });
}

/** `docker save` can leave the layers out and still succeed: https://github.com/moby/moby/issues/49473 */
export async function missingLayers(
  entries: readonly LayerFiles[],
  { has, path }: Pick<Members, 'has'> & { path: string },
  image: string,
): Promise<Warning[]> {
  const isThere = (name: string): Promise<boolean> =>
    has(name).catch((error: unknown) => {
      // A link to a shared store of layers is refused only if the layer must be read.
      if (error instanceof ArchiveFault) return true;
      throw error;
    });
  const lacking: string[] = [];
  for (const { platform, paths } of entries) {
    if ((await Promise.all(paths.map(isThere))).includes(false)) lacking.push(formatPlatform(platform));
  }
  if (lacking.length === 0) return [];
  const message = `The archive ${path} lacks layers of ${image} for ${unique(lacking).join(', ')}, so a node that loads it cannot run it. Pull the image afresh, and save it again.`;
  return [{ code: 'LAYERS_MISSING', message, image }];
}
