import { manifestKind } from '../../image/media-types.js';
import type { Platform } from '../../image/platform.js';
import { type ImageReference, isDigest, qualifiedName, tryParseReference } from '../../image/reference.js';
import type { ImageManifest } from '../../image/source.js';
import { type ImageShape, platformFromConfig } from '../../image/walk.js';
import { fieldOf, type Fields, listIn, textIn, unique, valueAt } from '../../util/data.js';

// What an engine's description of an image says. Docker's classic image store holds one platform of an image. Its
// containerd store can hold several, and describes only the engine's own unless it is asked for `manifests`.

/** An image's id is the digest of its config in the classic store, and of its top-level manifest in the other. */
export function isInContainerdStore(details: Fields): boolean {
  const isOwnId = ({ digest }: ImageReference): boolean => digest === details.Id;
  return Boolean(details.Descriptor) || details.Os === '' || referencesIn(details, 'RepoDigests').some(isOwnId);
}

/** Gives `undefined` if the engine names no platform. */
export function readShape(details: Fields, image: string): ImageShape | undefined {
  const entries = imageEntries(details);
  if (entries.length === 0) {
    const { Os: os, Architecture: architecture, Variant: variant, OsVersion: version } = details;
    if (!os || !architecture) return undefined;
    const platform = platformIn({ os, architecture, variant, 'os.version': version }, image);
    return { kind: 'manifest', manifests: [{ platform }] };
  }
  const manifests: ImageManifest[] = [];
  for (const entry of entries) {
    const platform = [
      ['ImageData', 'Platform'],
      ['Descriptor', 'platform'],
    ]
      .map((path) => valueAt(entry, path))
      .find((one) => textIn(one, ['os']) && textIn(one, ['os']) !== 'unknown');
    const digest = textIn(entry, ['Descriptor', 'digest']);
    const fields = { ...(isDigest(digest) && { digest }), present: fieldOf(entry, 'Available') === true };
    if (platform) manifests.push({ platform: platformIn(platform, image), ...fields });
  }
  const isIndex = entries.length > 1 || manifestKind(textIn(details, ['Descriptor', 'mediaType'])) === 'index';
  return manifests.length > 0 ? { kind: isIndex ? 'index' : 'manifest', manifests } : undefined;
}

function imageEntries(details: Fields): unknown[] {
  return listIn(details, ['Manifests']).filter((entry) => fieldOf(entry, 'Kind') === 'image');
}

function platformIn(fields: unknown, image: string): Platform {
  return platformFromConfig(Buffer.from(JSON.stringify(fields)), image);
}

/** If an image was pulled by several digests, the engine does not say which one its tag has, so none is given. */
export function repositoryDigest(details: Fields, reference: ImageReference): string | undefined {
  const isOurs = (other: ImageReference | undefined): boolean =>
    !!other && qualifiedName(other) === qualifiedName(reference);
  // The containerd store lists a digest for every tag, also for a local build that no registry has.
  if (isInContainerdStore(details) && !wasPulled(details, isOurs)) return undefined;
  const digests = unique(
    referencesIn(details, 'RepoDigests').flatMap((other) => (isOurs(other) ? (other.digest ?? []) : [])),
  );
  return digests.length === 1 ? digests[0] : undefined;
}

function wasPulled(details: Fields, isOurs: (other: ImageReference | undefined) => boolean): boolean {
  // Newer engines say where an image came from.
  if (details.Identity) {
    return listIn(details, ['Identity', 'Pull']).some((pull) =>
      isOurs(tryParseReference(textIn(pull, ['Repository']) ?? '')),
    );
  }
  // A build holds every platform that it lists. A pull leaves out those of other machines.
  const isPartial = imageEntries(details).some((entry) => fieldOf(entry, 'Available') === false);
  return isPartial && referencesIn(details, 'RepoTags').every(isOurs);
}

function referencesIn(details: Fields, field: string): ImageReference[] {
  return listIn(details, [field]).flatMap((text) => (typeof text === 'string' ? (tryParseReference(text) ?? []) : []));
}
