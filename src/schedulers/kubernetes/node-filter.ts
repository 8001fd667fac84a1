import * as v from 'valibot';
import { type Fields, getIn, isFields, labelIn, textIn, uniqueBy } from '../../data.js';
import { hostReason, missingFields, type NodeReason } from '../../nodes/reasons.js';
import type { CheckedNode } from '../../nodes/report.js';
import type { HostRange, HostSet } from '../../platform/hosts.js';
import { buildOf } from '../../platform/windows.js';
import { checked, mapping, text } from '../../schema.js';
import type { CustomResources } from '../options.js';
import type { NodeRequirements } from '../result.js';
import type { NodeFilter } from '../scheduler.js';
import { ARCHITECTURE_LABEL, BUILD_LABEL, OS_LABEL } from './labels.js';
import type { PodUnit } from './read.js';
import { findRuntimeClass, type RuntimeClassLike, unknownRuntimeClass } from './runtime-class.js';
import { isEmptyTerm, meets, type Requirement, requirementKey, selectorRequirements, type Term } from './selector.js';
import { defaultTolerations, taintReasons, type Toleration, tolerationsSchema } from './taints.js';

/**
 * What {@link checkKubernetesNodes} cannot learn from the node list.
 * @group Checking nodes
 */
export interface KubernetesCheckOptions {
  /**
   * The platforms that the cluster should have. Any other node gets a warning.
   * @defaultValue the `fleet` that it was placed for
   */
  fleet?: readonly string[] | undefined;
  /**
   * The cluster's RuntimeClasses, whose selector and tolerations apply to their pods.
   * @defaultValue the class that the workload was placed with
   */
  runtimeClasses?: readonly RuntimeClassLike[] | undefined;
  /**
   * Where a custom resource keeps its pods.
   * @defaultValue the description that it was placed with, else the built-in one
   */
  customResources?: CustomResources | undefined;
}

/**
 * A `NodeList`.
 * @group Checking nodes
 */
export interface NodeListLike {
  /** The nodes. */
  readonly items: readonly object[];
}

interface Rules {
  nodeName: string | undefined;
  selector: readonly Requirement[];
  terms: readonly Term[];
  tolerations: readonly Toleration[];
  hosts: HostSet | undefined;
}

const schedulingSchema = mapping({ nodeName: v.nullish(text) });

/** Follows kube-scheduler's NodeName, NodeUnschedulable, NodeAffinity and TaintToleration plugins. */
export function kubernetesNodeFilter(
  { object: spec, workload, pod }: PodUnit,
  requirements: NodeRequirements | undefined,
  { runtimeClasses }: Fields,
): NodeFilter {
  const { nodeSelector, terms, runtimeClassName: className } = pod;
  const podSpec = getIn(spec, workload.podPath);
  const { kind, podPath, tolerationsPath } = workload;
  const { nodeName } = checked(schedulingSchema, podSpec, podPath);
  const tolerations = tolerationsPath && checked(tolerationsSchema, getIn(spec, tolerationsPath), tolerationsPath);
  const given = className ? findRuntimeClass(className, runtimeClasses) : undefined;
  const scheduling = given?.scheduling ?? requirements?.runtimeClass;
  // The API server has already merged the class into a Pod that it stores.
  const isAdmitted = kind === 'Pod' && getIn(spec, ['metadata', 'uid']);
  const warnings = className && !scheduling && !isAdmitted ? [unknownRuntimeClass(className)] : [];
  const rules: Rules = {
    nodeName: nodeName === '' ? undefined : (nodeName ?? undefined),
    selector: [...selectorRequirements(nodeSelector), ...selectorRequirements(scheduling?.nodeSelector)],
    terms,
    tolerations: [
      ...(tolerations ?? []),
      ...(scheduling?.tolerations ?? []),
      ...defaultTolerations(/(?:^|\/)DaemonSet$/.test(kind), getIn(podSpec, ['hostNetwork']) === true),
    ],
    hosts: requirements?.hosts,
  };
  const imageList = { nameFields: ['names'], sizeField: 'sizeBytes' };
  return { check: (node) => checkNode(node, rules), imageList, buildLabel: BUILD_LABEL, warnings };
}

