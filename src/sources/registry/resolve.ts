import * as v from 'valibot';
import { type ErrorCode, hasCode, isOutage, PlacementError, type Warning } from '../../errors.js';
import type { Content, ContentStore } from '../../image/content.js';
import { parseManifest } from '../../image/manifest.js';
import { type ImageManifest, platformsOf, type ResolvedImage } from '../../image/source.js';
import type { VerifySettings } from '../../image/verify-option.js';
import { flawWarnings, walkImage, type WalkOptions } from '../../image/walk.js';
import { Deadline, type Signal } from '../../util/abort.js';
import { unique } from '../../util/data.js';
import type { ProgramQueue, VerifyContext } from '../verify/context.js';
import { needsChecking, verifyImage } from '../verify/verify.js';
import type { CacheEntry, CacheScope } from './cache.js';
import type { Endpoint, EndpointResult } from './endpoints.js';
import type { Lookup } from './lookup.js';
import type { Repository } from './repository.js';

// Turns a look-up into an answer: asks the cache or the registry, walks the manifests, and then verifies the image.

interface Resolution {
  answer: CacheEntry;
  /** Set if the answer is stale: the outage that made us use it. */
  outage?: PlacementError;
  /** Set if the cache knew this digest, so that the registry was not asked. */
  isKnownDigest?: boolean;
  warnings: Warning[];
}

/** What one endpoint said, and the repository that was used to ask it. */
interface Inspection {
  entry: Omit<CacheEntry, 'access'>;
  repository: Repository;
}

const MAX_NOTICES = 5;

/** What the registry has said about a cached answer. It still counts if the look-up then fails. */
interface Revalidation {
  known: CacheEntry | undefined;
  confirmed: boolean;
  superseded: boolean;
}

const WITHDRAWN: readonly ErrorCode[] = ['NOT_FOUND', 'DENIED'];

const presenceSchema = v.object({ present: v.boolean(), checkedAt: v.number() });

/** Resolves an image, and verifies it if the settings ask for that or only mirrors are used. */
export async function answerFrom(lookup: Lookup, given: VerifySettings, source: string): Promise<ResolvedImage> {
  const { image, signal } = lookup;
  // A mirror often holds only some platforms. With no registry behind it, check which ones by default.
  const hasNoOrigin = lookup.endpoints.every(({ isMirror }) => isMirror);
  const settings = given.level === undefined && hasNoOrigin ? { ...given, level: 'present' as const } : given;
  const isAbsent = async (digest: string): Promise<boolean> =>
    !(await new RegistryContext(await lookup.forkForChildren(digest)).isPresent({ digest }, signal));

  const resolution = await resolveImage(lookup, settings.level ? isAbsent : undefined);
  const { digest, kind, manifests, flaws } = resolution.answer;
  const answer: ResolvedImage = {
    reference: image,
    digest,
    kind,
    platforms: platformsOf(manifests),
    manifests,
    freshness: resolution.outage ? 'stale' : 'live',
    source,
    warnings: [...resolution.warnings, ...flawWarnings(flaws, image)],
  };
  if (!needsChecking(answer, settings)) return answer;
  const context = new RegistryContext(await lookup.forkForChildren(digest), resolution);
  return verifyImage(answer, context, settings, signal);
}

export function topManifest(lookup: Lookup, repository: Repository): Promise<Content> {
  const { digest } = lookup.reference;
  return digest ? repository.fetch('manifest', { digest }) : repository.getTag(lookup.name);
}

