// The only results that may differ from the release's. Each is a result that the release got wrong.

import { documentsOf } from './documents.js';

export interface Call {
  verb: 'placeService' | 'placeWorkload' | 'placeFile';
  input: any;
  options: any;
}

export interface Correction {
  reason: string;
  /** `before` and `after` are the two results, as JSON. */
  appliesTo(call: Call, before: string, after: string): boolean;
}

/** Every mapping in a spec, or in the documents of a file. */
function mappingsIn(value: any): any[] {
  if (typeof value !== 'object' || value === null) return [];
  return [value, ...Object.values(value).flatMap(mappingsIn)];
}

const read = (input: any) => mappingsIn(typeof input === 'string' ? documentsOf(input) : input);

const hasRepeat = (list: unknown) =>
  Array.isArray(list) && new Set(list.map((item) => JSON.stringify(item))).size < list.length;

/** A comment between brackets needs a line end after it, so white space is left out too. */
const withoutShadowComments = (json: string) => json.replace(/# image-placement: shadows \S+ \w{8}|\\[rn]| /g, '');

export const CORRECTIONS: Correction[] = [
  {
    reason: 'A value that shadows an anchor hid later edits of it, so it now gets a comment with a checksum.',
    appliesTo: (_call, before, after) =>
      after.includes('image-placement: shadows') && withoutShadowComments(after) === withoutShadowComments(before),
  },
  {
    reason: "A user's copy of one of our constraints or requirements was removed with ours.",
    appliesTo: ({ input }) =>
      read(input).some((one) => [one.Constraints, one.constraints, one.matchExpressions].some(hasRepeat)),
  },
];
