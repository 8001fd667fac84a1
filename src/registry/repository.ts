import { withDeadline } from '../abort.js';
import { isOutage, PlacementError } from '../errors.js';
import { header, tooLarge } from '../http/body.js';
import { isSuccess } from '../http/http-client.js';
import {
  type Content,
  type ContentReader,
  type Descriptor,
  manifestDigest,
  MAX_CONTENT_BYTES,
  verifyContent,
} from '../image/content.js';
import { DOCKER_CONFIG, MANIFEST_TYPES, OCI_CONFIG } from '../image/media-types.js';
import { isDigest } from '../reference/digest.js';
import type { CacheScope } from './cache.js';
import type { Limits } from './queue.js';
import type { Endpoint } from './route.js';
import type { Session } from './session.js';
import { refusal } from './status.js';

const ACCEPT = {
  manifest: MANIFEST_TYPES.join(', '),
  config: [OCI_CONFIG, DOCKER_CONFIG, '*/*'].join(', '),
};

type Kind = keyof typeof ACCEPT;

interface Fetched extends Omit<Content, 'digest'> {
  /** The digest header, which is only a claim. */
  announced: string | undefined;
  /** Whether the length was stated. */
  framed: boolean;
}

/** The verified manifests and configs of one repository, for the length of one look-up. */
export class Repository implements ContentReader {
  readonly #image: string;
  readonly #endpoint: Endpoint;
  readonly #session: Session;
  readonly #cache: CacheScope;
  readonly #limits: Limits;

  constructor(image: string, endpoint: Endpoint, session: Session, cache: CacheScope, limits: Limits) {
    this.#image = image;
    this.#endpoint = endpoint;
    this.#session = session;
    this.#cache = cache;
    this.#limits = limits;
  }

  getManifest(descriptor: Descriptor): Promise<Content> {
    return this.#byDigest('manifest', descriptor);
  }

  getConfig(descriptor: Descriptor): Promise<Content> {
    return this.#byDigest('config', descriptor);
  }

  /** The digest is our own hash of the bytes. The header only says which algorithm the registry knows them by. */
  async getTag(tag: string): Promise<Content> {
    const { bytes, mediaType, announced } = await this.#get('manifest', tag);
    const isSha512 = announced?.startsWith('sha512:') && manifestDigest(bytes, 'sha512') === announced;
    return this.#keep('manifest', { bytes, mediaType, digest: manifestDigest(bytes, isSha512 ? 'sha512' : 'sha256') });
  }

  /** The digest that one HEAD claims for a tag. `undefined` proves nothing, as many registries get HEAD wrong. */
  async claimedDigest(tag: string): Promise<string | undefined> {
    const { signal, deadline } = this.#limits;
    const ms = Math.max((deadline - performance.now()) / 2, 1);
    const request = {
      target: this.#path('manifest', tag),
      method: 'HEAD',
      accept: ACCEPT.manifest,
      maxBytes: MAX_CONTENT_BYTES,
    } as const;
    try {
      const slow = (): Error => new PlacementError('TIMEOUT', 'the HEAD request took too long.');
      const response = await withDeadline(ms, slow, signal, (inner) =>
        this.#session.request(request, { signal: inner, deadline: deadline - ms }),
      );
      const claimed = header(response, 'docker-content-digest');
      return isSuccess(response) && isDigest(claimed) ? claimed : undefined;
    } catch (error) {
      if (!signal.aborted && error instanceof PlacementError && isOutage(error)) return undefined;
      throw error;
    }
  }

  async #byDigest(kind: Kind, { digest, size = 0, mediaType }: Descriptor): Promise<Content> {
    const known = this.#cache.content(kind, digest);
    if (known) return known;
    if (size > MAX_CONTENT_BYTES) throw tooLarge(MAX_CONTENT_BYTES, this.#endpoint.host.name);
    let found = await this.#get(kind, digest);
    // A stream of no stated length that is cut off can look complete, and a mismatch allows no fallback.
    if (!found.framed && found.bytes.length < size) found = await this.#get(kind, digest);
    verifyContent(kind, found.bytes, digest, this.#image);
    return this.#keep(kind, {
      digest,
      bytes: found.bytes,
      mediaType: (kind === 'config' ? mediaType : undefined) ?? found.mediaType,
    });
  }

  async #get(kind: Kind, name: string): Promise<Fetched> {
    const request = {
      target: this.#path(kind, name),
      method: 'GET',
      accept: ACCEPT[kind],
      maxBytes: MAX_CONTENT_BYTES,
    } as const;
    const response = await this.#session.request(request, this.#limits);
    if (!isSuccess(response)) throw refusal(response, kind, this.#session.secrets);
    const [mediaType = ''] = (header(response, 'content-type') ?? 'application/octet-stream').split(';');
    return {
      bytes: response.body,
      mediaType: mediaType.trim().toLowerCase(),
      announced: header(response, 'docker-content-digest'),
      framed: header(response, 'content-length') !== undefined,
    };
  }

  #keep(kind: Kind, content: Content): Content {
    this.#cache.keepContent(kind, content);
    return content;
  }

  #path(kind: Kind, name: string): string {
    const { repository, mirrorOf } = this.#endpoint;
    const query = mirrorOf ? `?ns=${encodeURIComponent(mirrorOf)}` : '';
    return `/v2/${repository}/${kind === 'manifest' ? 'manifests' : 'blobs'}/${name}${query}`;
  }
}
