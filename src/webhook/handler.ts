import { getIn } from '../data.js';
import { Admission } from './admission.js';
import type { AdmissionOptions } from './options.js';
import { type AdmissionReview, toReview } from './review.js';

/**
 * What the HTTP request says beside its review.
 * @group Admission
 */
export interface ReviewContext {
  /**
   * How long the API server will wait, which is the `timeout` in its URL. The answer comes well inside that.
   * @defaultValue none, so `deadlineMs` alone counts
   */
  timeoutMs?: number | undefined;
}

/**
 * Takes the parsed body of the API server's request, and gives the body to answer with. It never rejects.
 * @group Admission
 */
export type AdmissionHandler = (review: unknown, context?: ReviewContext) => Promise<AdmissionReview>;

/**
 * Makes a mutating admission webhook that places each new Pod, and each DaemonSet whose template changes. Make one, and
 * keep it: it holds the cache.
 * @throws {@link PlacementError} `INVALID_OPTION`, naming the option at fault.
 * @example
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