/** Resolves an image through the cache: uses an entry as it is, confirms it first, or falls back to it in an outage. */
async function resolveImage(lookup: Lookup, isAbsent?: WalkOptions['isAbsent']): Promise<Resolution> {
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
    return await cacheAnswer(lookup, outcome);
  } catch (error) {
    if (!known || !(error instanceof PlacementError)) throw error;
    // If the tag has moved, is gone or is now denied, its old answer must never be used again.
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

async function cacheAnswer(lookup: Lookup, { value, access }: EndpointResult<Inspection>): Promise<Resolution> {
  const { image, name, cache } = lookup;
  const answer = Object.assign(value.entry, { access });
  const warnings = lookup.warnings(access);
  for (const notice of [...value.repository.notices].slice(0, MAX_NOTICES)) {
    warnings.push({ code: 'REGISTRY_WARNING', message: `About ${image}, ${notice}`, image });
  }
  // An answer with a missing child is not cached, since the child may be pushed later under the same digest.
  const isCacheable = value.repository.isCacheable && !answer.flaws?.some(({ code }) => code === 'PLATFORM_ABSENT');
  if (!isCacheable) await cache.deleteEntry(name);
  const problem = isCacheable && (await cache.write(unique([name, answer.digest]), answer));
  if (problem) {
    const message = `${problem}, so answers are not kept. Check \`cache.directory\`.`;
    warnings.push({ code: 'CACHE_UNAVAILABLE', message });
  }
  return { answer, warnings };
}

/** An entry dated in the future was written with a wrong clock, so it counts as too old. */
function isYounger({ checkedAt }: Pick<CacheEntry, 'checkedAt'>, ms: number): boolean {
  const age = Date.now() - checkedAt;
  return age >= 0 && age < ms;
}

/** Lets the verifier read an image through the same endpoints and logins that resolved it. */
class RegistryContext implements VerifyContext {
  readonly origin: string;
  readonly queue: ProgramQueue;
  readonly isFromCache: boolean;
  /** The cache that belongs to the logins in use. There is none once another registry's login has been used. */
  #cache: CacheScope | undefined;

  /** `lookup` is a fork from `forkForChildren`. */
  constructor(
    private readonly lookup: Lookup,
    private readonly resolution?: Resolution,
  ) {
    this.origin = lookup.reference.registry;
    this.queue = lookup.shared.programQueue;
    this.isFromCache = resolution?.isKnownDigest ?? false;
    this.#cache = lookup.cache;
  }

  /** A child can be pushed or deleted at any time, so the result is cached only as long as a tag is. */
  async isPresent({ digest = '' }: Pick<ImageManifest, 'digest'>, deadline: Signal): Promise<boolean> {
    const { tagTtlMs } = this.lookup;
    const { staleIfErrorMs } = this.lookup.shared.settings.cache;
    const key = `present ${digest}`;
    const isKept = tagTtlMs > 0 || staleIfErrorMs > 0;
    const known = isKept ? await this.recall(key, presenceSchema) : undefined;
    if (known && isYounger(known, tagTtlMs)) return known.present;
    const checkedAt = Date.now();
    try {
      const present = await this.#askEverywhere(digest, deadline);
      if (isKept) await this.remember(key, { present, checkedAt });
      return present;
    } catch (error) {
      const isDown = isOutage(error);
      if (isDown && known?.present === false && isYounger(known, staleIfErrorMs)) return false;
      throw error;
    }
  }

  withStore<T>(deadline: Deadline, work: (store: ContentStore) => Promise<T>): Promise<T> {
    return this.#ask(deadline, (repository) =>
      work({
        fetch: (kind, descriptor) => pausedInQueue(deadline, repository, () => repository.fetch(kind, descriptor)),
        readLayer: (layer, read) => repository.readLayer(layer, read),
      }),
    );
  }

  async recall<T>(key: string, schema: v.GenericSchema<unknown, T>): Promise<T | undefined> {
    return this.#cache?.read(key, schema);
  }

  async remember(key: string, fact: object): Promise<void> {
    await this.#cache?.write([key], fact);
  }

  async #askEverywhere(digest: string, signal: Signal): Promise<boolean> {
    const lacking = new Set<string>();
    let otherFailure: PlacementError | undefined;
    const confirm = (repository: Repository): Promise<void> =>
      pausedInQueue(signal, repository, () => repository.confirmManifest(digest)).catch((error: unknown) => {
        if (hasCode(error, 'NOT_FOUND')) lacking.add(addressOf(repository.attempt.endpoint));
        else if (error instanceof PlacementError) otherFailure ??= error;
        throw error;
      });
    try {
      await this.#ask(signal, confirm);
      return true;
    } catch (error) {
      if (!hasCode(error, 'NOT_FOUND')) throw error;
      // It is absent only if every endpoint said so. One that failed in another way may have it.
      if (this.lookup.endpoints.every((endpoint) => lacking.has(addressOf(endpoint)))) return false;
      throw otherFailure ?? error;
    }
  }

  async #ask<T>(signal: Signal, work: (repository: Repository) => Promise<T>): Promise<T> {
    // The registry has just failed to answer, and the caller should not have to wait for it twice.
    if (this.resolution?.outage) throw this.resolution.outage;
    const fork = this.lookup.fork(signal);
    const { value } = await fork.run(this.resolution?.answer.access, async (repository) => {
      const result = await work(repository);
      this.#cache = repository.isCacheable ? this.#cache && fork.cache : undefined;
      return result;
    });
    return value;
  }
}

/** Pauses the check's time limit while one of its requests waits in a host's queue. */
async function pausedInQueue<T>(check: Signal, { attempt }: Repository, work: () => Promise<T>): Promise<T> {
  const leave = check instanceof Deadline ? attempt.deadline.sharePauses(check) : undefined;
  try {
    return await work();
  } finally {
    leave?.();
  }
}

function addressOf({ host, apiPath, repository }: Endpoint): string {
  return `${host.id}${apiPath}/${repository}`;
}
