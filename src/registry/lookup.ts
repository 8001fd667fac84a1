import type { Signal } from '../abort.js';
import type { CredentialProvider } from '../credentials/provider.js';
import { hasCode, PlacementError, type Warning } from '../errors.js';
import { formatReference, type ImageReference, qualifiedName } from '../reference/reference.js';
import type { CacheScope } from './cache.js';
import { findLogins } from './logins.js';
import type { Budget } from './queue.js';
import type { Registries } from './registries.js';
import { Repository } from './repository.js';
import { type Access, type Endpoint, travel } from './route.js';

/** One client's view of the registries. */
export interface Caller {
  registries: Registries;
  providers: readonly CredentialProvider[];
  id: number;
}

export interface Outcome<T> {
  value: T;
  access: Access;
}

// A stuck provider must leave time to try without it. By default a helper's own limit, and its message, come first.
const PROVIDER_SHARE = 3 / 4;
const MAX_LOGIN_AGE_AFTER_REFUSAL_MS = 1000;

/** One call's way to one image: its endpoints, their logins, the cache that those may see, and the time left. */
export class Lookup {
  readonly reference: ImageReference;
  /** The fully qualified name. */
  readonly image: string;
  readonly #caller: Caller;
  readonly #signal: Signal;
  readonly #budget: Budget;
  readonly #heldSince: number | undefined;
  readonly #startedAt = performance.now();
  #endpoints: readonly Endpoint[] = [];
  #identity = '';

  private constructor(caller: Caller, reference: ImageReference, signal: Signal, heldSince: number | undefined) {
    this.reference = reference;
    this.image = formatReference(reference);
    this.#caller = caller;
    this.#signal = signal;
    this.#heldSince = heldSince;
    this.#budget = { remainingMs: caller.registries.settings.timeoutMs };
  }

  static perform<T>(
    caller: Caller,
    reference: ImageReference,
    signal: Signal,
    work: (lookup: Lookup) => Promise<T>,
  ): Promise<T> {
    return caller.registries.host(reference.registry).admit(async (heldSince) => {
      const lookup = new Lookup(caller, reference, signal, heldSince);
      lookup.#use(await lookup.#findEndpoints(undefined));
      return work(lookup);
    });
  }

  get cache(): CacheScope {
    return this.#caller.registries.cache.scope(this.#caller.id, this.#identity, qualifiedName(this.reference));
  }

  /** The image's own registry. */
  get registry(): Endpoint {
    return this.#endpoints.at(-1) as Endpoint;
  }

  endpointOf({ endpoint }: Access): Endpoint | undefined {
    return this.#endpoints[endpoint];
  }

  /** Does the work wherever it can be done. After a refusal the providers are asked again, for a rotated password. */
  async run<T>(hint: Access | undefined, work: (repository: Repository) => Promise<T>): Promise<Outcome<T>> {
    const first = await this.#travel(hint, work).catch((error: unknown) => {
      if (hasCode(error, 'DENIED')) return error;
      throw error;
    });
    if (first instanceof PlacementError) {
      if (await this.#renewLogins()) return this.#travel(undefined, work);
      throw first;
    }
    const before = this.#endpoints;
    if (!this.#wasRefused(first.access) || !(await this.#renewLogins())) return first;
    return this.#travel(undefined, work).catch(() => {
      this.#use(before);
      return first;
    });
  }

  /** What to say about an answer that was got without a login. */
  warnings(access: Access): Warning[] {
    const { image } = this;
    const endpoint = this.endpointOf(access);
    if (!endpoint || access.login >= 0) return [];
    const warnings: Warning[] = [];
    if (this.#wasRefused(access)) {
      const message =
        `${endpoint.host.name} refused the login, so ${image} was resolved anonymously. ` +
        'Nodes that are given that login will fail to pull: log in again, or log out.';
      warnings.push({ code: 'LOGIN_REFUSED', message, image });
    }
    if (endpoint.problem) {
      const message = `${image} was resolved anonymously, as its login could not be read. ${endpoint.problem.message}`;
      warnings.push({ code: 'LOGIN_UNAVAILABLE', message, image });
    }
    return warnings;
  }

  #wasRefused(access: Access): boolean {
    return access.login < 0 && Boolean(this.endpointOf(access)?.logins.length);
  }

  #travel<T>(hint: Access | undefined, work: (repository: Repository) => Promise<T>): Promise<Outcome<T>> {
    const { grants } = this.#caller.registries;
    const trip = {
      endpoints: this.#endpoints,
      grants,
      budget: this.#budget,
      heldSince: this.#heldSince,
      signal: this.#signal,
      hint,
    };
    return travel(trip, (endpoint, session, limits) =>
      work(new Repository(this.image, endpoint, session, this.cache, limits)),
    );
  }

  /** Returns whether there are other logins to try now. */
  async #renewLogins(): Promise<boolean> {
    if (this.#budget.remainingMs <= 0) return false;
    // What a provider has learned since this look-up began is new enough, so one helper run serves many images.
    const endpoints = await this.#findEndpoints(
      Math.min(performance.now() - this.#startedAt, MAX_LOGIN_AGE_AFTER_REFUSAL_MS),
    );
    const changed = ![this.#identity, ''].includes(identityOf(endpoints));
    if (changed) this.#use(endpoints);
    return changed;
  }

  #use(endpoints: readonly Endpoint[]): void {
    this.#endpoints = endpoints;
    this.#identity = identityOf(endpoints);
  }

  async #findEndpoints(maxAgeMs: number | undefined): Promise<Endpoint[]> {
    const { registries, providers } = this.#caller;
    const { registry: own, repository: name } = this.reference;
    const mirrors = registries.settings.mirrors.get(own) ?? [];
    const started = performance.now();
    const timeoutMs = this.#budget.remainingMs * PROVIDER_SHARE;
    const endpoints = await Promise.all(
      [...mirrors, { registry: own, prefix: '' }].map(async ({ registry, prefix }, at) => {
        const repository = prefix + name;
        const request = { registry, repository, ...(maxAgeMs !== undefined && { maxAgeMs }) };
        const mirrorOf = at < mirrors.length ? own : undefined;
        return {
          host: registries.host(registry),
          repository,
          mirrorOf,
          ...(await findLogins(providers, request, timeoutMs, this.#signal)),
        };
      }),
    );
    if (providers.length > 0) this.#budget.remainingMs -= Math.min(performance.now() - started, timeoutMs);
    return endpoints;
  }
}

/** Stands for all the logins and certificates that a look-up may use, and for the mirrors, whose word is not the registry's. */
function identityOf(endpoints: readonly Endpoint[]): string {
  const ownName = endpoints.at(-1)?.repository ?? '';
  return endpoints
    .flatMap(({ host, repository, mirrorOf, logins }) => [
      ...logins.map(({ id }) => id),
      ...(host.certificateId ? [host.certificateId] : []),
      ...(mirrorOf ? [`${host.name}/${repository.slice(0, -ownName.length)}`] : []),
    ])
    .join();
}
