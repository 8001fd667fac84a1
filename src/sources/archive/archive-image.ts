import { hasCode, PlacementError } from '../../errors.js';
import {
  type Content,
  type ContentReader,
  type Descriptor,
  MAX_CONTENT_BYTES,
  verifyContent,
} from '../../image/content.js';
import { type IndexEntry, parseManifest } from '../../image/manifest.js';
import { formatPlatform } from '../../image/platform.js';
import { digestOf } from '../../image/reference.js';
import { type ImageManifest, platformsOf } from '../../image/source.js';
import { type ImageShape, walkImage } from '../../image/walk.js';
import { cached, listIn, textIn } from '../../util/data.js';
import { listSome, parseJson, quote } from '../../util/text.js';
import { type EntryParts, openManifest } from '../verify/content.js';
import { archiveContent, classicParts, type VerifiableArchive } from './archive-content.js';
import { NotListed } from './archive-error.js';
import { indexOf, walkConfig } from './assemble.js';
import { verifyBundled } from './bundle-verdicts.js';
import type { ClassicImage } from './catalog.js';
import type { FoundImage, ImageQuery } from './finder.js';
import { type Identity, ImageIds } from './image-ids.js';
import { type LayerFiles, layerPaths, missingLayers } from './layers.js';
import { blobPath, type Members } from './members.js';
import type { Listing } from './names.js';

const NAMES_SHOWN = 5;

const classicIds = new WeakMap<object, ImageIds<ClassicImage>>();
const layoutIds = new WeakMap<object, ImageIds<IndexEntry>>();

export interface Archive extends VerifiableArchive, Members {}

interface Search extends Archive, ImageQuery {
  signal: AbortSignal | undefined;
}

type Found = ImageShape & {
  digest?: string;
  /** Needed for a single image whose manifest has no digest in the answer. */
  open?: () => Promise<EntryParts>;
  /** The files of such an image's layers. */
  layers?: readonly string[];
};

/** Finds an image in an archive's catalog, and gives the platforms that the archive offers for it. */
export async function findImage(
  archive: Archive,
  query: ImageQuery,
  signal: AbortSignal | undefined,
): Promise<FoundImage> {
  const search = { ...archive, ...query, signal };
  const { catalog } = archive;
  const { open, layers, ...found } = await (catalog.format === 'classic'
    ? findClassic(search, catalog)
    : findInLayout(search, catalog));
  const offersAll = archive.declared || catalog.format === 'bundle';
  const platforms = platformsOf(found.manifests.filter(({ present }) => offersAll || present));
  if (platforms.length === 0) {
    throw notFound(search, 'its index is there, but none of its platforms. Save it again, or pass `declared: true`');
  }
  const openEntry =
    open ?? (({ digest = '' }: ImageManifest) => openManifest(blobReader(search), digest, search.image));
  const content = archiveContent(archive, openEntry, search.image);
  if (catalog.format === 'bundle') return { ...found, platforms, warnings: [], content, verify: verifyBundled };
  const filesOf = async ({ platform, digest = '' }: ImageManifest): Promise<LayerFiles> => ({
    platform,
    paths: layers ?? layerPaths(await blobReader(search).getManifest({ digest })),
  });
  const files = await Promise.all(found.manifests.filter(({ present }) => present).map(filesOf));
  return { ...found, platforms, warnings: await missingLayers(files, archive, search.image), content };
}

async function findClassic(search: Search, listing: Listing<ClassicImage>): Promise<Found> {
  const { image, reference } = search;
  if (reference?.digest) {
    const advice = `Ask by tag, as \`pin: 'remove'\` does, or use a bundle`;
    throw notListed(search, `this kind of archive keeps no digests. ${advice}`);
  }
  const saved = reference ? tagged(search, listing) : await classicWithId(search, listing);
  if (reference && saved.length > 1)
    throw ambiguous(
      search,
      saved.map(({ config }) => config),
    );

  for (const { config: path, layers } of saved) {
    const named = digestInPath(path);
    const bytes = await search.read(path, MAX_CONTENT_BYTES);
    if (!bytes) throw notFound(search, `its config ${quote(path)} is missing. Save it again`);
    if (named) verifyContent('config', bytes, named, image);
    if (!reference && image !== digestOf(bytes)) continue;
    const manifests = await walkConfig(bytes, image);
    return {
      kind: 'manifest',
      manifests: manifests.map((manifest) => ({ ...manifest, present: true })),
      open: () => Promise.resolve().then(() => classicParts(bytes, layers)),
      layers,
    };
  }
  throw notListed(search, 'no image has that id');
}

function classicWithId(search: Search, listing: Listing<ClassicImage>): Promise<ClassicImage[]> {
  const { read } = search;
  async function identify({ config }: ClassicImage): Promise<Identity<ClassicImage>> {
    const named = digestInPath(config);
    if (named) return { id: named };
    const bytes = await read(config, MAX_CONTENT_BYTES);
    if (!bytes) throw notFound(search, `its config ${quote(config)} is missing`);
    return { id: digestOf(bytes) };
  }
  const ids = cached(classicIds, listing, () => new ImageIds(listing.images, ({ config }) => config, identify));
  return ids.candidates(search.image, search.signal);
}

/** Each tool spells a config's path in its own way, but nearly all put the digest in it. */
function digestInPath(path: string): string | undefined {
  const [, hex] = /(?:^|[/:])([0-9a-f]{64})(?:\.json)?$/.exec(path) ?? [];
  return hex && `sha256:${hex}`;
}

