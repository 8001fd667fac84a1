import * as v from 'valibot';
import { hasCode, isOutage, PlacementError } from '../../errors.js';
import type { ContentStore } from '../../image/content.js';
import type { ImageManifest } from '../../image/source.js';
import { Deadline, type Signal } from '../../util/abort.js';
import type { VerifyContext } from '../verify/content.js';
import type { ProgramQueue } from '../verify/queue.js';
import type { CacheScope } from './cache.js';
import type { Endpoint } from './endpoints.js';
import type { Lookup } from './lookup.js';
import type { Repository } from './repository.js';
import { isYounger, type Resolution } from './resolve.js';

const presenceSchema = v.object({ present: v.boolean(), checkedAt: v.number() });

/** An image's children and layers, read through the same endpoints, logins and request stack as its manifest. */
export class RegistryContent implements VerifyContext {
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

  /** A child can be pushed or deleted at any time, so what we learn is trusted only as long as a tag is. */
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
        fetch: (kind, descriptor) => queuedFor(deadline, repository, () => repository.fetch(kind, descriptor)),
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
      queuedFor(signal, repository, () => repository.confirmManifest(digest)).catch((error: unknown) => {
        if (hasCode(error, 'NOT_FOUND')) lacking.add(addressOf(repository.attempt.endpoint));
        else if (error instanceof PlacementError) otherFailure ??= error;
        throw error;
      });
    try {
      await this.#ask(signal, confirm);
      return true;
    } catch (error) {
      if (!hasCode(error, 'NOT_FOUND')) throw error;
      // An endpoint that gave no clear answer may have it.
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

/** Stops the clock of the whole check while one of its requests waits in a host's queue. */
async function queuedFor<T>(check: Signal, { attempt }: Repository, work: () => Promise<T>): Promise<T> {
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
