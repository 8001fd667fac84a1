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
 * Says which nodes Swarm would give a service to, why it would not use the others, and which nodes already hold the
 * image. It does no I/O, and does not check resources, ports or volumes. The manual's
 * [Checking nodes](../../docs/nodes.md) page lists the reasons.
 * @example
 * ```ts
 * import Docker from 'dockerode';
 * import { checkSwarmNodes, placeService } from 'image-placement';
 *
 * const placed = await placeService({
 *   TaskTemplate: { ContainerSpec: { Image: 'nginx:1.27' } },
 * });
 * const nodes = await new Docker().listNodes();
 * const { eligible, summary } = checkSwarmNodes(placed, nodes);
 * if (eligible.length === 0) throw new Error(summary);
 * ```
 * @param placed - The result of {@link placeService}. To check a spec that was not placed, pass `{ spec }`.
 * @param nodes - The nodes, as `GET /nodes` and dockerode's `listNodes()` return them.
 * @returns The nodes that fit, and the reasons that the others do not.
 * @throws A {@link PlacementError} with the code `INVALID_SPEC` if the spec is malformed, or `INVALID_OPTION` if
 * another argument is. A node that lacks a field is rejected, and does not fail the call.
 * @example Create a service only if some node can run it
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
 * Says which nodes kube-scheduler could bind a workload's pods to, why it would not use the others, and which nodes
 * already hold the images. It does no I/O, and does not check resources, ports, volumes, pod affinity or topology
 * spread. The manual's [Checking nodes](../../docs/nodes.md) page lists the reasons.
 * @example
 * ```ts
 * import { readFile } from 'node:fs/promises';
 * import { checkKubernetesNodes, placeWorkload } from 'image-placement';
 *
 * // kubectl get nodes -o json > nodes.json
 * const nodes = JSON.parse(await readFile('nodes.json', 'utf8'));
 * const placed = await placeWorkload({
 *   containers: [{ name: 'web', image: 'nginx:1.27' }],
 * });
 * const { eligible, summary } = checkKubernetesNodes(placed, nodes);
 * if (eligible.length === 0) throw new Error(summary);
 * ```
 * @param placed - The result of {@link placeWorkload} for one workload. To check an object that was not placed, pass
 * `{ spec: object }`.
 * @param nodes - A `NodeList`, or its `items`.
 * @returns The nodes that fit, and the reasons that the others do not.
 * @throws A {@link PlacementError} with the code `INVALID_SPEC` if the object is malformed or is not one workload, or
 * `INVALID_OPTION` if another argument is malformed. A node that lacks a field is rejected, and does not fail the call.
 * @example A Windows pod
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
