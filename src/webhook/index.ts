/**
 * Places pods as Kubernetes admits them. It is imported from `image-placement/webhook`.
 * @module
 * @mergeModuleWith <project>
 */
export { type AdmissionHandler, admissionHandler, type ReviewContext } from './handler.js';
export type { AdmissionOptions } from './options.js';
export type { AdmissionResponse, AdmissionReview } from './review.js';
