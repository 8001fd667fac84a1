import { admits, describeBuilds, describeHosts, type HostRange, type HostSet, intersect } from '../platform/hosts.js';
import { formatBuild } from '../platform/windows.js';

/**
 * Why a node was rejected. `IMAGE_INCOMPATIBLE` means that the scheduler would admit it, but the image cannot run
 * there. Later releases may add codes.
 * @group Checking nodes
 */
export type ReasonCode =
  | 'MISSING_FIELDS'
  | 'NOT_READY'
  | 'UNAVAILABLE'
  | 'PLATFORM'
  | 'WINDOWS_BUILD'
  | 'NO_BUILD_LABEL'
  | 'CONSTRAINT'
  | 'NODE_NAME'
  | 'NODE_SELECTOR'
  | 'AFFINITY'
  | 'TAINT'
  | 'IMAGE_INCOMPATIBLE';

/**
 * One reason that a node does not fit.
 * @group Checking nodes
 */
export interface NodeReason {
  /** The kind of reason. */
  code: ReasonCode;
  /** What is needed and what the node has, for people. */
  message: string;
}

export function missingFields(fields: readonly string[]): NodeReason {
  return { code: 'MISSING_FIELDS', message: `node has no valid ${fields.join(', ')}` };
}

/** Why a host is not among these hosts, or `undefined` if it is. */
export function hostReason(hosts: HostSet, host: HostRange): NodeReason | undefined {
  if (admits(hosts, host)) return undefined;
  const { os, architecture, variants, minBuild: build } = host;
  const sameMachine = intersect(hosts, [{ os, architecture, variants }]);
  if (sameMachine.length === 0 || build === undefined) {
    return {
      code: 'PLATFORM',
      message: `needs ${describeHosts(hosts)}; node is ${describeHosts([{ os, architecture, variants }])}`,
    };
  }
  const needed = [...new Set(sameMachine.map(describeBuilds))].join(' or ');
  return { code: 'WINDOWS_BUILD', message: `needs Windows build ${needed}; node has ${formatBuild(build)}` };
}
