import * as v from 'valibot';
import { systemCode } from '../../errors.js';
import { isDigest } from '../../image/reference.js';
import type { Deadline } from '../../util/abort.js';
import { listIn } from '../../util/data.js';
import { parseJson } from '../../util/text.js';
import { cannotCheck, type EntryParts, type ImageContent, type Layer, type LayerReader } from '../verify/content.js';
import type { ProgramQueue } from '../verify/queue.js';
import { archiveError } from './archive-error.js';
import type { Catalog } from './catalog.js';
import { blobPath, type StreamMember } from './members.js';
import { ArchiveFault } from './tar/fault.js';

/** What an archive must have for its images to be verified. */
export interface VerifiableArchive {
  path: string;
  stream: StreamMember;
  catalog: Catalog;
  declared: boolean;
  queue: ProgramQueue;
  /** What verifying has found, in this process or when the bundle was saved. */
  facts: Map<string, unknown>;
}

export function archiveContent(archive: VerifiableArchive, open: ImageContent['open'], image: string): ImageContent {
  const { path, facts, queue } = archive;
  const explain = (error: unknown): never => {
    throw error instanceof ArchiveFault || systemCode(error)
      ? archiveError(error, `read the archive ${path}`, image)
      : error;
  };
  async function readLayer({ digest, path: name }: Layer, read: LayerReader, deadline: Deadline): Promise<void> {
    const chunks = await archive.stream(name ?? blobPath(digest), deadline);
    if (chunks) return read(chunks);
    throw cannotCheck(
      archive.catalog.format === 'bundle'
        ? `the bundle ${path} has no layers, and no verdict on it. Save it with \`verify: 'content'\``
        : `the archive ${path} lacks its layer ${digest}. Save it again`,
    );
  }
  return {
    origin: path,
    queue,
    offersAbsent: archive.declared,
    isPresent: ({ present }) => Promise.resolve(present !== false),
    open: (entry, deadline) => open(entry, deadline).catch(explain),
    readLayer: (layer, read, deadline) => readLayer(layer, read, deadline).catch(explain),
    recall: (key, schema) => Promise.resolve(facts.has(key) ? v.parse(schema, facts.get(key)) : undefined),
    remember: (key, fact) => Promise.resolve(void facts.set(key, { ...fact })),
  };
}

/** A classic `docker save` has no manifest. Its config has the digest of each unpacked layer. */
export function classicParts(config: Uint8Array, paths: readonly string[]): EntryParts {
  const digests = listIn(parseJson(config), ['rootfs', 'diff_ids']).filter(isDigest);
  if (digests.length !== paths.length)
    throw cannotCheck('the archive and its config list different layers. Save it again');
  return { config, layers: digests.map((digest, at) => ({ digest, path: paths[at] })) };
}
