import * as v from 'valibot';
import type { PullSecretLike } from '../credentials/pull-secrets.js';
import { invalidOption, optionName } from '../errors.js';
import { checkSources, type ResolveOptions } from '../image/resolve.js';
import { callbackOption, flagOption, optionsObject, readOption, satisfying } from '../options.js';
import { RegistryClient } from '../registry/client.js';
import { withRuntimeClasses } from '../schedulers/kubernetes/runtime-class.js';
import {
  readWorkloadSettings,
  type WorkloadOptions,
  type WorkloadSettings,
} from '../schedulers/kubernetes/settings.js';
import type { PlacementOptions } from '../schedulers/options.js';
import { PLACING_OPTIONS } from '../schedulers/settings.js';

/**
 * Options of {@link admissionHandler}: its own, and those of placing and resolving.
 * @group Admission
 */
export interface AdmissionOptions extends Omit<WorkloadOptions<never>, 'previous'>, ResolveOptions {
  /**
   * The client to resolve with. Its logins serve every pod, after the pod's own. Not together with `sources`.
   * @defaultValue a new client, which trusts a tag for 30 seconds
   */
  registry?: RegistryClient | undefined;
  /**
   * Gives those of these Secrets that exist in the namespace. It is called for each pod that names any, so keep a short
   * cache. Not together with `sources`.
   * @defaultValue none, so pull secrets are not used
   */
  pullSecrets?: ((namespace: string, names: string[]) => Promise<readonly (PullSecretLike | undefined)[]>) | undefined;
  /**
   * How long a pod may wait, in milliseconds. An image that is not resolved by then counts as an outage.
   * @defaultValue `3000`
   */
  deadlineMs?: number | undefined;
  /**
   * Deny a pod that can run nowhere, an image that does not match its digest, and what `fallback: 'reject'` asks for.
   * @defaultValue `false`, so such a pod is admitted as it is, with a warning
   */
  enforce?: boolean | undefined;
  /**
   * What to do about an image that cannot be resolved. A function decides for each image.
   * @defaultValue `'unconstrained'`
   */
  fallback?: PlacementOptions['fallback'];
  /**
   * Ends the look-ups that are still running. Later pods are admitted as they are.
   * @defaultValue none
   */
  signal?: AbortSignal | undefined;
}

/** The API server waits for no webhook longer than 30 seconds. */
const MAX_DEADLINE_MS = 29_000;

const ownSchema = optionsObject({
  ...PLACING_OPTIONS,
  registry: v.optional(v.instance(RegistryClient, 'must be a RegistryClient')),
  pullSecrets: callbackOption,
  deadlineMs: v.optional(
    satisfying<number>(
      (ms) => typeof ms === 'number' && ms > 0 && ms <= MAX_DEADLINE_MS,
      `above 0 and at most ${MAX_DEADLINE_MS} milliseconds`,
    ),
  ),
  enforce: flagOption,
});

/** Checks every option now, since a wrong one would otherwise let each pod through unplaced. */
export function readAdmissionSettings(options: AdmissionOptions): WorkloadSettings {
  readOption(ownSchema, options);
  const { sources } = options;
  for (const name of ['registry', 'pullSecrets'] as const) {
    if (sources !== undefined && options[name] !== undefined) {
      throw invalidOption(
        `${optionName(name)} cannot be used with \`sources\`, which have their own logins. Leave one out.`,
      );
    }
  }
  if (sources !== undefined) checkSources(sources);
  const settings = readWorkloadSettings(withRuntimeClasses([], options));
  return { ...settings, fallbackFor: (image, error) => settings.fallbackFor(image, error) ?? 'unconstrained' };
}
