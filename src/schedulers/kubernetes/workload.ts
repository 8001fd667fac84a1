import { getIn, listIn } from '../../data.js';
import type { FieldPath } from '../../errors.js';
import { checked, mapping } from '../../schema.js';
import { refuseKinds } from '../kind.js';

/**
 * The fields of a Kubernetes object that we need. The types of `@kubernetes/client-node` fit, as does plain JSON.
 * @group Placing
 */
export interface KubernetesObjectLike {
  /** The API group and version. */
  readonly apiVersion?: string | undefined;
  /** The kind. Without it, the object's shape decides. */
  readonly kind?: string | undefined;
  /** The object's metadata. */
  readonly metadata?: object | null | undefined;
  /** The object's spec. */
  readonly spec?: unknown;
}

/**
 * A pod spec on its own.
 * @group Placing
 */
export interface PodSpecLike {
  /** The pod's containers. */
  readonly containers: readonly object[];
}

/** Where an object keeps its pod. */
export interface Workload {
  podPath: FieldPath;
  /** The pod template's metadata. A bare pod spec has none. */
  metadataPath: FieldPath | undefined;
  /** The API server refuses to change its placement. */
  isImmutable: boolean;
}

const TEMPLATE: FieldPath = ['spec', 'template'];
const TEMPLATES = new Map<string, FieldPath>([
  ['Pod', []],
  ['PodTemplate', ['template']],
  ['CronJob', ['spec', 'jobTemplate', ...TEMPLATE]],
  ...['Deployment', 'StatefulSet', 'DaemonSet', 'ReplicaSet', 'ReplicationController', 'Job'].map(
    (kind): [string, FieldPath] => [kind, TEMPLATE],
  ),
]);

const objectSchema = mapping({});
const BUILT_IN_GROUP = /^(?:(?:apps|batch|extensions)\/)?v\w+$/;

/** `undefined` for an object that runs no pod. */
export function findWorkload(object: unknown, path: FieldPath = []): Workload | undefined {
  checked(objectSchema, object, path);
  const [kind, apiVersion] = [getIn(object, ['kind']), getIn(object, ['apiVersion']) ?? 'v1'];
  if (typeof kind === 'string') {
    const builtIn = typeof apiVersion === 'string' && BUILT_IN_GROUP.test(apiVersion) ? TEMPLATES.get(kind) : undefined;
    if (builtIn) return workloadAt(builtIn, kind === 'Pod' || kind === 'Job');
    // A custom resource's template may name no image, because its operator fills one in.
    const namesImage = listIn(object, [...TEMPLATE, 'spec', 'containers']).some((one) => getIn(one, ['image']));
    return namesImage ? workloadAt(TEMPLATE, false) : undefined;
  }
  if (getIn(object, ['TaskTemplate'])) refuseKinds(['service'], object, path);
  if (getIn(object, ['containers']) !== undefined) return { podPath: [], metadataPath: undefined, isImmutable: false };
  const template = [...TEMPLATES.values()].find((at) => getIn(object, [...at, 'spec', 'containers']) !== undefined);
  return template && workloadAt(template, false);
}

function workloadAt(template: FieldPath, isImmutable: boolean): Workload {
  return { podPath: [...template, 'spec'], metadataPath: [...template, 'metadata'], isImmutable };
}
