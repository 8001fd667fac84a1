import type { ImageDecision } from '../placement/decision.js';
import { getIn, textIn } from '../util/data.js';

/**
 * An `AdmissionReview` as a webhook answers it.
 * @group Admission
 */
export interface AdmissionReview {
  /** The API version of the request, or `admission.k8s.io/v1`. */
  apiVersion: string;
  /** The kind. */
  kind: 'AdmissionReview';
  /** The verdict on the request. */
  response: {
    /** The request's `uid`; empty if it had none. */
    uid: string;
    /** Whether the request is admitted. It is `false` only with the `enforce` option. */
    allowed: boolean;
    /** A JSON Patch, in base64. Absent if nothing changes. */
    patch?: string;
    /** The format of `patch`, if there is one. */
    patchType?: 'JSONPatch';
    /** Why the request was denied. */
    status?: Record<'code', number> & Record<'message', string>;
    /** The warnings that kubectl shows its user. None holds text from a registry. */
    warnings?: string[];
  };
}

type AdmissionResponse = AdmissionReview['response'];

/** What became of one request, for logs and metrics. */
export interface Outcome {
  /** `left` was not ours to place, and `failed` was admitted as it is because placing failed. */
  result: 'placed' | 'unchanged' | 'left' | 'failed' | 'denied';
  /** Why it was left, or the code of the error. */
  reason?: string;
  /** In base64. */
  patch?: string | undefined;
  images?: ImageDecision[];
  /** For whoever made the request. */
  messages: string[];
  /** For the log alone, since it may quote a registry. */
  error?: string;
}

export function toReview(review: unknown, { result, patch, messages }: Outcome): AdmissionReview {
  const response: AdmissionResponse = { uid: textIn(review, ['request', 'uid']) ?? '', allowed: result !== 'denied' };
  if (patch) {
    response.patchType = 'JSONPatch';
    response.patch = patch;
  }
  if (result === 'denied') response.status = { code: 403, message: messages.join(' ') };
  else if (messages.length > 0) response.warnings = messages.map((message) => `image-placement: ${message}`);
  const isBeta = getIn(review, ['apiVersion']) === 'admission.k8s.io/v1beta1';
  return { apiVersion: `admission.k8s.io/${isBeta ? 'v1beta1' : 'v1'}`, kind: 'AdmissionReview', response };
}
