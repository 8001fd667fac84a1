import { hasCode, isOutage, PlacementError, type Warning } from '../errors.js';
import type { Content } from '../image/content.js';
import { walkImage } from '../image/walk.js';
import type { Answer } from './cache.js';
import type { Lookup } from './lookup.js';
import type { Repository } from './repository.js';
import type { Settings } from './settings.js';

export interface Resolution {
  answer: Answer;
  stale: boolean;
  warnings: Warning[];
}

/** The digest if there is one, else the tag. */
export function nameOf({ reference }: Lookup): string {
  return reference.digest ?? reference.tag ?? 'latest';
}

export function topManifest(lookup: Lookup, repository: Repository): Promise<Content> {
  const { digest } = lookup.reference;
  return digest ? repository.getManifest({ digest }) : repository.getTag(nameOf(lookup));
}

/** The caching rules: when a known answer stands, when it needs confirming, and when it may stand in. */
export async function resolveImage(lookup: Lookup, { tagTtlMs, staleIfErrorMs, emit }: Settings): Promise<Resolution> {
  const { image, reference } = lookup;
  const known = await lookup.cache.answer(nameOf(lookup));
  if (known && (reference.digest || isYounger(known, tagTtlMs))) {
    emit?.({ type: 'cache-hit', image, state: 'fresh' });
    return { answer: known, stale: false, warnings: lookup.warnings(known.access) };
  }
  try {
    return await ask(lookup, known, () => emit?.({ type: 'cache-hit', image, state: 'revalidated' }));
  } catch (error) {
    if (!known || !(error instanceof PlacementError)) throw error;
    // A tag that is gone, withheld or now something else must not come back in the next outage.
    if ((['NOT_FOUND', 'DENIED', 'NOT_AN_IMAGE'] as const).some((code) => hasCode(error, code))) {
      await lookup.cache.forgetAnswer(nameOf(lookup));
    }
    if (!isOutage(error) || !isYounger(known, staleIfErrorMs)) throw error;
    emit?.({ type: 'cache-hit', image, state: 'stale' });
    const message = `Using what ${image} was at ${new Date(known.checkedAt).toISOString()}; the tag may have moved since. The cause: ${error.message}`;
    return { answer: known, stale: true, warnings: [{ code: 'STALE_ANSWER', message, image }] };
  }
}

async function ask(lookup: Lookup, known: Answer | undefined, onConfirmed: () => void): Promise<Resolution> {
  const { image } = lookup;
  const name = nameOf(lookup);
  const { value, access } = await lookup.run(known?.access, async (repository) => {
    const checkedAt = Date.now();
    if (known && (await repository.confirms(name, known.digest))) return { shape: known, checkedAt, confirmed: true };
    const root = await topManifest(lookup, repository);
    const shape = root.digest === known?.digest ? known : await walkImage(repository, root, { image });
    return { shape: { ...shape, digest: root.digest }, checkedAt, confirmed: false };
  });
  if (value.confirmed) onConfirmed();
  const { digest, kind, manifests } = value.shape;
  const answer = { digest, kind, manifests, checkedAt: value.checkedAt, access };
  const warnings = lookup.warnings(access);
  const problem = await lookup.cache.keepAnswer(name === digest ? [name] : [name, digest], answer);
  if (problem) {
    warnings.push({
      code: 'CACHE_UNAVAILABLE',
      message: `${problem}, so answers are not kept. Check \`cache.directory\`.`,
    });
  }
  return { answer, stale: false, warnings };
}

/** An entry from the future was written under a wrong clock, and has no known age. */
function isYounger({ checkedAt }: Answer, ms: number): boolean {
  const age = Date.now() - checkedAt;
  return age >= 0 && age < ms;
}
