import type { FieldPath, Warning } from '../../errors.js';
import { getIn } from '../../util/data.js';
import type { Reading, Unit } from '../scheduler.js';
import { asSkipped, saysSkip, unlessInvalid } from '../unit.js';
import type { FindSettings } from './custom-resources.js';
import { hasUid } from './kind.js';
import { type Pod, podRestrictions, readPod, selectorRestriction } from './pod.js';
import { podHistory, type PodRecord, readPodRecord, usesOf } from './record.js';
import { findRuntimeClass, type RuntimeClass, unknownRuntimeClass } from './runtime-class.js';
import type { WorkloadSettings } from './settings.js';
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
  /** The pod as the user wrote it. */
  user: Pod;
  runtimeClass: RuntimeClass | undefined;
}

const SKIP_ANNOTATION = 'image-placement/skip';

export function isSkipped(object: unknown, metadataPath: FieldPath | undefined = ['metadata']): boolean {
  return saysSkip(getIn(object, [...metadataPath, 'annotations', SKIP_ANNOTATION]));
}

export function findPods(object: unknown, at: FieldPath, settings: FindSettings): PodUnit[] {
  const skipsAll = isSkipped(object);
  const find = (): Workload[] => findWorkloads(object, at, settings);
  const units: PodUnit[] = [];
  for (const workload of skipsAll ? unlessInvalid(find) : find()) {
    const read = (): PodUnit => {
      const pod = readPod(object, workload, at, settings.overrides);
      const warnings: Warning[] = [];
      const record = readPodRecord(object, workload, warnings);
      const uses = usesOf(pod, record);
      return { object, workload, pod, record, warnings, uses, part: workload.part, isLive: hasUid(object) };
    };
    if (!skipsAll && !isSkipped(object, workload.metadataPath)) units.push(read());
    else units.push(...unlessInvalid(() => [read()]).map((unit) => asSkipped(unit, podHistory(unit, 'hyperv'))));
  }
  return units;
}

export function readPodUnit(unit: PodUnit, settings: WorkloadSettings): PodReading {
  const warnings: Warning[] = [];
  const user = undoPod(unit.pod, unit.record, warnings);
  const { runtimeClassName: name = '' } = user;
  const runtimeClass = name ? findRuntimeClass(name, settings.runtimeClasses) : undefined;
  const ofClass = selectorRestriction(runtimeClass?.scheduling.nodeSelector, `the RuntimeClass "${name}"`);
  return {
    unit,
    settings,
    user,
    runtimeClass,
    restrictions: [...podRestrictions(user), ...ofClass],
    isolation: runtimeClass?.isolation ?? settings.isolation ?? 'process',
    warnings: name && !runtimeClass ? [...warnings, unknownRuntimeClass(name)] : warnings,
  };
}
