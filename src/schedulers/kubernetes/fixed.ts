import { textIn } from '../../data.js';
import { applyEdits, type Edit } from '../../edits.js';
import type { Warning } from '../../errors.js';
import { runningImages } from '../../placement/history.js';
import { isSameImage, tryIdentify } from '../../placement/identity.js';
import type { ImageUse } from '../../placement/use.js';
import { ANY_HOST } from '../../platform/hosts.js';
import type { FixedPlacement } from '../scheduler.js';
import { sameTerms } from './affinity.js';
import { KNOWN_CUSTOM_KINDS } from './custom-kinds.js';
import { type PodPlacement, requirementsOf, toWritten } from './edits.js';
import { hasUid } from './kind.js';
import { readPod } from './pod.js';
import type { PodReading, PodUnit } from './read.js';
import { assumedPath, podHistory, recordedHosts, recordPath } from './record.js';
import { admittedHosts } from './restrictions.js';
import { undoPod } from './undo.js';
import { type Freedom, freedomOf, isAllowed } from './updates.js';

// Keeps the placement of a pod that exists already, where the API server or an operator would refuse another.

/** `undefined` if the pod may be placed freely, or has changed so much that it must be created anew anyway. */
export function fixedPodPlacement(reading: PodReading, previous: PodUnit | undefined): FixedPlacement | undefined {
  const { unit, settings } = reading;
  const isReadBack = hasUid(unit.object);
  const live = previous ?? (isReadBack ? unit : undefined);
  const freedom = live && freedomOf(unit, live);
  if (!freedom) return undefined;

  const names = liveNames(unit, live);
  const hasSameRules = !previous || sameRules(reading, previous);
  const isUnchanged =
    hasSameRules && names.length === usesIn(live).length && names.every(Boolean) && (!!previous || !!unit.record);
  // A Pod that is built afresh with another image can still be applied to the live one.
  const updatesImage =
    freedom.endsWith('pod') && hasUid(live.object) && hasSameRules && names.length === usesIn(live).length;
  if (!isUnchanged && !(isReadBack ? isAllowed(freedom, live, unit) : updatesImage)) return undefined;

  const images = unit.uses.map(({ image }, at) => names[at] ?? image);
  const warnings = [immutableWarning(unit.workload.kind, freedom)];
  const kept =
    isUnchanged || !isReadBack
      ? toWritten(reading, livePlacement(live, images), previous, warnings)
      : { edits: [], warnings, requirements: requirementsOf(reading) };
  const editedBy = (edits: readonly Edit[]): PodUnit => {
    const object = applyEdits(unit.object, edits);
    return { ...unit, object, pod: readPod(object, unit.workload) };
  };
  // Editing a running Pod restarts its containers, so that is done only for a new image, and only to one that we placed.
  const mayEdit = freedom === 'pod' ? !!live.record && (!isUnchanged || settings.repin) : freedom !== 'none';
  const recorded = live.record ? recordedHosts(live.record) : ANY_HOST;
  return {
    ...kept,
    images,
    hosts: isUnchanged ? recorded : admittedHosts(editedBy(kept.edits).pod),
    isUnchanged,
    mayBeReplaced: !isReadBack && !updatesImage,
    accepts: (edits) => mayEdit && isAllowed(freedom, editedBy(kept.edits), editedBy(edits)),
  };
}

function usesIn({ uses, frozenUses }: PodUnit): readonly ImageUse[] {
  return frozenUses ?? uses;
}

/** For each image of the pod, its name in the live object; `undefined` for one that has been replaced since. */
function liveNames(unit: PodUnit, live: PodUnit): (string | undefined)[] {
  // An object that was read back and then edited still has the record of its old images.
  const recorded = live === unit ? podHistory(unit, 'hyperv') : [];
  return unit.uses.map((use, at) => {
    const running = usesIn(live)[at];
    const [wanted, known] = [use, running].map((one) => one && tryIdentify(one.image, one.recordedTag));
    if (!running || !wanted || !known || !isSameImage(wanted, known)) return undefined;
    return recorded.length === 0 || runningImages([use], recorded)[0]?.compatibility ? running.image : undefined;
  });
}

/** Whether the user asks for the same nodes as in the live object. */
function sameRules({ user }: PodReading, live: PodUnit): boolean {
  // The API server adds a RuntimeClass's selector to a live Pod's, so the live one may have more labels.
  const isSelected = Object.entries(user.nodeSelector).every(([key, value]) => live.pod.nodeSelector[key] === value);
  return isSelected && sameTerms(user.terms, undoPod(live.pod, live.record).terms);
}

function livePlacement({ object, workload, pod, record }: PodUnit, images: readonly string[]): PodPlacement {
  return {
    images,
    alwaysPull: record?.alwaysPull ?? [],
    terms: pod.terms,
    nodeSelector: record?.nodeSelector ?? {},
    tolerations: record?.tolerations ?? [],
    preferences: record?.preferences ?? [],
    record: textIn(object, recordPath(workload)) ?? '',
    assumed: textIn(object, assumedPath(workload)) ?? '',
  };
}

function immutableWarning(kind: string, freedom: Freedom): Warning {
  const name = kind.slice(kind.indexOf('/') + 1);
  const message =
    KNOWN_CUSTOM_KINDS.get(kind)?.immutable === 'if named'
      ? 'A revision that exists cannot change, so its placement is kept. Give the template a new name to place it afresh.'
      : `The placement of an existing ${name} cannot change${freedom === 'gated pod' ? ' in this way' : ''}, so it is kept. Create it anew to place it afresh.`;
  return { code: 'PLACEMENT_IMMUTABLE', message };
}
