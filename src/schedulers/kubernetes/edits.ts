import { type FieldPath, formatPath, PlacementError, type Warning } from '../../errors.js';
import { type Fields, getIn, sameValue } from '../../util/data.js';
import { type Edit, setOrRemove } from '../../util/edits.js';
import type { Written } from '../scheduler.js';
import { sameTerms } from './affinity.js';
import { TERMS_PATH } from './pod.js';
import type { PodReading, PodUnit } from './read.js';
import { annotationEdits, recordPath } from './record.js';
import type { Labels, Term } from './selector.js';
import { listEdits, PREFERENCES, type Steering, TOLERATIONS } from './steering.js';
import type { Workload } from './workload.js';

/** The API server's limit on the names and values of one object's or template's annotations. */
const MAX_ANNOTATION_BYTES = 256 * 1024;

/** Everything that we write for one pod. */
export interface PodPlacement extends Steering {
  /** The name of each of the pod's images. */
  images: readonly string[];
  /** The containers and volumes that get `imagePullPolicy: Always`. */
  alwaysPull: readonly string[];
  terms: readonly Term[];
  /** Added to the user's. */
  nodeSelector: Labels;
  /** Annotations; empty for none. */
  record: string;
  assumed: string;
  notes: string;
}

/** Whether the pod has a node selector that we may add to. */
export function canSelect({ selectorPath, sharesSelector }: Workload): boolean {
  return selectorPath !== undefined && !sharesSelector;
}

export function toWritten(
  reading: PodReading,
  placement: PodPlacement,
  previous: PodUnit | undefined,
  warnings: Warning[],
): Written {
  const { unit, user } = reading;
  const { pod, workload } = unit;
  const { podPath, affinityPath, selectorPath } = workload;
  const edits: Edit[] = [];
  user.images.forEach(({ path, usedBy, pullPolicy, pullPolicyPath }, at) => {
    edits.push({ path, value: placement.images[at] });
    const policy = placement.alwaysPull.includes(usedBy) ? 'Always' : pullPolicy;
    if (pullPolicyPath && policy !== pod.images[at]?.pullPolicy) edits.push({ path: pullPolicyPath, value: policy });
  });
  // A removed field takes with it the objects that it leaves empty, up to the pod.
  const setInPod = (path: FieldPath, value: object): Edit => setOrRemove(path, value, path.length - podPath.length - 1);
  if (!sameTerms(pod.terms, placement.terms)) edits.push(setInPod([...affinityPath, ...TERMS_PATH], placement.terms));
  const nodeSelector = { ...user.nodeSelector, ...placement.nodeSelector };
  if (selectorPath && canSelect(workload) && !sameValue(pod.nodeSelector, nodeSelector))
    edits.push(setInPod(selectorPath, nodeSelector));
  edits.push(...listEdits(PREFERENCES, placement.preferences, unit, previous, setInPod));
  edits.push(...listEdits(TOLERATIONS, placement.tolerations, unit, previous, setInPod));
  if (workload.metadataPath) edits.push(setOrRemove(recordPath(workload), placement.record, 2));
  edits.push(...annotationEdits(workload, placement));
  return { edits, warnings, requirements: requirementsOf(reading) };
}

export function requirementsOf({ unit: { workload }, runtimeClass }: PodReading): NonNullable<Written['requirements']> {
  const { kind, described } = workload;
  return {
    ...(runtimeClass && { runtimeClass: runtimeClass.scheduling }),
    ...(described && { customResources: { [kind]: described } }),
  };
}

export function checkAnnotationSize({ object, workload }: PodUnit, record: string): void {
  if (!workload.metadataPath || record === '') return;
  const path = recordPath(workload);
  const sizeOf = (text: unknown): number => (typeof text === 'string' ? Buffer.byteLength(text) : 0);
  const name = String(path.at(-1));
  const others = Object.entries((getIn(object, path.slice(0, -1)) ?? {}) as Fields).filter(([key]) => key !== name);
  const bytes = others.reduce((sum, [key, text]) => sum + sizeOf(key) + sizeOf(text), sizeOf(name) + sizeOf(record));
  if (bytes <= MAX_ANNOTATION_BYTES) return;
  const at = path.slice(0, -1);
  const message = `${formatPath(at)} would take ${bytes} bytes with our record, and the API server allows ${MAX_ANNOTATION_BYTES}. The record holds each term of the node affinity, so use fewer terms, or shorter annotations.`;
  throw new PlacementError('TOO_LARGE', message, { path: at });
}
