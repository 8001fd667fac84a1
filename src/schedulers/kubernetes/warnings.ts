import { formatPath, type Warning } from '../../errors.js';
import type { HostRange, HostSet } from '../../image/platform-set.js';
import { normalizePlatform } from '../../image/platform.js';
import { decidingAnswer } from '../../placement/decision.js';
import { withLevelsThatMatter } from '../../placement/fleet.js';
import { cpuLevelWarnings, inexact, type Plan } from '../../placement/plan.js';
import { getIn, listIn, sameValue } from '../../util/data.js';
import { applyEdits, type Edit } from '../../util/edits.js';
import { KNOWN_CUSTOM_KINDS } from './custom-kinds.js';
import { hasUid } from './kind.js';
import type { PodReading, PodUnit } from './read.js';
import { unpullableWarnings } from './runtime-class.js';

// What the person deploying should know about a pod's placement.

// The fields that the API server forbids with `os.name: windows`.
const LINUX_POD_FIELDS = ['hostPID', 'hostIPC', 'shareProcessNamespace'];
const LINUX_SECURITY_FIELDS = (
  'allowPrivilegeEscalation appArmorProfile capabilities fsGroup fsGroupChangePolicy privileged procMount ' +
  'readOnlyRootFilesystem runAsGroup runAsUser seLinuxOptions seccompProfile supplementalGroups sysctls'
).split(' ');

export function planWarnings({ unit }: PodReading, plan: Plan): Warning[] {
  return [...levelWarnings(plan), ...unpullableWarnings(plan), ...linuxOnlyWarnings(unit, plan.hosts)];
}

function levelWarnings({ hosts: fit, fleet, decisions }: Plan): Warning[] {
  const hosts = withLevelsThatMatter(fit, fleet);
  const isAmd64 = ({ architecture }: Pick<HostRange, 'architecture'>): boolean => architecture === 'amd64';
  const unpullable = decisions.find((decision) => {
    const answer = decidingAnswer(decision);
    const entries = answer?.kind === 'index' ? answer.platforms.filter(isAmd64).map(normalizePlatform) : [];
    return entries.length > 0 && entries.every(({ variant }) => variant);
  });
  if (!unpullable || !hosts.some(isAmd64)) return cpuLevelWarnings(hosts, 'Kubernetes');
  const { image } = unpullable.use;
  const text = `${image} lists amd64 only above level v1. containerd matches no such entry, so no amd64 node may be able to pull it. Add a plain linux/amd64 entry, or name that entry by its own digest.`;
  const others = cpuLevelWarnings(
    hosts.filter((range) => !isAmd64(range)),
    'Kubernetes',
  );
  return [{ ...inexact([text, ...others.map(({ message }) => message)].join(' ')), image }];
}

function linuxOnlyWarnings({ object, workload: { podPath } }: PodUnit, hosts: HostSet): Warning[] {
  if (!['linux', 'windows'].every((system) => hosts.some(({ os }) => os === system))) return [];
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
export function featureFlagWarnings(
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
