import type { FieldPath, Warning } from '../../errors.js';
import type { Reading, Unit } from '../scheduler.js';
import { type Pod, readPod } from './pod.js';
import { type PodRecord, readPodRecord, usesOf } from './record.js';
import { podRestrictions, selectorRestriction } from './restrictions.js';
import { findRuntimeClass, type RuntimeClass, unknownRuntimeClass } from './runtime-class.js';
import type { WorkloadSettings } from './settings.js';
import { undoPod } from './undo.js';
import { findWorkload, type Workload } from './workload.js';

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

export function findPods(object: unknown, at: FieldPath): PodUnit[] {
  const workload = findWorkload(object, at);
  if (!workload) return [];
  const pod = readPod(object, workload, at);
  const warnings: Warning[] = [];
  const record = readPodRecord(object, workload, warnings);
  return [{ object, workload, pod, record, warnings, uses: usesOf(pod, record) }];
}

export function readPodUnit(unit: PodUnit, settings: WorkloadSettings): PodReading {
  const user = undoPod(unit.pod, unit.record);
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
    warnings: name && !runtimeClass ? [unknownRuntimeClass(name)] : [],
  };
}
