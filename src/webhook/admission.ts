import { LRUCache } from 'lru-cache';
import { resolveWith } from '../api/resolve.js';
import { isRecoverable, kindOfError, metOutage, PlacementError } from '../errors.js';
import type { ImageAnswer, ImageAnswers } from '../image/source.js';
import type { ImageUse } from '../placement/identity.js';
import { loginsNamedBy } from '../schedulers/kubernetes/files.js';
import { namespaceOf } from '../schedulers/kubernetes/kind.js';
import type { PullSecretLike } from '../sources/credentials/pull-secrets.js';
import { RegistryClient } from '../sources/registry/client.js';
import { within } from '../util/abort.js';
import { type Fields, getIn, isFields, listIn, unique } from '../util/data.js';
import { Lookups } from './lookups.js';
import { SECRETS_PROBLEMS } from './messages.js';
import {
  type AdmissionOptions,
  type AdmissionSettings,
  DEFAULT_DEADLINE_MS,
  readAdmissionSettings,
  TAG_TTL_MS,
} from './options.js';
import { preparePlacing } from './placing.js';
import { type AdmissionReview, type Admitted, asNew, type Outcome, readRequest, toReview } from './review.js';
import { lookupKey, type Tenant, Tenants } from './tenants.js';

/**
 * Takes the parsed body of the API server's request, and gives the body to answer with. It never rejects.
 * @group Admission
 */
export type AdmissionHandler = (
  review: unknown,
  context?: {
    /**
     * How long the API server will wait, in milliseconds. That is the `timeout` in the request's URL, and the answer
     * comes well inside it.
     * @defaultValue none, so only `deadlineMs` counts
     */
    timeoutMs?: number | undefined;
  },
) => Promise<AdmissionReview>;

/**
 * Makes a mutating admission webhook that places each new Pod, and each DaemonSet that lacks a rule. Make one
 * handler and keep it, because it holds the cache. Unlike the command, it holds no pod and writes no Event. The manual's [Admission webhook](../../docs/webhook.md) page says
 * how to run it.
 * @example
 * ```ts
 * import { admissionHandler } from 'image-placement/webhook';
 *
 * const handle = admissionHandler({
 *   fleet: ['linux/amd64', 'linux/arm64'],
 * });
 *
 * // Call this from your HTTPS server for each POST of the API server.
 * export async function mutate(body: string): Promise<string> {
 *   return JSON.stringify(await handle(JSON.parse(body)));
 * }
 * ```
 * @returns A function that takes the parsed body of the API server's request, and gives the {@link AdmissionReview} to
 * answer with. That function never rejects.
 * @throws A {@link PlacementError} with the code `INVALID_OPTION`, which names the option at fault.
 * @example A complete program
 * {@includeCode ../../examples/admission.ts}
 * @group Admission
 */
export function admissionHandler(options: AdmissionOptions = {}): AdmissionHandler {
  const admission = new Admission(options);
  return async (review, context) => {
    const timeoutMs = getIn(context, ['timeoutMs']);
    return toReview(review, await admission.decide(review, typeof timeoutMs === 'number' ? timeoutMs : undefined));
  };
}

/** The API server rounds its timeout up to a whole second, and the answer has yet to reach it. */
const SHARE_OF_TIMEOUT = 3 / 4;
/** Reading secrets must leave time to resolve without them. */
const SHARE_FOR_SECRETS = 1 / 2;
/** For this long after an image has kept a pod waiting in vain, it holds no other. */
const GIVEN_UP_MS = 5 * 60_000;
/** A timer may fire a little early. */
const TIMER_SLACK_MS = 20;

export interface PodSecrets {
  secrets: readonly (PullSecretLike | undefined)[];
  /** Why some could not be read. */
  problem?: keyof typeof SECRETS_PROBLEMS | undefined;
}

/** Reads the named Secrets, or those of the service account if there is one. */
export type SecretReader = (namespace: string, names: string[], serviceAccount?: string) => Promise<PodSecrets>;

/** How long one object may wait. The times are on the clock of `performance.now()`. */
interface Patience {
  /** When the look-ups are no longer waited for. */
  endsAt: number;
  /** Until then, a pod with an unknown image is held. `undefined` if it may not be held at all. */
  holdsUntil: number | undefined;
}

/** Decides admission requests, and how held pods are released. All of its state is in memory, and bounded. */
export class Admission {
  readonly #settings: AdmissionSettings;
  readonly #deadlineMs: number;
  readonly #enforce: boolean;
  readonly #tenants: Tenants;
  readonly #lookups: Lookups;
  readonly #givenUp = new LRUCache<string, true>({ max: 10_000, ttl: GIVEN_UP_MS });

