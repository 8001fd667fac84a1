import * as v from 'valibot';
import type { NodeReport } from '../nodes/report.js';
import { checkNodes } from '../schedulers/check-nodes.js';
import { checkRecognised } from '../schedulers/detect.js';
import { customResourcesSchema } from '../schedulers/kubernetes/custom-resources.js';
import type { KubernetesCheckOptions } from '../schedulers/kubernetes/node-filter.js';
import { kubernetes } from '../schedulers/kubernetes/scheduler.js';
import { KUBERNETES_OPTIONS } from '../schedulers/kubernetes/settings.js';
import type { KubernetesObjectLike, PodSpecLike } from '../schedulers/kubernetes/workload.js';
import type { NodeListLike } from '../schedulers/options.js';
import type { Checkable } from '../schedulers/result.js';
import type { Scheduler } from '../schedulers/scheduler.js';
import { buildLabelOption } from '../schedulers/swarm/build-label.js';
import type { SwarmCheckOptions } from '../schedulers/swarm/node-filter.js';
import { swarm } from '../schedulers/swarm/scheduler.js';
import type { SwarmServiceLike } from '../schedulers/swarm/service.js';
import { type Fields, getIn, isFields, isList } from '../util/data.js';
import { readOption, satisfying } from '../util/options.js';
import { AUDIT_OPTIONS } from './audit.js';
import { type CallSettings, optionsReader } from './options.js';

const placedSchema = satisfying(
  (placed) => isFields(placed) && isFields(placed.spec) && (!placed.kind || isList(placed.images)),
  'the result of placing, or `{ spec }`, not the spec itself',
);
const nodesSchema = satisfying<readonly unknown[]>(isList, 'given as a list, as the API returns them');
const nodeImagesSchema = satisfying<Fields | Map<string, unknown>>(
  (images) => isFields(images) || images instanceof Map,
  "an object or a Map of each node's images",
);

const readSwarmOptions = optionsReader({
  ...AUDIT_OPTIONS,
  buildLabel: buildLabelOption,
  images: v.optional(nodeImagesSchema),
});
const readKubernetesOptions = optionsReader({ ...AUDIT_OPTIONS, ...KUBERNETES_OPTIONS });

/**
 * Says which nodes Swarm would give a service to, why it would not use the others, and which nodes already hold the
 * image. It does no I/O, and does not check resources, ports or volumes. The manual's
 * [Auditing](../../docs/auditing.md#checking-one-workload) page lists the reasons.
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
 * @group Checking nodes
 */
export function checkSwarmNodes(
  placed: Checkable<SwarmServiceLike>,
  nodes: readonly object[],
  options: SwarmCheckOptions = {},
): NodeReport {
  const { settings, own } = readSwarmOptions(options);
  const { buildLabel = settings.buildLabel, images } = own;
  const nodeImages = images instanceof Map ? images : new Map(Object.entries(images ?? {}));
  return check(swarm, placed, nodes, { ...settings, buildLabel, nodeImages });
}

/**
 * Says which nodes kube-scheduler could bind a workload's pods to, why it would not use the others, and which nodes
 * already hold the images. It does no I/O, and does not check resources, ports, volumes, pod affinity or topology
 * spread. The manual's [Auditing](../../docs/auditing.md#checking-one-workload) page lists the reasons.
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
  const { settings, own } = readKubernetesOptions(options);
  const carried = getIn(placed, ['requirements']) ?? getIn(placed, ['pods', 0, 'requirements']);
  // Checking changes nothing, so by default it reads every custom kind that we know.
  const described = getIn(carried, ['customResources']) ?? true;
  const customResources = own.customResources ?? readOption(customResourcesSchema, described, 'customResources');
  return check(kubernetes, placed, nodes, { ...settings, customResources });
}

function check(scheduler: Scheduler, placed: Checkable<unknown>, nodes: unknown, settings: CallSettings): NodeReport {
  readOption(placedSchema, placed, 'placed');
  checkRecognised(scheduler, placed.spec);
  return checkNodes(
    scheduler,
    placed,
    readOption(nodesSchema, isFields(nodes) ? nodes.items : nodes, 'nodes'),
    settings,
  );
}