function checkNode(node: unknown, rules: Rules): CheckedNode {
  const name = textIn(node, ['metadata', 'name']) ?? '';
  const id = textIn(node, ['metadata', 'uid']) ?? name;
  if (!name) return { id, name, reasons: [missingFields(['metadata.name'])] };
  const labels = getIn(node, ['metadata', 'labels']);
  const { nodeName } = rules;

  // A pod with a nodeName goes past the scheduler, but the kubelet still checks its selectors.
  const reasons = taintReasons(node, rules.tolerations, nodeName === undefined);
  if (nodeName !== undefined && nodeName !== name)
    reasons.push({ code: 'NODE_NAME', message: `needs the node ${nodeName}` });
  const byLabels = labelReasons(name, labels, rules);
  reasons.push(...(byLabels.length > 0 && !isFields(labels) ? [missingFields(['metadata.labels'])] : byLabels));
  const host = hostOf(labels, getIn(node, ['status', 'nodeInfo']));
  return { id, name, reasons, host, images: getIn(node, ['status', 'images']) };
}

/** The node's platform. What the kubelet reports is preferred to labels, which people can edit. */
function hostOf(labels: unknown, nodeInfo?: unknown): HostRange {
  const os = textIn(nodeInfo, ['operatingSystem']) ?? labelIn(labels, OS_LABEL);
  const architecture = textIn(nodeInfo, ['architecture']) ?? labelIn(labels, ARCHITECTURE_LABEL);
  const build =
    os === 'windows'
      ? (buildOf(textIn(nodeInfo, ['kernelVersion'])) ?? buildOf(labelIn(labels, BUILD_LABEL)))
      : undefined;
  return { os, architecture, minBuild: build, maxBuild: build };
}

function labelReasons(name: string, labels: unknown, { selector, terms, hosts }: Rules): NodeReason[] {
  const unmet = (requirements: readonly Requirement[] | null | undefined): Requirement[] =>
    requirements?.filter((requirement) => !meets(labelIn(labels, requirement.key), requirement)) ?? [];
  const reasonFor = (code: NodeReason['code'], requirement: Requirement): NodeReason => {
    const { key } = requirement;
    const actual = key === 'metadata.name' ? name : labelIn(labels, key);
    const isPlatform = key === OS_LABEL || key === ARCHITECTURE_LABEL || key === BUILD_LABEL;
    // One sentence about the images is clearer than one for each expression that we generated.
    const explained = isPlatform && hosts ? hostReason(hosts, hostOf(labels)) : undefined;
    if (explained) return explained;
    if (key === BUILD_LABEL && actual === undefined && labelIn(labels, OS_LABEL) === 'windows') {
      return { code: 'NO_BUILD_LABEL', message: `Windows node has no build label ${BUILD_LABEL}` };
    }
    return { code, message: `needs ${requirementKey(requirement)}; node has ${actual ?? 'no such label'}` };
  };

  const reasons = unmet(selector).map((requirement) => reasonFor('NODE_SELECTOR', requirement));
  // Terms are ORed, so the one that the node comes closest to says best what to change.
  let closest: Requirement[] | undefined;
  for (const term of terms) {
    if (isEmptyTerm(term)) continue;
    const fields = term.matchFields?.filter((field) => !meets(field.key === 'metadata.name' ? name : '', field)) ?? [];
    const failed = [...unmet(term.matchExpressions), ...fields];
    if (!closest || distance(failed) < distance(closest)) closest = failed;
  }
  if (closest) reasons.push(...closest.map((requirement) => reasonFor('AFFINITY', requirement)));
  else if (terms.length > 0)
    reasons.push({ code: 'AFFINITY', message: 'the affinity has only empty terms, which match no node' });
  return uniqueBy(reasons, ({ message }) => message);
}

/** How far a node is from meeting a term. A wrong OS counts for more than all other failures. */
function distance(failed: readonly Requirement[]): number {
  return failed.length + (failed.some(({ key }) => key === OS_LABEL) ? 100 : 0);
}
