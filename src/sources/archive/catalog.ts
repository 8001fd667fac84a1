import * as v from 'valibot';
import { hasCode, PlacementError } from '../../errors.js';
import { MAX_CONTENT_BYTES } from '../../image/content.js';
import { type IndexEntry, manifestKind, OCI_INDEX, parseManifest } from '../../image/manifest.js';
import { digestOf, formatReference, type ImageReference, tryParseReference } from '../../image/reference.js';
import { mayBeRunnable, walkImage } from '../../image/walk.js';
import { fieldOf, groupBy, isFields, textIn, unique, uniqueBy } from '../../util/data.js';
import { decodeFile, NOT_UTF_8 } from '../../util/saved-text.js';
import { parseJson, quote } from '../../util/text.js';
import {
  archiveStore,
  DOCKER_LISTING,
  MAX_LISTING_BYTES,
  type Members,
  OCI_LISTING,
  type ReadMember,
} from './members.js';
import { ArchiveFault } from './tar/bytes.js';

/** The format that we write. Format 1, which we still read, has no file of verdicts. */
export const BUNDLE_VERSION = '1.1';
export const BUNDLE_VERSION_KEY = 'image-placement.bundle.version';
export const FULL_NAME_KEY = 'io.containerd.image.name';
export const REF_NAME_KEY = 'org.opencontainers.image.ref.name';
const BASE_NAME_KEY = 'org.opencontainers.image.base.name';
const BASE_DIGEST_KEY = 'org.opencontainers.image.base.digest';

/** The paths of an image's files in a classic `docker save`. */
export interface ClassicImage {
  config: string;
  layers: string[];
}

export type Catalog =
  /** A classic `docker save`, which lists each image by the path of its config. It has no manifest from a registry. */
  | ({ format: 'classic' } & ImageList<ClassicImage>)
  /** An OCI layout. `export` means that `docker save` or containerd wrote it. */
  | ({ format: 'bundle' | 'layout' | 'export'; hasVerdicts: boolean } & ImageList<IndexEntry>);

const dockerListingSchema = v.array(
  v.object({
    Config: v.pipe(v.string(), v.nonEmpty()),
    RepoTags: v.nullish(v.array(v.string())),
    Layers: v.fallback(v.optional(v.array(v.string()), []), []),
    LayerSources: v.nullish(v.unknown()),
  }),
);

/** Works out which tool wrote the archive, and lists its images. `name` is for those that have none. */
export async function readCatalog(members: Members, name: ImageReference | undefined): Promise<Catalog> {
  const { read } = members;
  const index = await readListing(read, OCI_LISTING);
  const docker = await readListing(read, DOCKER_LISTING);
  const saved = docker && v.safeParse(dockerListingSchema, parseJson(docker), { abortEarly: true });
  if (saved && !saved.success) {
    if (!index && fieldOf(parseJson(docker), 'schemaVersion')) {
      throw new ArchiveFault(
        "it is in the `dir:` format of skopeo and Podman, which keeps no image's name. " +
          'Convert it with `skopeo copy --all dir:FOLDER oci-archive:images.tar:NAME:TAG`',
      );
    }
    throw new ArchiveFault(`its ${DOCKER_LISTING} is damaged, or not the list that \`docker save\` writes`);
  }

  // Docker 25 writes both formats, as containerd does. Only Docker's classic store adds `LayerSources` or
  // `repositories`.
  if (
    saved &&
    (!index || saved.output.some((image) => image.LayerSources) || (await read('repositories', MAX_LISTING_BYTES)))
  ) {
    const images = saved.output.map(({ Config, RepoTags, Layers }) => ({
      image: { config: Config, layers: Layers },
      id: Config,
      names: (RepoTags ?? []).flatMap((tag) => tryParseReference(tag) ?? []),
    }));
    return { format: 'classic', ...listByName(images, name) };
  }
  if (!index) {
    throw new ArchiveFault(
      `it has neither ${OCI_LISTING} nor ${DOCKER_LISTING}. ` +
        'Give a bundle, an OCI layout or the output of `docker save` (not `docker export`)',
    );
  }
  const version = bundleVersion(index);
  const format = version ? 'bundle' : saved ? 'export' : 'layout';
  const hasVerdicts = version === BUNDLE_VERSION;
  return { format, hasVerdicts, ...(await listEntries(indexEntries(index).flatMap(nameEntry), name, members)) };
}

