import { compareText, isFields, isList } from '../data.js';
import { invalidOption, type Warning } from '../errors.js';
import { admits, describeBuilds, describeHosts, type HostRange, type HostSet, intersect } from '../platform/hosts.js';
import { formatBuild } from '../platform/windows.js';
import type { Placed } from '../schedulers/result.js';
import { type ImageListFormat, localityScores, type Wanted } from './locality.js';

/**
 * Why a node was rejected. `IMAGE_INCOMPATIBLE` means that the scheduler would admit it, but the image cannot run
 * there. Later releases may add codes.
 * @group Checking nodes
 */
export type ReasonCode =
  | 'MISSING_FIELDS'
  | 'NOT_READY'
  | 'UNAVAILABLE'
  | 'PLATFORM'
  | 'WINDOWS_BUILD'
  | 'NO_BUILD_LABEL'
  | 'CONSTRAINT'
  | 'NODE_NAME'
  | 'NODE_SELECTOR'
  | 'AFFINITY'
  | 'TAINT'
  | 'IMAGE_INCOMPATIBLE';

/**
 * One reason that a node does not fit.
 * @group Checking nodes
 */
export interface NodeReason {
  /** The kind of reason. */
  code: ReasonCode;
  /** What is needed and what the node has, for people. */
  message: string;
}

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
  /** As for an eligible node; empty if the node has none. */
  id: string;
  /** As for an eligible node. */
  name: string;
  /** Every reason, not only the first. */
  reasons: NodeReason[];
}

/**
 * Which nodes fit, and why the others do not.
 * @group Checking nodes
 */
export interface NodeReport {
  /** Best first; equal scores by name. */
  eligible: EligibleNode[];
  /** In the order given. */
  rejected: RejectedNode[];
  /** One line, such as `2 of 5 nodes fit; 3 on the wrong platform`. */
  summary: string;
  /** Eligible Windows nodes whose build could not be checked. */
  warnings: Warning[];
}

/**
 * A result of placing. `{ spec }` alone also works, but then only the scheduler's own rules are checked.
 * @group Checking nodes
 */
export type Checkable<T> = Pick<Placed<T>, 'spec'> & Partial<Placed<T>>;

export interface Verdict {
  id: string;
  name: string;
  reasons: NodeReason[];
  /** A Windows node whose build matters and is not known. */
  isUnchecked?: boolean;
  images?: unknown;
}

export function checkArguments(placed: unknown, nodes: unknown): readonly unknown[] {
  if (!isFields(placed) || !isFields(placed.spec) || (placed.kind && !isList(placed.images))) {
    throw invalidOption('Give the result of placing, or `{ spec }`, not the spec itself.');
  }
  const list = isFields(nodes) ? nodes.items : nodes;
  if (!isList(list)) throw invalidOption('Give the nodes as a list, as the API returns them.');
  return list;
}

export function missingFields(fields: readonly string[]): NodeReason {
  return { code: 'MISSING_FIELDS', message: `node has no valid ${fields.join(', ')}` };
}

/** Why these hosts leave out this one, if they do. */
export function hostReason(hosts: HostSet, host: HostRange): NodeReason | undefined {
  if (admits(hosts, host)) return undefined;
  const { os, architecture, variants, minBuild: build } = host;
  const sameMachine = intersect(hosts, [{ os, architecture, variants }]);
  if (sameMachine.length === 0 || build === undefined) {
    return {
      code: 'PLATFORM',
      message: `needs ${describeHosts(hosts)}; node is ${describeHosts([{ os, architecture, variants }])}`,
    };
  }
  const needed = [...new Set(sameMachine.map(describeBuilds))].join(' or ');
  return { code: 'WINDOWS_BUILD', message: `needs Windows build ${needed}; node has ${formatBuild(build)}` };
}

export function incompatibility(hosts: HostSet | undefined, host: HostRange): NodeReason[] {
  const reason = hosts && hostReason(hosts, host);
  return reason
    ? [{ code: 'IMAGE_INCOMPATIBLE', message: `${reason.message}, which the scheduler would not notice` }]
    : [];
}

export function isBuildUnchecked(hosts: HostSet | undefined, host: HostRange): boolean {
  if (host.os !== 'windows' || host.minBuild !== undefined) return false;
  return !intersect(hosts ?? [], [host]).some(({ minBuild, maxBuild }) => (minBuild ?? maxBuild) === undefined);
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
  verdicts: readonly Verdict[],
  locality: { wanted: readonly Wanted[]; format: ImageListFormat },
  buildLabel: string,
): NodeReport {
  const fit = verdicts.filter(({ reasons }) => reasons.length === 0);
  const lists = fit.map(({ images }) => images);
  const scores = localityScores(locality.wanted, lists, locality.format);
  const eligible = fit
    .map(({ id, name }, at) => ({ id, name, score: scores[at] ?? 0 }))
    .sort((a, b) => b.score - a.score || compareText(a.name, b.name) || compareText(a.id, b.id));
  const rejected = verdicts
    .filter(({ reasons }) => reasons.length > 0)
    .map(({ id, name, reasons }) => ({ id, name, reasons }));

  const counts = new Map<string, number>();
  for (const { reasons } of rejected) {
    const text = SUMMARIES[reasons[0]?.code ?? 'MISSING_FIELDS'];
    counts.set(text, (counts.get(text) ?? 0) + 1);
  }
  const warnings = fit
    .filter(({ isUnchecked }) => isUnchecked)
    .map(({ name }): Warning => ({
      code: 'WINDOWS_BUILD_UNENFORCED',
      message: `The Windows node ${name} has no build label (${buildLabel}), so it may not be able to run the image.`,
    }));
  const parts = [
    `${eligible.length} of ${verdicts.length} nodes fit`,
    ...(warnings.length > 0 ? [`${warnings.length} of those ${SUMMARIES.NO_BUILD_LABEL}`] : []),
    ...[...counts].map(([text, count]) => `${count} ${text}`),
  ];
  return { eligible, rejected, summary: parts.join('; '), warnings };
}
