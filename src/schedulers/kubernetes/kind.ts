import type { FieldPath } from '../../errors.js';
import { getIn, listIn, textIn } from '../../util/data.js';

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

/** OpenKruise has a DaemonSet too. */
export function isDaemonSet(kind: string): boolean {
  return kind === 'DaemonSet' || kind.endsWith('/DaemonSet');
}

export function isOwnedByDaemonSet(pod: unknown): boolean {
  return listIn(pod, ['metadata', 'ownerReferences']).some((owner) => getIn(owner, ['kind']) === 'DaemonSet');
}
