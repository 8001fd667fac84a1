import { hasCode, PlacementError } from '../errors.js';
import { type Content, type Descriptor, MAX_CONTENT_BYTES } from '../image/content.js';
import { walkImage } from '../image/walk.js';
import { ArchiveFault } from '../tar/fault.js';
import { blobPath, type ReadMember } from './members.js';

/**
 * Whether an entry of a layout is a signature, an attestation or some other thing that no node runs. Each tool marks
 * these in its own way, or not at all, so the manifest itself is read.
 */
export async function isArtifact(entry: Descriptor, read: ReadMember): Promise<boolean> {
  async function get({ digest, mediaType = '' }: Descriptor): Promise<Content> {
    const bytes = await read(blobPath(digest), MAX_CONTENT_BYTES);
    if (!bytes) throw new PlacementError('NOT_FOUND', `${digest} is missing.`);
    return { digest, mediaType, bytes };
  }
  try {
    await walkImage({ getManifest: get, getConfig: get }, await get(entry), { image: entry.digest });
    return false;
  } catch (error) {
    // A damaged image is still an image. Its fault is reported to whoever asks for it.
    if (error instanceof PlacementError || error instanceof ArchiveFault) return hasCode(error, 'NOT_AN_IMAGE');
    throw error;
  }
}
