import { hasCode, PlacementError, withNote } from '../../errors.js';
import { header, readDocument } from '../../http/body.js';
import { nextLink } from '../../http/link.js';
import type { HttpRequest, HttpResponse } from '../../http/send.js';
import { isTag, qualifiedName } from '../../image/reference.js';
import { isFields, isList } from '../../util/data.js';
import { parseJson } from '../../util/text.js';
import type { UsedAccess } from './cache.js';
import type { Lookup } from './lookup.js';

// Lists a repository's tags, page by page. docs/tags.md has the limits.

/** ECR refuses a larger page. */
const PAGE_SIZE = 1000;
const MAX_TAGS = 100_000;
/** Enough for that many tags in pages of 50. */
const MAX_PAGES = 2500;
const MAX_PAGES_WITH_NO_NEW_TAG = 20;
/** Google's registries add a record for each digest, so a page can be much larger than its tags. */
const MAX_BYTES = 64 * 2 ** 20;

export interface TagList {
  tags: string[];
  /** The mirror that answered, if one did. */
  mirror: string | undefined;
}

/** How to ask for one page. */
interface PageQuery {
  text: string;
  /** Whether we made it up, for want of a link. */
  isGuess: boolean;
  /** Whether the registry has yet to show that it understands such a query. If it refuses, the list is at its end. */
  isTrial?: boolean;
}

export async function listTags(lookup: Lookup): Promise<TagList> {
  const own = lookup.endpoints.filter(({ isMirror }) => !isMirror);
  // A mirror may list only what it has cached.
  if (own.length === 0 || own.length === lookup.endpoints.length) return readPages(lookup).catch(explainRefusal);
  const option = `hosts["${lookup.reference.registry}"].mirrorsOnly`;
  const note = `No mirror was asked, since its list may be short. To ask one, set \`${option}\`.`;
  return readPages(lookup.forkAt(...own))
    .catch(explainRefusal)
    .catch((error: unknown) => {
      throw error instanceof PlacementError ? withNote(error, note) : error;
    });
}

function explainRefusal(error: unknown): never {
  const mayPull = hasCode(error, 'DENIED') && error.mistake === 'image';
  throw mayPull ? withNote(error, 'A login that may pull can still lack the permission to list.') : error;
}

async function readPages(start: Lookup): Promise<TagList> {
  const listing = new Listing();
  let [lookup, host, isMirror] = [start, '', false];
  let hint: UsedAccess | undefined;
  while (listing.next) {
    const { text, isTrial = false } = listing.next;
    const { value, access } = await lookup.run(hint, async (repository) => ({
      response: await repository.getTagPage(text, listing.read, isTrial),
      endpoint: repository.attempt.endpoint,
    }));
    start.stopSharing();
    [host, isMirror] = [value.endpoint.host.name, value.endpoint.isMirror];
    listing.add(value.response, host);
    // The pages of two endpoints must not be joined. The fork also gives each page the whole time limit.
    lookup = lookup.forkAt(value.endpoint);
    hint = { ...access, endpoint: 0 };
  }
  start.shared.settings.emit?.({ type: 'tag-list', repository: qualifiedName(start.reference), host, isMirror });
  return { tags: [...listing.tags], mirror: isMirror ? host : undefined };
}

/** The pages so far, and how to ask for the next. */
class Listing {
  readonly tags = new Set<string>();
  next: PageQuery | undefined = { text: `n=${PAGE_SIZE}`, isGuess: false };
  readonly #asked = new Set<string>();
  #hasLinks = false;
  #pagesWithNoNewTag = 0;
  #bytes = 0;

