import { sameValue } from '../../data.js';
import { PlacementError } from '../../errors.js';
import { removeIn, setIn } from '../../paths.js';
import type { Plan } from '../../placement/plan.js';
import { ANY_HOST, type HostSet } from '../../platform/hosts.js';
import { hostBuildsFor } from '../../platform/windows.js';
import { splitReference } from '../../reference/reference.js';
import { quote } from '../../text.js';
import { buildTerms, labelledHosts, planAffinity, sameTerms } from './affinity.js';
import { type Pod, TERMS_PATH } from './pod.js';
import { ASSUMED_PATH, formatAssumed, formatRecord, recordPath } from './record.js';
import type { Term } from './selector.js';
import type { Workload } from './workload.js';

/** Everything that we write into an object. */
export interface PodEdits {
  /** For each slot. */
  images: readonly string[];
  /** The slots that get `imagePullPolicy: Always`. */
  alwaysPull: readonly string[];
  terms: readonly Term[];
  /** Added to the user's. */
  nodeSelector: Readonly<Record<string, string>>;
  /** Annotations; empty for none. */
  record: string;
  assumed: string;
}

/** `user` is the pod with our earlier edits undone. */
export function editsFor(
  { decisions, hosts: exact, isolation }: Plan,
  user: Pod,
  classSelector: Readonly<Record<string, string>> | undefined,
  extraBuilds: readonly number[],
): PodEdits {
  const nodeSelector = fallbackSelector(decisions, user.nodeSelector);
  checkAgreement({ ...user.nodeSelector, ...nodeSelector }, classSelector ?? {}, 'its RuntimeClass');
  const hosts = labelledHosts(exact);
  const given = { terms: user.terms, nodeSelector: { ...user.nodeSelector, ...nodeSelector } };
  const written = planAffinity(hosts, given, extraBuilds);
  // Kubernetes pulls `latest` every time by default, but not a bare digest.
  const alwaysPull = user.slots.flatMap((slot, at) => {
    const decision = decisions[at];
    const lostLatest =
      decision?.identity.tag === 'latest' && decision.identity.digest && !splitReference(decision.written).tag;
    return lostLatest && !slot.pullPolicy ? [slot.user] : [];
  });
  const isWorthKeeping =
    !sameValue(hosts, ANY_HOST) ||
    Object.keys(nodeSelector).length > 0 ||
    decisions.some(({ identity }) => identity.digest);
  const hyperv = isolation === 'hyperv' && needsHyperV(hosts);
  const parts = { decisions, hosts, hyperv, userTerms: user.terms, written, nodeSelector, alwaysPull };
  return {
    images: decisions.map((decision) => decision.written),
    alwaysPull,
    terms: buildTerms(user.terms, written),
    nodeSelector,
    record: isWorthKeeping ? formatRecord(parts) : '',
    assumed: isWorthKeeping ? formatAssumed(decisions) : '',
  };
}

/** Judged by the hosts alone, so that the record does not change unless they do. */
function needsHyperV(hosts: HostSet): boolean {
  return hosts.some(
    ({ minBuild, maxBuild }) =>
      minBuild !== undefined && (minBuild === maxBuild || hostBuildsFor(minBuild, 'process').maxBuild !== undefined),
  );
}

function fallbackSelector(decisions: Plan['decisions'], own: Readonly<Record<string, string>>): Record<string, string> {
  let all = own;
  for (const { basis, use, outcome } of decisions) {
    if (!basis.nodeSelector) continue;
    // What the user has set since outranks an earlier fallback.
    if (outcome.decidedBy !== 'previous') checkAgreement(all, basis.nodeSelector, `the fallback for ${use.image}`);
    all = { ...basis.nodeSelector, ...all };
  }
  return Object.fromEntries(Object.entries(all).filter(([key]) => !Object.hasOwn(own, key)));
}

function checkAgreement(
  pod: Readonly<Record<string, string>>,
  other: Readonly<Record<string, string>>,
  who: string,
): void {
  for (const [key, value] of Object.entries(other)) {
    const own = Object.hasOwn(pod, key) ? pod[key] : value;
    if (own === value) continue;
    throw new PlacementError(
      'NO_COMMON_PLATFORM',
      `No node can run this: the pod's nodeSelector needs the label ${quote(key)} to be ${quote(own ?? '')}, but ${who} needs ${quote(value)}. Change one of them.`,
    );
  }
}

export function writePod<T>(
  object: T,
  { podPath, metadataPath }: Workload,
  { current, user }: { current: Pod; user: Pod },
  edits: PodEdits,
): T {
  let result = object;
  user.slots.forEach((slot, at) => {
    result = setIn(result, [...podPath, ...slot.imagePath], edits.images[at]);
    const policy = edits.alwaysPull.includes(slot.user) ? 'Always' : slot.pullPolicy;
    if (policy !== current.slots[at]?.pullPolicy) result = setIn(result, [...podPath, ...slot.pullPolicyPath], policy);
  });
  if (!sameTerms(current.terms, edits.terms)) {
    const path = [...podPath, ...TERMS_PATH];
    result = edits.terms.length > 0 ? setIn(result, path, edits.terms) : removeIn(result, path, TERMS_PATH.length - 1);
  }
  const nodeSelector = { ...user.nodeSelector, ...edits.nodeSelector };
  if (!sameValue(current.nodeSelector, nodeSelector)) {
    const path = [...podPath, 'nodeSelector'];
    result = Object.keys(nodeSelector).length > 0 ? setIn(result, path, nodeSelector) : removeIn(result, path, 0);
  }
  if (!metadataPath) return result;
  for (const [path, value] of [
    [recordPath(metadataPath), edits.record],
    [ASSUMED_PATH, edits.assumed],
  ] as const) {
    result = value ? setIn(result, path, value) : removeIn(result, path, 2);
  }
  return result;
}
