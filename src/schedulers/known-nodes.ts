import { invalidOption, PlacementError, type Warning } from '../errors.js';
import { COMMON_ARCHITECTURES } from '../image/architecture.js';
import { type FleetMember, fleetRanges, memberOf } from '../image/fleet.js';
import { describeRanges, type PlatformSet, rangeKey, subtract } from '../image/platform-set.js';
import { Inventory, type NodeGroup } from '../nodes/inventory.js';
import type { Rejection } from '../nodes/reasons.js';
import { memberNames, platformName } from '../nodes/verdict.js';
import { type Plan, restrictTo } from '../placement/plan.js';
import type { PlacementSettings, Restriction, Settings } from '../placement/settings.js';
import { cached, uniqueBy } from '../util/data.js';
import { listSome, quote } from '../util/text.js';
import type { Scheduler, Unit } from './scheduler.js';

// The `nodes` option: what a cluster's own nodes say about its fleet.

interface KnownNodes {
  inventory: Inventory;
  /** The platforms that have a node. */
  members: FleetMember[];
  /** What the nodes imply for the scheduler's own settings. */
  implied: object;
}

/** Any cluster may gain a node of these tomorrow. */
const ALWAYS: readonly FleetMember[] = COMMON_ARCHITECTURES.map((architecture) => ({
  range: { os: 'linux', architecture },
}));

/** Each call has its own copy of the list, so its nodes are read once for all of its specs. */
const known = new WeakMap<readonly unknown[], Map<Scheduler['cluster'], KnownNodes>>();

function readNodes({ cluster }: Scheduler, objects: readonly unknown[], settings: Settings): KnownNodes {
  return cached(
    cached(known, objects, () => new Map<Scheduler['cluster'], KnownNodes>()),
    cluster,
    () => {
      const nodes = objects.flatMap((object) => cluster.readNode(object, settings) ?? []);
      const members = uniqueBy(nodes, ({ platform, machine }) => `${rangeKey(platform)} ${machine}`).map(
        ({ platform, machine }) => memberOf(platform, machine),
      );
      return { inventory: new Inventory(nodes), members, implied: cluster.impliedSettings?.(nodes, settings) ?? {} };
    },
  );
}

/** The settings that follow from `nodes`. */
export function settingsFromNodes(scheduler: Scheduler, settings: Settings): Partial<PlacementSettings> {
  const { nodes, fleet } = settings;
  if (!nodes?.length) return {};
  const { members, implied } = readNodes(scheduler, nodes, settings);
  if (members.length === 0)
    throw invalidOption(
      `\`nodes\` has no ${scheduler.name} node that says its platform. Give the nodes as the API lists them.`,
      ['nodes'],
    );
  return {
    ...implied,
    fleet: fleet ?? [...members, ...ALWAYS],
    nodeFacts: { platforms: fleetRanges(members), givesFleet: !fleet, autoscales: scheduler.autoscales ?? false },
  };
}

/** The platforms that have a node. */
export function membersWithNodes(schedulers: readonly Scheduler[], settings: Settings): FleetMember[] {
  const { nodes = [] } = settings;
  return nodes.length > 0 ? schedulers.flatMap((scheduler) => readNodes(scheduler, nodes, settings).members) : [];
}

/** The fleet that these nodes give, as the `fleet` option spells it. Sources verify only the entries that it would pull. */
export function fleetNames(schedulers: readonly Scheduler[], settings: Settings): string[] | undefined {
  const members = membersWithNodes(schedulers, settings);
  return members.length > 0 ? memberNames([...members, ...ALWAYS]) : undefined;
}

/** The nodes, if they and no `fleet` option say which platforms exist. */
export function inventoryOf(scheduler: Scheduler, settings: PlacementSettings): Inventory | undefined {
  return settings.nodeFacts?.givesFleet && settings.nodes
    ? readNodes(scheduler, settings.nodes, settings).inventory
    : undefined;
}

/** A unit that names its node gets no rule, so all that we can do is check that node. */
export function namedNodeRestrictions(scheduler: Scheduler, unit: Unit, settings: PlacementSettings): Restriction[] {
  const name = scheduler.cluster.namedNode?.(unit);
  const node = name && settings.nodes ? readNodes(scheduler, settings.nodes, settings).inventory.find(name) : undefined;
  return node ? [{ ...restrictTo([node.platform], () => `its node ${quote(node.name)}`), onlyChecks: true }] : [];
}

/** The same plan, without the unfit platforms whose nodes all have a taint that keeps `placed` off them. */
export function withoutTainted(
  plan: Plan,
  scheduler: Scheduler,
  { placed, earlier }: { placed: Unit; earlier: Unit },
  settings: PlacementSettings,
): Plan {
  const [{ fleet }, inventory] = [plan, inventoryOf(scheduler, settings)];
  const filter = scheduler.nodeFilter(placed, undefined, settings);
  // A RuntimeClass that we do not know may tolerate any taint.
  if (!fleet || !inventory || filter.warnings.length > 0) return plan;
  const platformsWith = (groups: readonly NodeGroup[], origin: Rejection['origin'], has = true): PlatformSet =>
    groups
      .filter(({ rejections }) => rejections.some((rejection) => rejection.origin === origin) === has)
      .map(({ sample }) => sample.platform);
  const groups = inventory.groupsUnder(filter);
  // A taint may be gone tomorrow, so it is no reason to drop a rule that we wrote before.
  const before = earlier.record ? inventory.groupsUnder(scheduler.nodeFilter(earlier, undefined, settings)) : [];
  const ruled = new Set([...platformsWith(groups, 'taint', false), ...platformsWith(before, 'ours')].map(rangeKey));
  const closed = platformsWith(groups, 'taint').filter((platform) => !ruled.has(rangeKey(platform)));
  return closed.length > 0 ? { ...plan, fleet: { ...fleet, unfit: closed.reduce(subtract, fleet.unfit) } } : plan;
}

/** Some node fits the images, but the user's own rules may select only others. `placed` gives the unit with our rules. */
export function checkSelectedNodes(
  { fleet, ranges, decisions, warnings }: Plan,
  scheduler: Scheduler,
  placed: () => Unit,
  settings: PlacementSettings,
): Warning[] {
  const build = decisions.find((decision) => decision.build)?.build;
  const isUnproved = decisions.some(({ outcome }) => outcome.error);
  const isReported = warnings.some(({ code }) => code === 'MATCHES_NO_NODE');
  const inventory = inventoryOf(scheduler, settings);
  if (!inventory || isUnproved || isReported || !(build ?? fleet?.unfit.length)) return [];
  const selected = inventory
    .groupsUnder(scheduler.nodeFilter(placed(), undefined, settings))
    .filter(({ rejections }) => rejections.every(({ origin }) => origin !== 'user' && origin !== 'taint'));
  if (selected.length === 0 || selected.some(({ rejections }) => rejections.length === 0)) return [];
  const needs = build ? `the node that holds its local build, ${quote(build.node)}` : describeRanges(ranges);
  const names = listSome(selected.map(({ sample }) => `${quote(sample.name)} (${platformName(sample.platform)})`));
  const problem = `needs ${needs}, and its own rules${scheduler.autoscales ? ' and tolerations' : ''} leave it only nodes such as ${names}`;
  if (scheduler.autoscales)
    return [{ code: 'MATCHES_NO_NODE', message: `This ${problem}. It stays pending until a node that fits joins.` }];
  throw new PlacementError(
    'NO_COMMON_PLATFORM',
    `No node can run this: it ${problem}. Change those rules, or the image.`,
  );
}
