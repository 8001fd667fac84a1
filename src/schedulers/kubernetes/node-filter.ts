import * as v from 'valibot';
import type { PlatformRange, PlatformSet } from '../../image/platform-set.js';
import { buildOf } from '../../image/windows.js';
import type { Read } from '../../nodes/inventory.js';
import { missingFields, platformReason, type Rejection } from '../../nodes/reasons.js';
import type { CheckedNode } from '../../nodes/report.js';
import { getIn, isFields, labelIn, textIn, uniqueBy } from '../../util/data.js';
import { checked, mapping, text } from '../../util/schema.js';
import type { CustomResources } from '../options.js';
import type { NodeRequirements } from '../result.js';
import type { NodeFilter } from '../scheduler.js';
import { hasUid, isDaemonSet } from './kind.js';
import { levelOfLabel, nodeLevel } from './levels.js';
import { isNeverLabelled, POOL_LABEL } from './node-pools.js';
import type { PodUnit } from './read.js';
import { findRuntimeClass, type RuntimeClassLike, unknownRuntimeClass } from './runtime-class.js';
import {
  ARCHITECTURE_LABEL,
  BETA_LABELS,
  BUILD_LABEL,
  HOSTNAME_LABEL,
  isEmptyTerm,
  meets,
  NAME_FIELD,
  OS_LABEL,
  PLATFORM_LABELS,
  type Requirement,
  requirementKey,
  requirementsIn,
  selectorRequirements,
  type Term,
} from './selector.js';
import type { KubernetesSettings } from './settings.js';
import { defaultTolerations, deviceTolerations, taintReasons, type Toleration, tolerationsSchema } from './taints.js';
import { undoPod } from './undo.js';

/**
 * What {@link checkKubernetesNodes} cannot learn from the node list.
 * @group Checking nodes
 */
export interface KubernetesCheckOptions {
  /**
   * The platforms that the cluster should have. A node of any other platform gets a warning.
   * @defaultValue the `fleet` that the workload was placed with
   */
  fleet?: readonly string[] | undefined;
  /**
   * The cluster's RuntimeClasses. The selector and the tolerations of a class apply to its pods.
   * @defaultValue the class that the workload was placed with
   */
  runtimeClasses?: readonly RuntimeClassLike[] | undefined;
  /**
   * Where a custom resource keeps its pods, written as for {@link placeWorkload}.
   * @defaultValue the description that the object was placed with, else the built-in one
   */
  customResources?: CustomResources | undefined;
}

interface Rules {
  nodeName: string | undefined;
  selector: readonly Requirement[];
  terms: readonly Term[];
  /** The same, as the user wrote them. */
  own: { selector: readonly Requirement[]; terms: readonly Term[] };
  /** The part of the selector that the pod's RuntimeClass adds. */
  ofClass: readonly Requirement[];
  tolerations: readonly Toleration[];
  ranges: PlatformSet | undefined;
}

const schedulingSchema = mapping({ nodeName: v.nullish(text) });

