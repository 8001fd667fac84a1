import { orThrow } from '../../errors.js';
import { ANY_PLATFORM, intersect, isWithin, type PlatformSet, withoutLevels } from '../../image/platform-set.js';
import type { ImageAnswers } from '../../image/source.js';
import { type HistoryEntry, runningImages } from '../../placement/decision.js';
import { wantedRanges } from '../../placement/fleet.js';
import type { ImageUse } from '../../placement/identity.js';
import { isList } from '../../util/data.js';
import type { Edit } from '../../util/edits.js';
import type { UnitResult } from '../scheduler.js';
import { placeUnit } from '../unit.js';
import type { PodUnit } from './read.js';
import { podHistory, type PodRecord, recordedRanges } from './record.js';
import { kubernetes } from './scheduler.js';
import type { WorkloadSettings } from './settings.js';
import { itemsOf, recordedSteering, TOLERATIONS } from './steering.js';
import type { PlatformTolerations } from './taints.js';

// A pod may reach the webhook with a record that its owner's pipeline wrote. We do not know that pipeline's options, such
// as its overrides, so its placement stands for as long as its images do.

type AdmissionResult = Pick<UnitResult, 'edits' | 'warnings' | 'images'>;

/** How to place one pod at admission. */
export interface AdmissionPlan {
  /** The images to look up. */
  uses: ImageUse[];
  /** The platforms of an earlier placement that stands. */
  earlier?: PlatformSet;
  place(answers: ImageAnswers): AdmissionResult;
}

/** `undefined` if the pod stays as it is. `previous` is the live version of a DaemonSet. */
export function planAdmission(
  unit: PodUnit,
  previous: PodUnit | undefined,
  settings: WorkloadSettings,
): AdmissionPlan | undefined {
  const { object, workload, uses, record } = unit;
  const { tolerate = [], prefer = [] } = settings;
  const afresh = (chosen: WorkloadSettings): AdmissionPlan => ({
    uses,
    place: (answers) => orThrow(placeUnit(kubernetes, { object, unit, previous }, chosen, answers)),
  });
  if (!record) return afresh(settings);
  // Nothing places the pods of a DaemonSet later, so its template is always placed again.
  if (workload.kind !== 'Pod')
    return afresh(tolerate.length + prefer.length > 0 ? settings : { ...settings, ...steeringOf(record, settings) });

  const recorded = podHistory(unit, 'hyperv');
  const known = new Map(
    runningImages(uses, recorded).map(({ written = '', compatibility }) => [written, compatibility]),
  );
  if (uses.every(({ image }) => known.get(image))) return undefined;
  const isGone = (entry: HistoryEntry): boolean =>
    !runningImages(uses, [entry]).some(({ compatibility }) => compatibility);
  if (recorded.some(isGone)) return afresh(settings);

  // An image that a fallback placed is looked up again, unless the fallback wrote a selector that must stay.
  const overrides = [...known].flatMap(([glob, compatibility]) =>
    compatibility && (!compatibility.assumed || compatibility.rules) ? { glob, compatibility } : [],
  );
  const open = uses.filter(({ image }) => !overrides.some(({ glob }) => glob === image));
  const earlier = recordedRanges(record);
  const narrowing: WorkloadSettings = {
    ...settings,
    ...steeringOf(record, settings),
    overrides: [...overrides, ...settings.overrides],
    isolation: record.hyperv ? 'hyperv' : settings.isolation,
    // The owner's pipeline may have used another fleet, so write every rule, and limit the pod to our fleet.
    ranges: intersect(earlier, wantedRanges(settings)),
    fleet: undefined,
    repin: false,
  };
  return { uses: open, earlier, place: (answers) => narrow(unit, open, narrowing, tolerate, answers) };
}

/** What the record has stays. If it has no toleration, the webhook's own `tolerate: false` still holds. */
function steeringOf(record: PodRecord, { tolerate }: WorkloadSettings): Pick<WorkloadSettings, 'tolerate' | 'prefer'> {
  const recorded = recordedSteering(record);
  return { ...recorded, tolerate: recorded.tolerate ?? (tolerate?.length === 0 ? [] : undefined) };
}

/** Narrows a placed pod by the images that were just looked up, which are `open`. `tolerate` is the webhook's own option. */
function narrow(
  unit: PodUnit,
  open: readonly ImageUse[],
  settings: WorkloadSettings,
  tolerate: readonly PlatformTolerations[],
  answers: ImageAnswers,
): AdmissionResult {
  const { object, workload, uses } = unit;
  const placeWith = (chosen: WorkloadSettings): UnitResult =>
    orThrow(placeUnit(kubernetes, { object, unit, previous: undefined }, chosen, answers));
  const first = placeWith(settings);
  const ranges = withoutLevels(first.requirements.hosts);
  // A pod that is left with only tainted platforms would stay Pending without their tolerations.
  const needsTolerations =
    tolerate.length > 0 &&
    isWithin(
      ranges,
      tolerate.map((each) => each.range),
    );
  const result = needsTolerations
    ? placeWith({ ...settings, tolerate: [...(settings.tolerate ?? []), ...tolerate] })
    : first;

  const isOwners = (image: string | undefined): boolean =>
    uses.some((use) => use.image === image && !open.includes(use));
  const warnings = result.warnings.filter(({ image }) => !isOwners(image));
  const images = result.images.filter(({ image }) => !isOwners(image));
  // Placing removes our tolerations if an image did not resolve. Here they must stay.
  const had = itemsOf(TOLERATIONS, unit).length;
  const edits = result.edits.filter(
    ({ path, value }) => path !== workload.tolerationsPath || (isList(value) && value.length > had),
  );
  const matters = ({ path, value }: Edit): boolean =>
    path === workload.selectorPath || open.some((use) => use.path === path && use.image !== value);
  const isNarrower = !isWithin(withoutLevels(settings.ranges ?? ANY_PLATFORM), ranges);
  return { edits: isNarrower || edits.some(matters) ? edits : [], warnings, images };
}
