import { getIn } from '../util/data.js';
import { Admission } from './admission.js';
import type { AdmissionOptions } from './options.js';
import { type AdmissionReview, toReview } from './review.js';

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
