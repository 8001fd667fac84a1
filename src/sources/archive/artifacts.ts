import { hasCode, PlacementError } from '../../errors.js';
import { type IndexEntry, parseManifest } from '../../image/manifest.js';
import { walkImage } from '../../image/walk.js';
import { textIn } from '../../util/data.js';
import { archiveStore, type Members } from './members.js';
import { ArchiveFault } from './tar/fault.js';

/** The `kind` annotation of cosign and Hauler. */
const ATTACHMENT_KIND = /\/(?:sigs|atts|sboms|referrers)\b/;

/**
 * Whether an entry of a layout is a signature, an attestation or some other thing that no node runs. Most tools do not
 * mark these in the list, so the manifest itself is read.
 */
export async function isArtifact(entry: IndexEntry, members: Members): Promise<boolean> {
  if (ATTACHMENT_KIND.test(textIn(entry.annotations, ['kind']) ?? '')) return true;
  const store = archiveStore(members, entry.digest);
  let hasOtherLayers = false;
  try {
    const content = await store.fetch('manifest', entry);
    const manifest = parseManifest(content, entry.digest);
    hasOtherLayers = manifest.kind === 'image' && !manifest.hasImageLayers;
    await walkImage(store, content, { image: entry.digest });
    return false;
  } catch (error) {
    if (!(error instanceof PlacementError || error instanceof ArchiveFault)) throw error;
    // A damaged image is still an image. Its fault is reported to whoever asks for it.
    return hasOtherLayers || hasCode(error, 'NOT_AN_IMAGE');
  }
}
