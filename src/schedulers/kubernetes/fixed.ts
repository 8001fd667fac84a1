import type { Warning } from '../../errors.js';
import { ANY_PLATFORM } from '../../image/platform-set.js';
import { runningImages } from '../../placement/decision.js';
import { type ImageIdentity, type ImageUse, isSameImage, tryIdentify } from '../../placement/identity.js';
import { getIn, listIn, sameValue, textIn } from '../../util/data.js';
import { applyEdits, type Edit } from '../../util/edits.js';
import type { FixedPlacement } from '../scheduler.js';
import { sameTerms } from './affinity.js';
import { KNOWN_CUSTOM_KINDS } from './custom-kinds.js';
import { requirementsOf, toWritten } from './edits.js';
import { hasUid } from './kind.js';
import { livePlacement } from './live.js';
import { admittedRanges, type Pod, readPod } from './pod.js';
import { preferenceKey } from './preferences.js';
import type { PodReading, PodUnit } from './read.js';
import { podHistory, recordedRanges } from './record.js';
import { hasLabels, PLATFORM_LABELS, requirementKey, type Term } from './selector.js';
import { itemsOf, PREFERENCES, TOLERATIONS } from './steering.js';
import { tolerationKey } from './taints.js';
import { undoPod } from './undo.js';
import { imageFields } from './unplaced.js';
import { isCustom } from './workload.js';

// Keeps the placement of a pod that exists already, where the API server or an operator would refuse another.

/** `undefined` if the pod may be placed freely, or has changed so much that it must be created anew anyway. */
export function fixedPodPlacement(reading: PodReading, previous: PodUnit | undefined): FixedPlacement | undefined {
  const { unit, settings } = reading;
  const isReadBack = hasUid(unit.object);
  const live = previous ?? (isReadBack ? unit : undefined);
  const allowed = live && allowedUpdateOf(unit, live);
  if (!allowed) return undefined;

  const names = liveNames(unit, live);
  // A new image needs a new revision name, or a new object, so all of the object's pods are then free.
  if (
    isCustom(unit.workload) &&
    allowed !== 'in place' &&
    (previous ? !sameImages(unit, previous) : isNamedRevision(unit) && !names.every(Boolean))
  )
    return undefined;
  const hasSameRules = !previous || sameRules(reading, previous);
  const isUnchanged =
    hasSameRules && names.length === usesIn(live).length && names.every(Boolean) && (!!previous || !!unit.record);
  // An object that is built afresh with other containers' images can still be applied to the live one.
  const updatesImage =
    (allowed === 'in place' || (allowed.endsWith('pod') && hasUid(live.object))) &&
    hasSameRules &&
    names.length === usesIn(live).length &&
    unit.uses.every((use, at) => names[at] !== undefined || mayReplace(allowed, use));
  if (!isUnchanged && !(isReadBack ? isAllowed(allowed, live, unit) : updatesImage)) return undefined;

  const images = unit.uses.map(({ image }, at) => names[at] ?? image);
  const warnings = [immutableWarning(unit, allowed)];
  const kept =
    isUnchanged || !isReadBack
      ? toWritten(reading, livePlacement(live, images), previous, warnings)
      : { edits: [], warnings, requirements: requirementsOf(reading) };
  const editedBy = (edits: readonly Edit[]): PodUnit => {
    const object = applyEdits(unit.object, edits);
    return { ...unit, object, pod: readPod(object, unit.workload) };
  };
  // Editing a running Pod restarts its containers, so that is done only for a new image, and only to one that we placed.
  const mayEdit = allowed === 'pod' ? !!live.record && (!isUnchanged || settings.repin) : allowed !== 'none';
  const mustFit = !isUnchanged || (!live.record && hasUid(live.object));
  const recorded = live.record ? recordedRanges(live.record) : ANY_PLATFORM;
  return {
    ...kept,
    images,
    ranges: mustFit ? admittedRanges(editedBy(kept.edits).pod) : recorded,
    mustFit,
    isUnchanged,
    mayBeReplaced: !isReadBack && !updatesImage,
    accepts: (edits) => mayEdit && isAllowed(allowed, editedBy(kept.edits), editedBy(edits)),
  };
}

