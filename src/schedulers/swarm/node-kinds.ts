import { MACHINES } from '../../image/architecture.js';
import { admits, type HostRange, type HostSet } from '../../image/platform-set.js';
import type { FleetPlan } from '../../placement/fleet.js';
import { compareText, uniqueBy } from '../../util/data.js';
import { fitsPlatform, hostsNamed, machinesOf } from './machines.js';
import type { SwarmPlatform } from './service.js';

// Swarm tells nodes apart by their OS and by the kernel's name for their machine.

export interface NodeKind {
  os: string;
  machine: string;
}

/** Docker exists for no other Windows machine. */
const WINDOWS_MACHINES = ['x86_64', 'arm64'];

export const KNOWN_NODE_KINDS: readonly NodeKind[] = [
  ...MACHINES.filter(({ os }) => os !== 'windows').map(({ name }) => ({ os: 'linux', machine: name })),
  ...MACHINES.filter(({ name }) => WINDOWS_MACHINES.includes(name)).map(({ name }) => ({
    os: 'windows',
    machine: name,
  })),
];

/** The kinds of node that the cluster may have. */
export function nodeKinds(fleet: Pick<FleetPlan, 'members'> | undefined): readonly NodeKind[] {
  if (!fleet) return KNOWN_NODE_KINDS;
  const kinds = fleet.members.flatMap(({ hosts, machine: rare }) =>
    [...machinesOf(hosts), ...(rare ? [rare] : [])].map((machine) => ({ os: hosts.os ?? 'linux', machine })),
  );
  return uniqueBy(kinds, describeKind).sort((a, b) => compareText(describeKind(a), describeKind(b)));
}

export function hostsOfKind({ os, machine }: NodeKind): HostRange {
  return { os, ...hostsNamed(machine) };
}

export function admitsKind(hosts: HostSet, kind: NodeKind): boolean {
  return admits(hosts, hostsOfKind(kind));
}

/** The kinds of node that the cluster may have and that are among these hosts. */
export function fittingKinds(hosts: HostSet, fleet: FleetPlan | undefined): NodeKind[] {
  return nodeKinds(fleet).filter((kind) => admitsKind(hosts, kind));
}

export function describeKind({ os, machine }: NodeKind): string {
  return `${os}/${machine}`;
}

/** Whether Swarm's platform filter passes such a node. An empty list passes all. */
export function passesPlatforms(platforms: readonly SwarmPlatform[], { os, machine }: NodeKind): boolean {
  return platforms.length === 0 || platforms.some((platform) => fitsPlatform(platform, os, machine));
}
