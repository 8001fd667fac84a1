import { LRUCache } from 'lru-cache';
import { couldNotLook, isOutage, type Warning } from '../errors.js';
import { COMMON_ARCHITECTURES, KNOWN_ARCHITECTURES, RARE_MACHINES } from '../image/architecture.js';
import { type FleetMember, fleetRanges } from '../image/fleet.js';
import { admits, ANY_PLATFORM, describeRanges, type PlatformRange, subtract } from '../image/platform-set.js';
import { KNOWN_BUILDS } from '../image/windows.js';
import { Inventory } from '../nodes/inventory.js';
import { namedRanges } from '../placement/compatibility.js';
import { type Decision, isRunningAs, runningImages } from '../placement/decision.js';
import { optionRestrictions, type Plan } from '../placement/plan.js';
import { narrowedBy, type PlacementSettings } from '../placement/settings.js';
import { cached, sameValue, unique, uniqueBy } from '../util/data.js';
import { applyEdits, type Edit } from '../util/edits.js';
import { inventoryOf } from './known-nodes.js';
import type { Placing, Reading, Scheduler, Unit, Written } from './scheduler.js';

// A change to a live template restarts its tasks or pods. So it keeps the placement that it has, unless there is a
// reason to change it. docs/placement.md lists the reasons, under "Restarts".

/** The unit as it runs now: `previous`, or else the unit itself if it has a `uid` or our record for the same images. */
export function liveUnit(scheduler: Scheduler, { unit, previous }: Placing): Unit | undefined {
  if (previous) return previous;
  if (!unit.record) return unit.isLive ? unit : undefined;
  const recorded = scheduler.recorded(unit, 'hyperv');
  const isDescribed = runningImages(unit.uses, recorded).every(({ compatibility }) => compatibility);
  return isDescribed && recorded.length === unit.uses.length ? unit : undefined;
}

/** One unit that is being placed over its live version. */
export interface Update {
  scheduler: Scheduler;
  placing: Placing;
  settings: PlacementSettings;
  live: Unit;
}

export function unitAfter({ scheduler, placing, settings }: Omit<Update, 'live'>, edits: readonly Edit[]): Unit {
  const { object, unit } = placing;
  const edited = applyEdits(object, edits);
  if (edited === object) return unit;
  return scheduler.find(edited, [], settings).find(({ part }) => part?.key === unit.part?.key) ?? unit;
}

/** Whether the user's own edits replace the tasks, whatever we write. */
export function isReplacedAnyway(update: Update): boolean {
  const { scheduler, placing, live } = update;
  const asRunning = placing.unit.uses.map(({ image, path }, at) => ({ path, value: live.uses[at]?.image ?? image }));
  return live !== placing.unit && scheduler.updates?.compare(unitAfter(update, asRunning), live) === 'differs';
}

export interface Kept extends Pick<Written, 'edits' | 'warnings'> {
  /** The platforms that fit, and that the live placement goes on ruling out. */
  heldBack: PlatformRange[];
}

/** Gives the unit the placement that it has live. `undefined` if there is a reason to write `fresh` instead. */
export function keptPlacement(update: Update, reading: Reading, plan: Plan, fresh: readonly Edit[]): Kept | undefined {
  const { scheduler, placing, settings, live } = update;
  const { updates } = scheduler;
  const { decisions } = plan;
  const hasSameImages =
    decisions.length === live.uses.length && decisions.every((one, at) => isRunningAs(live.uses[at]?.image, one));
  if (!updates || !hasSameImages) return undefined;
  const isBlind = cannotSee(decisions);
  const edits = updates.keep(reading, plan, live, isBlind);
  if (!edits || sameValue(applyEdits(placing.object, edits), applyEdits(placing.object, fresh))) return undefined;

  const [kept, placed] = [unitAfter(update, edits), unitAfter(update, fresh)];
  const { lost, gained, gainsFirstNode } = compareNodes(update, kept, placed);
  const keep = (warnings: Warning[] = []): Kept => ({ edits, warnings, heldBack: gained });
  if (isBlind) {
    if (live.record && lost.filter(isCommon).some((platform) => isClosedByCaller(platform, update, plan)))
      return undefined;
    return keep(
      decisions.every(isUnseen) ? [] : leftOpen('UNCONSTRAINED', lost, 'an outage changes nothing that runs'),
    );
  }
  const difference = updates.compare(kept, live);
  if (difference === 'differs' || (difference === 'lacks' && updates.replacesWholeSpec)) return undefined;
  if (placing.previous && updates.rerunsAtUpdate?.(live))
    return keep(leftOpen('PLACEMENT_IMMUTABLE', lost, 'any update would run the job again'));

  const hasReason =
    updates.hasReason?.(kept, placed, settings) ??
    (gainsFirstNode ||
      lost.some((platform) => mayHaveNode(platform, update, plan)) ||
      gained.some((platform) => isWorthRestart(platform, plan, settings)) ||
      !sameValue(fallbackRules(scheduler, kept), fallbackRules(scheduler, placed)) ||
      shedsRules(update, kept, placed));
  return hasReason ? undefined : keep();
}

