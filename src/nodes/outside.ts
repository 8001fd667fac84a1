import { groupBy } from '../data.js';
import { optionName, type Warning } from '../errors.js';
import { admits, describeHosts, type HostSet } from '../platform/hosts.js';
import { printable } from '../text.js';
import type { CheckedNode } from './report.js';

const NAMES_SHOWN = 5;

/** Warns of the nodes that the fleet does not list, since nothing was written to keep the spec off those. */
export function outsideFleet(nodes: readonly CheckedNode[], fleet: HostSet | undefined): Warning[] {
  if (!fleet) return [];
  const outside = nodes.flatMap(({ name, host }) =>
    host && !admits(fleet, host) ? { name, platform: describeHosts([host]) } : [],
  );
  return [...groupBy(outside, ({ platform }) => platform)].map(([platform, group]) => {
    const names = group.map(({ name }) => name);
    const more = names.length > NAMES_SHOWN ? ` and ${names.length - NAMES_SHOWN} more` : '';
    const list = printable(names.slice(0, NAMES_SHOWN).join(', '), 1000) + more;
    const message = `${optionName('fleet')} does not list ${printable(platform)}, which is the platform of ${list}. Add it and place again, or nothing keeps unfit images off such nodes.`;
    return { code: 'OUTSIDE_FLEET', message };
  });
}
