import type { Warning } from '../errors.js';
import {
  admits,
  ANY_PLATFORM,
  intersect,
  type PlatformRange,
  type PlatformSet,
  rangesWithLevels,
} from '../image/platform-set.js';
import { isBuildUnchecked, uncheckedBuild } from '../nodes/report.js';
import {
  blockersOf,
  imageReason,
  isFit,
  type KnownImage,
  platformName,
  type Reason,
  staleReason,
  staleRules,
  type Verdict,
} from '../nodes/verdict.js';
import { cpuLevelWarnings } from '../placement/plan.js';
import { narrowedBy } from '../placement/settings.js';
import type { Unit } from '../schedulers/scheduler.js';
import { groupBy, unique, uniqueBy } from '../util/data.js';
import { listSome } from '../util/text.js';
import type { AuditedCluster } from './nodes.js';
import type { PlatformStatus } from './result.js';
import type { AuditContext, TaskOnNode, NodeVerdicts } from './unit.js';

// Puts the verdicts on a unit into words.

/** The part of a report that is the same for all units with the same rules and images. */
export interface Explanation {
  wrongNodes: readonly string[];
  platforms: Readonly<Record<string, PlatformStatus>>;
  reasons: readonly Reason[];
  blockers: readonly Reason[];
  warnings: readonly Warning[];
}

export function explain(onNodes: NodeVerdicts, unit: Unit, { cluster, scheduler }: AuditContext): Explanation {
  const [{ rules, verdicts, wrong, onTarget }, { target }] = [onNodes, cluster];
  // If a target node admits the spec, no option such as `platforms` is keeping it off.
  const restrictions = onTarget.some(({ isAdmitted }) => isAdmitted) ? rules.own : rules.restrictions;
  return {
    wrongNodes: cluster.inventory.namesOf(wrong.map(({ group }) => group)),
    platforms: platformStatuses(onNodes),
    reasons: [...riskReasons(onNodes, cluster), ...closedReasons(onNodes)],
    blockers: target && isForSystem(onNodes, target.range) ? blockersOf(onTarget, target.name, restrictions) : [],
    warnings: [
      ...rules.warnings,
      ...(scheduler.cluster.warnings?.(unit, verdicts) ?? []),
      ...unprovenWarnings(onNodes, cluster, scheduler.name),
    ],
  };
}

/** A workload for another OS is not meant to move to the target, so nothing blocks it. */
function isForSystem({ rules, images }: NodeVerdicts, { os }: PlatformRange): boolean {
  const allowed = [narrowedBy(rules.own, ANY_PLATFORM), ...images.map(({ ranges }) => ranges ?? ANY_PLATFORM)];
  const systems = allowed.map((ranges): PlatformSet => ranges.map((range) => ({ os: range.os }))).reduce(intersect);
  return systems.length === 0 || admits(systems, { os });
}

/** A live pod cannot move. So its risk is judged on its own node, and its blockers on the pod that would replace it. */
export function ofBoundPod(bound: Explanation, anew: Explanation): Explanation {
  const platforms = Object.entries(anew.platforms).map(
    ([name, status]) => [name, status === 'wrong' && bound.platforms[name] !== 'wrong' ? 'image' : status] as const,
  );
  return { ...bound, blockers: anew.blockers, platforms: Object.fromEntries(platforms) };
}

function riskReasons({ wrong }: NodeVerdicts, { inventory }: AuditedCluster): Reason[] {
  return lackingIn(wrong).map((image) => {
    const unfit = wrong.filter(({ lacking }) => lacking.includes(image));
    const real = inventory.namesOf(unfit.flatMap(({ group }) => (group.sample.standsFor ? [] : group)));
    const pools = unfit.flatMap(({ group: { sample } }) =>
      sample.standsFor && sample.pool ? `NodePool ${sample.pool}` : [],
    );
    const nodes = pools.length > 0 ? [...unique(pools), ...real] : real;
    const rest = `but may land on ${platformsIn(unfit)}${nodes.length > 0 ? ` (${listSome(nodes, 3)})` : ''}.`;
    return imageReason(image, { platforms: platformNames(unfit), nodes }, rest);
  });
}

/** Explains why a unit can run nowhere, or why an old placement keeps it off nodes that fit. */
function closedReasons({ rules, images, verdicts, stale, isUnschedulable }: NodeVerdicts): Reason[] {
  if (!isUnschedulable || images.some(({ ranges }) => !ranges)) {
    return stale.length > 0 ? [staleReason(stale.flatMap(staleRules), platformsIn(stale))] : [];
  }
  const able = verdicts.filter(({ runs }) => runs);
  if (able.length === 0) return noNodeRuns(verdicts);
  // Each platform has causes of its own. Those that have the same ones are named together.
  const ofPlatforms = [...groupBy(able, ({ platform }) => platformName(platform)).values()];
  const alike = groupBy(ofPlatforms, (some) => JSON.stringify(blockersOf(some, '', rules.restrictions)));
  return [...alike.values()].flatMap((some) => blockersOf(some.flat(), platformsIn(some.flat()), rules.restrictions));
}

