import type { NodeReport } from '../nodes/report.js';
import { checkNodes } from '../schedulers/check-nodes.js';
import type { KubernetesCheckOptions, NodeListLike } from '../schedulers/kubernetes/node-filter.js';
import { kubernetes } from '../schedulers/kubernetes/scheduler.js';
import type { KubernetesObjectLike, PodSpecLike } from '../schedulers/kubernetes/workload.js';
import type { Checkable } from '../schedulers/result.js';
import type { SwarmCheckOptions } from '../schedulers/swarm/node-filter.js';
import { swarm } from '../schedulers/swarm/scheduler.js';
import type { SwarmServiceLike } from '../schedulers/swarm/service.js';

/**
 * Says which nodes Swarm would give this service to, why not the others, and which already hold the image.
 * Resources, ports and volumes are not checked.
 * @param nodes - As `GET /nodes` and dockerode's `listNodes()` return them.
 * @example
 * {@includeCode ../../examples/check-nodes.ts}
 * @group Checking nodes
 */
export function checkSwarmNodes(
  placed: Checkable<SwarmServiceLike>,
  nodes: readonly object[],
  options: SwarmCheckOptions = {},
): NodeReport {
  return checkNodes(swarm, placed, nodes, options);
}

/**
 * Says which nodes kube-scheduler could bind this workload's pods to, why not the others, and which already hold the
 * images. Resources, ports, volumes, pod affinity and topology spread are not checked.
 * @param nodes - A `NodeList`, or its `items`.
 * @example
 * {@includeCode ../../examples/windows-workload.ts}
 * @group Checking nodes
 */
export function checkKubernetesNodes(
  placed: Checkable<KubernetesObjectLike | PodSpecLike>,
  nodes: readonly object[] | NodeListLike,
  options: KubernetesCheckOptions = {},
): NodeReport {
  return checkNodes(kubernetes, placed, nodes, options);
}
