import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import * as v from 'valibot';
import { PlacementError } from '../../errors.js';
import { type ContentKind, type Descriptor, MAX_CONTENT_BYTES, verifyContent } from '../../image/content.js';
import { isDigest } from '../../image/reference.js';
import { platformsOf } from '../../image/source.js';
import { indexOf, walkImage } from '../../image/walk.js';
import { compareText } from '../../util/data.js';
import { parseJsonFile } from '../../util/saved-text.js';
import { quote } from '../../util/text.js';
import { dockerFolder } from '../config/paths.js';
import type { FindImage, FoundImage } from './finder.js';
import { archiveError, openFolder, undefinedIfMissing } from './members.js';
import { ArchiveFault } from './tar/bytes.js';

const LISTS_AT_ONCE = 16;
const FILE_MANAGER_LITTER = /^(?:\.|thumbs\.db$|desktop\.ini$)/i;

const digest = v.custom<string>(isDigest);

const memberSchema = v.union([
  v.object({
    Descriptor: v.object({ digest, platform: v.optional(v.unknown()) }),
    Raw: v.nullish(v.string()),
  }),
  // The format that Docker wrote before 18.06.
  v.pipe(
    v.object({ Digest: digest, Platform: v.optional(v.unknown()) }),
    v.transform(({ Digest, Platform }) => ({ Descriptor: { digest: Digest, platform: Platform }, Raw: undefined })),
  ),
]);

export function manifestStoreFinder(directory = dockerFolder(process.env)): FindImage {
  const store = join(directory ?? '~/.docker', 'manifests');
  const limit = pLimit(LISTS_AT_ONCE);

  return async ({ image, reference }) => {
    const folder = join(store, image.replaceAll(':', '-').replaceAll('/', '_'));
    const byTag = reference !== undefined && reference.digest === undefined;
    try {
      const answer = byTag ? await limit(readList, folder, image) : undefined;
      if (answer) return answer;
    } catch (error) {
      throw archiveError(error, `read the manifest list ${folder}`, image);
    }
    const reason = byTag ? 'Make the list with `docker manifest create`' : 'It knows lists by name and tag only';
    throw new PlacementError('NOT_FOUND', `Cannot find ${image} in the manifest store ${store}. ${reason}.`, { image });
  };
}

async function readList(folder: string, image: string): Promise<FoundImage | undefined> {
  const files = (await readdir(folder).catch(undefinedIfMissing)) ?? [];
  const names = files.filter((name) => !FILE_MANAGER_LITTER.test(name)).sort(compareText);
  if (names.length === 0) return undefined;

  const { read } = await openFolder(folder);
  const entries: unknown[] = [];
  for (const name of names) {
    const member = v.safeParse(memberSchema, parseJsonFile((await read(name, MAX_CONTENT_BYTES)) ?? Buffer.of()));
    if (!member.success) {
      throw new ArchiveFault(`${quote(name)} is damaged. Run \`docker manifest rm\`, and create the list again`);
    }
    const { Descriptor, Raw } = member.output;
    if (Raw) verifyContent('manifest', Buffer.from(Raw, 'base64'), Descriptor.digest, image);
    entries.push(Descriptor);
  }

  // `walkImage` fetches a child only if its entry has no platform, and Docker keeps no configs here to learn one from.
  const fetch = (_kind: ContentKind, entry: Descriptor): Promise<never> =>
    Promise.reject(new ArchiveFault(`${entry.digest} has no platform. Set one with \`docker manifest annotate\``));
  const shape = await walkImage({ fetch }, indexOf(entries), { image });
  return { ...shape, platforms: platformsOf(shape.manifests), warnings: [] };
}
