import { LRUCache } from 'lru-cache';
import { isOutage, PlacementError } from '../errors.js';
import { canonicalHost, digestOf, tryParseReference } from '../image/reference.js';
import type { ImageAnswer } from '../image/source.js';
import { isDuringOutage } from '../placement/pin.js';
import type { CredentialProvider } from '../sources/credentials/provider.js';
import { pullSecretCredentials, type PullSecretLike } from '../sources/credentials/pull-secrets.js';
import { clientInLane, type RegistryClient } from '../sources/registry/client.js';
import { resolveFrom, type ResolveSettings, type Sources } from '../sources/resolve.js';
import { MAX_TIMER_MS, within } from '../util/abort.js';
import { cached } from '../util/data.js';

// A pod cannot wait long for a registry. A look-up that misses the deadline goes on, and serves the next pod.

/** After this many missed deadlines in a row, pods stop waiting for a host. */
const MAX_MISSES = 3;
/** How long pods still wait for such a host, which is enough for a cached answer. */
const SHORT_WAIT_MS = 20;
/** A tenant that was rate-limited this recently misses deadlines for that reason, and not because the host is down. */
const LIMITED_FOR_MS = 60_000;
const ANSWER_OVERHEAD_BYTES = 1000;
const MAX_RUNNING = 2000;
/** One namespace must not use up the look-ups of all the others. */
const MAX_RUNNING_A_NAMESPACE = 250;
/** Long enough for the replicas of one workload, and short enough that a late push is soon seen. */
const FAILURE_TTL_MS = 2000;
export const TAG_TTL_MS = 30_000;

interface Running {
  answer: Promise<ImageAnswer>;
  /** When it last missed a deadline, if it has. */
  missedAt?: number;
}

/** Who asks for an image, and for how long. */
export interface LookupRequest {
  tenant: Tenant;
  namespace: string;
  waitMs: number;
  /** Reading secrets took much of the deadline, so a miss does not count against the host. */
  startedLate: boolean;
}

export class Lookups {
  readonly #running = new Map<string, Running>();
  readonly #runningByNamespace = new Map<string, number>();
  readonly #known = new LRUCache<string, ImageAnswer>({
    maxSize: 16 * 2 ** 20,
    sizeCalculation: (answer) => ANSWER_OVERHEAD_BYTES + JSON.stringify(answer).length,
    ttl: TAG_TTL_MS,
  });
  /** Missed deadlines in a row: by host, or by host and tenant if a rate limit was the cause. */
  readonly #misses = new LRUCache<string, number>({ max: 10_000 });

  constructor(private readonly settings: ResolveSettings) {}

  /** Gives the answer, or an outage if there is none within `waitMs`. */
  async answer(image: string, { tenant, namespace, waitMs, startedLate }: LookupRequest): Promise<ImageAnswer> {
    const key = `${tenant.id} ${image}`;
    const known = this.#known.get(key);
    if (known) return known;
    const isFull =
      this.#running.size >= MAX_RUNNING || (this.#runningByNamespace.get(namespace) ?? 0) >= MAX_RUNNING_A_NAMESPACE;
    if (isFull && !this.#running.has(key)) return outage(image, 'too many look-ups are waiting');
    const running = cached(this.#running, key, () => this.#start(image, tenant, namespace, key));

    const askedAt = performance.now();
    const isSlowHost =
      this.#misses.size > 0 && countersOf(image, tenant).some((name) => (this.#misses.get(name) ?? 0) >= MAX_MISSES);
    const answer = await within(isSlowHost ? Math.min(SHORT_WAIT_MS, waitMs) : waitMs, running.answer);
    if (answer) return answer;
    // Replicas that wait together for one image count as one miss.
    const isNewMiss = (running.missedAt ?? askedAt) <= askedAt && !startedLate && !isSlowHost;
    if (isNewMiss || running.missedAt === undefined) running.missedAt = performance.now();
    if (isNewMiss) this.#noteMiss(image, tenant);
    return outage(
      image,
      isSlowHost ? 'its registry has been too slow, so pods do not wait for it' : 'its registry did not answer in time',
    );
  }

  #noteMiss(image: string, tenant: Tenant): void {
    const [ofHost, ofTenant] = countersOf(image, tenant);
    const counter = performance.now() - tenant.limitedAt < LIMITED_FOR_MS ? ofTenant : ofHost;
    this.#misses.set(counter, (this.#misses.get(counter) ?? 0) + 1);
  }

  #countRunning(namespace: string, change: number): void {
    const count = (this.#runningByNamespace.get(namespace) ?? 0) + change;
    if (count > 0) this.#runningByNamespace.set(namespace, count);
    else this.#runningByNamespace.delete(namespace);
  }

  #start(image: string, tenant: Tenant, namespace: string, key: string): Running {
    const startedAt = performance.now();
    this.#countRunning(namespace, 1);
    const resolve = async (): Promise<ImageAnswer> => {
      try {
        const answer = (await resolveFrom(tenant.sources, [image], this.settings)).get(image) as ImageAnswer;
        const ttl = keepFor(answer, tenant, running.missedAt !== undefined);
        if (ttl > 0) this.#known.set(key, answer, { ttl: Math.min(Math.ceil(ttl), MAX_TIMER_MS) });
        if (isDuringOutage(answer)) return answer;
        // A quick answer for a digest may come from a cache, and then says nothing about the host.
        const wasAsked = !image.includes('@') || performance.now() - startedAt > SHORT_WAIT_MS;
        if (wasAsked && this.#misses.size > 0) for (const name of countersOf(image, tenant)) this.#misses.delete(name);
        return answer;
      } finally {
        this.#running.delete(key);
        this.#countRunning(namespace, -1);
      }
    };
    const running: Running = { answer: resolve() };
    return running;
  }
}