/** Follows kube-scheduler's NodeName, NodeUnschedulable, NodeAffinity and TaintToleration plugins. */
export function kubernetesNodeFilter(
  { object: spec, workload, pod, record }: PodUnit,
  requirements: NodeRequirements | undefined,
  { runtimeClasses }: KubernetesSettings,
): NodeFilter {
  const { nodeSelector, terms, runtimeClassName: className } = pod;
  const podSpec = getIn(spec, workload.podPath);
  const { kind, podPath, tolerationsPath } = workload;
  const { nodeName } = checked(schedulingSchema, podSpec, podPath);
  const tolerations = tolerationsPath && checked(tolerationsSchema, getIn(spec, tolerationsPath), tolerationsPath);
  const given = className ? findRuntimeClass(className, runtimeClasses) : undefined;
  const scheduling = given?.scheduling ?? requirements?.runtimeClass;
  // The API server has already merged the class into a Pod that it stores.
  const isAdmitted = kind === 'Pod' && hasUid(spec);
  const warnings = className && !scheduling && !isAdmitted ? [unknownRuntimeClass(className)] : [];
  const user = undoPod(pod, record);
  const ofClass = selectorRequirements(scheduling?.nodeSelector);
  const rules: Rules = {
    nodeName: nodeName === '' ? undefined : (nodeName ?? undefined),
    selector: [...selectorRequirements(nodeSelector), ...ofClass],
    terms,
    own: { selector: [...selectorRequirements(user.nodeSelector), ...ofClass], terms: user.terms },
    ofClass,
    tolerations: [
      ...(tolerations ?? []),
      ...(scheduling?.tolerations ?? []),
      ...(isAdmitted ? [] : deviceTolerations(podSpec)),
      ...defaultTolerations(isDaemonSet(kind), getIn(podSpec, ['hostNetwork']) === true),
    ],
    ranges: requirements?.hosts,
  };
  return {
    check: (node) => checkNode(node, rules),
    checkPlatform: (node) => checkNode(node, platformRules(rules, node)),
    reads: () => readsOf(rules),
    imageList: { nameFields: ['names'], sizeField: 'sizeBytes' },
    buildLabel: BUILD_LABEL,
    warnings,
  };
}

function readsOf({ nodeName, selector, terms, own }: Rules): Read[] {
  const inTerms = [...terms, ...own.terms].flatMap(requirementsIn);
  const reads = [...selector, ...inTerms].map(({ key, operator, values }) => ({
    key,
    values: operator === 'Gt' || operator === 'Lt' ? undefined : (values ?? []),
  }));
  return nodeName === undefined ? reads : [...reads, { key: NAME_FIELD, values: [nodeName] }];
}

/** A stand-in node has only platform labels, so rules about other labels are dropped. */
function platformRules(rules: Rules, node: unknown): Rules {
  const labels = getIn(node, ['metadata', 'labels']);
  function isKnown(requirement: Requirement): boolean {
    const { key } = requirement;
    if (labelIn(labels, key) !== undefined) return true;
    if (key === BUILD_LABEL) return labelIn(labels, OS_LABEL) !== 'windows';
    return levelOfLabel(key) ? !!nodeLevel(labels) : isNeverLabelled(node, requirement);
  }
  const isNamed = labelIn(labels, HOSTNAME_LABEL) !== undefined || labelIn(labels, POOL_LABEL) !== undefined;
  function reduce({ selector, terms }: Rules['own']): Rules['own'] {
    const known = terms.map(({ matchExpressions, matchFields }) => ({
      matchExpressions: matchExpressions?.filter(isKnown),
      matchFields: isNamed ? matchFields : [],
    }));
    const isOpen = known.some((term, at) => isEmptyTerm(term) && !isEmptyTerm(terms[at] ?? {}));
    return { selector: selector.filter(isKnown), terms: isOpen ? [] : known };
  }
  return { ...rules, ...reduce(rules), own: reduce(rules.own), nodeName: isNamed ? rules.nodeName : undefined };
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
    reasons.push({
      code: 'NODE_NAME',
      origin: 'user',
      rule: `nodeName: ${nodeName}`,
      message: `needs the node ${nodeName}`,
    });
  const byLabels = labelReasons(name, labels, rules);
  reasons.push(...(byLabels.length > 0 && !isFields(labels) ? [missingFields(['metadata.labels'])] : byLabels));
  const platform = nodePlatform(labels, getIn(node, ['status', 'nodeInfo']));
  return { id, name, reasons, platform, images: getIn(node, ['status', 'images']) };
}