async function findInLayout(search: Search, listing: Listing<IndexEntry>): Promise<Found> {
  const { reference } = search;
  const reader = blobReader(search);
  if (!reference) return findById(search, listing);
  // A digest finds its image whatever the name is. It may also be the digest of one platform's manifest.
  const { digest } = reference;
  if (digest && !(await search.has(blobPath(digest))))
    throw notListed(search, `the manifest ${digest} is missing. Save the image again`);
  if (digest) return { digest, ...(await walk(search, await reader.getManifest({ digest }))) };

  const entries = tagged(search, listing);
  const [entry] = entries;
  if (entries.length > 1) return findSplit(search, entries);
  const root = await reader.getManifest(entry);
  const shape = await walk(search, root);
  if (search.catalog.format !== 'export' || shape.kind === 'index') return { digest: root.digest, ...shape };
  if (hasUncompressedLayer(root))
    return {
      ...shape,
      manifests: shape.manifests.map(withoutDigest),
      open: () => openManifest(reader, root.digest, search.image),
      layers: layerPaths(root),
    };
  // `docker save --platform` lists the entry of one platform, so the digest of the index is lost.
  return entry.platform ? shape : { digest: root.digest, ...shape };
}

/** Several entries of one name are one image only if each is for another platform. */
async function findSplit(search: Search, entries: IndexEntry[]): Promise<Found> {
  if (entries.every(({ platform }) => platform)) {
    const shape = await walk(search, indexOf(entries));
    const platforms = new Set(shape.manifests.map(({ platform }) => formatPlatform(platform)));
    if (platforms.size === shape.manifests.length) return shape;
  }
  const digests = entries.map(({ digest }) => digest);
  throw ambiguous(search, digests);
}

/** An id is the digest of a config or, in Docker's containerd store, of the top-level manifest. */
async function findById(search: Search, listing: Listing<IndexEntry>): Promise<Found> {
  const reader = blobReader(search);
  const top = listing.byId.get(search.image);
  if (top) return walk(search, await reader.getManifest(top));

  const hasConfig = await search.read(blobPath(search.image), MAX_CONTENT_BYTES);
  for (const entry of hasConfig ? await entriesWithId(search, listing) : []) {
    try {
      const content = await reader.getManifest(entry);
      const manifest = parseManifest(content, search.image);
      if (manifest.kind === 'image' && manifest.config.digest === search.image) return await walk(search, content);
    } catch (error) {
      if (!hasCode(error, 'NOT_FOUND')) throw error;
    }
  }
  throw notListed(search, 'no image has that id');
}

function entriesWithId(search: Search, listing: Listing<IndexEntry>): Promise<IndexEntry[]> {
  // The ids serve later callers too, so this caller's abort must not make a manifest look unreadable.
  const shared = { ...search, signal: undefined };
  async function identify(entry: IndexEntry): Promise<Identity<IndexEntry>> {
    if (!(await shared.has(blobPath(entry.digest)))) return {};
    const manifest = parseManifest(await blobReader(shared).getManifest(entry), shared.image);
    if (manifest.kind === 'index') return { children: manifest.entries };
    return manifest.kind === 'image' ? { id: manifest.config.digest } : {};
  }
  const ids = cached(layoutIds, listing, () => new ImageIds(listing.images, ({ digest }) => digest, identify));
  return ids.candidates(search.image, search.signal);
}

function walk(search: Search, root: Content): Promise<ImageShape> {
  const isAbsent = (): boolean => search.catalog.format === 'bundle';
  return walkImage(blobReader(search), root, { image: search.image, checkPresence: true, isAbsent });
}

function blobReader(search: Search): ContentReader {
  async function get(what: 'manifest' | 'config', { digest, mediaType = '' }: Descriptor): Promise<Content> {
    search.signal?.throwIfAborted();
    const bytes = await search.read(blobPath(digest), MAX_CONTENT_BYTES);
    if (!bytes) throw notFound(search, `the ${what} ${digest} is missing. Save the image again`);
    verifyContent(what, bytes, digest, search.image);
    return { digest, mediaType, bytes };
  }
  return { getManifest: (entry) => get('manifest', entry), getConfig: (entry) => get('config', entry) };
}

/**
 * Registries hold compressed layers. So a manifest with an uncompressed one was written by `docker save`, and no
 * registry has its digest.
 */
function hasUncompressedLayer({ bytes }: Content): boolean {
  return listIn(parseJson(bytes), ['layers']).some((layer) => textIn(layer, ['mediaType'])?.endsWith('.tar'));
}

function withoutDigest({ platform }: ImageManifest): ImageManifest {
  return { platform, present: true };
}

function tagged<T>(search: Search, listing: Listing<T>): [T, ...T[]] {
  const [first, ...others] = listing.tagged.get(search.image) ?? [];
  if (first !== undefined) return [first, ...others];
  const names: string[] = [];
  for (const name of listing.tagged.keys()) if (names.push(name) > NAMES_SHOWN) break;
  const holds =
    names.length > 0 ? `it holds ${listSome(names, NAMES_SHOWN, listing.tagged.size)}` : 'it names no image';
  throw notListed(search, listing.unnamed.length > 0 ? `${holds}. For an image with no name, pass \`name\`` : holds);
}

function ambiguous(search: Search, ids: readonly string[]): PlacementError {
  return notFound(search, `that name fits several images (${listSome(ids, NAMES_SHOWN)}). Ask by digest or image id`);
}

function notListed(search: Search, reason: string): PlacementError {
  return notFound(search, reason, NotListed);
}

function notFound({ image, path }: Search, reason: string, Class = PlacementError): PlacementError {
  return new Class('NOT_FOUND', `Cannot find ${image} in the archive ${path}: ${reason}.`, { image });
}
