import { hasUid, isOwnedByDaemonSet } from '../schedulers/kubernetes/kind.js';
import { apiGroupOf } from '../schedulers/list.js';
import { type Fields, getIn, isFields, sameValue, textIn } from '../util/data.js';
import { applyEdits } from '../util/edits.js';

/** An object that is ours to place. */
export interface Admitted {
  object: Fields;
  /** The live version, in an update. */
  previous: unknown;
  namespace: string;
  isPod: boolean;
}

/** Gives the object to place, or why the request is allowed as it is. */
export function readRequest(request: Fields): Admitted | string {
  const { operation, object, oldObject, subResource } = request;
  if (subResource || !isFields(object)) return 'not a whole object';
  const group = textIn(request, ['kind', 'group']) ?? apiGroupOf(object) ?? '';
  const kind = `${group}/${textIn(request, ['kind', 'kind']) ?? textIn(object, ['kind'])}`;
  if (kind !== '/Pod' && kind !== 'apps/DaemonSet') return 'another kind';
  const reason = kind === '/Pod' ? whyPodIsLeft(operation, object) : whyDaemonSetIsLeft(operation, object, oldObject);
  if (reason) return reason;
  // The request's namespace is the one that the API server has authorised. The object's may be empty, or anything.
  const namespace = textIn(request, ['namespace']) ?? '';
  if (operation === 'UPDATE') return { object, previous: oldObject, namespace, isPod: false };
  // With a `uid`, placing would treat this new object as one that exists already.
  const fresh = hasUid(object) ? applyEdits(object, [{ path: ['metadata', 'uid'], value: undefined }]) : object;
  return { object: fresh, previous: undefined, namespace, isPod: kind === '/Pod' };
}

function whyPodIsLeft(operation: unknown, pod: Fields): string | undefined {
  if (operation !== 'CREATE') return 'not a new pod';
  if (getIn(pod, ['metadata', 'annotations', 'kubernetes.io/config.mirror']) !== undefined) return 'a mirror pod';
  if (textIn(pod, ['spec', 'nodeName'])) return 'already on a node';
  // The controller has chosen the node. If we ruled that out, the pod would stay Pending.
  return isOwnedByDaemonSet(pod) ? "a DaemonSet's pod" : undefined;
}

function whyDaemonSetIsLeft(operation: unknown, object: Fields, old: unknown): string | undefined {
  if (operation === 'CREATE') return undefined;
  if (operation !== 'UPDATE') return 'not a create or an update';
  if (getIn(object, ['metadata', 'deletionTimestamp'])) return 'being deleted';
  // Any change to the template starts a rollout, which a new label on the object must not.
  return sameValue(getIn(object, ['spec', 'template']), getIn(old, ['spec', 'template']))
    ? 'the same template'
    : undefined;
}
