import type { Warning } from '../../errors.js';
import { ANY_HOST } from '../../image/platform-set.js';
import { runningImages } from '../../placement/history.js';
import { type ImageIdentity, isSameImage, tryIdentify } from '../../placement/identity.js';
import type { ImageUse } from '../../placement/use.js';
import { textIn } from '../../util/data.js';
import { applyEdits, type Edit } from '../../util/edits.js';
import type { FixedPlacement } from '../scheduler.js';
import { sameTerms } from './affinity.js';
import { KNOWN_CUSTOM_KINDS } from './custom-kinds.js';
import { type PodPlacement, requirementsOf, toWritten } from './edits.js';
import { imageFields } from './image-fields.js';
import { hasUid } from './kind.js';
import { hasLabels, PLATFORM_LABELS } from './labels.js';
import { readPod } from './pod.js';
import type { PodReading, PodUnit } from './read.js';
import { assumedPath, podHistory, recordedHosts, recordPath } from './record.js';
import { admittedHosts } from './restrictions.js';
import { undoPod } from './undo.js';
import { type Freedom, freedomOf, isAllowed } from './updates.js';
import { isCustom } from './workload.js';

// Keeps the placement of a pod that exists already, where the API server or an operator would refuse another.

/** `undefined` if the pod may be placed freely, or has changed so much that it must be created anew anyway. */
export function fixedPodPlacement(reading: PodReading, previous: PodUnit | undefined): FixedPlacement | undefined {
  const { unit, settings } = reading;
  const isReadBack = hasUid(unit.object);
  const live = previous ?? (isReadBack ? unit : undefined);
  const freedom = live && freedomOf(unit, live);
  if (!freedom) return undefined;

  const names = liveNames(unit, live);
  // A new image needs a new revision name, or a new object, so all of the object's pods are then free.
  if (
    isCustom(unit.workload) &&
    (previous ? !sameImages(unit, previous) : isNamedRevision(unit) && !names.every(Boolean))
  )
    return undefined;
  const hasSameRules = !previous || sameRules(reading, previous);
  const isUnchanged =
    hasSameRules && names.length === usesIn(live).length && names.every(Boolean) && (!!previous || !!unit.record);
  // A Pod that is built afresh with another image can still be applied to the live one.
  const updatesImage =
    freedom.endsWith('pod') && hasUid(live.object) && hasSameRules && names.length === usesIn(live).length;
  if (!isUnchanged && !(isReadBack ? isAllowed(freedom, live, unit) : updatesImage)) return undefined;

  const images = unit.uses.map(({ image }, at) => names[at] ?? image);
  const warnings = [immutableWarning(unit, freedom)];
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
  const mustFit = !isUnchanged || (!live.record && hasUid(live.object));
  const recorded = live.record ? recordedHosts(live.record) : ANY_HOST;
  return {
    ...kept,
    images,
    hosts: mustFit ? admittedHosts(editedBy(kept.edits).pod) : recorded,
    mustFit,
    isUnchanged,
    mayBeReplaced: !isReadBack && !updatesImage,
    accepts: (edits) => mayEdit && isAllowed(freedom, editedBy(kept.edits), editedBy(edits)),
  };
}

function isNamedRevision({ workload }: PodUnit): boolean {
  return KNOWN_CUSTOM_KINDS.get(workload.kind)?.immutable === 'if named';
}

/** Whether two versions of an object name the same images, in all of their pods. */
function sameImages(unit: PodUnit, live: PodUnit): boolean {
  const [wanted = [], running = []] = [unit, live].map(({ object, workload }) =>
    imageFields(object, workload.kind).map(({ image = '' }) => tryIdentify(image)),
  );
  // A bare digest has its tag only in its own pod's record, which `liveNames` reads.
  const isSame = (one: ImageIdentity | undefined, other: ImageIdentity | undefined): boolean =>
    one && other ? isSameImage(one, { ...other, tag: other.tag ?? one.tag }) : one === other;
  return wanted.length === running.length && wanted.every((one, at) => isSame(one, running[at]));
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
  const isSelected = hasLabels(live.pod.nodeSelector, user.nodeSelector);
  const before = undoPod(live.pod, live.record);
  // Our terms leave out what the selector says, so they are too wide once it no longer does.
  const isWidened = PLATFORM_LABELS.some((key) => key in before.nodeSelector && !(key in user.nodeSelector));
  return isSelected && !(isWidened && live.workload.kind !== 'Pod') && sameTerms(user.terms, before.terms);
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

function immutableWarning(unit: PodUnit, freedom: Freedom): Warning {
  const { kind } = unit.workload;
  const name = kind.slice(kind.indexOf('/') + 1);
  const message = isNamedRevision(unit)
    ? 'A revision that exists cannot change, so its placement is kept. Give the template a new name to place it afresh.'
    : `The placement of an existing ${name} cannot change${freedom === 'gated pod' ? ' in this way' : ''}, so it is kept. Create it anew to place it afresh.`;
  return { code: 'PLACEMENT_IMMUTABLE', message };
}
