import type { Plan } from '../../placement/plan.js';
import { essentialNotes, notesOnLive } from '../../placement/take-notes.js';
import { getIn, sameValue, textIn } from '../../util/data.js';
import { applyEdits, type Edit } from '../../util/edits.js';
import { type Difference, differenceOf, worst } from '../difference.js';
import type { UpdateRules } from '../scheduler.js';
import { sameTerms } from './affinity.js';
import { type PodPlacement, toWritten } from './edits.js';
import { qualifiedKind } from './kind.js';
import { imagesOf, type PodReading, type PodUnit } from './read.js';
import { annotationEdits, assumedPath, formatAssumed, formatNotes, notesPath, recordPath } from './record.js';
import type { KubernetesSettings, WorkloadSettings } from './settings.js';
import { tolerationKey } from './taints.js';
import { podStorage } from './template.js';
import { undoPod } from './undo.js';

export const podUpdates: UpdateRules<PodUnit, PodReading, KubernetesSettings> = {
  keep,
  compare,
  hasReason,
  restarts(placed, live) {
    // The kubelet restarts a container whose image changes.
    if (placed.workload.kind === 'Pod') return !live || !sameValue(imagesOf(placed), imagesOf(live));
    const isIdle = getIn(live?.object, ['spec', 'replicas']) === 0;
    return rollsOut(placed.object) && !isIdle && (!live || compare(placed, live) !== 'same');
  },
};

/** A new template replaces none of the running pods of these kinds. */
const NEVER_ROLL = ['Pod', 'Job', 'CronJob', 'PodTemplate', 'ReplicaSet', 'ReplicationController'];

/** Whether a new template replaces the object's running pods. */
export function rollsOut(object: unknown): boolean {
  const inSpec = (...path: string[]): unknown => getIn(object, ['spec', ...path]);
  const waits = inSpec('paused') === true || inSpec('updateStrategy', 'type') === 'OnDelete';
  return !NEVER_ROLL.includes(qualifiedKind(object) ?? '') && !waits && inSpec('replicas') !== 0;
}

function keep(reading: PodReading, plan: Plan, live: PodUnit, isBlind: boolean): Edit[] | undefined {
  const { unit, user } = reading;
  const before = undoPod(live.pod, live.record);
  // The record shows an edit of the terms even in an object that is its own live version.
  const termsBefore = live === unit && live.record ? (live.record.userTerms ?? []) : before.terms;
  if (!sameTerms(user.terms, termsBefore) || !sameValue(user.nodeSelector, before.nodeSelector)) return undefined;
  const images = plan.decisions.map(({ written }) => written);
  const placement = livePlacement(live, images);
  if (!isBlind) {
    // These annotations are outside the template, so they restart nothing.
    placement.assumed = live.record ? formatAssumed(plan.decisions) : '';
    placement.notes = formatNotes(notesOnLive(live.record ? plan.notes : essentialNotes(plan), live.notes, plan));
  }
  return live === unit ? annotationEdits(unit.workload, placement) : toWritten(reading, placement, live, []).edits;
}

/** What we wrote for a live pod. */
export function livePlacement({ object, workload, pod, record }: PodUnit, images: readonly string[]): PodPlacement {
  return {
    images,
    alwaysPull: record?.alwaysPull ?? [],
    terms: pod.terms,
    nodeSelector: record?.nodeSelector ?? {},
    tolerations: record?.tolerations ?? [],
    preferences: record?.preferences ?? [],
    record: textIn(object, recordPath(workload)) ?? '',
    assumed: textIn(object, assumedPath(workload)) ?? '',
    notes: textIn(object, notesPath(workload)) ?? '',
  };
}

function compare(unit: PodUnit, live: PodUnit): Difference {
  const [wanted, running] = [unit, live].map(({ object, workload: { podPath, hasPodSpec, metadataPath } }) => {
    const spec = getIn(object, podPath);
    // An operator's own fields for the number of pods stand beside those of the pod.
    if (!hasPodSpec) return { spec: applyEdits(spec, SIZES) };
    return { spec, metadata: podPath.length > 1 && metadataPath ? getIn(object, metadataPath) : undefined };
  });
  const difference = differenceOf(wanted, running, podStorage);
  if (unit.workload.hasPodSpec || difference !== 'differs') return difference;
  // Most of an operator's fields, such as those for storage or backups, restart no pod.
  const [ours, theirs] = [unit, live].map(({ object, workload }) => {
    const { imagePaths, affinityPath, tolerationsPath, selectorPath } = workload;
    return [...imagePaths, affinityPath, tolerationsPath, selectorPath].map((path) => path && getIn(object, path));
  });
  return worst(['lacks', differenceOf(ours, theirs, podStorage)]);
}

const SIZES: readonly Edit[] = ['replicas', 'instances', 'shards'].map((name) => ({ path: [name], value: undefined }));

function hasReason(kept: PodUnit, placed: PodUnit, { tolerate, nodeFacts }: WorkloadSettings): boolean | undefined {
  const [before, after] = [kept.record, placed.record];
  // A pod with `nodeName` skips the scheduler. Its only reason to change is a rule of ours that the kubelet may reject it for.
  if (textIn(kept.object, [...kept.workload.podPath, 'nodeName']))
    return (before?.written ?? before?.nodeSelector) !== undefined && !nodeFacts;
  const [had = [], has = []] = [before, after].map((record) => record?.tolerations?.map(tolerationKey));
  // A default toleration is no reason to restart a pod that runs without it. One that `tolerate` asks for is.
  const gainsToleration = tolerate !== undefined && has.some((key) => !had.includes(key));
  // The cluster's own nodes show whether a toleration makes a difference.
  const changesTolerations = !nodeFacts?.givesFleet && (gainsToleration || had.some((key) => !has.includes(key)));
  return changesTolerations || !sameValue(before?.preferences, after?.preferences) || undefined;
}
