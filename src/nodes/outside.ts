import { optionName, type Warning } from '../errors.js';
import { admits, describeHosts, type HostSet } from '../image/platform-set.js';
import { groupBy } from '../util/data.js';
import { listSome, printable } from '../util/text.js';
import type { CheckedNode } from './report.js';

/** Warns of the nodes that the fleet does not list, since nothing was written to keep the spec off those. */
export function outsideFleet(
  nodes: readonly Pick<CheckedNode, 'name' | 'host'>[],
  fleet: HostSet | undefined,
): Warning[] {
  if (!fleet) return [];
  const outside = nodes.flatMap(({ name, host }) =>
    host && !admits(fleet, host) ? { name, platform: describeHosts([host]) } : [],
  );
  return [...groupBy(outside, ({ platform }) => platform)].map(([platform, group]) => {
    const list = listSome(group.map(({ name }) => name));
    const message = `${optionName('fleet')} does not list ${printable(platform)}, which is the platform of ${list}. Add it and place again, or nothing keeps unfit images off such nodes.`;
    return { code: 'OUTSIDE_FLEET', message };
  });
}
