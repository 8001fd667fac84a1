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
  /** It has a node or a fleet member to judge by. */
  isKnown: boolean;
  warnings: Warning[];
}

export function readCluster(
  reader: ClusterReader,
  objects: readonly unknown[],
  settings: PlacementSettings,
  target: FleetMember | undefined,
): AuditedCluster {
  const read = objects.map((object) => reader.readNode(object, settings));
  const real = uniqueBy(
    read.filter((node) => node !== undefined),
    ({ id }) => id,
  );
  const kinds = uniqueBy(real, ({ traits }) => traits);
  const nodes = [...real];

  function addStandIns(member: FleetMember, standsFor: 'member' | 'target'): void {
    const isPresent = ({ platform }: ClusterNode): boolean => admits([member.range], platform);
    if (kinds.some(isPresent) || (standsFor === 'target' && nodes.slice(real.length).some(isPresent))) return;
    const name = platformName(member.range);
    for (const object of reader.standIns(member, real.length > 0 ? name : undefined, settings)) {
      const node = reader.readNode(object, settings);
      const [platform = member.range] = intersect([member.range], node ? [node.platform] : []);
      if (node) nodes.push({ ...node, name, platform, standsFor });
    }
  }
  for (const member of settings.fleet ?? []) addStandIns(member, 'member');
  if (target) addStandIns(target, 'target');

  const platforms = kinds.map(({ platform, machine }) => memberOf(platform, machine));
  return {
    inventory: new Inventory(nodes),
    objects,
    members: [...(settings.fleet ?? []), ...platforms, ...(target ? [target] : [])],
    target: target && { name: platformName(target.range), range: target.range },
    isKnown: real.length > 0 || settings.fleet !== undefined,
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
