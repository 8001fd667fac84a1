import { readCpu } from '../../image/architecture.js';
import {
  ANY_HOST,
  hasBuildLimit,
  type HostRange,
  type HostSet,
  intersect,
  subtract,
} from '../../image/platform-set.js';
import { buildOf, formatBuild, NAMED_PIPE_BUILD } from '../../image/windows.js';
import { restrictTo } from '../../placement/plan.js';
import { narrowedBy, type Restriction } from '../../placement/settings.js';
import { printable } from '../../util/text.js';
import { ARCHITECTURE_LABEL, BETA_LABELS, BUILD_LABEL, OS_LABEL, PLATFORM_LABELS } from './labels.js';
import type { Pod } from './pod.js';
import { isEmptyTerm, type Labels, type Requirement, selectorRequirements } from './selector.js';

// What the user's own pod spec says about platforms.

const WINDOWS: HostRange = { os: 'windows' };

export function podRestrictions(pod: Pod): Restriction[] {
  const { nodeSelector, terms, os, images, mountsNamedPipe } = pod;
  const restrictions = selectorRestriction(nodeSelector, "the pod's nodeSelector");
  const live = terms.filter((term) => !isEmptyTerm(term));
  if (live.length > 0) {
    restrictions.push({
      subject: () => "the pod's node affinity",
      isEnforced: true,
      // Each range is narrowed in turn, so that the platforms stay in the order of the images.
      narrow: (hosts) =>
        hosts.flatMap((range) => live.flatMap((term) => narrowBy([range], term.matchExpressions ?? []))),
    });
  }
  if (os) restrictions.push(restrictTo([{ os }], () => "the pod's `os`"));
  if (images.some(({ hostProcess }) => hostProcess)) restrictions.push(restrictTo([WINDOWS], () => '`hostProcess`'));
  if (mountsNamedPipe) {
    restrictions.push(restrictTo([{ ...WINDOWS, minBuild: NAMED_PIPE_BUILD }], () => 'the named-pipe volume'));
  }
  return [...restrictions, ...betaRestriction(pod)];
}

function betaRestriction({ nodeSelector, terms }: Pick<Pod, 'nodeSelector' | 'terms'>): Restriction[] {
  const selector = selectorRequirements(nodeSelector);
  const lists = terms.filter((term) => !isEmptyTerm(term)).map(({ matchExpressions }) => matchExpressions ?? []);
  const beta = [selector, ...lists].flat().find(({ key }) => BETA_LABELS.has(key));
  if (!beta) return [];
  const current = (lists.length > 0 ? lists : [[]]).map((list) =>
    [...selector, ...list].map((requirement) => ({
      ...requirement,
      key: BETA_LABELS.get(requirement.key) ?? requirement.key,
    })),
  );
  const narrow = (hosts: HostSet): HostSet => current.flatMap((requirements) => narrowBy(hosts, requirements));
  return [{ subject: () => `the pod's ${beta.key}`, narrow, onlyChecks: true, isEnforced: true }];
}

/** The hosts that a pod's own selector and terms admit. */
export function admittedHosts(pod: Pod): HostSet {
  return narrowedBy(podRestrictions(pod), ANY_HOST);
}

export function selectorRestriction(selector: Labels | undefined, subject: string): Restriction[] {
  const requirements = selectorRequirements(selector);
  if (requirements.length === 0) return [];
  return [
    {
      subject: () => subject + spellingHint(selector),
      narrow: (hosts) => narrowBy(hosts, requirements),
      isEnforced: true,
    },
  ];
}

function spellingHint(selector: Labels | undefined): string {
  const written = selector?.[ARCHITECTURE_LABEL] ?? '';
  const { architecture } = readCpu(written);
  return architecture === written ? '' : ` (nodes say ${printable(architecture)}, not ${printable(written)})`;
}

function narrowBy(hosts: HostSet, requirements: readonly Requirement[]): HostSet {
  return requirements.reduce(narrowByOne, hosts);
}

function narrowByOne(hosts: HostSet, { key, operator, values }: Requirement): HostSet {
  if (!PLATFORM_LABELS.includes(key)) return hosts;
  const named = (values ?? []).flatMap((value) => hostsLabelled(key, value));
  if (operator === 'In') return intersect(hosts, named);
  if (operator === 'NotIn') {
    // A node with no build label passes `NotIn`, so a range with no limit on its builds stays as it is.
    const staysWhole = (range: HostRange): boolean => key === BUILD_LABEL && !hasBuildLimit(range);
    return hosts.flatMap((range) => (staysWhole(range) ? [range] : named.reduce(subtract, [range])));
  }
  if (operator === 'Exists') return key === BUILD_LABEL ? intersect(hosts, [WINDOWS]) : hosts;
  if (operator === 'DoesNotExist') return key === BUILD_LABEL ? subtract(hosts, WINDOWS) : [];
  // `Gt` and `Lt` compare integers, so they match no platform label, not even 10.0.17763.
  return [];
}

/** Labels are compared letter for letter, so no alias applies. */
function hostsLabelled(key: string, value: string): HostRange[] {
  if (key !== BUILD_LABEL) return [key === OS_LABEL ? { os: value } : { architecture: value }];
  const build = buildOf(value);
  return build !== undefined && formatBuild(build) === value ? [{ ...WINDOWS, minBuild: build, maxBuild: build }] : [];
}
