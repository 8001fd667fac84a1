import { unique, uniqueBy } from '../data.js';
import { hasCode, invalidOption, PlacementError, type Warning } from '../errors.js';
import type { ImageAnswers } from '../image/resolve.js';
import { KNOWN_ARCHITECTURES } from '../platform/architecture.js';
import {
  ANY_HOST,
  describeHosts,
  type HostSet,
  hostsRunning,
  intersect,
  levelBound,
  platformsOfHosts,
} from '../platform/hosts.js';
import { KNOWN_SYSTEMS } from '../platform/platform.js';
import { buildOf, type Isolation } from '../platform/windows.js';
import type { NodeRequirements, Placed } from '../schedulers/result.js';
import { printable } from '../text.js';
import { decideImage, type Decision, type ImageUse, type Remembered } from './decide.js';
import { isSameImage } from './identity.js';
import type { Basis, Settings } from './settings.js';

/** One side of the intersection. */
export interface Restriction {
  narrow: (hosts: HostSet) => HostSet;
  /** Who restricts, for messages. */
  subject: () => string;
  /** Added to the warning when this one loses a platform that the others allow. Without it, there is no warning. */
  lossHint?: string;
}

export interface PlanRequest {
  uses: readonly ImageUse[];
  answers: ImageAnswers;
  history: readonly Remembered[];
  settings: Settings;
  isolation: Isolation;
  /** What the user's spec itself says about platforms. */
  own: readonly Restriction[];
  /** What a fallback's constraints or selector say about them. */
  restrictionsOf: (basis: Basis) => Restriction[];
}

/** Where a spec may run, in no scheduler's terms. */
export interface Plan {
  decisions: Decision[];
  hosts: HostSet;
  isolation: Isolation;
  warnings: Warning[];
}

export function restrictTo(hosts: HostSet, subject: () => string): Restriction {
  return { subject, narrow: (current) => intersect(current, hosts) };
}

export function planPlacement(request: PlanRequest): Plan {
  if (typeof (request.answers as Partial<ImageAnswers> | undefined)?.get !== 'function') {
    throw invalidOption('`images` must be the Map that `resolveImages` returns.');
  }
  const decisions = decideAll(request, request.history);
  try {
    return combine(decisions, request);
  } catch (error) {
    // An earlier guess, or what an image shared with a guess or with one since replaced, is no reason to refuse.
    const replaced = decisions.some(
      ({ identity }) => !request.history.some((old) => isSameImage(identity, old.identity)),
    );
    const isShaky = replaced || request.history.some(({ basis }) => basis?.assumed);
    const isLoose = (basis: Basis | undefined): boolean => basis?.assumed === true || (isShaky && !!basis?.hosts);
    const restsOnLoose = decisions.some(({ outcome, basis }) => outcome.decidedBy === 'previous' && isLoose(basis));
    if (!hasCode(error, 'NO_COMMON_PLATFORM') || !restsOnLoose) throw error;
    const firm = request.history.map((old) => (isLoose(old.basis) ? { ...old, basis: undefined } : old));
    return combine(decideAll(request, firm), request);
  }
}

function decideAll({ uses, settings, answers, own }: PlanRequest, history: readonly Remembered[]): Decision[] {
  const ownHosts = (): HostSet => own.reduce((hosts, { narrow }) => narrow(hosts), ANY_HOST);
  return uses.map((use) => decideImage(use, { settings, answers, history, ownHosts }));
}

function combine(decisions: Decision[], { settings, isolation, own, restrictionsOf }: PlanRequest): Plan {
  const { allow32BitOn64Bit, minimumBuild } = settings;
  const sides = decisions.map(({ use: { image, user }, basis }) => {
    const hosts = basis.platforms?.flatMap((platform) => hostsRunning(platform, { isolation, allow32BitOn64Bit }));
    return restrictTo(hosts ?? basis.hosts ?? ANY_HOST, () => (user ? `${user} (${image})` : image));
  });
  for (const { basis } of decisions) sides.push(...restrictionsOf(basis));
  if (settings.hosts) sides.push(restrictTo(settings.hosts, () => '`platforms`'));
  if (minimumBuild) sides.push(restrictTo([{ minBuild: minimumBuild }], () => '`windows.minimumBuild`'));
  sides.push(...own);

  const warnings = decisions.flatMap((decision) => [...decision.warnings, ...unreadableBuilds(decision)]);
  let hosts = ANY_HOST;
  for (const side of sides) {
    const narrowed = side.narrow(hosts);
    if (narrowed.length === 0) throw noCommonPlatform(sides, decisions);
    if (side.lossHint) warnings.push(...lostPlatforms(side, side.lossHint, hosts));
    hosts = narrowed;
  }
  return { decisions, hosts, isolation, warnings: [...warnings, ...unknownPlatforms(hosts)] };
}

