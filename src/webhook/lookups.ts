import { LRUCache } from 'lru-cache';
import { MAX_TIMER_MS } from '../abort.js';
import { cached } from '../data.js';
import { PlacementError } from '../errors.js';
import { type ImageAnswer, resolveFrom, type ResolveOptions } from '../image/resolve.js';
import type { SourceOptions } from '../image/source.js';
import { isDuringOutage } from '../placement/pin.js';
import { canonicalHost, tryParseReference } from '../reference/reference.js';
import type { Tenant } from './tenants.js';

// A pod cannot wait long for a registry. A look-up that misses the deadline goes on, and serves the next pod.

/** After this many missed deadlines in a row, pods stop waiting for a host. */
const MAX_MISSES = 3;
/** Even then they wait this long, which is enough for an answer from the cache. */
const SHORT_WAIT_MS = 20;
/** A tenant that was rate-limited this recently misses deadlines for that reason, and not because the host is down. */
const LIMITED_FOR_MS = 60_000;
const ANSWER_OVERHEAD_BYTES = 1000;
const MAX_RUNNING = 2000;
export const TAG_TTL_MS = 30_000;

interface Running {
  answer: Promise<ImageAnswer>;
  /** A pod has stopped waiting for it. */
  isLate: boolean;
}

export class Lookups {
  readonly #running = new Map<string, Running>();
  readonly #known = new LRUCache<string, ImageAnswer>({
    maxSize: 16 * 2 ** 20,
    sizeCalculation: (answer) => ANSWER_OVERHEAD_BYTES + JSON.stringify(answer).length,
    ttl: TAG_TTL_MS,
  });
  /** Missed deadlines in a row: by host, or by host and tenant if a rate limit was the cause. */
  readonly #misses = new LRUCache<string, number>({ max: 10_000 });

  constructor(private readonly options: ResolveOptions & SourceOptions) {}

  /** The answer that needs no look-up, if there is one. It is the same object for as long as it is trusted. */
  known(image: string, tenant: Tenant): ImageAnswer | undefined {
    return this.#known.get(`${tenant.id} ${image}`);
  }

  /** Gives the answer, or an outage if there is none within `waitMs`. */
  async answer(image: string, tenant: Tenant, waitMs: number): Promise<ImageAnswer> {
    const key = `${tenant.id} ${image}`;
    const known = this.known(image, tenant);
    if (known) return known;
    if (!this.#running.has(key) && this.#running.size >= MAX_RUNNING)
      return outage(image, 'too many look-ups are waiting');
    const running = cached(this.#running, key, () => this.#start(image, tenant, key));

    const isShunned =
      this.#misses.size > 0 && countersOf(image, tenant).some((name) => (this.#misses.get(name) ?? 0) >= MAX_MISSES);
    const answer = await within(isShunned ? Math.min(SHORT_WAIT_MS, waitMs) : waitMs, running.answer);
    if (answer) return answer;
    running.isLate = true;
    if (isShunned) return outage(image, 'its registry has been too slow, so pods do not wait for it');
    const [ofHost, ofTenant] = countersOf(image, tenant);
    const counter = performance.now() - tenant.limitedAt < LIMITED_FOR_MS ? ofTenant : ofHost;
    this.#misses.set(counter, (this.#misses.get(counter) ?? 0) + 1);
    return outage(image, 'its registry did not answer in time');
  }

  #start(image: string, tenant: Tenant, key: string): Running {
    const startedAt = performance.now();
    const resolve = async (): Promise<ImageAnswer> => {
      try {
        const answer = (await resolveFrom(tenant.sources, [image], this.options)).get(image) as ImageAnswer;
        if (isDuringOutage(answer)) return answer;
        // A late answer is always kept, or a slow source with no cache would be late for every pod.
        const trustMs = Math.max(
          running.isLate ? TAG_TTL_MS : 0,
          answer instanceof PlacementError ? 0 : tenant.trustMs,
        );
        if (trustMs > 0) this.#known.set(key, answer, { ttl: Math.min(Math.ceil(trustMs), MAX_TIMER_MS) });
        // A quick answer for a digest may come from a cache, and then says nothing about the host.
        const wasAsked = !image.includes('@') || performance.now() - startedAt > SHORT_WAIT_MS;
        if (wasAsked && this.#misses.size > 0) for (const name of countersOf(image, tenant)) this.#misses.delete(name);
        return answer;
      } finally {
        this.#running.delete(key);
      }
    };
    const running: Running = { answer: resolve(), isLate: false };
    return running;
  }
}

function countersOf(image: string, { id }: Tenant): [ofHost: string, ofTenant: string] {
  const host = canonicalHost(tryParseReference(image)?.registry ?? '');
  return [host, `${host} ${id}`];
}

function outage(image: string, cause: string): PlacementError {
  return new PlacementError('TIMEOUT', `Cannot resolve ${image}: ${cause}.`, { image });
}

/** The result, or `undefined` if it is not there in time. The work goes on. */
export function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => resolve(undefined), ms);
    void work.then(resolve, reject).then(() => clearTimeout(timer));
  });
}
