import { admits, type HostRange, type HostSet } from '../image/platform-set.js';
import { areAllWasm } from '../image/platform.js';
import { hostsServed } from '../image/pull.js';
import type { Isolation } from '../image/windows.js';
import type { ImageDecision } from '../placement/decision.js';
import type { HostFit } from './reasons.js';

/** Judges a node's platform by the result of placing. `requirements` is absent for a spec that was not placed. */
export function fitAfterPlacing(
  decisions: readonly ImageDecision[],
  requirements: { hosts: HostSet; isolation: Isolation } | undefined,
): (host: HostRange | undefined) => HostFit {
  if (!requirements) return () => ({ runsImages: undefined, isWanted: true });
  const rules = { isolation: requirements.isolation, allow32BitOn64Bit: false };
  const imageHosts = decisions.flatMap(({ platforms }) =>
    platforms && !areAllWasm(platforms) ? [hostsServed(platforms, [], rules)] : [],
  );
  const isDecidedBy = (...ways: ImageDecision['decidedBy'][]): boolean =>
    decisions.some(({ decidedBy }) => ways.includes(decidedBy));
  const [isAssumed, isKept] = [isDecidedBy('fallback', 'spec'), isDecidedBy('previous')];
  return (host = {}) => {
    if (admits(requirements.hosts, host)) return { runsImages: true, isWanted: true };
    if (isAssumed || imageHosts.some((hosts) => !admits(hosts, host))) return { runsImages: false, isWanted: true };
    return isKept ? { runsImages: undefined, isWanted: true } : { runsImages: true, isWanted: false };
  };
}
