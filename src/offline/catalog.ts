import * as v from 'valibot';
import { isFields, uniqueBy } from '../data.js';
import { type IndexEntry, parseManifest } from '../image/manifest.js';
import { manifestKind, OCI_INDEX } from '../image/media-types.js';
import { mayBeRunnable } from '../image/walk.js';
import { formatReference, type ImageReference, tryParseReference } from '../reference/reference.js';
import { ArchiveFault } from '../tar/fault.js';
import { parseJson, quote } from '../text.js';
import { DOCKER_LISTING, MAX_LISTING_BYTES, OCI_LISTING, type ReadMember } from './members.js';

/** Format 1.1 adds the file of verdicts. A bundle without verdicts stays at 1, so that earlier releases read it. */
export const BUNDLE_VERSIONS = { plain: '1', withVerdicts: '1.1' };
export const BUNDLE_VERSION_KEY = 'image-placement.bundle.version';
export const FULL_NAME_KEY = 'io.containerd.image.name';
export const REF_NAME_KEY = 'org.opencontainers.image.ref.name';

/** The images of one kind in an archive, and the names that lead to them. */
export interface Listing<T> {
  images: T[];
  /** By `registry/repository:tag`. */
  tagged: Map<string, T[]>;
  /** Whether some image has no repository in its name. */
  hasUnnamed: boolean;
}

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

interface Named<T> {
  image: T;
  id: string;
  names: ImageReference[];
  bareTag?: string | undefined;
}

const dockerListingSchema = v.array(
  v.object({
    Config: v.pipe(v.string(), v.nonEmpty()),
    RepoTags: v.nullish(v.array(v.string())),
    Layers: v.fallback(v.optional(v.array(v.string()), []), []),
    LayerSources: v.nullish(v.unknown()),
  }),
);

/** Works out which tool wrote the archive, and lists its images. `name` is for those that have none. */
export async function readCatalog(read: ReadMember, name: ImageReference | undefined): Promise<Catalog> {
  const index = await read(OCI_LISTING, MAX_LISTING_BYTES);
  const docker = await read(DOCKER_LISTING, MAX_LISTING_BYTES);
  const saved = docker && v.safeParse(dockerListingSchema, parseJson(docker), { abortEarly: true });
  if (saved && !saved.success) {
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
    return { format: 'classic', ...list(images, name) };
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
  return { format, hasVerdicts, ...list(indexEntries(index).flatMap(nameEntry), name) };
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
  const [fullName, refName] = [annotations[FULL_NAME_KEY], annotations[REF_NAME_KEY]].map((value) =>
    typeof value === 'string' ? value : undefined,
  );
  // A single word is a tag. If it counted as a name, `nginx:alpine` would be found for the image `alpine`.
  const bareTag = refName && !/[/:@]/.test(refName) ? refName : undefined;
  const names = [fullName, bareTag ? undefined : refName].flatMap((text) => tryParseReference(text ?? '') ?? []);
  // A named artifact is listed, so that its error can say what it is. An attestation is not, since it has its image's
  // name.
  const isArtifact = names.length > 0 && !entry.platform && manifestKind(entry.mediaType) !== undefined;
  return mayBeRunnable(entry) || isArtifact ? [{ image: entry, id: entry.digest, names, bareTag }] : [];
}

function list<T>(all: Named<T>[], given: ImageReference | undefined): Listing<T> {
  const unnamed = all.filter(({ names }) => names.length === 0);
  if (given) applyName(unnamed, given);

  const [byTag, byPin] = [new Map<string, Named<T>[]>(), new Map<string, Named<T>[]>()];
  for (const named of all) {
    for (const { digest, ...name } of named.names) {
      if (digest && !name.tag) continue;
      const [groups, key] = [digest ? byPin : byTag, formatReference(name)];
      const group = groups.get(key) ?? [];
      group.push(named);
      groups.set(key, group);
    }
  }
  const distinct = (group: Named<T>[]): T[] => uniqueBy(group, ({ id }) => id).map(({ image }) => image);
  return {
    images: distinct(all),
    // An entry named `app:1@digest` is also found as `app:1`, unless another entry has exactly that name.
    tagged: new Map([...byPin, ...byTag].map(([key, group]) => [key, distinct(group)])),
    hasUnnamed: !given && unnamed.length > 0,
  };
}

function applyName<T>(unnamed: Named<T>[], given: ImageReference): void {
  const { registry, repository, tag = 'latest' } = given;
  const isTaken = unnamed.some(({ bareTag }) => bareTag === tag);
  const isAlone = new Set(unnamed.map(({ id }) => id)).size === 1;
  for (const { names, bareTag } of unnamed) {
    if (bareTag) names.push({ registry, repository, tag: bareTag });
    if (!isTaken && (!bareTag || isAlone)) names.push({ registry, repository, tag });
  }
}
