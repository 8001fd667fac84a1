import { tryIdentify } from '../../placement/identity.js';
import type { ImageUse } from '../../placement/use.js';
import { cached, sameValue, textIn } from '../../util/data.js';
import type { Found } from '../cluster.js';
import { sameTerms } from './affinity.js';
import { hasLabels } from './labels.js';
import type { PodUnit } from './read.js';
import { isCustom } from './workload.js';

// A live pod may run images that its owner does not name: an injector or an operator added them.

/** These hold one version of their owner's template. */
const COPIES = ['ReplicaSet', 'ReplicationController', 'Job'];

/** Gives the images that a child adds to each pod of the workload that it belongs to, or `undefined` if it is no part of it. */
export function foldIntoOwner(
  child: Found<PodUnit>,
  parent: Found<PodUnit>,
  root: Found<PodUnit>,
): Map<PodUnit, ImageUse[]> | undefined {
  const [only] = root.units;
  if (only && !isCustom(only.workload)) return foldIntoBuiltIn(child, parent, only);
  const isCopy = child.units.every(({ workload }) => COPIES.includes(workload.kind));
  const pairs = child.units.flatMap((pod) => originsOf(pod, root.units).map((unit) => ({ unit, pod })));
  if (pairs.length === 0 && child.kind !== 'ReplicaSet') return undefined;
  const added = new Map<PodUnit, ImageUse[]>();
  for (const { unit, pod } of isCopy ? [] : pairs) {
    const own = unit.uses.map(repositoryOf);
    cached(added, unit, () => []).push(...pod.uses.filter((use) => !own.includes(repositoryOf(use))));
  }
  return added;
}

function foldIntoBuiltIn(
  child: Found<PodUnit>,
  parent: Found<PodUnit>,
  root: PodUnit,
): Map<PodUnit, ImageUse[]> | undefined {
  const isLikeRoot = ({ units }: Found<PodUnit>): boolean => sameValue(units.flatMap(imagesOf), imagesOf(root));
  // A Job that is still running makes its pods from its own template, whatever its CronJob says by now.
  if (!child.isTask) return child.kind === 'Job' && !child.isOver && !isLikeRoot(child) ? undefined : new Map();
  if (isOfOlderRevision(child.spec, parent.spec)) return new Map();

  // Only a copy of the current template proves that another image in the same container was put there at admission.
  const showsRewrites = !parent.units.includes(root) && isLikeRoot(parent);
  const declared = [root, ...parent.units].flatMap(({ uses }) => uses);
  const isDeclared = (use: ImageUse): boolean =>
    declared.some((own) => own.usedBy === use.usedBy && (!showsRewrites || repositoryOf(own) === repositoryOf(use)));
  return new Map([[root, child.units.flatMap(({ uses }) => uses.filter((use) => !isDeclared(use)))]]);
}

function imagesOf({ uses }: PodUnit): string[] {
  return uses.map(({ image }) => image);
}

/** A StatefulSet and a DaemonSet keep no older template to compare with, but each marks its pods with their revision. */
function isOfOlderRevision(pod: unknown, owner: unknown): boolean {
  const revisions = [
    ['controller-revision-hash', textIn(owner, ['status', 'updateRevision'])],
    ['pod-template-generation', textIn(owner, ['metadata', 'annotations', 'deprecated.daemonset.template.generation'])],
  ] as const;
  return revisions.some(
    ([label, now]) => now !== undefined && (textIn(pod, ['metadata', 'labels', label]) ?? now) !== now,
  );
}

/** The pods of a custom resource that a live pod may have been made from. Operators rename containers, so images decide. */
function originsOf(live: PodUnit, units: readonly PodUnit[]): PodUnit[] {
  const repositories = live.uses.map(repositoryOf);
  const possible = units.filter(({ uses }) => uses.every((use) => repositories.includes(repositoryOf(use))));
  const isAlike = ({ pod }: PodUnit): boolean =>
    sameTerms(pod.terms, live.pod.terms) && hasLabels(live.pod.nodeSelector, pod.nodeSelector);
  const hasSameNames = ({ uses }: PodUnit): boolean =>
    uses.every((own) => live.uses.some((use) => use.usedBy === own.usedBy && repositoryOf(use) === repositoryOf(own)));
  return [isAlike, hasSameNames].reduce((left, test) => (left.some(test) ? left.filter(test) : left), possible);
}

function repositoryOf({ image }: ImageUse): string {
  return tryIdentify(image)?.name ?? image;
}
