import { invalidOption, type Warning } from '../../errors.js';
import { checkOptions } from '../../options.js';
import { buildsKey, listBuilds } from '../../placement/builds.js';
import { inexact } from '../../placement/plan.js';
import { readBuild } from '../../placement/settings.js';
import { type HostSet, mayBeWindows } from '../../platform/hosts.js';
import { formatBuild } from '../../platform/windows.js';
import { NODE_LABEL } from './constraint.js';

// A manager cannot see a node's Windows build, so builds are enforced through node labels.

export const DEFAULT_BUILD_LABEL = 'windows-build';

/**
 * Names the node label that holds a Windows build.
 * @group Windows
 */
export interface BuildLabelOptions {
  /**
   * The label's name.
   * @defaultValue `'windows-build'`
   */
  buildLabel?: string | undefined;
}

/**
 * The Swarm node labels for a Windows host: its build, and a marker that it has one.
 * @param osVersion - `OSVersion` from the engine's `/info`, or a release name or build.
 * @example
 * {@includeCode ../../../examples/label-windows-nodes.ts}
 * @group Windows
 */
export function windowsNodeLabels(osVersion: string, options: BuildLabelOptions = {}): Record<string, string> {
  checkOptions('`options`', options);
  const label = checkBuildLabel(options.buildLabel) ?? DEFAULT_BUILD_LABEL;
  return { [label]: formatBuild(readBuild(osVersion, 'osVersion')), [`${label}.known`]: 'true' };
}

export function checkBuildLabel(label: unknown): string | undefined {
  if (label === undefined || (typeof label === 'string' && /^[\w.-]+$/.test(label) && !label.startsWith(NODE_LABEL))) {
    return label;
  }
  throw invalidOption(
    `\`buildLabel\` must be a label's name, without "${NODE_LABEL}": letters, digits, "_", "-" and ".", but no slash.`,
  );
}

export function buildConstraints(
  hosts: HostSet,
  label: string | undefined,
  { extraBuilds, minimumBuild }: { extraBuilds: readonly number[]; minimumBuild: number | undefined },
): { constraints: string[]; warnings: Warning[] } {
  const windows = hosts.filter(mayBeWindows);
  const isWindowsOnly = hosts.every(({ os }) => os === 'windows');
  if (label === undefined) {
    const matters = isWindowsOnly || (minimumBuild !== undefined && windows.length > 0);
    return { constraints: [], warnings: matters ? [UNENFORCED] : [] };
  }
  const builds = listBuilds(windows, extraBuilds);
  const warnings: Warning[] = [];
  const forArchitecture = (name?: string): HostSet =>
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

  const key = NODE_LABEL + label;
  const fit = builds.fit.map(formatBuild);
  if (isWindowsOnly && !builds.open && fit.length === 1) return { constraints: [`${key}==${fit.join()}`], warnings };
  if (!builds.open) {
    warnings.push(
      inexact(
        `Of the known Windows builds, ${fit.length > 0 ? `only ${fit.join(', ')}` : 'none'} can run this. Swarm can only rule builds out by name, so a ` +
          'build that is not known yet is admitted. List such builds in `windows.extraHostBuilds`.',
      ),
    );
  }
  const constraints = builds.unfit.map((build) => `${key}!=${formatBuild(build)}`);
  // A node without the label passes every `!=`. Linux nodes have no label, so a mixed service cannot ask for one.
  return { constraints: isWindowsOnly ? [`${key}.known==true`, ...constraints] : constraints, warnings };
}

const UNENFORCED: Readonly<Warning> = Object.freeze({
  code: 'WINDOWS_BUILD_UNENFORCED',
  message:
    "Swarm cannot see a node's Windows build, so this service may land on one that cannot run it. Label each Windows " +
    `node (docker node update --label-add ${DEFAULT_BUILD_LABEL}=10.0.BUILD --label-add ${DEFAULT_BUILD_LABEL}.known=true NODE) ` +
    `and set \`windows.buildLabel\` to '${DEFAULT_BUILD_LABEL}'.`,
});
