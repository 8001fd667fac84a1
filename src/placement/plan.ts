import { collectErrors, hasCode, PlacementError, type Warning } from '../errors.js';
import { variantsOf } from '../image/architecture.js';
import { fleetRanges } from '../image/fleet.js';
import {
  ANY_PLATFORM,
  describeRanges,
  intersect,
  type PlatformRange,
  type PlatformSet,
  rangesWithLevels,
} from '../image/platform-set.js';
import { isKnownPlatform } from '../image/platform.js';
import { faultMessages } from '../image/verified.js';
import { buildOf, type Isolation } from '../image/windows.js';
import { unique } from '../util/data.js';
import { escapeControls, printable } from '../util/text.js';
import { rangesOf } from './compatibility.js';
import { decideImage } from './decide.js';
import { type Decision, type DecisionContext, runRules } from './decision.js';
import { enforcedRanges, type FleetPlan, planFleet } from './fleet.js';
import { type ImageUse, isSameImage } from './identity.js';
import type { Notes } from './notes.js';
import type { Compatibility, PlacementSettings, Restriction } from './settings.js';
import { notesFor } from './take-notes.js';

export interface PlanRequest extends DecisionContext {
  uses: readonly ImageUse[];
  /** What a fallback's `rules` say about platforms. */
  restrictionsOf: (rules: unknown) => Restriction[];
}

/** Where a spec may run, in no scheduler's terms. */
export interface Plan {
  decisions: Decision[];
  /** With a fleet, only its members. */
  ranges: PlatformSet;
  fleet?: FleetPlan;
  isolation: Isolation;
  notes: Notes | undefined;
  warnings: Warning[];
}

export function restrictTo(ranges: PlatformSet, subject: () => string): Restriction {
  return { subject, narrow: (current) => intersect(current, ranges) };
}

/** The limits of the caller's options, and those in a spec's notes that hold for this call. */
export function optionRestrictions(settings: PlacementSettings, notes?: Notes): Restriction[] {
  const { ranges, minimumBuild, keepsLimits } = settings;
  const { platforms, injected } = notes ?? {};
  return [
    ...(injected ? [restrictTo(injected, () => "what an audit noted about its pods' injected images")] : []),
    ...(platforms && keepsLimits ? [restrictTo(platforms, () => 'the `platforms` that it was placed with')] : []),
    ...(ranges ? [restrictTo(ranges, () => '`platforms`')] : []),
    ...(minimumBuild ? [restrictTo([{ minBuild: minimumBuild }], () => '`windows.minimumBuild`')] : []),
  ];
}

/** On failure, returns the error of each image that could not be decided, and then any conflict among the others. */
export function planPlacement(request: PlanRequest): Plan | PlacementError[] {
  const errors: PlacementError[] = [];
  const decisions = request.uses.flatMap((use) => collectErrors(errors, () => decideImage(use, request)) ?? []);
  const plan = collectErrors(errors, () => combineOrRetry(decisions, request));
  return plan && errors.length === 0 ? plan : errors;
}

function combineOrRetry(decisions: Decision[], request: PlanRequest): Plan {
  try {
    return combine(decisions, request);
  } catch (error) {
    // An earlier placement may be narrower than its image needs: it was assumed, or it also covered an image that was
    // assumed or has since been replaced. If such a placement leaves no platform, plan again without it.
    const replaced = decisions.some(
      ({ identity }) => !request.history.some((old) => isSameImage(identity, old.identity)),
    );
    const mayBeTooNarrow = replaced || request.history.some(({ compatibility }) => compatibility?.assumed);
    const isUncertain = (compatibility: Compatibility | undefined): boolean =>
      compatibility?.assumed === true || (mayBeTooNarrow && !!compatibility?.ranges);
    const usesUncertain = decisions.some(
      ({ outcome, compatibility }) => outcome.decidedBy === 'previous' && isUncertain(compatibility),
    );
    if (!hasCode(error, 'NO_COMMON_PLATFORM') || !usesUncertain) throw error;
    const certain = request.history.map((old) =>
      isUncertain(old.compatibility) ? { ...old, compatibility: undefined } : old,
    );
    const again = decisions.map(({ use }) => decideImage(use, { ...request, history: certain }));
    return combine(again, request);
  }
}

