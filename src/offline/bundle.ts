import { raceAbort } from '../abort.js';
import { writeAtomically } from '../atomic-write.js';
import { compareText } from '../data.js';
import { moreImportant, PlacementError } from '../errors.js';
import {
  type Content,
  type ContentReader,
  type ContentSource,
  type Descriptor,
  manifestPayload,
  verifyContent,
} from '../image/content.js';
import { parseManifest } from '../image/manifest.js';
import { platformsOf } from '../image/source.js';
import { walkImage } from '../image/walk.js';
import type { Platform } from '../platform/platform.js';
import { algorithmOf } from '../reference/digest.js';
import { formatReference, type ImageReference, parseReference, qualifiedName } from '../reference/reference.js';
import { printable } from '../text.js';
import { archiveError, overLimit } from './archive-error.js';
import { indexOf } from './assemble.js';
import { BUNDLE_VERSION, BUNDLE_VERSION_KEY, FULL_NAME_KEY, REF_NAME_KEY } from './catalog.js';
import { blobPath, MAX_LISTING_BYTES, OCI_LISTING } from './members.js';
import { writeTar } from './tar.js';

/**
 * One image in a bundle.
 * @group Offline sources
 */
export interface SavedImage {
  /** Its name, fully qualified. */
  reference: string;
  /** The registry's top-level digest. */
  digest: string;
  /** Its runnable platforms. */
  platforms: Platform[];
}

interface Recording {
  source: ContentSource;
  signal: AbortSignal | undefined;
  /** By digest. */
  blobs: Map<string, Uint8Array>;
}

interface Recorded extends SavedImage {
  root: Descriptor;
}

export async function writeBundle(
  images: readonly string[],
  path: string,
  source: ContentSource,
  signal: AbortSignal | undefined,
  onDone: (image: string) => void,
): Promise<SavedImage[]> {
  const recording: Recording = { source, signal, blobs: new Map() };
  const byReference = new Map<string, Promise<Recorded>>();
  const failures = new Map<string, PlacementError>();

  const all = images.map(async (image) => {
    try {
      const reference = parseReference(image);
      const key = formatReference(reference);
      if (!byReference.has(key)) byReference.set(key, record(recording, reference));
      await byReference.get(key);
    } catch (error) {
      signal?.throwIfAborted();
      if (!(error instanceof PlacementError)) throw error;
      failures.set(image, error);
    }
    onDone(image);
  });
  await raceAbort(Promise.all(all), signal);
  if (failures.size > 0) throw notSaved(path, images, failures);

  const recorded = (await Promise.all(byReference.values())).sort((a, b) => compareText(a.reference, b.reference));
  try {
    await writeAtomically(path, encodeBundle(recorded, recording.blobs));
  } catch (error) {
    throw archiveError(error, `write the bundle ${path}`);
  }
  return recorded.map(({ reference, digest, platforms }) => ({ reference, digest, platforms }));
}

async function record({ source, signal, blobs }: Recording, reference: ImageReference): Promise<Recorded> {
  const image = formatReference(reference);
  const fetched = new Map<string, Promise<Content>>();

  function keep(what: 'manifest' | 'config', content: Content, digest: string): Content {
    // Signatures change with each request and are outside the digest, so a schema 1 manifest is kept without them.
    const bytes = what === 'manifest' ? manifestPayload(content.bytes) : content.bytes;
    verifyContent(what, bytes, digest, image);
    blobs.set(digest, bytes);
    return { digest, mediaType: content.mediaType, bytes };
  }
  function once(what: 'manifest' | 'config', digest: string, get: () => Promise<Content>): Promise<Content> {
    const content = fetched.get(digest) ?? get().then((got) => keep(what, got, digest));
    fetched.set(digest, content);
    return content;
  }
  const reader: ContentReader = {
    getManifest: ({ digest }) =>
      once('manifest', digest, () => source.getManifest(`${qualifiedName(reference)}@${digest}`, { signal })),
    getConfig: (config) => once('config', config.digest, () => source.getConfig(image, config, { signal })),
  };

  const top = await source.getManifest(image, { signal });
  const root = keep('manifest', top, reference.digest ?? top.digest);
  // A mirror may lack some platforms' manifests. That is fine only where the index itself names those platforms.
  const { manifests } = await walkImage(reader, root, { image });
  await walkImage(reader, root, { image, checkPresence: true });

  const { digest, bytes } = root;
  const descriptor = { mediaType: parseManifest(root, image).mediaType, digest, size: bytes.length };
  return { reference: image, digest, platforms: platformsOf(manifests), root: descriptor };
}

function encodeBundle(images: readonly Recorded[], blobs: ReadonlyMap<string, Uint8Array>): Uint8Array {
  const entries = images.map(({ reference, root }) => ({
    ...root,
    annotations: { [FULL_NAME_KEY]: reference, [REF_NAME_KEY]: reference },
  }));
  const index = indexOf(entries, { [BUNDLE_VERSION_KEY]: BUNDLE_VERSION }).bytes;
  if (index.length > MAX_LISTING_BYTES) throw overLimit('its list of images', MAX_LISTING_BYTES, '. Save several');

  const nothing = new Uint8Array();
  const members = new Map<string, Uint8Array>([
    ['oci-layout', Buffer.from('{"imageLayoutVersion":"1.0.0"}')],
    [OCI_LISTING, index],
    ['blobs/', nothing],
  ]);
  for (const [digest, bytes] of [...blobs].sort(([a], [b]) => compareText(a, b))) {
    members.set(`blobs/${algorithmOf(digest)}/`, nothing).set(blobPath(digest), bytes);
  }
  return writeTar(members);
}

function notSaved(
  path: string,
  images: readonly string[],
  failures: ReadonlyMap<string, PlacementError>,
): PlacementError {
  const errors = images.flatMap((image) => failures.get(image) ?? []);
  const { code, image } = errors.reduce(moreImportant);
  const lines = images.flatMap((name) => {
    const error = failures.get(name);
    // An invalid name may hold a password, which the error's own copy leaves out.
    return error ? `\n- ${printable(error.image ?? name, 1024)} (${error.code}): ${error.message}` : [];
  });
  return new PlacementError(
    code,
    `The bundle ${path} was not written, because ${errors.length} of ${images.length} images failed:${lines.join('')}`,
    { image, cause: new AggregateError(errors, 'The error of each image that failed.') },
  );
}
