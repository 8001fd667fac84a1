import { hasCode, PlacementError } from '../../errors.js';
import { type Content, type Descriptor, MAX_CONTENT_BYTES } from '../../image/content.js';
import { type IndexEntry, parseManifest } from '../../image/manifest.js';
import { walkImage } from '../../image/walk.js';
import { textIn } from '../../util/data.js';
import { blobPath, type ReadMember } from './members.js';
import { ArchiveFault } from './tar/fault.js';

/** The `kind` annotation of cosign and Hauler. */
const ATTACHMENT_KIND = /\/(?:sigs|atts|sboms|referrers)\b/;

/**
 * Whether an entry of a layout is a signature, an attestation or some other thing that no node runs. Most tools do not
 * mark these in the list, so the manifest itself is read.
 */
export async function isArtifact(entry: IndexEntry, read: ReadMember): Promise<boolean> {
  if (ATTACHMENT_KIND.test(textIn(entry.annotations, ['kind']) ?? '')) return true;
  async function get({ digest, mediaType = '' }: Descriptor): Promise<Content> {
    const bytes = await read(blobPath(digest), MAX_CONTENT_BYTES);
    if (!bytes) throw new PlacementError('NOT_FOUND', `${digest} is missing.`);
    return { digest, mediaType, bytes };
  }
  let hasOtherLayers = false;
  try {
    const content = await get(entry);
    const manifest = parseManifest(content, entry.digest);
    hasOtherLayers = manifest.kind === 'image' && !manifest.hasImageLayers;
    await walkImage({ getManifest: get, getConfig: get }, content, { image: entry.digest });
    return false;
  } catch (error) {
    if (!(error instanceof PlacementError || error instanceof ArchiveFault)) throw error;
    // A damaged image is still an image. Its fault is reported to whoever asks for it.
    return hasOtherLayers || hasCode(error, 'NOT_AN_IMAGE');
  }
}