/**
 * Whether the image kept its placement although nothing says what it runs on. A pinned image that gets a 404 does not
 * count, because our record describes its digest.
 */
function isUnseen({ outcome }: Decision): boolean {
  return (
    outcome.decidedBy === 'previous' && outcome.error !== undefined && (couldNotLook(outcome.error) || !outcome.digest)
  );
}

/**
 * Whether to leave the unit alone for lack of facts. An outage of one image is enough, since it will pass. A private
 * image may never resolve, so the unit's other images are then still acted on.
 */
function cannotSee(decisions: readonly Decision[]): boolean {
  return decisions.every(isUnseen) || decisions.some((one) => isUnseen(one) && isOutage(one.outcome.error));
}

/**
 * Whether the caller, and not an image, rules this platform out: by a new option, or by deleting a rule that ours relied
 * on. Such a change needs no look-up, so it is made even in an outage.
 */
function isClosedByCaller(platform: PlatformRange, { placing, settings, live }: Update, { ranges }: Plan): boolean {
  const { os, architecture } = platform;
  const mayBeEdited = live === placing.unit && !admits(ranges, { os, architecture });
  return mayBeEdited || isClosedByOption(platform, settings);
}

function isClosedByOption(platform: PlatformRange, settings: PlacementSettings): boolean {
  return !admits(narrowedBy(optionRestrictions(settings), ANY_PLATFORM), platform);
}

function leftOpen(code: Warning['code'], unfit: readonly PlatformRange[], reason: string): Warning[] {
  const common = unfit.filter(isCommon).map(({ os, architecture }) => ({ os, architecture }));
  const message = `This should stay off ${describeRanges(common)}, but ${reason}, so it was left as it is.`;
  return common.length > 0 ? [{ code, message }] : [];
}

function isCommon({ architecture = '' }: PlatformRange): boolean {
  return COMMON_ARCHITECTURES.includes(architecture);
}

/**
 * `nodes` is empty if we may not list them. To avoid a restart on a guess, we then assume only likely nodes: amd64 and
 * arm64 on Linux or on the images' OS, a platform in the record, and one that an option rules out.
 */
function mayHaveNode(platform: PlatformRange, { scheduler, settings, live }: Update, { ranges }: Plan): boolean {
  if (settings.fleet || settings.nodes?.length !== 0) return true;
  if (isCommon(platform) && (platform.os === 'linux' || ranges.some(({ os }) => os === platform.os))) return true;
  const recorded = scheduler
    .recorded(live, 'hyperv')
    .flatMap(({ compatibility = {} }) => namedRanges(compatibility) ?? []);
  return admits(recorded, platform) || isClosedByOption(platform, settings);
}

/** Few clusters have a node of any other platform, so it counts only if the caller has named it. */
function isWorthRestart(
  platform: PlatformRange,
  { decisions }: Plan,
  { fleet, ranges = [] }: PlacementSettings,
): boolean {
  const named = ranges.filter(({ architecture }) => architecture);
  if (fleet) return admits(fleetRanges(fleet), platform);
  return (
    isCommon(platform) || admits(named, platform) || decisions.some(({ outcome }) => outcome.decidedBy === 'override')
  );
}

/** A fallback's own constraints or labels are not about platforms, so comparing nodes does not show them. */
function fallbackRules(scheduler: Scheduler, unit: Unit): string[] {
  const rules = scheduler.recorded(unit, 'hyperv').flatMap(({ compatibility }) => compatibility?.rules ?? []);
  return unique(rules.map((each) => JSON.stringify(each)));
}

