import type { ImageDecision } from '../placement/decision.js';
import { withGate, withoutGate } from '../schedulers/kubernetes/gate.js';
import { apiGroupOf, hasUid, isOwnedByDaemonSet } from '../schedulers/kubernetes/kind.js';
import { pointerTo } from '../schedulers/kubernetes/patch.js';
import { fieldOf, type Fields, getIn, isFields, isList, textIn, unique } from '../util/data.js';
import { applyEdits, type Edit } from '../util/edits.js';

/**
 * An `AdmissionReview` as a webhook answers it.
 * @group Admission
 */
export interface AdmissionReview {
  /** The API version of the request, or `admission.k8s.io/v1`. */
  apiVersion: string;
  /** The kind. */
  kind: 'AdmissionReview';
  /** The verdict on the request. */
  response: {
    /** The request's `uid`; empty if it had none. */
    uid: string;
    /** Whether the request is admitted. It is never `false` with `enforce: false`. */
    allowed: boolean;
    /** A JSON Patch, in base64. Absent if nothing changes. */
    patch?: string;
    /** The format of `patch`, if there is one. */
    patchType?: 'JSONPatch';
    /** Why the request was denied. */
    status?: Record<'code', number> & Record<'message', string>;
    /** The warnings that kubectl shows its user. None holds text from a registry. */
    warnings?: string[];
  };
}

type AdmissionResponse = AdmissionReview['response'];

/** What became of one request, for logs and metrics. */
export interface Outcome {
  /** `left` was not ours to place, `held` waits behind the gate, and `failed` was admitted as it is. */
  result: 'placed' | 'unchanged' | 'left' | 'held' | 'failed' | 'denied';
  /** Why it was left, or the code of the error. */
  reason?: string | undefined;
  edits?: readonly Edit[];
  /** It may land on a node that cannot run it, or is placed by a guess. */
  isUnplaced?: boolean;
  images?: ImageDecision[];
  /** For whoever made the request. */
  messages: string[];
  /** For the log alone, since it may quote a registry. */
  error?: string;
}

/** The object as it is to be stored. */
export function objectAfter(object: Fields, { result, edits = [] }: Outcome): Fields {
  const placed = applyEdits(withoutGate(object), edits);
  return result === 'held' ? withGate(placed) : placed;
}

export function toReview(review: unknown, outcome: Outcome): AdmissionReview {
  const { result, messages } = outcome;
  const request = getIn(review, ['request']);
  const object = getIn(request, ['object']);
  // A new pod may come with our gate: it is a copy of a held one, or the API server is asking us a second time.
  const mayChange = outcome.edits !== undefined || (result !== 'denied' && getIn(request, ['operation']) === 'CREATE');
  const patch = mayChange && isFields(object) ? jsonPatch(object, objectAfter(object, outcome)) : [];
  const response: AdmissionResponse = { uid: textIn(review, ['request', 'uid']) ?? '', allowed: result !== 'denied' };
  if (patch.length > 0) {
    response.patchType = 'JSONPatch';
    response.patch = Buffer.from(JSON.stringify(patch)).toString('base64');
  }
  if (result === 'denied') response.status = { code: 403, message: messages.join(' ') };
  else if (messages.length > 0) response.warnings = messages.map((message) => `image-placement: ${message}`);
  const isBeta = getIn(review, ['apiVersion']) === 'admission.k8s.io/v1beta1';
  return { apiVersion: `admission.k8s.io/${isBeta ? 'v1beta1' : 'v1'}`, kind: 'AdmissionReview', response };
}

export const MAX_NAME_LENGTH = 253;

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
  const reason = kind === '/Pod' ? whyPodIsLeft(operation, object) : whyDaemonSetIsLeft(operation, object);
  if (reason) return reason;
  // The request's namespace is the one that the API server has authorised. The object's may be empty, or anything.
  const namespace = textIn(request, ['namespace'])?.slice(0, MAX_NAME_LENGTH) ?? '';
  if (operation === 'UPDATE') return { object, previous: oldObject, namespace, isPod: false };
  return { object: asNew(object), previous: undefined, namespace, isPod: kind === '/Pod' };
}

/** With a `uid`, placing would treat the object as one that can no longer be changed. */
export function asNew(object: Fields): Fields {
  return withoutGate(hasUid(object) ? applyEdits(object, [{ path: ['metadata', 'uid'], value: undefined }]) : object);
}

function whyPodIsLeft(operation: unknown, pod: Fields): string | undefined {
  if (operation !== 'CREATE') return 'not a new pod';
  if (getIn(pod, ['metadata', 'annotations', 'kubernetes.io/config.mirror']) !== undefined) return 'a mirror pod';
  if (textIn(pod, ['spec', 'nodeName'])) return 'already on a node';
  // The controller has chosen the node. If we ruled that out, the pod would stay Pending.
  return isOwnedByDaemonSet(pod) ? "a DaemonSet's pod" : undefined;
}

function whyDaemonSetIsLeft(operation: unknown, object: Fields): string | undefined {
  if (operation === 'CREATE') return undefined;
  if (operation !== 'UPDATE') return 'not a create or an update';
  return getIn(object, ['metadata', 'deletionTimestamp']) ? 'being deleted' : undefined;
}

/** One step of a JSON Patch: https://www.rfc-editor.org/rfc/rfc6902 */
type PatchOperation = { op: 'add' | 'replace'; path: string; value: unknown } | { op: 'remove'; path: string };

/** The JSON Patch that touches only what differs. A placed object shares its unchanged parts, so those cost nothing. */
export function jsonPatch(before: unknown, after: unknown, path = ''): PatchOperation[] {
  if (before === after) return [];
  if (after === undefined) return [{ op: 'remove', path }];
  if (before === undefined) return [{ op: 'add', path, value: after }];
  if (isFields(before) && isFields(after)) {
    const keys = unique([...Object.keys(before), ...Object.keys(after)]);
    return keys.flatMap((key) => {
      const [old, now] = [fieldOf(before, key), fieldOf(after, key)];
      return old === now ? [] : jsonPatch(old, now, path + pointerTo([key]));
    });
  }
  // Removing an item would move those after it, so a list that shrinks is replaced.
  if (isList(before) && isList(after) && after.length >= before.length) {
    return after.flatMap((item, at) => jsonPatch(before[at], item, `${path}/${at}`));
  }
  return [{ op: 'replace', path, value: after }];
}