function noNodeRuns(verdicts: readonly Verdict[]): Reason[] {
  const advice = 'Use images that share a platform with a node, or add such a node.';
  return lackingIn(verdicts).map((image) =>
    imageReason(
      image,
      { platforms: platformNames(verdicts.filter(({ lacking }) => lacking.includes(image))) },
      `and the cluster has ${platformsIn(verdicts)}. ${advice}`,
    ),
  );
}

export function misplacedTaskReasons(tasks: readonly TaskOnNode[]): Reason[] {
  const misplaced = tasks.flatMap(({ node, task, lacking }) => lacking.map((image) => ({ node, task, image })));
  return [...groupBy(misplaced, ({ image }) => image.image).values()].flatMap((group) => {
    const nodes = unique(group.map(({ node }) => node.name));
    const lack = { platforms: platformNames(group.map(({ node }) => node)), nodes };
    return group
      .slice(0, 1)
      .map(({ image, task }) =>
        imageReason(image, lack, `but a ${task.kind.toLowerCase()} of it is on ${listSome(nodes, 3)} now.`),
      );
  });
}

function lackingIn(verdicts: readonly Verdict[]): KnownImage[] {
  return uniqueBy(
    verdicts.flatMap(({ lacking }) => lacking),
    ({ image }) => image,
  );
}

function platformNames(items: readonly { platform: PlatformRange }[]): string[] {
  return unique(items.map(({ platform }) => platformName(platform)));
}

function platformsIn(verdicts: readonly Verdict[]): string {
  return listSome(platformNames(verdicts));
}

/** Warns of nodes that count as fit although their Windows build or CPU level is unknown. */
function unprovenWarnings(
  { verdicts, images, rules }: NodeVerdicts,
  cluster: AuditedCluster,
  scheduler: string,
): Warning[] {
  const fit = verdicts.filter(isFit);
  const ranges = images.reduce((common, image) => intersect(common, image.ranges ?? ANY_PLATFORM), ANY_PLATFORM);
  const unbuilt = fit.filter(({ platform }) => isBuildUnchecked(ranges, platform)).map(({ group }) => group);
  const levels = rangesWithLevels(ranges).filter((range) =>
    fit.some(({ platform }) => !platform.variants && admits([range], platform)),
  );
  return [
    ...(unbuilt.length > 0
      ? [uncheckedBuild(listSome(cluster.inventory.namesOf(unbuilt)), rules.filter.buildLabel)]
      : []),
    ...cpuLevelWarnings(levels, scheduler),
  ];
}

// A platform is open to a pod if one of its nodes is, and to an object if it is open to all of its pods. Each list starts
// with the status that wins.
const AMONG_NODES: readonly PlatformStatus[] = [
  'wrong',
  'fits',
  'unknown',
  'placement',
  'taint',
  'constraint',
  'image',
];
const AMONG_PODS: readonly PlatformStatus[] = ['wrong', 'image', 'constraint', 'taint', 'placement', 'unknown', 'fits'];

type Statuses = Record<string, PlatformStatus>;

function platformStatuses({ verdicts, onTarget }: NodeVerdicts): Statuses {
  const statuses: Statuses = {};
  for (const verdict of [...verdicts, ...onTarget.filter(({ group }) => group.sample.standsFor === 'target')]) {
    keepWinner(statuses, platformName(verdict.platform), statusOn(verdict), AMONG_NODES);
  }
  return statuses;
}

/** Adds the statuses of one more pod to those of its object. */
export function addPod(ofObject: Statuses, ofPod: Readonly<Statuses>): void {
  for (const [platform, status] of Object.entries(ofPod)) keepWinner(ofObject, platform, status, AMONG_PODS);
}

function keepWinner(
  statuses: Statuses,
  platform: string,
  status: PlatformStatus,
  order: readonly PlatformStatus[],
): void {
  if (order.indexOf(status) <= order.indexOf(statuses[platform] ?? status)) statuses[platform] = status;
}

function statusOn({ group, isAdmitted, runs, lacking, obstacles }: Verdict): PlatformStatus {
  // Nothing can land by mistake on a target that has no node yet.
  if (lacking.length > 0) return isAdmitted && group.sample.standsFor !== 'target' ? 'wrong' : 'image';
  return AMONG_PODS.find((status) => obstacles.some(({ cause }) => cause === status)) ?? (runs ? 'fits' : 'unknown');
}