/** Lists a layout's entries by name. Where an image and its signature or attestation share a name, only the image is kept. */
async function listEntries(
  entries: readonly NamedEntry<IndexEntry>[],
  name: ImageReference | undefined,
  members: Members,
): Promise<ImageList<IndexEntry>> {
  const listing = listByName(entries, name);
  const nameless = name ? entries.filter(({ names }) => names.length === 0).map(({ image }) => image) : [];
  const digests = new Set<string>();
  for (const sameName of [nameless, ...listing.tagged.values()].filter(({ length }) => length > 1)) {
    const areArtifacts = await Promise.all(sameName.map((entry) => isArtifact(entry, members)));
    if (areArtifacts.includes(false))
      for (const { digest } of sameName.filter((_, at) => areArtifacts[at])) digests.add(digest);
  }
  return digests.size === 0
    ? listing
    : listByName(
        entries.filter(({ id }) => !digests.has(id)),
        name,
      );
}

/**
 * Reads index.json or manifest.json as UTF-8. People edit them to name an image, so they may be in another encoding.
 */
async function readListing(read: ReadMember, name: string): Promise<Buffer | undefined> {
  const bytes = await read(name, MAX_LISTING_BYTES);
  const text = bytes && decodeFile(bytes);
  if (bytes && text === undefined) throw new ArchiveFault(`its ${name} is damaged, or ${NOT_UTF_8}`);
  return text === undefined ? undefined : Buffer.from(text);
}

function bundleVersion(index: Uint8Array): string | undefined {
  const document = parseJson(index);
  const version = isFields(document) && isFields(document.annotations) && document.annotations[BUNDLE_VERSION_KEY];
  if (!version) return undefined;
  if (version === '1' || version === BUNDLE_VERSION) return version;
  throw new ArchiveFault(
    `it is a bundle of format ${typeof version === 'string' ? quote(version) : 'unknown'}, ` +
      `and this release reads format 1 and ${BUNDLE_VERSION}. Upgrade image-placement`,
  );
}

function indexEntries(bytes: Uint8Array): IndexEntry[] {
  try {
    const index = parseManifest({ mediaType: OCI_INDEX, bytes }, OCI_LISTING);
    if (index.kind === 'index' && (index.entries.length > 0 || index.badFields.length === 0)) return index.entries;
  } catch {
    // The parser's error advises `overrides`, which does not help with a damaged archive.
  }
  throw new ArchiveFault(`its ${OCI_LISTING} is damaged, or not an OCI image index. Copy or save it again`);
}

function nameEntry(entry: IndexEntry): NamedEntry<IndexEntry>[] {
  const { annotations = {} } = entry;
  if ('io.containerd.manifest.subject' in annotations) return [];
  const [fullName, refName] = [textIn(annotations, [FULL_NAME_KEY]), textIn(annotations, [REF_NAME_KEY])];
  // A single word is a tag. If it counted as a name, `nginx:alpine` would be found for the image `alpine`.
  const bareTag = refName && !/[/:@]/.test(refName) ? refName : undefined;
  const names = [fullName, bareTag ? undefined : refName].flatMap((text) => tryParseReference(text ?? '') ?? []);
  // A named artifact is listed, so that its error can say what it is. An attestation is not, since it has its image's
  // name.
  const isNamedArtifact = names.length > 0 && !entry.platform && manifestKind(entry.mediaType) !== undefined;
  if (!mayBeRunnable(entry) && !isNamedArtifact) return [];
  const baseName = (fullName ?? refName) ? undefined : nameFromBase(entry);
  return [{ image: entry, id: entry.digest, names, bareTag, baseName }];
}

/**
 * Zarf puts an image's own name in `base.name`. Builders put the `FROM` image there, and its digest in `base.digest`.
 */
function nameFromBase({ annotations, digest }: IndexEntry): ImageReference | undefined {
  const isOwn = (textIn(annotations, [BASE_DIGEST_KEY]) ?? digest) === digest;
  return isOwn ? tryParseReference(textIn(annotations, [BASE_NAME_KEY]) ?? '') : undefined;
}

