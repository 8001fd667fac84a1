import type { FleetMember } from '../../image/fleet.js';
import { formatBuild } from '../../image/windows.js';
import type { ClusterNode } from '../../nodes/inventory.js';
import { getIn, labelIn, listIn, textIn } from '../../util/data.js';
import { applyEdits } from '../../util/edits.js';
import type { ClusterReader, Resource } from '../cluster.js';
import { isDaemonSet, isOwnedByDaemonSet, qualifiedKind } from './kind.js';
import { ARCHITECTURE_LABEL, BETA_LABELS, BUILD_LABEL, HOSTNAME_LABEL, OS_LABEL } from './labels.js';
import { hostOf } from './node-filter.js';
import { foldIntoOwner } from './owners.js';
import type { PodUnit } from './read.js';
import { isEmptyTerm, NAME_FIELD } from './selector.js';
import type { WorkloadSettings } from './settings.js';
import { recordedSteering } from './steering.js';
import { isPassing, taintsOf } from './taints.js';

/** A new template replaces none of the running pods of these kinds. */
const NEVER_ROLL = ['Pod', 'Job', 'CronJob', 'PodTemplate', 'ReplicaSet', 'ReplicationController'];

export const kubernetesCluster: ClusterReader<PodUnit, WorkloadSettings> = {
  name: 'Kubernetes',
  isNode: (object) =>
    textIn(object, ['kind']) ? qualifiedKind(object) === 'Node' : !!getIn(object, ['status', 'nodeInfo']),
  readNode,
  standIns,
  describe,
  fold: foldIntoOwner,
  rulesKey,
  unbound,
  isDaemon: ({ workload }) => isDaemonSet(workload.kind),
  filterOptions: (_, { runtimeClasses }) => ({ runtimeClasses }),
  settingsFor({ record }, { tolerate, prefer }, settings) {
    const kept = recordedSteering(record);
    return {
      ...settings,
      ...(tolerate === undefined && { tolerate: kept.tolerate }),
      ...(prefer === undefined && { prefer: kept.prefer }),
    };
  },
  restarts(spec, { onFitNodes }) {
    const isIdle = onFitNodes?.length === 0 || getIn(spec, ['spec', 'replicas']) === 0;
    const rolls =
      !NEVER_ROLL.includes(qualifiedKind(spec) ?? '') && getIn(spec, ['spec', 'updateStrategy', 'type']) !== 'OnDelete';
    return rolls && !isIdle;
  },
};

function rulesKey({ object, workload, pod, record }: PodUnit): string {
  const { kind, podPath, tolerationsPath } = workload;
  const { images, nodeSelector, terms, os, runtimeClassName, mountsNamedPipe } = pod;
  return JSON.stringify([
    [kind, nodeSelector, terms, os, runtimeClassName, mountsNamedPipe, images.some(({ hostProcess }) => hostProcess)],
    [
      getIn(object, [...podPath, 'nodeName']),
      getIn(object, [...podPath, 'hostNetwork']),
      tolerationsPath && getIn(object, tolerationsPath),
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
  const host = hostOf(labels, getIn(object, ['status', 'nodeInfo']));
  if (!name || !host.os || !host.architecture) return undefined;
  const taints = taintsOf(object).filter(({ key }) => !isPassing(key));
  const traits = JSON.stringify([host, taints, labelIn(labels, OS_LABEL)]);
  return { id: name, name, host, object, traits, read: (key) => (key === NAME_FIELD ? name : labelIn(labels, key)) };
}

function standIns({ hosts: { os, architecture, minBuild } }: FleetMember, name: string | undefined): unknown[] {
  const current: Record<string, string | undefined> = { [OS_LABEL]: os, [ARCHITECTURE_LABEL]: architecture };
  const labels = {
    ...current,
    ...Object.fromEntries([...BETA_LABELS].map(([beta, key]) => [beta, current[key]])),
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
    isTask,
    node,
    isOver: isOver(object, qualified),
  };
}

function isOver(object: unknown, kind: string | undefined): boolean {
  if (kind === 'Pod') return ['Succeeded', 'Failed'].includes(textIn(object, ['status', 'phase']) ?? '');
  if (kind === 'ReplicaSet')
    return getIn(object, ['spec', 'replicas']) === 0 && listIn(object, ['metadata', 'ownerReferences']).length > 0;
  const isFinal = (condition: unknown): boolean =>
    ['Complete', 'Failed'].includes(textIn(condition, ['type']) ?? '') && getIn(condition, ['status']) === 'True';
  return kind === 'Job' && listIn(object, ['status', 'conditions']).some(isFinal);
}
