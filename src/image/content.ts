import { PlacementError } from '../errors.js';
import { type Fields, getIn, isFields, listIn, textIn } from '../util/data.js';
import { parseJson } from '../util/text.js';
import { algorithmOf, type DigestAlgorithm, digestOf } from './reference.js';

/** The size limit for one manifest or config. */
export const MAX_CONTENT_BYTES = 4 * 1024 * 1024;

/**
 * A manifest or a config, whose bytes have been checked against its digest.
 * @group Resolving images
 */
export interface Content {
  /** The digest of the bytes. */
  digest: string;
  /** The media type, without parameters. */
  mediaType: string;
  /** The document, exactly as it is stored. */
  bytes: Uint8Array;
}

/**
 * How one document points to another.
 * @group Resolving images
 */
export interface Descriptor {
  /** The digest of the document. */
  digest: string;
  /** Its media type. */
  mediaType?: string | undefined;
  /** Its length in bytes. */
  size?: number | undefined;
  /** The document itself, in base64. It is used if it matches the digest. */
  data?: string | undefined;
}

export type ContentKind = 'manifest' | 'config';

export interface Layer {
  digest: string;
  size?: number | undefined;
  /** The layer's file in a classic `docker save`. If it is set, `digest` is that of the unpacked tar. */
  path?: string | undefined;
}

/** Reads a layer as it arrives, and may stop early. If the connection breaks, it is called again from the start. */
export type LayerReader = (chunks: AsyncIterable<Uint8Array>) => Promise<void>;

/** The content of one repository or archive. Walking, verifying and saving an image all read through this. */
export interface ContentStore {
  /** Gives a manifest or config that matches its digest. Rejects with `NOT_FOUND` if the store lacks it. */
  fetch(kind: ContentKind, descriptor: Descriptor): Promise<Content>;
  /** Streams a layer, which may be too large to hold. The reader checks its digest. */
  readLayer(layer: Layer, read: LayerReader): Promise<void>;
}

export function manifestDigest(bytes: Uint8Array, algorithm?: DigestAlgorithm): string {
  return digestOf(manifestPayload(bytes), algorithm);
}

/** The bytes in a descriptor's `data` field, if they match its digest. */
export function embeddedBytes({ data, digest }: Descriptor): Uint8Array | undefined {
  const bytes = typeof data === 'string' ? Buffer.from(data, 'base64') : undefined;
  return bytes && digestOf(bytes, algorithmOf(digest)) === digest ? bytes : undefined;
}

export function verifyContent(what: ContentKind, bytes: Uint8Array, digest: string, image: string): void {
  const actual = digestOf(what === 'manifest' ? manifestPayload(bytes) : bytes, algorithmOf(digest));
  if (actual !== digest) throw digestMismatch(what, digest, actual, image);
}

export function digestMismatch(what: string, digest: string, actual: string, image: string): PlacementError {
  return new PlacementError(
    'DIGEST_MISMATCH',
    `The ${what} of ${image} should have the digest ${digest}, but its bytes have ${actual}. ` +
      'It was damaged or altered; check the storage and any proxy in between.',
    { image },
  );
}

/** The bytes that a manifest's digest covers: all of them, except the signatures of a schema 1 manifest. */
export function manifestPayload(bytes: Uint8Array): Uint8Array {
  const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  const document = buffer.includes('"signatures"') ? parseJson(bytes) : undefined;
  if (getIn(document, ['schemaVersion']) !== 1) return bytes;
  const header = parseJson(Buffer.from(textIn(listIn(document, ['signatures']), [0, 'protected']) ?? '', 'base64url'));
  const { formatLength, formatTail } = isFields(header) ? header : ({} as Fields);
  if (typeof formatLength !== 'number' || typeof formatTail !== 'string') return bytes;
  return Buffer.concat([buffer.subarray(0, formatLength), Buffer.from(formatTail, 'base64url')]);
}
