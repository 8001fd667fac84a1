import type { ImageAnswers } from '../../image/resolve.js';
import { type HistoryEntry, runningImages } from '../../placement/history.js';
import type { ImageUse } from '../../placement/use.js';
import { fleetHosts, hostsInFleet } from '../../platform/fleet.js';
import { isWithin, withoutLevels } from '../../platform/hosts.js';
import type { UnitResult } from '../scheduler.js';
import { placeUnit } from '../unit.js';
import { buildTerms, sameTerms } from './affinity.js';
import type { PodUnit } from './read.js';
import { podHistory, recordedHosts } from './record.js';
import { kubernetes } from './scheduler.js';
import type { WorkloadSettings } from './settings.js';
import { recordedSteering } from './steering.js';

// A pod may reach the webhook with a record that its owner's pipeline wrote. We do not know that pipeline's options, such
// as its overrides, so its placement stands for as long as its images do.

/** How to place one pod at admission. */
export interface AdmissionPlan {
  /** The images to look up. */
  uses: ImageUse[];
  place(answers: ImageAnswers): Pick<UnitResult, 'edits' | 'warnings' | 'images'>;
}

/** `undefined` if the pod stays as it is. `previous` is the live version of a DaemonSet. */
export function planAdmission(
  unit: PodUnit,
  previous: PodUnit | undefined,
  settings: WorkloadSettings,
): AdmissionPlan | undefined {
  const { object, workload, uses, record } = unit;
  const placeWith = (chosen: WorkloadSettings, answers: ImageAnswers): UnitResult =>
    placeUnit(kubernetes, { object, unit, previous }, chosen, answers);
  const afresh: AdmissionPlan = { uses, place: (answers) => placeWith(settings, answers) };
  if (!record) return afresh;

  const recorded = podHistory(unit, 'hyperv');
  const known = new Map(runningImages(uses, recorded).map(({ written, compatibility }) => [written, compatibility]));
  const added = uses.filter(({ image }) => !known.get(image));
  const isGone = (entry: HistoryEntry): boolean =>
    !runningImages(uses, [entry]).some(({ compatibility }) => compatibility);
  if (added.length > 0 && recorded.some(isGone)) return afresh;
  const isPod = workload.kind === 'Pod';
  // Nothing places the pods of a DaemonSet later, so a guess in its record must not last.
  if (!isPod && recorded.some(({ compatibility }) => compatibility?.assumed)) return afresh;
  const isIntact = sameTerms(unit.pod.terms, buildTerms(record.userTerms ?? [], record.written ?? []));
  if (added.length === 0 && (isPod || isIntact)) return undefined;

  const overrides = [...known].flatMap(([glob = '', compatibility]) => (compatibility ? { glob, compatibility } : []));
  const narrowing: WorkloadSettings = {
    ...settings,
    ...recordedSteering(record),
    overrides: [...overrides, ...settings.overrides],
    isolation: record.hyperv ? 'hyperv' : settings.isolation,
    // The owner's fleet may be another, so every rule is written out.
    fleet: undefined,
    repin: false,
  };
  return {
    uses: added,
    place(answers) {
      const { edits, requirements, ...result } = placeWith(narrowing, answers);
      const isOwners = (image: string | undefined): boolean => known.get(image) !== undefined;
      const warnings = result.warnings.filter(({ image }) => !isOwners(image));
      const images = result.images.filter(({ image }) => !isOwners(image));
      const pins = edits.filter(({ path, value }) => added.some((use) => use.path === path && use.image !== value));
      const selects = edits.some(({ path }) => path === workload.selectorPath);
      const staysOn = hostsInFleet({
        hosts: recordedHosts(record),
        ...(settings.fleet && { fleet: fleetHosts(settings.fleet) }),
      });
      if (isIntact && !selects && isWithin(staysOn, withoutLevels(requirements.hosts)) && pins.length === 0)
        return { edits: [], warnings, images };
      // Without its toleration, a pod that runs only on tainted nodes would stay Pending.
      return { edits: edits.filter(({ path }) => path !== workload.tolerationsPath), warnings, images };
    },
  };
}