  readonly read: HttpRequest['read'] = (response, url) =>
    readDocument(MAX_BYTES - this.#bytes)(response, url).catch((error: unknown) => {
      throw hasCode(error, 'TOO_LARGE') ? overLimit(url.host, `${MAX_BYTES / 2 ** 20} MiB`) : error;
    });

  /** Takes the reply to `next`. There is none if the registry refused a trial. */
  add(response: HttpResponse | undefined, host: string): void {
    const query = this.next;
    this.next = undefined;
    if (!query || !response) return;
    const page = readTags(response, host);
    const before = this.tags.size;
    for (const tag of page) if (isTag(tag)) this.tags.add(tag);
    if (this.tags.size > MAX_TAGS) throw overLimit(host, `${MAX_TAGS} tags`);
    const hasNewTag = this.tags.size > before;
    this.#asked.add(query.text);
    this.#bytes += response.body.length;
    this.#pagesWithNoNewTag = hasNewTag ? 0 : this.#pagesWithNoNewTag + 1;
    // Past the last tag, some registries start again from the first.
    if (query.isGuess && !hasNewTag) {
      // One that obeys `n` and ignores `last` looks the same, so it is asked with neither.
      if (query.isTrial && query.text && page.length === PAGE_SIZE)
        this.next = { text: '', isGuess: true, isTrial: true };
      return;
    }

    const link = nextLink(header(response, 'link') ?? '');
    if (link !== undefined) {
      const text = queryOf(link, host);
      if (text === query.text && page.length === 0) return;
      if (this.#asked.has(text) || this.#pagesWithNoNewTag >= MAX_PAGES_WITH_NO_NEW_TAG) throw repeating(host);
      this.#hasLinks = true;
      this.next = { text, isGuess: false };
    } else if (hasNewTag && ((query.isGuess && query.text) || this.#mayBeCut(page.length, query))) {
      this.next = { text: `n=${PAGE_SIZE}&last=${page.findLast(isTag) ?? ''}`, isGuess: true, isTrial: !query.isGuess };
    }
    if (this.next && this.#asked.size >= MAX_PAGES) throw overLimit(host, `${MAX_PAGES} pages`);
  }

  /** A link is optional. A registry that sends none may also have a page size of its own, which is a round number. */
  #mayBeCut(length: number, { text }: PageQuery): boolean {
    const isFull = length === Number(new URLSearchParams(text).get('n'));
    return isFull || (!this.#hasLinks && length < PAGE_SIZE && length % 100 === 0);
  }
}

function readTags({ body }: HttpResponse, host: string): readonly string[] {
  const document = parseJson(body);
  // An empty repository has `null`, or only its name.
  const isPage = isFields(document) && ('tags' in document || Object.keys(document).join() === 'name');
  const tags = isPage ? (document.tags ?? []) : undefined;
  if (isList(tags) && tags.every((tag) => typeof tag === 'string')) return tags;
  throw new PlacementError(
    'INVALID_MANIFEST',
    `${host} sent something other than a list of tags. Check it and any proxy.`,
  );
}

/**
 * Only a link's query is used. Proxies and virtual repositories get the rest wrong, and no link may take a login
 * elsewhere. The cursor keeps its encoding, since it may be an opaque token.
 */
function queryOf(link: string, host: string): string {
  const [, query] = /\?([^#]+)/.exec(link) ?? [];
  if (!query)
    throw new PlacementError('INVALID_MANIFEST', `${host} links to a next page with no query. Check it and any proxy.`);
  const parameters = query.split('&').filter((parameter) => !parameter.startsWith('ns='));
  // By the specification, 0 asks for no tags. GHCR means its default by it.
  return parameters.map((parameter) => (parameter === 'n=0' ? `n=${PAGE_SIZE}` : parameter)).join('&');
}

function overLimit(host: string, limit: string): PlacementError {
  return new PlacementError(
    'TOO_LARGE',
    `the list from ${host} has more than ${limit}, the limit. Check it and any proxy for a loop, or delete old tags.`,
  );
}

function repeating(host: string): PlacementError {
  return new PlacementError(
    'TOO_LARGE',
    `${host} repeats its pages, so the list never ends. Check that no proxy drops the query of a request.`,
  );
}
