/**
 * Places pods as Kubernetes admits them. It is imported from `image-placement/webhook`.
 * @module
 * @mergeModuleWith <project>
 */
export { type AdmissionHandler, admissionHandler } from './admission.js';
export type { AdmissionOptions } from './options.js';
export type { AdmissionReview } from './review.js';