function lostPlatforms({ narrow, subject }: Restriction, hint: string, hosts: HostSet): Warning[] {
  const lost = hosts.filter((range) => narrow([range]).length === 0);
  if (lost.length === 0) return [];
  return [{ code: 'PLATFORMS_NARROWED', message: `${subject()} rules out ${describeHosts(lost)}. ${hint}` }];
}

function noCommonPlatform(sides: readonly Restriction[], decisions: readonly Decision[]): PlacementError {
  const named = sides.map((side) => ({ ...side, alone: side.narrow(ANY_HOST) }));
  const allows = named.flatMap(({ subject, alone }) =>
    describeHosts(alone) === describeHosts(ANY_HOST) ? [] : [`${subject()} allows ${describeHosts(alone)}`],
  );
  const offered = named.slice(0, decisions.length).flatMap(({ alone }) => alone);
  const ruledOut = offered.flatMap((range) => {
    const against = sides.filter(({ narrow }) => narrow([range]).length === 0).map(({ subject }) => subject());
    return against.length > 0 ? [`${describeHosts([range])} is ruled out by ${against.join(' and ')}`] : [];
  });
  const hints = sides.flatMap(({ lossHint }) => lossHint ?? []);
  const lines = unique([...allows, ...ruledOut]).map((line) => `\n- ${line}`);
  const advice = ['Use images built for a common platform, or loosen a constraint.', ...hints].join(' ');
  return new PlacementError('NO_COMMON_PLATFORM', `No node can run this:${lines.join('')}\n${advice}`, {
    image: decisions.length === 1 ? decisions[0]?.use.image : undefined,
  });
}

function unreadableBuilds({ use: { image }, basis }: Decision): Warning[] {
  const odd = basis.platforms?.find(({ os, osVersion }) => os === 'windows' && osVersion && !buildOf(osVersion));
  if (!odd) return [];
  const message = `${image} gives the Windows version "${printable(odd.osVersion ?? '')}", which restricts no build. Give its build in \`overrides\`.`;
  return [{ code: 'UNKNOWN_PLATFORM', message, image }];
}

function unknownPlatforms(hosts: HostSet): Warning[] {
  const unknown = hosts.filter(
    ({ os = 'linux', architecture = 'amd64' }) => !KNOWN_SYSTEMS.has(os) || !KNOWN_ARCHITECTURES.has(architecture),
  );
  if (unknown.length === 0) return [];
  return [{ code: 'UNKNOWN_PLATFORM', message: `No known node is ${describeHosts(unknown)}. Check the spelling.` }];
}

export function inexact(message: string): Warning {
  return { code: 'INEXACT_PLACEMENT', message };
}

/** Warns about the CPU levels among these hosts, which the scheduler cannot see. */
export function unseenLevels(hosts: HostSet, scheduler: string): Warning[] {
  const bound = levelBound(hosts);
  if (bound.length === 0) return [];
  const text = `${scheduler} cannot see CPU levels, so nodes below ${describeHosts(bound)} are admitted too.`;
  return [inexact(`${text} If you have such nodes, exclude them by a label of your own.`)];
}

export function report<T>(
  input: T,
  spec: T,
  { decisions, hosts, isolation, warnings }: Plan,
  extras: { warnings: readonly Warning[]; requirements: Omit<NodeRequirements, 'hosts' | 'isolation'> },
): Placed<T> {
  return {
    spec,
    platforms: platformsOfHosts(hosts),
    images: uniqueBy(
      decisions.map(({ outcome }) => outcome),
      ({ image }) => image,
    ),
    warnings: uniqueBy([...warnings, ...extras.warnings], ({ message }) => message),
    changed: spec !== input,
    requirements: { hosts: hosts.map((range) => ({ ...range })), isolation, ...extras.requirements },
  };
}
