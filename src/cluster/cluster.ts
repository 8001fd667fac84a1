import pLimit from 'p-limit';
import * as v from 'valibot';
import { PlacementError, type Warning } from '../errors.js';
import type { ImageUse } from '../placement/identity.js';
import type { LocalBuild } from '../placement/settings.js';
import type { Scheduler } from '../schedulers/scheduler.js';
import { Cancellation, Deadline, onAbort, raceAbort, SharedWork, type Signal } from '../util/abort.js';
import { type Fields, groupBy, unique } from '../util/data.js';
import { hasMethods, satisfying, timeLimit } from '../util/options.js';
import { listSome } from '../util/text.js';

/**
 * A live cluster that placing and auditing can ask. {@link swarmCluster} and {@link kubernetesCluster} make one. It is
 * only ever read.
 * @group Clusters
 */
export interface Cluster {
  /** The kind of cluster. */
  readonly scheduler: 'swarm' | 'kubernetes';
  /**
   * Starts the reading for one call.
   * @internal
   */
  open(signal: AbortSignal | undefined): Promise<object>;
}

/** A cluster as the library sees it. The public type does not name the session, which would expose every inner type. */
export interface ReadableCluster extends Cluster {
  open(signal: AbortSignal | undefined): Promise<ClusterSession>;
}

/**
 * How long to wait for a cluster.
 * @group Clusters
 */
export interface ClusterOptions {
  /**
   * The time limit for each request to the cluster, in milliseconds.
   * @defaultValue `15000`
   */
  timeoutMs?: number | undefined;
}

/** What one call reads of a cluster. A list that it may not read is empty, and leaves a warning. */
export interface ClusterSession {
  scheduler: Scheduler;
  warnings(): Warning[];
  nodes(): Promise<unknown[]>;
  /** The live version of each spec, or `undefined` for one that does not exist. */
  live(specs: readonly unknown[]): Promise<unknown[]>;
  /** Every workload, and with `withTasks` what they own. `customKinds` are those that the caller has described. */
  workloads(withTasks: boolean, customKinds?: readonly string[]): Promise<unknown[]>;
  /** The autoscaler's pools of nodes. */
  nodePools?(): Promise<unknown[]>;
  runtimeClasses?(): Promise<unknown[]>;
  /** The pull secrets of each spec. `deployed` has the objects of the whole call, which replace those of the cluster. */
  pullSecrets?(specs: readonly SpecWithImages[], deployed: readonly unknown[]): Promise<Fields[][]>;
  /** The `namespace/name` of each pull secret that does not exist, though a pod with this image refers to it. */
  missingSecrets?(image: string): string[];
  localBuild?(image: string): Promise<LocalBuild | undefined>;
}

export interface SpecWithImages {
  spec: unknown;
  uses: readonly ImageUse[];
  /** The objects of its own file, which count before those of the call's other files. */
  beside?: readonly unknown[];
}

export const isCluster = hasMethods('open') as (value: unknown) => value is ReadableCluster;
export const clusterOption = v.optional(
  satisfying<ReadableCluster>(isCluster, 'the result of `swarmCluster` or `kubernetesCluster`'),
);
export const CLUSTER_OPTIONS = { timeoutMs: v.optional(timeLimit, 15_000) };

const REQUESTS_AT_ONCE = 8;

/** What the calls through one {@link Cluster} have in common. */
export class ClusterQueue {
  readonly limit = pLimit(REQUESTS_AT_ONCE);
  readonly running = new SharedWork<unknown>();
  timeouts = 0;
}

/** The requests of one call: a few at a time, and each within the time limit. The first that fails ends the others. */
export class ClusterRequests {
  readonly #ended = new Cancellation();
  readonly #refusals: { permission: string; effect: string; namespace: string | undefined }[] = [];

  /** `title` names the cluster in messages, as in "The Docker Engine". */
  constructor(
    private readonly title: string,
    private readonly timeoutMs: number,
    private readonly signal: Signal | undefined,
    private readonly queue = new ClusterQueue(),
  ) {}

  /** `advice` says what to do about a timeout. */
  run<T>(request: (signal: AbortSignal) => Promise<T>, advice = 'Check it, and the connection to it'): Promise<T> {
    const { queue, timeoutMs } = this;
    const { timeouts } = queue;
    const tooLate = (): Error =>
      new PlacementError('TIMEOUT', `${this.title} did not answer within ${timeoutMs} ms. ${advice}.`);
    const timedOut = (): Error => {
      queue.timeouts += 1;
      return tooLate();
    };
    return this.#untilEnded(() =>
      queue.limit(() => {
        // Otherwise a silent cluster would cost the time limit again for every few requests that wait.
        if (queue.timeouts > timeouts) throw tooLate();
        return new Deadline(timeoutMs).run(timedOut, this.#ended, (own) => request(own.toAbortSignal()));
      }),
    );
  }

  /** Joins the same work of another call, if that is running now. The work goes on while any of the calls waits for it. */
  shared<T>(key: string, work: (requests: ClusterRequests) => Promise<T>): Promise<T> {
    const { title, timeoutMs, queue } = this;
    const start = (signal: Signal): Promise<T> => work(new ClusterRequests(title, timeoutMs, signal, queue));
    return this.#untilEnded(() => queue.running.run(key, this.#ended, start) as Promise<T>);
  }

  /** Fails the call, and ends the requests that it still has open. */
  fail(error: unknown): never {
    this.#ended.abort(error);
    throw error;
  }

  /** Notes that a read was refused. `effect` completes "so". */
  refused(permission: string, effect: string, namespace?: string): void {
    this.#refusals.push({ permission, effect, namespace });
  }

  /** One for each permission, in an order that does not depend on which reply came first. */
  warnings(): Warning[] {
    const groups = groupBy(this.#refusals, ({ permission, effect }) => `${permission} ${effect}`);
    const messages = [...groups.values()].map((group) => {
      const [{ permission, effect }] = group as [(typeof group)[number]];
      const names = unique(group.flatMap(({ namespace }) => namespace ?? [])).sort();
      const where = names.length > 0 ? ` in the namespace${names.length > 1 ? 's' : ''} ${listSome(names)}` : '';
      return `${this.title} does not let us ${permission}${where}, so ${effect}. Grant that permission.`;
    });
    return messages.sort().map((message) => ({ code: 'NOT_PERMITTED', message }));
  }

  async #untilEnded<T>(work: () => Promise<T>): Promise<T> {
    const stop = onAbort(this.signal, () => this.#ended.abort(this.signal?.reason));
    try {
      this.#ended.throwIfAborted();
      return await raceAbort(work(), this.#ended);
    } catch (error) {
      return this.fail(error);
    } finally {
      stop();
    }
  }
}

export const NODES_UNKNOWN = 'only `fleet` can say which platforms exist';
export const LIVE_UNKNOWN = 'what runs now is not known, and placing may restart it';
export const NOT_LISTED = 'those were not audited';
