import type { FieldPath, Warning } from '../../errors.js';
import { admits, ANY_PLATFORM } from '../../image/platform-set.js';
import type { ImageUse } from '../../placement/identity.js';
import { narrowedBy, type Restriction } from '../../placement/settings.js';
import { getIn } from '../../util/data.js';
import type { Reading, Unit } from '../scheduler.js';
import { asSkipped, saysSkip, unlessInvalid } from '../unit.js';
import type { FindSettings } from './custom-resources.js';
import { hasUid } from './kind.js';
import { type Pod, podRestrictions, readPod, selectorRestriction } from './pod.js';
import { podHistory, type PodRecord, readNotes, readPodRecord, usesOf } from './record.js';
import { findRuntimeClass, type RuntimeClass } from './runtime-class.js';
import type { KubernetesSettings, WorkloadSettings } from './settings.js';
import { undoPod } from './undo.js';
import { findWorkloads, type Workload } from './workload.js';

export interface PodUnit extends Unit {
  object: unknown;
  workload: Workload;
  pod: Pod;
  record: PodRecord | undefined;
}

export interface PodReading extends Reading {
  unit: PodUnit;
  settings: WorkloadSettings;
  /** The pod as the user wrote it, with only the images that we can write. */
  user: Pod;
  runtimeClass: RuntimeClass | undefined;
}

const SKIP_ANNOTATION = 'image-placement/skip';

export function isSkipped(object: unknown, metadataPath: FieldPath | undefined = ['metadata']): boolean {
  return saysSkip(getIn(object, [...metadataPath, 'annotations', SKIP_ANNOTATION]));
}

type ClassSettings = Pick<KubernetesSettings, 'runtimeClasses'>;

export function findPods(object: unknown, at: FieldPath, settings: FindSettings & ClassSettings): PodUnit[] {
  const skipsAll = isSkipped(object);
  const find = (): Workload[] => findWorkloads(object, at, settings);
  const units: PodUnit[] = [];
  for (const workload of skipsAll ? unlessInvalid(find) : find()) {
    const read = (): PodUnit => {
      const pod = readPod(object, workload, at, settings.overrides);
      const warnings: Warning[] = [];
      const record = readPodRecord(object, workload, warnings);
      const uses = workload.leftAlone && !record ? [] : usesIn(pod, record, settings);
      const notes = readNotes(object, workload, warnings);
      return { object, workload, pod, record, notes, warnings, uses, part: workload.part, isLive: hasUid(object) };
    };
    if (!skipsAll && !isSkipped(object, workload.metadataPath)) units.push(read());
    else units.push(...unlessInvalid(() => [read()]).map((unit) => asSkipped(unit, podHistory(unit, 'hyperv'))));
  }
  return units;
}

/** If the user's own rules send a pod to Windows, they outrank its Linux fields. */
function usesIn(pod: Pod, record: PodRecord | undefined, settings: ClassSettings): ImageUse[] {
  const uses = usesOf(pod, record);
  if (!pod.needsLinux) return uses;
  const own = narrowedBy(rulesOf(undoPod(pod, record), settings).restrictions, ANY_PLATFORM);
  return admits(own, { os: 'linux' }) ? uses.map((use) => ({ ...use, needsLinux: true })) : uses;
}

function rulesOf(
  user: Pod,
  { runtimeClasses }: ClassSettings,
): { runtimeClass: RuntimeClass | undefined; restrictions: Restriction[] } {
  const { runtimeClassName: name = '' } = user;
  const runtimeClass = name ? findRuntimeClass(name, runtimeClasses) : undefined;
  const ofClass = selectorRestriction(runtimeClass?.scheduling.nodeSelector, `the RuntimeClass "${name}"`);
  return { runtimeClass, restrictions: [...podRestrictions(user), ...ofClass] };
}

export function readPodUnit(unit: PodUnit, settings: WorkloadSettings): PodReading {
  const warnings: Warning[] = [];
  const user = undoPod(unit.pod, unit.record, warnings);
  const { runtimeClass, restrictions } = rulesOf(user, settings);
  // A class that we were not given may be for Hyper-V. Process isolation could then rule out every node of that class.
  const assumed = user.runtimeClassName && !runtimeClass ? 'hyperv' : 'process';
  return {
    unit,
    settings,
    user: { ...user, images: user.images.filter(({ isInParts }) => !isInParts) },
    runtimeClass,
    restrictions,
    isolation: runtimeClass?.isolation ?? settings.isolation ?? assumed,
    warnings,
  };
}

export function imagesOf({ uses }: PodUnit): string[] {
  return uses.map(({ image }) => image);
}