  constructor(
    options: AdmissionOptions,
    private readonly readSecrets = secretReaderOf(options),
  ) {
    this.#settings = readAdmissionSettings(options);
    const { sources, registry, deadlineMs = DEFAULT_DEADLINE_MS, enforce = true } = options;
    this.#deadlineMs = deadlineMs;
    this.#enforce = enforce;
    // Whoever may create a pod chooses the host, and must not reach this machine or its cloud's metadata service.
    this.#tenants = new Tenants(
      sources
        ? { sources }
        : (registry ?? new RegistryClient({ allowLocalHosts: false, cache: { tagTtlMs: TAG_TTL_MS } })),
    );
    this.#lookups = new Lookups(this.#settings, deadlineMs);
  }

  /** Never rejects. `timeoutMs` is how much longer the API server will wait, if that is known. */
  async decide(review: unknown, timeoutMs = Infinity, mayHold = false): Promise<Outcome> {
    const endsAt = performance.now() + Math.min(this.#deadlineMs, timeoutMs > 0 ? timeoutMs * SHARE_OF_TIMEOUT : 0);
    try {
      const request = getIn(review, ['request']);
      if (!isFields(request))
        return {
          result: 'failed',
          reason: 'INVALID_SPEC',
          messages: ['This is not an AdmissionReview with a `request`.'],
        };
      const admitted = readRequest(request);
      if (typeof admitted === 'string') return { result: 'left', reason: admitted, messages: [] };
      const holdsUntil = mayHold && admitted.isPod ? Infinity : undefined;
      return await this.#place(admitted, this.#settings, { endsAt, holdsUntil });
    } catch (error) {
      const messages = ['It was not placed, because of an error in the webhook or in one of its options.'];
      return { result: 'failed', reason: 'INTERNAL', isUnplaced: true, messages, error: describeError(error) };
    }
  }

  /** Places a held pod. It is still `held` if an image is unknown and `holdsForMs` has not passed. */
  placeHeld(pod: Fields, holdsForMs: number): Promise<Outcome> {
    const holdsUntil = performance.now() + holdsForMs;
    const endsAt = Math.max(holdsUntil, performance.now() + this.#deadlineMs);
    return this.#place(asAdmitted(pod), this.#settingsForHeld(pod), { endsAt, holdsUntil });
  }

  /** Places a held pod as if none of its images resolved. */
  placeByFallback(pod: Fields): Outcome {
    const { uses, finish } = preparePlacing(asAdmitted(pod), this.#settingsForHeld(pod), this.#enforce);
    const unused = (image: string): PlacementError =>
      new PlacementError('UNREACHABLE', `The pod could not be placed by ${image}.`, { image });
    return finish(new Map(uses.map(({ image }) => [image, unused(image)])), new Set());
  }

  #settingsForHeld(pod: Fields): AdmissionSettings {
    // The API server lets no update change an image volume.
    const mountsImage = listIn(pod, ['spec', 'volumes']).some((volume) => getIn(volume, ['image']));
    return { ...this.#settings, isGated: true, ...(mountsImage && { pin: false, repin: false }) };
  }

  async #place(admitted: Admitted, settings: AdmissionSettings, { endsAt, holdsUntil }: Patience): Promise<Outcome> {
    const { uses, finish } = preparePlacing(admitted, settings, this.#enforce);
    const { tenant, problem } = await this.#tenantOf(admitted, uses, endsAt);
    const isGivenUp = (image: string): boolean => this.#givenUp.has(lookupKey(tenant, image));
    const answers = await resolveWith(uses, settings, async (names, commands): Promise<ImageAnswers> => {
      const soon = Math.min(endsAt, performance.now() + this.#deadlineMs);
      const entries = unique(names).map(
        async (name) =>
          [
            name,
            await this.#lookups.answer({ image: name, tenant, commands }, isGivenUp(name) ? soon : endsAt),
          ] as const,
      );
      return new Map(await Promise.all(entries));
    });

    // A login may work at the next try, as when a plugin is slow or its secret could not be read just now.
    const mayPass = (answer: ImageAnswer): boolean =>
      answer instanceof PlacementError &&
      (metOutage(answer) || answer.code === 'CREDENTIALS' || (problem === 'unavailable' && isRecoverable(answer)));
    const awaited = new Set<ImageAnswer>();
    for (const [image, answer] of answers) {
      if (holdsUntil === undefined || !mayPass(answer) || isGivenUp(image)) continue;
      if (performance.now() + TIMER_SLACK_MS < holdsUntil) awaited.add(answer);
      else this.#givenUp.set(lookupKey(tenant, image), true);
    }
    const outcome = finish(answers, awaited);
    return problem ? { ...outcome, messages: [SECRETS_PROBLEMS[problem], ...outcome.messages] } : outcome;
  }

  /** If its secrets cannot be read, it goes on without them, since its images may be public. */
  async #tenantOf(
    { object, namespace, isPod }: Admitted,
    uses: readonly ImageUse[],
    endsAt: number,
  ): Promise<{ tenant: Tenant; problem?: PodSecrets['problem'] }> {
    // A DaemonSet cannot be held, so its look-ups must not queue behind those of pods.
    const owner = isPod ? namespace : `${namespace}/daemonsets`;
    const anonymous = (): Tenant => this.#tenants.of(owner, []);
    if (!this.readSecrets || !namespace) return { tenant: anonymous() };
    const { secrets: names, accounts } = loginsNamedBy(object, uses);
    // The API server has already given a pod the secrets of its service account.
    const account = isPod ? undefined : accounts[0];
    if (names.length === 0 && account === undefined) return { tenant: anonymous() };
    try {
      const waitMs = (endsAt - performance.now()) * SHARE_FOR_SECRETS;
      const read = await within(waitMs, this.readSecrets(namespace, names, account));
      if (read) return { tenant: this.#tenants.of(owner, read.secrets), problem: read.problem };
    } catch {
      // The caller's own error may quote a secret, so it is not shown.
    }
    return { tenant: anonymous(), problem: 'unavailable' };
  }
}

function secretReaderOf(options: AdmissionOptions): SecretReader | undefined {
  const pullSecrets = getIn(options, ['pullSecrets']) as AdmissionOptions['pullSecrets'];
  return (
    pullSecrets &&
    (async (namespace, names, account) => ({
      secrets: await (account === undefined ? pullSecrets(namespace, names) : pullSecrets(namespace, names, account)),
    }))
  );
}

function asAdmitted(pod: Fields): Admitted {
  return {
    object: asNew(pod),
    previous: undefined,
    namespace: namespaceOf(pod) ?? '',
    isPod: true,
  };
}

export function describeError(error: unknown): string {
  return error instanceof PlacementError ? error.message : kindOfError(error);
}
