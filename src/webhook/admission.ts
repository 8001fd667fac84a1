import { resolveWith } from '../api/resolve.js';
import { imageJudge } from '../audit/images.js';
import { getIn, isFields, listIn, textIn, unique } from '../data.js';
import { applyEdits } from '../edits.js';
import { isAboutInput, isRecoverable, PlacementError } from '../errors.js';
import type { ImageAnswers } from '../image/resolve.js';
import { optionRestrictions, restrictTo } from '../placement/plan.js';
import { fleetHosts } from '../platform/fleet.js';
import { RegistryClient } from '../registry/client.js';
import { type AdmissionPlan, planAdmission } from '../schedulers/kubernetes/admission.js';
import { findPods, type PodUnit, readPodUnit } from '../schedulers/kubernetes/read.js';
import { recordedHosts } from '../schedulers/kubernetes/record.js';
import type { WorkloadSettings } from '../schedulers/kubernetes/settings.js';
import { unplacedWarnings } from '../schedulers/kubernetes/unplaced.js';
import { unlessInvalid } from '../schedulers/skip.js';
import { Lookups, TAG_TTL_MS, within } from './lookups.js';
import { describeNeeds, failureMessage, warningMessages } from './messages.js';
import { type AdmissionOptions, readAdmissionSettings } from './options.js';
import { jsonPatch } from './patch.js';
import { type Admitted, readRequest } from './request.js';
import type { Outcome } from './review.js';
import { type Tenant, Tenants } from './tenants.js';

const DEFAULT_DEADLINE_MS = 3000;
/** The API server rounds its timeout up to a whole second, and the answer has yet to reach it. */
const SHARE_OF_TIMEOUT = 3 / 4;
/** Reading secrets must leave time to resolve without them. */
const SHARE_FOR_SECRETS = 1 / 2;

/** Decides admission requests. All of its state is in memory, and bounded. */
export class Admission {
  readonly #settings: WorkloadSettings;
  readonly #tenants: Tenants;
  readonly #lookups: Lookups;

  constructor(private readonly options: AdmissionOptions) {
    this.#settings = readAdmissionSettings(options);
    const { sources, registry } = options;
    this.#tenants = new Tenants(
      sources ? { sources } : (registry ?? new RegistryClient({ cache: { tagTtlMs: TAG_TTL_MS } })),
    );
    this.#lookups = new Lookups(options);
  }

  /** Never rejects. `timeoutMs` is how much longer the API server will wait, if that is known. */
  async decide(review: unknown, timeoutMs = Infinity): Promise<Outcome> {
    const { deadlineMs = DEFAULT_DEADLINE_MS } = this.options;
    const endsAt = performance.now() + Math.min(deadlineMs, timeoutMs > 0 ? timeoutMs * SHARE_OF_TIMEOUT : 0);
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
        : await this.#place(admitted, endsAt);
    } catch (error) {
      // The message of someone else's exception may quote a secret, so only its kind is kept.
      const kind = error instanceof PlacementError ? error.message : error instanceof Error ? error.name : typeof error;
      const messages = ['It was not placed, because of an error in the webhook or in one of its options.'];
      return { result: 'failed', reason: 'INTERNAL', messages, error: kind };
    }
  }

  async #place(admitted: Admitted, endsAt: number): Promise<Outcome> {
    const { object, previous } = admitted;
    const { options } = this;
    let needs = (): string[] => [];
    try {
      const units = findPods(object, [], options);
      const notes = unplacedWarnings(object, units, options);
      const [unit] = units;
      const [live] = previous ? unlessInvalid(() => findPods(previous, [], options)) : [];
      const plan = unit?.uses.length ? planAdmission(unit, live, this.#settings) : undefined;
      if (!unit || !plan) {
        const reason = unit?.uses.length ? 'placed already' : 'skipped';
        return { result: 'left', reason, messages: warningMessages([...(unit?.warnings ?? []), ...notes], []) };
      }
      const messages: string[] = [];
      const tenant =
        plan.uses.length > 0 ? await this.#tenantOf(admitted, unit, endsAt, messages) : this.#tenants.anonymous;
      const answers = await resolveWith(plan.uses, options, (names) => this.#answers(names, tenant, endsAt));
      needs = () => needsOf(unit, plan, answers, this.#settings);

      const { edits, warnings, images } = plan.place(answers);
      const patch = jsonPatch(object, applyEdits(object, edits));
      // The API server has already merged a pod's RuntimeClass into it.
      const shown = warnings.filter(({ code }) => code !== 'UNKNOWN_RUNTIME_CLASS' || unit.workload.kind !== 'Pod');
      messages.push(...warningMessages([...shown, ...notes], images));
      return { result: patch.length > 0 ? 'placed' : 'unchanged', patch, images, messages };
    } catch (error) {
      if (!isAboutInput(error)) throw error;
      const result = options.enforce && isDeniable(error) ? 'denied' : 'failed';
      return { result, reason: error.code, messages: [failureMessage(error, needs)], error: error.message };
    }
  }

  async #tenantOf(
    { object, namespace }: Admitted,
    { workload }: PodUnit,
    endsAt: number,
    messages: string[],
  ): Promise<Tenant> {
    const { pullSecrets } = this.options;
    const names = unique(
      listIn(object, [...workload.podPath, 'imagePullSecrets']).flatMap((one) => textIn(one, ['name']) ?? []),
    );
    if (!pullSecrets || !namespace || names.length === 0) return this.#tenants.anonymous;
    try {
      const secrets = await within(
        (endsAt - performance.now()) * SHARE_FOR_SECRETS,
        Promise.resolve(pullSecrets(namespace, names)),
      );
      if (secrets) return this.#tenants.withSecrets(secrets);
    } catch {
      // The images may be public, so the pod goes on without its secrets.
    }
    messages.push(
      "The pod's pull secrets could not be read. Check that the webhook may get Secrets in this namespace. [LOGIN_UNAVAILABLE]",
    );
    return this.#tenants.anonymous;
  }

  async #answers(names: readonly string[], tenant: Tenant, endsAt: number): Promise<ImageAnswers> {
    const waitMs = Math.max(endsAt - performance.now(), 0);
    const entries = unique(names).map(
      async (name) => [name, await this.#lookups.answer(name, tenant, waitMs)] as const,
    );
    return new Map(await Promise.all(entries));
  }
}

/** Only `fallback: 'reject'` lets a recoverable error through. A pod that we cannot read is the API server's to judge. */
function isDeniable(error: PlacementError): boolean {
  if (error.code === 'NO_COMMON_PLATFORM') return true;
  return !error.path && (isRecoverable(error) || error.code === 'DIGEST_MISMATCH' || error.code === 'NOT_AN_IMAGE');
}

function needsOf(unit: PodUnit, plan: AdmissionPlan, answers: ImageAnswers, settings: WorkloadSettings): string[] {
  const { isolation, restrictions } = readPodUnit(unit, settings);
  const judge = imageJudge(answers, settings, []);
  const members = settings.fleet ? [restrictTo(fleetHosts(settings.fleet), () => 'the fleet')] : [];
  const earlier =
    plan.uses !== unit.uses && unit.record
      ? [restrictTo(recordedHosts(unit.record), () => 'its earlier placement')]
      : [];
  const rules = [...earlier, ...restrictions, ...optionRestrictions(settings), ...members];
  return describeNeeds(
    plan.uses.map((use) => judge(use, isolation)),
    rules,
  );
}
