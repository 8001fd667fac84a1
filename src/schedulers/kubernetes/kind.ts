import { type FieldPath, invalidSpec } from '../../errors.js';
import { type Fields, getIn, isFields, isList, keysOf, listIn, textIn } from '../../util/data.js';
import type { ObjectName } from '../counterparts.js';
import type { Kind, Member } from '../scheduler.js';

export const TEMPLATE: FieldPath = ['spec', 'template'];

/** Where each built-in workload keeps its pod template. */
export const BUILT_IN_TEMPLATES: ReadonlyMap<string, FieldPath> = new Map([
  ['Pod', []],
  ['PodTemplate', ['template']],
  ['CronJob', ['spec', 'jobTemplate', ...TEMPLATE]],
  ...['Deployment', 'StatefulSet', 'DaemonSet', 'ReplicaSet', 'ReplicationController', 'Job'].map(
    (kind): [string, FieldPath] => [kind, TEMPLATE],
  ),
]);

const BUILT_IN_GROUP = /^(?:(?:apps|batch|extensions)\/)?v\w+$/;

/** A built-in kind by its name, any other as `group/Kind`. `undefined` if the object has no kind and no pod template. */
export function qualifiedKind(object: unknown): string | undefined {
  const [kind, apiVersion] = [getIn(object, ['kind']), getIn(object, ['apiVersion']) ?? 'v1'];
  if (typeof kind !== 'string') return kindByShape(object);
  if (typeof apiVersion !== 'string') return `/${kind}`;
  return BUILT_IN_GROUP.test(apiVersion) ? kind : `${apiVersion.split('/', 1).join()}/${kind}`;
}

/** The items of a list from the API server have no `kind`. Only the kinds that we treat differently are told apart. */
function kindByShape(object: unknown): string | undefined {
  const has = (...path: FieldPath): boolean => (getIn(object, path) ?? undefined) !== undefined;
  const [kind, template] = [...BUILT_IN_TEMPLATES].find(([, at]) => has(...at, 'spec', 'containers')) ?? [];
  if (template !== TEMPLATE) return kind;
  // The pods of every other kind with such a template must always restart.
  const restarts = textIn(object, [...TEMPLATE, 'spec', 'restartPolicy']);
  if (restarts === 'Never' || restarts === 'OnFailure' || has('spec', 'backoffLimit')) return 'Job';
  const hasReplicas = has('spec', 'replicas') || has('spec', 'serviceName');
  return has('status', 'desiredNumberScheduled') || (has('spec', 'updateStrategy') && !hasReplicas)
    ? 'DaemonSet'
    : kind;
}

/** Only the API server gives an object a `uid`, so one that has it exists already. */
export function hasUid(object: unknown): boolean {
  return textIn(object, ['metadata', 'uid']) !== undefined;
}

/** Kustomize and kpt use such an object while they build, and never deploy it. Any value but "false" counts. */
export function isLocalConfig(object: unknown): boolean {
  const mark = getIn(object, ['metadata', 'annotations', 'config.kubernetes.io/local-config']) ?? false;
  return mark !== false && mark !== 'false' && !hasUid(object);
}

/** OpenKruise has a DaemonSet too. */
export function isDaemonSet(kind: string): boolean {
  return kind === 'DaemonSet' || kind.endsWith('/DaemonSet');
}

export function isOwnedByDaemonSet(pod: unknown): boolean {
  return listIn(pod, ['metadata', 'ownerReferences']).some((owner) => getIn(owner, ['kind']) === 'DaemonSet');
}

/** `apps` for `apps/v1`, and empty for the core group's `v1`. */
export function apiGroupOf(object: unknown): string | undefined {
  return textIn(object, ['apiVersion'])?.replace(/\/?[^/]*$/, '');
}

export function nameOf(object: unknown): ObjectName {
  const [name, namespace] = [getIn(object, ['metadata', 'name']), getIn(object, ['metadata', 'namespace'])];
  return { kind: getIn(object, ['kind']), group: apiGroupOf(object), name, namespace };
}

const ADVICE = 'a Kubernetes object. Use `placeWorkload`';

const OBJECT: Kind = {
  advice: ADVICE,
  role: 'spec',
  isPlacedInFolder: (value) =>
    !isLocalConfig(value) && ['apiVersion', 'kind'].every((key) => typeof getIn(value, [key]) === 'string'),
  mergesLate: true,
};
const LIST: Kind = { ...OBJECT, role: 'list', members: (list) => listItems(list, [], impliedBy(list)) };

// A client's list call gives objects with no `kind`.
const KINDLESS_OBJECT: Kind = { ...OBJECT, isGuess: true };
const KINDLESS_LIST: Kind = { ...LIST, isGuess: true };
const OBJECT_KEYS = ['apiVersion', 'metadata', 'spec', 'status', 'template'];

export function recogniseObject(value: unknown): Kind | undefined {
  if (!isFields(value)) return undefined;
  const hasKind = typeof value.kind === 'string';
  if (isObjectList(value)) return hasKind ? LIST : KINDLESS_LIST;
  if (hasKind || 'containers' in value) return OBJECT;
  return OBJECT_KEYS.some((key) => key in value) || keysOf(value).length === 0 ? KINDLESS_OBJECT : undefined;
}

/** Whether it is a `List`, or a `DeploymentList` or its like. */
function isObjectList(value: unknown): boolean {
  if (!isFields(value)) return false;
  const { kind = 'List', items } = value;
  if (value.kind === 'List') return (items ?? undefined) !== undefined;
  return typeof kind === 'string' && kind.endsWith('List') && isList(items);
}

/** Opens the lists among the items too. */
function listItems(list: unknown, path: FieldPath, implied: Fields | undefined): Member[] {
  const items = getIn(list, ['items']);
  if (!isList(items)) throw invalidSpec([...path, 'items'], 'must be a list');
  return items.flatMap((object, position) => {
    const at = path.concat('items', position);
    if (isObjectList(object)) return listItems(object, at, impliedBy(object));
    return { object, path: at, implied: isFields(object) && object.kind === undefined ? implied : undefined };
  });
}

/** The items of a DaemonSetList, as the API server sends it, have no `kind` of their own. */
function impliedBy(list: unknown): Fields | undefined {
  const kind = textIn(list, ['kind'])?.replace(/List$/, '');
  return kind ? { apiVersion: getIn(list, ['apiVersion']), kind } : undefined;
}

export function namespaceOf(object: unknown): string | undefined {
  return textIn(object, ['metadata', 'namespace']);
}
