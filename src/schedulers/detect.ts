import type { FieldPath } from '../errors.js';
import { fieldOf, isFields, isList, valueAt } from '../util/data.js';
import { kindOf } from './kind.js';
import { kubernetes } from './kubernetes/scheduler.js';
import { listMembers, type Member } from './list.js';
import type { Expand, Scheduler, Translation } from './scheduler.js';
import { swarm, swarmStack } from './swarm/scheduler.js';
import { stackServices, translateStackService } from './swarm/stack.js';

// The one file that knows every scheduler: it says which of them takes a value, or each part of a file's document.

export const SCHEDULERS: readonly Scheduler[] = [swarm, kubernetes];

/** Anything that is no Swarm service goes to Kubernetes, which also knows workloads without a `kind` by their shape. */
export function schedulerFor(value: unknown): Scheduler {
  const kind = kindOf(value);
  return kind === 'service' || kind === 'inspected service' ? swarm : kubernetes;
}

/** A service or an object in a document. */
export interface Detected extends Member {
  scheduler: Scheduler;
  /** For results and messages: `service`, or the Kubernetes kind. */
  kind: string;
  name: unknown;
  /** Needed where the file does not hold the spec as its scheduler takes it. Gives `undefined` if there is no image. */
  translate?: (expand: Expand) => Translation | undefined;
}

/** Finds what there is to place in a document. Gives `undefined` if it is of no kind that we know. */
export function detect(value: unknown, path: FieldPath = []): Detected[] | undefined {
  if (isList(value)) {
    const known = value.map((item, at) => detect(item, path.concat(at))).filter((found) => found !== undefined);
    return known.length > 0 ? known.flat() : undefined;
  }
  switch (kindOf(value)) {
    case 'kubernetes':
      // The items of a DeploymentList, as the API server sends it, have no `kind` of their own.
      return (listMembers(value, path) ?? [{ object: value, path }]).flatMap(({ object, path: at }) => {
        if (!isFields(object)) return detect(object, at) ?? [];
        const kind = typeof object.kind === 'string' ? object.kind : 'workload';
        return { object, path: at, scheduler: kubernetes, kind, name: valueAt(object, ['metadata', 'name']) };
      });
    case 'service':
      return [{ object: value, path, scheduler: swarm, kind: 'service', name: fieldOf(value, 'Name') }];
    case 'inspected service':
      return kindOf(fieldOf(value, 'Spec')) === 'service'
        ? detect(fieldOf(value, 'Spec'), [...path, 'Spec'])
        : undefined;
    case 'stack':
      if (path.length > 0) return undefined;
      return stackServices(value).map((service) => {
        const translate = (expand: Expand): Translation | undefined => translateStackService(service, expand);
        // Spreading `service` is slower, and this loop cannot pause in a large stack.
        const { name, object, path: at } = service;
        return { scheduler: swarmStack, kind: 'service', translate, name, object, path: at };
      });
    default:
      return undefined;
  }
}
