import { isOutage } from '../../errors.js';
import { header, readDocument, tooLarge } from '../../http/body.js';
import { RetryableError } from '../../http/failure.js';
import type { DispatchResponse } from '../../http/dispatcher.js';
import { type HttpRequest, type HttpResponse, isSuccess, type Send } from '../../http/send.js';
import {
  type Content,
  type ContentKind,
  type ContentStore,
  type Descriptor,
  embeddedBytes,
  type Layer,
  type LayerReader,
  manifestDigest,
  MAX_CONTENT_BYTES,
  verifyContent,
} from '../../image/content.js';
import { DOCKER_CONFIG, MANIFEST_TYPES, OCI_CONFIG } from '../../image/manifest.js';
import { isDigest } from '../../image/reference.js';
import { Deadline } from '../../util/abort.js';
import type { CacheScope } from './cache.js';
import type { Attempt } from './endpoints.js';
import { readWarnings, requestFailure } from './status.js';
import { tokenValue } from './tokens.js';

const GENERIC_TYPE = 'application/octet-stream';
const ACCEPT = {
  manifest: MANIFEST_TYPES.join(', '),
  config: [OCI_CONFIG, DOCKER_CONFIG, '*/*'].join(', '),
  layer: '*/*',
  tags: 'application/json, */*',
};

/** A configured header that is shorter than this is no secret, and hiding it would garble messages. */
const MIN_SECRET_LENGTH = 6;

interface Fetched extends Omit<Content, 'digest'> {
  /** The Docker-Content-Digest header, which is not trusted. */
  announced: string | undefined;
}

/** One repository at one endpoint, for the length of one look-up. Manifests and configs are checked and cached. */
export class Repository implements ContentStore {
  /** What the registry has said in `Warning` headers. */
  readonly notices = new Set<string>();
  readonly #send: Send;

  constructor(
    private readonly image: string,
    private readonly cache: CacheScope,
    readonly attempt: Attempt,
    private readonly checkHost: HttpRequest['checkHost'],
  ) {
    const { endpoint, session } = attempt;
    this.#send = endpoint.host.sendFor(session, endpoint.isMirror);
    for (const text of Object.values(endpoint.settings?.headers ?? {}).flatMap(headerSecrets)) {
      if (text.length >= MIN_SECRET_LENGTH) session.secrets.add(text);
    }
  }

  /** False once a redirect has used another registry's login, because the cache's key does not include that login. */
  get isCacheable(): boolean {
    return !this.attempt.session.usedRedirectLogin;
  }

  async fetch(kind: ContentKind, descriptor: Descriptor): Promise<Content> {
    const { digest, size, mediaType } = descriptor;
    const known = this.cache.content(kind, digest);
    if (known) return known;
    const embedded = embeddedBytes(descriptor);
    if (embedded) return { digest, bytes: embedded, mediaType: mediaType ?? GENERIC_TYPE };
    if ((size ?? 0) > MAX_CONTENT_BYTES) throw tooLarge(MAX_CONTENT_BYTES, this.attempt.endpoint.host.name);
    const found = await this.#get(kind, digest, size);
    verifyContent(kind, found.bytes, digest, this.image);
    const type = (kind === 'config' ? mediaType : undefined) ?? found.mediaType;
    return this.#keep(kind, { digest, bytes: found.bytes, mediaType: type });
  }

  /** Gets a tag's manifest and computes its digest. The digest header only chooses the algorithm. */
  async getTag(tag: string): Promise<Content> {
    const { bytes, mediaType, announced } = await this.#get('manifest', tag);
    const isSha512 = announced?.startsWith('sha512:') && manifestDigest(bytes, 'sha512') === announced;
    return this.#keep('manifest', { digest: manifestDigest(bytes, isSha512 ? 'sha512' : 'sha256'), bytes, mediaType });
  }

  /**
   * Asks for a tag's digest with a HEAD. Many registries get HEAD wrong, so `undefined` does not mean that the tag is
   * missing.
   */
  async claimedDigest(tag: string): Promise<string | undefined> {
    const { deadline, endpoint } = this.attempt;
    // The HEAD has a separate time limit, so that a GET after it still has the full time. The limit is short, to
    // replace a dead connection soon, unless the host is known to be slow.
    const limitMs = Math.max(deadline.remainingMs / 4, 2 * endpoint.host.latestRequestMs);
    const limit = new Deadline(Math.min(limitMs, deadline.remainingMs), deadline.askedAt);
    deadline.pause();
    try {
      const response = await limit.run(endpoint.host.timedOut, deadline, () =>
        this.#ask({ ...this.#request('HEAD', 'manifest', tag), effort: 'replaceable' }, limit),
      );
      const claimed = header(response, 'docker-content-digest');
      return isSuccess(response) && isDigest(claimed) ? claimed : undefined;
    } catch (error) {
      // A GET would meet the same rate limit, and differs only in having the time for a longer wait.
      const isLimited =
        error instanceof RetryableError && error.code === 'RATE_LIMITED' && (error.waitMs ?? 0) < limit.remainingMs;
      if (!deadline.aborted && isOutage(error) && !isLimited) return undefined;
      throw error;
    } finally {
      deadline.resume();
    }
  }

