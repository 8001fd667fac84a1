import { PlacementError, type Warning } from '../../errors.js';
import { formatPlatform } from '../../image/platform.js';
import type { AbortOptions, ImageSource, ResolvedImage } from '../../image/source.js';

export const LIST_IMAGES = Symbol('list images');

/** What `archiveSource` gives. The symbol keeps the listing out of the public API. */
export interface ArchiveSource extends ImageSource {
  /** A name or an id for each image that it holds. */
  [LIST_IMAGES]: (options: AbortOptions) => Promise<string[]>;
}

export function isArchiveSource(source: ImageSource): source is ArchiveSource {
  return LIST_IMAGES in source;
}

/** People save one archive for each platform, but only the first source answers. This warns of the platforms left out. */
export async function ignoredArchives(
  answer: ResolvedImage,
  later: readonly ImageSource[],
  image: string,
  { signal }: AbortOptions,
): Promise<Warning[]> {
  const held = answer.manifests.filter(({ present }) => present !== false).map(({ platform }) => platform);
  const known = new Set([...answer.platforms, ...held].map(formatPlatform));
  const warnings: Warning[] = [];
  for (const source of later.filter(isArchiveSource)) {
    const other = await source.resolve(image, { signal, verify: false }).catch((error: unknown) => {
      // The image is resolved already, so a fault in a later archive must not fail it.
      if (!(error instanceof PlacementError)) throw error;
    });
    const more = other?.platforms.map(formatPlatform).filter((platform) => !known.has(platform)) ?? [];
    if (more.length === 0) continue;
    const message = `${image} was taken from ${answer.source} alone, but ${source.name} has it for ${more.join(', ')} too. To use both, pass \`archiveSource([first, second])\`.`;
    warnings.push({ code: 'ARCHIVE_IGNORED', message, image });
  }
  return warnings;
}
