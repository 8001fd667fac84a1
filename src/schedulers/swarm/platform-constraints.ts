import { optionName, type Warning } from '../../errors.js';
import { type HostSet, mayBeWindows } from '../../image/platform-set.js';
import type { FleetPlan } from '../../placement/fleet.js';
import { inexact } from '../../placement/plan.js';
import { unique } from '../../util/data.js';
import { ARCHITECTURE_KEY, OS_KEY } from './keys.js';
import { architectureConstraints, machinesOf } from './machines.js';
import { admitsKind, describeKind, fittingKinds, KNOWN_NODE_KINDS, type NodeKind } from './node-kinds.js';

export interface Constrained {
  constraints: string[];
  warnings: Warning[];
}

const NODE_SYSTEMS = ['linux', 'windows'];

/** The hosts as `node.platform` constraints, for where `Platforms` does not reach. */
export function platformConstraints(all: HostSet): Constrained {
  // An entry for an OS that no node runs, such as wasi, must not loosen the constraints for the others.
  const real = all.filter(({ os = 'linux' }) => NODE_SYSTEMS.includes(os));
  const hosts = real.length > 0 ? real : all;
  const systems = unique(hosts.map(({ os }) => os));
  const machines = hosts.every(({ architecture }) => architecture) ? hosts.flatMap(machinesOf) : undefined;
  const [os] = systems;
  const constraints = [
    ...(os !== undefined && systems.length === 1 ? [`${OS_KEY}==${os}`] : []),
    ...(machines ? architectureConstraints(machines, hosts.some(mayBeWindows)) : []),
  ];
  if (systems.length === 1 && machines) return { constraints, warnings: [] };

  const passes = (kind: NodeKind): boolean =>
    (systems.length > 1 || (os ?? kind.os) === kind.os) && (machines?.includes(kind.machine) ?? true);
  return {
    constraints,
    warnings: surplusWarnings(KNOWN_NODE_KINDS.filter((kind) => passes(kind) && !admitsKind(hosts, kind))),
  };
}

/** The fewest constraints that keep a service off the members that do not fit. */
export function fleetConstraints(hosts: HostSet, fleet: FleetPlan): Constrained {
  const fit = fittingKinds(hosts, fleet);
  const unfit = fittingKinds(fleet.unfit, fleet).filter((kind) => !admitsKind(hosts, kind));
  const [systems, machines] = [unique(fit.map(({ os }) => os)), unique(fit.map(({ machine }) => machine))];
  const hasOtherOs = ({ os }: NodeKind): boolean => !systems.includes(os);
  const hasOtherMachine = ({ machine }: NodeKind): boolean => !machines.includes(machine);

  const needsOs =
    systems.length === 1 && unfit.some(hasOtherOs) && (unfit.every(hasOtherOs) || !unfit.every(hasOtherMachine));
  const left = needsOs ? unfit.filter((kind) => !hasOtherOs(kind)) : unfit;
  const excluded = unique(left.filter(hasOtherMachine).map(({ machine }) => `${ARCHITECTURE_KEY}!=${machine}`));
  const byMachine =
    machines.length === 1 && excluded.length > 0 ? [`${ARCHITECTURE_KEY}==${machines.join()}`] : excluded;
  return {
    constraints: [...(needsOs ? [`${OS_KEY}==${systems.join()}`] : []), ...byMachine],
    warnings: surplusWarnings(left.filter((kind) => !hasOtherMachine(kind))),
  };
}

function surplusWarnings(surplus: readonly NodeKind[]): Warning[] {
  const message =
    `Swarm's constraints cannot pair an OS with an architecture, so they also admit ${surplus.map(describeKind).join(', ')}. ` +
    `If you have such nodes, narrow ${optionName('platforms')} or use one service for each OS.`;
  return surplus.length > 0 ? [inexact(message)] : [];
}