/** The node's platform. What the kubelet reports is preferred to labels, which people can edit. */
export function nodePlatform(labels: unknown, nodeInfo?: unknown): PlatformRange {
  const os = textIn(nodeInfo, ['operatingSystem']) ?? labelIn(labels, OS_LABEL);
  const architecture = textIn(nodeInfo, ['architecture']) ?? labelIn(labels, ARCHITECTURE_LABEL);
  const build =
    os === 'windows'
      ? (buildOf(textIn(nodeInfo, ['kernelVersion'])) ?? buildOf(labelIn(labels, BUILD_LABEL)))
      : undefined;
  const level = architecture === 'amd64' ? nodeLevel(labels) : undefined;
  return { os, architecture, ...(level && { variants: [level] }), minBuild: build, maxBuild: build };
}

function labelReasons(name: string, labels: unknown, { selector, terms, own, ofClass, ranges }: Rules): Rejection[] {
  const unmet = (requirements: readonly Requirement[] | null | undefined): Requirement[] =>
    requirements?.filter((requirement) => !meets(labelIn(labels, requirement.key), requirement)) ?? [];
  /** Terms are ORed, so the one that the node comes closest to says best what to change. */
  function unmetInClosest(among: readonly Term[]): Requirement[] | undefined {
    let closest: Requirement[] | undefined;
    for (const term of among) {
      if (isEmptyTerm(term)) continue;
      const fields = term.matchFields?.filter((field) => !meets(field.key === NAME_FIELD ? name : '', field)) ?? [];
      const failed = [...unmet(term.matchExpressions), ...fields];
      if (!closest || distance(failed) < distance(closest)) closest = failed;
    }
    return closest;
  }
  function reasonFor(
    code: 'NODE_SELECTOR' | 'AFFINITY',
    requirement: Requirement,
    users: readonly Requirement[],
  ): Rejection {
    const { key } = requirement;
    const text = requirementKey(requirement);
    const actual = key === NAME_FIELD ? name : labelIn(labels, key);
    const isOnLabel = PLATFORM_LABELS.includes(key) || levelOfLabel(key) !== undefined;
    const about = {
      origin: users.some((one) => requirementKey(one) === text) ? 'user' : 'ours',
      rule: `the ${code === 'AFFINITY' ? 'node affinity' : 'nodeSelector'} ${text}`,
      isPlatform: isOnLabel || BETA_LABELS.has(key),
    } as const;
    // One sentence about the images is clearer than one for each expression that we generated.
    const explained = isOnLabel && ranges ? platformReason(ranges, nodePlatform(labels)) : undefined;
    if (explained) return { ...about, ...explained };
    if (key === BUILD_LABEL && actual === undefined && labelIn(labels, OS_LABEL) === 'windows') {
      return {
        ...about,
        code: 'NO_BUILD_LABEL',
        origin: 'node',
        message: `Windows node has no build label ${BUILD_LABEL}`,
      };
    }
    return { ...about, code, message: `needs ${text}; node has ${actual ?? 'no such label'}` };
  }

  const reasons = unmet(selector).map((requirement) => {
    const reason = reasonFor('NODE_SELECTOR', requirement, own.selector);
    return ofClass.includes(requirement) ? { ...reason, rule: `${reason.rule} of its RuntimeClass` } : reason;
  });
  const closest = unmetInClosest(terms);
  if (closest?.length) {
    // We leave out a term of the user's that the images rule out. If the node meets that one, the user is not the cause.
    const users = unmetInClosest(own.terms)?.length ? own.terms.flatMap(requirementsIn) : [];
    reasons.push(...closest.map((requirement) => reasonFor('AFFINITY', requirement, users)));
  } else if (!closest && terms.length > 0) {
    const message = 'the affinity has only empty terms, which match no node';
    reasons.push({ code: 'AFFINITY', origin: 'user', rule: 'a node affinity with only empty terms', message });
  }
  return uniqueBy(reasons, ({ message }) => message);
}

/** How far a node is from meeting a term. A wrong OS counts for more than all other failures. */
function distance(failed: readonly Requirement[]): number {
  return failed.length + (failed.some(({ key }) => key === OS_LABEL) ? 100 : 0);
}
