import type { ClusterNode } from '../nodes/inventory.js';
import { imagesLacking, type KnownImage } from '../nodes/verdict.js';
import type { Found } from '../schedulers/cluster.js';
import type { AuditedImage } from './images.js';
import type { AuditContext, UnitAudit } from './unit.js';
import type { AuditedWorkload } from './workloads.js';

/** A task or pod, and the node that it is on. */
export interface Seat {
  task: Found;
  node: ClusterNode;
  /** Its own images. During an update these are not its owner's. */
  images: AuditedImage[];
  lacking: KnownImage[];
}

export function seatsOf({ tasks }: AuditedWorkload, first: UnitAudit, { cluster, judgeImage }: AuditContext): Seat[] {
  return tasks.flatMap((task) => {
    const node = cluster.inventory.find(task.node);
    if (!node) return [];
    const own = task.units.flatMap(({ uses }) => uses.map((use) => judgeImage(use, first.standing.rules.isolation)));
    const images = own.length > 0 ? own : first.images;
    return { task, node, images, lacking: imagesLacking(images, node.host) };
  });
}
