import { withoutLogin } from '../../image/reference.js';
import { type Fields, getIn, textIn } from '../../util/data.js';
import { inertJson } from '../../util/text.js';
import type { Outcome } from '../review.js';

const MAX_NAME_LENGTH = 253;

/** Writes one line of the log. */
export type Log = (entry: Fields) => void;

export type Reword = (message: string) => string;

/** Writes each entry as one line of JSON that starts with the time. */
export function jsonLog(write: (line: string) => void): Log {
  return (entry) => write(inertJson(JSON.stringify({ time: new Date().toISOString(), ...entry })));
}

/** The line for one decision. It has nothing of the object but its name and its images, since a spec may hold secrets. */
export function decisionEntry(
  review: unknown,
  { result, reason, images, messages, error }: Outcome,
  durationMs: number,
  reword: Reword,
): Fields {
  const request = getIn(review, ['request']);
  const field = (...path: string[]): string | undefined => textIn(request, path)?.slice(0, MAX_NAME_LENGTH);
  return {
    event: 'review',
    uid: field('uid'),
    operation: field('operation'),
    kind: field('kind', 'kind'),
    namespace: field('namespace'),
    name: field('name') ?? field('object', 'metadata', 'generateName'),
    dryRun: getIn(request, ['dryRun']) === true || undefined,
    result,
    reason,
    images: images?.map(({ image, decidedBy, error: failure }) => ({
      image: withoutLogin(image),
      decidedBy,
      error: failure && reword(failure.message),
    })),
    warnings: messages.length > 0 ? messages : undefined,
    error: error && reword(error),
    durationMs: Math.round(durationMs),
  };
}
