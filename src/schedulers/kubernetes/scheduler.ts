import type { Scheduler } from '../scheduler.js';
import { kubernetesClusterReader } from './cluster.js';
import { manifestFiles } from './files.js';
import { fixedPodPlacement } from './fixed.js';
import { nameOf, recogniseObject } from './kind.js';
import { podUpdates } from './live.js';
import { kubernetesNodeFilter } from './node-filter.js';
import { selectorRestriction } from './pod.js';
import { findPods, isSkipped, type PodReading, type PodUnit, readPodUnit } from './read.js';
import { podHistory } from './record.js';
import { runtimeClassesIn } from './runtime-class.js';
import type { Labels } from './selector.js';
import type { KubernetesSettings } from './settings.js';
import { unplacedWarnings } from './unplaced.js';
import { writePod } from './write.js';

export const kubernetes: Scheduler<PodUnit, PodReading, KubernetesSettings> = {
  name: 'Kubernetes',
  recognise: recogniseObject,
  identify: nameOf,
  files: manifestFiles,
  cluster: kubernetesClusterReader,
  defaultPin: 'kept',
  usesContainerd: true,
  autoscales: true,
  localBuildAdvice: 'For a local build that the nodes hold, set `imagePullPolicy: Never`.',
  fallbackField: 'nodeSelector',
  // A class in the same list or file wins over one in the options, since applying it replaces the cluster's.
  settingsFrom: (objects, settings) => ({
    ...settings,
    runtimeClasses: [...runtimeClassesIn(objects), ...settings.runtimeClasses],
  }),
  find: findPods,
  isSkipped,
  unplaced: unplacedWarnings,
  read: readPodUnit,
  recorded: podHistory,
  fallbackRestrictions: (rules) => selectorRestriction(rules as Labels, "the fallback's nodeSelector"),
  write: writePod,
  updates: podUpdates,
  fixedPlacement: fixedPodPlacement,
  nodeFilter: kubernetesNodeFilter,
};
