import { optionName, type Warning } from '../../errors.js';
import type { Plan } from '../../placement/plan.js';
import { type Preference, preferencesFor, type Preferring } from './preferences.js';
import type { PodReading, PodUnit } from './read.js';
import type { PodRecord } from './record.js';
import { requirementsIn } from './selector.js';
import type { WorkloadSettings } from './settings.js';
import { PREFERENCES, TOLERATIONS, userItems } from './shared-lists.js';
import type { Toleration } from './taints.js';
import { tolerationKey, tolerationsFor } from './tolerations.js';
import { hasUnseenImage } from './unplaced.js';

// Tolerations and preferences steer a pod among the nodes that its required terms admit.

export interface Steering {
  tolerations: readonly Toleration[];
  preferences: readonly Preference[];
}

/** `terms` is how many required terms the placed pod has. */
export function planSteering(
  reading: PodReading,
  plan: Plan,
  terms: number,
  previous: PodUnit | undefined,
  warnings: Warning[],
): Steering {
  const { unit, user, settings } = reading;
  const { hosts, decisions } = plan;
  const isGuess = decisions.some(({ compatibility }) => compatibility.assumed) || hasUnseenImage(unit);
  // A fallback that names architectures leaves a real choice. One that admits every node says nothing.
  const hasChoice =
    !isGuess || (!hasUnseenImage(unit) && (plan.fleet?.unbounded ?? hosts).every(({ architecture }) => architecture));
  // An outage keeps preferences, and adds none.
  const isKept = decisions.some(({ outcome }) => outcome.decidedBy === 'previous');
  const mayPrefer =
    settings.prefer.length > 0 && hasChoice && (!isKept || [previous, unit].some((each) => each?.record?.preferences));
  const preferring = (): Preferring => ({
    hosts,
    terms: Math.max(terms, user.terms.length),
    own: userItems(PREFERENCES, unit),
  });
  return {
    tolerations: settings.tolerate.length > 0 && !isGuess ? planTolerations(reading, plan, previous, warnings) : [],
    preferences: mayPrefer ? preferencesFor(settings.prefer, preferring(), warnings) : [],
  };
}

function planTolerations(
  { unit, settings }: PodReading,
  { hosts, decisions }: Plan,
  previous: PodUnit | undefined,
  warnings: Warning[],
): Toleration[] {
  const wanted = tolerationsFor(hosts, settings.tolerate, userItems(TOLERATIONS, unit));
  if (wanted.length > 0 && !unit.workload.tolerationsPath) {
    const message = `${optionName('tolerate')} was not applied, because the description of this kind has no \`tolerations\`.`;
    warnings.push({ code: 'OPTION_IGNORED', message });
    return [];
  }
  if (decisions.every(({ outcome }) => outcome.decidedBy !== 'previous')) return wanted;
  // A record that was rolled back no longer says whether it was a guess, so an outage keeps tolerations and adds none.
  const recorded = [previous, unit].flatMap((each) => each?.record?.tolerations ?? []).map(tolerationKey);
  return wanted.filter((toleration) => recorded.includes(tolerationKey(toleration)));
}

/** The settings that write again the tolerations and preferences of a record. */
export function recordedSteering(record: PodRecord | undefined): Pick<WorkloadSettings, 'tolerate' | 'prefer'> {
  const { tolerations, preferences = [] } = record ?? {};
  return {
    tolerate: tolerations ? [{ hosts: {}, tolerations }] : [],
    prefer: preferences.flatMap(({ preference }) => requirementsIn(preference)[0]?.values ?? []),
  };
}
