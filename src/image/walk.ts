import { hasCode, PlacementError, type Warning } from '../errors.js';
import { uniqueBy } from '../util/data.js';
import { listSome, printable } from '../util/text.js';
import { variantsOf } from './architecture.js';
import type { Content, ContentStore, Descriptor } from './content.js';
import {
  configPlatform,
  DOCKER_PLUGIN_CONFIG,
  type IndexEntry,
  invalidContent,
  isImageConfigType,
  isPlaceholder,
  type Manifest,
  manifestKind,
  OCI_INDEX,
  parseManifest,
  readPlatform,
} from './manifest.js';
import { formatPlatform, isKnownPlatform, type Platform } from './platform.js';
import { digestOf } from './reference.js';
import type { ImageManifest, ResolvedImage } from './source.js';

const MAX_INDEX_DEPTH = 4;
const MAX_CHILD_FETCHES = 256;
const CHILDREN_AT_ONCE = 8;
const MAX_FLAWS = 8;

export interface WalkOptions {
  /** The name for messages. */
  image: string;
  /**
   * Reads the manifest and config of every runnable entry, and sets `present` if both are there. Without this, only
   * what gives the platforms is read, and a missing document is an error.
   */
  checkPresence?: boolean;
  /** Confirms that a missing child with no declared platform is really gone. If so, it is a flaw and not an error. */
  isAbsent?: ((digest: string) => Promise<boolean> | boolean) | undefined;
}

/**
 * A fault in an image's manifests that did not stop the walk. `problem` completes a sentence that starts with the
 * image's name.
 */
export interface Flaw {
  code: 'ENTRY_IGNORED' | 'SIZE_MISMATCH' | 'PLATFORM_ABSENT';
  problem: string;
}

export interface ImageShape extends Pick<ResolvedImage, 'kind' | 'manifests'> {
  flaws?: Flaw[];
}

export function flawWarnings(flaws: readonly Flaw[] | undefined, image: string): Warning[] {
  return flaws?.map(({ code, problem }) => ({ code, message: `${image} ${problem}`, image })) ?? [];
}

interface Walk extends WalkOptions {
  store: Pick<ContentStore, 'fetch'>;
  fetches: number;
  flaws: Flaw[];
  /** Why the first entry was left out. This is thrown if no entry remains. */
  firstError?: PlacementError;
}

/** Follows a top-level manifest down to its runnable platforms. Every source uses this one walker. */
export async function walkImage(
  store: Pick<ContentStore, 'fetch'>,
  root: Content,
  options: WalkOptions,
): Promise<ImageShape> {
  const { image } = options;
  const walk: Walk = { store, fetches: 0, flaws: [], ...options };
  const manifest = parseManifest(root, image);
  const manifests = await visit(walk, manifest, root.digest, 1);
  if (manifests.length === 0) throw walk.firstError ?? notAnImage(manifest, image);
  const shape: ImageShape = {
    kind: manifest.kind === 'index' ? 'index' : 'manifest',
    manifests: uniqueBy(manifests, ({ platform, digest = '' }) => digest + formatPlatform(platform)),
    ...(walk.flaws.length > 0 && { flaws: uniqueBy(walk.flaws, ({ problem }) => problem).slice(0, MAX_FLAWS) }),
  };
  return withoutUnmatchedVariants(shape, image);
}

/**
 * Leaves out the entries of an index that no node pulls, such as linux/arm64/unknown. containerd and Docker take an entry
 * only if its variant is one that the node's CPU can run, and they know variants only for amd64, arm and arm64.
 */
export function withoutUnmatchedVariants(shape: ImageShape, image: string): ImageShape {
  const isUnmatched = ({ platform }: ImageManifest): boolean => {
    const { os, architecture, variant } = platform;
    return os === 'linux' && isKnownPlatform(platform) && !!variant && !variantsOf(architecture).includes(variant);
  };
  if (shape.kind !== 'index' || !shape.manifests.some(isUnmatched)) return shape;
  const names = shape.manifests.filter(isUnmatched).map(({ platform }) => formatPlatform(platform));
  const problem = `lists ${listSome(names, MAX_FLAWS)}, which no node pulls, because no runtime matches such a variant. Correct the variant in the index.`;
  const manifests = shape.manifests.filter((entry) => !isUnmatched(entry));
  if (manifests.length === 0) throw new PlacementError('NOT_AN_IMAGE', `${image} ${problem}`, { image });
  return { kind: 'index', manifests, flaws: [...(shape.flaws ?? []), { code: 'ENTRY_IGNORED', problem }] };
}

async function visit(walk: Walk, manifest: Manifest, digest: string, depth: number): Promise<ImageManifest[]> {
  if (manifest.kind === 'index') {
    for (const field of manifest.badFields.slice(0, MAX_FLAWS)) {
      ignoreEntry(
        walk,
        `its "${field}" is not valid`,
        invalidContent('manifest', `has no valid "${field}"`, walk.image),
      );
    }
    return visitIndex(walk, manifest.entries, depth);
  }
  const platform = await ownPlatform(walk, manifest);
  return platform ? [{ platform, digest, ...(walk.checkPresence && { present: true }) }] : [];
}

async function ownPlatform(walk: Walk, manifest: Manifest): Promise<Platform | undefined> {
  const { store, image } = walk;
  if (manifest.kind === 'schema1') return manifest.platform;
  if (manifest.kind !== 'image') return undefined;
  const config = await store.fetch('config', manifest.config);
  checkSize(walk, manifest.config, config);
  const platform = configPlatform(config.bytes, manifest.hasImageLayers, image);
  // A plugin is runnable but names no platform, so it gets an error code that a fallback can cover.
  if (!platform && manifest.config.mediaType === DOCKER_PLUGIN_CONFIG) {
    throw invalidContent('config', 'belongs to a plugin and names no platform', image);
  }
  return platform;
}

