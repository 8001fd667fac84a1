import type { Warning } from '../errors.js';
import { admits, ANY_HOST, intersect, rangesWithLevels } from '../image/platform-set.js';
import { type AuditReason, blockersOf, imageReason, staleReason } from '../nodes/blockers.js';
import { isBuildUnchecked, uncheckedBuild } from '../nodes/report.js';
import { isFit, type KnownImage, platformName, staleRules, type Verdict } from '../nodes/verdict.js';
import { cpuLevelWarnings } from '../placement/plan.js';
import type { Unit } from '../schedulers/scheduler.js';
import { groupBy, unique, uniqueBy } from '../util/data.js';
import { listSome } from '../util/text.js';
import type { Cluster } from './nodes.js';
import { platformStatuses } from './platforms.js';
import type { PlatformStatus } from './result.js';
import type { Seat } from './seats.js';
import type { AuditContext, Standing } from './unit.js';

// Puts the verdicts on a unit into words.

/** The part of a report that is the same for all units with the same rules and images. */
export interface Explanation {
  wrongNodes: readonly string[];
  platforms: Readonly<Record<string, PlatformStatus>>;
  reasons: readonly AuditReason[];
  blockers: readonly AuditReason[];
  warnings: readonly Warning[];
}

export function explain(standing: Standing, unit: Unit, { cluster, reader }: AuditContext): Explanation {
  const { rules, verdicts, wrong, onTarget } = standing;
  // If a target node admits the spec, no option such as `platforms` is keeping it off.
  const restrictions = onTarget.some(({ isAdmitted }) => isAdmitted) ? rules.own : rules.restrictions;
  return {
    wrongNodes: cluster.inventory.namesOf(wrong.map(({ group }) => group)),
    platforms: platformStatuses(standing),
    reasons: [...riskReasons(standing, cluster), ...closedReasons(standing)],
    blockers: cluster.target ? blockersOf(onTarget, cluster.target.name, restrictions) : [],
    warnings: [
      ...rules.warnings,
      ...(reader.warnings?.(unit, verdicts) ?? []),
      ...unprovenWarnings(standing, cluster, reader.name),
    ],
  };
}

/** A live pod cannot move. Its risk is that of its own node, and its blockers are those of the pod that would replace it. */
export function ofBoundPod(bound: Explanation, anew: Explanation): Explanation {
  const platforms = Object.entries(anew.platforms).map(
    ([name, status]) => [name, status === 'wrong' && bound.platforms[name] !== 'wrong' ? 'image' : status] as const,
  );
  return { ...bound, blockers: anew.blockers, platforms: Object.fromEntries(platforms) };
}

function riskReasons({ wrong }: Standing, { inventory }: Cluster): AuditReason[] {
  return lackingIn(wrong).map((image) => {
    const unfit = wrong.filter(({ lacking }) => lacking.includes(image));
    const names = inventory.namesOf(unfit.flatMap(({ group }) => (group.sample.standsFor ? [] : group)));
    return imageReason(
      image,
      `but may land on ${platformsIn(unfit)}${names.length > 0 ? ` (${listSome(names, 3)})` : ''}.`,
    );
  });
}

/** Why it can run nowhere, or else why it stays off nodes where it could run. */
function closedReasons({ rules, images, verdicts, stale, isUnschedulable }: Standing): AuditReason[] {
  if (!isUnschedulable || images.some(({ hosts }) => !hosts)) {
    return stale.length > 0 ? [staleReason(stale.flatMap(staleRules), platformsIn(stale))] : [];
  }
  const able = verdicts.filter(({ runs }) => runs);
  return able.length > 0 ? blockersOf(able, platformsIn(able), rules.restrictions) : noNodeRuns(verdicts);
}

function noNodeRuns(verdicts: readonly Verdict[]): AuditReason[] {
  const advice = 'Use images that share a platform with a node, or add such a node.';
  return lackingIn(verdicts).map((image) =>
    imageReason(image, `and the cluster has ${platformsIn(verdicts)}. ${advice}`),
  );
}

export function strayReasons(seats: readonly Seat[]): AuditReason[] {
  const strays = seats.flatMap(({ node, task, lacking }) => lacking.map((image) => ({ node, task, image })));
  return [...groupBy(strays, ({ image }) => image.image).values()].flatMap((group) => {
    const names = listSome(unique(group.map(({ node }) => node.name)), 3);
    return group
      .slice(0, 1)
      .map(({ image, task }) => imageReason(image, `but a ${task.kind.toLowerCase()} of it is on ${names} now.`));
  });
}

function lackingIn(verdicts: readonly Verdict[]): KnownImage[] {
  return uniqueBy(
    verdicts.flatMap(({ lacking }) => lacking),
    ({ image }) => image,
  );
}

function platformsIn(verdicts: readonly Verdict[]): string {
  return listSome(unique(verdicts.map(({ host }) => platformName(host))));
}

/** Warns where a node counts as fit, but does not report what would prove it. */
function unprovenWarnings({ verdicts, images, rules }: Standing, cluster: Cluster, scheduler: string): Warning[] {
  const fit = verdicts.filter(isFit);
  const hosts = images.reduce((common, image) => intersect(common, image.hosts ?? ANY_HOST), ANY_HOST);
  const unbuilt = fit.filter(({ host }) => isBuildUnchecked(hosts, host)).map(({ group }) => group);
  const levels = rangesWithLevels(hosts).filter((range) =>
    fit.some(({ host }) => !host.variants && admits([range], host)),
  );
  return [
    ...(unbuilt.length > 0
      ? [uncheckedBuild(listSome(cluster.inventory.namesOf(unbuilt)), rules.filter.buildLabel)]
      : []),
    ...cpuLevelWarnings(levels, scheduler),
  ];
}
