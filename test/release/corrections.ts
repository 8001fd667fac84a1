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

const isSwarm = ({ verb, input }: Call) =>
  verb === 'placeService' || (verb === 'placeFile' && /TaskTemplate|services/.test(input));

export const CORRECTIONS: Correction[] = [
  {
    reason: "A new Swarm pin has Docker's short name, since Docker's client would shorten it and restart the tasks.",
    appliesTo: (call, before) => isSwarm(call) && /docker\.io\/[\w/:.-]+@sha256/.test(before),
  },
  {
    reason: 'A running task left no node when only `Platforms` shrank, so such a service gets constraints too.',
    appliesTo: (call, _before, after) => isSwarm(call) && /evicts\\*":true/.test(after),
  },
  {
    reason:
      'A Pod or Job that exists gets no edit that the API server refuses, and no image that cannot run where it is.',
    appliesTo: ({ input, options }) =>
      read([...read(input), options.previous]).some(
        ({ kind, metadata }) => ['Pod', 'Job'].includes(kind) && metadata?.uid,
      ),
  },
  {
    reason: 'Of two RuntimeClasses with one name in a List, kubectl leaves the last. The release used the first.',
    appliesTo({ verb, input }) {
      const classes = verb === 'placeWorkload' ? input.items?.filter(({ kind }: any) => kind === 'RuntimeClass') : [];
      const names = classes?.map(({ metadata }: any) => metadata.name) ?? [];
      return new Set(names).size < names.length;
    },
  },
];
