import { LRUCache } from 'lru-cache';
import type { ImageAnswers } from '../image/source.js';
import { type Fields, isFields, isList } from '../util/data.js';
import type { Admitted, Outcome } from './review.js';

// The pods of one workload need the same patch, and there may be thousands of them. So an outcome is kept, and is used
// again for each matching pod until the cached answer for one of its images expires.

export interface KeptOutcome {
  outcome: Outcome;
  answers: ImageAnswers;
}

const MAX_KEY_LENGTH = 16_384;
const OVERHEAD_BYTES = 2000;

export function keptOutcomes(): LRUCache<string, KeptOutcome> {
  return new LRUCache({
    maxSize: 16 * 2 ** 20,
    sizeCalculation: ({ outcome, answers }, key) =>
      OVERHEAD_BYTES + key.length + JSON.stringify([outcome, ...answers.values()]).length,
  });
}

/**
 * Equal for two pods that placing cannot tell apart; `undefined` for any other object, or a very large pod. It leaves out
 * only the fields that placing never reads, so a field that placing starts to read later is covered already.
 */
export function likenessOf({ object, namespace, isPod }: Admitted): string | undefined {
  const { metadata, spec } = object;
  if (!isPod || !isFields(metadata) || !isFields(spec)) return undefined;
  const read = [
    [namespace, object.apiVersion, object.kind, { annotations: metadata.annotations }],
    without(spec, APART_IN_SPEC),
    [spec.containers, spec.initContainers].map((list) =>
      each(list, (container) => without(container, UNREAD_IN_CONTAINER)),
    ),
    each(spec.volumes, (volume) =>
      volume.image === undefined && volume.hostPath === undefined ? typeof volume.name : volume,
    ),
  ];
  const key = JSON.stringify(read);
  return key.length <= MAX_KEY_LENGTH ? key : undefined;
}

const APART_IN_SPEC: ReadonlySet<string> = new Set(['containers', 'initContainers', 'volumes', 'hostname']);
const UNREAD_IN_CONTAINER: ReadonlySet<string> = new Set(['env', 'volumeMounts', 'resources', 'ports']);

function without(fields: Fields, names: ReadonlySet<string>): unknown[] {
  const kept: unknown[] = [];
  for (const name of Object.keys(fields)) if (!names.has(name)) kept.push(name, fields[name]);
  return kept;
}

function each(list: unknown, reduce: (item: Fields) => unknown): unknown {
  return isList(list) && list.every(isFields) ? list.map(reduce) : { given: list };
}
