import { resolveWith } from '../api/resolve.js';
import { PlacementError } from '../errors.js';
import type { ImageAnswers } from '../image/source.js';
import { RegistryClient } from '../sources/registry/client.js';
import { within } from '../util/abort.js';
import { getIn, isFields, listIn, textIn, unique } from '../util/data.js';
import { type LookupRequest, Lookups, TAG_TTL_MS, type Tenant, Tenants } from './lookups.js';
import { type AdmissionOptions, type AdmissionSettings, readAdmissionSettings } from './options.js';
import { preparePlacing } from './placing.js';
import { type AdmissionReview, type Admitted, type Outcome, readRequest, toReview } from './review.js';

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
 * Makes a mutating admission webhook that places each new Pod, and each DaemonSet whose template changes. Make one
 * handler and keep it, because it holds the cache. The manual's [Admission webhook](../../docs/webhook.md) page says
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

const DEFAULT_DEADLINE_MS = 3000;
/** The API server rounds its timeout up to a whole second, and the answer has yet to reach it. */
const SHARE_OF_TIMEOUT = 3 / 4;
/** Reading secrets must leave time to resolve without them. */
const SHARE_FOR_SECRETS = 1 / 2;

/** A missed deadline counts against a host only if the look-up had this share of the time. */
const SHARE_FOR_A_MISS = 2 / 3;

const NO_SECRETS =
  "The pod's pull secrets could not be read. Check that the webhook may get Secrets in this namespace. [LOGIN_UNAVAILABLE]";

/** Decides admission requests. All of its state is in memory, and bounded. */
export class Admission {
  readonly #settings: AdmissionSettings;
  readonly #tenants: Tenants;
  readonly #lookups: Lookups;

  constructor(private readonly options: AdmissionOptions) {
    this.#settings = readAdmissionSettings(options);
    const { sources, registry } = options;
    // Whoever may create a pod chooses the host, and must not reach this machine or its cloud's metadata service.
    this.#tenants = new Tenants(
      sources
        ? { sources }
        : (registry ?? new RegistryClient({ allowLocalHosts: false, cache: { tagTtlMs: TAG_TTL_MS } })),
    );
    this.#lookups = new Lookups(this.#settings);
  }

  /** Never rejects. `timeoutMs` is how much longer the API server will wait, if that is known. */
  async decide(review: unknown, timeoutMs = Infinity): Promise<Outcome> {
    const { deadlineMs = DEFAULT_DEADLINE_MS } = this.options;
    const allowedMs = Math.min(deadlineMs, timeoutMs > 0 ? timeoutMs * SHARE_OF_TIMEOUT : 0);
    try {
      const request = getIn(review, ['request']);
      if (!isFields(request))
        return {
          result: 'failed',
          reason: 'INVALID_SPEC',
          messages: ['This is not an AdmissionReview with a `request`.'],
        };
      const admitted = readRequest(request);
      return typeof admitted === 'string'
        ? { result: 'left', reason: admitted, messages: [] }
        : await this.#place(admitted, allowedMs);
    } catch (error) {
      // The message of someone else's exception may quote a secret, so only its kind is kept.
      const kind = error instanceof PlacementError ? error.message : error instanceof Error ? error.name : typeof error;
      const messages = ['It was not placed, because of an error in the webhook or in one of its options.'];
      return { result: 'failed', reason: 'INTERNAL', messages, error: kind };
    }
  }

  async #place(admitted: Admitted, allowedMs: number): Promise<Outcome> {
    const endsAt = performance.now() + allowedMs;
    const { uses, finish } = preparePlacing(admitted, this.#settings, this.options.enforce ?? false);
    // Secrets are read only for an object that has images to look up.
    const tenant = uses.length === 0 ? this.#tenants.anonymous : await this.#tenantOf(admitted, endsAt);
    const resolve = (names: string[]): Promise<ImageAnswers> => {
      const waitMs = Math.max(endsAt - performance.now(), 0);
      const startedLate = waitMs < allowedMs * SHARE_FOR_A_MISS;
      return this.#answers(names, {
        tenant: tenant ?? this.#tenants.anonymous,
        namespace: admitted.namespace,
        waitMs,
        startedLate,
      });
    };
    const answers = await resolveWith(uses, this.#settings, resolve);
    const outcome = finish(answers);
    return tenant ? outcome : { ...outcome, messages: [NO_SECRETS, ...outcome.messages] };
  }

  /** `undefined` if its secrets could not be read. Its images may be public, so it then goes on without them. */
  async #tenantOf({ object, namespace, isPod }: Admitted, endsAt: number): Promise<Tenant | undefined> {
    const { pullSecrets } = this.options;
    const given = listIn(object, [...(isPod ? [] : ['spec', 'template']), 'spec', 'imagePullSecrets']);
    const names = unique(given.flatMap((one) => textIn(one, ['name']) ?? []));
    if (!pullSecrets || !namespace || names.length === 0) return this.#tenants.anonymous;
    try {
      const secrets = await within(
        (endsAt - performance.now()) * SHARE_FOR_SECRETS,
        Promise.resolve(pullSecrets(namespace, names)),
      );
      return secrets && this.#tenants.withSecrets(secrets);
    } catch {
      return undefined;
    }
  }

  async #answers(names: readonly string[], request: LookupRequest): Promise<ImageAnswers> {
    const entries = unique(names).map(async (name) => [name, await this.#lookups.answer(name, request)] as const);
    return new Map(await Promise.all(entries));
  }
}
