import * as v from 'valibot';
import { PlacementError } from '../../errors.js';
import type { ContentReader } from '../../image/content.js';
import { parseManifest } from '../../image/manifest.js';
import { isDigest } from '../../image/reference.js';
import type { ImageManifest } from '../../image/source.js';
import type { Deadline } from '../../util/abort.js';
import { parseJson } from '../../util/text.js';
import { ProgramQueue } from './queue.js';

export interface Layer {
  digest: string;
  size?: number | undefined;
  /** Where a classic `docker save` keeps it. Its `digest` is then that of the unpacked tar. */
  path?: string | undefined;
}

/** What one entry of an image is made of. */
export interface EntryParts {
  config: Uint8Array;
  /** The base layer first. */
  layers: Layer[];
}

/** Reads a layer's bytes as they arrive. It may stop early. After a broken connection it is called again, from the start. */
export type LayerReader = (chunks: AsyncIterable<Uint8Array>) => Promise<void>;

/**
 * One image, as a source lets us check it. A method that fails with a `PlacementError` leaves the check unfinished,
 * unless the code is `DIGEST_MISMATCH`.
 */
export interface ImageContent {
  /** The registry or archive. */
  origin: string;
  queue: ProgramQueue;
  /** The source offers a platform even if its entry is missing. */
  offersAbsent?: boolean;
  /** The source has not been asked for the top manifest, whose digest it knew. */
  isFromCache?: boolean;
  isPresent(entry: ImageManifest, deadline: Deadline): Promise<boolean>;
  open(entry: ImageManifest, deadline: Deadline): Promise<EntryParts>;
  readLayer(layer: Layer, read: LayerReader, deadline: Deadline): Promise<void>;
  /** What `remember` was given for this key, perhaps by another process. */
  recall<T>(key: string, schema: v.GenericSchema<unknown, T>): Promise<T | undefined>;
  remember(key: string, fact: object): Promise<void>;
}

const layersSchema = v.object({
  layers: v.nullish(v.array(v.object({ digest: v.custom<string>(isDigest), size: v.nullish(v.number(), 0) })), []),
});

export async function openManifest(reader: ContentReader, digest: string, image: string): Promise<EntryParts> {
  const content = await reader.getManifest({ digest });
  const manifest = parseManifest(content, image);
  const parsed = v.safeParse(layersSchema, parseJson(content.bytes));
  if (manifest.kind !== 'image' || !parsed.success)
    throw cannotCheck('its manifest lists no config and layers that we can read');
  return { config: (await reader.getConfig(manifest.config)).bytes, layers: parsed.output.layers };
}

/** `reason` follows "could not be verified:". */
export function cannotCheck(reason: string): PlacementError {
  return new PlacementError('INVALID_MANIFEST', `${reason}.`);
}

/** For a source that knows an image's platforms, and holds nothing more. */
export function noContent(source: string): ImageContent {
  const refuse = (): Promise<never> =>
    Promise.reject(cannotCheck(`${source} does not show what an image holds. Use a registry or an archive`));
  return {
    origin: source,
    queue: new ProgramQueue(),
    isPresent: refuse,
    open: refuse,
    readLayer: refuse,
    recall: () => Promise.resolve(undefined),
    remember: () => Promise.resolve(),
  };
}
