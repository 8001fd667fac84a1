import { getIn, listIn, sameValue, textIn } from '../../util/data.js';
import { sameTerms } from './affinity.js';
import { KNOWN_CUSTOM_KINDS } from './custom-kinds.js';
import { hasLabels } from './labels.js';
import type { Pod } from './pod.js';
import { preferenceKey } from './preferences.js';
import type { PodUnit } from './read.js';
import { requirementKey, type Term } from './selector.js';
import { itemsOf, PREFERENCES, TOLERATIONS } from './shared-lists.js';
import { tolerationKey } from './tolerations.js';

// What the API server lets an update change in a pod that exists: ValidatePodUpdate and ValidateJobSpecUpdate in
// https://github.com/kubernetes/kubernetes/tree/master/pkg/apis

/**
 * What an update may change. `pod`: its images, and more tolerations. `gated pod`: also a narrower placement. `unstarted job`: its placement, and
 * no image. `none`: nothing.
 */
export type Freedom = 'pod' | 'gated pod' | 'unstarted job' | 'none';

/** How far `live` may change into `unit`; `undefined` if it may change freely. */
export function freedomOf(unit: PodUnit, live: PodUnit): Freedom | undefined {
  const { object, workload } = live;
  if (workload.kind !== unit.workload.kind) return undefined;
  if (workload.kind === 'Pod') return listIn(object, ['spec', 'schedulingGates']).length > 0 ? 'gated pod' : 'pod';
  if (workload.kind === 'Job') {
    return getIn(object, ['spec', 'suspend']) === true && !getIn(object, ['status', 'startTime'])
      ? 'unstarted job'
      : 'none';
  }
  const { immutable } = KNOWN_CUSTOM_KINDS.get(workload.kind) ?? {};
  const [name, liveName] = [unit, live].map((each) =>
    textIn(each.object, [...(each.workload.metadataPath ?? []), 'name']),
  );
  return immutable === 'always' || (immutable && name !== undefined && name === liveName) ? 'none' : undefined;
}

/** Whether the API server would take an update from one to the other, going by the fields that we edit. */
export function isAllowed(freedom: Freedom, before: PodUnit, after: PodUnit): boolean {
  const same = (read: (unit: PodUnit) => unknown): boolean => sameValue(read(before), read(after));
  const sameImages = same(({ pod }) => pod.images.map(({ image }) => image));
  if (!same(({ pod }) => pod.images.map(({ pullPolicy }) => pullPolicy))) return false;
  if (freedom === 'unstarted job') return sameImages;

  const [old, now] = [before, after].map((unit) => itemsOf(TOLERATIONS, unit).map(tolerationKey)) as [
    string[],
    string[],
  ];
  if (!old.every((key) => now.includes(key))) return false;
  if (freedom === 'gated pod') return onlyNarrows(before.pod, after.pod);
  const samePlacement =
    sameTerms(before.pod.terms, after.pod.terms) &&
    same(({ pod }) => pod.nodeSelector) &&
    same((unit) => itemsOf(PREFERENCES, unit).map(preferenceKey));
  return samePlacement && (freedom === 'pod' || (sameImages && old.length === now.length));
}

/** Labels may be added to the selector. Terms may be set if there are none, and otherwise only added to at their ends. */
function onlyNarrows(before: Pod, after: Pod): boolean {
  const startsWith = (list: Term['matchFields'], start: Term['matchFields']): boolean =>
    (start ?? []).every((one, at) => list?.[at] && requirementKey(list[at]) === requirementKey(one));
  const extendsTerm = (term: Term, at: number): boolean =>
    startsWith(after.terms[at]?.matchExpressions, term.matchExpressions) &&
    startsWith(after.terms[at]?.matchFields, term.matchFields);
  const keepsTerms =
    before.terms.length === 0 || (before.terms.length === after.terms.length && before.terms.every(extendsTerm));
  return keepsTerms && hasLabels(after.nodeSelector, before.nodeSelector);
}
