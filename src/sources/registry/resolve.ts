import { type ErrorCode, isOutage, PlacementError, type Warning } from '../../errors.js';
import type { Content } from '../../image/content.js';
import { parseManifest } from '../../image/manifest.js';
import { walkImage, type WalkOptions } from '../../image/walk.js';
import { unique } from '../../util/data.js';
import type { CacheEntry } from './cache-entry.js';
import type { EndpointResult } from './endpoints.js';
import type { Lookup } from './lookup.js';
import type { Repository } from './repository.js';

export interface Resolution {
  answer: CacheEntry;
  /** The failure that an old answer stands in for, if it is stale. */
  outage?: PlacementError;
  /** It is a digest that the cache knew, so the registry was not asked. */
  isKnownDigest?: boolean;
  warnings: Warning[];
}

/** What one endpoint said, and the repository that was used to ask it. */
interface Inspection {
  entry: Omit<CacheEntry, 'access'>;
  repository: Repository;
}

const MAX_NOTICES = 5;

/** What the registry has said about a known answer so far, even if the look-up then fails. */
interface Revalidation {
  known: CacheEntry | undefined;
  confirmed: boolean;
  superseded: boolean;
}

const WITHDRAWN: readonly ErrorCode[] = ['NOT_FOUND', 'DENIED'];

export function topManifest(lookup: Lookup, repository: Repository): Promise<Content> {
  const { digest } = lookup.reference;
  return digest ? repository.fetch('manifest', { digest }) : repository.getTag(lookup.name);
}

/** Resolves an image through the cache: uses an entry as it is, confirms it first, or falls back to it in an outage. */
export async function resolveImage(lookup: Lookup, isAbsent?: WalkOptions['isAbsent']): Promise<Resolution> {
  const { emit } = lookup.shared.settings;
  const { staleIfErrorMs } = lookup.shared.settings.cache;
  const { image, reference, cache, tagTtlMs } = lookup;
  const known = await cache.entry(lookup.name);
  if (known && (reference.digest || isYounger(known, tagTtlMs))) {
    emit?.({ type: 'cache-hit', image, state: 'fresh' });
    return { answer: known, isKnownDigest: reference.digest !== undefined, warnings: lookup.warnings(known.access) };
  }
  const revalidation = { known, confirmed: false, superseded: false };
  try {
    const outcome = await lookup.run(known?.access, async (repository) => ({
      entry: await inspect(lookup, repository, revalidation, isAbsent),
      repository,
    }));
    if (revalidation.confirmed) emit?.({ type: 'cache-hit', image, state: 'revalidated' });
    return await keep(lookup, outcome);
  } catch (error) {
    if (!known || !(error instanceof PlacementError)) throw error;
    // A tag that has moved, gone or been withheld must not come back, in this outage or the next.
    const withdrawn = revalidation.superseded || WITHDRAWN.includes(error.code);
    if (withdrawn) await cache.deleteEntry(lookup.name);
    if (withdrawn || !isOutage(error) || !isYounger(known, staleIfErrorMs)) throw error;
    emit?.({ type: 'cache-hit', image, state: 'stale' });
    const when = new Date(known.checkedAt).toISOString();
    const message = `Using what ${image} was at ${when}; the tag may have moved since. The cause: ${error.message}`;
    return { answer: known, outage: error, warnings: [{ code: 'STALE_ANSWER', message, image }] };
  }
}

async function inspect(
  lookup: Lookup,
  repository: Repository,
  revalidation: Revalidation,
  isAbsent: WalkOptions['isAbsent'],
): Promise<Inspection['entry']> {
  const { known } = revalidation;
  const checkedAt = Date.now();
  if (known) {
    const claimed = await repository.claimedDigest(lookup.name);
    revalidation.confirmed = claimed === known.digest;
    if (claimed) lookup.stopSharing();
    if (revalidation.confirmed) return { ...known, checkedAt };
    revalidation.superseded ||= claimed !== undefined;
  }
  const root = await topManifest(lookup, repository);
  if (!lookup.reference.digest) lookup.stopSharing();
  if (root.digest === known?.digest) return { ...known, checkedAt };
  // This throws for a proxy's maintenance page, which must not count as a sign that the tag has moved.
  if (known) parseManifest(root, lookup.image);
  revalidation.superseded = true;
  return { digest: root.digest, ...(await walkImage(repository, root, { image: lookup.image, isAbsent })), checkedAt };
}

async function keep(lookup: Lookup, { value, access }: EndpointResult<Inspection>): Promise<Resolution> {
  const { image, name, cache } = lookup;
  const answer = Object.assign(value.entry, { access });
  const warnings = lookup.warnings(access);
  for (const notice of [...value.repository.notices].slice(0, MAX_NOTICES)) {
    warnings.push({ code: 'REGISTRY_WARNING', message: `About ${image}, ${notice}`, image });
  }
  // A missing child may be pushed later, while the digest stays the same.
  const isCacheable = value.repository.isCacheable && !answer.flaws?.some(({ code }) => code === 'PLATFORM_ABSENT');
  if (!isCacheable) await cache.deleteEntry(name);
  const problem = isCacheable && (await cache.write(unique([name, answer.digest]), answer));
  if (problem) {
    const message = `${problem}, so answers are not kept. Check \`cache.directory\`.`;
    warnings.push({ code: 'CACHE_UNAVAILABLE', message });
  }
  return { answer, warnings };
}

/** An entry from the future was written under a wrong clock, and has no known age. */
export function isYounger({ checkedAt }: Pick<CacheEntry, 'checkedAt'>, ms: number): boolean {
  const age = Date.now() - checkedAt;
  return age >= 0 && age < ms;
}
