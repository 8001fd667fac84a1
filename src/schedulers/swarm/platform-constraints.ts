import { unique } from '../../data.js';
import { optionName, type Warning } from '../../errors.js';
import { inexact } from '../../placement/plan.js';
import { MACHINES } from '../../platform/architecture.js';
import { admits, type HostSet, mayBeWindows } from '../../platform/hosts.js';
import { OS_KEY } from './keys.js';
import { architectureConstraints, hostsNamed, machinesOf } from './machines.js';

const NODE_SYSTEMS = ['linux', 'windows'];

/** Docker exists for no other Windows machine. */
const WINDOWS_MACHINES = ['x86_64', 'arm64'];

/** The hosts as `node.platform` constraints, for where `Platforms` does not reach. */
export function platformConstraints(all: HostSet): { constraints: string[]; warnings: Warning[] } {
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

  const surplus = NODE_SYSTEMS.filter((system) => systems.length > 1 || (os ?? system) === system).flatMap((system) =>
    MACHINES.filter(({ name, os: only }) =>
      system === 'windows' ? WINDOWS_MACHINES.includes(name) : only !== 'windows',
    )
      .filter(({ name }) => (machines?.includes(name) ?? true) && !admits(hosts, { ...hostsNamed(name), os: system }))
      .map(({ name }) => `${system}/${name}`),
  );
  const message =
    `Swarm's constraints cannot pair an OS with an architecture, so they also admit ${surplus.join(', ')}. ` +
    `If you have such nodes, narrow ${optionName('platforms')} or use one service for each OS.`;
  return { constraints, warnings: surplus.length > 0 ? [inexact(message)] : [] };
}
