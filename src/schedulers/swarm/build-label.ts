import * as v from 'valibot';
import type { Warning } from '../../errors.js';
import { admits, buildsKey, listBuilds, mayBeWindows, type PlatformSet } from '../../image/platform-set.js';
import { buildOption, formatBuild } from '../../image/windows.js';
import { inexact, type Plan } from '../../placement/plan.js';
import { unique } from '../../util/data.js';
import { optionsObject, readOption, satisfying } from '../../util/options.js';
import { DEFAULT_BUILD_LABEL, NODE_LABEL } from './constraint.js';
import type { Constrained } from './write-constraints.js';

// A manager cannot see a node's Windows build, so builds are enforced through node labels.

/**
 * Names the node label that holds a Windows build.
 * @group Windows
 */
export interface BuildLabelOptions {
  /**
   * The name of the node label that holds each Windows node's build.
   * @defaultValue `'windows-build'`
   */
  buildLabel?: string | undefined;
}

/**
 * The Swarm node labels for a Windows node: its build, and a marker that it has one.
 * @param osVersion - `OSVersion` from the engine's `/info`, or a release name or build.
 * @example Label each Windows node
 * {@includeCode ../../../examples/label-windows-nodes.ts}
 * @group Windows
 */
export function windowsNodeLabels(osVersion: string, options: BuildLabelOptions = {}): Record<string, string> {
  const label = readOption(optionsSchema, options).buildLabel ?? DEFAULT_BUILD_LABEL;
  return { [label]: formatBuild(readOption(buildOption, osVersion, 'osVersion')), [`${label}.known`]: 'true' };
}

export const buildLabelOption = v.optional(
  satisfying<string>(
    (label) => typeof label === 'string' && /^[\w.-]+$/.test(label) && !label.startsWith(NODE_LABEL),
    `a label's name, without "${NODE_LABEL}": letters, digits, "_", "-" and ".", but no slash`,
  ),
);

const optionsSchema = optionsObject({ buildLabel: buildLabelOption });

export function buildConstraints(
  { ranges, fleet }: Pick<Plan, 'ranges' | 'fleet'>,
  label: string | undefined,
  { extraBuilds, minimumBuild }: { extraBuilds: readonly number[]; minimumBuild: number | undefined },
): Constrained {
  const windows = ranges.filter(mayBeWindows);
  // The members whose build alone keeps them from fitting.
  const wrongBuilds = fleet?.unfit.filter(
    ({ os, architecture }) => os === 'windows' && admits(windows, { os, architecture }),
  );
  if (wrongBuilds?.length === 0) return { constraints: [], warnings: [] };
  const isWindowsOnly = ranges.every(({ os }) => os === 'windows');
  const builds = listBuilds(windows, extraBuilds);
  const key = NODE_LABEL + (label ?? DEFAULT_BUILD_LABEL);
  const named = wrongBuilds?.flatMap(({ minBuild, maxBuild }) => (minBuild === maxBuild ? (minBuild ?? []) : []));
  const unfit =
    named?.length === wrongBuilds?.length ? named?.filter((build) => !builds?.fit.includes(build)) : undefined;
  const constraints = (unfit ? unique(unfit).sort((a, b) => a - b) : (builds?.unfit ?? [])).map(
    (build) => `${key}!=${formatBuild(build)}`,
  );
  // Until the caller says that the nodes are labelled, use only `!=`, which a node without the label passes.
  if (label === undefined) {
    const matters = isWindowsOnly || wrongBuilds !== undefined || (minimumBuild !== undefined && windows.length > 0);
    return { constraints: builds ? constraints : [], warnings: matters ? [unenforced()] : [] };
  }
  const warnings: Warning[] = [];
  const forArchitecture = (name?: string): PlatformSet =>
    windows.filter(({ architecture = name }) => architecture === name);
  if (
    windows.some(
      ({ architecture }) => buildsKey(listBuilds(forArchitecture(architecture), extraBuilds)) !== buildsKey(builds),
    )
  ) {
    warnings.push(
      inexact(
        'The Windows builds that fit differ by architecture, which Swarm cannot express, so each architecture is admitted with all of them.',
      ),
    );
  }
  if (!builds) return { constraints: [], warnings };

  const fit = builds.fit.map(formatBuild);
  if (isWindowsOnly && !builds.open && fit.length === 1) return { constraints: [`${key}==${fit.join()}`], warnings };
  if (!builds.open && !unfit) {
    warnings.push(
      inexact(
        `Of the known Windows builds, ${fit.length > 0 ? `only ${fit.join(', ')}` : 'none'} can run this. Swarm can only rule builds out by name, so a ` +
          'build that is not known yet is admitted. List such builds in `windows.extraHostBuilds`.',
      ),
    );
  }
  // A node without the label passes every `!=`, so the marker is required too. That works only if no Linux node is
  // wanted.
  return { constraints: isWindowsOnly ? [`${key}.known==true`, ...constraints] : constraints, warnings };
}

function unenforced(): Warning {
  const message =
    "Swarm cannot see a node's Windows build, so this service may land on an unlabelled node that cannot run it. Label each Windows " +
    `node (docker node update --label-add ${DEFAULT_BUILD_LABEL}=10.0.BUILD --label-add ${DEFAULT_BUILD_LABEL}.known=true NODE), ` +
    `and then set \`windows.buildLabel\` to '${DEFAULT_BUILD_LABEL}' to require the label.`;
  return { code: 'WINDOWS_BUILD_UNENFORCED', message };
}
