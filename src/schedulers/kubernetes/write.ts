import { getIn, sameValue, textIn } from '../../data.js';
import { type Edit, setOrRemove } from '../../edits.js';
import { PlacementError, type Warning } from '../../errors.js';
import { identify, isSameImage, tryIdentify } from '../../placement/identity.js';
import { cpuLevelWarnings, type Plan } from '../../placement/plan.js';
import type { ImageUse } from '../../placement/use.js';
import { ANY_HOST, type HostSet } from '../../platform/hosts.js';
import { hostBuildsFor } from '../../platform/windows.js';
import { splitReference } from '../../reference/reference.js';
import { quote } from '../../text.js';
import type { FixedPlacement, Written } from '../scheduler.js';
import { buildTerms, labelledHosts, planAffinity, sameTerms } from './affinity.js';
import { TERMS_PATH } from './pod.js';
import type { PodReading, PodUnit } from './read.js';
import { ASSUMED_PATH, formatAssumed, formatPodRecord, recordedHosts, recordPath } from './record.js';
import { unpullableWarnings } from './runtime-class.js';
import { isEmptyTerm, type Labels, type Term } from './selector.js';
import { undoPod } from './undo.js';

/** Everything that we write into an object. */
interface PodPlacement {
  /** The name of each of the pod's images. */
  images: readonly string[];
  /** The containers and volumes that get `imagePullPolicy: Always`. */
  alwaysPull: readonly string[];
  terms: readonly Term[];
  /** Added to the user's. */
  nodeSelector: Labels;
  /** Annotations; empty for none. */
  record: string;
  assumed: string;
}

export function writePod(reading: PodReading, plan: Plan): Written {
  const placement = podPlacement(reading, plan);
  const warnings = [...cpuLevelWarnings(plan.hosts, 'Kubernetes'), ...unpullableWarnings(plan)];
  if (placement.terms.length > 0 && placement.terms.every(isEmptyTerm)) {
    const message = "The pod's required node affinity has only empty terms, which match no node. Remove them.";
    warnings.push({ code: 'MATCHES_NO_NODE', message });
  }
  return toWritten(reading, placement, warnings);
}

/** The placement of a live Pod or Job, if the user has changed neither the images nor where it may run. */
export function fixedPodPlacement(reading: PodReading, previous: PodUnit | undefined): FixedPlacement | undefined {
  const { unit, user } = reading;
  const live = previous ?? (unit.record && getIn(unit.object, ['metadata', 'uid']) ? unit : undefined);
  if (!unit.workload.isImmutable || !live) return undefined;
  const running = live.uses.map(({ image, recordedTag }) => tryIdentify(image, recordedTag));
  const isSame = ({ image, recordedTag }: ImageUse, at: number): boolean =>
    running[at] !== undefined && isSameImage(identify(image, recordedTag), running[at]);
  // The API server adds a RuntimeClass's selector to a live Pod's, so the live one may have more labels.
  const isSelected = Object.entries(user.nodeSelector).every(([key, value]) => live.pod.nodeSelector[key] === value);
  if (unit.uses.length !== running.length || !unit.uses.every(isSame)) return undefined;
  if (!isSelected || !sameTerms(user.terms, undoPod(live.pod, live.record).terms)) return undefined;

  const placement = {
    images: live.uses.map(({ image }) => image),
    alwaysPull: live.record?.alwaysPull ?? [],
    terms: live.pod.terms,
    nodeSelector: live.record?.nodeSelector ?? {},
    record: textIn(live.object, recordPath(live.workload.metadataPath ?? [])) ?? '',
    assumed: textIn(live.object, ASSUMED_PATH) ?? '',
  };
  const message =
    'The placement of an existing Pod or Job cannot change, so it is kept. Create it anew to place it afresh.';
  const written = toWritten(reading, placement, [{ code: 'PLACEMENT_IMMUTABLE', message }]);
  return { ...written, images: placement.images, hosts: live.record ? recordedHosts(live.record) : ANY_HOST };
}

function podPlacement(
  { user, runtimeClass, settings }: PodReading,
  { decisions, hosts: exact, isolation }: Plan,
): PodPlacement {
  const nodeSelector = fallbackSelector(decisions, user.nodeSelector);
  checkAgreement(
    { ...user.nodeSelector, ...nodeSelector },
    runtimeClass?.scheduling.nodeSelector ?? {},
    'its RuntimeClass',
  );
  const hosts = labelledHosts(exact);
  const given = { terms: user.terms, nodeSelector: { ...user.nodeSelector, ...nodeSelector } };
  const written = planAffinity(hosts, given, settings.extraBuilds);
  // Kubernetes pulls `latest` every time by default, but not a bare digest.
  const alwaysPull = user.images.flatMap((entry, at) => {
    const decision = decisions[at];
    const lostLatest =
      decision?.identity.tag === 'latest' && decision.identity.digest && !splitReference(decision.written).tag;
    return lostLatest && !entry.pullPolicy ? [entry.usedBy] : [];
  });
  const needsRecord =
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
    record: needsRecord ? formatPodRecord(parts) : '',
    assumed: needsRecord ? formatAssumed(decisions) : '',
  };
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

function toWritten({ unit, user, runtimeClass }: PodReading, placement: PodPlacement, warnings: Warning[]): Written {
  const { pod, workload } = unit;
  const edits: Edit[] = [];
  user.images.forEach(({ path, usedBy, pullPolicy, pullPolicyPath }, at) => {
    edits.push({ path, value: placement.images[at] });
    const policy = placement.alwaysPull.includes(usedBy) ? 'Always' : pullPolicy;
    if (policy !== pod.images[at]?.pullPolicy) edits.push({ path: pullPolicyPath, value: policy });
  });
  if (!sameTerms(pod.terms, placement.terms)) {
    edits.push(setOrRemove([...workload.podPath, ...TERMS_PATH], placement.terms, TERMS_PATH.length - 1));
  }
  const nodeSelector = { ...user.nodeSelector, ...placement.nodeSelector };
  if (!sameValue(pod.nodeSelector, nodeSelector))
    edits.push(setOrRemove([...workload.podPath, 'nodeSelector'], nodeSelector, 0));
  if (workload.metadataPath) {
    edits.push(setOrRemove(recordPath(workload.metadataPath), placement.record, 2));
    edits.push(setOrRemove(ASSUMED_PATH, placement.assumed, 2));
  }
  return { edits, warnings, requirements: runtimeClass ? { runtimeClass: runtimeClass.scheduling } : {} };
}