function combine(decisions: Decision[], request: PlanRequest): Plan {
  const { settings, isolation, own, restrictionsOf } = request;
  const restrictions = decisions.map(({ use: { image, usedBy }, compatibility }) => {
    return restrictTo(rangesOf(compatibility, runRules({ isolation, settings })), () =>
      usedBy ? `${usedBy} (${image})` : image,
    );
  });
  for (const { compatibility } of decisions)
    if (compatibility.rules) restrictions.push(...restrictionsOf(compatibility.rules));
  restrictions.push(...optionRestrictions(settings, request.notes), ...own);

  const warnings = decisions.flatMap((decision) => [...decision.warnings, ...unreadableBuilds(decision)]);
  const members = settings.fleet ? fleetRanges(settings.fleet) : ANY_PLATFORM;
  let ranges = ANY_PLATFORM;
  for (const restriction of restrictions) {
    const narrowed = restriction.narrow(ranges);
    if (narrowed.length === 0) throw noCommonPlatform(restrictions, decisions);
    if (restriction.lossHint)
      warnings.push(...narrowedPlatforms(restriction, restriction.lossHint, intersect(ranges, members)));
    if (!restriction.onlyChecks) ranges = narrowed;
  }
  const plan = { decisions, ranges, isolation, notes: notesFor(decisions, request), warnings };
  const fitsNone = (platforms: PlatformSet): boolean =>
    enforcedRanges(restrictions, intersect(ranges, platforms)).length === 0;
  const against = (platforms: PlatformSet, subject: string): PlacementError =>
    noCommonPlatform([...restrictions, restrictTo(platforms, () => subject)], decisions);
  const { nodeFacts } = settings;
  // If the spec fits no platform of the nodes' fleet, it waits for some other node, so write the rules for any node.
  const fleet = nodeFacts?.givesFleet && fitsNone(members) ? undefined : settings.fleet;
  if (!fleet) checkSpelling(ranges, decisions);
  const isKept = decisions.some(({ outcome }) => outcome.decidedBy === 'previous');
  if (nodeFacts && !isKept && fitsNone(nodeFacts.platforms)) {
    if (!nodeFacts.autoscales) throw against(nodeFacts.platforms, 'the cluster');
    const message = `This needs ${describeRanges(ranges)}, and the cluster has only ${describeRanges(nodeFacts.platforms)}. It stays pending until such a node joins.`;
    warnings.push({ code: 'MATCHES_NO_NODE', message });
  }
  if (!fleet) return plan;
  if (fitsNone(members)) throw against(members, '`fleet`');
  const fit = intersect(ranges, members);
  return { ...plan, ranges: fit, fleet: planFleet(fleet, ranges, restrictions) };
}

function narrowedPlatforms({ narrow, subject }: Restriction, hint: string, ranges: PlatformSet): Warning[] {
  const lost = ranges.filter((range) => narrow([range]).length === 0);
  if (lost.length === 0) return [];
  return [{ code: 'PLATFORMS_NARROWED', message: `${subject()} rules out ${describeRanges(lost)}. ${hint}` }];
}

function noCommonPlatform(restrictions: readonly Restriction[], decisions: readonly Decision[]): PlacementError {
  const named = restrictions.map((restriction) => ({ ...restriction, alone: restriction.narrow(ANY_PLATFORM) }));
  const allows = named.flatMap(({ subject, alone }) =>
    describeRanges(alone) === describeRanges(ANY_PLATFORM) ? [] : [`${subject()} allows ${describeRanges(alone)}`],
  );
  const offered = named.slice(0, decisions.length).flatMap(({ alone }) => alone);
  const ruledOut = offered.flatMap((range) => {
    const against = restrictions.filter(({ narrow }) => narrow([range]).length === 0).map(({ subject }) => subject());
    return against.length > 0 ? [`${describeRanges([range])} is ruled out by ${against.join(' and ')}`] : [];
  });
  const hints = [
    ...restrictions.flatMap(({ lossHint }) => lossHint ?? []),
    ...decisions.flatMap(({ compatibility }) => compatibility.hint ?? []),
  ];
  const faults = decisions.flatMap(faultMessages);
  const lines = unique([...allows, ...ruledOut, ...faults]).map((line) => `\n- ${escapeControls(line)}`);
  const advice = ['Use images built for a common platform, or loosen a constraint.', ...unique(hints)].join(' ');
  return new PlacementError('NO_COMMON_PLATFORM', `No node can run this:${lines.join('')}\n${advice}`, {
    image: decisions.length === 1 ? decisions[0]?.use.image : undefined,
  });
}

function unreadableBuilds({ use: { image }, compatibility }: Decision): Warning[] {
  const odd = compatibility.platforms?.find(
    ({ os, osVersion }) => os === 'windows' && osVersion && !buildOf(osVersion),
  );
  if (!odd) return [];
  const message = `${image} gives the Windows version "${printable(odd.osVersion ?? '')}", which restricts no build. Give its build in \`overrides\`.`;
  return [{ code: 'UNKNOWN_PLATFORM', message, image }];
}

/** An image may be for a CPU that we do not know. If only the user's own rules name one, that is a typing error. */
function checkSpelling(ranges: PlatformSet, decisions: readonly Decision[]): void {
  const isDeclared = decisions.some(
    ({ compatibility }) => !compatibility.assumed && (compatibility.platforms ?? compatibility.ranges),
  );
  if (isDeclared || ranges.some((range) => isKnownPlatform(range))) return;
  const message = `No node can run this: no known node is ${printable(describeRanges(ranges))}. Check the spelling.`;
  throw new PlacementError('NO_COMMON_PLATFORM', message);
}

export function inexact(message: string): Warning {
  return { code: 'INEXACT_PLACEMENT', message };
}

/** Warns about the CPU levels among these platforms, which the scheduler cannot see. */
export function cpuLevelWarnings(ranges: PlatformSet, scheduler: string): Warning[] {
  const bound = rangesWithLevels(ranges);
  if (bound.length === 0) return [];
  // Verifying can rule out a newer level and leave an older one.
  const hasNewest = ({ architecture = '', variants = [] }: PlatformRange): boolean => {
    const newest = variantsOf(architecture).at(-1);
    return newest === undefined || variants.includes(newest);
  };
  const others = bound.every(hasNewest) ? 'below' : 'of other levels than';
  const text = `${scheduler} cannot see CPU levels, so nodes ${others} ${describeRanges(bound)} are admitted too.`;
  return [inexact(`${text} If you have such nodes, exclude them by a label of your own.`)];
}
