import { type Content, manifestDigest } from '../image/content.js';
import { type DigestAlgorithm, digestOf } from '../image/reference.js';

/** Bytes and text are stored as they are; anything else as JSON. */
export type Storable = Uint8Array | string | object;

export interface StoredDescriptor {
  mediaType: string;
  digest: string;
  size: number;
}

/** The content of one repository. */
export class StoredRepository {
  /** By tag and by digest. */
  readonly manifests = new Map<string, Content>();
  readonly blobs = new Map<string, Uint8Array>();

  putBlob(document: Storable, mediaType: string, algorithm?: DigestAlgorithm): StoredDescriptor {
    const bytes = toBytes(document);
    const digest = digestOf(bytes, algorithm);
    this.blobs.set(digest, bytes);
    return { mediaType, digest, size: bytes.length };
  }

  putManifest(
    document: Storable,
    mediaType: string,
    { tag, algorithm }: { tag?: string | undefined; algorithm?: DigestAlgorithm | undefined } = {},
  ): StoredDescriptor {
    const bytes = toBytes(document);
    const content = { mediaType, digest: manifestDigest(bytes, algorithm), bytes };
    this.manifests.set(content.digest, content);
    if (tag !== undefined) this.manifests.set(tag, content);
    return { mediaType, digest: content.digest, size: bytes.length };
  }
}

export class Store {
  readonly #repositories = new Map<string, StoredRepository>();

  find(name: string): StoredRepository | undefined {
    return this.#repositories.get(name);
  }

  /** Creates the repository if it is new. */
  open(name: string): StoredRepository {
    const repository = this.find(name) ?? new StoredRepository();
    this.#repositories.set(name, repository);
    return repository;
  }
}

export function toBytes(document: Storable): Uint8Array {
  if (document instanceof Uint8Array) return document;
  return Buffer.from(typeof document === 'string' ? document : JSON.stringify(document));
}
