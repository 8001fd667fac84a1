import { MACHINES, readCpu } from '../../image/architecture.js';
import { type HostRange, type HostSet, hostsOfPlatform } from '../../image/platform-set.js';
import { compareText, unique, uniqueBy } from '../../util/data.js';
import { ARCHITECTURE_KEY } from './keys.js';
import type { SwarmPlatform } from './service.js';

// A Swarm node reports its kernel's name for the machine, which is seldom the name that images use.

/** The only two aliases that Swarm's platform filter knows. Constraints know none. */
const FILTER_ALIASES = new Map([
  ['x86_64', 'amd64'],
  ['aarch64', 'arm64'],
]);

const MACHINE_HOSTS = new Map(
  MACHINES.map(({ name, architecture, variant }) => [name, hostsOfPlatform({ architecture, variant })]),
);

export function filterSpelling(machine: string): string {
  return FILTER_ALIASES.get(machine) ?? machine;
}

/** What nodes of this range report. Windows' own spellings count only where Windows is named. */
export function machinesOf({ os = 'linux', architecture = '', variants }: HostRange): string[] {
  const names = MACHINES.filter(
    (machine) =>
      machine.architecture === architecture &&
      (machine.os ?? os) === os &&
      (machine.variant === undefined || (variants?.includes(machine.variant) ?? true)),
  ).map(({ name }) => name);
  return names.length > 0 ? names : [architecture];
}

/** The hosts that an architecture name stands for, whether a node reported it or the user wrote it. */
export function hostsNamed(name: string): Readonly<HostRange> {
  const known = MACHINE_HOSTS.get(name.toLowerCase());
  if (known) return known;
  const [architecture = '', variant] = name.split('/');
  const cpu = readCpu(architecture, variant);
  return hostsOfPlatform({ architecture: cpu.architecture, variant: cpu.variant });
}

/**
 * Constraints that admit these machines and no other that we know. Swarm has no "one of", so each other one gets a
 * `!=`.
 */
export function architectureConstraints(machines: readonly string[], withWindows: boolean): string[] {
  const [only, ...others] = unique(machines);
  if (only !== undefined && others.length === 0) return [`${ARCHITECTURE_KEY}==${only}`];
  return MACHINES.filter(({ name, os }) => !machines.includes(name) && (withWindows || os !== 'windows')).map(
    ({ name }) => `${ARCHITECTURE_KEY}!=${name}`,
  );
}

/** `undefined` if an OS or an architecture is open: Swarm would read an empty field as a wildcard. */
export function platformsFor(hosts: HostSet): { Architecture: string; OS: string }[] | undefined {
  const platforms: { Architecture: string; OS: string }[] = [];
  for (const range of hosts) {
    if (!range.os || !range.architecture) return undefined;
    for (const machine of machinesOf(range)) platforms.push({ Architecture: filterSpelling(machine), OS: range.os });
  }
  return sortPlatforms(platforms);
}

export function sortPlatforms<T extends SwarmPlatform>(platforms: readonly T[]): T[] {
  return uniqueBy(platforms, platformText).sort((a, b) => compareText(platformText(a), platformText(b)));
}

export function platformText({ OS, Architecture }: SwarmPlatform): string {
  return `${OS ?? ''}/${Architecture ?? ''}`;
}

export function fitsPlatform({ OS, Architecture }: SwarmPlatform, os: string, machine: string): boolean {
  return (!OS || OS === os) && (!Architecture || filterSpelling(Architecture) === filterSpelling(machine));
}
