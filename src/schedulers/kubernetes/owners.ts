import { cached } from '../../data.js';
import { tryIdentify } from '../../placement/identity.js';
import type { ImageUse } from '../../placement/use.js';
import type { Found } from '../cluster.js';
import { sameTerms } from './affinity.js';
import type { PodUnit } from './read.js';
import { isCustom } from './workload.js';

// A live pod may run images that its owner does not name: an injector or an operator added them.

/** Gives the images that a child adds to each pod of the workload that it belongs to, or `undefined` if it is no part of it. */
export function foldIntoOwner(
  child: Found<PodUnit>,
  parent: Found<PodUnit>,
  root: Found<PodUnit>,
): Map<PodUnit, ImageUse[]> | undefined {
  const isCopy =
    !child.isTask &&
    child.units.every(({ workload }) => ['ReplicaSet', 'ReplicationController', 'Job'].includes(workload.kind));
  const [only] = root.units;
  if (only && !isCustom(only.workload)) {
    // A container that only an older template has was not injected.
    const declared = [only, ...parent.units].flatMap(({ uses }) => uses.map(({ usedBy }) => usedBy));
    const uses = child.isTask ? child.units.flatMap((unit) => unit.uses) : [];
    return new Map([[only, uses.filter(({ usedBy }) => !declared.includes(usedBy))]]);
  }
  const pairs = child.units.flatMap((pod) => originsOf(pod, root.units).map((unit) => ({ unit, pod })));
  if (pairs.length === 0 && child.kind !== 'ReplicaSet') return undefined;
  const added = new Map<PodUnit, ImageUse[]>();
  for (const { unit, pod } of isCopy ? [] : pairs) {
    const own = unit.uses.map(repositoryOf);
    cached(added, unit, () => []).push(...pod.uses.filter((use) => !own.includes(repositoryOf(use))));
  }
  return added;
}

/** The pods of a custom resource that a live pod may have been made from. Operators rename containers, so images decide. */
function originsOf(live: PodUnit, units: readonly PodUnit[]): PodUnit[] {
  const repositories = live.uses.map(repositoryOf);
  const possible = units.filter(({ uses }) => uses.every((use) => repositories.includes(repositoryOf(use))));
  const isAlike = ({ pod }: PodUnit): boolean =>
    sameTerms(pod.terms, live.pod.terms) &&
    Object.entries(pod.nodeSelector).every(([key, value]) => live.pod.nodeSelector[key] === value);
  const hasSameNames = ({ uses }: PodUnit): boolean =>
    uses.every((own) => live.uses.some((use) => use.usedBy === own.usedBy && repositoryOf(use) === repositoryOf(own)));
  return [isAlike, hasSameNames].reduce((left, test) => (left.some(test) ? left.filter(test) : left), possible);
}

function repositoryOf({ image }: ImageUse): string {
  return tryIdentify(image)?.name ?? image;
}
