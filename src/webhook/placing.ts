import { imageJudge } from '../audit/images.js';
import { isAboutInput, isRecoverable, type PlacementError, type Warning } from '../errors.js';
import { fleetRanges } from '../image/fleet.js';
import type { ImageAnswers } from '../image/source.js';
import type { ImageUse } from '../placement/identity.js';
import { optionRestrictions, restrictTo } from '../placement/plan.js';
import { type AdmissionPlan, planAdmission } from '../schedulers/kubernetes/admission.js';
import { findPods, type PodUnit, readPodUnit } from '../schedulers/kubernetes/read.js';
import type { WorkloadSettings } from '../schedulers/kubernetes/settings.js';
import { unplacedWarnings } from '../schedulers/kubernetes/unplaced.js';
import { unlessInvalid } from '../schedulers/unit.js';
import { applyEdits } from '../util/edits.js';
import { describeNeeds, failureMessage, warningMessages } from './messages.js';
import { type Admitted, encodedPatch, type Outcome } from './review.js';

/** One object's placing, before and after its images are resolved. Neither half does I/O. */
export interface PreparedPlacing {
  /** The images to look up. */
  uses: readonly ImageUse[];
  finish: (answers: ImageAnswers) => Outcome;
}

export function preparePlacing(
  { object, previous, isPod }: Admitted,
  settings: WorkloadSettings,
  enforce: boolean,
): PreparedPlacing {
  function failure(error: unknown, needs: () => string[] = () => []): Outcome {
    if (!isAboutInput(error)) throw error;
    const result = enforce && isDeniable(error) ? 'denied' : 'failed';
    return { result, reason: error.code, messages: [failureMessage(error, needs)], error: error.message };
  }
  const decided = (outcome: Outcome): PreparedPlacing => ({ uses: [], finish: () => outcome });

  function finish(unit: PodUnit, plan: AdmissionPlan, notes: readonly Warning[], answers: ImageAnswers): Outcome {
    try {
      const { edits, warnings, images } = plan.place(answers);
      const patch = encodedPatch(object, applyEdits(object, edits));
      // The API server has already merged a pod's RuntimeClass into it.
      const shown = warnings.filter(({ code }) => code !== 'UNKNOWN_RUNTIME_CLASS' || !isPod);
      return {
        result: patch ? 'placed' : 'unchanged',
        patch,
        images,
        messages: warningMessages([...shown, ...notes], images),
      };
    } catch (error) {
      return failure(error, () => needsOf(unit, plan, answers, settings));
    }
  }

  try {
    const units = findPods(object, [], settings);
    const notes = unplacedWarnings(object, units, settings);
    const [unit] = units;
    const [live] = previous ? unlessInvalid(() => findPods(previous, [], settings)) : [];
    const plan = unit?.uses.length ? planAdmission(unit, live, settings) : undefined;
    if (unit && plan) return { uses: plan.uses, finish: (answers) => finish(unit, plan, notes, answers) };
    const reason = unit?.uses.length ? 'placed already' : 'skipped';
    return decided({ result: 'left', reason, messages: warningMessages([...(unit?.warnings ?? []), ...notes], []) });
  } catch (error) {
    return decided(failure(error));
  }
}

/** Only `fallback: 'reject'` lets a recoverable error through. A pod that we cannot read is the API server's to judge. */
function isDeniable(error: PlacementError): boolean {
  if (error.code === 'NO_COMMON_PLATFORM') return true;
  return !error.path && (isRecoverable(error) || error.code === 'DIGEST_MISMATCH' || error.code === 'NOT_AN_IMAGE');
}

function needsOf(unit: PodUnit, plan: AdmissionPlan, answers: ImageAnswers, settings: WorkloadSettings): string[] {
  const { isolation, restrictions } = readPodUnit(unit, settings);
  const judge = imageJudge(answers, settings, []);
  const members = settings.fleet ? [restrictTo(fleetRanges(settings.fleet), () => 'the fleet')] : [];
  const earlier = plan.earlier ? [restrictTo(plan.earlier, () => 'its earlier placement')] : [];
  const rules = [...earlier, ...restrictions, ...optionRestrictions(settings), ...members];
  return describeNeeds(
    plan.uses.map((use) => judge(use, isolation)),
    rules,
  );
}
