import { type FieldPath, hasCode, invalidSpec } from '../../errors.js';
import { MACHINES } from '../../image/architecture.js';
import {
  admits,
  intersect,
  mayBeWindows,
  type PlatformRange,
  type PlatformSet,
  subtract,
} from '../../image/platform-set.js';
import { buildOf, parseBuild } from '../../image/windows.js';
import type { Plan } from '../../placement/plan.js';
import type { Restriction } from '../../placement/settings.js';
import { unique } from '../../util/data.js';
import { quote } from '../../util/text.js';
import {
  ARCHITECTURE_KEY,
  type Constraint,
  DEFAULT_BUILD_LABEL,
  isKnownKey,
  NODE_LABEL,
  type Operator,
  OS_KEY,
  OS_VERSION_KEY,
  parseConstraint,
} from './constraint.js';
import { architectureConstraints, machinesOf, rangeNamed } from './machines.js';

// Reads the user's own platform constraints, and rewrites those that Swarm would never match, such as `arch==amd64`.

export function readConstraint(text: string, path: FieldPath): Constraint {
  const constraint = parseConstraint(text, path);
  try {
    if (constraint.key === OS_VERSION_KEY) parseBuild(constraint.value);
    return constraint;
  } catch (error) {
    if (!hasCode(error, 'INVALID_OPTION')) throw error;
    throw invalidSpec(path, `${quote(text)} names no build. ${error.message.replace(/\.$/, '')}`);
  }
}

/** Leaves out the constraints that say nothing about platforms. */
export function constraintRestrictions(
  constraints: readonly Constraint[],
  buildLabel = DEFAULT_BUILD_LABEL,
): Restriction[] {
  return constraints.flatMap((constraint) => {
    const narrow = narrowing(constraint, buildLabel);
    // Swarm knows no `os_version`, so that holds only through what we write.
    return narrow
      ? [
          {
            narrow,
            isEnforced: constraint.key !== OS_VERSION_KEY,
            subject: () => `the constraint ${quote(constraint.text)}`,
          },
        ]
      : [];
  });
}

function narrowing({ key, operator, value }: Constraint, buildLabel: string): Restriction['narrow'] | undefined {
  const by = (range: PlatformRange): Restriction['narrow'] =>
    operator === '==' ? (ranges) => intersect(ranges, [range]) : (ranges) => subtract(ranges, range);
  if (key === OS_KEY) return by({ os: value.toLowerCase() });
  if (key === ARCHITECTURE_KEY) return by(rangeNamed(value));
  if (key === OS_VERSION_KEY) {
    const windows = buildRanges(operator, parseBuild(value)).map((range) => ({ os: 'windows', ...range }));
    return (ranges) => intersect(ranges, windows);
  }
  const build = key === NODE_LABEL + buildLabel ? buildOf(value) : undefined;
  return build !== undefined && operator === '==' ? by({ minBuild: build, maxBuild: build }) : undefined;
}

function buildRanges(operator: Operator, build: number): PlatformSet {
  const ranges: Record<Operator, PlatformSet> = {
    '==': [{ minBuild: build, maxBuild: build }],
    '!=': [{ maxBuild: build - 1 }, { minBuild: build + 1 }],
    '>=': [{ minBuild: build }],
    '>': [{ minBuild: build + 1 }],
    '<=': [{ maxBuild: build }],
    '<': [{ maxBuild: build - 1 }],
  };
  return ranges[operator];
}

/** An architecture constraint in the spellings that nodes report; `undefined` if it needs no rewriting. */
export function toNodeSpelling({ key, operator, value }: Constraint, { ranges, fleet }: Plan): string[] | undefined {
  const name = value.toLowerCase();
  const rare = unique(fleet?.members.flatMap(({ machine }) => machine ?? []) ?? []);
  const isReported = rare.includes(name) || MACHINES.some((known) => known.name === name && known.os !== 'windows');
  if (key !== ARCHITECTURE_KEY || isReported) return undefined;
  const named = rangeNamed(name);
  const withWindows = ranges.some(mayBeWindows);
  const meant = operator === '==' ? intersect(ranges, [named]) : [named];
  const machines = unique([
    ...[...meant, ...(operator === '!=' && withWindows ? [{ ...named, os: 'windows' }] : [])].flatMap(machinesOf),
    ...rare.filter((machine) => admits(meant, rangeNamed(machine))),
  ]);
  if (machines.length === 1 && machines[0] === name) return undefined;
  const excluding = (names: string[]): string[] => names.map((machine) => `${ARCHITECTURE_KEY}!=${machine}`);
  if (operator !== '==') return excluding(machines);
  return architectureConstraints(machines, withWindows);
}

/** Swarm takes a key that it does not know, and then finds no node. */
export function checkKey({ key, text }: Constraint, path: FieldPath): void {
  if (key === OS_VERSION_KEY || isKnownKey(key)) return;
  const problem = `has a key that Swarm does not know, so it matches no node. A label is written ${NODE_LABEL}NAME`;
  throw invalidSpec(path, `${quote(text)} ${problem}`);
}
