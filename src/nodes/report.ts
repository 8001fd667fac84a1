import { type FieldPath, formatPath, messagesAt, type Warning } from '../errors.js';
import {
  admits,
  describeRanges,
  hasBuildLimit,
  type PlatformRange,
  type PlatformSet,
  intersect,
} from '../image/platform-set.js';
import { compareText, groupBy } from '../util/data.js';
import { listSome, printable } from '../util/text.js';
import { type ImageListFormat, localityScores, type WantedImage } from './locality.js';
import { platformReason, type NodeReason, type ReasonCode, type Rejection } from './reasons.js';

/**
 * A node that can run the spec.
 * @group Checking nodes
 */
export interface EligibleNode {
  /** The Swarm node's id, or the Kubernetes node's uid (its name if it has none). */
  id: string;
  /** The Swarm node's hostname, or the Kubernetes node's name. */
  name: string;
  /** How much of the images it already holds, from 0 to 1. */
  score: number;
}

/**
 * A node that cannot run the spec.
 * @group Checking nodes
 */
export interface RejectedNode {
  /** The Swarm node's id, or the Kubernetes node's uid or name. It is empty if the node has none. */
  id: string;
  /** The Swarm node's hostname, or the Kubernetes node's name. */
  name: string;
  /** Every reason, not only the first. */
  reasons: NodeReason[];
}

/**
 * Which nodes fit, and why the others do not.
 * @group Checking nodes
 */
export interface NodeReport {
  /** The nodes that fit. Those that already hold most of the images come first, and equal scores are sorted by name. */
  eligible: EligibleNode[];
  /** The nodes that do not fit, in the order given, each with its reasons. */
  rejected: RejectedNode[];
  /** One line, such as `2 of 5 nodes fit; 3 on the wrong platform`. */
  summary: string;
  /**
   * A report for each pod, if a custom resource has several. A node is then `eligible` in the outer report only if it
   * fits all the pods.
   */
  pods?: (NodeReport & {
    /** Where the object describes the pod. */
    path: FieldPath;
  })[];
  /**
   * The warnings of the check. They name eligible Windows nodes whose build could not be checked, nodes outside the
   * `fleet`, a RuntimeClass that was not given, and images that were not placed.
   */
  warnings: Warning[];
}

/** One node, as a scheduler sees it. */
export interface CheckedNode<Reason = Rejection> {
  id: string;
  name: string;
  /** Why the scheduler would not choose it. */
  reasons: Reason[];
  /** Its platform. May be left out for a node that has reasons. */
  platform?: PlatformRange;
  /** Its list of images, in the scheduler's format. */
  images?: unknown;
}

/** What the nodes are compared with. */
export interface ReportBasis {
  /** The platforms that can run the images, if the spec was placed. */
  ranges: PlatformSet | undefined;
  wanted: readonly WantedImage[];
  imageList: ImageListFormat;
  /** The node label that holds a Windows build, for messages. */
  buildLabel: string;
}

function bestFirst(a: EligibleNode, b: EligibleNode): number {
  return b.score - a.score || compareText(a.name, b.name) || compareText(a.id, b.id);
}

const SUMMARIES: Record<ReasonCode, string> = {
  MISSING_FIELDS: 'with missing fields',
  NOT_READY: 'not ready',
  UNAVAILABLE: 'closed to new work',
  PLATFORM: 'on the wrong platform',
  WINDOWS_BUILD: 'on the wrong Windows build',
  NO_BUILD_LABEL: 'without a Windows build label',
  CONSTRAINT: 'failing a constraint',
  NODE_NAME: 'not named by nodeName',
  NODE_SELECTOR: 'failing the nodeSelector',
  AFFINITY: 'failing the node affinity',
  TAINT: 'with a taint that is not tolerated',
  IMAGE_INCOMPATIBLE: 'unable to run the image',
};

