import { type Fields, getIn, textIn } from '../../data.js';
import type { Outcome } from '../review.js';

/** Writes one line of the log. */
export type Log = (entry: Fields) => void;

/** The line for one decision. It has nothing of the object but its name and its images, since a spec may hold secrets. */
export function decisionEntry(
  review: unknown,
  { result, reason, images, messages, error }: Outcome,
  durationMs: number,
): Fields {
  const field = (...path: string[]): string | undefined => textIn(review, ['request', ...path])?.slice(0, 253);
  return {
    event: 'review',
    uid: field('uid'),
    operation: field('operation'),
    kind: field('kind', 'kind'),
    namespace: field('namespace'),
    name: field('name') ?? field('object', 'metadata', 'generateName'),
    dryRun: getIn(review, ['request', 'dryRun']) === true || undefined,
    result,
    reason,
    images: images?.map(({ image, decidedBy, error: failure }) => ({ image, decidedBy, error: failure?.message })),
    warnings: messages.length > 0 ? messages : undefined,
    error,
    durationMs: Math.round(durationMs),
  };
}
