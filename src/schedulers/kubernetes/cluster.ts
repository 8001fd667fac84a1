import type { FleetMember } from '../../image/fleet.js';
import { formatBuild } from '../../image/windows.js';
import type { ClusterNode } from '../../nodes/inventory.js';
import { type ImageUse, tryIdentify } from '../../placement/identity.js';
import { mergeNotes } from '../../placement/notes.js';
import { cached, getIn, labelIn, listIn, sameValue, textIn, unique, uniqueBy } from '../../util/data.js';
import { applyEdits } from '../../util/edits.js';
import type { ClusterReader, Found, Resource } from '../scheduler.js';
import { sameTerms } from './affinity.js';
import { isDaemonSet, isOwnedByDaemonSet, qualifiedKind } from './kind.js';
import { isLinuxAmd64, levelLabels } from './levels.js';
import { rollsOut } from './live.js';
import { nodePlatform } from './node-filter.js';
import { platformLabels, POOL_LABEL, poolNodes } from './node-pools.js';
import { imagesOf, type PodUnit } from './read.js';
import { BUILD_LABEL, hasLabels, HOSTNAME_LABEL, isEmptyTerm, NAME_FIELD, OS_LABEL } from './selector.js';
import type { KubernetesSettings } from './settings.js';
import { recordedSteering } from './steering.js';
import { deviceTolerations, isTemporaryTaint, taintsOf } from './taints.js';
import { isCustom } from './workload.js';

export const kubernetesClusterReader: ClusterReader<PodUnit, KubernetesSettings> = {
  isNode: (object) =>
    textIn(object, ['kind']) ? qualifiedKind(object) === 'Node' : !!getIn(object, ['status', 'nodeInfo']),
  readNode,
  impliedSettings: (nodes) => ({
    nodeTaints: uniqueBy(nodes, ({ traits }) => traits).flatMap(({ object }) => taintsOf(object)),
    hasLevelLabels: hasLevelLabels(nodes),
  }),
  namedNode: ({ object, workload }) => textIn(object, [...workload.podPath, 'nodeName']),
  standIns,
  poolNodes,
  describe,
  fold: foldIntoOwner,
  asAdmitted,
  rulesKey,
  unbound,
  isDaemon: ({ workload }) => isDaemonSet(workload.kind),
  settingsFor({ record }, settings) {
    const kept = recordedSteering(record);
    return { ...settings, tolerate: settings.tolerate ?? kept.tolerate, prefer: settings.prefer ?? kept.prefer };
  },
  restarts: (spec, { onFitNodes }) => rollsOut(spec) && onFitNodes?.length !== 0,
};

function hasLevelLabels(nodes: readonly ClusterNode[]): boolean | undefined {
  const answers = unique(nodes.flatMap(({ platform }) => (isLinuxAmd64(platform) ? [Boolean(platform.variants)] : [])));
  return answers.length === 1 ? answers[0] : undefined;
}

function rulesKey({ object, workload, pod, record }: PodUnit): string {
  const { kind, podPath, tolerationsPath } = workload;
  const { images, nodeSelector, terms, os, runtimeClassName, mountsNamedPipe } = pod;
  return JSON.stringify([
    [kind, nodeSelector, terms, os, runtimeClassName, mountsNamedPipe, images.some(({ hostProcess }) => hostProcess)],
    [
      getIn(object, [...podPath, 'nodeName']),
      getIn(object, [...podPath, 'hostNetwork']),
      tolerationsPath && getIn(object, tolerationsPath),
      deviceTolerations(getIn(object, podPath)),
    ],
    record && [record.userTerms, record.written, record.nodeSelector, record.tolerations, record.preferences],
  ]);
}

/** Leaves out the node that the scheduler chose for a live pod, and the one that a DaemonSet's controller asked for. */
function unbound(unit: PodUnit): PodUnit {
  const { object, pod } = unit;
  const terms = isOwnedByDaemonSet(object)
    ? pod.terms.map(({ matchExpressions }) => ({ matchExpressions }))
    : pod.terms;
  return {
    ...unit,
    object: applyEdits(object, [{ path: ['spec', 'nodeName'], value: undefined }]),
    pod: { ...pod, terms: terms.filter((term) => !isEmptyTerm(term)) },
  };
}

function readNode(object: unknown): ClusterNode | undefined {
  const name = textIn(object, ['metadata', 'name']);
  const labels = getIn(object, ['metadata', 'labels']);
  const platform = nodePlatform(labels, getIn(object, ['status', 'nodeInfo']));
  if (!name || !platform.os || !platform.architecture) return undefined;
  const taints = taintsOf(object).filter(({ key }) => !isTemporaryTaint(key));
  const traits = JSON.stringify([platform, taints, labelIn(labels, OS_LABEL)]);
  return {
    id: name,
    name,
    platform,
    object,
    traits,
    pool: labelIn(labels, POOL_LABEL),
    read: (key) => (key === NAME_FIELD ? name : labelIn(labels, key)),
  };
}