/** How long an answer is used without asking again. */
function keepFor(answer: ImageAnswer, { trustMs }: Tenant, isLate: boolean): number {
  // A late answer is always kept, or a slow source with no cache would be late for every pod.
  const lateMs = isLate ? TAG_TTL_MS : 0;
  if (answer instanceof PlacementError)
    return isOutage(answer) ? 0 : Math.min(Math.max(trustMs, lateMs), FAILURE_TTL_MS);
  return isDuringOutage(answer) ? lateMs : Math.max(trustMs, lateMs);
}

function countersOf(image: string, { id }: Tenant): [ofHost: string, ofTenant: string] {
  const host = canonicalHost(tryParseReference(image)?.registry ?? '');
  return [host, `${host} ${id}`];
}

function outage(image: string, cause: string): PlacementError {
  return new PlacementError('TIMEOUT', `Cannot resolve ${image}: ${cause}.`, { image });
}

/** The pods that have the same logins. They share answers with each other, and with no other pod. */
export interface Tenant {
  readonly id: number;
  readonly sources: Sources;
  /** When a registry last refused one of its requests for being over a limit. */
  limitedAt: number;
  /** How long one of its answers is used without asking again. */
  readonly trustMs: number;
}

const MAX_TENANTS = 1000;
/** For the text of the secrets, which a tenant keeps in a parsed form. */
const MAX_SECRET_BYTES = 16 * 2 ** 20;

export class Tenants {
  /** For the pods with no pull secret. */
  readonly anonymous: Tenant;
  readonly #known = new LRUCache<string, Tenant>({ max: MAX_TENANTS, maxSize: MAX_SECRET_BYTES });
  #count = 0;

  constructor(private readonly base: RegistryClient | { sources: Sources }) {
    this.anonymous = this.#create([]);
  }

  withSecrets(secrets: readonly (PullSecretLike | undefined)[]): Tenant {
    // Names are dropped. Two secrets of one name may differ, and one tenant may serve several namespaces.
    const found = secrets
      .filter((secret) => secret !== undefined)
      .map(({ type, data, stringData }) => ({ type, data, stringData }));
    if (found.length === 0) return this.anonymous;
    const content = JSON.stringify(found);
    const key = digestOf(content);
    let tenant = this.#known.get(key);
    if (!tenant) {
      tenant = this.#create([pullSecretCredentials(found)]);
      this.#known.set(key, tenant, { size: content.length });
    }
    return tenant;
  }

  #create(logins: readonly CredentialProvider[]): Tenant {
    const { base } = this;
    const id = (this.#count += 1);
    if ('sources' in base) return { id, sources: base.sources, limitedAt: -Infinity, trustMs: 0 };
    const state = { limitedAt: -Infinity };
    const { client, tagTtlMs } = clientInLane(base, logins, () => (state.limitedAt = performance.now()));
    return Object.assign(state, { id, sources: [client], trustMs: tagTtlMs });
  }
}