  /**
   * Rejects with `NOT_FOUND` if a manifest is missing now. Many registries get HEAD wrong, so a GET confirms a HEAD that
   * was refused. It does not follow a rate limit or a server error, because a GET counts as a pull.
   */
  async confirmManifest(digest: string, how: { isOptional: boolean; trustsHead: boolean }): Promise<void> {
    const { deadline, session } = this.attempt;
    const request = this.#request('HEAD', 'manifest', digest);
    if (how.isOptional) request.effort = 'optional';
    let response = await this.#ask(request, deadline);
    const isSettled = isSuccess(response) || (how.trustsHead && response.status === 404);
    if (!isSettled) response = await this.#ask({ ...request, method: 'GET' }, deadline);
    if (!isSuccess(response)) throw requestFailure(response, request, 'manifest', session.loginSource);
  }

  /** The look-up's time limit covers only the wait for the reply. The caller limits the time spent reading. */
  async readLayer({ digest }: Layer, read: LayerReader): Promise<void> {
    const { deadline, endpoint, session } = this.attempt;
    async function* bodyChunks({ body }: DispatchResponse): AsyncGenerator<Uint8Array> {
      for await (const chunk of body) {
        endpoint.host.queue.noteAnswer();
        yield chunk;
      }
    }
    const request = this.#request('GET', 'layer', digest);
    request.read = async (response, _url, stop) => {
      // Undo any Content-Encoding, since the digest is that of the stored blob.
      const isEncoded = /gzip/i.test(header(response, 'content-encoding') ?? '');
      const chunks = isEncoded
        ? (await import('../archive/tar/bytes.js')).gunzip(bodyChunks(response))
        : bodyChunks(response);
      deadline.pause();
      try {
        await read(chunks);
      } finally {
        deadline.resume();
      }
      stop();
      return Buffer.alloc(0);
    };
    const response = await this.#send(request, deadline);
    if (!isSuccess(response)) throw requestFailure(response, request, 'layer', session.loginSource);
  }

  /** Gives `undefined` if the query is a trial, and the registry does not understand it. */
  async getTagPage(query: string, read: HttpRequest['read'], isTrial: boolean): Promise<HttpResponse | undefined> {
    const request = this.#requestFor('GET', 'tags/list', query ? [query] : [], ACCEPT.tags, read);
    const response = await this.#ask(request, this.attempt.deadline);
    if (isSuccess(response)) return response;
    // A login that has just expired must not look like the end of the list.
    if (isTrial && response.status >= 400 && ![401, 403].includes(response.status)) return undefined;
    throw requestFailure(response, request, 'repository', this.attempt.session.loginSource);
  }

  async #get(kind: ContentKind, name: string, size?: number): Promise<Fetched> {
    const request = this.#request('GET', kind, name, size);
    const response = await this.#ask(request, this.attempt.deadline);
    if (!isSuccess(response)) throw requestFailure(response, request, kind, this.attempt.session.loginSource);
    const [mediaType = ''] = (header(response, 'content-type') ?? GENERIC_TYPE).split(';');
    return {
      bytes: response.body,
      mediaType: mediaType.trim().toLowerCase(),
      announced: header(response, 'docker-content-digest'),
    };
  }

  async #ask(request: HttpRequest, deadline: Deadline): Promise<HttpResponse> {
    const before = deadline.remainingMs;
    const response = await this.#send(request, deadline);
    this.attempt.endpoint.host.latestRequestMs = before - deadline.remainingMs;
    for (const text of readWarnings(response, request.secrets)) this.notices.add(`${response.url.host} says: ${text}`);
    return response;
  }

  #keep(kind: ContentKind, content: Content): Content {
    if (this.isCacheable) this.cache.setContent(kind, content);
    return content;
  }

  #request(method: 'GET' | 'HEAD', kind: ContentKind | 'layer', name: string, size?: number): HttpRequest {
    const { tag = name } = this.attempt.endpoint;
    const path = `${kind === 'manifest' ? 'manifests' : 'blobs'}/${isDigest(name) ? name : tag}`;
    return this.#requestFor(method, path, [], ACCEPT[kind], readDocument(MAX_CONTENT_BYTES, size));
  }

  #requestFor(
    method: 'GET' | 'HEAD',
    path: string,
    parameters: string[],
    accept: string,
    read: HttpRequest['read'],
  ): HttpRequest {
    const { session, hasAlternative, endpoint } = this.attempt;
    const { host, apiPath, repository, ns } = endpoint;
    const query = [...parameters, ...(ns ? [`ns=${encodeURIComponent(ns)}`] : [])].join('&');
    const target = `${apiPath}/${repository}/${path}${query && `?${query}`}`;
    return {
      server: host.server,
      target,
      repository,
      method,
      accept,
      authorization: undefined,
      read,
      secrets: session.secrets,
      hasAlternative,
      checkHost: this.checkHost,
    };
  }
}

/** The forms in which a server might echo a configured header: each of its values, and the login in a Basic one. */
function headerSecrets(header: string): string[] {
  return header.split(', ').flatMap((value) => {
    const login = /^basic /i.test(value) ? Buffer.from(tokenValue(value), 'base64').toString() : '';
    return [value, tokenValue(value), login, login.slice(login.indexOf(':') + 1)];
  });
}
