import { formatPath, PlacementError, type Warning } from '../../errors.js';
import { ANY_PLATFORM, type PlatformRange, type PlatformSet } from '../../image/platform-set.js';
import { normalizePlatform } from '../../image/platform.js';
import { buildsRunning } from '../../image/windows.js';
import { decidingAnswer, hidesTag, needsRecording } from '../../placement/decision.js';
import { plainestRanges, withLevelsThatMatter } from '../../placement/fleet.js';
import { cpuLevelWarnings, inexact, type Plan } from '../../placement/plan.js';
import { compareText, getIn, listIn, sameValue } from '../../util/data.js';
import { applyEdits, type Edit } from '../../util/edits.js';
import { quote } from '../../util/text.js';
import type { Written } from '../scheduler.js';
import { type Addition, buildTerms, labelledRanges, planAffinity, sameTerms } from './affinity.js';
import { KNOWN_CUSTOM_KINDS } from './custom-kinds.js';
import { canSelect, checkAnnotationSize, type PodPlacement, toWritten } from './edits.js';
import { hasUid } from './kind.js';
import type { PodReading, PodUnit } from './read.js';
import { formatAssumed, formatPodRecord } from './record.js';
import { unpullableWarnings } from './runtime-class.js';
import { isEmptyTerm, type Labels, type Term, termKey } from './selector.js';
import { planSteering } from './steering.js';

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
  const ranges = labelledRanges(plan.ranges);
  const required = plan.fleet ? labelledRanges(plainestRanges(plan.ranges, plan.fleet)) : ranges;
  const { userTerms, written, terms } = requiredTerms(reading, required, nodeSelector, previous);
  const steering = planSteering(reading, plan, terms.length, previous, warnings);
  // Kubernetes pulls `latest` every time by default, but not a bare digest.
  const alwaysPull = user.images.flatMap((entry, at) => {
    const decision = decisions[at];
    const lostLatest = decision?.identity.tag === 'latest' && hidesTag(decision);
    return lostLatest && entry.pullPolicyPath && !entry.pullPolicy ? [entry.usedBy] : [];
  });
  const needsRecord =
    !sameValue(required, ANY_PLATFORM) ||
    Object.keys(nodeSelector).length + steering.tolerations.length + steering.preferences.length > 0 ||
    decisions.some((decision) => needsRecording(decision, plan.fleet !== undefined));
  const hyperv = isolation === 'hyperv' && needsHyperV(ranges);
  const parts = { decisions, ranges, hyperv, userTerms, written, nodeSelector, alwaysPull, ...steering };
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
  ranges: PlatformSet,
  labels: Labels,
  previous: PodUnit | undefined,
): RequiredTerms {
  const [inSelector, inTerms] = canSelect(unit.workload) ? [labels, {}] : [{}, labels];
  function combine(userTerms: readonly Term[]): RequiredTerms {
    const given = { terms: userTerms, nodeSelector: { ...user.nodeSelector, ...inSelector } };
    const written = planAffinity(ranges, given, settings.extraBuilds, inTerms);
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
 * Whether these platforms fit only under Hyper-V. The option is not consulted, so the record changes only with the platforms.
 */
function needsHyperV(ranges: PlatformSet): boolean {
  return ranges.some(
    ({ minBuild, maxBuild }) =>
      minBuild !== undefined && (minBuild === maxBuild || buildsRunning(minBuild, 'process').maxBuild !== undefined),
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

// What the person deploying should know about a pod's placement.

// The fields that the API server forbids with `os.name: windows`.
const LINUX_POD_FIELDS = ['hostPID', 'hostIPC', 'shareProcessNamespace'];
const LINUX_SECURITY_FIELDS = (
  'allowPrivilegeEscalation appArmorProfile capabilities fsGroup fsGroupChangePolicy privileged procMount ' +
  'readOnlyRootFilesystem runAsGroup runAsUser seLinuxOptions seccompProfile supplementalGroups sysctls'
).split(' ');

function planWarnings({ unit }: PodReading, plan: Plan): Warning[] {
  return [...levelWarnings(plan), ...unpullableWarnings(plan), ...linuxOnlyWarnings(unit, plan.ranges)];
}

function levelWarnings({ ranges: fit, fleet, decisions }: Plan): Warning[] {
  const ranges = withLevelsThatMatter(fit, fleet);
  const isAmd64 = ({ architecture }: Pick<PlatformRange, 'architecture'>): boolean => architecture === 'amd64';
  const unpullable = decisions.find((decision) => {
    const answer = decidingAnswer(decision);
    const entries = answer?.kind === 'index' ? answer.platforms.filter(isAmd64).map(normalizePlatform) : [];
    return entries.length > 0 && entries.every(({ variant }) => variant);
  });
  if (!unpullable || !ranges.some(isAmd64)) return cpuLevelWarnings(ranges, 'Kubernetes');
  const { image } = unpullable.use;
  const text = `${image} lists amd64 only above level v1. containerd matches no such entry, so no amd64 node may be able to pull it. Add a plain linux/amd64 entry, or name that entry by its own digest.`;
  const others = cpuLevelWarnings(
    ranges.filter((range) => !isAmd64(range)),
    'Kubernetes',
  );
  return [{ ...inexact([text, ...others.map(({ message }) => message)].join(' ')), image }];
}

function linuxOnlyWarnings({ object, workload: { podPath } }: PodUnit, ranges: PlatformSet): Warning[] {
  if (!['linux', 'windows'].every((system) => ranges.some(({ os }) => os === system))) return [];
  const containers = ['containers', 'initContainers'].flatMap((field) =>
    listIn(object, [...podPath, field]).map((_, at) => [field, at]),
  );
  const paths = [
    ...LINUX_POD_FIELDS.map((field) => [field]),
    ...[[], ...containers].flatMap((at) => LINUX_SECURITY_FIELDS.map((field) => [...at, 'securityContext', field])),
  ].filter((path) => (getIn(object, [...podPath, ...path]) ?? false) !== false);
  if (paths.length === 0) return [];
  const message = `The pod may land on Windows, but sets fields that work only on Linux: ${paths.map(formatPath).join(', ')}. To keep it on Linux, set \`spec.os\` to { name: linux }.`;
  return [{ code: 'LINUX_ONLY_FIELDS', message }];
}

/** Knative refuses these fields unless the cluster has turned them on. A live object that has one shows that it has. */
function featureFlagWarnings(
  { object, workload }: PodUnit,
  edits: readonly Edit[],
  previous: PodUnit | undefined,
): Warning[] {
  const { featureFlags } = KNOWN_CUSTOM_KINDS.get(workload.kind) ?? {};
  if (!featureFlags) return [];
  const [placed, live] = [applyEdits(object, edits), previous?.object ?? (hasUid(object) ? object : undefined)];
  const flags = Object.entries(featureFlags).flatMap(([field, flag]) => {
    const [before, after, running] = [object, placed, live].map((each) => getIn(each, [...workload.podPath, field]));
    return after && !running && !sameValue(before, after) ? flag : [];
  });
  if (flags.length === 0) return [];
  const message = `Knative refuses this placement unless ${flags.join(' and ')} is enabled in its ConfigMap config-features.`;
  return [{ code: 'MAY_BE_REFUSED', message }];
}
