import type { Warning } from '../errors.js';
import { fleetRanges, type FleetMember, memberOf } from '../image/fleet.js';
import { admits, type PlatformRange, intersect } from '../image/platform-set.js';
import { type ClusterNode, Inventory } from '../nodes/inventory.js';
import { outsideFleet } from '../nodes/report.js';
import { platformName } from '../nodes/verdict.js';
import type { PlacementSettings } from '../placement/settings.js';
import type { ClusterReader } from '../schedulers/scheduler.js';
import { uniqueBy } from '../util/data.js';

/** The nodes of one scheduler, with a stand-in for each platform that matters and has no node. */
export interface AuditedCluster {
  inventory: Inventory;
  /** The nodes as they were given. */
  objects: readonly unknown[];
  /** Every platform of the inventory. */
  members: FleetMember[];
  target: { name: string; range: PlatformRange } | undefined;
  /** It has a node, a pool or a fleet member to judge by. */
  isKnown: boolean;
  warnings: Warning[];
}

export function readCluster(
  reader: ClusterReader,
  given: readonly unknown[],
  settings: PlacementSettings,
  target: FleetMember | undefined,
): AuditedCluster {
  const objects = given.filter((object) => !reader.poolNodes?.(object));
  const read = objects.map((object) => reader.readNode(object, settings));
  const real = uniqueBy(
    read.filter((node) => node !== undefined),
    ({ id }) => id,
  );
  const kinds = uniqueBy(real, ({ traits }) => traits);
  const standIns = given
    .flatMap((object) => reader.poolNodes?.(object) ?? [])
    .flatMap((object) => reader.readNode(object, settings) ?? [])
    .map((node): ClusterNode => ({ ...node, name: platformName(node.platform), standsFor: 'member' }));
  kinds.push(...standIns);

  function addStandIns(member: FleetMember, standsFor: 'member' | 'target'): void {
    const isPresent = ({ platform }: ClusterNode): boolean => admits([member.range], platform);
    if (kinds.some(isPresent) || (member === target && standIns.some(isPresent))) return;
    const name = platformName(member.range);
    for (const object of reader.standIns(member, real.length > 0 ? name : undefined, settings)) {
      const node = reader.readNode(object, settings);
      const [platform = member.range] = intersect([member.range], node ? [node.platform] : []);
      if (node) standIns.push({ ...node, name, platform, standsFor });
    }
  }
  for (const member of settings.fleet ?? []) addStandIns(member, 'member');
  // Whoever names a target is about to add its nodes. Only a fleet can say that it is not a member yet.
  if (target) addStandIns(target, settings.fleet ? 'target' : 'member');

  const platforms = kinds.map(({ platform, machine }) => memberOf(platform, machine));
  return {
    inventory: new Inventory([...real, ...standIns]),
    objects,
    members: [...(settings.fleet ?? []), ...platforms, ...(target ? [target] : [])],
    target: target && { name: platformName(target.range), range: target.range },
    isKnown: kinds.length > 0 || settings.fleet !== undefined,
    warnings: [
      ...outsideFleet(real, settings.fleet && fleetRanges(settings.fleet)),
      ...unreadNodes(read.filter((node) => !node).length),
    ],
  };
}

function unreadNodes(count: number): Warning[] {
  const message = `${count} of the nodes lack a name, a platform or a state, so they were left out. Give the nodes as the API returns them.`;
  return count > 0 ? [{ code: 'UNKNOWN_PLATFORM', message }] : [];
}