/** An entry of an archive, with every name that the archive gives it. */
interface NamedEntry<T> {
  image: T;
  id: string;
  names: ImageReference[];
  /** A tag with no repository. */
  bareTag?: string | undefined;
  /** Its `base.name` annotation. It may name the `FROM` image, so it loses to an entry that really has that name. */
  baseName?: ImageReference | undefined;
}

/** The images in an archive, and the names that lead to them. */
export interface ImageList<T> {
  images: T[];
  byId: Map<string, T>;
  /** By `registry/repository:tag`. */
  tagged: Map<string, T[]>;
  /** Each name in full, with any digest. */
  names: { name: string; image: T }[];
  /** The images that no name leads to. */
  unnamed: T[];
}

/** Indexes entries by name and id. `given` is the user's name for those that have none. */
function listByName<T>(entries: readonly NamedEntry<T>[], given: ImageReference | undefined): ImageList<T> {
  const all = entries.map((entry) => ({ ...entry, names: [...entry.names] }));
  if (given)
    applyName(
      all.filter(({ names }) => names.length === 0),
      given,
    );

  const own = all.flatMap((entry) => entry.names.map((name) => ({ name, entry })));
  const fromBase = all.flatMap((entry) => (entry.baseName ? { name: entry.baseName, entry } : []));
  const distinct = (group: readonly NamedEntry<T>[]): T[] => uniqueBy(group, ({ id }) => id).map(({ image }) => image);
  const tagged = new Map<string, T[]>();
  // Later groups overwrite earlier ones. So `app:1` finds an entry named `app:1@digest`, unless another is named
  // `app:1`.
  for (const claims of [fromBase, own]) {
    const pinned = claims.filter(({ name }) => name.digest && name.tag);
    for (const some of [pinned, claims.filter(({ name }) => !name.digest)]) {
      const groups = groupBy(some, ({ name }) => formatReference(name).replace(/@.*/, ''));
      for (const [key, group] of groups) tagged.set(key, distinct(group.map(({ entry }) => entry)));
    }
  }
  const names = [...own, ...fromBase];
  const namedIds = new Set(names.map(({ entry }) => entry.id));
  return {
    images: distinct(all),
    byId: new Map(all.toReversed().map(({ id, image }) => [id, image])),
    tagged,
    names: names.map(({ name, entry }) => ({ name: formatReference(name), image: entry.image })),
    unnamed: distinct(all.filter(({ id }) => !namedIds.has(id))),
  };
}

function applyName<T>(unnamed: NamedEntry<T>[], given: ImageReference): void {
  const { registry, repository, tag = 'latest' } = given;
  const isTaken = unnamed.some(({ bareTag }) => bareTag === tag);
  const isAlone = new Set(unnamed.map(({ id }) => id)).size === 1;
  for (const entry of unnamed) {
    const { names, bareTag } = entry;
    // The user has named the only image, so its `baseName` must be that of its `FROM` image.
    if (isAlone) entry.baseName = undefined;
    if (bareTag) names.push({ registry, repository, tag: bareTag });
    if (!isTaken && (!bareTag || isAlone)) names.push({ registry, repository, tag });
  }
}

/** The `kind` annotation of cosign and Hauler. */
const ATTACHMENT_KIND = /\/(?:sigs|atts|sboms|referrers)\b/;

/**
 * Whether an entry of a layout is a signature, an attestation or some other thing that no node runs. Most tools do not
 * mark these in the list, so the manifest itself is read.
 */
async function isArtifact(entry: IndexEntry, members: Members): Promise<boolean> {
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
    // A damaged image still counts as an image, so that asking for it reports the damage.
    return hasOtherLayers || hasCode(error, 'NOT_AN_IMAGE');
  }
}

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
  { names, unnamed }: ImageList<T>,
  idOf: (image: T) => Promise<string | undefined>,
  isImage: (image: T) => boolean = () => true,
): Promise<string[]> {
  const ids = await Promise.all(unnamed.filter(isImage).map(idOf));
  const named = names.filter(({ image }) => isImage(image)).map(({ name }) => name);
  return unique([...named.sort(), ...ids.filter((id) => id !== undefined)]);
}
