import * as v from 'valibot';
import { type IndexEntry, parseManifest } from '../../image/manifest.js';
import { manifestKind, OCI_INDEX } from '../../image/media-types.js';
import { type ImageReference, tryParseReference } from '../../image/reference.js';
import { mayBeRunnable } from '../../image/walk.js';
import { fieldOf, isFields, textIn } from '../../util/data.js';
import { decodeFile, NOT_UTF_8 } from '../../util/saved-text.js';
import { parseJson, quote } from '../../util/text.js';
import { isArtifact } from './artifacts.js';
import { DOCKER_LISTING, MAX_LISTING_BYTES, type Members, OCI_LISTING, type ReadMember } from './members.js';
import { listByName, type Listing, type Named } from './names.js';
import { ArchiveFault } from './tar/fault.js';

/** Format 1.1 adds the file of verdicts. A bundle without verdicts stays at 1, so that earlier releases read it. */
export const BUNDLE_VERSIONS = { plain: '1', withVerdicts: '1.1' };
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
  | ({ format: 'classic' } & Listing<ClassicImage>)
  /** `export` is a layout that `docker save` or containerd wrote. */
  | ({ format: 'bundle' | 'layout' | 'export'; hasVerdicts: boolean } & Listing<IndexEntry>);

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

  // Docker 25 writes an OCI layout beside the classic format. These two signs tell it from containerd's export.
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
  const hasVerdicts = version === BUNDLE_VERSIONS.withVerdicts;
  return { format, hasVerdicts, ...(await listEntries(indexEntries(index).flatMap(nameEntry), name, members)) };
}

/** Lists a layout's entries by name. Where an image and its signature or attestation share a name, only the image is kept. */
async function listEntries(
  entries: readonly Named<IndexEntry>[],
  name: ImageReference | undefined,
  members: Members,
): Promise<Listing<IndexEntry>> {
  const listing = listByName(entries, name);
  const nameless = name ? entries.filter(({ names }) => names.length === 0).map(({ image }) => image) : [];
  const digests = new Set<string>();
  for (const rivals of [nameless, ...listing.tagged.values()].filter(({ length }) => length > 1)) {
    const verdicts = await Promise.all(rivals.map((entry) => isArtifact(entry, members)));
    if (verdicts.includes(false)) for (const { digest } of rivals.filter((_, at) => verdicts[at])) digests.add(digest);
  }
  return digests.size === 0
    ? listing
    : listByName(
        entries.filter(({ id }) => !digests.has(id)),
        name,
      );
}

/** People edit these two files, to name an image. Gives the content in UTF-8. */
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
  if (version === BUNDLE_VERSIONS.plain || version === BUNDLE_VERSIONS.withVerdicts) return version;
  throw new ArchiveFault(
    `it is a bundle of format ${typeof version === 'string' ? quote(version) : 'unknown'}, ` +
      `and this release reads format ${BUNDLE_VERSIONS.plain} and ${BUNDLE_VERSIONS.withVerdicts}. Upgrade image-placement`,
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

function nameEntry(entry: IndexEntry): Named<IndexEntry>[] {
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

/** Zarf puts an image's own name in this annotation. Builders put its `FROM` there, with that image's digest beside it. */
function nameFromBase({ annotations, digest }: IndexEntry): ImageReference | undefined {
  const isOwn = (textIn(annotations, [BASE_DIGEST_KEY]) ?? digest) === digest;
  return isOwn ? tryParseReference(textIn(annotations, [BASE_NAME_KEY]) ?? '') : undefined;
}