/** People read files, so one that is not known to be deployed loses the rules that a `fleet` makes needless. */
function shedsRules({ scheduler, placing, settings }: Update, kept: Unit, placed: Unit): boolean {
  if (!settings.isFile || !settings.fleet || settings.nodeFacts?.givesFleet || placing.previous || kept.isLive)
    return false;
  const rulesOf = (unit: Unit): unknown => [!unit.record, scheduler.nodeFilter(unit, undefined, settings).reads()];
  return !sameValue(rulesOf(kept), rulesOf(placed));
}

interface NodeChanges {
  lost: PlatformRange[];
  gained: PlatformRange[];
  /** No node was open before, and one is now. */
  gainsFirstNode: boolean;
}

/** How open a node is to a unit. A daemon gets a task that stays `PENDING` on a node that its constraints alone admit. */
const [CLOSED, PENDING, OPEN] = [0, 1, 2];

interface Trials {
  inventory: Inventory;
  /** The state of each node, by `rulesKey`. */
  byRules: LRUCache<string, Uint8Array>;
}

/** The units of one call share their settings, and most have the same few rules. */
const trials = new WeakMap<PlacementSettings, Trials>();

/** Tries the scheduler's own rules on the cluster's nodes, or else on a node of every platform that may exist. */
function compareNodes({ scheduler, settings }: Update, before: Unit, after: Unit): NodeChanges {
  const { inventory, byRules } = cached(trials, settings, () => ({
    inventory: inventoryOf(scheduler, settings) ?? possibleNodes(scheduler, settings),
    byRules: new LRUCache<string, Uint8Array>({ max: 64 }),
  }));
  function statesUnder(unit: Unit): Uint8Array {
    const states = new Uint8Array(inventory.nodes.length);
    for (const { rejections, positions } of inventory.groupsUnder(scheduler.nodeFilter(unit, undefined, settings))) {
      const isPending = scheduler.cluster.isDaemon(unit) && rejections.every(({ sparesTasks }) => sparesTasks);
      for (const at of positions()) states[at] = rejections.length === 0 ? OPEN : isPending ? PENDING : CLOSED;
    }
    return states;
  }
  const [was, is] = [before, after].map((unit) =>
    cached<string, Uint8Array>(byRules, scheduler.cluster.rulesKey(unit), () => statesUnder(unit)),
  ) as [Uint8Array, Uint8Array];
  const platformsWhere = (test: (then: number, now: number) => boolean): PlatformRange[] => {
    const nodes = inventory.nodes.filter((_, at) => test(was[at] ?? CLOSED, is[at] ?? CLOSED));
    return uniqueBy(nodes, ({ traits }) => traits).map(({ platform }) => platform);
  };
  return {
    lost: platformsWhere((then, now) => now < then),
    gained: platformsWhere((then, now) => now === OPEN && then < OPEN),
    gainsFirstNode: !was.includes(OPEN) && is.includes(OPEN),
  };
}

const ANY_FLEET: readonly FleetMember[] = [
  ...[...KNOWN_ARCHITECTURES].map((architecture) => ({ range: { os: 'linux', architecture } })),
  ...RARE_MACHINES.map(({ name, architecture }) => ({ range: { os: 'linux', architecture }, machine: name })),
  ...['amd64', 'arm64'].map((architecture) => ({ range: { os: 'windows', architecture } })),
];

function possibleNodes({ cluster }: Scheduler, settings: PlacementSettings): Inventory {
  const { fleet = ANY_FLEET, extraBuilds } = settings;
  const members = fleet.flatMap((member): FleetMember | FleetMember[] => {
    const { range } = member;
    if (range.os !== 'windows' || range.minBuild !== undefined) return member;
    return [...KNOWN_BUILDS, ...extraBuilds].map((build) => ({
      range: { ...range, minBuild: build, maxBuild: build },
    }));
  });
  const objects = members.flatMap((member) => cluster.standIns(member, undefined, settings));
  const nodes = objects.flatMap((object) => cluster.readNode(object, settings) ?? []);
  return new Inventory(nodes.map((node) => ({ ...node, standsFor: 'member' })));
}

/** The platforms that a unit may run on, once it keeps its live placement. */
export function withoutHeldBack(ranges: Plan['ranges'], kept: Kept | undefined): Plan['ranges'] {
  return kept?.heldBack.reduce(subtract, ranges) ?? ranges;
}
