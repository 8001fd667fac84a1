import { PlacementError } from '../errors.js';
import { type Fields, getIn, isFields, listIn, textIn } from '../util/data.js';
import { parseJson } from '../util/text.js';
import { algorithmOf, type DigestAlgorithm, digestOf } from './reference.js';
import type { AbortOptions } from './source.js';

/** The limit for one manifest or config. */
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

/**
 * Hands out the manifests and configs of any image, as {@link RegistryClient} does.
 * @group Resolving images
 */
export interface ContentSource {
  /** Gets the manifest or index that a name points to. */
  getManifest(image: string, options?: AbortOptions): Promise<Content>;
  /** Gets a config from the image's repository. */
  getConfig(image: string, descriptor: Descriptor, options?: AbortOptions): Promise<Content>;
}

/** The same two methods, bound to one repository or archive. Both verify, and reject with `NOT_FOUND` for a gap. */
export interface ContentReader {
  getManifest(descriptor: Descriptor): Promise<Content>;
  getConfig(descriptor: Descriptor): Promise<Content>;
}

export function manifestDigest(bytes: Uint8Array, algorithm?: DigestAlgorithm): string {
  return digestOf(manifestPayload(bytes), algorithm);
}

/** The document that a descriptor carries, if it has one that matches its digest. */
export function embeddedBytes({ data, digest }: Descriptor): Uint8Array | undefined {
  const bytes = typeof data === 'string' ? Buffer.from(data, 'base64') : undefined;
  return bytes && digestOf(bytes, algorithmOf(digest)) === digest ? bytes : undefined;
}

export function verifyContent(what: 'manifest' | 'config', bytes: Uint8Array, digest: string, image: string): void {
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