/** Whether a live pod keeps its images, and has no use for a toleration: it cannot take one, or is scheduled already. */
export function isFrozen(reading: PodReading, previous: PodUnit | undefined): boolean {
  const { unit, settings } = reading;
  const allowed = allowedUpdateOf(unit, previous ?? unit);
  if (!allowed || allowed === 'gated pod' || allowed === 'unstarted job') return false;
  const fixed = fixedPodPlacement(reading, previous);
  return fixed !== undefined && !(fixed.mayBeReplaced && settings.repin);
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

function usesIn({ uses, skippedUses }: PodUnit): readonly ImageUse[] {
  return skippedUses ?? uses;
}

/** For each image of the pod, its name in the live object; `undefined` for one that has been replaced since. */
function liveNames(unit: PodUnit, live: PodUnit): (string | undefined)[] {
  // An object that was read back and then edited still has the record of its old images.
  const recorded = live === unit ? podHistory(unit, 'hyperv') : [];
  return unit.uses.map((use, at) => {
    const running = usesIn(live)[at];
    const [wanted, known] = [use, running].map((one) => one && tryIdentify(one.image, one.recordedTag));
    if (!running || !wanted || !known || !isSameImage(wanted, known)) return undefined;
    if (recorded.length > 0 && !runningImages([use], recorded)[0]?.compatibility) return undefined;
    return use.isReadOnly ? use.image : running.image;
  });
}

/** Whether the user asks for the same nodes as in the live object. */
function sameRules({ user }: PodReading, live: PodUnit): boolean {
  // The API server adds a RuntimeClass's selector to a live Pod's, so the live one may have more labels.
  const isSelected = hasLabels(live.pod.nodeSelector, user.nodeSelector);
  const before = undoPod(live.pod, live.record);
  // Our terms omit what the node selector already requires. If the user has removed that label, they admit too much.
  const isWidened = PLATFORM_LABELS.some((key) => key in before.nodeSelector && !(key in user.nodeSelector));
  return isSelected && !(isWidened && live.workload.kind !== 'Pod') && sameTerms(user.terms, before.terms);
}

function immutableWarning(unit: PodUnit, allowed: AllowedUpdate): Warning {
  const { kind } = unit.workload;
  const name = kind.slice(kind.indexOf('/') + 1);
  const warn = (message: string): Warning => ({ code: 'PLACEMENT_IMMUTABLE', message });
  if (isNamedRevision(unit))
    return warn(
      'A revision that exists cannot change, so its placement is kept. Give the template a new name to place it afresh.',
    );
  if (allowed === 'in place')
    return warn(
      `Under InPlaceOnly, only the images of an existing ${name} can change, so its placement is kept. Use InPlaceIfPossible to place it afresh.`,
    );
  if (KNOWN_CUSTOM_KINDS.get(kind)?.immutable === 'reruns')
    return warn(
      `Any change would run an existing ${name} again, so its placement is kept. Create it anew to place it afresh.`,
    );
  return warn(
    `The placement of an existing ${name} cannot change${allowed === 'gated pod' ? ' in this way' : ''}, so it is kept. Create it anew to place it afresh.`,
  );
}

// What the API server lets an update change in a pod that exists: ValidatePodUpdate and ValidateJobSpecUpdate in
// https://github.com/kubernetes/kubernetes/tree/master/pkg/apis

/**
 * What an update may change:
 * - `pod`: the images of its containers and init containers, and more tolerations
 * - `gated pod`: also a narrower placement
 * - `unstarted job`: its placement, and no image
 * - `in place`: the images of its containers
 * - `none`: nothing
 */
type AllowedUpdate = 'pod' | 'gated pod' | 'unstarted job' | 'in place' | 'none';

/** How far `live` may change into `unit`; `undefined` if it may change freely. */
function allowedUpdateOf(unit: PodUnit, live: PodUnit): AllowedUpdate | undefined {
  const { object, workload } = live;
  if (workload.kind !== unit.workload.kind) return undefined;
  if (workload.kind === 'Pod') return listIn(object, ['spec', 'schedulingGates']).length > 0 ? 'gated pod' : 'pod';
  if (workload.kind === 'Job') {
    const hasStarted = ['startTime', 'active'].some((field) => getIn(object, ['status', field]));
    return getIn(object, ['spec', 'suspend']) === true && !hasStarted ? 'unstarted job' : 'none';
  }
  if (!isCustom(workload)) return undefined;
  if (isInPlaceOnly(unit)) return 'in place';
  const { immutable } = KNOWN_CUSTOM_KINDS.get(workload.kind) ?? {};
  const [name, liveName] = [unit, live].map((each) =>
    textIn(each.object, [...(each.workload.metadataPath ?? []), 'name']),
  );
  return immutable && (immutable !== 'if named' || (name !== undefined && name === liveName)) ? 'none' : undefined;
}

/** OpenKruise goes by the new version's strategy, which stands beside the template. Its API versions spell that in two ways. */
function isInPlaceOnly({ object, workload: { kind, podPath } }: PodUnit): boolean {
  const strategy = getIn(object, [...podPath.slice(0, -2), 'updateStrategy']);
  const policies = [getIn(strategy, ['type']), getIn(strategy, ['rollingUpdate', 'podUpdatePolicy'])];
  return kind.startsWith('apps.kruise.io/') && policies.includes('InPlaceOnly');
}

function mayReplace(allowed: AllowedUpdate, { path, mounted }: ImageUse): boolean {
  return allowed === 'in place' ? path.at(-3) === 'containers' : allowed.endsWith('pod') && !mounted;
}

/** Whether the API server would take an update from one to the other, going by the fields that we edit. */
function isAllowed(allowed: AllowedUpdate, before: PodUnit, after: PodUnit): boolean {
  const same = (read: (unit: PodUnit) => unknown): boolean => sameValue(read(before), read(after));
  if (!same(({ pod }) => pod.images.map((use) => [use.pullPolicy, mayReplace(allowed, use) || use.image])))
    return false;
  if (allowed === 'unstarted job') return true;

  const [old, now] = [before, after].map((unit) => itemsOf(TOLERATIONS, unit).map(tolerationKey)) as [
    string[],
    string[],
  ];
  if (!old.every((key) => now.includes(key))) return false;
  if (allowed === 'gated pod') return onlyNarrows(before.pod, after.pod);
  const samePlacement =
    sameTerms(before.pod.terms, after.pod.terms) &&
    same(({ pod }) => pod.nodeSelector) &&
    same((unit) => itemsOf(PREFERENCES, unit).map(preferenceKey));
  return samePlacement && (allowed === 'pod' || old.length === now.length);
}

/** Labels may be added to the selector. Terms may be set if there are none, and otherwise only added to at their ends. */
function onlyNarrows(before: Pod, after: Pod): boolean {
  const startsWith = (list: Term['matchFields'], start: Term['matchFields']): boolean =>
    (start ?? []).every((one, at) => list?.[at] && requirementKey(list[at]) === requirementKey(one));
  const extendsTerm = (term: Term, at: number): boolean =>
    startsWith(after.terms[at]?.matchExpressions, term.matchExpressions) &&
    startsWith(after.terms[at]?.matchFields, term.matchFields);
  const keepsTerms =
    before.terms.length === 0 || (before.terms.length === after.terms.length && before.terms.every(extendsTerm));
  return keepsTerms && hasLabels(after.nodeSelector, before.nodeSelector);
}