async function visitIndex(walk: Walk, all: readonly IndexEntry[], depth: number): Promise<ImageManifest[]> {
  if (depth > MAX_INDEX_DEPTH) throw tooLarge(walk, `nests indexes more than ${MAX_INDEX_DEPTH} deep`);
  const entries = all.filter(mayBeRunnable);
  walk.fetches += entries.filter((entry) => walk.checkPresence === true || !declaredPlatform(entry)).length;
  if (walk.fetches > MAX_CHILD_FETCHES) throw tooLarge(walk, `needs more than ${MAX_CHILD_FETCHES} child manifests`);

  const found: ImageManifest[][] = [];
  for (let start = 0; start < entries.length; start += CHILDREN_AT_ONCE) {
    const batch = entries.slice(start, start + CHILDREN_AT_ONCE);
    found.push(...(await Promise.all(batch.map((entry) => visitEntry(walk, entry, depth)))));
  }
  return found.flat();
}

async function visitEntry(walk: Walk, entry: IndexEntry, depth: number): Promise<ImageManifest[]> {
  const { digest } = entry;
  const platform = declaredPlatform(entry);
  if (platform && !walk.checkPresence) return [{ platform, digest }];
  try {
    const content = await walk.store.fetch('manifest', entry);
    const child = parseManifest(content, walk.image);
    // The signatures of a schema 1 manifest change with each request, and its size with them.
    if (child.kind !== 'schema1') checkSize(walk, entry, content);
    if (!platform) return await visit(walk, child, digest, depth + 1);
    // Runtimes choose by the index, so its platform counts even if the config names another.
    if (child.kind === 'image') checkSize(walk, child.config, await walk.store.fetch('config', child.config));
    return [{ platform, digest, present: true }];
  } catch (error) {
    if (hasCode(error, 'INVALID_MANIFEST'))
      return ignoreEntry(walk, `the manifest or config of ${digest} is not valid`, error);
    if (!hasCode(error, 'NOT_FOUND')) throw error;
    if (!platform && (await walk.isAbsent?.(digest))) {
      const problem = `lists an entry of unknown platform, ${digest}, which is missing. Push or copy the whole image again.`;
      walk.flaws.push({ code: 'PLATFORM_ABSENT', problem });
    } else if (!walk.checkPresence) throw error;
    walk.firstError ??= error;
    return platform ? [{ platform, digest, present: false }] : [];
  }
}

function ignoreEntry(walk: Walk, reason: string, error: PlacementError): [] {
  walk.firstError ??= error;
  const advice = 'If a node needs that entry, rebuild the image, or give its platforms in `overrides`.';
  walk.flaws.push({
    code: 'ENTRY_IGNORED',
    problem: `has an index entry that was left out, because ${reason}. ${advice}`,
  });
  return [];
}

/** A wrong size is only a warning, since the digest matched. But containerd refuses to pull such an image. */
function checkSize({ flaws }: Walk, { digest, size }: Descriptor, { bytes }: Content): void {
  if (size === undefined || size === bytes.length) return;
  const problem = `gives the size of ${digest} as ${size} bytes, but it has ${bytes.length}. Nodes may refuse to pull it: push it again.`;
  flaws.push({ code: 'SIZE_MISMATCH', problem });
}

function declaredPlatform(entry: IndexEntry): Platform | undefined {
  return manifestKind(entry.mediaType) === 'index' ? undefined : readPlatform(entry.platform);
}

export function mayBeRunnable({ mediaType, artifactType, annotations, platform }: IndexEntry): boolean {
  if (mediaType && !manifestKind(mediaType)) return false;
  if (artifactType && !isImageConfigType(artifactType) && platform?.architecture !== 'wasm') return false;
  return annotations?.['vnd.docker.reference.type'] !== 'attestation-manifest' && !isPlaceholder(platform);
}

function tooLarge({ image }: Walk, problem: string): PlacementError {
  return new PlacementError('TOO_LARGE', `${image} ${problem}. Give its platforms in \`overrides\`.`, {
    image,
  });
}

function notAnImage(manifest: Manifest | undefined, image: string): PlacementError {
  const found =
    manifest?.kind === 'artifact'
      ? `it is an artifact of type ${printable(manifest.artifactType)}`
      : `its ${manifest?.kind === 'index' ? 'index lists' : 'config names'} no runnable platform`;
  return new PlacementError('NOT_AN_IMAGE', `${image} is not a container image: ${found}. Check the name and tag.`, {
    image,
  });
}

/**
 * Builds an index of these entries, for a source that holds manifests without one. No registry has its digest, so that
 * must never be reported.
 */
export function indexOf(manifests: readonly unknown[], annotations?: Record<string, string>): Content {
  const bytes = Buffer.from(JSON.stringify({ schemaVersion: 2, mediaType: OCI_INDEX, manifests, annotations }));
  return { digest: digestOf(bytes), mediaType: OCI_INDEX, bytes };
}

/** The platform of an image that a source holds as a config with no manifest. */
export function platformFromConfig(config: Uint8Array, image: string): Platform {
  const platform = configPlatform(config, false, image);
  if (!platform) throw notAnImage(undefined, image);
  return platform;
}
