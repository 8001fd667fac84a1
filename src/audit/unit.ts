import type { Warning } from '../errors.js';
import { ANY_PLATFORM, intersect, type PlatformRange } from '../image/platform-set.js';
import type { ImageAnswers } from '../image/source.js';
import type { Isolation } from '../image/windows.js';
import type { ClusterNode, NodeGroup } from '../nodes/inventory.js';
import type { Rejection } from '../nodes/reasons.js';
import {
  imagesLacking,
  isFit,
  isSelected,
  isWrong,
  judgeGroup,
  type KnownImage,
  staleRules,
  type Verdict,
} from '../nodes/verdict.js';
import type { ImageUse } from '../placement/identity.js';
import { optionRestrictions } from '../placement/plan.js';
import { narrowedBy, type PlacementSettings, type Restriction } from '../placement/settings.js';
import type { Found, NodeFilter, Scheduler, Unit } from '../schedulers/scheduler.js';
import { cached } from '../util/data.js';
import type { AuditedImage, ImageJudge } from './images.js';
import type { AuditedCluster } from './nodes.js';
import type { AuditedWorkload } from './workloads.js';

// Many workloads have the same rules, and most images run everywhere. So each combination is judged only once.

/** What all of one scheduler's workloads are judged by. */
export interface AuditContext {
  scheduler: Scheduler;
  settings: PlacementSettings;
  cluster: AuditedCluster;
  /** The cluster was asked, so later placements will know its nodes too. */
  asksCluster: boolean;
  answers: ImageAnswers;
  judgeImage: ImageJudge;
  /** By `rulesKey`. */
  rules: Map<string, UnitRules>;
}

/** What a unit says about nodes, apart from its images. */
export interface UnitRules {
  settings: PlacementSettings;
  isolation: Isolation;
  /** What the user's spec says about platforms. */
  own: Restriction[];
  /** The same, with the options. */
  restrictions: Restriction[];
  filter: NodeFilter;
  groups: readonly NodeGroup[];
  isDaemon: boolean;
  /** The webhook places its pods. */
  hasWebhook: boolean;
  warnings: Warning[];
  /** By the keys of the images. */
  verdictsByImages: Map<string, NodeVerdicts>;
}

/** The verdicts for one combination of rules and images, on every group of nodes. */
export interface NodeVerdicts {
  rules: UnitRules;
  images: readonly KnownImage[];
  /** For the nodes and the fleet's members. */
  verdicts: Verdict[];
  onTarget: Verdict[];
  wrong: Verdict[];
  /** For the nodes that only a stale placement rules out. */
  stale: Verdict[];
  /** A stale placement rules out such nodes, or the target. */
  isStale: boolean;
  isUnschedulable: boolean;
}

/** One service or pod template. */
export interface UnitAudit {
  unit: Unit;
  images: AuditedImage[];
  /** Those of `images` that the spec does not name. */
  injected: AuditedImage[];
  onNodes: NodeVerdicts;
}

/** `admitted` is the same unit as the webhook admits its pods, if it does. */
export function auditUnit(unit: Unit, added: readonly ImageUse[], context: AuditContext, admitted?: Unit): UnitAudit {
  const judged = admitted ?? unit;
  const { notes } = judged;
  const limits = (notes ? JSON.stringify([notes.platforms, notes.injected]) : '') + (admitted ? '+' : '');
  const rules = cached(context.rules, context.scheduler.cluster.rulesKey(judged) + limits, () =>
    readRules(judged, context, admitted !== undefined),
  );
  const judge = (use: ImageUse): AuditedImage => context.judgeImage(use, rules.isolation, notes);
  const injected = added.map(judge);
  const images = unit.uses.map(judge).concat(injected);
  const key = images.map((image) => image.key).join('\n');
  return {
    unit,
    images,
    injected,
    onNodes: cached(rules.verdictsByImages, key, () => judgeNodes(rules, images, context.cluster)),
  };
}

function readRules(unit: Unit, { scheduler, cluster, settings: given }: AuditContext, hasWebhook: boolean): UnitRules {
  const settings = scheduler.cluster.settingsFor(unit, given);
  const { isolation, restrictions: own, warnings } = scheduler.read(unit, settings);
  const restrictions = [...optionRestrictions(settings, unit.notes), ...own];
  const filter = scheduler.nodeFilter(unit, undefined, settings);
  const groups = cluster.inventory.groupsUnder(filter);
  return {
    settings,
    isolation,
    own,
    restrictions,
    filter,
    groups,
    isDaemon: scheduler.cluster.isDaemon(unit),
    hasWebhook,
    warnings: [...warnings, ...filter.warnings],
    verdictsByImages: new Map(),
  };
}

const BY_WEBHOOK: Rejection = {
  code: 'PLATFORM',
  origin: 'ours',
  isPlatform: true,
  message: "the webhook's placement",
};

function judgeNodes(rules: UnitRules, images: readonly KnownImage[], { target }: AuditedCluster): NodeVerdicts {
  const wanted = narrowedBy(rules.restrictions, ANY_PLATFORM);
  function judge(group: NodeGroup, platform: PlatformRange): Verdict {
    const verdict = judgeGroup(group, platform, images, wanted);
    const isClosedLater = rules.hasWebhook && verdict.isAdmitted && (verdict.lacking.length > 0 || !verdict.isWanted);
    return isClosedLater ? judgeGroup({ ...group, rejections: [BY_WEBHOOK] }, platform, images, wanted) : verdict;
  }
  const verdicts = rules.groups.flatMap((group) =>
    group.sample.standsFor === 'target' ? [] : judge(group, group.sample.platform),
  );
  // The target may name a CPU level or a build that the node does not report.
  const onTarget = rules.groups.flatMap((group) =>
    intersect(target ? [target.range] : [], [group.sample.platform]).map((platform) => judge(group, platform)),
  );
  const stale = verdicts.filter(
    (verdict) => !verdict.isAdmitted && staleRules(verdict).length === verdict.obstacles.length,
  );
  return {
    rules,
    images,
    verdicts,
    onTarget,
    wrong: verdicts.filter(isWrong),
    stale,
    isStale: stale.length > 0 || onTarget.some((verdict) => staleRules(verdict).length > 0),
    isUnschedulable: !verdicts.some(isFit) && (!rules.isDaemon || verdicts.some(isSelected)),
  };
}

/** A task or pod, and the node that it is on. */
export interface TaskOnNode {
  task: Found;
  node: ClusterNode;
  /** Its own images. During an update these are not its owner's. */
  images: AuditedImage[];
  lacking: KnownImage[];
}

export function tasksOnNodes(
  { tasks }: AuditedWorkload,
  first: UnitAudit,
  { cluster, judgeImage }: AuditContext,
): TaskOnNode[] {
  return tasks.flatMap((task) => {
    const node = cluster.inventory.find(task.node);
    if (!node) return [];
    const own = task.units.flatMap(({ uses }) =>
      uses.map((use) => judgeImage(use, first.onNodes.rules.isolation, first.unit.notes)),
    );
    const images = own.length > 0 ? own : first.images;
    return { task, node, images, lacking: imagesLacking(images, node.platform) };
  });
}
