import { MAX_CONTENT_BYTES } from '../../image/content.js';
import { digestOf } from '../../image/reference.js';
import { unique } from '../../util/data.js';
import { isArtifact } from './artifacts.js';
import type { Catalog } from './catalog.js';
import type { Members } from './members.js';
import type { Listing } from './names.js';

/** Every name in an archive, and then the id of each image that has none. Artifacts are left out. */
export async function listImages(catalog: Catalog, members: Members): Promise<string[]> {
  if (catalog.format === 'classic') {
    return namesIn(catalog, async ({ config }) => {
      const bytes = await members.read(config, MAX_CONTENT_BYTES);
      return bytes && digestOf(bytes);
    });
  }
  const artifacts = new Set<string>();
  for (const entry of catalog.images) if (await isArtifact(entry, members)) artifacts.add(entry.digest);
  return namesIn(
    catalog,
    ({ digest }) => Promise.resolve(digest),
    ({ digest }) => !artifacts.has(digest),
  );
}

async function namesIn<T>(
  { names, unnamed }: Listing<T>,
  idOf: (image: T) => Promise<string | undefined>,
  isImage: (image: T) => boolean = () => true,
): Promise<string[]> {
  const ids = await Promise.all(unnamed.filter(isImage).map(idOf));
  const named = names.filter(({ image }) => isImage(image)).map(({ name }) => name);
  return unique([...named.sort(), ...ids.filter((id) => id !== undefined)]);
}