function standIns({ range }: FleetMember, name: string | undefined): unknown[] {
  const { os, architecture, minBuild } = range;
  const labels = {
    ...platformLabels(os, architecture),
    ...levelLabels(range),
    [BUILD_LABEL]: minBuild === undefined ? undefined : formatBuild(minBuild),
    [HOSTNAME_LABEL]: name,
  };
  return [{ metadata: { name: `${os}/${architecture}`, labels } }];
}

function describe(object: unknown): Resource {
  const qualified = qualifiedKind(object);
  // By its shape alone, a StatefulSet or a ReplicaSet looks like a Deployment.
  const kind = textIn(object, ['kind']) ?? (qualified === 'Deployment' ? undefined : qualified) ?? 'workload';
  const inMetadata = (field: string): string | undefined => textIn(object, ['metadata', field]);
  const [name, namespace] = [inMetadata('name') ?? inMetadata('generateName') ?? '', inMetadata('namespace')];
  const owners = listIn(object, ['metadata', 'ownerReferences']).map((owner) => {
    const title = `${textIn(owner, ['kind'])} ${textIn(owner, ['name'])}`;
    return { id: textIn(owner, ['uid']), key: `${namespace} ${title}`, title };
  });
  const isTask = qualified === 'Pod';
  const node = isTask ? textIn(object, ['spec', 'nodeName']) : undefined;
  const key = `${namespace} ${kind} ${name}`;
  return {
    kind,
    name,
    namespace,
    spec: object,
    id: inMetadata('uid'),
    key,
    owners,
    manager: managerOf(object),
    createdAt: inMetadata('creationTimestamp'),
    isTask,
    node,
    isOver: isOver(object, qualified),
  };
}

/** By the marks that each tool puts on what it applies. Flux's come first, since it also drives Helm. */
function managerOf(object: unknown): string | undefined {
  const [labels, annotations] = [getIn(object, ['metadata', 'labels']), getIn(object, ['metadata', 'annotations'])];
  const named = (title: string, marks: unknown, prefix: string): string | undefined => {
    const parts = ['namespace', 'name'].flatMap((part) => labelIn(marks, prefix + part) ?? []);
    return labelIn(marks, `${prefix}name`) && `the ${title} ${parts.join('/')}`;
  };
  const [application] =
    (labelIn(annotations, 'argocd.argoproj.io/tracking-id') ?? labelIn(labels, 'argocd.argoproj.io/instance'))?.split(
      ':',
    ) ?? [];
  return (
    named('HelmRelease', labels, 'helm.toolkit.fluxcd.io/') ??
    named('Flux Kustomization', labels, 'kustomize.toolkit.fluxcd.io/') ??
    (application
      ? `the Argo CD Application ${application}`
      : named('Helm release', annotations, 'meta.helm.sh/release-'))
  );
}

function isOver(object: unknown, kind: string | undefined): boolean {
  if (kind === 'Pod') return ['Succeeded', 'Failed'].includes(textIn(object, ['status', 'phase']) ?? '');
  if (kind === 'ReplicaSet')
    return getIn(object, ['spec', 'replicas']) === 0 && listIn(object, ['metadata', 'ownerReferences']).length > 0;
  const isFinal = (condition: unknown): boolean =>
    ['Complete', 'Failed'].includes(textIn(condition, ['type']) ?? '') && getIn(condition, ['status']) === 'True';
  return kind === 'Job' && listIn(object, ['status', 'conditions']).some(isFinal);
}

// A live pod may run images that its owner does not name: an injector or an operator added them.

/** Kinds that hold a copy of their owner's template. */
const COPIES = ['ReplicaSet', 'ReplicationController', 'Job'];

/** Gives the images that a child adds to each pod of the workload that it belongs to, or `undefined` if it is no part of it. */
function foldIntoOwner(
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

  // A pod's image counts as rewritten at admission only if its ReplicaSet has the current template.
  const showsRewrites = !parent.units.includes(root) && isLikeRoot(parent);
  const declared = [root, ...parent.units].flatMap(({ uses }) => uses);
  const isDeclared = (use: ImageUse): boolean =>
    declared.some((own) => own.usedBy === use.usedBy && (!showsRewrites || repositoryOf(own) === repositoryOf(use)));
  return new Map([[root, child.units.flatMap(({ uses }) => uses.filter((use) => !isDeclared(use)))]]);
}

/** Only the webhook gives a pod another record than that of the template which it was made from. */
function asAdmitted(unit: PodUnit, { units: [pod] }: Found<PodUnit>, parent: Found<PodUnit>): PodUnit | undefined {
  if (!pod?.record || parent.units.some(({ record }) => sameValue(record, pod.record))) return undefined;
  const { tolerationsPath: path } = unit.workload;
  const tolerations = path ? [{ path, value: listIn(pod.object, ['spec', 'tolerations']) }] : [];
  return { ...unit, object: applyEdits(unit.object, tolerations), notes: mergeNotes(unit.notes, pod.notes) };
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
