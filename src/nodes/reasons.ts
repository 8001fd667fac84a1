import { withPlainMessage } from '../errors.js';
import {
  admits,
  describeBuilds,
  describeRanges,
  type PlatformRange,
  type PlatformSet,
  rangesServed,
  intersect,
} from '../image/platform-set.js';
import { areAllWasm } from '../image/platform.js';
import { formatBuild, type Isolation } from '../image/windows.js';
import type { ImageDecision } from '../placement/decision.js';
import { unique } from '../util/data.js';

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
  /**
   * What would have to change: the `image`, a `constraint` or option of yours, a `taint`, an earlier `placement` by
   * this package or by Docker that the images do not need, or the state of the `node`.
   */
  cause: 'image' | 'constraint' | 'placement' | 'taint' | 'node';
}

/** What keeps a spec off a node, apart from the node's own state. */
export type Cause = Exclude<NodeReason['cause'], 'node'>;

export type Wording = Pick<NodeReason, 'code' | 'message'>;

/** Where a rule came from. `tool` is another tool that places by image, and `image` a limit that the scheduler does not know of. */
export type Origin = 'user' | 'ours' | 'tool' | 'image' | 'taint' | 'node';

/** A rule that a node fails, as a scheduler's filter reports it. */
export interface Rejection extends Wording {
  origin: Origin;
  /** The rule alone, as in `the constraint "node.role==manager"`. It reads the same for every node. */
  rule?: string;
  /** The tool that wrote it, for messages. */
  author?: string;
  /** The sentence that says how to get past it, if the usual one would not do. */
  advice?: string;
  /** The rule is about the OS, the architecture or the Windows build. */
  isPlatform?: boolean;
  /** The rule only keeps new tasks from starting there, and moves none that is running. */
  sparesTasks?: boolean;
}

/** What is known about one node's platform, apart from the spec's rules. */
export interface PlatformFit {
  /** `undefined` if the images were not looked at. */
  runsImages: boolean | undefined;
  /** The user's own constraints and options allow it. */
  isWanted: boolean;
}

export function causeOf({ origin, isPlatform }: Rejection, { runsImages, isWanted }: PlatformFit): NodeReason['cause'] {
  if (origin === 'node' || origin === 'taint' || origin === 'image') return origin;
  if (isPlatform && runsImages === false) return 'image';
  // If our rule merely repeats what the user asked for, the user's rule is the cause.
  return origin === 'user' || (origin === 'ours' && !isWanted) ? 'constraint' : 'placement';
}

export function toReason({ code, message }: Wording, cause: NodeReason['cause']): NodeReason {
  return withPlainMessage({ code, message, cause });
}

export function missingFields(fields: readonly string[]): Rejection {
  return { code: 'MISSING_FIELDS', origin: 'node', message: `node has no valid ${fields.join(', ')}` };
}

/** Why a node's platform is not among these platforms, or `undefined` if it is. */
export function platformReason(ranges: PlatformSet, platform: PlatformRange): Wording | undefined {
  if (admits(ranges, platform)) return undefined;
  const { os, architecture, variants, minBuild: build } = platform;
  const sameMachine = intersect(ranges, [{ os, architecture, variants }]);
  if (sameMachine.length === 0 || build === undefined) {
    return {
      code: 'PLATFORM',
      message: `needs ${describeRanges(ranges)}; node is ${describeRanges([{ os, architecture, variants }])}`,
    };
  }
  const needed = unique(sameMachine.map(describeBuilds)).join(' or ');
  return { code: 'WINDOWS_BUILD', message: `needs Windows build ${needed}; node has ${formatBuild(build)}` };
}

/** Judges a node's platform by the result of placing. `requirements` is absent for a spec that was not placed. */
export function fitAfterPlacing(
  decisions: readonly ImageDecision[],
  requirements: { hosts: PlatformSet; isolation: Isolation } | undefined,
): (platform: PlatformRange | undefined) => PlatformFit {
  if (!requirements) return () => ({ runsImages: undefined, isWanted: true });
  const rules = { isolation: requirements.isolation, allow32BitOn64Bit: false };
  const imageRanges = decisions.flatMap(({ platforms }) =>
    platforms && !areAllWasm(platforms) ? [rangesServed(platforms, [], rules)] : [],
  );
  const isDecidedBy = (...ways: ImageDecision['decidedBy'][]): boolean =>
    decisions.some(({ decidedBy }) => ways.includes(decidedBy));
  const [isAssumed, isKept] = [isDecidedBy('fallback', 'spec'), isDecidedBy('previous')];
  return (platform = {}) => {
    if (admits(requirements.hosts, platform)) return { runsImages: true, isWanted: true };
    if (isAssumed || imageRanges.some((ranges) => !admits(ranges, platform)))
      return { runsImages: false, isWanted: true };
    return isKept ? { runsImages: undefined, isWanted: true } : { runsImages: true, isWanted: false };
  };
}
