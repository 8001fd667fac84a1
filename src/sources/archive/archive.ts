import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import * as v from 'valibot';
import { storedFindingSchema } from '../../image/finding.js';
import type { ImageReference } from '../../image/reference.js';
import { SharedWork, type Signal } from '../../util/abort.js';
import { parseJson } from '../../util/text.js';
import { ProgramQueue } from '../verify/context.js';
import { type Archive, findImage } from './archive-image.js';
import { type Catalog, listImages, readCatalog } from './catalog.js';
import type { FindImage } from './finder.js';
import {
  archiveError,
  LISTINGS,
  MAX_LISTING_BYTES,
  type Members,
  openFolder,
  type ReadMember,
  undefinedIfMissing,
  VERDICTS_FILE,
} from './members.js';
import { openTar } from './tar-members.js';
import { ArchiveFault } from './tar/bytes.js';

const FILES_AT_ONCE = 16;
const MAX_ATTEMPTS = 3;

interface Version {
  /** Where the layout is, if the archive is a folder. */
  folder: string | undefined;
  /** The sizes and times of the archive's files. It changes whenever the list of images may have changed. */
  stamp: string;
}

export interface ArchiveReader {
  find: FindImage;
  list: (signal: AbortSignal | undefined) => Promise<string[]>;
}

/** Lists an archive once for all callers, and again only when it has changed on disk. */
export function archiveReader(path: string, name: ImageReference | undefined, declared: boolean): ArchiveReader {
  const opening = new SharedWork<Archive>();
  const limit = pLimit(FILES_AT_ONCE);
  const queue = new ProgramQueue();
  let cached: { stamp: string; archive: Archive } | undefined;

  async function open({ folder, stamp }: Version, signal: Signal): Promise<Archive> {
    const opened = await (folder ? openFolder(folder) : openTar(path, signal));
    const members: Members = { ...opened, path, read: (member, maxBytes) => limit(opened.read, member, maxBytes) };
    const catalog = await readCatalog(members, name);
    const facts = await readVerdicts(members.read, catalog);
    const archive = { ...members, catalog, isBundle: catalog.format === 'bundle', declared, queue, facts };
    cached = { stamp, archive };
    return archive;
  }

  async function use<T>(
    work: (archive: Archive) => Promise<T>,
    signal: AbortSignal | undefined,
    image?: string,
  ): Promise<T> {
    for (let attempt = 1; ; attempt += 1) {
      let stamp: string | undefined;
      try {
        const version = await versionOf(path);
        stamp = version.stamp;
        const archive =
          cached?.stamp === stamp ? cached.archive : await opening.run(stamp, signal, (own) => open(version, own));
        return await work(archive);
      } catch (error) {
        signal?.throwIfAborted();
        // If the file was replaced during the call, the error says nothing about the new one, so try again.
        const now = await versionOf(path).catch(() => undefined);
        if (attempt === MAX_ATTEMPTS || now?.stamp === stamp) {
          throw archiveError(error, `read the archive ${path}`, image);
        }
      }
    }
  }

  return {
    find: (query, signal) => use((archive) => findImage(archive, query, signal), signal, query.image),
    list: (signal) => use((archive) => listImages(archive.catalog, archive), signal),
  };
}

async function versionOf(path: string): Promise<Version> {
  const own = await stat(path, { bigint: true });
  const isFolder = own.isDirectory();
  if (!isFolder && !own.isFile()) throw new ArchiveFault('it is not a regular file or a folder. Save it to a file');
  const isZarfPackage = isFolder && (await stat(join(path, 'zarf.yaml')).catch(undefinedIfMissing));
  const folder = isZarfPackage ? join(path, 'images') : path;
  const listings = (isFolder ? LISTINGS : []).map((name) =>
    stat(join(folder, name), { bigint: true }).catch(undefinedIfMissing),
  );
  const all = [own, ...(await Promise.all(listings))];
  return {
    folder: isFolder ? folder : undefined,
    stamp: all.map((s) => s && [s.dev, s.ino, s.size, s.mtimeNs, s.ctimeNs].join()).join(';'),
  };
}

// This is a stored format, which docs/formats.md describes. Later releases must still read it.
const verdictsSchema = v.record(v.pipe(v.string(), v.startsWith('program ')), storedFindingSchema);

/** A bundle has no layers, so it carries the verdicts that were reached when it was saved. */
async function readVerdicts(read: ReadMember, catalog: Catalog): Promise<Map<string, unknown>> {
  if (catalog.format === 'classic' || !catalog.hasVerdicts) return new Map();
  const parsed = v.safeParse(verdictsSchema, parseJson((await read(VERDICTS_FILE, MAX_LISTING_BYTES)) ?? ''));
  if (!parsed.success) throw new ArchiveFault(`its ${VERDICTS_FILE} is missing or damaged. Copy or save it again`);
  return new Map(Object.entries(parsed.output));
}
