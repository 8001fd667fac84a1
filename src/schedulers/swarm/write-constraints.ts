import type { Warning } from '../../errors.js';
import { type PlatformSet, mayBeWindows } from '../../image/platform-set.js';
import type { FleetPlan } from '../../placement/fleet.js';
import { inexact, type Plan } from '../../placement/plan.js';
import { compareText, unique, uniqueBy } from '../../util/data.js';
import { ARCHITECTURE_KEY, canonical, type Constraint, OS_KEY, OS_VERSION_KEY } from './constraint.js';
import {
  admitsKind,
  architectureConstraints,
  describeKind,
  fittingKinds,
  KNOWN_NODE_KINDS,
  machinesOf,
  type NodeKind,
} from './machines.js';
import type { RecordedChanges } from './record.js';
import { toNodeSpelling } from './user-constraints.js';

export interface Constrained {
  constraints: string[];
  warnings: Warning[];
}

const NODE_SYSTEMS = ['linux', 'windows'];

/** The platforms as `node.platform` constraints, for where `Platforms` does not reach. */
export function platformConstraints(all: PlatformSet): Constrained {
  // Ignore an OS that no node runs, such as wasi, or the constraints would admit every OS.
  const real = all.filter(({ os = 'linux' }) => NODE_SYSTEMS.includes(os));
  const ranges = real.length > 0 ? real : all;
  const systems = unique(ranges.map(({ os }) => os));
  const machines = ranges.every(({ architecture }) => architecture) ? ranges.flatMap(machinesOf) : undefined;
  const [os] = systems;
  const constraints = [
    ...(os !== undefined && systems.length === 1 ? [`${OS_KEY}==${os}`] : []),
    ...(machines ? architectureConstraints(machines, ranges.some(mayBeWindows)) : []),
  ];
  if (systems.length === 1 && machines) return { constraints, warnings: [] };

  const passes = (kind: NodeKind): boolean =>
    (systems.length > 1 || (os ?? kind.os) === kind.os) && (machines?.includes(kind.machine) ?? true);
  return {
    constraints,
    warnings: surplusWarnings(KNOWN_NODE_KINDS.filter((kind) => passes(kind) && !admitsKind(ranges, kind))),
  };
}

/** The fewest constraints that keep a service off the members that do not fit. */
export function fleetConstraints(ranges: PlatformSet, fleet: FleetPlan): Constrained {
  const fit = fittingKinds(ranges, fleet);
  const unfit = fittingKinds(fleet.unfit, fleet).filter((kind) => !admitsKind(ranges, kind));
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
    'If you have such nodes, narrow `platforms` or use one service for each OS.';
  return surplus.length > 0 ? [inexact(message)] : [];
}

export interface ConstraintParts {
  user: readonly Constraint[];
  fallback: readonly Constraint[];
  /** Our constraints for the OS and architecture. */
  platform: readonly string[];
  /** Our constraints for the Windows build. They replace every `os_version` constraint of the user's. */
  build: readonly string[];
}

/** Puts the user's constraints and ours together, without repeats, and notes how to take them apart again. */
export function mergeConstraints(
  { user, fallback, platform, build }: ConstraintParts,
  plan: Plan,
): Pick<RecordedChanges, 'added' | 'rewritten'> & { constraints: string[] } {
  const rewrite = (constraint: Constraint): readonly string[] | undefined =>
    constraint.key === OS_VERSION_KEY ? build : toNodeSpelling(constraint, plan);
  const rewrites = user.map((constraint) => ({ constraint, to: rewrite(constraint) }));
  const present = new Set(rewrites.flatMap(({ constraint, to }) => (to ? [] : [canonical(constraint)])));
  const constraints: string[] = [];
  const added: string[] = [];
  const add = (text: string, key = text): void => {
    if (present.has(key)) return;
    present.add(key);
    constraints.push(text);
    added.push(text);
  };

  for (const { constraint, to } of rewrites) {
    if (!to) constraints.push(constraint.text);
    else if (to !== build) for (const text of to) add(text);
  }
  for (const constraint of fallback) {
    const to = rewrite(constraint);
    if (!to) add(constraint.text, canonical(constraint));
    else if (to !== build) for (const text of to) add(text);
  }
  for (const text of [...platform, ...build]) add(text);

  // The Docker CLI sorts constraints, so the record must not depend on their order.
  added.sort(compareText);
  const rewritten = rewrites.flatMap(({ constraint, to: texts }) => {
    if (!texts) return [];
    const to = added.flatMap((text, at) => (texts.includes(text) ? [at] : []));
    return [{ from: constraint.text, to, ...(to.length === 0 && texts.length > 0 && { impliedBy: [...texts] }) }];
  });
  return {
    constraints,
    added,
    rewritten: uniqueBy(rewritten, ({ from }) => from).sort((a, b) => compareText(a.from, b.from)),
  };
}

/** Order means nothing to Swarm, so a list that only differs in order is left as it is. */
export function keepOrder(wanted: readonly string[], existing: readonly (readonly string[])[]): readonly string[] {
  const sorted = (list: readonly string[]): string => list.toSorted(compareText).join('\n');
  return existing.find((list) => list.length === wanted.length && sorted(list) === sorted(wanted)) ?? wanted;
}
