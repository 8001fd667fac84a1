import { PlacementError, type Warning } from '../../errors.js';
import { ANY_HOST, type HostSet } from '../../image/platform-set.js';
import { hostBuildsFor } from '../../image/windows.js';
import { hidesTag, needsRecording } from '../../placement/decision.js';
import { plainestHosts } from '../../placement/fleet.js';
import type { Plan } from '../../placement/plan.js';
import { compareText, sameValue } from '../../util/data.js';
import { quote } from '../../util/text.js';
import type { Written } from '../scheduler.js';
import { type Addition, buildTerms, labelledHosts, planAffinity, sameTerms } from './affinity.js';
import { canSelect, checkAnnotationSize, type PodPlacement, toWritten } from './edits.js';
import type { PodReading, PodUnit } from './read.js';
import { formatAssumed, formatPodRecord } from './record.js';
import { isEmptyTerm, type Labels, type Term, termKey } from './selector.js';
import { planSteering } from './steering.js';
import { featureFlagWarnings, planWarnings } from './warnings.js';

export function writePod(reading: PodReading, plan: Plan, previous: PodUnit | undefined): Written {
  const warnings = planWarnings(reading, plan);
  const placement = podPlacement(reading, plan, previous, warnings);
  if (placement.terms.length > 0 && placement.terms.every(isEmptyTerm)) {
    const message = "The pod's required node affinity has only empty terms, which match no node. Remove them.";
    warnings.push({ code: 'MATCHES_NO_NODE', message });
  }
  checkAnnotationSize(reading.unit, placement.record);
  const written = toWritten(reading, placement, previous, warnings);
  return { ...written, warnings: [...warnings, ...featureFlagWarnings(reading.unit, written.edits, previous)] };
}

function podPlacement(
  reading: PodReading,
  plan: Plan,
  previous: PodUnit | undefined,
  warnings: Warning[],
): PodPlacement {
  const { unit, user, runtimeClass } = reading;
  const { decisions, isolation } = plan;
  const nodeSelector = fallbackSelector(decisions, user.nodeSelector);
  checkAgreement(
    { ...user.nodeSelector, ...nodeSelector },
    runtimeClass?.scheduling.nodeSelector ?? {},
    'its RuntimeClass',
  );
  const hosts = labelledHosts(plan.hosts);
  const required = plan.fleet ? labelledHosts(plainestHosts(plan.hosts, plan.fleet)) : hosts;
  const { userTerms, written, terms } = requiredTerms(reading, required, nodeSelector, previous);
  const steering = planSteering(reading, plan, terms.length, previous, warnings);
  // Kubernetes pulls `latest` every time by default, but not a bare digest.
  const alwaysPull = user.images.flatMap((entry, at) => {
    const decision = decisions[at];
    const lostLatest = decision?.identity.tag === 'latest' && hidesTag(decision);
    return lostLatest && entry.pullPolicyPath && !entry.pullPolicy ? [entry.usedBy] : [];
  });
  const needsRecord =
    !sameValue(required, ANY_HOST) ||
    Object.keys(nodeSelector).length + steering.tolerations.length + steering.preferences.length > 0 ||
    decisions.some((decision) => needsRecording(decision, plan.fleet !== undefined));
  const hyperv = isolation === 'hyperv' && needsHyperV(hosts);
  const parts = { decisions, hosts, hyperv, userTerms, written, nodeSelector, alwaysPull, ...steering };
  return {
    images: decisions.map((decision) => decision.written),
    alwaysPull,
    terms,
    nodeSelector: canSelect(unit.workload) ? nodeSelector : {},
    ...steering,
    record: needsRecord ? formatPodRecord(parts) : '',
    assumed: needsRecord ? formatAssumed(decisions) : '',
  };
}

interface RequiredTerms {
  userTerms: readonly Term[];
  written: Addition[];
  terms: Term[];
}

/** `labels` are those that a fallback requires. They go into the terms if the pod has no selector of its own. */
function requiredTerms(
  { unit, user, settings }: PodReading,
  hosts: HostSet,
  labels: Labels,
  previous: PodUnit | undefined,
): RequiredTerms {
  const [inSelector, inTerms] = canSelect(unit.workload) ? [labels, {}] : [{}, labels];
  function combine(userTerms: readonly Term[]): RequiredTerms {
    const given = { terms: userTerms, nodeSelector: { ...user.nodeSelector, ...inSelector } };
    const written = planAffinity(hosts, given, settings.extraBuilds, inTerms);
    return { userTerms, written, terms: buildTerms(userTerms, written) };
  }
  const fresh = combine(user.terms);
  // The live record may list the same terms in another order. If the pod gets the same terms either way, that order
  // stays, since a changed record would start a rollout.
  const recorded = previous?.record?.userTerms ?? [];
  const sorted = (terms: readonly Term[]): Term[] => terms.toSorted((a, b) => compareText(termKey(a), termKey(b)));
  if (sameTerms(recorded, user.terms) || !sameTerms(sorted(recorded), sorted(user.terms))) return fresh;
  const asRecorded = combine(recorded);
  return sameTerms(asRecorded.terms, fresh.terms) ? { ...asRecorded, terms: fresh.terms } : fresh;
}

/**
 * Whether these hosts fit only under Hyper-V. Only the hosts decide it, so that the record changes only when they do.
 */
function needsHyperV(hosts: HostSet): boolean {
  return hosts.some(
    ({ minBuild, maxBuild }) =>
      minBuild !== undefined && (minBuild === maxBuild || hostBuildsFor(minBuild, 'process').maxBuild !== undefined),
  );
}

function fallbackSelector(decisions: Plan['decisions'], own: Labels): Record<string, string> {
  let all = own;
  for (const { compatibility, use, outcome } of decisions) {
    const selector = compatibility.rules as Labels | undefined;
    if (!selector) continue;
    // If the user has changed a label since an earlier fallback set it, the user's value wins.
    if (outcome.decidedBy !== 'previous') checkAgreement(all, selector, `the fallback for ${use.image}`);
    all = { ...selector, ...all };
  }
  return Object.fromEntries(Object.entries(all).filter(([key]) => !Object.hasOwn(own, key)));
}

function checkAgreement(pod: Labels, other: Labels, who: string): void {
  for (const [key, value] of Object.entries(other)) {
    const own = Object.hasOwn(pod, key) ? pod[key] : value;
    if (own === value) continue;
    throw new PlacementError(
      'NO_COMMON_PLATFORM',
      `No node can run this: the pod's nodeSelector needs the label ${quote(key)} to be ${quote(own ?? '')}, but ${who} needs ${quote(value)}. Change one of them.`,
    );
  }
}
