import type { Scheduler } from '../scheduler.js';
import { fixedPodPlacement } from './fixed.js';
import { kubernetesNodeFilter } from './node-filter.js';
import { selectorRestriction } from './pod.js';
import { findPods, isSkipped, type PodReading, type PodUnit, readPodUnit } from './read.js';
import { podHistory } from './record.js';
import { withRuntimeClasses } from './runtime-class.js';
import type { Labels } from './selector.js';
import { readWorkloadSettings, type WorkloadSettings } from './settings.js';
import { unplacedWarnings } from './unplaced.js';
import { writePod } from './write.js';

export const kubernetes: Scheduler<PodUnit, PodReading, WorkloadSettings> = {
  readSettings: readWorkloadSettings,
  find: findPods,
  isSkipped,
  read: readPodUnit,
  unplaced: unplacedWarnings,
  recorded: podHistory,
  fallbackRestrictions: (rules) => selectorRestriction(rules as Labels, "the fallback's nodeSelector"),
  write: writePod,
  fixedPlacement: fixedPodPlacement,
  nodeFilter: kubernetesNodeFilter,
  hasLists: true,
  optionsFrom: withRuntimeClasses,
};
