import * as v from 'valibot';
import { admits, type HostRange, type HostSet, hostsOfPlatform } from '../../image/platform-set.js';
import { parsePlatformPattern } from '../../image/platform.js';
import { jsonCopy, uniqueBy } from '../../util/data.js';
import { keyedBy, optionsObject, parsedBy, readOption, satisfying } from '../../util/options.js';
import { ARCHITECTURE_LABEL, isLabelName, isLabelValue } from './labels.js';
import { noSchedule, tolerates, type Toleration } from './taints.js';

// The `tolerate` option. Clouds taint their ARM and Windows nodes, so that only pods which ask for them go there.

export interface PlatformTolerations {
  hosts: HostRange;
  tolerations: readonly Toleration[];
}

const USUAL: readonly PlatformTolerations[] = [
  // GKE's.
  { hosts: { architecture: 'arm64' }, tolerations: [noSchedule(ARCHITECTURE_LABEL, 'arm64')] },
  // The one in the Kubernetes documentation, OpenShift's and GKE's.
  {
    hosts: { os: 'windows' },
    tolerations: [
      noSchedule('os', 'windows'),
      noSchedule('os', 'Windows'),
      noSchedule('node.kubernetes.io/os', 'windows'),
    ],
  },
];

const givenSchema = v.pipe(
  optionsObject({
    key: v.optional(satisfying<string>((key) => key === '' || isLabelName(key), 'a valid label name')),
    operator: v.optional(v.picklist(['Equal', 'Exists', 'Gt', 'Lt'], 'must be Equal, Exists, Gt or Lt')),
    value: v.optional(satisfying<string>(isLabelValue, 'a valid label value')),
    effect: v.optional(
      v.picklist(
        ['', 'NoSchedule', 'PreferNoSchedule', 'NoExecute'],
        'must be NoSchedule, PreferNoSchedule or NoExecute',
      ),
    ),
    tolerationSeconds: v.optional(satisfying<number>(Number.isSafeInteger, 'a whole number')),
  }),
  v.check(
    ({ key, operator, value }) => (operator === 'Exists' ? !value : Boolean(key)),
    'needs a key, or the operator Exists and no value',
  ),
  v.check(
    ({ effect, tolerationSeconds }) => tolerationSeconds === undefined || effect === 'NoExecute',
    'needs the effect NoExecute for its tolerationSeconds',
  ),
);
const tolerateSchema = keyedBy(
  parsedBy(parsePlatformPattern),
  v.array(givenSchema, 'must be a list of tolerations'),
  'true, false or an object of tolerations by platform',
);

export function readTolerate(given: unknown = false): readonly PlatformTolerations[] {
  if (typeof given === 'boolean') return given ? USUAL : [];
  return [...readOption(tolerateSchema, given, 'tolerate')].map(([platform, tolerations]) => ({
    hosts: hostsOfPlatform(platform),
    tolerations: jsonCopy(tolerations),
  }));
}

/** The same for tolerations that the API server stores alike. */
export function tolerationKey({ key, operator, value, effect, tolerationSeconds }: Toleration): string {
  return JSON.stringify([
    key ?? '',
    operator === 'Equal' ? '' : (operator ?? ''),
    value ?? '',
    effect ?? '',
    tolerationSeconds,
  ]);
}

/** The tolerations that open these hosts, less those that the pod's own cover. */
export function tolerationsFor(
  hosts: HostSet,
  wanted: readonly PlatformTolerations[],
  own: readonly Toleration[],
): Toleration[] {
  // Windows nodes are few and costly, so a pod that can run on Linux is not let onto them.
  const fits = (range: HostRange): boolean =>
    admits(hosts, range) && !(range.os === 'windows' && admits(hosts, { os: 'linux' }));
  const all = wanted.flatMap(({ hosts: range, tolerations }) => (fits(range) ? tolerations : []));
  return uniqueBy(all, tolerationKey).filter((toleration) => !own.some((other) => includes(other, toleration)));
}

/** Whether `outer` tolerates every taint that `inner` does. */
function includes(outer: Toleration, inner: Toleration): boolean {
  if (tolerationKey(outer) === tolerationKey(inner)) return true;
  if (outer.operator !== 'Exists' && inner.operator && inner.operator !== 'Equal') return false;
  return tolerates(outer, { key: inner.key ?? '', value: inner.value ?? '', effect: inner.effect ?? '' });
}
