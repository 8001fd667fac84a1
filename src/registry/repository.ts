import { Deadline } from '../deadline.js';
import { isOutage, PlacementError } from '../errors.js';
import { header, readAtMost, tooLarge } from '../http/body.js';
import { type HttpRequest, isSuccess, type Send } from '../http/send.js';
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
import type { Attempt } from './endpoints.js';
import { requestFailure } from './status.js';

const ACCEPT = {
  manifest: MANIFEST_TYPES.join(', '),
  config: [OCI_CONFIG, DOCKER_CONFIG, '*/*'].join(', '),
};

const readContent = readAtMost(MAX_CONTENT_BYTES);

type ContentKind = keyof typeof ACCEPT;

interface Fetched extends Omit<Content, 'digest'> {
  /** The digest header, which is only a claim. */
  announced: string | undefined;
  /** Whether the length was stated. */
  framed: boolean;
}

/** The verified manifests and configs of one repository, for the length of one look-up. */
export class Repository implements ContentReader {
  readonly #send: Send;

  constructor(
    private readonly image: string,
    private readonly cache: CacheScope,
    private readonly attempt: Attempt,
  ) {
    this.#send = attempt.endpoint.host.sendFor(attempt.session, attempt.endpoint.mirrorOf !== undefined);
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
    const { deadline } = this.attempt;
    const limit = new Deadline(Math.max(deadline.remainingMs / 2, 1), deadline.askedAt);
    const stopSharing = limit.sharePauses(deadline);
    try {
      const response = await limit.run(this.attempt.endpoint.host.timedOut, deadline, () =>
        this.#send(this.#request('HEAD', 'manifest', tag), limit),
      );
      const claimed = header(response, 'docker-content-digest');
      return isSuccess(response) && isDigest(claimed) ? claimed : undefined;
    } catch (error) {
      if (!deadline.aborted && error instanceof PlacementError && isOutage(error)) return undefined;
      throw error;
    } finally {
      stopSharing();
    }
  }

  async #byDigest(kind: ContentKind, { digest, size = 0, mediaType }: Descriptor): Promise<Content> {
    const known = this.cache.content(kind, digest);
    if (known) return known;
    if (size > MAX_CONTENT_BYTES) throw tooLarge(MAX_CONTENT_BYTES, this.attempt.endpoint.host.name);
    let found = await this.#get(kind, digest);
    // A stream of no stated length that is cut off can look complete, and a mismatch allows no fallback.
    if (!found.framed && found.bytes.length < size) found = await this.#get(kind, digest);
    verifyContent(kind, found.bytes, digest, this.image);
    return this.#keep(kind, {
      digest,
      bytes: found.bytes,
      mediaType: (kind === 'config' ? mediaType : undefined) ?? found.mediaType,
    });
  }

  async #get(kind: ContentKind, name: string): Promise<Fetched> {
    const response = await this.#send(this.#request('GET', kind, name), this.attempt.deadline);
    if (!isSuccess(response)) throw requestFailure(response, kind, this.attempt.session.secrets);
    const [mediaType = ''] = (header(response, 'content-type') ?? 'application/octet-stream').split(';');
    return {
      bytes: response.body,
      mediaType: mediaType.trim().toLowerCase(),
      announced: header(response, 'docker-content-digest'),
      framed: header(response, 'content-length') !== undefined,
    };
  }

  #keep(kind: ContentKind, content: Content): Content {
    this.cache.setContent(kind, content);
    return content;
  }

  #request(method: 'GET' | 'HEAD', kind: ContentKind, name: string): HttpRequest {
    const { host, repository, mirrorOf } = this.attempt.endpoint;
    const query = mirrorOf ? `?ns=${encodeURIComponent(mirrorOf)}` : '';
    const target = `/v2/${repository}/${kind === 'manifest' ? 'manifests' : 'blobs'}/${name}${query}`;
    return {
      server: host.server,
      target,
      method,
      accept: ACCEPT[kind],
      read: readContent,
      secrets: this.attempt.session.secrets,
    };
  }
}