export function nodeReport(
  verdicts: readonly CheckedNode<NodeReason>[],
  { ranges, wanted, imageList, buildLabel }: ReportBasis,
): NodeReport {
  const fit = verdicts.filter(({ reasons }) => reasons.length === 0);
  const lists = fit.map(({ images }) => images);
  const scores = localityScores(wanted, lists, imageList);
  const eligible = fit.map(({ id, name }, at) => ({ id, name, score: scores[at] ?? 0 })).sort(bestFirst);
  const rejected = verdicts
    .filter(({ reasons }) => reasons.length > 0)
    .map(({ id, name, reasons }) => ({ id, name, reasons }));

  const counts = new Map<string, number>();
  for (const { reasons } of rejected) {
    const text = SUMMARIES[reasons[0]?.code ?? 'MISSING_FIELDS'];
    counts.set(text, (counts.get(text) ?? 0) + 1);
  }
  const warnings = fit
    .filter(({ platform }) => platform && isBuildUnchecked(ranges, platform))
    .map(({ name }) => uncheckedBuild(name, buildLabel));
  const parts = [
    `${eligible.length} of ${verdicts.length} nodes fit`,
    ...(warnings.length > 0 ? [`${warnings.length} of those ${SUMMARIES.NO_BUILD_LABEL}`] : []),
    ...[...counts].map(([text, count]) => `${count} ${text}`),
  ];
  return { eligible, rejected, summary: parts.join('; '), warnings };
}

/** A scheduler may admit a node that cannot run the images, where it cannot express the exact platforms. */
export function withIncompatibility(node: CheckedNode, ranges: PlatformSet | undefined): CheckedNode {
  const reason = node.reasons.length === 0 && ranges && node.platform && platformReason(ranges, node.platform);
  if (!reason) return node;
  const message = `${reason.message}, which the scheduler would not notice`;
  return { ...node, reasons: [{ code: 'IMAGE_INCOMPATIBLE', origin: 'image', message }] };
}

/** Whether this is a Windows node whose build matters and is not known. */
export function isBuildUnchecked(ranges: PlatformSet | undefined, platform: PlatformRange): boolean {
  if (platform.os !== 'windows' || platform.minBuild !== undefined) return false;
  return intersect(ranges ?? [], [platform]).every(hasBuildLimit);
}

export function uncheckedBuild(name: string, buildLabel: string): Warning {
  const message = `The Windows node ${name} has no build label (${buildLabel}), so it may not be able to run the image. Label it with its build, such as 10.0.20348.`;
  return { code: 'WINDOWS_BUILD_UNENFORCED', message };
}

/** The check of one of an object's pods. `verdicts` has every node, in the same order for each pod. */
export interface PodCheck {
  path: FieldPath;
  report: NodeReport;
  verdicts: readonly CheckedNode<NodeReason>[];
}

/** A node fits an object if it fits each of its pods. Every reason and warning names its pod. */
export function combinedReport(checks: readonly PodCheck[]): NodeReport {
  const scores = new Map<string, number>();
  for (const { id, score } of checks.flatMap(({ report }) => report.eligible)) {
    scores.set(id, (scores.get(id) ?? 0) + score / checks.length);
  }
  const nodes = (checks[0]?.verdicts ?? []).map(({ id, name }, at) => ({
    id,
    name,
    reasons: checks.flatMap(({ path, verdicts }) => messagesAt(path, verdicts[at]?.reasons ?? [])),
  }));
  const eligible = nodes
    .filter(({ reasons }) => reasons.length === 0)
    .map(({ id, name }) => ({ id, name, score: Math.round(scores.get(id) ?? 0) }))
    .sort(bestFirst);
  const each = checks.map(({ path, report }) => `${report.eligible.length} fit ${printable(formatPath(path))}`);
  return {
    eligible,
    rejected: nodes.filter(({ reasons }) => reasons.length > 0),
    summary: [`${eligible.length} of ${nodes.length} nodes fit every pod`, ...each].join('; '),
    warnings: checks.flatMap(({ path, report }) => messagesAt(path, report.warnings)),
    pods: checks.map(({ path, report }) => ({ path, ...report })),
  };
}

/** Warns of the nodes that the fleet does not list, since nothing was written to keep the spec off those. */
export function outsideFleet(
  nodes: readonly Pick<CheckedNode, 'name' | 'platform'>[],
  fleet: PlatformSet | undefined,
): Warning[] {
  if (!fleet) return [];
  const outside = nodes.flatMap(({ name, platform }) =>
    platform && !admits(fleet, platform) ? { name, platform: describeRanges([platform]) } : [],
  );
  return [...groupBy(outside, ({ platform }) => platform)].map(([platform, group]) => {
    const list = listSome(group.map(({ name }) => name));
    const message = `\`fleet\` does not list ${printable(platform)}, which is the platform of ${list}. Add it and place again, or nothing keeps unfit images off such nodes.`;
    return { code: 'OUTSIDE_FLEET', message };
  });
}
