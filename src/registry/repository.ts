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
import { algorithmOf, isDigest } from '../reference/digest.js';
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
    const { announced, ...found } = await this.#get('manifest', tag);
    const digest = manifestDigest(found.bytes, isDigest(announced) ? algorithmOf(announced) : undefined);
    return this.#keep('manifest', {
      ...found,
      digest: digest === announced || !digest.startsWith('sha512') ? digest : manifestDigest(found.bytes),
    });
  }

  /** Whether one HEAD confirms the digest. `false` proves nothing, as many registries get HEAD wrong. */
  async confirms(tag: string, digest: string): Promise<boolean> {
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
      return isSuccess(response) && header(response, 'docker-content-digest') === digest;
    } catch (error) {
      if (!signal.aborted && error instanceof PlacementError && isOutage(error)) return false;
      throw error;
    }
  }

  async #byDigest(kind: Kind, { digest, size = 0, mediaType }: Descriptor): Promise<Content> {
    const known = this.#cache.content(kind, digest);
    if (known) return known;
    if (size > MAX_CONTENT_BYTES) throw tooLarge(MAX_CONTENT_BYTES, this.#endpoint.host.name);
    const found = await this.#get(kind, digest);
    verifyContent(kind, found.bytes, digest, this.#image);
    return this.#keep(kind, {
      digest,
      bytes: found.bytes,
      mediaType: (kind === 'config' ? mediaType : undefined) ?? found.mediaType,
    });
  }

  async #get(kind: Kind, name: string): Promise<Omit<Content, 'digest'> & { announced: string | undefined }> {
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
